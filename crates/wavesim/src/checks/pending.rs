//! Which of a wave's memory operations may still be in flight.
//!
//! The simulator moves data at once. An operation counts as finished only when the waits executed
//! since prove it, so every timing that hardware might choose is judged in one run.

use std::ops::Range;

use gpu_arch::{Count, Counter, Event, Processor};
use isa::WaitCount;

/// The operations that one counter counts in one order, or in none.
#[derive(Clone, Copy)]
pub(crate) struct Queue {
    count: Count,
    /// The counter's largest value.
    capacity: u32,
}

/// The queues of one kernel.
#[derive(Default)]
pub(crate) struct Queues(Vec<Queue>);

/// What an instruction starts, and the one or two queues that it joins.
#[derive(Clone, Copy)]
pub(crate) struct Issue {
    pub event: Event,
    queues: [u8; 2],
    /// It may overwrite the destination of a pending operation of its own kind.
    overtakes: bool,
}

impl Queues {
    pub(crate) fn issue(&mut self, event: Event, processor: Processor) -> Issue {
        let counts = event.counts(processor);
        let queues = [counts[0], counts[counts.len() - 1]].map(|count| {
            let known = self.0.iter().position(|queue| queue.count == count);
            known.unwrap_or_else(|| {
                let capacity = count.counter.max(processor).map_or(u32::MAX, u32::from);
                self.0.push(Queue { count, capacity });
                self.0.len() - 1
            }) as u8
        });
        Issue { event, queues, overtakes: event.writes_in_order(processor) }
    }
}

/// One operation's place in each of its queues. The default has always finished.
#[derive(Clone, Copy, Default)]
pub(crate) struct Ticket {
    queues: [u8; 2],
    places: [u32; 2],
}

/// The last load into a register.
#[derive(Clone, Copy, Default)]
struct Load {
    ticket: Ticket,
    op: u32,
    event: Option<Event>,
}

/// A register that was touched too early.
pub(crate) struct Early {
    pub slot: usize,
    pub load: u32,
    pub counter: Counter,
    /// The largest count that would have been enough to wait for.
    pub count: u32,
}

pub(crate) struct Pending<'k> {
    queues: &'k [Queue],
    issued: Vec<u32>,
    finished: Vec<u32>,
    loads: Vec<Load>,
}

impl<'k> Pending<'k> {
    pub(crate) fn new(queues: &'k Queues, slots: usize) -> Self {
        let zeros = vec![0; queues.0.len() + 1];
        Self {
            queues: &queues.0,
            issued: zeros.clone(),
            finished: zeros,
            loads: vec![Load::default(); slots],
        }
    }

    #[inline]
    pub(crate) fn is_finished(&self, ticket: Ticket) -> bool {
        (0..2).all(|i| self.finished[usize::from(ticket.queues[i])] >= ticket.places[i])
    }

    /// Starts operation `op`, which loads the registers in `written`.
    pub(crate) fn start(&mut self, issue: Issue, op: u32, written: &[Range<u16>]) -> Ticket {
        let [first, second] = issue.queues.map(usize::from);
        for queue in [first, second].into_iter().take(1 + usize::from(first != second)) {
            self.issued[queue] += 1;
            let Queue { count, capacity } = self.queues[queue];
            if count.in_order_with.is_some() {
                self.keep_last(queue, capacity);
            }
        }
        let ticket =
            Ticket { queues: issue.queues, places: [self.issued[first], self.issued[second]] };
        for slot in written.iter().cloned().flatten() {
            self.loads[usize::from(slot)] = Load { ticket, op, event: Some(issue.event) };
        }
        ticket
    }

    fn keep_last(&mut self, queue: usize, count: u32) {
        self.finished[queue] = self.finished[queue].max(self.issued[queue].saturating_sub(count));
    }

    pub(crate) fn wait(&mut self, wait: WaitCount) {
        for (index, Queue { count, .. }) in self.queues.iter().enumerate() {
            match wait.get(count.counter) {
                Some(left) if left == 0 || count.in_order_with.is_some() => {
                    self.keep_last(index, left)
                }
                _ => {}
            }
        }
    }

    /// Finishes everything, as the end of the program does.
    pub(crate) fn drain(&mut self) {
        self.finished.clone_from(&self.issued);
    }

    /// The first register of `slots` whose load is pending. If they are about to be loaded again,
    /// `reload` says by what.
    #[inline]
    pub(crate) fn early(&self, slots: &[Range<u16>], reload: Option<Issue>) -> Option<Early> {
        let overtaken = reload.filter(|issue| issue.overtakes).map(|issue| issue.event);
        for range in slots {
            for slot in usize::from(range.start)..range.end.into() {
                let load = &self.loads[slot];
                if !self.is_finished(load.ticket) && load.event != overtaken {
                    let (counter, count) = self.wait_for(load.ticket);
                    return Some(Early { slot, load: load.op, counter, count });
                }
            }
        }
        None
    }

    /// A wait that an unfinished operation needs.
    pub(crate) fn wait_for(&self, ticket: Ticket) -> (Counter, u32) {
        let i = usize::from(self.finished[usize::from(ticket.queues[0])] >= ticket.places[0]);
        let queue = usize::from(ticket.queues[i]);
        let count = self.queues[queue].count;
        (count.counter, count.in_order_with.map_or(0, |_| self.issued[queue] - ticket.places[i]))
    }
}
