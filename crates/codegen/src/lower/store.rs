//! Consumes a term vector by vector, fetching the tiles that only it reads just ahead of their use.
//!
//! That keeps an epilogue's inputs from taking a tile's worth of registers each.

use isa::VirtualRegister;
use petgraph::graph::NodeIndex;

use super::{
    Lowering,
    global::{Cursor, Window, vector_of, word_of},
    packing::{Packed, pack},
    rounds::Share,
    tile::{Formula, element_register},
};
use crate::{
    Result,
    expr::{ExprId, Op, Type, ValueId},
    graph::{Access, Node, Term},
    layout::{Layout, Point},
    passes::Thrift,
    select::Words,
};

/// Elements of each thread that an irregular store handles in one round of its loop.
const IRREGULAR_ROUND: u32 = 16;
/// AGPRs that any store takes in one round. They must be copied anyway, so rounds cost little.
const ACCUMULATOR_ROUND: u32 = 64;

/// How a store and its fused loads reach memory.
#[derive(Clone, Copy, PartialEq)]
enum Way {
    /// The tile is regular, and all that it reads is switched off.
    WithoutLoads,
    Vectors,
    Elements,
}

/// A fused load, and how far it has got.
struct Fetch {
    value: ValueId,
    /// Without one, the tensor is known to be empty.
    cursor: Option<Cursor>,
    ty: Type,
    layout: Layout,
    vector: u32,
    /// Elements to fetch beyond the one that is needed.
    lead: u32,
    fetched: u32,
    data: Packed,
}

