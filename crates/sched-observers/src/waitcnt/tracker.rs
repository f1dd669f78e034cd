//! Which waits an instruction needs, given the operations in flight.

use gpu_arch::{Counter, Event, Kind, OpcodeClass, OpcodeFlags, Processor};

use super::queue::{Held, Order, Queue, Unit};
use crate::flow::{
    Awaited, Cause, Lack, Pause, Region, Span, Step, Strictness, Tracker, Use, idle_alu,
};

#[derive(Clone, Debug)]
pub(crate) struct WaitTracker {
    processor: Processor,
    cautious: bool,
    /// Whether an LDS access that names no region counts as touching all of LDS.
    orders_unknown_regions: bool,
    /// Whether an access may read its sources again until its address is translated.
    replays: bool,
    /// Whether the hardware may have stopped guarding VGPRs between VALU and memory instructions.
    expert_mode: bool,
    /// Whether no operation has issued since a wait for all arithmetic.
    alu_is_idle: bool,
    /// In expert mode, the vector instructions that may still issue before every WMMA has finished.
    wmma_shadow: u8,
    queues: Vec<Queue>,
}

impl WaitTracker {
    pub(crate) fn new(processor: Processor, strictness: Strictness) -> Self {
        Self {
            processor,
            cautious: strictness == Strictness::Cautious,
            orders_unknown_regions: true,
            replays: Counter::X.max(processor).is_some(),
            expert_mode: false,
            alu_is_idle: false,
            wmma_shadow: 0,
            queues: Vec::new(),
        }
    }

    /// Asks for no wait between LDS accesses unless both name their regions.
    pub(crate) fn without_unknown_regions(self) -> Self {
        Self { orders_unknown_regions: false, ..self }
    }

    /// Asks for no `s_wait_xcnt` unless `replays`.
    pub(crate) fn replaying(self, replays: bool) -> Self {
        Self { replays: self.replays && replays, ..self }
    }

    /// An upper bound on the operations that `counter` counts.
    pub(super) fn depth(&self, counter: Counter) -> u8 {
        let queues = self.queues.iter().filter(|queue| queue.counter == counter);
        queues.fold(0, |sum, queue| sum.saturating_add(queue.depth))
    }

    /// The counters with operations in flight, some perhaps more than once.
    pub(super) fn busy_counters(&self) -> impl Iterator<Item = Counter> {
        self.queues.iter().filter(|queue| queue.depth > 0).map(|queue| queue.counter)
    }

    /// Whether LLVM would trust only a wait for zero, as operations of several orders are in flight.
    fn distrusts_counts(&self, counter: Counter) -> bool {
        let mut busy =
            self.queues.iter().filter(|queue| queue.counter == counter && queue.depth > 0);
        self.cautious && (busy.nth(1).is_some() || self.shares_flat_access(counter))
    }

    /// Whether a gfx9 flat access may still hold up the other of its two counters.
    fn shares_flat_access(&self, counter: Counter) -> bool {
        let mut unordered = self.queues.iter().filter(|queue| queue.order == Order::None);
        unordered.any(|queue| match (counter, queue.counter) {
            (Counter::Load, Counter::Ds) => queue.regions.iter().any(|held| held.what.is_lds()),
            (Counter::Ds, Counter::Load) => queue.depth > 0,
            _ => false,
        })
    }

    /// The loosest wait that ends the operation holding this.
    fn count<T>(&self, queue: &Queue, held: &Held<T>) -> u8 {
        if self.distrusts_counts(queue.counter) { 0 } else { queue.age(held).min(queue.max - 1) }
    }

    /// Whether the wait that `step` has, or `need` adds, ends all but `count` operations of `queue`.
    fn is_met(&self, queue: &Queue, count: u8, step: &Step, need: &Pause) -> bool {
        let left = |counter| {
            let waits = [&step.pause, need].map(|pause| pause.wait.get(counter));
            waits.into_iter().flatten().fold(self.depth(counter), |left, wait| left.min(wait as u8))
        };
        step.waits_for(queue.counter, count)
            || implied_depth(queue, self.cautious, left).is_some_and(|depth| depth <= count)
    }

