//! Two LDS accesses that nothing keeps apart.

use std::ops::Range;

use gpu_arch::{Counter, Rule};
use isa::WaitCount;

use super::flights::{Access, Effect, Flight};

/// How sure it is that two accesses race.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Verdict {
    /// They share these bytes, and perhaps more.
    Overlap(Range<u32>),
    /// The address of one of them, or the threads that take part, are not known.
    UnknownAddress,
    /// Code that cannot be seen follows the barrier: a function, the rest of a fragment, or the path
    /// of other waves.
    UnseenCode,
}

/// A wait that would keep two accesses apart.
#[derive(Clone, Debug)]
pub(crate) struct Race {
    /// The instruction that must wait: the later access, or the barrier between the two.
    pub(crate) instruction: usize,
    pub(crate) counter: Counter,
    pub(crate) count: u8,
    pub(crate) earlier: usize,
    /// The later access, if it is seen and follows a barrier.
    pub(crate) later: Option<usize>,
    pub(crate) at_barrier: bool,
    pub(crate) verdict: Verdict,
    pub(crate) rule: Rule,
}

impl Race {
    /// The race of `flight` with what is met at `instruction`.
    pub(super) fn new(
        instruction: usize,
        flight: &Flight,
        later: Option<&Access>,
        verdict: Verdict,
    ) -> Self {
        let rule = match (&verdict, later) {
            (Verdict::Overlap(_), Some(later)) if later.effect == Effect::Write => {
                Rule::LDS_OVERWRITTEN
            }
            (Verdict::Overlap(_), _) => Rule::PENDING_LDS,
            _ => Rule::UNDECIDED_LDS,
        };
        Self {
            instruction: flight.barrier.map_or(instruction, |barrier| barrier as usize),
            counter: flight.access.counter,
            count: flight.age,
            earlier: flight.access.instruction as usize,
            later: flight.barrier.and(later).map(|later| later.instruction as usize),
            at_barrier: flight.barrier.is_some(),
            verdict,
            rule,
        }
    }

    pub(crate) fn is_sure(&self) -> bool {
        matches!(self.verdict, Verdict::Overlap(_))
    }

    pub(crate) fn wait(&self) -> WaitCount {
        WaitCount::of(self.counter, self.count.into())
    }
}
