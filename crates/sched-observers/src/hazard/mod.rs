//! Wait states between instructions that the hardware does not keep apart.

mod clause;
mod forwarding;
mod rows;
mod sgpr;

use gpu_arch::{Processor, Target};
use isa::{Instruction, InstructionStatus};

use clause::Clause;
pub(crate) use forwarding::ForwardingTracker;
use rows::RowTracker;
pub(crate) use sgpr::SgprTracker;

use crate::{
    Observer,
    flow::{Cause, Pause, Step, Strictness, Tracker},
};

/// Follows all that nops cure.
#[derive(Clone, Debug)]
pub(crate) struct NopTracker {
    rows: RowTracker,
    /// Absent where accesses are never replayed.
    clause: Option<Clause>,
}

impl NopTracker {
    pub(crate) fn new(target: Target, strictness: Strictness) -> Self {
        let replays = target.xnack().unwrap_or(strictness == Strictness::Cautious);
        let clause =
            (replays && target.processor().hazard_traits().replays_clauses).then(Clause::default);
        Self { rows: RowTracker::new(target.processor(), strictness), clause }
    }

    /// Sets whether a scalar write of EXEC ends the hazards on it.
    pub(crate) fn replacing_exec(mut self, replaces: bool) -> Self {
        self.rows.set_replaces_exec(replaces);
        self
    }
}

impl Tracker for NopTracker {
    /// Three times the longest hazard.
    const REACH: usize = 64;

    #[inline]
    fn causes(&self, step: &Step, mut report: impl FnMut(Cause)) {
        self.rows.causes(step, &mut report);
        if let Some(cause) = self.clause.as_ref().and_then(|clause| clause.cause(step)) {
            report(cause);
        }
    }

    fn pause(&mut self, pause: &Pause) {
        if pause.nops > 0 || pause.idle_valu || pause.wait.has_counts() {
            self.rows.pause(pause);
            self.clause.iter_mut().for_each(Clause::end);
        }
    }

    #[inline(always)]
    fn issue(&mut self, step: &Step, index: u32) {
        self.rows.issue(step, index);
        self.clause.iter_mut().for_each(|clause| clause.issue(step, index));
    }

    fn join(&mut self, other: &Self) -> bool {
        let clauses = self.clause.as_mut().zip(other.clause.as_ref());
        self.rows.join(&other.rows) | clauses.is_some_and(|(own, other)| own.join(other))
    }
}

/// Asks for the fewest nops that [`gpu_arch::Processor::hazards`] allows, and on RDNA for
/// `s_wait_alu`. Waits that earlier observers asked for count as wait states.
#[derive(Clone, Debug)]
pub struct HazardObserver {
    processor: Processor,
    nops: NopTracker,
    sgprs: Option<SgprTracker>,
    forwarding: Option<ForwardingTracker>,
}

impl HazardObserver {
    /// An observer that has seen nothing.
    pub fn new(target: Target) -> Self {
        let processor = target.processor();
        let wave_size = processor.limits().wave_size;
        let sgprs = SgprTracker::new(processor, wave_size);
        let forwarding = ForwardingTracker::all(processor, wave_size, Strictness::Cautious).next();
        Self { processor, nops: NopTracker::new(target, Strictness::Cautious), sgprs, forwarding }
    }

    /// Takes on the hazards open on another path to the same place. Returns whether there were any,
    /// so that a loop can be observed again until there are not.
    pub fn join(&mut self, other: &Self) -> bool {
        let sgprs = self.sgprs.as_mut().zip(other.sgprs.as_ref());
        let forwarding = self.forwarding.as_mut().zip(other.forwarding.as_ref());
        self.nops.join(&other.nops)
            | sgprs.is_some_and(|(own, other)| own.join(other))
            | forwarding.is_some_and(|(own, other)| own.join(other))
    }

    /// Leaves the wait of `status` in `step`.
    pub(crate) fn peek_step(
        &self,
        step: &mut Step,
        instruction: &Instruction,
        status: &mut InstructionStatus,
    ) {
        if let Some(sgprs) = &self.sgprs {
            status.wait.combine(sgprs.need(step).wait);
        }
        if let Some(forwarding) = &self.forwarding {
            status.wait.combine(forwarding.need(step).wait);
        }
        step.pause.wait.combine(status.wait);
        let need = self.nops.need(step);
        if need.nops > 0 {
            status.nops = status.nops.max(instruction.attached_nops() + u32::from(need.nops));
        }
    }

    pub(crate) fn observe_step(&mut self, step: &Step) {
        self.sgprs.iter_mut().for_each(|sgprs| sgprs.advance(step, 0));
        self.forwarding.iter_mut().for_each(|own| own.advance(step, 0));
        self.nops.advance(step, 0);
    }
}

impl Observer for HazardObserver {
    fn peek(&self, instruction: &Instruction, status: &mut InstructionStatus) {
        self.peek_step(&mut Step::new(instruction, self.processor), instruction, status);
    }

    fn modify(&self, instruction: &mut Instruction, status: &InstructionStatus) {
        instruction.add_wait(status.wait);
        instruction.set_nop_min(status.nops);
    }

    fn observe(&mut self, instruction: &Instruction, _status: &InstructionStatus) {
        self.observe_step(&Step::new(instruction, self.processor));
    }
}