    /// What `operand` of `step` must wait for in `queue`, if they share a register.
    fn awaited(&self, queue: &Queue, step: &Step, operand: &Use) -> Option<Awaited> {
        match queue.counter {
            Counter::X if translates(step) && queue.order != Order::None => None,
            Counter::X if !self.cautious && (translates(step) || step.is_scalar_memory) => {
                // Only scalar accesses among themselves are translated out of order.
                let both_scalar = queue.order == Order::None && step.is_scalar_memory;
                (both_scalar && operand.writes()).then_some(Awaited::Sources)
            }
            Counter::X | Counter::VmVsrc | Counter::Exp => {
                operand.writes().then_some(Awaited::Sources)
            }
            Counter::VaVdst => (!step.kinds.contains(Kind::Valu)).then_some(Awaited::Result),
            _ => {
                let follows = step.event.is_some_and(|event| {
                    queue.order == Order::With(event)
                        && event.writes_in_order(self.processor)
                        && !(self.cautious && (event == Event::Lds || step.is(OpcodeFlags::D16)))
                });
                (!(follows && operand.writes())).then_some(Awaited::Result)
            }
        }
    }

    fn register_causes(&self, queue: &Queue, step: &Step, mut report: impl FnMut(Cause)) {
        for operand in step.uses.iter().filter(|operand| queue.may_hold(operand.span)) {
            let mut against = |held: &Held<Span>, instead: Option<Awaited>| {
                let Some(awaited) = self.awaited(queue, step, operand) else { return };
                let (counter, count) = (queue.counter, self.count(queue, held));
                let span = Some(held.what.intersection(operand.span));
                let lack = Lack::Wait { counter, count, awaited: instead.unwrap_or(awaited) };
                report(Cause { origin: held.origin, span, lack });
            };
            let overlaps = |held: &&Held<Span>| held.what.overlaps(operand.span);
            queue.registers.iter().filter(overlaps).for_each(|held| against(held, None));
            if operand.writes() {
                let sources = queue.sources.iter().filter(overlaps);
                sources.for_each(|held| against(held, Some(Awaited::Sources)));
            }
        }
    }

    fn region_causes(&self, queue: &Queue, step: &Step, mut report: impl FnMut(Cause)) {
        for region in &step.regions {
            for held in queue.regions.iter().filter(|held| held.what.overlaps(region)) {
                let known = held.what.is_known() && region.is_known();
                if (known || self.orders_unknown_regions)
                    && (step.is_fence || races(&held.what, step, region))
                {
                    let (counter, count) = (queue.counter, self.count(queue, held));
                    let lack = Lack::Wait { counter, count, awaited: Awaited::Access };
                    report(Cause { origin: held.origin, span: None, lack });
                }
            }
        }
    }

    fn queue(&mut self, counter: Counter, order: Order) -> &mut Queue {
        let found = self.queues.iter().position(|q| q.counter == counter && q.order == order);
        let index = found.unwrap_or_else(|| {
            let queue = Queue::new(counter, order, counter.max(self.processor).unwrap_or(1));
            // `causes` must see the counters that end an operation before those that they imply.
            let index =
                self.queues.partition_point(|known| is_partial(known) <= is_partial(&queue));
            self.queues.insert(index, queue);
            index
        });
        &mut self.queues[index]
    }

    /// Starts an operation that holds the operands that `holds` picks.
    fn start(
        &mut self,
        (counter, order): (Counter, Order),
        step: &Step,
        origin: u32,
        holds: impl Fn(&Use) -> bool,
    ) -> &mut Queue {
        let cautious = self.cautious;
        let queue = self.queue(counter, order);
        queue.start(origin);
        if !cautious && queue.depth == queue.max {
            queue.retire(queue.max);
        }
        for operand in step.uses.iter().filter(|operand| holds(operand)) {
            queue.hold_registers(operand.span, origin);
        }
        queue
    }

    fn start_event(&mut self, event: Event, step: &Step, origin: u32) {
        let counts = event.counts(self.processor);
        for count in counts {
            let order = count.in_order_with.map_or(Order::None, Order::With);
            let holds = |operand: &Use| match event {
                Event::Export => operand.is_vector(),
                _ => operand.writes(),
            };
            let queue = self.start((count.counter, order), step, origin, holds);
            // A flat access has two counters, and only one of them is for LDS.
            let counted = |region: &&Region| {
                counts.len() == 1 || region.is_lds() == (count.counter == Counter::Ds)
            };
            step.regions
                .iter()
                .filter(counted)
                .for_each(|&region| queue.hold_region(region, origin));
        }
    }

