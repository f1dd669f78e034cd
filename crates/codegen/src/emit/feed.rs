//! Fetches the tiles of a pipelined loop's stream, into registers or straight into LDS.
//!
//! What each lane adds to a tile's address is the same for all tiles, so only the buffer descriptor
//! changes. A stream with a motion adds to its base. Any other writes it anew for each tile.
//! A paged stream has no descriptor: each of its lines gets an address of its own.

use std::rc::Rc;

use gpu_arch::RegisterFile;
use isa::{Operand, VirtualRegister, operands};

use super::{
    Emitter,
    load::Indices,
    pipeline::{Run, Turn},
    reach::Reach,
    tensor::TensorFeed,
};
use crate::{
    BufferAccess, GlobalAccess, Result,
    expr::{ExprId, Op, Type},
    layout::{LANE, Layout, Vectors},
    select::{Cursor, Gathered, region},
    tile::{Copy, Destination, Motion, OpId, Pipeline, Recurrence, Skipped, Stream},
};

/// A stream on its way from memory.
pub(super) struct Feed<'k> {
    pub(super) stream: &'k Stream,
    pub(super) loads: Vectors,
    /// The copy that it is, if that goes straight to LDS.
    pub(super) direct: Option<&'k Copy>,
    /// With it, tensor loads take the place of `source` and the lanes' offsets.
    tensor: Option<TensorFeed>,
    cursor: Cursor,
    gather: Gather,
    /// If it goes straight to LDS: where in a buffer this wave's part of each load begins.
    pub(super) targets: Vec<Target>,
    /// Its buffer descriptor, or its address if it loads into LDS without one.
    source: VirtualRegister,
    pub(super) has_descriptor: bool,
    /// With a motion: the size of its buffer until `source` has been set up, and the bytes from one
    /// tile to the next.
    unstarted: Option<ExprId>,
    step: Option<ExprId>,
    /// If its last tile may be cut short: the size of the buffer for that, until that is set, and then zero.
    last_size: Option<VirtualRegister>,
    /// If its first tile is skipped, so that its buffer starts empty: the size of that for the others.
    full_size: Option<ExprId>,
    /// Its tiles less the loop's iterations: zero, unless the loop outlasts it.
    shortfall: ExprId,
    /// For each set of registers, those of each load.
    data: Vec<Vec<VirtualRegister>>,
    /// The stream's own copy of each of its recurrences.
    carried: Vec<Rc<[VirtualRegister]>>,
}

/// A place in a buffer: the part that differs between waves, if any does, and a constant.
pub(super) type Target = (Option<ExprId>, i32);

enum Gather {
    /// The indices, if any, are the same for all tiles. So each load's buffer offset and immediate are.
    Fixed(Vec<(ExprId, u32)>),
    /// Each load's buffer offset is worked out for each tile.
    Moving(Vec<VirtualRegister>),
    Paged,
}

impl Feed<'_> {
    /// The registers that `tile` is loaded into.
    pub(super) fn registers(&self, tile: u32) -> &[VirtualRegister] {
        &self.data[tile as usize % self.data.len()]
    }

    pub(super) fn batch(&self) -> u32 {
        self.direct.map_or(1, |copy| copy.batch)
    }

    /// The loads of the first batch that would have been issued with earlier tiles.
    fn early_loads(&self) -> u32 {
        self.direct.map_or(0, |copy| copy.transfers() - copy.loads_per_tile())
    }

    /// What is issued as load `vector` of `tile`, if anything: the first tile of its batch, and its
    /// number in that. The last loads of a batch go with its first tile.
    fn load_of(&self, tile: u32, vector: u32) -> Option<(u32, u32)> {
        let Some(copy) = self.direct else { return Some((tile, vector)) };
        let (first, share) = (tile.next_multiple_of(copy.batch), copy.loads_per_tile());
        let end = copy.transfers().saturating_sub((first - tile) * share);
        let load = end.saturating_sub(share) + vector;
        (load < end).then_some((first, load))
    }
}

