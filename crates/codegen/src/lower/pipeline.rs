//! Emits a pipelined loop from its timetable.
//!
//! The loop takes only tiles that need no guards of their own. What it fetches beyond its last tile
//! comes from an empty buffer, so it needs no code to drain it.

use std::rc::Rc;

use gpu_arch::RegisterFile;
use isa::{VirtualRegister, operands};
use petgraph::graph::NodeIndex;

use super::{
    Lowering,
    global::{Cursor, Window},
    lds::region,
    packing::Packed,
    product::Fragments,
    stage::dword,
    tile::Tile,
};
use crate::{
    BufferAccess, Condition, GlobalAccess, Result,
    expr::{ExprId, Facts, Op, Type, ValueId, Variance},
    graph::Body,
    layout::Layout,
    passes::{Entry, Event, Phase, Pipeline, Staging, Stream},
};

/// A pipelined loop being emitted.
pub(super) struct Running<'p> {
    pipeline: &'p Pipeline,
    feeds: Vec<Feed<'p>>,
    fragments: Fragments,
    /// Counts from minus the number of iterations up to zero.
    counter: VirtualRegister,
    /// Which copy of the unrolled body this is, and how far it has got.
    copy: u32,
    slot: u32,
    next_entry: usize,
}

/// A stream on its way from memory to LDS.
struct Feed<'p> {
    value: ValueId,
    staging: &'p Staging,
    layout: Layout,
    cursor: Cursor,
    /// Its buffer descriptor, or its address if it loads into LDS without one. It moves with the tile.
    source: VirtualRegister,
    has_descriptor: bool,
    /// The size of its buffer, until `source` has been set up.
    unstarted: Option<ExprId>,
    step: ExprId,
    /// For each set of registers, those of each load.
    data: Vec<Vec<VirtualRegister>>,
    /// The same registers, as the words that they hold now.
    words: Vec<Packed>,
}

impl Feed<'_> {
    /// The loads of a batch that are issued with the tile before it.
    fn early_loads(&self) -> u32 {
        self.staging.loads() - self.staging.loads().div_ceil(self.staging.batch)
    }
}

