//! Sorts the slots by expert, so that a workgroup finds its own side by side.
//!
//! One workgroup sorts for one expert, as a counting sort would. It reads the table as rows with an
//! entry for each thread. A first pass counts the expert's slots in each column, and the running sum
//! of those counts says where each column's slots start in the expert's list. A second pass puts them
//! there. An expert's list follows those of the experts below it, so all fit in a word for each slot.
//!
//! ```text
//! table     3 1 3 0      expert 3 has 2 0 1 1 slots in the columns, which start at 0 2 2 3,
//!           3 0 2 3      so its list is slots 0 4 2 7, after the four of lower experts
//! ```
//!
//! No workgroup may wait for another. So in one launch each sorts for itself, and an expert's blocks
//! are dealt to its parts. With a launch that only sorts, each part takes one block, and any further
//! block *spills* to the grid's column that is numbered as the block's place in the whole list. An
//! expert keeps its first block, so two that spill start at least a block apart, and no column gets
//! more than one.
//!
//! ```text
//! blocks of 4, one part    expert 0 has places 0..2, expert 1 has 2..11, expert 2 has 11..12
//!                          expert 1 keeps 2..6; 6..10 spills to column 1, and 10..11 to column 2
//! ```

use codegen::graph::{Axis, Pointer, Tensor, Value};
use gpu_arch::DataType::{I32, I64};
use isa::ScratchPolicy;

use super::table::{Survey, Table, UNUSED, bounded, words};

/// The sorted slots in the workspace, and the launch's part in making them.
///
/// The workspace starts with a *range* for each expert: where its slots start in the list, and how
/// many they are. Then each block of the list has the [`Share::others`] of the column with its number.
/// Then comes the list, or one for each row of the grid. It has one more than each slot.
#[derive(Clone, Copy)]
pub(super) struct Sort<'g> {
    table: Table<'g>,
    /// This launch only sorts.
    pub(super) is_alone: Value<'g>,
    /// There is one list for all workgroups.
    is_shared: Value<'g>,
    workspace: Pointer<'g>,
    /// The word at which the lists start.
    lists: Value<'g>,
}

/// Slots that lie side by side in a list, and have one expert.
#[derive(Clone, Copy)]
pub(super) struct Run<'g> {
    pub(super) expert: Value<'g>,
    /// Their first word in the workspace.
    pub(super) start: Value<'g>,
    /// It may be negative.
    pub(super) length: Value<'g>,
}

/// What a workgroup does.
pub(super) struct Share<'g> {
    pub(super) place: Place<'g>,
    pub(super) own: Run<'g>,
    /// Its lowest bit says whether to look for strays. The rest is one more than the expert whose
    /// block spilled to it, or 0.
    pub(super) others: Value<'g>,
}

/// A workgroup's place in the grid.
#[derive(Clone, Copy)]
pub(super) struct Place<'g> {
    pub(super) row: Value<'g>,
    pub(super) column: Value<'g>,
}

impl<'g> Sort<'g> {
    /// For a grid of so many `rows`. Nothing may have been put in the workspace before.
    pub(super) fn declare(table: Table<'g>, rows: Value<'g>) -> Self {
        let (kernel, phase) = (table.kernel, table.kernel.size("phase").default_to(0));
        kernel.assert(phase.le(2), "phase must be 0 for one launch, or else 1 and then 2");
        let is_shared = phase.gt(0) & !table.is_sparse();
        let lists = (2 * table.experts + table.blocks()).max(0).cast(I64);
        let end = lists + table.slots.cast(I64) * is_shared.select(1, rows.max(1));
        let workspace = kernel.scratch(ScratchPolicy::None, I32, end);
        Self { table, is_alone: phase.eq(1), is_shared, workspace, lists }
    }

