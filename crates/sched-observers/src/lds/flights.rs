//! The LDS accesses that are in flight, and those that were at the last barrier.

use gpu_arch::{Counter, Event, OpcodeFlags, Processor};
use isa::WaitCount;

use crate::flow::Step;

/// Past this many in one list, more count as touching all of LDS.
const MAX_LISTED: usize = 128;

/// An index into the table of footprints.
pub(super) type FootprintId = u32;
/// The footprint of an access whose addresses are not known.
pub(super) const ANYWHERE: FootprintId = 0;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Effect {
    Read,
    Write,
    Atomic,
}

/// One execution of an instruction that touches LDS.
#[derive(Clone, Copy)]
pub(super) struct Access {
    pub(super) instruction: u32,
    pub(super) footprint: FootprintId,
    pub(super) effect: Effect,
    /// The counter that tells when it is over.
    pub(super) counter: Counter,
    /// As [`gpu_arch::Count::in_order_with`].
    order: Option<Event>,
}

impl Access {
    /// The access of `step`, if it makes one, at an address not yet known.
    pub(super) fn of(step: &Step, instruction: usize, processor: Processor) -> Option<Self> {
        let (region, counts) = (step.lds_region()?, step.event?.counts(processor));
        // A flat access has two counters, and only one of them is for LDS.
        let count =
            counts.iter().find(|count| counts.len() == 1 || count.counter == Counter::Ds)?;
        let effect = match region.written {
            _ if step.is(OpcodeFlags::ATOMIC) => Effect::Atomic,
            true => Effect::Write,
            false => Effect::Read,
        };
        let (counter, order) = (count.counter, count.in_order_with);
        Some(Self { instruction: instruction as u32, footprint: ANYWHERE, effect, counter, order })
    }

    /// Whether it moves data between LDS and memory.
    pub(super) fn is_transfer(&self) -> bool {
        self.counter != Counter::Ds
    }

    /// Whether the order of the two matters where they overlap.
    pub(super) fn depends_on(&self, earlier: &Self) -> bool {
        self.effect != earlier.effect || self.effect == Effect::Write
    }

    /// Whether it can reach LDS before an earlier access of its own wave.
    pub(super) fn may_pass(&self, earlier: &Self) -> bool {
        self.counter != earlier.counter || self.counter == Counter::Async
    }
}

/// An access that may not be over.
#[derive(Clone, Copy)]
pub(super) struct Flight {
    pub(super) access: Access,
    /// The operations that are sure to finish after it: the loosest wait that ends it.
    pub(super) age: u8,
    /// The barrier at which it had that age, if it is on record for one.
    pub(super) barrier: Option<u32>,
}

impl Flight {
    pub(super) fn at_barrier(&self, barrier: usize) -> Self {
        Self { barrier: Some(barrier as u32), ..*self }
    }

    fn is_like(&self, other: &Self) -> bool {
        let key = |Self { access, barrier, .. }: &Self| {
            (access.footprint, access.effect, access.counter, access.order, *barrier)
        };
        key(self) == key(other)
    }
}

/// Adds `flight` to `list`, where the younger of two that are alike says all. Returns whether that
/// changed anything.
fn add(list: &mut Vec<Flight>, mut flight: Flight) -> bool {
    let mut known = list.iter().position(|known| known.is_like(&flight));
    if known.is_none() && list.len() >= MAX_LISTED {
        (flight.access.footprint, flight.access.effect) = (ANYWHERE, Effect::Write);
        known = list
            .iter()
            .position(|known| known.is_like(&Flight { barrier: known.barrier, ..flight }));
    }
    match known {
        Some(known) if list[known].age <= flight.age => return false,
        Some(known) => list[known] = flight,
        None => list.push(flight),
    }
    true
}

/// The state of one wave.
#[derive(Clone, Default)]
pub(super) struct Flights {
    pub(super) flying: Vec<Flight>,
    /// What was flying when the wave signalled a barrier that it has not yet passed.
    signalled: Vec<Flight>,
    /// What was flying when it signalled the barrier that it passed last. Other waves cannot count
    /// on these until the next.
    pub(super) crossed: Vec<Flight>,
}

impl Flights {
    pub(super) fn wait(&mut self, wait: WaitCount) {
        if !wait.is_empty() {
            let outlasts = |flight: &Flight, count: u32| u32::from(flight.age) < count;
            self.flying
                .retain(|f| wait.get(f.access.counter).is_none_or(|count| outlasts(f, count)));
        }
    }

    /// Starts an operation, with its LDS access if it has one.
    pub(super) fn start(&mut self, event: Event, access: Option<Access>, processor: Processor) {
        for count in event.counts(processor).iter().filter(|c| c.in_order_with.is_some()) {
            let full = count.counter.max(processor).unwrap_or(1);
            self.flying.retain_mut(|Flight { access, age, .. }| {
                let follows =
                    (access.counter, access.order) == (count.counter, count.in_order_with);
                *age += u8::from(follows);
                !follows || *age < full
            });
        }
        if let Some(access) = access {
            add(&mut self.flying, Flight { access, age: 0, barrier: None });
        }
    }

    pub(super) fn signal(&mut self, barrier: usize) {
        self.signalled = self.flying.iter().map(|flight| flight.at_barrier(barrier)).collect();
    }

    pub(super) fn pass_barrier(&mut self) {
        self.crossed = std::mem::take(&mut self.signalled);
    }

    /// What other waves cannot count on, now or once the barrier that is signalled has been passed.
    pub(super) fn at_barriers(&self) -> impl Iterator<Item = &Flight> {
        self.crossed.iter().chain(&self.signalled)
    }

    pub(super) fn join(&mut self, other: &Self) -> bool {
        let lists = [&mut self.flying, &mut self.signalled, &mut self.crossed];
        let pairs = lists.into_iter().zip([&other.flying, &other.signalled, &other.crossed]);
        pairs.fold(false, |changed, (own, others)| {
            others.iter().fold(changed, |changed, &flight| add(own, flight) | changed)
        })
    }
}
