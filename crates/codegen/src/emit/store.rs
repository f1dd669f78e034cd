//! Consumes an operand vector by vector, fetching the tiles that only it reads just ahead of their use.
//!
//! That keeps an epilogue's inputs from taking a tile's worth of registers each.

use std::ops::Range;

use isa::VirtualRegister;

use super::{
    Emitter,
    edges::{Held, Passage},
    load::Indices,
    rounds::{Focus, Share},
    tile::{Formula, element_register},
};
use crate::{
    expr::{ExprId, Op, Type, ValueId},
    graph::{Access, Reduction},
    layout::{Layout, Point},
    select::{Cursor, Packed, Transfer, Window, Words, pack, word_of},
    tile::{OpId, Operand},
};

/// Elements of each thread that are stored one by one in a round, unless a vector has more.
const IRREGULAR_ROUND: u32 = 8;
/// Vectors that are kept after their store, for the edges of an irregular tile.
const KEPT_VECTORS: usize = 8;
/// AGPRs that any store takes in one round. They must be copied anyway, so rounds cost little.
const ACCUMULATOR_ROUND: u32 = 64;
/// Likewise the elements of a tile in VGPRs that is larger than that, if it waits for loads anyway.
const FETCHING_ROUND: u32 = 32;

/// Elements whose masks are computed together, so that none is read right after it is written.
const PREPARED: usize = 4;

/// How a store and its deferred loads reach memory.
#[derive(Clone, Copy, PartialEq)]
enum Way {
    /// Whole vectors, while all that it reads is switched off.
    WithoutLoads,
    Vectors,
    /// One by one, from this byte of each line on.
    Elements(ExprId),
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
    /// The elements of the longest vector along the target's lines, among all these.
    vector: u32,
    /// Whether the target fits a buffer.
    fits_buffer: ExprId,
}

/// The vector of each line that the target's end may cut.
struct LastVector {
    /// How many elements along the line it starts.
    position: ExprId,
    is_ragged: ExprId,
    /// Whether this wave holds it.
    is_own: ExprId,
}