impl<'p> Lowering<'p> {
    /// Returns the registers of the carried values, and how many iterations were done.
    pub(super) fn pipelined_loop(
        &mut self,
        node: NodeIndex,
        pipeline: &'p Pipeline,
        [start, end]: [ExprId; 2],
        index: ValueId,
        body: &Body,
    ) -> Result<(Vec<Rc<Tile>>, ExprId)> {
        self.bind_scalar(index, start);
        let trips = self.code.exprs.binary(Op::Sub, end, start);
        let (mut trips, mut is_possible) = (trips, self.code.exprs.boolean(true));
        let mut windows = Vec::new();
        for stream in &pipeline.streams {
            let (window, spill, count, allowed) = self.unguarded(stream);
            trips = self.code.exprs.binary(Op::Min, trips, count);
            is_possible = self.code.exprs.binary(Op::And, is_possible, allowed);
            windows.push((window, spill));
        }
        let (none, some) = (self.code.exprs.int(0), self.code.exprs.with_int(Op::Max, trips, 0));
        let trips = self.code.exprs.select(is_possible, some, none);
        let runs = self.code.exprs.binary(Op::Lt, none, trips);

        let values: Vec<_> = pipeline.streams.iter().map(|stream| stream.value).collect();
        self.claim_buffers(&values, pipeline.buffers)?;
        let feeds = pipeline
            .streams
            .iter()
            .zip(windows)
            .map(|(stream, (window, spill))| self.feed(pipeline, stream, window, spill, runs));
        let feeds: Vec<_> = feeds.collect();
        let (counter, remaining) = (
            self.code.ctx.named_register("iterations", RegisterFile::Scalar, 1),
            self.code.exprs.binary(Op::Sub, none, trips),
        );
        self.code.write(remaining, counter);
        let mut running = Running {
            pipeline,
            feeds,
            fragments: Fragments::default(),
            counter,
            copy: 0,
            slot: 0,
            next_entry: 0,
        };

        // The loop is filled by its own events for the first tiles. The carried values are set up
        // while the first loads are on their way, unless those could fault without a tile to fetch.
        let depth = pipeline.timetable.iter().map(|entry| entry.ahead).max().unwrap_or(0);
        let before = (1..=depth).rev().flat_map(|back| {
            pipeline
                .timetable
                .iter()
                .filter_map(move |entry| Some((entry.event, entry.ahead.checked_sub(back)?)))
        });
        let filling: Vec<_> = before.collect();
        let can_start = |(event, _): &&(Event, u32)| {
            matches!(event, Event::Load { .. } | Event::Advance { .. })
        };
        let early = if running.feeds.iter().all(|feed| feed.has_descriptor) {
            filling.iter().take_while(can_start).count()
        } else {
            0
        };
        self.code.ctx.comment("Fetch the first tiles.");
        filling[..early]
            .iter()
            .for_each(|&(event, tile)| self.happen(&mut running, event, tile, tile));
        self.code.ctx.keep_order(true);
        let homes = self.enter(node, body)?;
        self.code.ctx.keep_order(false);
        self.lds_was_used = true;

        let after = self.code.exprs.binary(Op::Add, start, trips);
        self.only_if("main_loop_end", runs, |this| {
            this.prepare_addresses(&running);
            filling[early..]
                .iter()
                .for_each(|&(event, tile)| this.happen(&mut running, event, tile, tile));
            this.steady_state(&mut running, after, index, body, &homes)?;
            if running.feeds.iter().any(|feed| !feed.has_descriptor) {
                // The last loads name only slices, which a later barrier on part of a buffer could miss.
                this.synchronise(&values);
            }
            Ok(())
        })?;
        values.into_iter().for_each(|value| self.return_buffers(value));
        Ok((homes, trips))
    }

    fn steady_state(
        &mut self,
        running: &mut Running<'p>,
        after: ExprId,
        index: ValueId,
        body: &Body,
        homes: &[Rc<Tile>],
    ) -> Result<()> {
        let (again, done) =
            (self.code.ctx.label("main_loop"), self.code.ctx.label("main_loop_exit"));
        let (counter, unroll) = (running.counter, running.pipeline.unroll);
        self.code.open_scope(true);
        self.code.ctx.place(again);
        running
            .feeds
            .iter_mut()
            .for_each(|feed| (0..feed.data.len()).for_each(|set| self.rename_words(feed, set)));
        for copy in 0..unroll {
            (running.copy, running.slot, running.next_entry) = (copy, 0, 0);
            let remaining = self.code.leaf(counter, Facts::new(Type::I32, Variance::Uniform));
            let value = self.code.exprs.binary(Op::Add, after, remaining);
            let facts = self.index_facts(index);
            self.code.exprs.assume_within(value, facts.min, facts.max);
            self.bind_scalar(index, value);
            self.iteration(body, homes, Some(running))?;
            // The carry says that the counter has reached zero.
            self.code.ctx.op("s_add_u32", &operands![counter, counter, 1]);
            if copy + 1 < unroll {
                self.code.ctx.branch_if(Condition::Scc, done);
            }
        }
        self.code.ctx.branch_if(Condition::NotScc, again);
        self.code.close_scope();
        if unroll > 1 {
            self.code.ctx.place(done);
        }
        Ok(())
    }

    /// Computes the LDS addresses while the first loads are on their way.
    fn prepare_addresses(&mut self, running: &Running<'p>) {
        for feed in &running.feeds {
            let buffers = self.staged[&feed.value].clone();
            let writes = (!feed.staging.is_direct).then_some(&*buffers.writes);
            for addresses in writes
                .into_iter()
                .chain(feed.staging.reads.iter().map(|(id, _)| buffers.reads_of(*id)))
            {
                for index in 0..addresses.len() {
                    self.lds_access(addresses, index, buffers.holding(0), buffers.block);
                }
            }
        }
    }

