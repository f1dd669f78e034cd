//! Consumes an operand vector by vector, fetching the tiles that only it reads just ahead of their use.
//!
//! That keeps an epilogue's inputs from taking a tile's worth of registers each.

use isa::VirtualRegister;

use super::{
    Emitter,
    load::Indices,
    rounds::Share,
    tile::{Formula, element_register},
};
use crate::{
    expr::{ExprId, Op, Type, ValueId},
    graph::{Access, Reduction},
    layout::{Layout, Point},
    select::{Cursor, Packed, Transfer, Window, Words, pack, word_of},
    tile::{OpId, Operand},
};

/// Elements of each thread that an irregular store handles in one round of its loop.
const IRREGULAR_ROUND: u32 = 16;
/// AGPRs that any store takes in one round. They must be copied anyway, so rounds cost little.
const ACCUMULATOR_ROUND: u32 = 64;

/// How a store and its deferred loads reach memory.
#[derive(Clone, Copy, PartialEq)]
enum Way {
    /// The tile is regular, and all that it reads is switched off.
    WithoutLoads,
    Vectors,
    Elements,
}

/// A deferred load, and how far it has got.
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

/// What a store writes to, and the deferred loads that it reads from.
struct Ends {
    target: Window,
    indices: Indices,
    transfer: Transfer,
    sources: Vec<(ValueId, Window)>,
}

