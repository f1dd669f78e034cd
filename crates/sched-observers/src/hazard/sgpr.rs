//! RDNA4 may hand out a stale SGPR once a vector instruction has read its pair: a later write must
//! be awaited with `s_wait_alu`. Source: LLVM 22's `AMDGPUWaitSGPRHazards`.

use gpu_arch::{Bank, Counter, Kind, OpcodeClass};
use isa::RegisterKind;

use crate::flow::{Awaited, Cause, Lack, Pause, Step, Tracker, Use};

/// One bit for each scalar register, by its operand code.
type Registers = u128;

const VCC: Registers = 3 << 106;
const FIRST_TRAP_TEMPORARY: u32 = 108;
const COUNTERS: [Counter; 3] = [Counter::SaSdst, Counter::VaSdst, Counter::VaVcc];
const BY_SALU: usize = 0;
const BY_VALU: usize = 1;
const VCC_BY_VALU: usize = 2;

#[derive(Clone, Debug, Default)]
pub(crate) struct SgprTracker {
    /// Both registers of each pair that a vector instruction has read.
    cached: Registers,
    /// For each of [`COUNTERS`], the writes that it still guards, and the last writer.
    unsettled: [(Registers, u32); 3],
}

fn registers(operand: &Use) -> Registers {
    let register =
        operand.span.register().filter(|_| matches!(operand.bank, Bank::Sgpr | Bank::Vcc));
    let Some(register) = register else { return 0 };
    let first = if register.kind() == RegisterKind::Trap { FIRST_TRAP_TEMPORARY } else { 0 };
    let ones: Registers = (1 << register.count().min(32)) - 1;
    let bits = ones.checked_shl(first + register.base()).unwrap_or(0);
    // LLVM treats the halves of VCC as one register.
    if bits & VCC == 0 { bits } else { VCC }
}

fn whole_pairs(registers: Registers) -> Registers {
    const EVEN: Registers = Registers::MAX / 3;
    ((registers | registers >> 1) & EVEN) * 3
}

impl SgprTracker {
    /// The guarded writes that are still unsettled once `step` has started to read.
    fn unsettled_for(&self, step: &Step) -> [Registers; 3] {
        let mut unsettled = self.unsettled.map(|(registers, _)| registers);
        if step.kinds.contains(Kind::Salu) {
            // A scalar instruction waits for vector results by itself.
            for read in step.uses.iter().filter(|operand| !operand.writes()).map(registers) {
                if read & self.cached == VCC {
                    if unsettled[VCC_BY_VALU] != 0 {
                        unsettled[BY_SALU] &= !VCC;
                    }
                    unsettled[VCC_BY_VALU] = 0;
                } else if read & self.cached != 0 {
                    unsettled[BY_VALU] = 0;
                }
            }
        }
        unsettled
    }
}

impl Tracker for SgprTracker {
    fn causes(&self, step: &Step, mut report: impl FnMut(Cause)) {
        let arithmetic = step.kinds.contains(Kind::Salu) || step.kinds.contains(Kind::Valu);
        if !arithmetic || self.unsettled.iter().all(|(registers, _)| *registers == 0) {
            return;
        }
        for (which, unsettled) in self.unsettled_for(step).into_iter().enumerate() {
            let counter = COUNTERS[which];
            let mut reads = step.uses.iter().filter(|operand| !operand.writes());
            let stale = reads.find(|operand| registers(operand) & unsettled != 0);
            if let Some(operand) = stale.filter(|_| !step.waits_for(counter, 0)) {
                let lack = Lack::Wait { counter, count: 0, awaited: Awaited::Result };
                report(Cause { origin: self.unsettled[which].1, span: Some(operand.span), lack });
            }
        }
    }

    fn pause(&mut self, pause: &Pause) {
        for (counter, (registers, _)) in COUNTERS.into_iter().zip(&mut self.unsettled) {
            if pause.wait.get(counter) == Some(0) {
                *registers = 0;
            }
        }
    }

    fn issue(&mut self, step: &Step, index: u32) {
        let vector = step.kinds.contains(Kind::Valu);
        if let Some(OpcodeClass::Smem | OpcodeClass::Buffer | OpcodeClass::Image) = step.class() {
            self.unsettled = Default::default();
        }
        if !vector && !step.kinds.contains(Kind::Salu) {
            return;
        }
        for (which, left) in self.unsettled_for(step).into_iter().enumerate() {
            self.unsettled[which].0 = left;
        }
        let scalars = step.uses.iter().filter(|operand| !operand.is_vector());
        if vector {
            let reads = scalars.clone().filter(|operand| !operand.writes());
            self.cached |= reads.map(registers).map(whole_pairs).fold(0, |all, more| all | more);
        }
        for written in scalars.filter(|operand| operand.writes()).map(registers) {
            if written & self.cached == 0 {
                continue;
            }
            if written == VCC {
                self.unsettled.iter_mut().for_each(|(registers, _)| *registers &= !VCC);
            }
            let which = match (vector, written) {
                (false, _) => BY_SALU,
                (true, VCC) => VCC_BY_VALU,
                (true, _) => BY_VALU,
            };
            self.unsettled[which] = (self.unsettled[which].0 | written, index);
        }
    }

    fn join(&mut self, other: &Self) -> bool {
        let mut changed = other.cached & !self.cached != 0;
        self.cached |= other.cached;
        for (own, more) in self.unsettled.iter_mut().zip(other.unsettled) {
            if more.0 & !own.0 != 0 {
                *own = (own.0 | more.0, more.1);
                changed = true;
            }
        }
        changed
    }

    fn cure_early(&self, cause: &Cause, pause: &mut Pause) {
        if self
            .unsettled
            .iter()
            .any(|&(registers, origin)| registers != 0 && origin == cause.origin)
        {
            pause.cure(cause);
        }
    }
}