    /// Until its address is translated, an access may be replayed and read its sources again.
    fn track_translation(&mut self, step: &Step, origin: u32) {
        let vector = Order::Unit(Unit::Translation);
        let (own, other) = match step.class() {
            _ if translates(step) => (vector, Order::None),
            Some(OpcodeClass::Smem) => (Order::None, vector),
            Some(class) if !self.cautious && drains_translations(step, class) => {
                let queues = self.queues.iter_mut().filter(|queue| queue.counter == Counter::X);
                return queues.for_each(|queue| queue.retire(0));
            }
            _ => return,
        };
        // The hardware finishes one kind of translation before it starts the other.
        self.queue(Counter::X, other).retire(0);
        // Translations are in order, so what this one overwrites has been read by the time it does.
        self.queue(Counter::X, own)
            .retire_holders(step.uses.iter().filter(|operand| operand.writes()));
        self.start((Counter::X, own), step, origin, |operand| !operand.writes());
    }

    fn track_expert_mode(&mut self, step: &Step, origin: u32) {
        let (counter, unit) = match step.class() {
            _ if step.kinds.contains(Kind::Xdl) => (Counter::VaVdst, Unit::Matrix),
            _ if step.kinds.contains(Kind::Trans) => (Counter::VaVdst, Unit::Transcendental),
            _ if step.kinds.contains(Kind::Valu) => (Counter::VaVdst, Unit::Arithmetic),
            Some(OpcodeClass::Lds) => (Counter::VmVsrc, Unit::Lds),
            Some(OpcodeClass::Buffer | OpcodeClass::Image) => (Counter::VmVsrc, Unit::Buffer),
            _ if step.kinds.contains(Kind::Vmem) => (Counter::VmVsrc, Unit::Flat),
            _ => return,
        };
        let holds =
            |operand: &Use| operand.is_vector() && operand.writes() == (counter == Counter::VaVdst);
        if counter == Counter::VaVdst {
            self.order_results(unit, step, origin);
        }
        let queue = self.start((counter, Order::Unit(unit)), step, origin, holds);
        if counter == Counter::VaVdst {
            let sources =
                step.uses.iter().filter(|operand| operand.is_vector() && !operand.writes());
            sources.for_each(|operand| queue.hold_source(operand.span, origin));
        }
    }

    /// What a vector instruction proves about the results before it. Source: LLVM after 22.
    fn order_results(&mut self, unit: Unit, step: &Step, origin: u32) {
        // A scaled WMMA counts twice.
        let extra = usize::from(step.is(OpcodeFlags::SCALED));
        if let Some(shadow) = self.processor.hazard_traits().wmma_shadow {
            self.wmma_shadow =
                if unit == Unit::Matrix { shadow } else { self.wmma_shadow.saturating_sub(1) };
            let is_plain_wmma = unit == Unit::Matrix && extra == 0 && !self.cautious;
            let left =
                if self.wmma_shadow == 0 { Some(0) } else { is_plain_wmma.then_some(shadow) };
            let wmmas = self.queue(Counter::VaVdst, Order::Unit(Unit::Matrix));
            left.into_iter().for_each(|left| wmmas.retire(left));
        }
        for queue in self.queues.iter_mut().filter(|queue| queue.counter == Counter::VaVdst) {
            let own = queue.order == Order::Unit(unit);
            if !own {
                // The hardware still orders one vector instruction after another that it depends on.
                queue.retire_holders(step.uses.iter());
            }
            // A load must wait for this write, which comes after the earlier reads.
            step.uses
                .iter()
                .filter(|used| used.writes())
                .for_each(|used| queue.release_source(used.span));
            if unit == Unit::Matrix {
                // A WMMA finishes after everything before it.
                (0..extra + usize::from(!own)).for_each(|_| queue.start(origin));
            }
        }
    }

    /// gfx1250 reads its status registers without waiting for the arithmetic that changes them.
    /// Source: CDNA5 manual, 5.7.2.
    fn lacks_idle_alu(&self, step: &Step) -> bool {
        // STATUS, STATE_PRIV, EXCP_FLAG_PRIV and EXCP_FLAG_USER.
        let is_status = |operand: &Use| [2, 4, 17, 18].map(Span::hardware).contains(&operand.span);
        self.processor.hazard_traits().busy_status
            && step.uses.iter().any(is_status)
            && !self.alu_is_idle
            && !idle_alu().iter().all(|(counter, _)| step.waits_for(counter, 0))
    }

