//! Tiles in registers, and elementwise expressions over them.

use std::rc::Rc;

use gpu_arch::RegisterFile;
use isa::VirtualRegister;

use super::Lowering;
use crate::{
    Result,
    expr::{Expr, ExprId, Facts, Op, Type, ValueId, Variance},
    graph::Term,
    layout::{Digit, Layout, Point},
};

/// What each thread holds of a value.
#[derive(Debug)]
pub(super) struct Tile {
    pub(super) layout: Layout,
    pub(super) elements: Vec<ExprId>,
    /// The registers that the elements are, a tuple of the layout at a time, if they are its alone.
    pub(super) storage: Option<Rc<[VirtualRegister]>>,
}

impl Tile {
    pub(super) fn new(layout: Layout, elements: Vec<ExprId>) -> Self {
        Self { layout, elements, storage: None }
    }

    pub(super) fn at(&self, offset: Point) -> ExprId {
        self.elements[self.layout.index_of(offset) as usize]
    }

    pub(super) fn transposed(self) -> Self {
        Self::new(self.layout.transposed(), self.elements)
    }

    pub(super) fn shares_storage(&self, other: &Self) -> bool {
        matches!((&self.storage, &other.storage), (Some(own), Some(other)) if Rc::ptr_eq(own, other))
    }
}

/// A term made ready to be evaluated element by element.
#[derive(Clone)]
pub(super) struct Formula {
    /// The parts of the term that differ between elements, operands first.
    varying: Vec<ExprId>,
    root: ExprId,
    /// Each tile that it reads, in a layout that suits the term's.
    pub(super) tiles: Vec<(ValueId, Rc<Tile>)>,
    /// The coordinates of the thread's first element.
    pub(super) origin: [ExprId; 2],
}

impl Formula {
    /// The AGPRs that each element is computed from, unless there are none.
    pub(super) fn accumulator_dwords(&self) -> Option<u32> {
        let dwords = self.tiles.iter().filter_map(|(_, tile)| {
            let first = element_register(tile.storage.as_ref()?, &tile.layout, 0);
            (first.file() == RegisterFile::Accumulator).then_some(first.count())
        });
        dwords.max()
    }
}

