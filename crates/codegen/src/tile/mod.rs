//! The tile IR: what stands between a graph and its instructions.
//!
//! A [`Kernel`] is blocks of operations in SSA form. Each [`Value`] is a tile or a scalar, and has a
//! [`Space`] that says where it is. An [`Operand`] is an elementwise expression over values, which is
//! evaluated in a layout as its operation needs it. A kernel starts with none of this decided, and
//! the [`passes`] decide it.

mod from_graph;
mod lds;
mod op;
pub(crate) mod passes;
mod pieces;
mod rewrite;
mod schedule;
mod streams;
mod text;
mod tiling;
mod uses;
mod verify;

use std::{
    ops::{Index, IndexMut},
    sync::Arc,
};

use gpu_arch::{Processor, RegisterFile, Target};
use isa::Parameter;
pub(crate) use lds::{has_tensor_loads, is_read_singly, transposing_read};
pub(crate) use op::{Copy, Kind, Loop, Op, Operand, Read, ReductionParts};
pub(crate) use pieces::Pieces;
pub(crate) use schedule::{
    Action, Destination, Motion, Pipeline, Recurrence, Skipped, Step, Stream, Usage,
};
pub(crate) use streams::{Lookahead, MAX_STREAMS};
pub(crate) use tiling::{Order, Packing, Slot, Tiling};
pub(crate) use uses::Uses;

use crate::{
    expr::{Arena, Expr, ExprId, Facts, Type, ValueId, Variance},
    graph::{Batch, Shape},
    layout::{Image, Layout, Threads, Vectors},
};

/// The shape of a scalar, which every thread holds.
pub(crate) const SCALAR: Shape = [1, 1];

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct OpId(u32);

