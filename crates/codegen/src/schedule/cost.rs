//! Turning a candidate's status into one number.

use gpu_arch::{Counter, Processor, RegisterFile};
use isa::InstructionStatus;
use serde::{Deserialize, Serialize};

use super::source::Kind;
use crate::Cost;

/// What each feature of a candidate costs. Every cost function is one set of these.
///
/// Start from [`Weights::of`] and set fields, or read them from a file, where those left out keep
/// the values of [`Cost::LinearWeighted`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct Weights {
    /// Each slot that it would stall.
    pub stall: u32,
    /// Each wait state before it.
    pub nop: u32,
    /// Each slot until the next matrix instruction can go, if it would take more than those. The
    /// oldest instruction is spared this right after a matrix instruction.
    pub overrun: u32,
    /// Needing a wait at all, if it goes ahead of older instructions and is no matrix instruction.
    pub early_wait: u32,
    /// For each counter waited on, each step from its limit down to the count.
    pub wait_severity: u32,
    /// Each vector memory operation in flight beyond `vector_queue_threshold`.
    pub vector_queue: u32,
    /// Vector memory operations in flight that cost nothing.
    pub vector_queue_threshold: u32,
    /// Each LDS or scalar memory operation in flight beyond `lds_queue_threshold`.
    pub lds_queue: u32,
    /// LDS or scalar memory operations in flight that cost nothing.
    pub lds_queue_threshold: u32,
    /// Each register that it allocates, by [`RegisterFile`].
    pub new_register: [u32; 3],
    /// Each register by which it raises the high-water mark, by file.
    pub high_water: [u32; 3],
    /// Allocating all the registers that are free, by file; less costs proportionally less.
    pub scarcity: [u32; 3],
    /// Each of a matrix instruction's A and B that the one before it did not use.
    pub fresh_operand: u32,
    /// Being a matrix instruction.
    pub matrix: u32,
    /// Being a vector memory load, or arithmetic that one waits for.
    pub load: u32,
    /// Being a vector memory store or atomic.
    pub store: u32,
    /// Being an LDS read.
    pub lds_read: u32,
    /// Being an LDS write or atomic.
    pub lds_write: u32,
    /// Being a scalar load.
    pub scalar_load: u32,
    /// Being other scalar arithmetic.
    pub salu: u32,
    /// Being other vector arithmetic, or a move of accumulators.
    pub valu: u32,
    /// Being a barrier, a wait, a branch or other control.
    pub control: u32,
}

const FREE: Weights = Weights {
    stall: 0,
    nop: 0,
    overrun: 0,
    early_wait: 0,
    wait_severity: 0,
    vector_queue: 0,
    vector_queue_threshold: 0,
    lds_queue: 0,
    lds_queue_threshold: 0,
    new_register: [0; 3],
    high_water: [0; 3],
    scarcity: [0; 3],
    fresh_operand: 0,
    matrix: 0,
    load: 0,
    store: 0,
    lds_read: 0,
    lds_write: 0,
    scalar_load: 0,
    salu: 0,
    valu: 0,
    control: 0,
};

/// A slot outweighs any kind. So a matrix instruction that can go goes, and while it must stall
/// `n` slots, any instruction that takes at most `n` is cheaper.
const SLOT: u32 = 1000;

impl Weights {
    /// The weights of a named cost function.
    pub const fn of(cost: Cost) -> Self {
        match cost {
            Cost::Uniform => FREE,
            Cost::MinNops => Self { nop: 1, ..FREE },
            Cost::WaitCntNop => Self { nop: 1, wait_severity: 1, ..FREE },
            Cost::LinearWeighted => Self {
                stall: SLOT,
                nop: SLOT,
                overrun: SLOT,
                early_wait: 8 * SLOT,
                load: 10,
                scalar_load: 10,
                store: 100,
                lds_read: 100,
                lds_write: 100,
                salu: 100,
                valu: 100,
                control: 100,
                ..FREE
            },
            Cost::LinearWeightedSimple | Cost::LinearWeightedSimpleStreamK => {
                Self { stall: SLOT, nop: SLOT, salu: 10, valu: 10, ..FREE }
            }
        }
    }

    /// The part of the cost that needs no observer.
    pub(super) fn of_kind(&self, kind: Kind, feeds_load: bool) -> u32 {
        match kind {
            Kind::Matrix => self.matrix,
            Kind::LdsRead => self.lds_read,
            Kind::LdsWrite => self.lds_write,
            Kind::ScalarLoad => self.scalar_load,
            Kind::Load => self.load,
            _ if feeds_load => self.load,
            Kind::Store => self.store,
            Kind::Salu => self.salu,
            Kind::Valu => self.valu,
            Kind::Barrier | Kind::Control => self.control,
            Kind::Note | Kind::Comment => 0,
        }
    }

    /// What it costs only by going ahead of older instructions. The oldest pays that in any case.
    pub(super) fn of_going_early(&self, kind: Kind, status: &InstructionStatus) -> u64 {
        times(self.early_wait, (kind != Kind::Matrix && !status.wait.is_empty()).into())
    }

    /// What it costs by not fitting into the `left` slots before the next matrix instruction.
    pub(super) fn of_overrun(&self, left: u32) -> u64 {
        times(self.overrun, left)
    }

    /// The rest of the cost.
    pub(super) fn of_status(
        &self,
        kind: Kind,
        status: &InstructionStatus,
        processor: Processor,
    ) -> u64 {
        let mut cost = times(self.stall, status.stall_cycles) + times(self.nop, status.nops);
        if self.wait_severity > 0 {
            for (counter, count) in status.wait.iter() {
                let limit = counter.max(processor).map_or(0, u32::from);
                cost += times(self.wait_severity, (limit + 1).saturating_sub(count));
            }
        }
        let excess = |a: Counter, b: Counter, threshold: u32| {
            let length = |counter: Counter| u32::from(status.wait_length(counter));
            (length(a) + length(b)).saturating_sub(threshold)
        };
        cost += times(
            self.vector_queue,
            excess(Counter::Load, Counter::Store, self.vector_queue_threshold),
        );
        cost += times(self.lds_queue, excess(Counter::Ds, Counter::Km, self.lds_queue_threshold));
        for file in RegisterFile::ALL.map(|file| file as usize) {
            let new = status.allocated_registers[file];
            if new > 0 {
                let free = new + status.remaining_registers[file].unwrap_or(0);
                cost += times(self.new_register[file], new)
                    + times(self.high_water[file], status.high_water_delta[file])
                    + times(self.scarcity[file], new) / u64::from(free);
            }
        }
        if kind == Kind::Matrix {
            cost += times(self.fresh_operand, 2u32.saturating_sub(status.reused_operands));
        }
        cost
    }
}

impl Default for Weights {
    fn default() -> Self {
        Self::of(Cost::default())
    }
}

/// Small enough that a sum of a few hundred cannot overflow.
fn times(weight: u32, amount: u32) -> u64 {
    u64::from(weight) * u64::from(amount.min(1 << 20))
}