impl Lowering<'_> {
    /// Prepares `term` for `layout`, moving tiles that are laid out otherwise. Fused loads are left out.
    pub(super) fn formula(&mut self, term: Term, layout: &Layout) -> Result<Formula> {
        let root = self.scalar(term.expr);
        let mut varying = self.code.exprs.cone(root);
        varying.retain(|&id| !self.code.exprs.facts(id).is_uniform());
        let mut tiles = Vec::new();
        for value in self.code.exprs.values(root).collect::<Vec<_>>() {
            if !self.plan.is_fused(value) {
                let wanted = layout.narrowed(term.shape, self.plan.graph.value(value).shape);
                tiles.push((value, self.laid_out(self.tile(value), &wanted)?));
            }
        }
        Ok(Formula { varying, root, tiles, origin: self.thread_origin(layout) })
    }

    /// The element at `offset` from the thread's first. `fused` gives those of fused loads.
    pub(super) fn element(
        &mut self,
        formula: &Formula,
        offset: Point,
        fused: &[(ValueId, ExprId)],
    ) -> ExprId {
        if formula.varying.is_empty() {
            return formula.root;
        }
        self.code.exprs.substitute(&formula.varying, |exprs, id| match exprs.get(id) {
            Expr::Coordinate(axis) => {
                Some(exprs.with_int(Op::Add, formula.origin[axis as usize], offset[axis as usize]))
            }
            Expr::Value(value) => match formula.tiles.iter().find(|(known, _)| *known == value) {
                Some((_, tile)) => Some(tile.at(offset)),
                None => {
                    fused.iter().find(|(known, _)| *known == value).map(|&(_, element)| element)
                }
            },
            _ => None,
        })
    }

    /// The elements of `formula` that are registers `indices` of `layout`.
    pub(super) fn elements(
        &mut self,
        formula: &Formula,
        layout: &Layout,
        indices: std::ops::Range<u32>,
    ) -> Vec<ExprId> {
        indices.map(|index| self.element(formula, layout.offset(index), &[])).collect()
    }

    /// `term` in `layout`, with no code emitted for its arithmetic yet.
    pub(super) fn evaluate(&mut self, term: Term, layout: &Layout) -> Result<Tile> {
        let formula = self.formula(term, layout)?;
        Ok(Tile::new(layout.clone(), self.elements(&formula, layout, 0..layout.len())))
    }

    /// The coordinates of each thread's first element.
    pub(super) fn thread_origin(&mut self, layout: &Layout) -> [ExprId; 2] {
        [0, 1].map(|axis| self.thread_offset(layout, axis, 8))
    }

    /// How far along `axis` each thread's first element is, in bytes if elements have `bits` bits.
    pub(super) fn thread_offset(&mut self, layout: &Layout, axis: usize, bits: u32) -> ExprId {
        let along = |digit: Digit| if digit.axis == axis { digit.stride * bits / 8 } else { 0 };
        self.weighted_digits(layout, along)
    }

    /// Whether the thread is the first of those that hold the same elements.
    pub(super) fn is_first_replica(&mut self, layout: &Layout) -> ExprId {
        let replica = self.weighted_digits(layout, |digit| u32::from(digit.stride == 0));
        self.code.exprs.with_int(Op::Eq, replica, 0)
    }

    /// The sum of the thread's lane and wave digits, each times its `weight`.
    fn weighted_digits(&mut self, layout: &Layout, weight: impl Fn(Digit) -> u32) -> ExprId {
        let exprs = &mut self.code.exprs;
        let [lanes, waves] = [(&layout.lanes, self.code.thread), (&layout.waves, self.wave)].map(
            |(digits, index)| {
                let (mut sum, mut below) = (exprs.int(0), 1);
                for &digit in digits {
                    if weight(digit) != 0 {
                        let (above, size) =
                            (exprs.with_int(Op::Div, index, below), exprs.int(digit.size as i32));
                        let value = exprs.remainder(above, size);
                        let term = exprs.with_int(Op::Mul, value, weight(digit));
                        sum = exprs.binary(Op::Add, sum, term);
                    }
                    below *= digit.size;
                }
                sum
            },
        );
        exprs.binary(Op::Add, lanes, waves)
    }

    /// New registers for a tile of `ty`. A uniform integer gets SGPRs.
    pub(super) fn allocate(
        &mut self,
        layout: &Layout,
        ty: Type,
        is_scalar: bool,
    ) -> Rc<[VirtualRegister]> {
        let file = match ty {
            _ if layout.tuple > 1 && ty == ty.widened() => self.plan.accumulator_file,
            Type::I32 | Type::I64 if is_scalar => RegisterFile::Scalar,
            _ => RegisterFile::Vector,
        };
        self.allocate_in(file, layout, ty)
    }

    pub(super) fn allocate_in(
        &mut self,
        file: RegisterFile,
        layout: &Layout,
        ty: Type,
    ) -> Rc<[VirtualRegister]> {
        let dwords = layout.tuple * ty.bits().div_ceil(32);
        (0..layout.len() / layout.tuple)
            .map(|_| self.code.ctx.named_register("tile", file, dwords))
            .collect()
    }

    /// The tile that `storage` holds now.
    pub(super) fn held(
        &mut self,
        layout: &Layout,
        storage: &Rc<[VirtualRegister]>,
        ty: Type,
        is_scalar: bool,
    ) -> Rc<Tile> {
        let facts = Facts::new(ty, if is_scalar { Variance::Uniform } else { Variance::Lane });
        let elements = (0..layout.len())
            .map(|index| self.code.leaf(element_register(storage, layout, index), facts));
        Rc::new(Tile {
            elements: elements.collect(),
            layout: layout.clone(),
            storage: Some(storage.clone()),
        })
    }

    /// Registers for the result of `node`: those of a tile that `term` reads last, or else new ones.
    pub(super) fn destination(
        &mut self,
        node: petgraph::graph::NodeIndex,
        term: Term,
        layout: &Layout,
    ) -> Rc<[VirtualRegister]> {
        let graph = self.plan.graph;
        let ty = graph.exprs.ty(term.expr);
        let reusable = graph.exprs.values(term.expr).find_map(|value| {
            let (info, tile) = (graph.value(value), self.values[value.index()].as_ref()?);
            let fits = (info.ty, info.shape) == (ty, term.shape)
                && tile.layout == *layout
                && term.shape != [1, 1];
            tile.storage.clone().filter(|_| fits && self.plan.uses.may_overwrite(value, node))
        });
        reusable.unwrap_or_else(|| self.allocate(layout, ty, term.shape == [1, 1]))
    }
}

/// The registers of element `index` of a tile in `storage`.
pub(super) fn element_register(
    storage: &[VirtualRegister],
    layout: &Layout,
    index: u32,
) -> VirtualRegister {
    let tuple = storage[(index / layout.tuple) as usize];
    let dwords = tuple.count() / layout.tuple;
    tuple.part(index % layout.tuple * dwords, dwords)
}
