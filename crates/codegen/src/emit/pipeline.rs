//! Emits a pipelined loop from its schedule.
//!
//! The loop fetches only tiles that need no guards of their own. What it fetches beyond its last tile
//! comes from an empty buffer, so it needs no code to drain it.
//!
//! Where it can, it then *resumes* for one iteration with each tile that is left, so that the kernel
//! needs no second copy of the body:
//!
//! ```text
//!          the prologue, until its first tile is in LDS
//!          if some tiles need no guards, go to ready
//! resume:  copy the next tile over that one, with guards, and count one iteration
//! ready:   the rest of the prologue, and the steady state
//!          if tiles are left, go to resume
//! ```

use gpu_arch::RegisterFile;
use isa::{Operand, VirtualRegister, operands};
use rustc_hash::FxHashMap;

use super::{
    Emitter,
    feed::Feed,
    stage::{Contents, Spare},
};
use crate::{
    Condition, Result,
    expr::{ExprId, Facts, Op, Type, Variance},
    pipeline::{is_paced, keeps_order},
    select::region,
    tile::{Action, Destination, Kind, Loop, Motion, OpId, Pipeline, Skipped, Step},
};

/// A pipelined loop being emitted.
pub(super) struct Run<'k> {
    pub(super) op: OpId,
    pub(super) pipeline: &'k Pipeline,
    pub(super) fills: Vec<OpId>,
    /// By stream.
    pub(super) feeds: Vec<Feed<'k>>,
    /// Counts from minus the number of iterations that are left up to zero.
    pub(super) counter: VirtualRegister,
    /// What that holds throughout the iteration being emitted, if no stream can cut the loop short.
    count: Option<ExprId>,
    index: Index,
    /// A pipelined loop within this one may change M0, so it is set right before each load to LDS.
    shares_m0: bool,
    /// The registers of kept fragments, by their numbers.
    kept: FxHashMap<u32, VirtualRegister>,
    /// What is being written, by the copy or write and its set of registers.
    contents: FxHashMap<(OpId, u32), Contents>,
    /// The pieces that the next barrier is for.
    marked: Vec<Operand>,
}

/// A pipelined loop that has issued its first loads.
pub(super) struct Started<'k> {
    run: Run<'k>,
    /// How many iterations it does, and whether that is sure to be all.
    trips: ExprId,
    takes_all: bool,
    /// How many steps of the prologue have been taken.
    taken: usize,
    has_buffers: bool,
}

/// How the loop's index is found.
#[derive(Clone, Copy)]
enum Index {
    /// The counter is how far it is from this.
    Before(ExprId),
    /// It has a register, since the loop may end early.
    Held(VirtualRegister),
}

/// The tile that an action works on.
#[derive(Clone, Copy)]
pub(super) struct Turn {
    /// Its place in the unrolled body, which names its buffers and registers.
    pub(super) tile: u32,
    /// How far it is ahead of the one that the counter stands for.
    pub(super) ahead: u32,
}

impl<'k> Emitter<'k> {
    /// Issues the first loads of the counted loop `op` ahead of the operations before it.
    pub(super) fn start_loop(&mut self, op: OpId, inner: &Loop) -> Result<()> {
        let bounds = [inner.start, inner.end].map(|bound| self.scalar(bound));
        if !self.underway.is_empty() {
            // The scheduler would move the loads ahead of the product that has begun.
            self.code.ctx.keep_order(true);
            self.code.ctx.keep_order(false);
        }
        self.started = Some(self.start_run(op, bounds, None, true)?);
        Ok(())
    }

