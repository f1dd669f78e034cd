//! The operations of the tile IR.

use smallvec::{SmallVec, smallvec};

use super::{BlockId, Kernel, OpId, Pipeline, SCALAR, Tiling};
use crate::{
    expr::{ExprId, ValueId},
    graph::{Access, Reduction, Reindexing, Shape},
    layout::{Layout, Vectors, bits},
};

/// An elementwise expression over values, in which a single row, column or scalar broadcasts.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Operand {
    pub(crate) expr: ExprId,
    pub(crate) shape: Shape,
    /// Which thread evaluates which element. Scalars and tiles in LDS have none.
    pub(crate) layout: Option<Layout>,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Op {
    pub(crate) kind: Kind,
    pub(crate) operands: Vec<Operand>,
    pub(crate) results: SmallVec<[ValueId; 1]>,
}

/// What an operation does. An access takes the indices of its gathered axes as its last operands.
#[derive(Clone, Debug, Default)]
pub(crate) enum Kind {
    /// From global memory to registers. With a blocking, `access` describes the stored elements,
    /// and the blocking says which of those each row and column is.
    Load {
        access: Access,
        blocking: Option<Layout>,
    },
    /// From registers to global memory, combining with what is there if it is atomic. An atomic
    /// sum of i32 may have what it found there as a result.
    Store {
        access: Access,
        atomic: Option<Reduction>,
    },
    /// From global memory to LDS.
    Copy(Box<Copy>),
    /// From registers to LDS, `vector` elements at a time.
    Write {
        vector: u32,
    },
    /// From LDS to registers.
    Read(Read),
    /// Gives a tile's LDS back.
    Deallocate,
    /// Evaluates its operand into registers, in parts of `part` elements. If it is `packed`, each
    /// part is a fragment for a product, or some dwords of one. A second operand is its [guard](Op::guard).
    Map {
        part: u32,
        packed: bool,
    },
    /// The same tile in another layout.
    Convert,
    Transpose,
    Reindex(Reindexing),
    /// The first operand plus the product of the next two. Any further two are their scales.
    Product(Option<Tiling>),
    Reduce {
        reduction: Reduction,
        axis: usize,
    },
    /// Each element reduced with those before it. The result has the operand's layout.
    Scan {
        reduction: Reduction,
        axis: usize,
    },
    /// Its operands are the initial carried values, as are a branch's.
    Loop(Loop),
    Branch {
        condition: ExprId,
        body: BlockId,
    },
    /// The next carried values.
    #[default]
    Yield,
    /// Puts the workgroup's earlier accesses before its later ones.
    Fence,
    Release,
    Acquire,
    /// Once for the whole workgroup; the result is the i32 that was there.
    AtomicAdd {
        address: ExprId,
        buffer: ExprId,
        amount: ExprId,
    },
    Assert {
        condition: ExprId,
        message: String,
    },
}

#[derive(Clone, Debug)]
pub(crate) struct Copy {
    /// If the tile's elements straddle the vectors, this describes it as bytes.
    pub(crate) access: Access,
    pub(crate) loads: Vectors,
    /// The same elements in each thread, in the order of the image.
    pub(crate) writes: Vectors,
    /// A pipelined loop does not pass it through registers.
    pub(crate) is_direct: bool,
    /// It is direct, and each wave moves its share of the image's lines with one tensor load.
    /// `loads` and `writes` then serve only outside the pipelined loop.
    pub(crate) is_tensor: bool,
    /// Consecutive tiles that are fetched as one. `access` spans them all. Its loads are issued with
    /// its first tile and those before, so that every iteration has its share.
    pub(crate) batch: u32,
    /// It is small, and has two buffers even if the loop's other fills have one.
    pub(crate) is_doubled: bool,
}

impl Copy {
    /// One that passes through registers.
    pub(crate) fn new(access: Access, loads: Vectors, writes: Vectors) -> Self {
        let (is_direct, is_tensor, is_doubled) = (false, false, false);
        Self { access, loads, writes, is_direct, is_tensor, batch: 1, is_doubled }
    }

    /// The most of its [transfers](Self::transfers) that are issued with one tile.
    pub(crate) fn loads_per_tile(&self) -> u32 {
        self.transfers().div_ceil(self.batch)
    }

    /// The instructions with which each wave fetches a batch in a pipelined loop.
    pub(crate) fn transfers(&self) -> u32 {
        if self.is_tensor { 1 } else { self.loads.count() }
    }
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Read {
    /// What each lane fetches from the image. It is the result's own layout unless the tensor is
    /// blocked or the read transposes. The later tiles of a batch follow as further registers.
    pub(crate) fetches: Vectors,
    /// It uses an instruction that transposes across lanes.
    pub(crate) transposes: bool,
    /// The elements of each fragment, if a product reads the result.
    pub(crate) fragment: Option<u32>,
}

/// The index counts from `start` up to, but not including, `end`.
#[derive(Clone, Debug, Default)]
pub(crate) struct Loop {
    pub(crate) start: ExprId,
    pub(crate) end: ExprId,
    pub(crate) body: BlockId,
    /// The graph asks for iterations not to overlap.
    pub(crate) is_unpipelined: bool,
    pub(crate) pipeline: Option<Pipeline>,
}

impl Op {
    pub(crate) fn new(
        kind: Kind,
        operands: impl Into<Vec<Operand>>,
        result: impl Into<Option<ValueId>>,
    ) -> Self {
        Self { kind, operands: operands.into(), results: result.into().into_iter().collect() }
    }

