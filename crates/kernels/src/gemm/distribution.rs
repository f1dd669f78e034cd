//! Which workgroup sums which K steps of which tile, and how split sums come together.
//!
//! The checks at launch keep all these numbers within an i32, but the generator must assume that a
//! product can wrap. `max(0)` tells it otherwise, which spares it the code for negative numbers.

use codegen::graph::{Builder, Tensor, Value};
use gpu_arch::DataType;
use isa::ScratchPolicy;

use super::operands::Work;
use crate::{GemmSpec, Split};

/// HIP counts a grid's threads along x in 32 bits, so a longer grid continues along y.
const GRID_WIDTH: u32 = 1 << 21;
/// Stream-K counts a tile's K steps in at most this many chunks, so that its products fit an i32.
const MAX_CHUNKS: u32 = 1 << 14;
/// Stream-K gives no workgroup fewer chunks than this, as each share costs a tile of partial sums.
const MIN_SHARE: u32 = 2;
/// The shares that are read together would fill this many registers of a single wave, and are no
/// more than this many.
const GATHERED_REGISTERS: u32 = 128;
const MAX_GATHERED: u32 = 8;
/// Sums that take at most this many sixteenths of a wave's registers leave room for two more copies.
const FEW_SUMS: u32 = 3;

/// A workgroup's place among those that share a tile.
struct Share<'g> {
    /// The tile's number among the shared ones.
    tile: Value<'g>,
    /// The workspace slots of the first share and of this one.
    first_slot: Value<'g>,
    slot: Value<'g>,
    count: Value<'g>,
}

pub(super) struct Distribution<'g> {
    kernel: &'g Builder,
    spec: &'g GemmSpec,
    tile: [u32; 3],
    waves: u32,
    /// The columns of D.
    n: Value<'g>,
    /// Tiles along M and N, and K steps.
    counts: [Value<'g>; 3],
    pub(super) batch: Value<'g>,
    /// Tiles in the whole batch.
    tiles: Value<'g>,
}

impl GemmSpec {
    pub(super) fn group_size_or_default(&self) -> u32 {
        self.group_size.unwrap_or(4)
    }

    pub(super) fn chiplets_or_default(&self) -> u32 {
        self.chiplets.unwrap_or(self.target.product().chiplets)
    }

    /// Whether the last share of a `split` tile of this shape adds its sums from its registers, and not from
    /// the workspace. Of more than two shares it must hold them beside the running total.
    pub fn keeps_last_share(&self, split: Split, [rows, columns]: [u32; 2], waves: u32) -> bool {
        let limits = self.target.limits();
        let sums = rows * columns * self.accumulator().bits() / (32 * limits.wave_size * waves);
        let budget = limits.vector_budget(waves).min(limits.vgprs + limits.agprs);
        split == Split::SplitK(2) || 16 * sums <= FEW_SUMS * budget
    }

    /// How many shares' sums of this shape are loaded before any is added, so that they share one
    /// trip to the cache.
    pub fn shares_read_together(&self, shape @ [rows, columns]: [u32; 2], waves: u32) -> u32 {
        let room = GATHERED_REGISTERS * self.target.limits().wave_size * 32;
        let most = (room / (rows * columns * self.accumulator().bits())).clamp(1, MAX_GATHERED);
        match self.split {
            Split::SplitK(parts @ 2..) => {
                let read = parts - u32::from(self.keeps_last_share(self.split, shape, waves));
                read.div_ceil(read.div_ceil(most))
            }
            _ => most,
        }
    }

    /// The workgroups of a Stream-K kernel that names no number.
    pub(crate) fn compute_units(&self) -> u32 {
        self.target.product().units
    }

