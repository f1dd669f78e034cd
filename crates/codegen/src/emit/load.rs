//! Loads into registers.

use std::collections::BTreeSet;

use gpu_arch::RegisterFile;
use isa::VirtualRegister;

use super::{
    Emitter,
    edges::{Held, Passage},
    tile::{Formula, Tile},
};
use crate::{
    Result,
    expr::{Facts, Op, ValueId, Variance},
    layout::{Point, Vectors},
    select::{Cursor, Packed, Transfer, word_of},
    tile::{Kind, OpId, SCALAR},
};

/// The most loads that go together. Each keeps its place in SGPRs until all are complete.
const LOADS_TOGETHER: usize = 4;
/// From this many registers of indices on, a loop's tail loads them for itself.
const MANY_INDICES: u32 = 4;

/// The indices along each gathered axis of an access.
pub(super) type Indices = [Option<Formula>; 2];

/// A load whose first vectors have been issued.
pub(super) struct Loading {
    passage: Passage,
    buffered: Option<Cursor>,
    issued: usize,
}

impl Emitter<'_> {
    /// Emits `ops`. Loads that follow one another go together, so that none waits for another.
    pub(super) fn in_order(&mut self, mut ops: &[OpId]) -> Result<()> {
        while let Some(&first) = ops.first() {
            let (loads, _) = ops.split_at(self.independent_loads(ops));
            if loads.len() > 1 {
                self.load(loads)
            } else {
                self.op(first)?
            }
            ops = &ops[loads.len().max(1)..];
        }
        Ok(())
    }

    /// How many of the first `ops` load into registers, without reading each other's results.
    fn independent_loads(&self, ops: &[OpId]) -> usize {
        let kernel = self.kernel;
        let is_independent = |&(position, &op): &(usize, &OpId)| {
            let is_earlier = |value| ops[..position].iter().any(|&op| kernel[op].result() == value);
            matches!(kernel[op].kind, Kind::Load { .. })
                && !kernel.is_deferred(kernel[op].result())
                && (position == 0 || !kernel.reads(op).any(is_earlier))
        };
        ops.iter().take(LOADS_TOGETHER).enumerate().take_while(is_independent).count()
    }

    pub(super) fn load(&mut self, ops: &[OpId]) {
        let begin = |&op: &OpId| {
            let started = self.loading.take();
            // The scheduler would move the other half ahead of the work in between.
            if started.is_some() {
                self.code.ctx.fence();
            }
            let mut loading = started.unwrap_or_else(|| self.loading_result(op));
            self.issue_until(&mut loading, usize::MAX);
            loading.passage
        };
        let passages: Vec<_> = ops.iter().map(begin).collect();
        self.complete(&passages, Transfer::Load);
    }

    /// Loads again the indices by which the loop `owner` gathers, for its tail. The pipelined part needs
    /// only the addresses that it made of them, so their registers are free meanwhile.
    pub(super) fn reload_indices(&mut self, owner: OpId) {
        let (kernel, uses) = (self.kernel, self.uses);
        let within = uses.within(owner);
        let gathers =
            within.iter().filter(|&&op| kernel[op].is_pure() && kernel[op].access().is_some());
        let indices = gathers.flat_map(|&op| &kernel[op].operands);
        let is_worth_it = |&value: &ValueId| {
            let load = uses.definition(value);
            let between =
                || &uses.ops()[uses.position(load) as usize..uses.position(owner) as usize];
            matches!(kernel[load].kind, Kind::Load { .. })
                && kernel[load].operands.is_empty()
                && uses.block(load) == uses.block(owner)
                && kernel[value].shape != SCALAR
                && kernel.layout(value).len() >= MANY_INDICES
                && uses.users(value).iter().all(|user| within.contains(user))
                && between().iter().all(|&op| kernel[op].is_pure())
                && uses.is_constant_in(kernel, load, owner)
        };
        let values = indices.flat_map(|indices| kernel.exprs.values(indices.expr));
        let loads: BTreeSet<_> = values.filter(is_worth_it).map(|it| uses.definition(it)).collect();
        loads.into_iter().for_each(|load| self.load(&[load]));
    }

    /// Issues half of the loads of `op`, ahead of the arithmetic before it.
    pub(super) fn start_load(&mut self, op: OpId) {
        let mut loading = self.loading_result(op);
        let half = loading.passage.held.len() / 2;
        self.issue_until(&mut loading, half);
        self.loading = Some(loading);
    }

    /// Loads each of `vectors` into its `data`, with zeros outside the tensor.
    pub(super) fn load_into(&mut self, op: OpId, vectors: &Vectors, data: &[VirtualRegister]) {
        let mut loading = self.loading(op, vectors, data);
        self.issue_until(&mut loading, usize::MAX);
        self.complete(&[loading.passage], Transfer::Load);
    }

    fn loading_result(&mut self, op: OpId) -> Loading {
        let (result, vectors) = (self.kernel[op].result(), self.kernel.loads(op));
        let data = self.bind_vectors(result, &vectors, "loaded");
        self.loading(op, &vectors, &data)
    }

    fn loading(&mut self, op: OpId, vectors: &Vectors, data: &[VirtualRegister]) -> Loading {
        let access = self.resolve(self.kernel[op].access().expect("it loads"));
        let window = self.code.window(access);
        let held =
            (0..).zip(data).map(|(index, &data)| Held { offset: vectors.offset(index), data });
        let passage = Passage {
            cursor: self.code.cursor(window, &vectors.layout),
            indices: self.indices(op),
            vectors: vectors.clone(),
            fits_buffer: self.code.fits_buffer(window, &vectors.layout),
            held: held.collect(),
        };
        Loading { buffered: self.buffered(&passage), passage, issued: 0 }
    }

    /// Loads whole vectors through the buffer, up to number `end`.
    fn issue_until(&mut self, Loading { passage, buffered, issued }: &mut Loading, end: usize) {
        let Some(cursor) = buffered else { return };
        for &held in passage.held.iter().take(end).skip(std::mem::replace(issued, end)) {
            self.move_vector(passage, cursor, held, Transfer::Load);
        }
    }

    pub(super) fn indices(&mut self, op: OpId) -> Indices {
        self.kernel[op].indices().map(|operand| operand.map(|operand| self.formula(operand)))
    }

    /// `cursor` for the vector at `offset`.
    pub(super) fn gathering(
        &mut self,
        cursor: &Cursor,
        indices: &Indices,
        offset: Point,
    ) -> Cursor {
        if let [None, None] = indices {
            return *cursor;
        }
        let indices = [0, 1].map(|axis| {
            let formula = indices[axis].as_ref()?;
            let (index, exprs) = (self.element(formula, offset, &[]), &mut self.code.exprs);
            // Where the layout overhangs the tile, an index was never written.
            let shape = cursor.window.access.shape;
            let [own, across] =
                [axis, if shape[1 - axis] == 1 { 1 - axis } else { axis }].map(|axis| {
                    let place = exprs.with_int(Op::Add, formula.origin[axis], offset[axis]);
                    exprs.with_int(Op::Lt, place, shape[axis])
                });
            let is_written = if own == across { own } else { exprs.binary(Op::And, own, across) };
            let zero = exprs.int(0);
            Some(exprs.select(is_written, index, zero))
        });
        Cursor { indices, ..*cursor }
    }

    /// New registers for each of the `vectors` of `value`.
    pub(super) fn vector_registers(
        &mut self,
        value: ValueId,
        vectors: &Vectors,
        name: &'static str,
    ) -> Vec<VirtualRegister> {
        let dwords = vectors.bytes(self.kernel[value].ty.bits()).div_ceil(4);
        (0..vectors.count())
            .map(|_| self.code.ctx.named_register(name, RegisterFile::Vector, dwords))
            .collect()
    }

    /// Like [`Self::vector_registers`], and `value` stands for what they will hold.
    pub(super) fn bind_vectors(
        &mut self,
        value: ValueId,
        vectors: &Vectors,
        name: &'static str,
    ) -> Vec<VirtualRegister> {
        let data = self.vector_registers(value, vectors, name);
        let packed = self.words_in(value, vectors, &data);
        self.bind_packed(value, vectors, &packed);
        data
    }

    /// What `data` holds now, which is the `vectors` of `value`.
    pub(super) fn words_in(
        &mut self,
        value: ValueId,
        vectors: &Vectors,
        data: &[VirtualRegister],
    ) -> Packed {
        let (info, mut packed) = (&self.kernel[value], Packed::default());
        let variance = if info.shape == SCALAR { Variance::Uniform } else { Variance::Lane };
        let word = Facts { variance, ..word_of(info.ty) };
        data.iter().for_each(|&data| {
            self.code.append_words(data, vectors.bytes(info.ty.bits()), word, &mut packed)
        });
        packed
    }

    pub(super) fn bind_packed(&mut self, value: ValueId, vectors: &Vectors, packed: &Packed) {
        let (kernel, load) = (self.kernel, &self.kernel[self.uses.definition(value)]);
        let mut element = |index| packed.element(&mut self.code.exprs, index, kernel[value].ty);
        // The vectors of a blocked tile are of its stored elements.
        if let Some(stored) =
            load.blocking().and_then(|blocking| kernel.layout(value).then(blocking))
        {
            let indices =
                (0..stored.len()).map(|index| vectors.layout.index_of(stored.offset(index)));
            let tile = Tile::new(kernel.layout(value).clone(), indices.map(element).collect());
            return self.bind(value, tile);
        }
        let elements = (0..vectors.layout.len()).map(&mut element).collect();
        self.bind(value, Tile::new(vectors.layout.clone(), elements));
    }
}
