//! The waits around cache controls, on targets where these keep no order among accesses.

use gpu_arch::{Counter, Event, OpcodeFlags, Processor};

use crate::flow::{Awaited, Cause, Lack, Pause, Step, Tracker};

/// A write-back must wait for earlier stores, and a load for an earlier invalidation.
#[derive(Clone)]
pub(super) struct CacheControlTracker {
    /// The index of a store, and of an invalidation, that may be in flight.
    store: Option<u32>,
    invalidation: Option<u32>,
}

impl CacheControlTracker {
    /// `None` if the processor needs no such waits.
    pub(super) fn new(processor: Processor) -> Option<Self> {
        let idle = Self { store: None, invalidation: None };
        processor.fences().controls_are_unordered.then_some(idle)
    }
}

impl Tracker for CacheControlTracker {
    fn causes(&self, step: &Step, mut report: impl FnMut(Cause)) {
        let (origin, counter) = match (step.event, step.is(OpcodeFlags::CACHE_CONTROL)) {
            (Some(Event::VectorStore), true) => (self.store, Counter::Store),
            (Some(Event::VectorLoad | Event::FlatLoad | Event::AsyncLoad), false) => {
                (self.invalidation, Counter::Load)
            }
            _ => return,
        };
        if let Some(origin) = origin.filter(|_| !step.waits_for(counter, 0)) {
            let lack = Lack::Wait { counter, count: 0, awaited: Awaited::Access };
            report(Cause { origin, span: None, lack });
        }
    }

    fn pause(&mut self, pause: &Pause) {
        self.store.take_if(|_| pause.wait.get(Counter::Store) == Some(0));
        self.invalidation.take_if(|_| pause.wait.get(Counter::Load) == Some(0));
    }

    fn issue(&mut self, step: &Step, index: u32) {
        match (step.event, step.is(OpcodeFlags::CACHE_CONTROL)) {
            (Some(Event::VectorStore | Event::FlatStore), false) => self.store = Some(index),
            (Some(Event::VectorLoad), true) => self.invalidation = Some(index),
            _ => {}
        }
    }

    fn join(&mut self, other: &Self) -> bool {
        let before = [self.store, self.invalidation];
        self.store = self.store.or(other.store);
        self.invalidation = self.invalidation.or(other.invalidation);
        before != [self.store, self.invalidation]
    }
}