    /// Launches `count` workgroups. Hardware deals them to the chiplets in turn, so they are
    /// renumbered to give each chiplet's L2 a run of neighbours.
    pub(crate) fn launch<'g>(
        &self,
        kernel: &'g Builder,
        count: Value<'g>,
        body: impl FnOnce(Value<'g>),
    ) {
        let [x, y, _] = kernel.grid(count.min(GRID_WIDTH), count.div_ceil(GRID_WIDTH), 1);
        let (id, chiplets) = (y * GRID_WIDTH + x, self.chiplets_or_default());
        kernel.when(id.lt(count), || {
            let chiplet = id % chiplets;
            let first = chiplet * (count / chiplets) + chiplet.min(count % chiplets);
            body((first + id / chiplets).max(0));
        });
    }

    /// The row and column of a tile. Tiles are numbered down a group of rows before they move along,
    /// so that neighbours share both their A and their B.
    pub(crate) fn place<'g>(
        &self,
        tile: Value<'g>,
        [rows, columns]: [Value<'g>; 2],
    ) -> [Value<'g>; 2] {
        let height = self.group_size_or_default();
        let group_tiles = (rows.min(height) * columns).max(0);
        let (first_row, within) = (tile / group_tiles * height, tile % group_tiles);
        let (is_whole, rest) = (first_row.le(rows - height), rows % height);
        let column = is_whole.select(within / height, within / rest);
        [first_row + within - column * is_whole.select(height, rest), column]
    }
}