    fn start_run(
        &mut self,
        op: OpId,
        [start, end]: [ExprId; 2],
        held: Option<VirtualRegister>,
        is_early: bool,
    ) -> Result<Started<'k>> {
        let kernel = self.kernel;
        let pipeline = kernel[op]
            .as_loop()
            .and_then(|inner| inner.pipeline.as_ref())
            .expect("it is pipelined");
        self.bind_scalar(self.index_of(op), start);
        if held.is_some() {
            self.refresh_carried(op);
        }
        let mut trips = self.code.exprs.binary(Op::Sub, end, start);
        // Between bounds of opposite signs, the difference may wrap.
        let is_natural = [start, end].iter().all(|&bound| self.code.exprs.facts(bound).min >= 0);
        let exprs = &mut self.code.exprs;
        let mut is_possible =
            if is_natural { exprs.boolean(true) } else { exprs.binary(Op::Lt, start, end) };
        let ends_ragged = pipeline.streams.iter().all(|stream| self.can_end_ragged(stream));
        let mut reaches: Vec<_> =
            pipeline.streams.iter().map(|stream| self.reach(op, stream, ends_ragged)).collect();
        let exprs = &mut self.code.exprs;
        for reach in &reaches {
            is_possible = exprs.binary(Op::And, is_possible, reach.is_possible);
        }
        let is_sure = exprs.as_int(is_possible) == Some(1);
        let takes_all = is_sure && (ends_ragged || reaches.iter().all(|it| it.tiles.is_none()));
        // Streams that end ragged give zeros beyond their tensors, so the loop may outlast them.
        let all = trips;
        for (stream, reach) in pipeline.streams.iter().zip(&mut reaches) {
            let limit = reach.tiles.take_if(|_| !takes_all);
            let Some(Motion { skipped: Some(Skipped::Last), .. }) = stream.motion else {
                trips = limit.map_or(trips, |tiles| exprs.binary(Op::Min, trips, tiles));
                continue;
            };
            let needed = exprs.with_int(Op::Add, all, -1);
            reach.tiles =
                Some(reach.tiles.map_or(needed, |own| exprs.binary(Op::Min, own, needed)));
            if let Some(tiles) = limit {
                let is_short = exprs.binary(Op::Lt, tiles, needed);
                let served = exprs.select(is_short, tiles, all);
                trips = exprs.binary(Op::Min, trips, served);
            }
        }
        let (none, some) = (exprs.int(0), exprs.with_int(Op::Max, trips, 0));
        let trips = exprs.select(is_possible, some, none);

        let fills = kernel.fills(self.body_of(op));
        // Loads into registers need no LDS yet.
        let has_buffers = !is_early
            || fills.iter().any(|&fill| kernel[fill].as_copy().is_some_and(|copy| copy.is_direct));
        if has_buffers {
            self.claim_buffers(&fills, pipeline.buffers)?;
        }
        let feeds = pipeline
            .streams
            .iter()
            .zip(reaches)
            .map(|(stream, reach)| self.feed(op, pipeline, stream, reach, trips))
            .collect();
        let (counter, remaining) = (
            self.code.ctx.named_register("iterations", RegisterFile::Scalar, 1),
            self.code.exprs.binary(Op::Sub, none, trips),
        );
        self.code.write(remaining, counter);
        let index = held.map_or_else(
            || Index::Before(self.code.exprs.binary(Op::Add, start, trips)),
            Index::Held,
        );
        let is_pipelined = |&inner: &OpId| {
            inner != op && kernel[inner].as_loop().is_some_and(|inner| inner.pipeline.is_some())
        };
        let mut run = Run {
            op,
            pipeline,
            fills,
            feeds,
            counter,
            count: None,
            index,
            shares_m0: self.uses.within(op).iter().any(is_pipelined),
            kept: FxHashMap::default(),
            contents: FxHashMap::default(),
            marked: Vec::new(),
        };

