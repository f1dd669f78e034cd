//! Tiles in registers, and elementwise expressions over them.

use std::{cell::Cell, rc::Rc};

use gpu_arch::RegisterFile;
use isa::VirtualRegister;

use super::Emitter;
use crate::{
    expr::{Expr, ExprId, Facts, Op, Type, ValueId, Variance},
    layout::{Layout, Point},
    select::Words,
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

/// What a value is in the code being emitted.
#[derive(Clone)]
pub(super) enum Binding {
    Tile(Rc<Tile>),
    /// What these registers held in a scope. Most sums are never read element by element, so the
    /// elements are made on demand.
    Held {
        storage: Rc<[VirtualRegister]>,
        scope: usize,
    },
}

/// A part of a formula, and what it is for the latest element.
#[derive(Clone)]
struct Part {
    rule: Rule,
    result: Cell<ExprId>,
}

#[derive(Clone)]
enum Rule {
    /// It is the same for all elements.
    Fixed,
    Coordinate(usize),
    /// One of the formula's tiles.
    Tile(usize),
    Loaded(ValueId),
    /// Its operands are earlier parts. Those of a row or column are often the `latest` ones again.
    Apply {
        op: Op,
        ty: Type,
        operands: [u32; 3],
        latest: Cell<[ExprId; 3]>,
    },
}

/// An operand made ready to be evaluated element by element.
#[derive(Clone)]
pub(super) struct Formula {
    /// The first `fixed` are the same for all elements, and the last is the whole.
    parts: Vec<Part>,
    fixed: usize,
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
        let operands = |&id: &ExprId| match self.code.exprs.get(id) {
            Expr::Apply(_, operands) => Some(operands),
            _ => None,
        };
        let mut all = Vec::with_capacity(4 * varying.len() + 1);
        varying.iter().filter_map(operands).for_each(|operands| all.extend(operands));
        all.push(root);
        all.retain(|&id| self.code.exprs.facts(id).is_uniform());
        all.sort_unstable();
        all.dedup();
        let fixed = all.len();
        all.extend_from_slice(&varying);
        let position = |id| {
            let found = varying.binary_search(&id).map(|at| fixed + at);
            found.or_else(|_| all[..fixed].binary_search(&id)).expect("it is a part") as u32
        };
        let (mut parts, mut tiles) = (Vec::with_capacity(all.len()), Vec::new());
        for &id in &all {
            let rule = match self.code.exprs.get(id) {
                _ if parts.len() < fixed => Rule::Fixed,
                Expr::Coordinate(axis) => Rule::Coordinate(axis.into()),
                Expr::Value(value) if kernel.is_deferred(value) => Rule::Loaded(value),
                Expr::Value(value) => {
                    tiles.push((value, self.tile(value)));
                    Rule::Tile(tiles.len() - 1)
                }
                Expr::Apply(op, operands) => {
                    let (ty, latest) = (self.code.exprs.ty(id), Cell::new(operands));
                    Rule::Apply { op, ty, operands: operands.map(position), latest }
                }
                _ => Rule::Fixed,
            };
            parts.push(Part { rule, result: Cell::new(id) });
        }
        Formula { parts, fixed, tiles, origin: self.code.thread_origin(kernel.layout_of(operand)) }
    }

    /// The element at `offset` from the thread's first. `loaded` gives those of deferred loads.
    pub(super) fn element(
        &mut self,
        Formula { parts, fixed, tiles, origin }: &Formula,
        offset: Point,
        loaded: &[(ValueId, ExprId)],
    ) -> ExprId {
        let (exprs, result) = (&mut self.code.exprs, |at: u32| parts[at as usize].result.get());
        for part in &parts[*fixed..] {
            part.result.set(match part.rule {
                Rule::Fixed => continue,
                Rule::Coordinate(axis) => exprs.with_int(Op::Add, origin[axis], offset[axis]),
                Rule::Tile(at) => tiles[at].1.at(offset),
                Rule::Loaded(value) => {
                    let found = loaded.iter().find(|(known, _)| *known == value);
                    found.expect("a deferred load is fetched by its reader").1
                }
                Rule::Apply { op, ty, operands: [a, b, c], ref latest } => {
                    let operands = [result(a), result(b), result(c)];
                    if latest.replace(operands) == operands {
                        continue;
                    }
                    exprs.apply(op, ty, &operands)
                }
            });
        }
        result(parts.len() as u32 - 1)
    }

    /// The elements of `formula` that are registers `indices` of `layout`.
    pub(super) fn elements(
        &mut self,
        formula: &Formula,
        layout: &Layout,
        indices: std::ops::Range<u32>,
    ) -> Words {
        let mut elements = Words::new();
        indices.for_each(|index| elements.push(self.element(formula, layout.offset(index), &[])));
        elements
    }

    /// `operand` in `layout`, which has the threads of its own. No code is emitted for it yet.
    pub(super) fn evaluate(&mut self, operand: &Operand, layout: &Layout) -> Tile {
        let formula = self.formula(operand);
        Tile::new(layout.clone(), self.elements(&formula, layout, 0..layout.len()).into_vec())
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

    /// The tile that `storage` has held since some point of `scope`.
    pub(super) fn held(
        &mut self,
        layout: &Layout,
        storage: &Rc<[VirtualRegister]>,
        facts: Facts,
        scope: usize,
    ) -> Rc<Tile> {
        let mut elements = Vec::with_capacity(layout.len() as usize);
        for tuple in storage.iter() {
            self.code.leaves_from(scope, *tuple, layout.tuple, facts, &mut elements);
        }
        Rc::new(Tile { elements, layout: layout.clone(), storage: Some(storage.clone()) })
    }

    fn binding(&self, value: ValueId) -> &Binding {
        self.values[value.index()].as_ref().expect("a value is bound before it is used")
    }

    pub(super) fn tile(&mut self, value: ValueId) -> Rc<Tile> {
        let (storage, scope) = match self.binding(value) {
            Binding::Tile(tile) => return tile.clone(),
            Binding::Held { storage, scope } => (storage.clone(), *scope),
        };
        let (kernel, info) = (self.kernel, &self.kernel[value]);
        let variance = if info.shape == SCALAR { Variance::Uniform } else { Variance::Lane };
        let tile = self.held(kernel.layout(value), &storage, Facts::new(info.ty, variance), scope);
        self.bind(value, tile.clone());
        tile
    }

    /// The registers of a `value` that has its own.
    pub(super) fn storage_of(&self, value: ValueId) -> Rc<[VirtualRegister]> {
        match self.binding(value) {
            Binding::Tile(tile) => tile.storage.clone().expect("it has registers of its own"),
            Binding::Held { storage, .. } => storage.clone(),
        }
    }

    /// The registers that `value` reuses, or else new ones.
    pub(super) fn storage_for(&mut self, value: ValueId) -> Rc<[VirtualRegister]> {
        let info = &self.kernel[value];
        match info.reuses {
            Some(old) => self.storage_of(old),
            None => self.allocate(self.kernel.layout(value), info.ty, info.shape == SCALAR),
        }
    }

    /// Makes `value` stand for what `storage` holds.
    pub(super) fn bind_held(&mut self, value: ValueId, storage: &Rc<[VirtualRegister]>) {
        let held = Binding::Held { storage: storage.clone(), scope: self.code.depth() };
        self.values[value.index()] = Some(held);
        if self.kernel[value].shape == SCALAR {
            self.tile(value);
        }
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
