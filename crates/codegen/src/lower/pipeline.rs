//! Emits a pipelined loop from its timetable.
//!
//! The loop takes only tiles that need no guards of their own. What it fetches beyond its last tile
//! comes from an empty buffer, so it needs no code to drain it.

use std::rc::Rc;

use gpu_arch::RegisterFile;
use isa::{VirtualRegister, operands};
use petgraph::graph::NodeIndex;

use super::{Lowering, feed::Feed, lds::region, product::Fragments, tile::Tile};
use crate::{
    Condition, Result,
    expr::{ExprId, Facts, Op, Type, ValueId, Variance},
    graph::Body,
    passes::{Entry, Event, Phase, Pipeline},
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
        let mut trips = self.code.exprs.binary(Op::Sub, end, start);
        // Between bounds of opposite signs, the difference may wrap.
        let is_natural = [start, end].iter().all(|&bound| self.code.exprs.facts(bound).min >= 0);
        let exprs = &mut self.code.exprs;
        let mut is_possible =
            if is_natural { exprs.boolean(true) } else { exprs.binary(Op::Lt, start, end) };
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
}