    /// The grid's columns for each candidate.
    pub(super) fn parts(&self) -> Value<'g> {
        self.is_alone.select(1, self.table.parts())
    }

    fn range(&self, expert: Value<'g>) -> Pointer<'g> {
        self.workspace.offset(expert.max(0).cast(I64) * 2)
    }

    /// The first `count` columns' [`Share::others`].
    fn others(&self, count: Value<'g>) -> Tensor<'g> {
        words(self.range(self.table.experts), count)
    }

    /// The share of the workgroup at `place`. It is empty if the launch only sorts.
    pub(super) fn share(&self, Place { row, column }: Place<'g>) -> Share<'g> {
        let (Self { table, is_alone, is_shared, .. }, kernel) = (*self, self.table.kernel);
        let (is_sorted, zero) = (is_shared & !is_alone, kernel.constant(0));
        // The place passes through both branches, so that it is worked out only once.
        let unknown = [row, column, column / self.parts(), zero.cast(I64), zero, zero];
        let known = kernel.update_when(is_sorted, unknown, |[row, column, expert, ..]| {
            let last = table.blocks() - 1;
            let others = self.range(table.experts).offset(bounded(column.min(last))).read();
            let others = column.le(last).select(others, 0);
            let Run { start, length, .. } =
                self.shared_block(expert, |_| column - expert * self.parts());
            [row, column, expert, start, length, others]
        });
        let [row, column, expert, start, length, others] =
            kernel.update_when(!is_sorted, known, |[row, column, candidate, ..]| {
                let (expert, part) =
                    (table.expert_of(candidate), column - candidate * self.parts());
                let survey = table.survey(expert, candidate);
                kernel.when(is_alone & is_shared, || self.publish(expert, &survey));
                let Run { start, length, .. } = self.list(expert, &survey, part, row);
                let looks = survey.may_have_strays & column.lt(table.blocks());
                let [length, others] = [length, looks.cast(I32)].map(|it| is_alone.select(0, it));
                [row, column, expert, start, length, others]
            });
        let place = Place { row: row.max(0), column: column.max(0) };
        Share { place, own: Run { expert, start, length }, others }
    }

    /// The block of `expert` that spilled to `column`.
    pub(super) fn spilled(&self, expert: Value<'g>, column: Value<'g>) -> Run<'g> {
        self.shared_block(expert, |below| column - below / self.table.block)
    }

    /// The block of `expert` in the shared list whose number `index` gives from where they start.
    fn shared_block(&self, expert: Value<'g>, index: impl Fn(Value<'g>) -> Value<'g>) -> Run<'g> {
        let [below, total] = [0, 1].map(|word| self.range(expert).offset(word).read());
        let first = index(below.max(0)) * self.table.block;
        let start = self.lists + (below + first).max(0);
        Run { expert, start, length: (total - first).min(self.table.block) }
    }

    /// Puts the blocks of `part` of `expert` in the list of the grid's `row`.
    fn list(
        &self,
        expert: Value<'g>,
        survey: &Survey<'g>,
        part: Value<'g>,
        row: Value<'g>,
    ) -> Run<'g> {
        let (Table { kernel, slots, block, .. }, parts) = (self.table, self.parts());
        let Survey { counts, total, below, .. } = *survey;
        let blocks = total.div_ceil(block);
        let [first, end] = [part, part + 1]
            .map(|part| ((blocks / parts * part + part.min(blocks % parts)) * block).min(total));
        let start = self.lists + slots.cast(I64) * row + (below + first);
        let length = bounded(end - first);
        kernel.when(length.gt(0), || {
            let starts = counts.cumulative_sum(Axis::Columns) - counts - first;
            self.table.scatter(expert, starts, words(self.workspace.offset(start), length));
        });
        Run { expert, start, length }
    }

    /// Says where the slots of `expert` are, and which of their blocks spill. Each expert answers for
    /// the blocks of the whole list that start among its slots, or among strays beside them.
    fn publish(&self, expert: Value<'g>, survey: &Survey<'g>) {
        let Table { kernel, experts, slots, block, threads, .. } = self.table;
        let Survey { total, below, may_have_strays, .. } = *survey;
        let range = kernel.indices(Axis::Columns, 2).eq(0).select(below, total);
        words(self.range(expert), kernel.constant(2)).store((0, 0), range);
        let first = expert.eq(0).select(0, below).div_ceil(block);
        let end = expert.eq(experts - 1).select(slots, bounded(below + total)).div_ceil(block);
        kernel.range(0, (end - first).div_ceil(threads)).unpipelined().for_each(|strip| {
            let column = bounded(first + strip * threads);
            let index = column - below / block + kernel.indices(Axis::Columns, threads);
            let spills = index.ge(self.table.parts()) & index.lt(total.div_ceil(block));
            let others = spills.select(2 * (expert + 1), 0) + may_have_strays.cast(I32);
            self.others(end).store((0, column), others);
        });
    }

    /// The slots of the first block of `run`, and then [`UNUSED`].
    ///
    /// Each call loads them anew, in the layout of their reader, which is quicker than converting them.
    pub(super) fn slots(&self, run: Run<'g>) -> Value<'g> {
        let list = words(self.workspace.offset(run.start), run.length);
        (list.load((0, 0), [1, self.table.block]) - 1) & UNUSED
    }
}
