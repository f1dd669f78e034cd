//! Tiles in registers, and elementwise expressions over them.

use std::rc::Rc;

use gpu_arch::RegisterFile;
use isa::VirtualRegister;

use super::{Emitter, control::storage_of};
use crate::{
    expr::{Expr, ExprId, Facts, Op, Type, ValueId, Variance},
    layout::{Layout, Point},
    tile::{Operand, SCALAR},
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
}

/// An operand made ready to be evaluated element by element.
#[derive(Clone)]
pub(super) struct Formula {
    /// The parts of it that differ between elements, operands first.
    varying: Vec<ExprId>,
    root: ExprId,
    /// Each tile that it reads, in a layout that suits the operand's.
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

impl Emitter<'_> {
    /// Prepares `operand` to be evaluated. Deferred loads are left out.
    pub(super) fn formula(&mut self, operand: &Operand) -> Formula {
        let (kernel, root) = (self.kernel, self.scalar(operand.expr));
        let varying = self.code.exprs.cone_where(root, |facts| !facts.is_uniform());
        let held = self.code.exprs.values(root).filter(|&value| !kernel.is_deferred(value));
        let tiles = held.map(|value| (value, self.tile(value))).collect();
        Formula { varying, root, tiles, origin: self.code.thread_origin(kernel.layout_of(operand)) }
    }

    /// The element at `offset` from the thread's first. `loaded` gives those of deferred loads.
    pub(super) fn element(
        &mut self,
        formula: &Formula,
        offset: Point,
        loaded: &[(ValueId, ExprId)],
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
                    loaded.iter().find(|(known, _)| *known == value).map(|&(_, element)| element)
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

    /// `operand` in `layout`, which has the threads of its own. No code is emitted for it yet.
    pub(super) fn evaluate(&mut self, operand: &Operand, layout: &Layout) -> Tile {
        let formula = self.formula(operand);
        Tile::new(layout.clone(), self.elements(&formula, layout, 0..layout.len()))
    }

    /// New registers for a tile of `ty`. A uniform integer gets SGPRs.
    pub(super) fn allocate(
        &mut self,
        layout: &Layout,
        ty: Type,
        is_scalar: bool,
    ) -> Rc<[VirtualRegister]> {
        let file = match ty {
            _ if layout.tuple > 1 && ty == ty.widened() => self.kernel.accumulator_file,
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

    /// The registers that `value` reuses, or else new ones.
    pub(super) fn storage_for(&mut self, value: ValueId) -> Rc<[VirtualRegister]> {
        let info = &self.kernel[value];
        match info.reuses {
            Some(old) => storage_of(&self.tile(old)),
            None => self.allocate(self.kernel.layout(value), info.ty, info.shape == SCALAR),
        }
    }

    /// Makes `value` stand for what `storage` holds.
    pub(super) fn bind_held(&mut self, value: ValueId, storage: &Rc<[VirtualRegister]>) {
        let kernel = self.kernel;
        let tile = self.held(
            kernel.layout(value),
            storage,
            kernel[value].ty,
            kernel[value].shape == SCALAR,
        );
        self.bind(value, tile);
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