    /// A stream's first tile, the bytes that its vectors may run past its lines, how many tiles need
    /// no guards, and whether any may be fetched this way.
    fn unguarded(&mut self, stream: &Stream) -> (Window, ExprId, ExprId, ExprId) {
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
        let mut conditions = vec![exprs.binary(Op::Le, zero, access.origin[axis])];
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

    fn feed(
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
    fn start(&mut self, feed: &mut Feed<'p>) {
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
    fn rename_words(&mut self, feed: &mut Feed<'p>, set: usize) {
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

    /// Emits what comes before the next matrix instruction, and says where its fragments are.
    pub(super) fn advance<'r>(&mut self, running: &'r mut Running<'p>) -> (&'r Fragments, u32) {
        let is_due = |entry: &&Entry, slot| entry.slot <= slot;
        while let Some(entry) = running
            .pipeline
            .timetable
            .get(running.next_entry)
            .filter(|entry| is_due(entry, running.slot))
        {
            running.next_entry += 1;
            self.happen(running, entry.event, running.copy + entry.ahead, entry.ahead);
        }
        running.slot += 1;
        (&running.fragments, running.copy)
    }

    /// Emits `event` for `tile`, which is `ahead` of the one that the counter stands for.
    fn happen(&mut self, running: &mut Running<'p>, event: Event, tile: u32, ahead: u32) {
        let pipeline = running.pipeline;
        let (tile, set) = (tile % pipeline.unroll, (tile % pipeline.register_sets) as usize);
        let barrier = |this: &mut Self, tiles: &[u32]| {
            let buffers = pipeline.streams.iter().map(|stream| &this.staged[&stream.value]);
            let regions: Vec<_> = buffers
                .flat_map(|buffers| tiles.iter().map(|&tile| region(buffers.holding(tile))))
                .collect();
            this.code.ctx.barrier(&regions);
        };
        match event {
            Event::Advance { stream } if tile % running.feeds[stream].staging.batch != 0 => {}
            Event::Priority(priority) => self.code.ctx.set_priority(priority),
            Event::Load { stream, vector, phase } => {
                let feed = &mut running.feeds[stream];
                self.start(feed);
                let (tile, vector) = match (tile % feed.staging.batch, feed.early_loads()) {
                    (0, early) => (tile, early + vector),
                    (_, early) if vector < early => (tile + 1, vector),
                    _ => return,
                };
                match phase {
                    Phase::Aim if feed.has_descriptor => self.aim(feed, vector, tile),
                    Phase::Aim => {}
                    Phase::Issue => self.fetch(feed, vector, tile, set),
                }
            }
            Event::Advance { stream } => {
                self.move_on(&running.feeds[stream], running.counter, ahead)
            }
            Event::Write { stream, run } => {
                let feed = &mut running.feeds[stream];
                if run == 0 {
                    self.rename_words(feed, set);
                }
                let (buffers, always) =
                    (self.staged[&feed.value].clone(), self.code.exprs.boolean(true));
                let (loaded, writes) =
                    ((&feed.layout, &feed.words[set]), (&feed.staging.writes, &*buffers.writes));
                self.write_loaded(
                    feed.staging,
                    loaded,
                    run,
                    writes,
                    [buffers.holding(tile), buffers.block],
                    always,
                );
            }
            Event::Ready { frees_previous: true } => {
                barrier(self, &[tile, tile + pipeline.unroll - 1])
            }
            Event::Ready { .. } | Event::Free => barrier(self, &[tile]),
            Event::Read { factor, fragment, home } => {
                self.read_fragment(&mut running.fragments, factor, fragment, home, tile)
            }
        }
    }

    fn fetch(&mut self, feed: &Feed<'p>, vector: u32, tile: u32, set: usize) {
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
    fn aim(&mut self, feed: &Feed<'p>, vector: u32, tile: u32) {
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
    fn move_on(&mut self, feed: &Feed<'p>, counter: VirtualRegister, ahead: u32) {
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
