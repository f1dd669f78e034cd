//! What the wait and hazard analyses share: decoded instructions, the control-flow graph, and one
//! fixed-point solver.

mod graph;
mod solve;
mod span;
mod step;
mod traits;

use gpu_arch::{Counter, Hazard};
use isa::WaitCount;

pub(crate) use graph::{Graph, Trace};
pub(crate) use solve::Solver;
pub(crate) use span::{SLOTS, Sketch, SlotSet, Span};
pub(crate) use step::{Region, Step, Use, decode};

/// How much is made of the rules that are not known to matter.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Strictness {
    /// Each rule has its own grade, and `fix` leaves precautions alone.
    #[default]
    Required,
    /// Every rule must be obeyed on every path, counted as LLVM 22 counts. Generated code does so.
    Cautious,
}

/// What holds an instruction back: a wait, then nops.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Pause {
    pub(crate) wait: WaitCount,
    pub(crate) nops: u16,
    /// A vector move that changes nothing, where `v_nop` would not count.
    pub(crate) idle_valu: bool,
}

impl Pause {
    #[inline(always)]
    pub(crate) fn is_empty(&self) -> bool {
        self.nops == 0 && !self.idle_valu && self.wait.is_empty()
    }

    /// Makes it also supply what `cause` lacks.
    pub(crate) fn cure(&mut self, cause: &Cause) {
        match cause.lack {
            Lack::Wait { counter, count, .. } => self.wait.require(counter, count.into()),
            Lack::States { missing, .. } => self.nops = self.nops.max(missing.into()),
            Lack::IdleValu(_) => self.idle_valu = true,
            Lack::ClauseBreak => self.nops = self.nops.max(1),
            Lack::IdleAlu => self.wait.combine(idle_alu()),
        }
    }

    pub(crate) fn append(&mut self, more: &Self) {
        self.wait.combine(more.wait);
        self.nops = self.nops.saturating_add(more.nops);
        self.idle_valu |= more.idle_valu;
    }
}

/// The wait for all arithmetic to be over.
pub(crate) fn idle_alu() -> WaitCount {
    let counters = Counter::ALL.iter().filter(|counter| counter.is_alu());
    counters.fold(WaitCount::NONE, |wait, &counter| wait.with(counter, 0))
}

/// One reason why an instruction may not issue yet.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Cause {
    /// The index of the earlier instruction.
    pub(crate) origin: u32,
    /// The registers at stake, if any.
    pub(crate) span: Option<Span>,
    pub(crate) lack: Lack,
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Lack {
    Wait {
        counter: Counter,
        count: u8,
        awaited: Awaited,
    },
    States {
        hazard: &'static Hazard,
        needed: u8,
        missing: u8,
    },
    IdleValu(&'static Hazard),
    ClauseBreak,
    /// All arithmetic must be over, whatever came before: the cause has no origin.
    IdleAlu,
}

/// What a wait is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Awaited {
    /// The earlier instruction's result.
    Result,
    /// Its reading of its sources.
    Sources,
    /// Its access to LDS or memory.
    Access,
}

/// The state of one analysis at one point of a program.
pub(crate) trait Tracker: Clone {
    /// How far into a loop it is worth looking for the effects of what precedes the loop.
    const REACH: usize = usize::MAX;

    /// A quick test that `step` lacks nothing and changes nothing. It may miss some that do not.
    fn ignores(&self, _step: &Step) -> bool {
        false
    }

    /// Reports all that `step` lacks, beyond the pause that it has.
    fn causes(&self, step: &Step, report: impl FnMut(Cause));

    /// Lets a pause go by.
    fn pause(&mut self, pause: &Pause);

    /// Records the operation of `step`, whose pause has gone by.
    fn issue(&mut self, step: &Step, index: u32);

    /// Takes on whatever is pending in `other`. Returns whether that was anything.
    fn join(&mut self, other: &Self) -> bool;

    /// Whether anything that was pending in `earlier`, which it has come from, may still be.
    fn inherits_from(&self, _earlier: &Self) -> bool {
        true
    }

    /// Makes `pause`, placed here, remove a cause that is met further on.
    fn cure_early(&self, cause: &Cause, pause: &mut Pause) {
        pause.cure(cause);
    }

    /// The least that `step` needs, beyond the pause that it has.
    #[inline]
    fn need(&self, step: &Step) -> Pause {
        let mut need = Pause::default();
        self.causes(step, |cause| need.cure(&cause));
        need
    }

    /// Goes past `step`.
    #[inline(always)]
    fn advance(&mut self, step: &Step, index: u32) {
        self.advance_with(step, None, index);
    }

    /// Goes past `step`, with `added` to its pause.
    #[inline(always)]
    fn advance_with(&mut self, step: &Step, added: Option<&Pause>, index: u32) {
        if let Some(added) = added {
            let mut whole = step.pause;
            whole.append(added);
            self.pause(&whole);
        } else if !step.pause.is_empty() {
            self.pause(&step.pause);
        }
        self.issue(step, index);
    }
}