/// Refuses a launch with more than a grid holds of the product of `counts`, each in so many `parts`.
pub(crate) fn limit_tiles(kernel: &Builder, counts: [Value<'_>; 3], parts: u32) {
    let exact = counts[0].cast(DataType::I64) * counts[1];
    let limit = (i32::MAX as u32 - GRID_WIDTH) / parts;
    // Checked in two steps, since a product that overflows proves nothing.
    for count in [exact, exact.min(i32::MAX) * counts[2]] {
        let message = format!("one launch takes at most {limit} tiles; split the problem");
        kernel.assert(count.le(limit), &message);
    }
}

impl<'g> Distribution<'g> {
    pub(super) fn new(
        kernel: &'g Builder,
        spec: &'g GemmSpec,
        tile: [u32; 3],
        waves: u32,
        sizes: [Value<'g>; 3],
    ) -> Self {
        let batch = kernel.size("batch").default_to(1);
        let counts = [0, 1, 2].map(|axis| sizes[axis].div_ceil(tile[axis]));
        let parts = if let Split::SplitK(parts) = spec.split { parts } else { 1 };
        limit_tiles(kernel, [counts[0], counts[1], batch], parts);
        let tiles = (counts[0] * counts[1] * batch).max(0);
        Self { kernel, spec, tile, waves, n: sizes[1], counts, batch, tiles }
    }

    /// Calls `multiply` for this workgroup's work, and `finish` where a tile's sums become whole.
    pub(super) fn run<const HALVES: usize>(
        &self,
        multiply: impl FnOnce(&Work<'g>) -> [Value<'g>; HALVES],
        finish: impl FnOnce(&Work<'g>, [Value<'g>; HALVES]),
    ) {
        let (kernel, steps) = (self.kernel, self.counts[2]);
        match self.spec.split {
            Split::None | Split::SplitK(1) => self.launch(self.tiles, |tile| {
                let work = self.work(tile, [kernel.constant(0), steps]);
                finish(&work, multiply(&work));
            }),
            Split::SplitK(parts) => self.launch((self.tiles * parts).max(0), |slot| {
                let (tile, length) = (slot / parts, steps.div_ceil(parts));
                let first = slot % parts * length;
                let work = self.work(tile, [first, (first + length).min(steps)]);
                let share =
                    Share { tile, first_slot: tile * parts, slot, count: kernel.constant(parts) };
                let all = [self.tiles, self.tiles * parts];
                self.combine(&work, multiply(&work), &share, all, |sums| finish(&work, sums));
            }),
            Split::StreamK(workgroups) => {
                let workgroups = workgroups.unwrap_or_else(|| self.spec.compute_units());
                self.launch(self.tiles.min(1) * workgroups, |id| {
                    self.stream(id, workgroups, multiply, finish)
                });
            }
        }
    }

    fn launch(&self, count: Value<'g>, body: impl FnOnce(Value<'g>)) {
        self.spec.launch(self.kernel, count, body);
    }

    fn work(&self, tile: Value<'g>, steps: [Value<'g>; 2]) -> Work<'g> {
        let [rows, columns, _] = self.counts;
        let product_tiles = (rows * columns).max(0);
        let [row, column] = self.spec.place(tile % product_tiles, [rows, columns]);
        let origin = [(row * self.tile[0]).max(0), (column * self.tile[1]).max(0)];
        Work { batch: tile / product_tiles, origin, scaled_columns: origin[1], steps }
    }

    /// Whole rounds of tiles go one to a workgroup. The K steps of the remaining tiles are laid end
    /// to end and shared evenly, so a workgroup's share touches at most two of them.
    fn stream<const HALVES: usize>(
        &self,
        id: Value<'g>,
        workgroups: u32,
        multiply: impl FnOnce(&Work<'g>) -> [Value<'g>; HALVES],
        finish: impl FnOnce(&Work<'g>, [Value<'g>; HALVES]),
    ) {
        let steps = self.counts[2];
        let (rounds, shared) = (self.tiles / workgroups, self.tiles % workgroups);
        let chunk = steps.div_ceil(MAX_CHUNKS).max(1);
        let chunks = steps.div_ceil(chunk).max(1);
        let length = (shared * chunks).div_ceil(workgroups).max(chunks.min(MIN_SHARE));
        let (begin, end) = ((id * length).max(0), ((id + 1) * length).min(shared * chunks));
        let touched = begin.lt(end).select((end - 1).max(0) / chunks - begin / chunks + 1, 0);
        self.kernel.range(0, rounds + touched).for_each(|round| {
            let (is_whole, tile) = (round.lt(rounds), (begin / chunks + round - rounds).max(0));
            let start = (tile * chunks).max(0);
            let own = [
                ((begin - start) * chunk).max(0).min(steps),
                ((end - start).min(chunks) * chunk).min(steps),
            ];
            let number =
                is_whole.select(round * workgroups + id, rounds * workgroups + tile).max(0);
            let work =
                self.work(number, [is_whole.select(0, own[0]), is_whole.select(steps, own[1])]);
            let (first, last) = (start / length, (start + chunks - 1).max(0) / length);
            let share = Share {
                tile,
                first_slot: first + tile,
                slot: id + tile,
                count: is_whole.select(1, last - first + 1),
            };
            let slots = (shared * chunks).div_ceil(length) + shared;
            let all = [shared, slots];
            self.combine(&work, multiply(&work), &share, all, |sums| finish(&work, sums));
        });
    }

    /// Each share leaves its sums in the workspace and counts itself in, and the last to arrive adds
    /// them all up. Nobody waits, and the order of addition is fixed, so any order of workgroups gives
    /// the same bits.
    ///
    /// A share that can [keep its sums](GemmSpec::keeps_last_share) looks at the counter first. If all
    /// the others are in, it is sure to be the last, and neither stores nor counts.
    fn combine<const HALVES: usize>(
        &self,
        work: &Work<'g>,
        sums: [Value<'g>; HALVES],
        share: &Share<'g>,
        [tiles, slots]: [Value<'g>; 2],
        finish: impl FnOnce([Value<'g>; HALVES]),
    ) {
        let (kernel, ty, shape @ [rows, columns]) =
            (self.kernel, self.spec.accumulator(), sums[0].shape());
        let whole_shape = [rows, columns * HALVES as u32];
        let elements = |slots: Value<'g>| slots.cast(DataType::I64) * (rows * whole_shape[1]);
        let partials = kernel.scratch(ScratchPolicy::None, ty, elements(slots));
        // A slot has the halves side by side. Columns beyond D's are neither stored nor read.
        let width = (self.n - work.origin[1]).min(columns);
        let partial = |slot, half: usize| {
            let first = elements(slot) + half as u32 * rows * columns;
            partials.offset(first).column_major(rows, width, rows)
        };
        let arrivals = kernel
            .scratch(ScratchPolicy::ZeroedBeforeAndAfter, DataType::I32, tiles)
            .offset(share.tile);

        let (is_shared, others) = (share.count.gt(1), share.count - 1);
        let keeps = self.spec.keeps_last_share(self.spec.split, whole_shape, self.waves);
        let mut seen = kernel.constant(0);
        if keeps {
            [seen] = kernel.update_when(is_shared, [seen], |_| [arrivals.atomic_add(0)]);
        }
        let stores = seen.ne(others);
        let [earlier] = kernel.update_when(stores, [seen], |_| {
            (0..HALVES).for_each(|half| partial(share.slot, half).store((0, 0), sums[half]));
            kernel.release();
            [arrivals.atomic_add(1)]
        });
        kernel.when(earlier.eq(others), || {
            kernel.when(is_shared, || {
                kernel.acquire();
                let _ = arrivals.atomic_add(-(others + stores.cast(DataType::I32)));
            });
            let own = share.slot - share.first_slot;
            let stored = |index, half| partial(share.first_slot + index, half);
            finish(if self.spec.split == Split::SplitK(2) {
                // Two numbers have the same sum in either order.
                std::array::from_fn(|half| sums[half] + stored(1 - own, half).load((0, 0), shape))
            } else if keeps {
                let other = |index: Value<'g>| index + index.ge(own).cast(DataType::I32);
                let zeros = [kernel.zeros(shape, ty); HALVES];
                self.add_up(
                    zeros,
                    others,
                    |index, half| stored(other(index), half),
                    Some((own, sums)),
                )
            } else {
                let first =
                    kernel.update_when(is_shared, sums, |_| [kernel.zeros(shape, ty); HALVES]);
                self.add_up(first, is_shared.select(share.count, 0), stored, None)
            });
        });
    }

    /// Adds `count` tiles to `first` in order, each half from where it is `stored`. A tile that is
    /// `kept` in registers goes in before the one with its index, or else last.
    fn add_up<const HALVES: usize>(
        &self,
        first: [Value<'g>; HALVES],
        count: Value<'g>,
        stored: impl Fn(Value<'g>, usize) -> Tensor<'g>,
        kept: Option<(Value<'g>, [Value<'g>; HALVES])>,
    ) -> [Value<'g>; HALVES] {
        let (kernel, shape @ [rows, columns]) = (self.kernel, first[0].shape());
        let together = self.spec.shares_read_together([rows, columns * HALVES as u32], self.waves);
        let with_kept = |totals: [Value<'g>; HALVES], is_due: &dyn Fn(Value<'g>) -> Value<'g>| {
            let Some((place, sums)) = kept else { return totals };
            kernel.update_when(is_due(place), totals, |totals| {
                std::array::from_fn(|half| totals[half] + sums[half])
            })
        };
        let groups = count.div_ceil(together);
        let totals = kernel.range(0, groups).unpipelined().fold(first, |group, totals| {
            let load = |member: u32| {
                let index = group * together + member;
                let tiles: [_; HALVES] = std::array::from_fn(|half| {
                    let tensor = stored(index, half);
                    let tensor = if member == 0 { tensor } else { tensor.only_if(index.lt(count)) };
                    tensor.load((0, 0), shape)
                });
                (index, tiles)
            };
            let loaded: Vec<_> = (0..together).map(load).collect();
            loaded.into_iter().fold(totals, |totals, (index, tiles)| {
                let totals = with_kept(totals, &|place| place.eq(index));
                std::array::from_fn(|half| totals[half] + tiles[half])
            })
        });
        with_kept(totals, &|place| place.ge(groups * together))
    }
}