impl<'k> Emitter<'k> {
    /// Sets a stream of the loop `owner` up. It fetches nothing unless that has `trips`, nor beyond
    /// the `tiles` of its reach.
    pub(super) fn feed(
        &mut self,
        owner: OpId,
        pipeline: &Pipeline,
        stream: &'k Stream,
        Reach { mut window, spill, lines, tiles, .. }: Reach,
        trips: ExprId,
    ) -> Feed<'k> {
        let (kernel, op) = (self.kernel, &self.kernel[stream.load]);
        let (loads, has_descriptor, direct) = (
            kernel.loads(stream.load),
            self.kernel.has_descriptor(stream.load),
            op.as_copy().filter(|copy| copy.is_direct),
        );
        let source = self.code.ctx.named_register(
            "tile source",
            RegisterFile::Scalar,
            if has_descriptor { 4 } else { 2 },
        );
        let batch = direct.map_or(1, |copy| copy.batch);
        let (trips, shortfall) = self.own_trips(trips, tiles);
        let skips_first = stream.motion.is_some_and(|it| it.skipped == Some(Skipped::First));
        let last = lines.zip(stream.motion).map(|(lines, Motion { axis, distance, .. })| {
            let (exprs, mut last) = (&mut self.code.exprs, window);
            let before = exprs.with_int(Op::Add, trips, -1 - i32::from(skips_first));
            let passed = exprs.with_int(Op::Mul, before, distance);
            let left = exprs.binary(Op::Sub, lines, passed);
            let left = exprs.with_int(Op::Max, left, 0);
            last.inside[axis] = exprs.binary(Op::Min, left, window.inside[axis]);
            self.code.span(last)
        });
        let last_size = last.map(|last| {
            let register = self.code.ctx.named_register("last size", RegisterFile::Scalar, 1);
            let exprs = &mut self.code.exprs;
            let (is_first, none) = (exprs.with_int(Op::Le, trips, 1), exprs.int(0));
            let bytes = exprs.select(is_first, none, last);
            self.code.write(bytes, register);
            register
        });
        let mut full_size = None;
        let unstarted = stream.motion.map(|_| {
            let (span, none) = (self.code.span(window), self.code.exprs.int(0));
            let bytes = if batch == 1 {
                self.code.exprs.binary(Op::Add, span, spill)
            } else {
                self.code.exact_span(window)
            };
            if skips_first {
                full_size = Some(bytes);
                return none;
            }
            let exprs = &mut self.code.exprs;
            let (runs, is_last) =
                (exprs.binary(Op::Lt, none, trips), exprs.with_int(Op::Eq, trips, 1));
            let bytes = last.map_or(bytes, |last| exprs.select(is_last, last, bytes));
            exprs.select(runs, bytes, none)
        });
        let step = stream.motion.zip(op.access()).map(|(motion, access)| {
            let stride = if motion.axis == access.contiguous {
                self.code.exprs.int(1)
            } else {
                self.scalar(access.stride)
            };
            let stride = self.code.exprs.convert(stride, Type::I64);
            let elements = self.code.exprs.with_int(Op::Mul, stride, motion.distance * batch);
            self.code.exprs.bytes_of(elements, access.ty)
        });
        if let Some(step) = step.filter(|_| skips_first) {
            window.base = self.code.exprs.binary(Op::Sub, window.base, step);
        }
        let sets = match stream.destination {
            _ if direct.is_some() => 0,
            Destination::Lds(_) => pipeline.register_sets,
            Destination::Address(_) | Destination::Body => pipeline.rotation,
        };
        let data =
            (0..sets).map(|_| self.vector_registers(op.result(), &loads, "prefetched")).collect();
        let gather = match op
            .operands
            .iter()
            .any(|indices| self.uses.varies_in(kernel, indices.expr, owner))
        {
            true if stream.is_paged => Gather::Paged,
            true => Gather::Moving(
                (0..loads.count())
                    .map(|_| self.code.ctx.named_register("offset", RegisterFile::Vector, 1))
                    .collect(),
            ),
            false => Gather::Fixed(Vec::new()),
        };
        let own_copy = |recurrence: &Recurrence| {
            let storage = self.allocate(
                &Layout::uniform(kernel.threads()),
                kernel[recurrence.carried].ty,
                true,
            );
            self.fill(&kernel.operand(recurrence.carried), &storage);
            storage
        };
        let carried = stream.recurrences.iter().map(own_copy).collect();
        let cursor = self.code.cursor(window, &loads.layout);
        let is_tensor = direct.is_some_and(|copy| copy.is_tensor);
        let mut feed = Feed {
            stream,
            loads,
            direct,
            tensor: is_tensor.then(|| self.tensor_feed(stream.load, window, trips)),
            cursor,
            gather,
            targets: Vec::new(),
            source,
            has_descriptor,
            unstarted,
            step,
            last_size,
            full_size,
            shortfall,
            data,
            carried,
        };
        if is_tensor {
            return feed;
        }
        if has_descriptor && matches!(feed.gather, Gather::Fixed(_)) {
            feed.gather = Gather::Fixed(self.fixed_places(&feed));
        }
        if has_descriptor && direct.is_some() {
            feed.targets = self.targets(&feed);
        }
        feed
    }

    fn fixed_places(&mut self, feed: &Feed<'k>) -> Vec<(ExprId, u32)> {
        let indices = self.indices(feed.stream.load);
        let place = |vector| {
            if feed.direct.is_some() {
                return (self.whole_offset(feed, &indices, vector), 0);
            }
            let offset = feed.loads.offset(vector);
            let cursor = self.gathering(&feed.cursor, &indices, offset);
            self.code.buffer_place(&cursor, offset, 0)
        };
        (0..feed.loads.count()).map(place).collect()
    }

    /// How many of a loop's `trips` have one of a stream's `tiles`, and that less all of them.
    fn own_trips(&mut self, trips: ExprId, tiles: Option<ExprId>) -> (ExprId, ExprId) {
        let exprs = &mut self.code.exprs;
        let Some(tiles) = tiles else { return (trips, exprs.int(0)) };
        let tiles = exprs.with_int(Op::Max, tiles, 0);
        let own = exprs.binary(Op::Min, trips, tiles);
        let shortfall = exprs.binary(Op::Sub, own, trips);
        (own, self.code.settle(shortfall))
    }

    /// Points a stream without a motion at the tile of `turn`. If that needs guards, the loop is cut
    /// short before it. The stream's carried values then move on.
    pub(super) fn locate(&mut self, run: &Run<'k>, stream: usize, turn: Turn) -> Result<()> {
        let (kernel, feed) = (self.kernel, &run.feeds[stream]);
        let written = kernel[feed.stream.load].access().expect("a stream loads");
        self.looking_ahead(run, Destination::Address(stream), turn, |this| {
            for (recurrence, storage) in feed.stream.recurrences.iter().zip(&feed.carried) {
                this.bind_held(recurrence.carried, storage);
            }
            this.reindex_for(feed.stream.load)?;
            let (mut access, moves) =
                (this.resolve(written), [0, 1].map(|axis| this.moves_along(run.op, written, axis)));
            let (remaining, exprs) = (this.remaining(run), &mut this.code.exprs);
            let (zero, mut conditions) = (exprs.int(0), Vec::new());
            for axis in (0..2).filter(|&axis| moves[axis]) {
                conditions.push(exprs.binary(Op::Le, zero, access.origin[axis]));
            }
            if moves[access.contiguous] {
                let extent = exprs.with_int(Op::Max, access.extent[access.contiguous], 0);
                let last = exprs.with_int(Op::Sub, extent, access.shape[access.contiguous]);
                conditions.push(exprs.binary(Op::Le, access.origin[access.contiguous], last));
                if access.shape[access.strided()] > 1 {
                    conditions.push(exprs.binary(Op::Le, extent, access.stride));
                }
            }
            let cut = exprs.with_int(Op::Max, remaining, -i64::from(turn.ahead));
            let remaining = conditions
                .into_iter()
                .fold(remaining, |left, holds| exprs.select(holds, left, cut));
            access.origin = access.origin.map(|origin| exprs.with_int(Op::Max, origin, 0));
            this.code.write(remaining, run.counter);

            let (window, remaining) = (this.code.window(access), this.remaining(run));
            let (span, is_wanted) = (
                this.code.span(window),
                this.code.exprs.with_int(Op::Lt, remaining, -i64::from(turn.ahead)),
            );
            let bytes = this.code.exprs.select(is_wanted, span, zero);
            let (base, bytes) = (this.code.scalar_register(window.base), this.code.scalar(bytes));
            this.code.ctx.write_buffer_descriptor(feed.source, base, bytes);

            if let Gather::Moving(offsets) = &feed.gather {
                let indices = this.indices(feed.stream.load);
                for (&register, vector) in offsets.iter().zip(0..) {
                    let offset = this.whole_offset(feed, &indices, vector);
                    this.code.write(offset, register);
                }
            }
            this.advance_recurrences(feed);
            Ok(())
        })
    }

    /// Repeats the reindexings that lead to the place of `load`, on the values as they are bound now.
    fn reindex_for(&mut self, load: OpId) -> Result<()> {
        self.uses
            .reindexings_before(self.kernel, load)
            .into_iter()
            .try_for_each(|op| self.rearrange(op))
    }

    /// Loads a paged stream's tile of `turn`, or zeros if the loop does not get that far.
    pub(super) fn fetch_lines(&mut self, run: &Run<'k>, stream: usize, turn: Turn) -> Result<()> {
        let (feed, load) = (&run.feeds[stream], run.feeds[stream].stream.load);
        let written = self.kernel[load].access().expect("a stream loads");
        self.looking_ahead(run, Destination::Address(stream), turn, |this| {
            this.reindex_for(load)?;
            let (access, indices) = (this.resolve(written), this.indices(load));
            let cursor = Cursor { window: this.code.window(access), ..feed.cursor };
            let mut vectors = Vec::new();
            for (&data, vector) in feed.registers(turn.tile).iter().zip(0..) {
                let offset = feed.loads.offset(vector);
                let index = this.gathering(&cursor, &indices, offset).indices[access.strided()]
                    .expect("its lines are gathered");
                vectors.push(Gathered {
                    index,
                    along: offset[access.contiguous] * access.ty.bits() / 8,
                    data,
                });
            }
            let (remaining, exprs) = (this.remaining(run), &mut this.code.exprs);
            let is_wanted = exprs.with_int(Op::Lt, remaining, -i64::from(turn.ahead));
            let (all, none) =
                (exprs.with_int(Op::Max, access.extent[access.strided()], 0), exprs.int(0));
            let lines = exprs.select(is_wanted, all, none);
            this.code.gather(&cursor, lines, &mut vectors, feed.loads.bytes(access.ty.bits()));
            Ok(())
        })
    }

    fn advance_recurrences(&mut self, feed: &Feed<'k>) {
        let mut next = Vec::new();
        for (recurrence, storage) in feed.stream.recurrences.iter().zip(&feed.carried) {
            // With several, each may read the others' old values.
            let is_alone = feed.carried.len() == 1;
            let register = if is_alone {
                storage[0]
            } else {
                self.code.ctx.register(storage[0].file(), storage[0].count())
            };
            let value = self.scalar(recurrence.next);
            self.code.write(value, register);
            next.push((storage[0], register));
        }
        next.into_iter().for_each(|(own, new)| self.code.ctx.copy(own, new));
    }

    /// Issues a stream's load for `tile`, or only `aims` it.
    pub(super) fn fetch(&mut self, feed: &mut Feed<'k>, vector: u32, tile: u32, aims: bool) {
        self.start(feed);
        let (issued_with, value) = (tile, self.kernel[feed.stream.load].result());
        let Some((tile, vector)) = feed.load_of(tile, vector) else { return };
        match (&feed.tensor, aims) {
            (Some(tensor), true) => self.aim_tensor(tensor, tile),
            (Some(tensor), false) => self.issue_tensor(tensor, tile),
            (None, true) if feed.has_descriptor => self.aim(feed, vector, tile),
            (None, true) => {}
            (None, false) if self.buffers.get(&value).is_some_and(|it| it.is_named_by_tile) => {
                self.issue(feed, vector, issued_with)
            }
            (None, false) => self.issue(feed, vector, tile),
        }
    }

    /// The region that names what load `vector` of `tile` writes, if there is such a load.
    pub(super) fn piece_of(&self, feed: &Feed<'k>, vector: u32, tile: u32) -> Option<Operand> {
        let (tile, load) = feed.load_of(tile, vector)?;
        Some(region(self.buffers_of(feed.stream.load).naming(tile, &[load])))
    }

    /// Sets a feed's source up at its first load, so that earlier feeds need not wait for that.
    fn start(&mut self, feed: &mut Feed<'k>) {
        let Some(bytes) = feed.unstarted.take() else { return };
        if let Some(tensor) = &feed.tensor {
            return self.start_tensor(tensor);
        }
        let base = self.code.scalar_register(feed.cursor.window.base);
        if feed.has_descriptor {
            let bytes = self.code.scalar(bytes);
            self.code.ctx.write_buffer_descriptor(feed.source, base, bytes);
        } else {
            self.code.ctx.copy(feed.source, base);
        }
        for vector in 0..feed.early_loads() {
            self.aim(feed, vector, 0);
            self.issue(feed, vector, 0);
        }
    }

    fn issue(&mut self, feed: &Feed<'k>, vector: u32, tile: u32) {
        let access = &feed.cursor.window.access;
        let (bytes, memory) = (feed.loads.bytes(access.ty.bits()), access.buffer.index() as u32);
        let (voffset, immediate) = match &feed.gather {
            Gather::Moving(offsets) => (offsets[vector as usize], 0),
            Gather::Paged => unreachable!("a paged stream fetches whole tiles"),
            Gather::Fixed(_) if !feed.has_descriptor => {
                return self.issue_without_descriptor(feed, vector, tile);
            }
            Gather::Fixed(places) => {
                let (offset, immediate) = places[vector as usize];
                (self.code.vector(offset), immediate)
            }
        };
        let at = BufferAccess::new(feed.source).voffset(voffset).offset(immediate).memory(memory);
        if feed.direct.is_some() {
            let named = self.buffers_of(feed.stream.load).naming(tile, &[vector]);
            self.code.ctx.buffer_load_to_lds(bytes, at, region(named));
        } else {
            self.code.ctx.buffer_load(feed.registers(tile)[vector as usize], bytes, at);
        }
    }

    /// The buffer offset of a load, with nothing left for its immediate.
    fn whole_offset(&mut self, feed: &Feed<'k>, indices: &Indices, vector: u32) -> ExprId {
        let (access, offset) = (feed.cursor.window.access, feed.loads.offset(vector));
        let (lines, along) =
            (offset[access.strided()], offset[access.contiguous] * access.ty.bits() / 8);
        let mut byte = self.code.exprs.with_int(Op::Add, feed.cursor.byte, along);
        if feed.direct.is_some() {
            // Lanes write LDS one after another, so it is their global addresses that are swizzled.
            let image = self.kernel.image(self.kernel[feed.stream.load].result());
            let line = self.code.exprs.with_int(Op::Add, feed.cursor.line, lines % image.period());
            let swizzle = self.code.swizzle(image, line);
            if image.pitch == image.bits {
                byte = self.code.exprs.binary(Op::Xor, byte, swizzle);
            } else {
                // Such an image has a byte for each element.
                let own = self.code.thread_offset(&feed.loads.layout, image.axis, image.pitch);
                let element = self.code.exprs.with_int(Op::Add, own, offset[image.axis]);
                let element = self.code.exprs.binary(Op::Xor, element, swizzle);
                byte = self.code.exprs.bytes_of(element, access.ty);
            }
        }
        let cursor = self.gathering(&feed.cursor, indices, offset);
        self.code.buffer_offset(&cursor, lines, byte, 0)
    }

    fn issue_without_descriptor(&mut self, feed: &Feed<'k>, vector: u32, tile: u32) {
        let (access, buffers) = (feed.cursor.window.access, self.buffers_of(feed.stream.load));
        let (lines, along) = self
            .kernel
            .image(self.kernel[feed.stream.load].result())
            .locate(feed.loads.offset(vector));
        let byte = self.code.exprs.with_int(Op::Add, feed.cursor.byte, along);
        let offset = self.code.clamped_offset(&feed.cursor, lines, byte);
        let from = GlobalAccess::new(feed.source)
            .voffset(self.code.vector(offset))
            .memory(access.buffer.index() as u32);
        // These loads finish in any order, but no two write the same bytes. Each names a slice of the
        // buffer so that they do not wait for one another; readers name all of it.
        let buffer = buffers.holding(tile).buffer;
        let slice = buffer.bytes / feed.loads.count();
        let to = self
            .code
            .lds_address(&buffers.writes, vector, buffer)
            .region(buffer.offset + vector * slice, slice);
        self.code.ctx.global_load_to_lds(feed.loads.bytes(access.ty.bits()), from, &to);
    }

    fn targets(&mut self, feed: &Feed<'k>) -> Vec<Target> {
        let (access, image) =
            (feed.cursor.window.access, &self.kernel.written_image(feed.stream.load));
        let waves = feed.loads.layout.with(LANE, []);
        let (first_line, first_byte) = (
            self.code.thread_offset(&waves, access.strided(), 8),
            self.code.thread_offset(&waves, access.contiguous, image.pitch),
        );
        let target = |vector| {
            let (lines, along) = image.locate(feed.loads.offset(vector));
            let low = lines % image.arrangement.pad_every;
            let first_line = self.code.exprs.with_int(Op::Add, first_line, low);
            let start = self.code.line_start(image, first_line);
            let start = self.code.exprs.binary(Op::Add, start, first_byte);
            let (start, constant) = self.code.exprs.split_constant(start);
            (start, (image.line_start(lines - low) + image.along(along)) as i32 + constant as i32)
        };
        (0..feed.loads.count()).map(target).collect()
    }

    /// Points M0 at the place in LDS where this wave's part of a load begins.
    fn aim(&mut self, feed: &Feed<'k>, vector: u32, tile: u32) {
        let (start, constant) = feed.targets[vector as usize];
        let buffer = self.buffers_of(feed.stream.load).holding(tile).buffer;
        let start = start.map(|start| self.code.scalar_register(start));
        self.code.ctx.set_m0(start, buffer.offset as i32 + constant);
    }

    /// Points a feed at its next tile, or at nothing if the loop does not get that far.
    pub(super) fn move_on(&mut self, feed: &Feed<'k>, counter: VirtualRegister, turn: Turn) {
        let Some(step) = feed.step.filter(|_| turn.tile.is_multiple_of(feed.batch())) else {
            return;
        };
        if let Some(tensor) = &feed.tensor {
            return self.advance_tensor(tensor, step, counter, (turn, feed.batch()));
        }
        let is_wanted = operands![counter, -1 - turn.ahead as i32];
        if !feed.has_descriptor {
            // Without a bounds check, it stays on the last tile instead.
            let (step, taken) =
                (self.code.scalar(step), self.code.ctx.register(RegisterFile::Scalar, 2));
            self.code.ctx.op("s_cmp_lt_i32", &is_wanted);
            self.code.ctx.op("s_cselect_b64", &operands![taken, step, 0]);
            return self.code.ctx.advance_buffer(feed.source, taken);
        }
        let step = self.code.exprs.as_int(step).map_or_else(|| self.code.scalar(step), Into::into);
        self.code.ctx.advance_buffer(feed.source, step);
        if feed.batch() > 1 {
            // A batch can reach past the loop's last tile, so its buffer ends with the tensor.
            return self.code.ctx.shrink_buffer(feed.source, step);
        }
        let before = 1 + turn.ahead + u32::from(feed.last_size.is_some());
        let limit = self.code.exprs.with_int(Op::Sub, feed.shortfall, before);
        let (limit, size) =
            (self.code.scalar(limit), feed.full_size.map(|it| self.code.scalar(it)));
        self.code.ctx.op("s_cmp_lt_i32", &operands![counter, limit]);
        self.code.ctx.resize_buffer(feed.source, size, feed.last_size);
    }

    /// Gives the body a stream's `tile`. Unless its registers rotate, that takes a copy.
    pub(super) fn receive(&mut self, feed: &Feed<'k>, tile: u32) {
        if feed.data.len() > 1 {
            let value = self.kernel[feed.stream.load].result();
            let words = self.words_in(value, &feed.loads, feed.registers(tile));
            return self.bind_packed(value, &feed.loads, &words);
        }
        let copies =
            self.bind_vectors(self.kernel[feed.stream.load].result(), &feed.loads, "received");
        copies
            .into_iter()
            .zip(feed.registers(0))
            .for_each(|(copy, &data)| self.code.ctx.copy(copy, data));
    }
}
