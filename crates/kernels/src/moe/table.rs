//! The router's table, which has an expert for each slot.

use codegen::graph::{Axis, Builder, Pointer, Tensor, Value};
use gpu_arch::DataType::{I32, I64};

use super::spec::LONE_BLOCK;

/// The most experts, and the most slots.
pub(super) const MAX_EXPERTS: u32 = 1 << 20;
pub(super) const MAX_SLOTS: u32 = 1 << 26;
/// The slot of a column that has none. Its token is beyond the tokens too.
pub(super) const UNUSED: i32 = i32::MAX;
/// The rows of the table that one trip to memory fetches: for a few tokens, and for many.
const CHUNK_ROWS: [u32; 2] = [2, 8];

/// What a workgroup learns about one expert by reading the whole table.
pub(super) struct Survey<'g> {
    /// The expert's slots in each column of the table, and in all.
    pub(super) counts: Value<'g>,
    pub(super) total: Value<'g>,
    /// The slots that name a lower number.
    pub(super) below: Value<'g>,
    /// It is false only if no slot is stray.
    pub(super) may_have_strays: Value<'g>,
}

/// It is read as rows with an entry for each thread, a *chunk* of rows at a time.
#[derive(Clone, Copy)]
pub(super) struct Table<'g> {
    pub(super) kernel: &'g Builder,
    ids: Pointer<'g>,
    pub(super) tokens: Value<'g>,
    pub(super) top_k: Value<'g>,
    pub(super) experts: Value<'g>,
    pub(super) slots: Value<'g>,
    /// The slots of a block, which is one tile of tokens.
    pub(super) block: u32,
    pub(super) threads: u32,
}

/// `length` words, seen so that neighbouring lanes take neighbouring words.
pub(super) fn words<'g>(pointer: Pointer<'g>, length: Value<'g>) -> Tensor<'g> {
    pointer.column_major(1, length, 1)
}

