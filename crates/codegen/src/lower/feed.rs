//! Fetches the tiles of a pipelined loop's stream, into registers or straight into LDS.

use gpu_arch::RegisterFile;
use isa::{VirtualRegister, operands};

use super::{
    Lowering,
    global::{Cursor, Window},
    lds::region,
    packing::Packed,
    stage::dword,
};
use crate::{
    BufferAccess, GlobalAccess,
    expr::{ExprId, Op, Type, ValueId},
    layout::Layout,
    passes::{Pipeline, Staging, Stream},
};

/// A stream on its way from memory to LDS.
pub(super) struct Feed<'p> {
    pub(super) value: ValueId,
    pub(super) staging: &'p Staging,
    pub(super) layout: Layout,
    cursor: Cursor,
    /// Its buffer descriptor, or its address if it loads into LDS without one. It moves with the tile.
    source: VirtualRegister,
    pub(super) has_descriptor: bool,
    /// The size of its buffer, until `source` has been set up.
    unstarted: Option<ExprId>,
    step: ExprId,
    /// For each set of registers, those of each load.
    pub(super) data: Vec<Vec<VirtualRegister>>,
    /// The same registers, as the words that they hold now.
    pub(super) words: Vec<Packed>,
}

impl Feed<'_> {
    /// The loads of a batch that are issued with the tile before it.
    pub(super) fn early_loads(&self) -> u32 {
        self.staging.loads() - self.staging.loads().div_ceil(self.staging.batch)
    }
}

impl<'p> Lowering<'p> {
    /// A stream's first tile, the bytes that its vectors may run past its lines, how many tiles need
    /// no guards, and whether any may be fetched this way.
    pub(super) fn unguarded(&mut self, stream: &Stream) -> (Window, ExprId, ExprId, ExprId) {
        let staging = &self.plan.stagings[&stream.value];
        let (access, vector, axis) =
            (self.resolve(&staging.access), staging.spread.vector, stream.axis);
        let mut window = self.window(access);
        window.inside[axis] = self.code.exprs.int(access.shape[axis] as i32);
        let (mut allowed, is_ragged) =
            (self.is_compact(window, &staging.writes.layout), self.is_ragged(window, vector));
        let has_descriptor = self.has_descriptor(staging);
        let exprs = &mut self.code.exprs;
        let length = access.shape[axis] / staging.batch;
        let (zero, mut spill, mut margin) = (exprs.int(0), exprs.int(0), exprs.int(0));
        let mut conditions = Vec::new();
        if access.unpadded[access.contiguous] && access.shape[axis] > 1 {
            // A vector that the edge cuts runs on into later lines, so there must be enough of them.
            let [bytes, lines] =
                [staging.spread.vector_bytes(), vector].map(|count| exprs.int(count as i32));
            (spill, margin) =
                (exprs.select(is_ragged, bytes, zero), exprs.select(is_ragged, lines, zero));
        } else {
            conditions.push(exprs.not(is_ragged));
        }
        if !has_descriptor {
            conditions.push(exprs.binary(Op::Lt, zero, window.inside[1 - axis]));
        }
        allowed = conditions
            .into_iter()
            .fold(allowed, |all, condition| exprs.binary(Op::And, all, condition));
        let extent = exprs.with_int(Op::Max, access.extent[axis], 0);
        let room = exprs.binary(Op::Sub, extent, access.origin[axis]);
        let room = exprs.binary(Op::Sub, room, margin);
        let room = exprs.with_int(Op::Add, room, i64::from(stream.step) - i64::from(length));
        (window, spill, exprs.with_int(Op::Div, room, stream.step), allowed)
    }

    fn has_descriptor(&self, staging: &Staging) -> bool {
        !staging.is_direct
            || self
                .code
                .ctx
                .processor()
                .direct_to_lds()
                .is_some_and(|route| !route.per_lane_address)
    }

    pub(super) fn feed(
        &mut self,
        pipeline: &Pipeline,
        stream: &Stream,
        window: Window,
        spill: ExprId,
        runs: ExprId,
    ) -> Feed<'p> {
        let staging = &self.plan.stagings[&stream.value];
        let (layout, has_descriptor, access) =
            (staging.spread.copy(), self.has_descriptor(staging), staging.access);
        let dwords = if has_descriptor { 4 } else { 2 };
        let source = self.code.ctx.named_register("tile source", RegisterFile::Scalar, dwords);
        let (span, none) = (self.span(window), self.code.exprs.int(0));
        let bytes = match staging.batch {
            1 => self.code.exprs.binary(Op::Add, span, spill),
            _ => self.exact_span(window),
        };
        let bytes = self.code.exprs.select(runs, bytes, none);
        let stride = if stream.axis == access.contiguous {
            self.code.exprs.int(1)
        } else {
            self.scalar(access.stride)
        };
        let stride = self.code.exprs.convert(stride, Type::I64);
        let elements = self.code.exprs.with_int(Op::Mul, stride, stream.step * staging.batch);
        let step = self.code.exprs.bytes_of(elements, access.ty);

