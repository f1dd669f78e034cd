//! A mixture of experts as a kernel graph.
//!
//! The host does not know the routing, so the grid is made for an even one. It has a row for each tile
//! of rows, and a column for each *part* of each expert that can have tokens. A workgroup multiplies
//! each block of its [share](super::sort) of the slots. Then it gives zeros for the strays among the
//! block of slots that is numbered as its column.

use codegen::graph::{Builder, Graph, Pointer, Tensor, Value};
use gpu_arch::DataType::{F32, I64};

use super::{
    MoeSpec,
    combine::Results,
    sort::{Place, Run, Share, Sort},
    table::{Table, words},
};
use crate::{
    Epilogue, Error, GemmSpec,
    epilogue::{Along, Leaf},
    gemm::{
        distribution::limit_tiles,
        operands::{Operands, Work, leading_dimension},
    },
};

/// A tile of at most this many sums has the registers to hold its router's weights through the K loop.
pub(super) const ROOMY_TILE: u32 = 128 * 128;
/// The most columns of zeros that are stored at once, which keeps the code for strays short.
const STRAYS_AT_ONCE: u32 = 16;

/// The kernel's arguments.
struct Moe<'g> {
    kernel: &'g Builder,
    spec: &'g MoeSpec,
    gemm: &'g GemmSpec,
    epilogue: Epilogue,
    tile: [u32; 3],
    m: Value<'g>,
    k: Value<'g>,
    table: Table<'g>,
    sort: Sort<'g>,
    operands: Operands<'g>,
    d: Tensor<'g>,
    router_weights: Option<Pointer<'g>>,
    alpha: Option<Value<'g>>,
    /// Those that the epilogue names.
    vectors: Vec<(String, Pointer<'g>)>,
}

/// Where a block's results go, and what they are multiplied by.
#[derive(Clone, Copy)]
struct Columns<'g> {
    slots: Value<'g>,
    weights: Option<Value<'g>>,
}

impl MoeSpec {
    /// The graph for a tile, whose M is that of each half, and a number of waves.
    pub(super) fn graph(&self, tile: [u32; 3], waves: u32) -> Result<Graph, Error> {
        let (kernel, gemm) =
            (Builder::new(self.gemm.name.as_deref().unwrap_or("moe")), self.expert());
        let moe = Moe::declare(&kernel, self, &gemm, tile, waves * gemm.target.limits().wave_size);
        if gemm.gated {
            moe.run::<2>()
        } else {
            moe.run::<1>()
        }
        Ok(kernel.finish()?)
    }
}

impl<'g> Moe<'g> {
    fn declare(
        kernel: &'g Builder,
        spec: &'g MoeSpec,
        gemm: &'g GemmSpec,
        tile: [u32; 3],
        threads: u32,
    ) -> Self {
        let [m, tokens, k] = ["m", "tokens", "k"].map(|name| kernel.size(name));
        let table = Table::declare(kernel, tokens, tile[1], threads);
        let sort = Sort::declare(table, m.div_ceil(tile[0]));
        let columns = |by_token| if by_token { tokens } else { table.slots };
        let operands = Operands::declare(kernel, gemm, tile, [m, columns(spec.gather), k], true);
        let (d, ldd) = (kernel.pointer("d", gemm.type_d), leading_dimension(kernel, "ldd", m));
        let d = d.column_major(m, columns(spec.combine), ldd);
        let router_weights = spec.combine.then(|| kernel.pointer("router_weights", F32));
        let epilogue = spec.epilogue();
        let alpha = epilogue
            .mentions("alpha")
            .then(|| kernel.scalar("alpha", spec.arithmetic()).default_to(1));
        let declared = |(name, _): (&str, _)| (name.to_owned(), kernel.pointer(name, F32));
        let vectors = epilogue.vectors().into_iter().map(declared).collect();
        Self {
            kernel,
            spec,
            gemm,
            epilogue,
            tile,
            m,
            k,
            table,
            sort,
            operands,
            d,
            router_weights,
            alpha,
            vectors,
        }
    }