    /// Its only result.
    pub(crate) fn result(&self) -> ValueId {
        self.results[0]
    }

    pub(crate) fn access(&self) -> Option<&Access> {
        match &self.kind {
            Kind::Load { access, .. } | Kind::Store { access, .. } => Some(access),
            Kind::Copy(copy) => Some(&copy.access),
            _ => None,
        }
    }

    pub(crate) fn blocking(&self) -> Option<&Layout> {
        if let Kind::Load { blocking, .. } = &self.kind { blocking.as_ref() } else { None }
    }

    /// Where the elements of a loaded tile in `layout` are among those of its access.
    pub(crate) fn as_stored(&self, layout: &Layout) -> Option<Layout> {
        self.blocking().map_or(Some(layout.clone()), |blocking| layout.then(blocking))
    }

    /// The axis of a loaded tile along which its elements are neighbours in memory.
    pub(crate) fn contiguous_axis(&self) -> Option<usize> {
        match self.blocking() {
            Some(blocking) => Some(usize::from(blocking.run(1) == 1)),
            None => self.access().map(|access| access.contiguous),
        }
    }

    /// The operand that gives the indices along each gathered axis.
    pub(crate) fn indices(&self) -> [Option<&Operand>; 2] {
        let [rows, columns] = self.access().map_or([false; 2], |access| access.gathered);
        let mut last = self.operands.iter().rev();
        let columns = columns.then(|| last.next()).flatten();
        [rows.then(|| last.next()).flatten(), columns]
    }

    /// The parameter or scratch allocation whose memory it touches.
    pub(crate) fn buffer(&self) -> Option<ExprId> {
        match self.kind {
            Kind::AtomicAdd { buffer, .. } => Some(buffer),
            _ => self.access().map(|access| access.buffer),
        }
    }

    pub(crate) fn body(&self) -> Option<BlockId> {
        match self.kind {
            Kind::Loop(Loop { body, .. }) | Kind::Branch { body, .. } => Some(body),
            _ => None,
        }
    }

    pub(crate) fn as_loop(&self) -> Option<&Loop> {
        if let Kind::Loop(inner) = &self.kind { Some(inner) } else { None }
    }

    pub(crate) fn as_copy(&self) -> Option<&Copy> {
        if let Kind::Copy(copy) = &self.kind { Some(copy) } else { None }
    }

    pub(crate) fn tiling(&self) -> Option<&Tiling> {
        if let Kind::Product(tiling) = &self.kind { tiling.as_ref() } else { None }
    }

    /// If it is a map that changes nothing wherever some condition is false, that condition.
    pub(crate) fn guard(&self) -> Option<&Operand> {
        self.operands.get(1).filter(|_| matches!(self.kind, Kind::Map { .. }))
    }

    pub(crate) fn is_product(&self) -> bool {
        matches!(self.kind, Kind::Product(_))
    }

    /// Whether it puts a tile in LDS.
    pub(crate) fn fills_lds(&self) -> bool {
        matches!(self.kind, Kind::Copy(_) | Kind::Write { .. })
    }

    /// Whether it only computes results, and so can go if nothing uses those.
    pub(crate) fn is_pure(&self) -> bool {
        !self.results.is_empty()
            && self.body().is_none()
            && !matches!(self.kind, Kind::AtomicAdd { .. } | Kind::Store { .. })
    }

    /// Every expression that it reads.
    pub(crate) fn exprs(&self) -> impl Iterator<Item = ExprId> {
        let unused = ExprId::default();
        let (scalars, count) = match self.kind {
            Kind::Loop(Loop { start: a, end: b, .. })
            | Kind::AtomicAdd { address: a, amount: b, .. } => {
                ([a, b, unused, unused, unused, unused], 2)
            }
            Kind::Branch { condition, .. } | Kind::Assert { condition, .. } => ([condition; 6], 1),
            _ => self.access().map_or(([unused; 6], 0), |access| (access.exprs(), 6)),
        };
        let scalars = (0..count).map(move |at: usize| scalars[at]);
        scalars.chain(self.operands.iter().map(|operand| operand.expr))
    }