    /// LLVM lets no load be in flight when RDNA3 invalidates a cache, which no counter follows.
    fn drains_loads(&self, step: &Step) -> bool {
        self.cautious
            && step.event.is_none()
            && step.class() == Some(OpcodeClass::Buffer)
            && step.is(OpcodeFlags::CACHE_CONTROL)
    }

    /// gfx908 cannot take a trap while a wave waits at a barrier with accesses in flight.
    fn drains_everything(&self, step: &Step) -> bool {
        self.cautious
            && self.processor.hazard_traits().drains_before_barriers
            && step.is(OpcodeFlags::BARRIER)
    }
}

/// Whether its counter follows only a part of each operation.
fn is_partial(queue: &Queue) -> bool {
    matches!(queue.counter, Counter::X | Counter::VmVsrc)
}

/// A bound on a partial queue's depth, as an operation that is over has read its sources. `left`
/// bounds the other counters.
fn implied_depth(queue: &Queue, cautious: bool, left: impl Fn(Counter) -> u8) -> Option<u8> {
    let counters: &[Counter] = match queue.order {
        _ if !is_partial(queue) => return None,
        Order::None => return (left(Counter::Km) == 0).then_some(0),
        // LLVM draws no conclusion about translations while a store is pending.
        _ if cautious && queue.counter == Counter::X && left(Counter::Store) > 0 => return None,
        Order::Unit(Unit::Lds) => &[Counter::Ds],
        Order::Unit(Unit::Flat) => &[Counter::Load, Counter::Store, Counter::Async],
        _ => &[Counter::Load, Counter::Store, Counter::Sample, Counter::Bvh],
    };
    let depth = counters.iter().fold(0u8, |sum, &counter| sum.saturating_add(left(counter)));
    (depth < queue.max).then_some(depth)
}

fn translates(step: &Step) -> bool {
    step.kinds.contains(Kind::Vmem)
        && !step.is(OpcodeFlags::CACHE_CONTROL)
        && !step.is(OpcodeFlags::ASYNC)
}

/// Whether the hardware waits for all translations before it, as LLVM after 22 assumes.
fn drains_translations(step: &Step, class: OpcodeClass) -> bool {
    let flags = OpcodeFlags::BARRIER
        | OpcodeFlags::MESSAGE
        | OpcodeFlags::SET_REGISTER
        | OpcodeFlags::GET_REGISTER;
    class == OpcodeClass::Branch
        || step.kinds.contains(Kind::SetVgprMsb)
        || step.opcode.is_some_and(|opcode| opcode.flags().intersects(flags))
}

fn goes_through_lds_unit(step: &Step) -> bool {
    matches!(step.event, Some(Event::Lds | Event::FlatLoad | Event::FlatStore))
}

/// Whether an LDS access may pass the earlier ones of the same wave that are in `queue`.
fn may_pass(queue: &Queue, step: &Step) -> bool {
    if goes_through_lds_unit(step) {
        return queue.counter != Counter::Ds;
    }
    let in_order = queue.counter == Counter::Load || queue.counter == Counter::Tensor;
    !(in_order && step.event.is_some_and(|event| queue.order == Order::With(event)))
}

/// Whether it matters that an access to `region` passes an `earlier` one to the same bytes.
fn races(earlier: &Region, step: &Step, region: &Region) -> bool {
    // Without addresses, a load to LDS is taken to fill a buffer that a barrier has freed.
    region.is_lds()
        && (earlier.written || region.written)
        && (goes_through_lds_unit(step) || earlier.is_known() && region.is_known())
}

impl Tracker for WaitTracker {
    #[inline]
    fn ignores(&self, step: &Step) -> bool {
        step.is_arithmetic
            && !(self.replays || self.expert_mode || self.alu_is_idle)
            && step.pause.wait.is_empty()
            && self.queues.iter().all(|queue| !queue.busy.meets(step.sketch))
    }