impl Emitter<'_> {
    pub(super) fn store(&mut self, op: OpId, access: &Access, atomic: Option<Reduction>) {
        let operand = &self.kernel[op].operands[0];
        let layout = self.kernel.layout_of(operand).along(access.contiguous);
        let access = self.resolve(access);
        let (formula, target) = (self.formula(operand), self.code.window(access));
        let (sources, indices) = (self.deferred_windows(operand), self.indices(op));
        let transfer = atomic.map_or(Transfer::Store, |atomic| {
            Transfer::Atomic(match atomic {
                Reduction::Sum if access.ty.is_integer() => "global_atomic_add",
                Reduction::Sum => "global_atomic_add_f32",
                Reduction::Max | Reduction::Maximum => "global_atomic_smax",
                Reduction::Min | Reduction::Minimum => "global_atomic_smin",
            })
        });
        let is_regular = if atomic.is_some() {
            self.code.exprs.boolean(false)
        } else {
            self.code.is_regular(target, &layout)
        };
        let all_regular = self.all_regular(is_regular, &sources, &layout);
        // Loads that are switched off cost time even when they fetch nothing.
        let mut nothing_to_fetch =
            if sources.is_empty() { self.code.exprs.boolean(false) } else { is_regular };
        for (_, source) in &sources {
            let is_off = self.is_switched_off(source);
            nothing_to_fetch = self.code.exprs.binary(Op::And, nothing_to_fetch, is_off);
        }
        // A round cannot pick its share of the indices.
        let is_scattered = access.gathered.contains(&true);
        let dwords = formula.accumulator_dwords().filter(|_| !is_scattered);
        let limit = dwords.map_or(u32::MAX, |dwords| ACCUMULATOR_ROUND / dwords);
        let irregular_limit = if is_scattered { u32::MAX } else { IRREGULAR_ROUND };
        self.code.ctx.keep_order(true);
        // What every case and round needs is computed once.
        self.code.scalar_register(target.base);
        if layout.len() > limit {
            for uniform in [nothing_to_fetch, self.code.span(target)] {
                self.code.scalar(uniform);
            }
            let cursor = self.code.cursor(target, &layout);
            for offset in [cursor.line, cursor.byte] {
                self.code.value(offset);
            }
        }
        let ends = Ends { target, indices, transfer, sources };
        let whole = Share { formula, layout, shift: [self.code.exprs.int(0); 2] };
        self.in_rounds(&whole, limit, |this, share| {
            this.either("store", &[nothing_to_fetch, all_regular], |this, case| match case {
                0 => {
                    this.code.ctx.comment("Store whole vectors; there is nothing to load.");
                    this.store_share(share, &ends, Way::WithoutLoads);
                }
                1 => {
                    this.code.ctx.comment("Store whole vectors.");
                    this.store_share(share, &ends, Way::Vectors);
                }
                _ => {
                    this.code.ctx.comment("Store element by element.");
                    this.in_rounds(share, irregular_limit, |this, share| {
                        this.store_share(share, &ends, Way::Elements);
                    });
                }
            });
        });
        self.code.ctx.keep_order(false);
    }

    /// Computes `operand` into `storage`.
    pub(super) fn fill(&mut self, operand: &Operand, storage: &[VirtualRegister]) {
        let (layout, formula, sources) =
            (self.kernel.layout_of(operand), self.formula(operand), self.deferred_windows(operand));
        let always = self.code.exprs.boolean(true);
        let all_regular = self.all_regular(always, &sources, layout);
        self.either("irregular_load", &[all_regular], |this, case| {
            let mut fetches = this.fetches(&sources, layout, |this, window, layout| {
                Some(this.code.open(window, layout, case == 0))
            });
            let order = fetches.first().map_or(layout, |fetch| &fetch.layout).clone();
            // Without loads to follow, whole tuples can be filled at once.
            let width = if fetches.is_empty() { layout.tuple } else { 1 };
            for first in (0..order.len()).step_by(width as usize) {
                let words: Words = (first..first + width)
                    .map(|index| this.fetched_element(&formula, order.offset(index), &mut fetches))
                    .collect();
                let register =
                    element_register(storage, layout, layout.index_of(order.offset(first)));
                this.code.write_all(&words, register.part(0, register.count() * width));
            }
        });
    }

    fn deferred_windows(&mut self, operand: &Operand) -> Vec<(ValueId, Window)> {
        let kernel = self.kernel;
        let window = |value| {
            let access =
                self.resolve(kernel[self.uses.definition(value)].access().expect("it is loaded"));
            (value, self.code.window(access))
        };
        kernel
            .exprs
            .values(operand.expr)
            .filter(|&value| kernel.is_deferred(value))
            .map(window)
            .collect()
    }

    fn all_regular(
        &mut self,
        first: ExprId,
        sources: &[(ValueId, Window)],
        layout: &Layout,
    ) -> ExprId {
        sources.iter().fold(first, |all, &(_, window)| {
            let is_regular = self.code.is_regular(window, &layout.along(window.access.contiguous));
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
        let registers = if self.kernel.is_frugal { 16 } else { 64 } / sources.len().max(1) as u32;
        let fetch = |&(value, window): &(ValueId, Window)| {
            let (access, layout) = (window.access, layout.along(window.access.contiguous));
            let cursor = open(self, window, &layout);
            let is_regular = cursor.is_some_and(|cursor| cursor.buffer.is_some());
            let vector = if is_regular { access.vectors(&layout).length } else { 1 };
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

    fn fetched_element(
        &mut self,
        formula: &Formula,
        offset: Point,
        fetches: &mut [Fetch],
    ) -> ExprId {
        let mut loaded = smallvec::SmallVec::<[_; 2]>::new();
        for fetch in fetches {
            let Some(cursor) = fetch.cursor else {
                loaded.push((fetch.value, self.code.exprs.zero(fetch.ty)));
                continue;
            };
            let (index, bytes) =
                (fetch.layout.index_of(offset), fetch.vector * fetch.ty.bits() / 8);
            while fetch.fetched <= (index + fetch.lead).min(fetch.layout.len() - 1) {
                let word = word_of(fetch.ty);
                self.code.load_pieces(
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

    fn store_share(&mut self, Share { formula, layout, shift }: &Share, ends: &Ends, way: Way) {
        let open = |this: &mut Self, window: Window, layout: &Layout| {
            let (cursor, access) =
                (this.code.open(window, layout, way != Way::Elements), window.access);
            let exprs = &mut this.code.exprs;
            let bytes = exprs.bytes_of(shift[access.contiguous], access.ty);
            let line = exprs.binary(Op::Add, cursor.line, shift[access.strided()]);
            Cursor { line, byte: exprs.binary(Op::Add, cursor.byte, bytes), ..cursor }
        };
        let mut fetches = self.fetches(&ends.sources, layout, |this, window, layout| {
            (way != Way::WithoutLoads).then(|| open(this, window, layout))
        });
        let cursor = Cursor {
            is_active: self.code.is_first_replica(layout),
            ..open(self, ends.target, layout)
        };
        let (access, bits) = (ends.target.access, ends.target.access.ty.bits());
        // Packed elements are stored byte by byte instead.
        let vector =
            if way == Way::Elements && bits >= 8 { 1 } else { access.vectors(layout).length };
        let piece = if way == Way::Elements { bits.div_ceil(8) } else { vector * bits / 8 };
        for first in (0..layout.len()).step_by(vector as usize) {
            let elements: Words = (first..first + vector)
                .map(|index| self.fetched_element(formula, layout.offset(index), &mut fetches))
                .collect();
            let (words, offset) =
                (pack(&mut self.code.exprs, &elements, bits), layout.offset(first));
            let cursor = self.gathering(&cursor, &ends.indices, offset);
            for skip in (0..vector * bits / 8).step_by(piece as usize) {
                let data = if piece == vector * bits / 8 {
                    self.code.tuple(&words)
                } else {
                    let byte =
                        self.code.exprs.field(words[skip as usize / 4], skip % 4 * 8, Type::I32);
                    self.code.vector(byte)
                };
                self.code.transfer(&cursor, offset, skip, piece, data, ends.transfer);
            }
        }
    }
}