        let (sets, dwords) = (
            if staging.is_direct { 0 } else { pipeline.register_sets },
            staging.spread.vector_bytes().div_ceil(4),
        );
        let set = |_| {
            (0..staging.loads())
                .map(|_| self.code.ctx.named_register("prefetched", RegisterFile::Vector, dwords))
                .collect()
        };
        let (data, words) = ((0..sets).map(set).collect(), vec![Packed::default(); sets as usize]);
        let cursor = self.cursor(window, &layout);
        Feed {
            value: stream.value,
            staging,
            layout,
            cursor,
            source,
            has_descriptor,
            unstarted: Some(bytes),
            step,
            data,
            words,
        }
    }

    /// Sets a feed's source up at its first load, so that earlier feeds need not wait for that.
    pub(super) fn start(&mut self, feed: &mut Feed<'p>) {
        let Some(bytes) = feed.unstarted.take() else { return };
        let base = self.code.scalar_register(feed.cursor.window.base);
        if feed.has_descriptor {
            let bytes = self.code.scalar(bytes);
            self.code.ctx.write_buffer_descriptor(feed.source, base, bytes);
        } else {
            self.code.ctx.copy(feed.source, base);
        }
        for vector in 0..feed.early_loads() {
            self.aim(feed, vector, 0);
            self.fetch(feed, vector, 0, 0);
        }
    }

    /// Makes a set of registers stand for whatever is in it now.
    pub(super) fn rename_words(&mut self, feed: &mut Feed<'p>, set: usize) {
        feed.words[set].words.clear();
        for &data in &feed.data[set] {
            self.append_words(
                data,
                feed.staging.spread.vector_bytes(),
                dword(),
                &mut feed.words[set],
            );
        }
    }

    pub(super) fn fetch(&mut self, feed: &Feed<'p>, vector: u32, tile: u32, set: usize) {
        let Staging { access, spread, image, is_direct, .. } = feed.staging;
        let (offset, bytes) = (feed.layout.offset(vector * spread.vector), spread.vector_bytes());
        if !is_direct {
            let cursor = Cursor { buffer: Some(feed.source), ..feed.cursor };
            return self.transfer(
                &cursor,
                offset,
                0,
                bytes,
                feed.data[set][vector as usize],
                false,
            );
        }
        let ((lines, along), buffers) = (image.locate(offset), self.staged[&feed.value].clone());
        let (buffer, memory) = (buffers.holding(tile), access.buffer.index() as u32);
        let byte = self.code.exprs.with_int(Op::Add, feed.cursor.byte, along);
        if !feed.has_descriptor {
            let offset = self.clamped_offset(&feed.cursor, lines, byte);
            let from =
                GlobalAccess::new(feed.source).voffset(self.code.vector(offset)).memory(memory);
            // These loads finish in any order, but no two write the same bytes. Each names a slice of
            // the buffer so that they do not wait for one another; readers name all of it.
            let slice = buffer.bytes / feed.staging.loads();
            let to = self
                .lds_address(&buffers.writes, vector, buffer)
                .region(buffer.offset + vector * slice, slice);
            return self.code.ctx.global_load_to_lds(bytes, from, &to);
        }
        // Lanes write LDS one after another, so it is their global addresses that are swizzled.
        let line =
            self.code.exprs.with_int(Op::Add, feed.cursor.line, lines % image.arrangement.period());
        let swizzle = self.swizzle(image, line);
        let byte = self.code.exprs.binary(Op::Xor, byte, swizzle);
        let offset = self.buffer_offset(&feed.cursor, lines, byte, 0);
        let at = BufferAccess::new(feed.source).voffset(self.code.vector(offset)).memory(memory);

        self.code.ctx.buffer_load_to_lds(bytes, at, region(buffer));
    }

    /// Points M0 at the place in LDS where this wave's part of a load begins.
    pub(super) fn aim(&mut self, feed: &Feed<'p>, vector: u32, tile: u32) {
        let Staging { access, spread, image, .. } = feed.staging;
        let (lines, along) = image.locate(feed.layout.offset(vector * spread.vector));
        let buffer = self.staged[&feed.value].holding(tile);
        let waves = Layout { lanes: Default::default(), ..feed.layout.clone() };
        let (first_line, first_byte) = (
            self.thread_offset(&waves, access.strided(), 8),
            self.thread_offset(&waves, access.contiguous, image.bits),
        );
        let low = lines % image.arrangement.pad_every;
        let first_line = self.code.exprs.with_int(Op::Add, first_line, low);
        let start = self.line_start(image, first_line);
        let start = self.code.exprs.binary(Op::Add, start, first_byte);
        let (start, constant) = self.code.exprs.split_constant(start);
        let further = image.line_start(lines - low);
        let start = start.map(|start| self.code.scalar_register(start));
        self.code.ctx.set_m0(start, (buffer.offset + further + along) as i32 + constant as i32);
    }

    /// Points a feed at its next tile, or at nothing if the loop does not get that far.
    pub(super) fn move_on(&mut self, feed: &Feed<'p>, counter: VirtualRegister, ahead: u32) {
        let step = self
            .code
            .exprs
            .as_int(feed.step)
            .map_or_else(|| self.code.scalar(feed.step), Into::into);
        let ctx = &mut self.code.ctx;
        let is_wanted = operands![counter, -1 - ahead as i32];
        if feed.has_descriptor {
            ctx.advance_buffer(feed.source, step);
            if feed.staging.batch > 1 {
                // A batch can reach past the loop's last tile, so its buffer ends with the tensor.
                return ctx.shrink_buffer(feed.source, step);
            }
            ctx.op("s_cmp_lt_i32", &is_wanted);
            return ctx.empty_buffer_unless_scc(feed.source);
        }
        // Without a bounds check, it stays on the last tile instead.
        let (step, taken) =
            (self.code.scalar(feed.step), self.code.ctx.register(RegisterFile::Scalar, 2));
        let ctx = &mut self.code.ctx;
        ctx.op("s_cmp_lt_i32", &is_wanted);
        ctx.op("s_cselect_b64", &operands![taken, step, 0]);
        ctx.advance_buffer(feed.source, taken);
    }
}