/// `index`, which is at most the number of slots, as the generator needs to know.
pub(super) fn bounded(index: Value<'_>) -> Value<'_> {
    index.max(0).min(MAX_SLOTS)
}

impl<'g> Table<'g> {
    pub(super) fn declare(
        kernel: &'g Builder,
        tokens: Value<'g>,
        block: u32,
        threads: u32,
    ) -> Self {
        let [experts, top_k] = ["experts", "top_k"].map(|name| kernel.size(name));
        let message = format!("experts must be from 1 to {MAX_EXPERTS}, and top_k at least 1");
        kernel.assert(experts.ge(1) & experts.le(MAX_EXPERTS) & top_k.ge(1), &message);
        let message = format!("tokens times top_k must be at most {MAX_SLOTS}; split the tokens");
        kernel.assert((tokens.cast(I64) * top_k).le(MAX_SLOTS), &message);
        let (ids, slots) = (kernel.pointer("expert_ids", I32), bounded(tokens * top_k));
        Self { kernel, ids, tokens, top_k, experts, slots, block, threads }
    }

    /// How many experts can have tokens.
    pub(super) fn candidates(&self) -> Value<'g> {
        self.experts.min(self.slots)
    }

    /// The blocks of each candidate, if the routing is even.
    pub(super) fn parts(&self) -> Value<'g> {
        self.slots.div_ceil(self.candidates()).div_ceil(self.block).max(1)
    }

    /// Whether the candidates are the slots, as there are fewer of those than experts.
    pub(super) fn is_sparse(&self) -> Value<'g> {
        self.slots.lt(self.experts)
    }

    /// The blocks that all slots fill.
    pub(super) fn blocks(&self) -> Value<'g> {
        self.slots.div_ceil(self.block)
    }

    fn is_stray(&self, id: Value<'g>) -> Value<'g> {
        id.lt(0) | id.ge(self.experts)
    }

    pub(super) fn token_of(&self, slots: Value<'g>) -> Value<'g> {
        slots / self.top_k
    }

    /// The `count` slots from `first` on, but [`UNUSED`] for any that is not stray or not below `end`.
    pub(super) fn strays(&self, first: Value<'g>, count: u32, end: Value<'g>) -> Value<'g> {
        let first = bounded(first);
        let ids = words(self.ids, end).load((0, first), [1, count]);
        self.is_stray(ids).select(first + self.kernel.indices(Axis::Columns, count), UNUSED)
    }

    /// The expert that `candidate` stands for, which may be stray.
    pub(super) fn expert_of(&self, candidate: Value<'g>) -> Value<'g> {
        let named = |_| [self.ids.offset(candidate).read()];
        self.kernel.update_when(self.is_sparse(), [candidate], named)[0]
    }

    /// Counts the slots of `expert`. Of the candidates that stand for it, all but the first find none.
    pub(super) fn survey(&self, expert: Value<'g>, candidate: Value<'g>) -> Survey<'g> {
        const STRAY: i32 = 1;
        const RIVAL: i32 = 2;
        /// Two counts of this many bits leave ten, for the threads that saw a stray.
        const FIELD: i32 = 11;
        let (kernel, rivals) = (self.kernel, self.is_sparse().select(candidate, 0));
        let row = kernel.zeros([1, self.threads], I32);
        let [counts, below, worst] = self.fold([row; 3], |sums, part| {
            self.rows(part).fold(sums, |[counts, below, worst], Part { slots, ids }| {
                let is_rival = ids.eq(expert) & slots.lt(rivals);
                let worst = worst.max(is_rival.select(RIVAL, self.is_stray(ids).cast(I32)));
                let ids = self.entries(Part { slots, ids });
                [counts + ids.eq(expert).cast(I32), below + ids.lt(expert).cast(I32), worst]
            })
        });
        // A sum across the workgroup is slow, so the counts of a small table share a word.
        let (is_small, sum) =
            (self.slots.lt(1 << FIELD), |row: Value<'g>| row.sum_along(Axis::Columns));
        let others = ((worst.min(STRAY) << FIELD) + below) << FIELD;
        let all = sum(counts + is_small.select(others, 0));
        let fields = [all, all >> FIELD].map(|field| field & ((1 << FIELD) - 1));
        let [total, below] = kernel.update_when(!is_small, fields, |_| [all, sum(below)]);
        let seen = (all >> (2 * FIELD)).ne(0).cast(I32);
        let [worst] = kernel.update_when(!is_small | self.is_sparse(), [seen], |_| {
            [worst.max_along(Axis::Columns)]
        });
        let total = (worst.eq(RIVAL) | self.is_stray(expert)).select(0, bounded(total));
        Survey { counts, total, below: bounded(below), may_have_strays: worst.ge(STRAY) }
    }

    /// Stores one more than each slot of `expert` in `list`. Those in each column of the table go
    /// to that column's `starts` and on.
    pub(super) fn scatter(&self, expert: Value<'g>, starts: Value<'g>, list: Tensor<'g>) {
        let _ = self.fold([starts], |[mut next], part| {
            let places = self.rows(part).map(|row| {
                let is_own = self.entries(row).eq(expert);
                let place = is_own.select(next, -1);
                next = next + is_own.cast(I32);
                place
            });
            list.store((0, side_by_side(&places.collect::<Vec<_>>())), part.slots + 1);
            [next]
        });
    }

    /// Updates `first` with each chunk of the table in turn. A table that fits a short chunk takes
    /// only that, even in a kernel for many tokens.
    fn fold<const N: usize>(
        &self,
        first: [Value<'g>; N],
        update: impl Fn([Value<'g>; N], Part<'g>) -> [Value<'g>; N],
    ) -> [Value<'g>; N] {
        let (kernel, [short, long]) = (self.kernel, CHUNK_ROWS.map(|rows| rows * self.threads));
        let part = |start: Value<'g>, length| Part {
            slots: start + kernel.indices(Axis::Columns, length),
            ids: words(self.ids, self.slots).load((0, start), [1, length]),
        };
        let chunks = |first, length: u32, slots: Value<'g>| {
            let chunks = kernel.range(0, slots.div_ceil(length)).unpipelined();
            chunks
                .fold(first, |chunk, so_far| update(so_far, part(bounded(chunk * length), length)))
        };
        if self.block < LONE_BLOCK {
            return chunks(first, short, self.slots);
        }
        let is_short = self.slots.le(short);
        let first = kernel
            .update_when(is_short, first, |first| update(first, part(kernel.constant(0), short)));
        chunks(first, long, is_short.select(0, self.slots))
    }

    fn rows(&self, Part { slots, ids }: Part<'g>) -> impl Iterator<Item = Part<'g>> {
        let width = self.threads;
        (0..ids.shape()[1]).step_by(width as usize).map(move |first| {
            let [slots, ids] = [slots, ids].map(|all| all.slice(Axis::Columns, first, width));
            Part { slots, ids }
        })
    }

    /// The entries of `part`. Those past the table's end are above every expert.
    fn entries(&self, Part { slots, ids }: Part<'g>) -> Value<'g> {
        slots.lt(self.slots).select(ids, i32::MAX)
    }
}

/// Some slots and their entries, with zeros past the table's end.
#[derive(Clone, Copy)]
struct Part<'g> {
    slots: Value<'g>,
    ids: Value<'g>,
}

/// A power of two of rows as one.
fn side_by_side<'g>(rows: &[Value<'g>]) -> Value<'g> {
    match rows.split_at(rows.len() / 2) {
        ([], [only]) => *only,
        (left, right) => side_by_side(left).concatenate(side_by_side(right), Axis::Columns),
    }
}
