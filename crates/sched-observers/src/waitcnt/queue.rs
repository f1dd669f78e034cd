//! The operations in flight that share a counter and an order.

use gpu_arch::{Counter, Event};

use crate::flow::{Region, Sketch, Span, Use};

/// Which of a counter's queues an operation joins.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Order {
    /// Operations finish in any order.
    None,
    /// They finish in order with this event.
    With(Event),
    /// They pass in order through this unit.
    Unit(Unit),
}

/// The units whose progress `xcnt`, `va_vdst` and `vm_vsrc` count.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Unit {
    Translation,
    Arithmetic,
    Transcendental,
    Matrix,
    Lds,
    Buffer,
    Flat,
}

/// Something that an operation in flight holds.
#[derive(Clone, Copy, Debug)]
pub(super) struct Held<T> {
    pub(super) what: T,
    /// The index of the operation's instruction.
    pub(super) origin: u32,
    /// The queue's `issued` just after the operation.
    issue: u32,
}

#[derive(Clone, Debug)]
pub(super) struct Queue {
    pub(super) counter: Counter,
    pub(super) order: Order,
    /// The counter's largest value.
    pub(super) max: u8,
    /// An upper bound on the operations in flight.
    pub(super) depth: u8,
    /// The index of the latest operation's instruction.
    pub(super) last_origin: u32,
    issued: u32,
    /// No two of these are equal: the younger says all that the older does.
    pub(super) registers: Vec<Held<Span>>,
    /// What vector arithmetic may still be reading, in expert scheduling mode.
    pub(super) sources: Vec<Held<Span>>,
    pub(super) regions: Vec<Held<Region>>,
    /// Of `registers` and `sources`, to answer most questions without a search.
    pub(super) busy: Sketch,
}

impl Queue {
    pub(super) fn new(counter: Counter, order: Order, max: u8) -> Self {
        Self {
            counter,
            order,
            max,
            depth: 0,
            last_origin: 0,
            issued: 0,
            registers: Vec::new(),
            sources: Vec::new(),
            regions: Vec::new(),
            busy: Sketch::default(),
        }
    }

    /// The operations that are sure to finish after the one that holds this, up to `max`.
    #[inline]
    pub(super) fn age<T>(&self, held: &Held<T>) -> u8 {
        self.issued.wrapping_sub(held.issue).min(self.max.into()) as u8
    }

    #[inline]
    pub(super) fn may_hold(&self, span: Span) -> bool {
        self.busy.meets(Sketch::of(span))
    }

    /// Whether it is a later state of `old`, with some operations of that perhaps still in flight.
    pub(super) fn continues(&self, old: &Self) -> bool {
        let started = self.issued.wrapping_sub(old.issued);
        (self.counter, self.order) == (old.counter, old.order)
            && old.depth > 0
            && (self.depth == self.max || u32::from(self.depth) > started)
    }

    /// Starts an operation, which then holds whatever is added.
    pub(super) fn start(&mut self, origin: u32) {
        self.last_origin = origin;
        self.depth = self.max.min(self.depth + 1);
        self.issued = self.issued.wrapping_add((self.order != Order::None).into());
    }

    pub(super) fn hold_registers(&mut self, span: Span, origin: u32) {
        if self.may_hold(span) {
            self.registers.retain(|held| held.what != span);
        }
        self.busy.add(Sketch::of(span));
        self.registers.push(Held { what: span, origin, issue: self.issued });
    }

    pub(super) fn hold_source(&mut self, span: Span, origin: u32) {
        self.sources.retain(|held| held.what != span);
        self.busy.add(Sketch::of(span));
        self.sources.push(Held { what: span, origin, issue: self.issued });
    }

    /// Stops holding the sources that lie within `span`.
    pub(super) fn release_source(&mut self, span: Span) {
        self.sources.retain(|held| held.what.intersection(span) != held.what);
    }

    pub(super) fn hold_region(&mut self, region: Region, origin: u32) {
        self.regions.retain(|held| held.what != region);
        self.regions.push(Held { what: region, origin, issue: self.issued });
    }

    /// Drops what is over once at most `count` operations are in flight.
    pub(super) fn retire(&mut self, count: u8) {
        if self.depth == 0 || (self.order == Order::None && count > 0) {
            return;
        }
        self.depth = self.depth.min(count);
        let (issued, before) = (self.issued, self.registers.len() + self.sources.len());
        self.registers.retain(|held| issued.wrapping_sub(held.issue) < count.into());
        self.regions.retain(|held| issued.wrapping_sub(held.issue) < count.into());
        self.sources.retain(|held| issued.wrapping_sub(held.issue) < count.into());
        if self.registers.len() + self.sources.len() != before {
            self.busy = Sketch::default();
            self.registers
                .iter()
                .chain(&self.sources)
                .for_each(|held| self.busy.add(Sketch::of(held.what)));
        }
    }

    /// Ends the operations that hold any of `operands`, and so those before them.
    pub(super) fn retire_holders<'a>(&mut self, operands: impl Iterator<Item = &'a Use>) {
        let held = operands.filter(|operand| self.may_hold(operand.span)).flat_map(|operand| {
            self.registers.iter().filter(|held| held.what.overlaps(operand.span))
        });
        if let Some(age) = held.map(|held| self.age(held)).min() {
            self.retire(age);
        }
    }

    /// Takes on what `other` holds, keeping the lesser age. Returns whether anything changed.
    pub(super) fn join(&mut self, other: &Self) -> bool {
        // Going straight to the limit keeps a loop that only stores from being visited 63 times.
        let deeper = other.depth > self.depth;
        if deeper {
            (self.depth, self.last_origin) = (self.max, other.last_origin);
        }
        self.busy.add(other.busy);
        let (issued, max) = (self.issued, self.max);
        let registers = join(&mut self.registers, issued, max, other, &other.registers);
        let sources = join(&mut self.sources, issued, max, other, &other.sources);
        join(&mut self.regions, issued, max, other, &other.regions)
            || registers
            || sources
            || deeper
    }
}

fn join<T: Copy + PartialEq>(
    own: &mut Vec<Held<T>>,
    issued: u32,
    max: u8,
    queue: &Queue,
    others: &[Held<T>],
) -> bool {
    // Paths mostly hold the same things in the same order, so a search starts after the last match.
    let (mut changed, mut next) = (false, 0);
    for other in others {
        let age = u32::from(queue.age(other));
        let joined = Held { issue: issued.wrapping_sub(age), ..*other };
        let found = (next..own.len()).chain(0..next).find(|&at| own[at].what == other.what);
        next = found.map_or(next, |at| at + 1);
        match found.map(|at| &mut own[at]) {
            Some(held) if issued.wrapping_sub(held.issue).min(max.into()) <= age => continue,
            Some(held) => *held = joined,
            None => own.push(joined),
        }
        changed = true;
    }
    changed
}