    /// The same, to change.
    pub(crate) fn exprs_mut(&mut self) -> impl Iterator<Item = &mut ExprId> {
        let scalars = match &mut self.kind {
            Kind::Load { access, .. } | Kind::Store { access, .. } => access.exprs_mut(),
            Kind::Copy(copy) => copy.access.exprs_mut(),
            Kind::Loop(Loop { start, end, .. }) => smallvec![start, end],
            Kind::Branch { condition, .. } | Kind::Assert { condition, .. } => smallvec![condition],
            Kind::AtomicAdd { address, amount, .. } => smallvec![address, amount],
            _ => SmallVec::new(),
        };
        scalars.into_iter().chain(self.operands.iter_mut().map(|operand| &mut operand.expr))
    }
}

impl Access {
    fn exprs_mut(&mut self) -> SmallVec<[&mut ExprId; 6]> {
        let placing = self.extent.iter_mut().chain(&mut self.origin);
        [&mut self.address, &mut self.stride].into_iter().chain(placing).collect()
    }

    /// The accesses that move a tile in `layout`.
    pub(crate) fn vectors(&self, layout: &Layout) -> Vectors {
        let vectors = Vectors::along(layout, self.contiguous, self.ty.bits());
        if self.gathered[self.contiguous] { Vectors { length: 1, ..vectors } } else { vectors }
    }
}

/// The parts of a reduction: each thread folds its own elements chunk by chunk, lanes then exchange
/// results in rounds, and a last part finishes.
pub(crate) struct ReductionParts {
    /// The operand's layout, line by line.
    pub(crate) layout: Layout,
    pub(crate) chunks: u32,
    /// For each round, the bit in which the indices of two partners differ.
    pub(crate) rounds: Vec<u8>,
    /// The last part may need LDS and barriers.
    pub(crate) crosses_waves: bool,
}

impl ReductionParts {
    /// Elements in a chunk.
    pub(crate) const CHUNK: u32 = 2;

    pub(crate) fn new(kernel: &Kernel, op: OpId, axis: usize) -> Self {
        let layout = kernel.layout_of(&kernel[op].operands[0]).along(axis);
        let lanes = bits(layout.lanes()).zip(0..).filter(|(digit, _)| digit.moves_along(axis));
        Self {
            chunks: layout.len().div_ceil(Self::CHUNK),
            rounds: lanes.map(|(_, bit)| 1 << bit).collect(),
            crosses_waves: layout.waves().iter().any(|digit| digit.moves_along(axis))
                || kernel[kernel[op].result()].shape == SCALAR,
            layout,
        }
    }

    pub(crate) fn count(&self) -> u32 {
        self.chunks + self.rounds.len() as u32 + 1
    }

    /// The registers of `layout` that chunk `part` folds.
    pub(crate) fn chunk(&self, part: u32) -> std::ops::Range<u32> {
        part * Self::CHUNK..self.layout.len().min((part + 1) * Self::CHUNK)
    }
}

impl Kernel {
    /// How many parts `op` can be emitted in, with other work between them.
    pub(crate) fn parts(&self, op: OpId) -> u32 {
        let length = || self.layout(self[op].result()).len();
        match self[op].kind {
            Kind::Read(Read { fragment, ref fetches, .. }) => {
                length() / fragment.unwrap_or(fetches.length)
            }
            Kind::Map { part, .. } => length() / part,
            Kind::Product(Some(ref tiling)) => tiling.len(),
            Kind::Reduce { axis, .. } => ReductionParts::new(self, op, axis).count(),
            _ => 1,
        }
    }

    /// The registers of one part of the read `op`.
    pub(crate) fn part_registers(&self, op: OpId) -> u32 {
        let value = self[op].result();
        (self.layout(value).len() / self.parts(op) * self[value].ty.bits()).div_ceil(32)
    }

    /// The maps of `block` from `first` on that share its guard, and so one branch. There are none
    /// if it shares that of the one before.
    pub(crate) fn guarded_together(&self, block: BlockId, first: OpId) -> &[OpId] {
        let guard = |op: OpId| self[op].guard().map(|guard| guard.expr);
        let mut runs = self[block].ops.chunk_by(|&a, &b| guard(a) == guard(b));
        runs.find(|run| run[0] == first).unwrap_or_default()
    }

    /// Whether the result of `op` goes on standing for the registers that `op` reads.
    pub(crate) fn is_view(&self, op: OpId) -> bool {
        match self[op].kind {
            Kind::Transpose | Kind::Reindex(_) => true,
            Kind::Load { .. } => self.is_deferred(self[op].result()),
            _ => false,
        }
    }

    /// If `op` transposes, or reindexes without moving anything: its operand's register for each of
    /// its result's.
    pub(crate) fn renaming(&self, op: OpId) -> Option<Vec<u32>> {
        let source = self.layout_of(self[op].operands.first()?);
        match self[op].kind {
            Kind::Transpose => Some((0..source.len()).collect()),
            Kind::Reindex(reindexing) => {
                self.layout(self[op].result()).renaming(source, reindexing)
            }
            _ => None,
        }
    }
}