/// Which way a store takes.
#[derive(Clone, Copy)]
struct Conditions {
    /// Loads that are switched off cost time even when they fetch nothing.
    nothing_to_fetch: ExprId,
    /// Buffers serve for every vector that the target's end does not cut.
    has_vectors: ExprId,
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
        let fits_buffer = if atomic.is_some() {
            self.code.exprs.boolean(false)
        } else {
            self.code.fits_buffer(target, &layout)
        };
        let parallel = sources.iter().map(|(_, source)| source.access).chain([access]);
        let parallel = parallel.filter(|each| each.contiguous == access.contiguous);
        let vector = parallel.fold(1, |most, each| most.max(each.vectors(&layout).length));
        let ends = Ends { target, indices, transfer, sources, vector, fits_buffer };
        // A round cannot pick its share of the indices.
        let dwords = formula.accumulator_dwords().filter(|_| !access.gathered.contains(&true));
        let limit = dwords.map_or(u32::MAX, |dwords| ACCUMULATOR_ROUND / dwords);
        let conditions =
            (atomic.is_some() || !ends.sources.is_empty()).then(|| self.conditions(&ends, &layout));
        self.code.ctx.keep_order(true);
        // What every case and round needs is computed once.
        self.code.scalar_register(target.base);
        if layout.len() > limit {
            let first = conditions.map_or(fits_buffer, |conditions| conditions.nothing_to_fetch);
            for uniform in [first, self.code.span(target)] {
                self.code.scalar(uniform);
            }
            let cursor = self.code.cursor(target, &layout);
            for offset in [cursor.line, cursor.byte] {
                self.code.value(offset);
            }
        }
        let is_last_use = formula.tiles.iter().all(|&(value, _)| self.ends_with(value, op));
        let whole = Share { formula, layout, shift: [self.code.exprs.int(0); 2], is_last_use };
        // The copy of one tile takes no more registers than the loads ahead of it would have.
        let is_large = self.is_brief
            && dwords.is_none()
            && whole.formula.tiles.len() == 1
            && whole.layout.len() > ACCUMULATOR_ROUND
            && !access.gathered.contains(&true);
        // What a pipelined loop has fetched beyond its end is still on the way to the copies' registers.
        if whole.layout.len() > limit && self.follows_pipeline(op) {
            self.code.ctx.finish_loads();
        }
        self.in_rounds(&whole, limit, None, |this, share| match conditions {
            None => this.store_computed(share, &ends),
            Some(it) => {
                let may_not_fetch = this.code.exprs.as_int(it.nothing_to_fetch).is_none();
                let limit = if is_large && may_not_fetch { FETCHING_ROUND } else { u32::MAX };
                this.store_fetching(share, &ends, it, limit)
            }
        });
        self.code.ctx.keep_order(false);
    }

    /// Whether nothing reads the registers of `value` once `op` has.
    fn ends_with(&self, value: ValueId, op: OpId) -> bool {
        let (kernel, uses) = (self.kernel, self.uses);
        // Any other result may stand for its operand's registers.
        let definition = &kernel[uses.definition(value)];
        (definition.is_product() || definition.body().is_some())
            && uses.scope(value) == uses.block(op)
            && !uses.is_argument(value)
            && uses.users(value).iter().all(|&user| user == op)
    }

    /// Whether only loads that are left to `op` part it from a pipelined loop.
    fn follows_pipeline(&self, op: OpId) -> bool {
        let kernel = self.kernel;
        let earlier = kernel.ops(self.uses.block(op)).rev().skip_while(|&(id, _)| id != op).skip(1);
        let mut emitted = earlier.filter(|&(id, _)| !kernel.is_view(id));
        emitted.next().and_then(|(_, op)| op.as_loop()).is_some_and(|it| it.pipeline.is_some())
    }

    /// A store that loads nothing computes each vector once, whatever the tile's edges.
    fn store_computed(&mut self, Share { formula, layout, shift, .. }: &Share, ends: &Ends) {
        // What it computes for many elements would take too many registers to hoist or to keep.
        let is_scoped = layout.len() > 1;
        if is_scoped {
            self.code.open_scope(false);
        }
        let (access, vectors) = (ends.target.access, ends.target.access.vectors(layout));
        let (length, is_ragged) =
            (vectors.length, self.code.is_ragged(ends.target, vectors.length));
        // Swapped, a thread has twice the lines, each of which would take code for a cut vector.
        let is_whole = self.code.exprs.as_int(is_ragged) == Some(0);
        let swapped = is_whole.then(|| self.code.in_sectors(&access, &vectors)).flatten();
        let (together, vectors) = swapped.map_or((1, vectors), |swapped| (2, swapped));
        let cursor = self.code.cursor(ends.target, &vectors.layout);
        let is_active = self.code.is_first_replica(layout);
        let mut passage = Passage {
            cursor: Cursor { is_active, ..self.shifted(cursor, *shift) },
            indices: ends.indices.clone(),
            vectors,
            fits_buffer: ends.fits_buffer,
            held: Vec::new(),
        };
        let (buffered, count) = (self.buffered(&passage), passage.vectors.count());
        // Short vectors take as many registers as a few long ones.
        let shorter = 16 / passage.vectors.bytes(access.ty.bits()).max(4) as usize;
        let kept = (KEPT_VECTORS * shorter) >> u32::from(self.kernel.is_frugal);
        for first in (0..count).step_by(together as usize) {
            let known = passage.held.len();
            for vector in first..first + together {
                let indices = vector * length..(vector + 1) * length;
                self.pair_sums(formula, layout, indices.clone());
                let elements = self.elements(formula, layout, indices);
                let words = pack(&mut self.code.exprs, &elements, access.ty.bits());
                let data = match together {
                    1 => self.code.tuple(&words),
                    _ => self.code.new_tuple(&words),
                };
                passage.held.push(Held { offset: passage.vectors.offset(vector), data });
            }
            if let [first, second] = passage.held[known..] {
                self.code.swap_vectors(first.data, second.data);
            }
            if let Some(cursor) = &buffered {
                for &held in &passage.held[known..] {
                    self.move_vector(&passage, cursor, held, Transfer::Store);
                }
            }
            if passage.held.len() == kept || first + together == count {
                passage.held.sort_by_key(|held| held.offset[access.strided()]);
                self.complete(std::slice::from_ref(&passage), Transfer::Store);
                passage.held.clear();
            }
        }
        if is_scoped {
            self.code.close_scope();
        }
    }

    /// Computes the elements at `indices` of `layout` two by two as a product's sums lie in their
    /// registers, if it takes those in another order.
    fn pair_sums(&mut self, formula: &Formula, layout: &Layout, indices: Range<u32>) {
        let mut orders = formula.tiles.iter().map(|(_, tile)| &tile.layout);
        let is_reordered = |own: &&Layout| {
            own.tuple > 1 && own.len() == layout.len() && own.offset(1) != layout.offset(1)
        };
        let Some(own) = orders.find(is_reordered) else { return };
        for first in indices.clone().map(|index| own.index_of(layout.offset(index))) {
            if first.is_multiple_of(2) && indices.contains(&layout.index_of(own.offset(first + 1)))
            {
                let pair = [first, first + 1].map(|at| self.element(formula, own.offset(at), &[]));
                self.code.prepare_wide(pair);
            }
        }
    }

    fn conditions(&mut self, ends: &Ends, layout: &Layout) -> Conditions {
        let axis = ends.target.access.contiguous;
        let end = self.code.whole_vectors(ends.target, ends.vector).inside[axis];
        let (mut nothing_to_fetch, mut can_fetch) = (ends.fits_buffer, ends.fits_buffer);
        for &(_, source) in &ends.sources {
            let (own_axis, is_off) = (source.access.contiguous, self.is_switched_off(&source));
            let layout = layout.along(own_axis);
            let (fits, is_ragged) = (
                self.code.fits_buffer(source, &layout),
                self.code.is_ragged(source, source.access.vectors(&layout).length),
            );
            let exprs = &mut self.code.exprs;
            // A vector of the source may be cut if no whole one of the target needs it.
            let is_cut_late = match own_axis == axis {
                true if source.inside[axis] == ends.target.inside[axis] => exprs.boolean(true),
                true => exprs.binary(Op::Le, end, source.inside[axis]),
                false => exprs.boolean(false),
            };
            let is_whole = exprs.not(is_ragged);
            let is_enough = exprs.binary(Op::Or, is_whole, is_cut_late);
            can_fetch =
                [fits, is_enough].into_iter().fold(can_fetch, |a, b| exprs.binary(Op::And, a, b));
            nothing_to_fetch = exprs.binary(Op::And, nothing_to_fetch, is_off);
        }
        let has_vectors = self.code.exprs.binary(Op::Or, nothing_to_fetch, can_fetch);
        Conditions { nothing_to_fetch, has_vectors }
    }

    /// Whole vectors go first if they can. The rest is computed again, element by element. Only the way
    /// that loads nothing is written out in full; the others take `limit` elements at a time.
    fn store_fetching(&mut self, whole: &Share, ends: &Ends, conditions: Conditions, limit: u32) {
        let Conditions { nothing_to_fetch, has_vectors } = conditions;
        self.when("store", nothing_to_fetch, |this| {
            this.store_share(whole, ends, Way::WithoutLoads);
        });
        let LastVector { is_ragged, is_own, .. } = self.last_vector(ends, &whole.layout);
        let exprs = &mut self.code.exprs;
        let (fetches, has_cut) =
            (exprs.not(nothing_to_fetch), exprs.binary(Op::And, is_ragged, is_own));
        let (is_left, fetches_vectors) =
            (exprs.binary(Op::Or, fetches, has_cut), exprs.binary(Op::And, fetches, has_vectors));
        self.when("stored", is_left, |this| {
            if whole.layout.len() > limit {
                this.code.ctx.finish_loads();
            }
            this.prepare_ends(ends);
            this.in_rounds(whole, limit, None, |this, share| {
                this.when("no_vectors", fetches_vectors, |this| {
                    this.store_share(share, ends, Way::Vectors);
                });
                this.store_rest(share, ends, has_vectors);
            });
        });
    }

    /// Computes the scalars that both ways of fetching need, if there are SGPRs to spare.
    fn prepare_ends(&mut self, Ends { target, sources, .. }: &Ends) {
        if let ([(_, source)], true) = (&sources[..], self.is_brief) {
            for Window { access, base, inside, .. } in [source, target] {
                self.code.scalar_register(*base);
                self.code.scalar(inside[access.strided()]);
            }
        }
    }

    fn last_vector(&mut self, ends: &Ends, layout: &Layout) -> LastVector {
        let axis = ends.target.access.contiguous;
        let position = self.code.whole_vectors(ends.target, ends.vector).inside[axis];
        let is_ragged = self.code.is_ragged(ends.target, ends.vector);
        LastVector { position, is_ragged, is_own: self.code.wave_holds(layout, axis, position) }
    }

    /// Stores element by element what is left: the cut vectors if it `has_vectors`, or else all.
    fn store_rest(&mut self, share: &Share, ends: &Ends, has_vectors: ExprId) {
        let (access, axis) = (ends.target.access, ends.target.access.contiguous);
        let LastVector { position, is_ragged, is_own } = self.last_vector(ends, &share.layout);
        let exprs = &mut self.code.exprs;
        let (has_none, stored, zero) =
            (exprs.not(has_vectors), exprs.bytes_of(position, access.ty), exprs.int(0));
        let (is_irregular, is_wanted) =
            (exprs.binary(Op::Or, has_none, is_ragged), exprs.binary(Op::Or, has_none, is_own));
        let way = Way::Elements(exprs.select(has_vectors, stored, zero));
        let is_scattered = access.gathered.contains(&true);
        let limit = if is_scattered { u32::MAX } else { IRREGULAR_ROUND.max(ends.vector) };
        let focus = Focus { condition: has_vectors, axis, position };
        self.when("stored", is_irregular, |this| {
            this.when("uncut", is_wanted, |this| {
                this.in_rounds(share, limit, Some(focus), |this, share| {
                    this.store_share(share, ends, way);
                });
            })
        });
    }

    /// Computes `operand` into `storage`.
    pub(super) fn fill(&mut self, operand: &Operand, storage: &[VirtualRegister]) {
        let (layout, formula, sources) =
            (self.kernel.layout_of(operand), self.formula(operand), self.deferred_windows(operand));
        if self.kernel.is_zero(operand) {
            return storage.iter().for_each(|&tuple| self.code.clear(tuple));
        }
        let all_regular = self.all_regular(&sources, layout);
        self.either("irregular_load", &[all_regular], |this, case| {
            let mut fetches = this.fetches(&sources, layout, |this, window, layout| {
                Some(this.code.open(window, layout, case == 0))
            });
            let order = fetches.first().map_or(layout, |fetch| &fetch.layout).clone();
            // Without loads to follow, whole tuples can be filled at once.
            let width = if fetches.is_empty() { layout.tuple } else { 1 };
            for first in (0..order.len()).step_by(width as usize) {
                let words =
                    this.fetched_elements(&formula, &order, first..first + width, &mut fetches);
                let register =
                    element_register(storage, layout, layout.index_of(order.offset(first)));
                let dwords = register.count();
                for (words, at) in words.chunks(PREPARED).zip((0..).step_by(PREPARED)) {
                    let part = register.part(at * dwords, words.len() as u32 * dwords);
                    this.code.prepare_masks(words);
                    this.code.write_all(words, part);
                }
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

    fn all_regular(&mut self, sources: &[(ValueId, Window)], layout: &Layout) -> ExprId {
        let always = self.code.exprs.boolean(true);
        sources.iter().fold(always, |all, &(_, window)| {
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

    /// Like [`Self::elements`], with the loads that they need.
    fn fetched_elements(
        &mut self,
        formula: &Formula,
        layout: &Layout,
        indices: Range<u32>,
        fetches: &mut [Fetch],
    ) -> Words {
        let mut elements = Words::new();
        for index in indices {
            elements.push(self.fetched_element(formula, layout.offset(index), fetches));
        }
        elements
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
            let last = (index + fetch.lead).min(fetch.layout.len() - 1);
            let firsts = (fetch.fetched..last + 1).step_by(fetch.vector as usize);
            fetch.fetched += firsts.len() as u32 * fetch.vector;
            let places = firsts.map(|first| (fetch.layout.offset(first), 0));
            self.code.load_pieces(&cursor, places, bytes, word_of(fetch.ty), &mut fetch.data);
            loaded.push((fetch.value, fetch.data.element(&mut self.code.exprs, index, fetch.ty)));
        }
        self.element(formula, offset, &loaded)
    }

    /// `cursor` for a share that is `shift` from the start of its tile.
    fn shifted(&mut self, cursor: Cursor, shift: [ExprId; 2]) -> Cursor {
        let (exprs, access) = (&mut self.code.exprs, cursor.window.access);
        let bytes = exprs.bytes_of(shift[access.contiguous], access.ty);
        let line = exprs.binary(Op::Add, cursor.line, shift[access.strided()]);
        Cursor { line, byte: exprs.binary(Op::Add, cursor.byte, bytes), ..cursor }
    }

    fn store_share(&mut self, Share { formula, layout, shift, .. }: &Share, ends: &Ends, way: Way) {
        self.code.ctx.comment(match way {
            Way::WithoutLoads => "Store whole vectors; there is nothing to load.",
            Way::Vectors => "Store whole vectors.",
            Way::Elements(_) => "Store element by element.",
        });
        let has_vectors = !matches!(way, Way::Elements(_));
        let open = |this: &mut Self, window: Window, layout: &Layout, vector: u32| {
            let window = this.code.whole_vectors(window, if has_vectors { vector } else { 1 });
            let cursor = this.code.open(window, layout, has_vectors);
            this.shifted(cursor, *shift)
        };
        let mut fetches = self.fetches(&ends.sources, layout, |this, window, layout| {
            let vector = window.access.vectors(layout).length;
            (way != Way::WithoutLoads).then(|| open(this, window, layout, vector))
        });
        let cursor = Cursor {
            is_active: self.code.is_first_replica(layout),
            ..open(self, ends.target, layout, ends.vector)
        };
        let (access, bits) = (ends.target.access, ends.target.access.ty.bits());
        // Packed elements are stored byte by byte instead.
        let vector = if has_vectors || bits < 8 { access.vectors(layout).length } else { 1 };
        // Masked stores are shortest right after one another.
        let (together, mut pending) = (if has_vectors { 1 } else { IRREGULAR_ROUND }, Vec::new());
        for first in (0..layout.len()).step_by(vector as usize) {
            let elements =
                self.fetched_elements(formula, layout, first..first + vector, &mut fetches);
            let (words, offset) =
                (pack(&mut self.code.exprs, &elements, bits), layout.offset(first));
            let mut cursor = self.gathering(&cursor, &ends.indices, offset);
            if let Way::Elements(from) = way
                && self.code.exprs.as_int(from) != Some(0)
            {
                let along = offset[access.contiguous] / ends.vector * ends.vector * bits / 8;
                let exprs = &mut self.code.exprs;
                let byte = exprs.with_int(Op::Add, cursor.byte, along);
                let is_left = exprs.binary(Op::Le, from, byte);
                cursor.is_active = exprs.binary(Op::And, cursor.is_active, is_left);
            }
            if has_vectors || bits >= 8 {
                pending.push((cursor, Held { offset, data: self.code.tuple(&words) }));
            } else {
                self.store_pieces(&cursor, offset, &words, vector * bits / 8, 1);
            }
            if pending.len() as u32 == together || first + vector == layout.len() {
                for (cursor, Held { offset, data }) in pending.drain(..) {
                    self.code.transfer(&cursor, offset, 0, vector * bits / 8, data, ends.transfer);
                }
            }
        }
    }
}