    #[inline]
    fn causes(&self, step: &Step, mut report: impl FnMut(Cause)) {
        if step.kinds.contains(Kind::GetReg) && self.lacks_idle_alu(step) {
            report(Cause { origin: 0, span: None, lack: Lack::IdleAlu });
        }
        let (mut need, may_drain) = (Pause::default(), !step.is_arithmetic);
        for queue in self.queues.iter().filter(|queue| queue.depth > 0) {
            let mut unless_met = |cause: Cause| {
                let Lack::Wait { count, .. } = cause.lack else { return };
                if !self.is_met(queue, count, step, &need) {
                    if !is_partial(queue) {
                        need.cure(&cause);
                    }
                    report(cause);
                }
            };
            if queue.busy.meets(step.sketch) {
                self.register_causes(queue, step, &mut unless_met);
            }
            if !step.regions.is_empty() && (step.is_fence || may_pass(queue, step)) {
                self.region_causes(queue, step, &mut unless_met);
            }
            if step.pause.wait.drains(queue.counter)
                || may_drain
                    && (self.drains_everything(step)
                        || queue.counter == Counter::Load && self.drains_loads(step))
            {
                let lack =
                    Lack::Wait { counter: queue.counter, count: 0, awaited: Awaited::Access };
                unless_met(Cause { origin: queue.last_origin, span: None, lack });
            }
        }
    }

    fn pause(&mut self, pause: &Pause) {
        if pause.wait.is_empty() {
            return;
        }
        self.alu_is_idle |= pause.wait.get(Counter::VaVdst) == Some(0)
            && idle_alu().iter().all(|(counter, _)| pause.wait.get(counter) == Some(0));
        for index in 0..self.queues.len() {
            let queue = &self.queues[index];
            let asked = pause.wait.get(queue.counter).map(|count| count as u8);
            let trusted =
                asked.filter(|&count| count == 0 || !self.distrusts_counts(queue.counter));
            let implied = implied_depth(queue, self.cautious, |counter| self.depth(counter));
            if let Some(count) = trusted.into_iter().chain(implied).min() {
                let queue = &mut self.queues[index];
                if count < queue.max {
                    queue.retire(count);
                }
            }
        }
    }

    #[inline]
    fn issue(&mut self, step: &Step, index: u32) {
        if let Some(event) = step.event {
            self.start_event(event, step, index);
        } else if step.is_call() {
            // By the calling convention, a function starts by waiting for everything.
            self.queues.clear();
        }
        self.alu_is_idle &= step.opcode.is_none();
        if self.replays {
            self.track_translation(step, index);
        }
        self.expert_mode = step.sets_expert_mode.unwrap_or(self.expert_mode);
        if self.expert_mode {
            self.track_expert_mode(step, index);
        }
    }

    fn join(&mut self, other: &Self) -> bool {
        let mut changed =
            (other.expert_mode && !self.expert_mode) || (self.alu_is_idle && !other.alu_is_idle);
        changed |= other.wmma_shadow > self.wmma_shadow;
        self.wmma_shadow = self.wmma_shadow.max(other.wmma_shadow);
        self.alu_is_idle &= other.alu_is_idle;
        self.expert_mode |= other.expert_mode;
        for queue in other.queues.iter().filter(|queue| queue.depth > 0) {
            changed |= self.queue(queue.counter, queue.order).join(queue);
        }
        changed
    }

    fn inherits_from(&self, earlier: &Self) -> bool {
        let is_left = |old: &Queue| self.queues.iter().any(|queue| queue.continues(old));
        earlier.expert_mode || earlier.queues.iter().any(is_left)
    }

    fn cure_early(&self, cause: &Cause, pause: &mut Pause) {
        let Lack::Wait { counter, .. } = cause.lack else { return };
        let queues = self.queues.iter().filter(|queue| queue.counter == counter);
        let counts = queues.flat_map(|queue| {
            let registers = queue.registers.iter().chain(&queue.sources);
            let registers = registers.filter(|held| held.origin == cause.origin);
            let regions = queue.regions.iter().filter(|held| held.origin == cause.origin);
            let registers = registers.map(|held| self.count(queue, held));
            registers.chain(regions.map(|held| self.count(queue, held)))
        });
        // If the operation starts later, what is in flight here can only have mixed up its counter.
        let mixed = self
            .queues
            .iter()
            .any(|queue| queue.counter == counter && queue.depth > 0 && queue.order == Order::None);
        let mixed = mixed || self.shares_flat_access(counter);
        if let Some(count) = counts.min().or(mixed.then_some(0)) {
            pause.wait.require(counter, count.into());
        }
    }
}