    fn run<const HALVES: usize>(&self) {
        let Self { kernel, gemm, table, sort, .. } = *self;
        let (row_tiles, candidates) = (self.m.div_ceil(self.tile[0]), table.candidates());
        limit_tiles(kernel, [row_tiles, candidates, table.parts()], 1);
        let grid = [sort.is_alone.select(1, row_tiles), (candidates * sort.parts()).max(0)];

        gemm.launch(kernel, (grid[0] * grid[1]).max(0), |id| {
            let [row, column] = gemm.place(id, grid).map(|index| index.max(0));
            let Share { place, own, others } = sort.share(Place { row, column });
            let (blocks, spill) = (own.length.max(0).div_ceil(table.block), others >> 1);
            // The turn for strays comes last, or first if there is no block of its own.
            let turns = (blocks + (others & 1)).max(spill.min(1)) + spill.min(1);
            let first = [own.expert, own.start, own.length, spill];
            let _ = kernel.range(0, turns).unpipelined().fold(first, |_, now| {
                let [expert, start, length, spill] = now;
                self.turn::<HALVES>(Run { expert: expert.max(0), start, length }, place);
                let next = [expert, start + table.block, length - table.block, spill];
                kernel.update_when(length.le(table.block) & spill.gt(0), next, |_| {
                    let Run { expert, start, length } = sort.spilled(spill - 1, place.column);
                    [expert, start, length, kernel.constant(0)]
                })
            });
        });
    }

    /// Gives the results of the first block of `run`, or if that is empty those of the strays.
    fn turn<const HALVES: usize>(&self, run: Run<'g>, place: Place<'g>) {
        let Self { kernel, spec, table, sort, tile: [rows, block, _], .. } = *self;
        let results = Results::new(spec, table, self.d, rows, [place.row, self.m.div_ceil(rows)]);
        kernel.when(run.length.gt(0), || {
            let (slots, values) = self.multiply::<HALVES>(run, place);
            results.store(slots, values);
        });
        let (first, width) =
            (place.column * block, STRAYS_AT_ONCE.min(1 << block.trailing_zeros()));
        kernel.when(run.length.le(0), || {
            kernel.range(0, block / width).unpipelined().for_each(|strip| {
                let strays = table.strays(first + strip * width, width, table.slots);
                results.store(strays, kernel.zeros([rows, width], spec.arithmetic()));
            });
        });
        results.combine(|| {
            let strays = table.strays(first, block, run.length.le(0).select(table.slots, 0));
            table.token_of(sort.slots(run).min(strays))
        });
    }

    /// The slots of the first block of `run`, and their weighted results.
    fn multiply<const HALVES: usize>(
        &self,
        run: Run<'g>,
        place: Place<'g>,
    ) -> (Value<'g>, Value<'g>) {
        let Self { kernel, spec, table, sort, tile: [rows, block, depth], .. } = *self;
        let row = (place.row * rows).max(0);
        let work = |slots: [Value<'g>; 2]| {
            let [columns, scaled_columns] =
                slots.map(|slots| if spec.gather { table.token_of(slots) } else { slots });
            let steps = [kernel.constant(0), self.k.div_ceil(depth)];
            Work { batch: run.expert, origin: [row, columns], scaled_columns, steps }
        };
        let columns = || {
            let slots = sort.slots(run);
            let load = |weights| words(weights, table.slots).load((0, slots), [1, block]);
            Columns { slots, weights: self.router_weights.map(load) }
        };
        let gathered = work([sort.slots(run), sort.slots(run)]);
        let early = (HALVES as u32 * rows * block <= ROOMY_TILE).then(columns);
        let sums = self.operands.multiply::<HALVES>(&gathered);
        let Columns { slots, weights } = early.unwrap_or_else(columns);
        let values = self.epilogue(&work([slots; 2]), table.token_of(slots), &sums);
        let values = weights.map_or(values, |weights| values * weights.cast(spec.arithmetic()));
        (slots, values.broadcast(self.operands.shape()))
    }

    fn epilogue(&self, work: &Work<'g>, tokens: Value<'g>, sums: &[Value<'g>]) -> Value<'g> {
        let ([rows, columns, _], arithmetic) = (self.tile, self.spec.arithmetic());
        let sums = |half: usize| self.operands.rescaled(work, half as u32, sums[half], arithmetic);
        self.epilogue.apply(self.kernel, arithmetic, &|leaf| match leaf {
            Leaf::Acc | Leaf::Gate => sums(0),
            Leaf::Up => sums(1),
            Leaf::Alpha => self.alpha.expect("it is declared if it appears"),
            Leaf::Beta | Leaf::C => unreachable!("a valid spec has no C"),
            Leaf::Vector(name, along) => {
                let known = self.vectors.iter().find(|(known, _)| known == name);
                let &(_, pointer) = known.expect("each vector is declared");
                match along {
                    Along::Rows => {
                        let own = pointer.offset(work.batch.cast(I64) * self.m);
                        own.column(self.m).load((work.origin[0], 0), [rows, 1])
                    }
                    Along::Columns => {
                        words(pointer, self.table.tokens).load((0, tokens), [1, columns])
                    }
                }
            }
        })
    }
}