impl OpId {
    pub(crate) fn index(self) -> usize {
        self.0 as usize
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct BlockId(u32);

impl BlockId {
    /// The kernel's own body.
    pub(crate) const ENTRY: Self = Self(0);
}

/// Where a value is.
#[derive(Clone, Debug, Default)]
pub(crate) enum Space {
    /// Not decided yet. A scalar stays so.
    #[default]
    Open,
    Registers(Layout),
    Lds(Image),
    /// Still in global memory. Its one reader loads it piece by piece, in that reader's layout.
    Global,
}

#[derive(Clone, Debug)]
pub(crate) struct Value {
    pub(crate) ty: Type,
    pub(crate) shape: Shape,
    /// The expression that reads it.
    pub(crate) expr: ExprId,
    pub(crate) space: Space,
    /// It is put into the registers of this value, which nothing needs any more.
    pub(crate) reuses: Option<ValueId>,
}

/// Operations that take effect in order. The body of a loop or branch ends with a [`Kind::Yield`].
#[derive(Clone, Debug, Default)]
pub(crate) struct Block {
    /// The carried values, and then a loop's index.
    pub(crate) arguments: Vec<ValueId>,
    pub(crate) ops: Vec<OpId>,
    /// If it has products, the order in which the parts of its operations are emitted.
    pub(crate) schedule: Vec<Step>,
}

/// What one workgroup does. Operations and blocks that the entry does not reach are left-overs.
#[derive(Clone, Debug)]
pub(crate) struct Kernel {
    pub(crate) name: String,
    pub(crate) target: Target,
    pub(crate) waves: u32,
    pub(crate) parameters: Arc<Vec<Parameter>>,
    /// Conditions that every launch meets.
    pub(crate) assumptions: Vec<ExprId>,
    /// Where products keep their sums.
    pub(crate) accumulator_file: RegisterFile,
    /// Registers are short, so none are to be spent on hiding latency.
    pub(crate) is_frugal: bool,
    pub(crate) exprs: Arena,
    uniform: Layout,
    values: Vec<Value>,
    ops: Vec<Op>,
    blocks: Vec<Block>,
}

macro_rules! indexed_by {
    ($($id:ty => $field:ident: $item:ty),*) => {$(
        impl Index<$id> for Kernel {
            type Output = $item;

            fn index(&self, id: $id) -> &$item {
                &self.$field[id.0 as usize]
            }
        }

        impl IndexMut<$id> for Kernel {
            fn index_mut(&mut self, id: $id) -> &mut $item {
                &mut self.$field[id.0 as usize]
            }
        }
    )*};
}

indexed_by!(ValueId => values: Value, OpId => ops: Op, BlockId => blocks: Block);

impl Kernel {
    fn new(name: String, target: Target, waves: u32) -> Self {
        Self {
            name,
            target,
            waves,
            parameters: Arc::default(),
            assumptions: Vec::new(),
            accumulator_file: RegisterFile::Vector,
            is_frugal: false,
            exprs: Arena::default(),
            uniform: Layout::uniform(Threads { wave_size: target.limits().wave_size, waves }),
            values: Vec::new(),
            ops: Vec::new(),
            blocks: vec![Block::default()],
        }
    }

    pub(crate) fn processor(&self) -> Processor {
        self.target.processor()
    }

    pub(crate) fn threads(&self) -> Threads {
        Threads { wave_size: self.target.limits().wave_size, waves: self.waves }
    }

    pub(crate) fn value_count(&self) -> usize {
        self.values.len()
    }

    /// Whether the passes made the same of both. Printing is slow, so it comes last.
    pub(crate) fn is_same(&self, other: &Self) -> bool {
        let outline = |kernel: &Self| {
            let pipelines = kernel.ops.iter().filter_map(|op| op.as_loop()?.pipeline.as_ref());
            let steps: usize = pipelines.map(|pipeline| pipeline.schedule.len()).sum();
            (kernel.is_frugal, kernel.ops.len(), steps)
        };
        outline(self) == outline(other) && self.to_string() == other.to_string()
    }

    /// A new value, for an operation or block to own.
    pub(crate) fn define(&mut self, ty: Type, shape: Shape) -> ValueId {
        self.define_with(Facts::new(ty, Variance::Lane), shape)
    }

    fn define_with(&mut self, facts: Facts, shape: Shape) -> ValueId {
        let id = ValueId(self.values.len() as u32);
        let variance = if shape == SCALAR { Variance::Uniform } else { Variance::Lane };
        let expr = self.exprs.leaf(Expr::Value(id), Facts { variance, ..facts });
        self.values.push(Value { ty: facts.ty, shape, expr, space: Space::Open, reuses: None });
        id
    }

    /// A new operation, for a block to own.
    pub(crate) fn add(&mut self, op: Op) -> OpId {
        self.ops.push(op);
        OpId(self.ops.len() as u32 - 1)
    }

    fn add_block(&mut self, block: Block) -> BlockId {
        self.blocks.push(block);
        BlockId(self.blocks.len() as u32 - 1)
    }

    /// The operations of `block`, in order.
    pub(crate) fn ops(
        &self,
        block: BlockId,
    ) -> impl DoubleEndedIterator<Item = (OpId, &Op)> + Clone {
        self[block].ops.iter().map(|&id| (id, &self[id]))
    }

    /// What a loop's or branch's `body` gives its carried values next.
    pub(crate) fn yielded(&self, body: BlockId) -> &[Operand] {
        self.ops(body).next_back().map_or(&[], |(_, last)| &last.operands)
    }

    /// The values that `op` itself reads, once for each of its expressions that does.
    pub(crate) fn reads(&self, op: OpId) -> impl Iterator<Item = ValueId> {
        self[op].exprs().flat_map(|expr| self.exprs.values(expr))
    }

    /// `value` as an operand, as it is.
    pub(crate) fn operand(&self, value: ValueId) -> Operand {
        let Value { expr, shape, ref space, .. } = self[value];
        let layout = if let Space::Registers(layout) = space { Some(layout.clone()) } else { None };
        Operand { expr, shape, layout }
    }

    /// The value that `operand` is, if it neither computes nor broadcasts.
    pub(crate) fn plain(&self, operand: &Operand) -> Option<ValueId> {
        match self.exprs.get(operand.expr) {
            Expr::Value(value) if self[value].shape == operand.shape => Some(value),
            _ => None,
        }
    }

    /// The values that `operand` reads without broadcasting them.
    pub(crate) fn whole_values(&self, operand: &Operand) -> impl Iterator<Item = ValueId> {
        let shape = operand.shape;
        self.exprs.values(operand.expr).filter(move |&value| self[value].shape == shape)
    }

    /// Along which axes the elements of `expr` may differ.
    pub(crate) fn spans(&self, expr: ExprId) -> [bool; 2] {
        let cone = self.exprs.cone_where(expr, |facts| !facts.is_uniform());
        [0, 1].map(|axis| {
            cone.iter().any(|&part| match self.exprs.get(part) {
                Expr::Value(value) => self[value].shape[axis] > 1,
                other => other == Expr::Coordinate(axis as u8),
            })
        })
    }

    pub(crate) fn is_zero(&self, operand: &Operand) -> bool {
        matches!(self.exprs.get(operand.expr), Expr::Int(0) | Expr::Float(0))
    }

    /// The layout of a scalar, or of a value in registers.
    pub(crate) fn layout(&self, value: ValueId) -> &Layout {
        if let Space::Registers(layout) = &self[value].space { layout } else { &self.uniform }
    }

    /// The layout in which `operand` is evaluated, once layouts are assigned.
    pub(crate) fn layout_of<'a>(&'a self, operand: &'a Operand) -> &'a Layout {
        operand.layout.as_ref().unwrap_or(&self.uniform)
    }

    pub(crate) fn image(&self, value: ValueId) -> &Image {
        let Space::Lds(image) = &self[value].space else { panic!("%{} is not in LDS", value.0) };
        image
    }

    /// The value that a read, conversion or deallocation takes.
    pub(crate) fn source(&self, op: OpId) -> ValueId {
        self.plain(&self[op].operands[0]).expect("its operand is a value")
    }

    /// Whether a load has been left to its reader.
    pub(crate) fn is_deferred(&self, value: ValueId) -> bool {
        matches!(self[value].space, Space::Global)
    }

    /// The first of the values that use the same registers as `value`, one after another.
    pub(crate) fn storage(&self, value: ValueId) -> ValueId {
        self[value].reuses.map_or(value, |earlier| self.storage(earlier))
    }

    /// The global accesses of a [`Kind::Load`] or [`Kind::Copy`].
    pub(crate) fn loads(&self, op: OpId) -> Vectors {
        match &self[op].kind {
            Kind::Copy(copy) => copy.loads.clone(),
            Kind::Load { access, .. } => {
                let stored = self[op].as_stored(self.layout(self[op].result()));
                access.vectors(&stored.expect("a load's layout suits its blocks"))
            }
            other => panic!("{other:?} loads nothing"),
        }
    }

    /// How the tiles of `product` divide into independent products.
    pub(crate) fn batch(&self, product: OpId) -> Batch {
        let [sums, left, right] = [0, 1, 2].map(|position| self[product].operands[position].shape);
        Batch::of(sums, left, right).expect("a product's shapes fit")
    }

    /// The LDS accesses of a [`Kind::Write`] or [`Kind::Copy`].
    pub(crate) fn writes(&self, op: OpId) -> Vectors {
        match self[op].kind {
            Kind::Copy(ref copy) => copy.writes.clone(),
            Kind::Write { vector } => {
                Vectors { layout: self.layout_of(&self[op].operands[0]).clone(), length: vector }
            }
            ref other => panic!("{other:?} writes no LDS"),
        }
    }
}