impl Lowering<'_> {
    pub(super) fn store(&mut self, node: NodeIndex, access: &Access, term: Term) -> Result<()> {
        let layout = self.plan.layouts.of_operand(node).along(access.contiguous);
        let access = self.resolve(access);
        let (formula, target) = (self.formula(term, &layout)?, self.window(access));
        let sources = self.fused_windows(term);
        let is_regular = self.is_regular(target, &layout);
        let all_regular = self.all_regular(is_regular, &sources, &layout);
        // Loads that are switched off cost time even when they fetch nothing.
        let mut nothing_to_fetch =
            if sources.is_empty() { self.code.exprs.boolean(false) } else { is_regular };
        for (_, source) in &sources {
            let is_off = self.is_switched_off(source);
            nothing_to_fetch = self.code.exprs.binary(Op::And, nothing_to_fetch, is_off);
        }
        let limit =
            formula.accumulator_dwords().map_or(u32::MAX, |dwords| ACCUMULATOR_ROUND / dwords);
        self.code.ctx.keep_order(true);
        // What every case and round needs is computed once.
        self.code.scalar_register(target.base);
        if layout.len() > limit {
            for uniform in [nothing_to_fetch, self.span(target)] {
                self.code.scalar(uniform);
            }
            let cursor = self.cursor(target, &layout);
            for offset in [cursor.line, cursor.byte] {
                self.code.value(offset);
            }
        }
        let whole = Share { formula, layout, shift: [self.code.exprs.int(0); 2] };
        self.in_rounds(&whole, limit, |this, share| {
            this.either("store", &[nothing_to_fetch, all_regular], |this, case| match case {
                0 => {
                    this.code.ctx.comment("Store whole vectors; there is nothing to load.");
                    this.store_share(share, target, &sources, Way::WithoutLoads);
                }
                1 => {
                    this.code.ctx.comment("Store whole vectors.");
                    this.store_share(share, target, &sources, Way::Vectors);
                }
                _ => {
                    this.code.ctx.comment("Store element by element.");
                    this.in_rounds(share, IRREGULAR_ROUND, |this, share| {
                        this.store_share(share, target, &sources, Way::Elements);
                    });
                }
            });
        });
        self.code.ctx.keep_order(false);
        Ok(())
    }

    /// Computes `term` into `storage`.
    pub(super) fn fill(
        &mut self,
        term: Term,
        layout: &Layout,
        storage: &[VirtualRegister],
    ) -> Result<()> {
        let (formula, sources) = (self.formula(term, layout)?, self.fused_windows(term));
        let always = self.code.exprs.boolean(true);
        let all_regular = self.all_regular(always, &sources, layout);
        self.either("irregular_load", &[all_regular], |this, case| {
            let mut fetches = this.fetches(&sources, layout, |this, window, layout| {
                Some(this.open(window, layout, case == 0))
            });
            let order = fetches.first().map_or(layout, |fetch| &fetch.layout).clone();
            // Without loads to follow, whole tuples can be filled at once.
            let width = if fetches.is_empty() { layout.tuple } else { 1 };
            for first in (0..order.len()).step_by(width as usize) {
                let words: Words = (first..first + width)
                    .map(|index| this.fused_element(&formula, order.offset(index), &mut fetches))
                    .collect();
                let register =
                    element_register(storage, layout, layout.index_of(order.offset(first)));
                this.code.write_all(&words, register.part(0, register.count() * width));
            }
        });
        Ok(())
    }

    fn fused_windows(&mut self, term: Term) -> Vec<(ValueId, Window)> {
        let graph = self.plan.graph;
        let mut windows = Vec::new();
        for value in graph.exprs.values(term.expr) {
            if let (true, Node::Load { access, .. }) =
                (self.plan.is_fused(value), &graph.nodes[graph.value(value).node])
            {
                let access = self.resolve(access);
                windows.push((value, self.window(access)));
            }
        }
        windows
    }

    fn all_regular(
        &mut self,
        first: ExprId,
        sources: &[(ValueId, Window)],
        layout: &Layout,
    ) -> ExprId {
        sources.iter().fold(first, |all, &(_, window)| {
            let is_regular = self.is_regular(window, &layout.along(window.access.contiguous));
            self.code.exprs.binary(Op::And, all, is_regular)
        })
    }

    /// Whether the tensor's `only_if` condition fails.
    fn is_switched_off(&mut self, window: &Window) -> ExprId {
        let exprs = &mut self.code.exprs;
        match exprs.matches(window.access.extent[window.access.strided()], Op::Select) {
            Some([condition, _, otherwise]) if exprs.as_int(otherwise) == Some(0) => {
                exprs.not(condition)
            }
            _ => exprs.boolean(false),
        }
    }

    fn fetches(
        &mut self,
        sources: &[(ValueId, Window)],
        layout: &Layout,
        mut open: impl FnMut(&mut Self, Window, &Layout) -> Option<Cursor>,
    ) -> Vec<Fetch> {
        let registers =
            if self.plan.thrift == Thrift::Frugal { 16 } else { 64 } / sources.len().max(1) as u32;
        let fetch = |&(value, window): &(ValueId, Window)| {
            let (access, layout) = (window.access, layout.along(window.access.contiguous));
            let cursor = open(self, window, &layout);
            let is_regular = cursor.is_some_and(|cursor| cursor.buffer.is_some());
            let vector = if is_regular { vector_of(&access, &layout) } else { 1 };
            let lead = registers / (vector * access.ty.bits()).div_ceil(32) * vector;
            Fetch {
                value,
                cursor,
                ty: Type::Data(access.ty),
                layout,
                vector,
                lead,
                fetched: 0,
                data: Packed::default(),
            }
        };
        sources.iter().map(fetch).collect()
    }

    fn fused_element(&mut self, formula: &Formula, offset: Point, fetches: &mut [Fetch]) -> ExprId {
        let mut loaded = smallvec::SmallVec::<[_; 2]>::new();
        for fetch in fetches {
            let Some(cursor) = fetch.cursor else {
                loaded.push((fetch.value, self.code.exprs.zero(fetch.ty)));
                continue;
            };
            let (index, bytes) =
                (fetch.layout.index_of(offset), fetch.vector * fetch.ty.bits() / 8);
            while fetch.fetched <= (index + fetch.lead).min(fetch.layout.len() - 1) {
                let word = word_of(&cursor.window.access);
                self.load_pieces(
                    &cursor,
                    fetch.layout.offset(fetch.fetched),
                    bytes,
                    bytes,
                    word,
                    &mut fetch.data,
                );
                fetch.fetched += fetch.vector;
            }
            loaded.push((fetch.value, fetch.data.element(&mut self.code.exprs, index, fetch.ty)));
        }
        self.element(formula, offset, &loaded)
    }

    fn store_share(
        &mut self,
        Share { formula, layout, shift }: &Share,
        target: Window,
        sources: &[(ValueId, Window)],
        way: Way,
    ) {
        let open = |this: &mut Self, window: Window, layout: &Layout| {
            let (cursor, access) = (this.open(window, layout, way != Way::Elements), window.access);
            let exprs = &mut this.code.exprs;
            let bytes = exprs.bytes_of(shift[access.contiguous], access.ty);
            let line = exprs.binary(Op::Add, cursor.line, shift[access.strided()]);
            Cursor { line, byte: exprs.binary(Op::Add, cursor.byte, bytes), ..cursor }
        };
        let mut fetches = self.fetches(sources, layout, |this, window, layout| {
            (way != Way::WithoutLoads).then(|| open(this, window, layout))
        });
        let cursor =
            Cursor { is_active: self.is_first_replica(layout), ..open(self, target, layout) };
        let vector = if way == Way::Elements { 1 } else { vector_of(&target.access, layout) };
        let bits = target.access.ty.bits();
        for first in (0..layout.len()).step_by(vector as usize) {
            let elements: Words = (first..first + vector)
                .map(|index| self.fused_element(formula, layout.offset(index), &mut fetches))
                .collect();
            let words = pack(&mut self.code.exprs, &elements, bits);
            let data = self.code.tuple(&words);
            self.transfer(&cursor, layout.offset(first), 0, vector * bits / 8, data, true);
        }
    }
}