        // The first loads go before the loop's test, unless they could fault without a tile to fetch.
        self.code.ctx.comment("Fetch the first tiles.");
        let is_safe = held.is_none() && run.feeds.iter().all(|feed| feed.has_descriptor);
        let can_start = |(action, _): &(Action, Turn)| {
            is_safe
                && matches!(
                    action,
                    Action::Aim { .. }
                        | Action::Load { .. }
                        | Action::Advance { .. }
                        | Action::Barrier
                )
        };
        let mut taken = 0;
        for (action, turn) in prologue(pipeline).take_while(can_start) {
            self.act(&mut run, action, turn)?;
            taken += 1;
        }
        Ok(Started { run, trips, takes_all, taken, has_buffers })
    }

    /// Does iterations from `start` on, for as long as their tiles need no guards.
    ///
    /// Without a `held` index, it also sets the carried values up, and returns how many it does,
    /// unless that is sure to be all. With one, it advances that.
    pub(super) fn pipelined_run(
        &mut self,
        op: OpId,
        bounds: [ExprId; 2],
        held: Option<VirtualRegister>,
    ) -> Result<Option<ExprId>> {
        let is_early = self.started.is_some();
        let started = match self.started.take() {
            Some(started) => started,
            None => self.start_run(op, bounds, held, false)?,
        };
        let (kernel, Started { mut run, trips, takes_all, taken, has_buffers }) =
            (self.kernel, started);
        if !has_buffers {
            self.claim_buffers(&run.fills, run.pipeline.buffers)?;
        }
        // The carried values are set up while the first loads are on their way.
        if held.is_none() && is_early {
            self.enter(op);
        } else if held.is_none() {
            self.code.ctx.keep_order(true);
            self.enter(op);
            self.code.ctx.keep_order(false);
        }
        let (mut prologue, none) = (prologue(run.pipeline).skip(taken), self.code.exprs.int(0));
        let resumes = !takes_all && kernel.resumes(op);
        let [least, most] = if resumes { bounds } else { [none, trips] };
        let runs = self.code.exprs.binary(Op::Lt, least, most);
        self.lds_was_used = true;
        self.only_if("main_loop_end", runs, |this| {
            this.prepare_addresses(&run);
            if !keeps_order(kernel, this.body_of(op), run.pipeline) {
                this.end_lead();
            }
            if resumes {
                return this.resuming(&mut run, taken, bounds[1]);
            }
            prologue.try_for_each(|(action, turn)| this.act(&mut run, action, turn))?;
            if held.is_some() {
                // The very first tile may have turned out to need guards.
                let remaining = this.remaining(&run);
                let is_left = this.code.exprs.with_int(Op::Lt, remaining, 0);
                this.only_if("main_loop_end", is_left, |this| this.steady_state(&mut run, false))?;
            } else {
                this.steady_state(&mut run, true)?;
            }
            if run.feeds.iter().any(|feed| !feed.has_descriptor) {
                // The last loads name only slices, which a later barrier on part of a buffer could miss.
                this.synchronise(&run.fills);
            }
            Ok(())
        })?;
        self.end_lead();
        // Null tensor loads write nothing, but `check` could not tell that they miss the guarded tiles.
        // A later barrier on part of a buffer could miss the loads that name only their pieces.
        let has_tensors = run.feeds.iter().any(|feed| feed.direct.is_some_and(|it| it.is_tensor));
        if !resumes && has_tensors || run.pipeline.is_rolling() {
            self.synchronise(&run.fills);
        }
        run.fills.iter().for_each(|&fill| self.return_buffers(kernel[fill].result()));
        Ok((!takes_all && !resumes).then_some(trips))
    }

    /// Emits the prologue from step `taken` on, and a steady state that lasts until the index is `end`.
    fn resuming(&mut self, run: &mut Run<'k>, taken: usize, end: ExprId) -> Result<()> {
        let steps: Vec<_> = prologue(run.pipeline).collect();
        let ready = steps.iter().position(|(action, _)| action.is_ready());
        let (before, after) = steps.split_at(ready.expect("the loop can resume"));
        before[taken..].iter().try_for_each(|&(action, turn)| self.act(run, action, turn))?;

        let Index::Before(first_guarded) = run.index else { unreachable!("the loop is counted") };
        let (next, resume) = (
            self.code.ctx.named_register("loop index", RegisterFile::Scalar, 1),
            self.code.ctx.label("resume"),
        );
        self.code.write(first_guarded, next);
        let end = self.code.scalar(end);
        let (remaining, hidden) = (self.remaining(run), self.code.hide_lanes());
        let is_over = self.code.exprs.with_int(Op::Eq, remaining, 0);
        self.only_if("ready", is_over, |this| {
            this.code.ctx.place(resume);
            this.code.ctx.keep_order(true);
            let index = this.code.leaf(next, this.index_facts(run.op));
            this.bind_scalar(this.index_of(run.op), index);
            let registers = |fill| {
                let feed = run.feeds.iter().find(|feed| feed.stream.load == fill)?;
                // The only set was last loaded from an empty buffer.
                let are_zero = run.pipeline.register_sets == 1;
                feed.direct.is_none().then(|| Spare { data: feed.registers(0), are_zero })
            };
            this.code.ctx.finish_loads();
            let fetched = this.fetch_into(run.fills.clone(), registers);
            this.code.ctx.finish_loads();
            this.synchronise(&run.fills);
            this.fill_buffers(&fetched)?;
            // M0 may have been set for a load that is yet to come.
            let aim = before.iter().rfind(|(action, _)| matches!(action, Action::Aim { .. }));
            aim.into_iter().try_for_each(|&(action, turn)| this.act(run, action, turn))?;
            this.code.ctx.op("s_add_i32", &operands![next, next, 1]);
            this.code.ctx.copy(run.counter, -1);
            this.code.ctx.keep_order(false);
            Ok(())
        })?;
        self.code.reveal(hidden);

        let facts = *self.code.exprs.facts(first_guarded);
        let facts = Facts::new(Type::I32, Variance::Uniform).within(facts.min, i32::MAX.into());
        run.index = Index::Before(self.code.leaf(next, facts));
        after.iter().try_for_each(|&(action, turn)| self.act(run, action, turn))?;
        self.steady_state(run, false)?;
        self.branch_back(next, end, resume);
        Ok(())
    }

    /// Unless it `runs_once`, addresses that alternate keep their first values too. Only those of
    /// batches are few enough for that.
    fn steady_state(&mut self, run: &mut Run<'k>, runs_once: bool) -> Result<()> {
        let (again, done) =
            (self.code.ctx.label("main_loop"), self.code.ctx.label("main_loop_exit"));
        let (schedule, counter) = (&run.pipeline.schedule, run.counter);
        let is_batched = run.feeds.iter().any(|feed| feed.batch() > 1);
        let alternates = self.can_alternate(run) && (runs_once || is_batched);
        let copies = if alternates { run.pipeline.least_copies() } else { run.pipeline.unroll };
        let is_paced = is_paced(self.kernel, self.body_of(run.op));
        // Its constant part would take an instruction of its own at each use.
        if let Index::Before(after) = run.index
            && let (Some(_), 1..) = self.code.exprs.split_constant(after)
            && is_paced
        {
            run.index = Index::Before(self.code.settle(after));
        }
        self.code.open_scope(true);
        let mut alternation = alternates.then(|| self.begin_alternation(run));
        self.code.is_mostly_arithmetic = run.pipeline.usage.vector >= 3 * run.pipeline.usage.matrix;
        self.end_lead();
        let was_paced = self.pace(keeps_order(self.kernel, self.body_of(run.op), run.pipeline));
        self.code.ctx.place(again);
        for copy in 0..copies {
            // Each time round, the registers hold other tiles, and the counter another index.
            run.contents.clear();
            run.count = None;
            run.count = run.pipeline.is_counted().then(|| self.remaining(run));
            self.bind_index(run, 0);
            self.refresh_carried(run.op);
            for &Step { action, ahead } in schedule {
                self.act(run, action, Turn { tile: copy + ahead, ahead })?;
                alternation
                    .iter_mut()
                    .for_each(|it| it.note(self.code.ctx.emitted(), copy + ahead));
            }
            if let Index::Held(index) = run.index {
                self.code.ctx.op("s_add_i32", &operands![index, index, 1]);
            }
            // The carry says that the counter has reached zero.
            self.code.ctx.op("s_add_u32", &operands![counter, counter, 1]);
            if copy + 1 < copies {
                self.code.ctx.branch_if(Condition::Scc, done);
            }
        }
        self.code.ctx.branch_if(Condition::NotScc, again);
        self.pace(was_paced);
        alternation.into_iter().for_each(|it| self.end_alternation(run, it));
        self.code.is_mostly_arithmetic = false;
        self.code.close_scope();
        if copies > 1 {
            self.code.ctx.place(done);
        }
        Ok(())
    }

    /// What the counter holds now.
    pub(super) fn remaining(&mut self, run: &Run<'k>) -> ExprId {
        run.count.unwrap_or_else(|| {
            self.code.leaf(run.counter, Facts::new(Type::I32, Variance::Uniform))
        })
    }

    fn bind_index(&mut self, run: &Run<'k>, ahead: u32) {
        let facts = self.index_facts(run.op);
        let now = match run.index {
            Index::Before(after) => {
                let remaining = self.remaining(run);
                self.code.exprs.binary(Op::Add, after, remaining)
            }
            Index::Held(index) => self.code.leaf(index, facts),
        };
        let index = self.code.exprs.with_int(Op::Add, now, ahead);
        // Beyond the loop's end this does not hold, but nothing is fetched there.
        self.code.exprs.assume_within(index, facts.min, facts.max);
        self.bind_scalar(self.index_of(run.op), index);
    }

    /// Runs `evaluate` with the loop's values as they are for the tile of `turn`, as far as the
    /// streams for `destination` bring them, and then with the body's own again.
    pub(super) fn looking_ahead<T>(
        &mut self,
        run: &Run<'k>,
        destination: Destination,
        turn: Turn,
        evaluate: impl FnOnce(&mut Self) -> T,
    ) -> T {
        let own = self.values.clone();
        self.bind_index(run, turn.ahead);
        for feed in run.feeds.iter().filter(|feed| feed.stream.destination == destination) {
            let value = self.kernel[feed.stream.load].result();
            let words = self.words_in(value, &feed.loads, feed.registers(turn.tile));
            self.bind_packed(value, &feed.loads, &words);
        }
        let result = evaluate(self);
        self.values = own;
        result
    }

    /// Computes the LDS addresses while the first loads are on their way.
    fn prepare_addresses(&mut self, run: &Run<'k>) {
        for &fill in &run.fills {
            let (buffers, is_direct) = (
                self.buffers_of(fill),
                self.kernel[fill].as_copy().is_some_and(|copy| copy.is_direct),
            );
            let reads = buffers.reads.iter().map(|(_, addresses)| addresses);
            for addresses in (!is_direct).then_some(&buffers.writes).into_iter().chain(reads) {
                self.code.prepare_addresses(addresses, buffers.holding(0));
            }
        }
    }

    fn act(&mut self, run: &mut Run<'k>, action: Action, turn: Turn) -> Result<()> {
        let unroll = run.pipeline.unroll;
        let turn @ Turn { tile, .. } = Turn { tile: turn.tile % unroll, ..turn };
        match action {
            Action::Whole { op } => self.op(op)?,
            Action::Start { op } => self.start_early(op)?,
            Action::Part { op, part } => self.part(op, part, tile)?,
            Action::ReadKept { op, part, registers } => {
                let number = registers[tile as usize % 2];
                let data = self.read_fragment(op, part, tile, run.kept.get(&number).copied());
                run.kept.insert(number, data);
            }
            Action::Locate { stream } => self.locate(run, stream, turn)?,
            Action::Fetch { stream } => self.fetch_lines(run, stream, turn)?,
            Action::Aim { .. } if run.shares_m0 => {}
            Action::Aim { stream, vector } => {
                self.fetch(&mut run.feeds[stream], vector, tile, true)
            }
            Action::Load { stream, vector } => {
                let feed = &mut run.feeds[stream];
                if run.shares_m0 && feed.direct.is_some() {
                    self.fetch(feed, vector, tile, true);
                }
                self.fetch(feed, vector, tile, false);
            }
            Action::Advance { stream } => self.move_on(&run.feeds[stream], run.counter, turn),
            Action::Receive { stream } => self.receive(&run.feeds[stream], tile),
            Action::Write { op, vector } => {
                let key = (op, tile % run.pipeline.register_sets);
                let contents = match run.contents.remove(&key).filter(|_| vector > 0) {
                    Some(contents) => contents,
                    None => self.prefetched_contents(run, op, turn)?,
                };
                self.write_contents(op, &contents, vector, tile);
                run.contents.insert(key, contents);
            }
            Action::Ready { frees_previous: true } => {
                self.barrier_for(run, &[tile, tile + unroll - 1])
            }
            Action::Ready { .. } | Action::Free => self.barrier_for(run, &[tile]),
            Action::Release { stream, vector } | Action::Await { stream, vector } => {
                run.marked.extend(self.piece_of(&run.feeds[stream], vector, tile))
            }
            Action::Barrier if run.marked.is_empty() => {}
            Action::Barrier => self.code.ctx.barrier(&std::mem::take(&mut run.marked)),
            Action::Priority { level } => self.code.ctx.set_priority(level),
        }
        Ok(())
    }

    /// What the streams of the copy or write `fill` hold now.
    fn prefetched_contents(&mut self, run: &Run<'k>, fill: OpId, turn: Turn) -> Result<Contents> {
        let (kernel, uses) = (self.kernel, self.uses);
        if let Some(feed) = run.feeds.iter().find(|feed| {
            (feed.stream.load, feed.stream.destination) == (fill, Destination::Lds(fill))
        }) {
            let bytes = feed.loads.bytes(kernel[kernel[fill].result()].ty.bits());
            return Ok(Contents::Loaded(self.dwords_in(feed.registers(turn.tile), bytes)));
        }
        let operand = &kernel[fill].operands[0];
        self.looking_ahead(run, Destination::Lds(fill), turn, |this| {
            let inputs = uses.loaded_inputs(kernel, operand, uses.block(fill)).unwrap_or_default();
            for input in
                inputs.into_iter().filter(|&input| matches!(kernel[input].kind, Kind::Reindex(_)))
            {
                this.rearrange(input)?;
            }
            Ok(Contents::Computed(this.formula(operand)))
        })
    }

    fn barrier_for(&mut self, run: &Run<'k>, tiles: &[u32]) {
        let buffers = run.fills.iter().map(|&fill| self.buffers_of(fill));
        let regions: Vec<_> = buffers
            .flat_map(|buffers| tiles.iter().map(move |&tile| region(buffers.naming(tile, &[]))))
            .collect();
        self.code.ctx.barrier(&regions);
    }
}

fn prologue(pipeline: &Pipeline) -> impl Iterator<Item = (Action, Turn)> {
    pipeline.prologue().map(|Step { action, ahead }| (action, Turn { tile: ahead, ahead }))
}
