//! LDS stalls from the bank and queue model, with no tuned weights.

use gpu_arch::{Counter, OpcodeClass, Processor};
use isa::{Instruction, InstructionStatus, Modifier, Opcode};
use ldsmodel::{Cost, Lds, Op, Queue};

use super::{course, full_wait, lead_in, slot_clocks, stall_at_least};
use crate::Observer;

/// Prices each LDS instruction by its modelled addresses, or as free of conflicts if it has none.
#[derive(Clone, Debug)]
pub struct WeightlessDsObserver {
    lds: Lds,
    queue: Queue,
    slot_clocks: u32,
    /// In clock cycles.
    now: u64,
    /// The opcodes met so far, so that each mnemonic is parsed and priced once.
    known: Vec<(Opcode, Op, Cost)>,
}

impl WeightlessDsObserver {
    /// An idle LDS, which `waves` waves use in step.
    pub fn new(processor: Processor, waves: u32) -> Self {
        let lds = Lds::new(processor);
        let queue = Queue::new(lds, waves);
        Self { lds, queue, slot_clocks: slot_clocks(processor), now: 0, known: Vec::new() }
    }

    /// An LDS opcode's operation and conflict-free cost. Atomics and permutes count as a read.
    fn describe(&self, opcode: Opcode) -> Option<(Opcode, Op, Cost)> {
        self.known.iter().copied().find(|(known, ..)| *known == opcode).or_else(|| {
            let op = opcode.mnemonic().parse().or_else(|_| Op::read(4)).ok()?;
            Some((opcode, op, self.lds.ideal_cost(op)))
        })
    }

    #[inline]
    fn cost(&self, instruction: &Instruction) -> Option<Cost> {
        let opcode = instruction.opcode().filter(|opcode| opcode.class() == OpcodeClass::Lds)?;
        let (_, op, mut cost) = self.describe(opcode)?;
        if let Some(addresses) = instruction.modelled_addresses() {
            // An offset that all lanes share only rotates the banks, so one answer serves them all.
            let offset = |key| instruction.modifier(key).unwrap_or(0) as u8;
            let (first, second) = (offset(Modifier::Offset0), offset(Modifier::Offset1));
            let key = (opcode.index() as u32) << 8 | u32::from(second.wrapping_sub(first));
            let ideal = cost.phase_cycles;
            cost.phase_cycles = addresses.pattern.cached_cost(key, |lanes| {
                let wave = &lanes[..lanes.len().min(self.lds.wave_size() as usize)];
                let priced = self.lds.cost(op.with_offsets(first, second), wave);
                priced.map_or(ideal, |cost| cost.phase_cycles).into()
            }) as u16;
        }
        Some(cost)
    }

    fn after(&self, slots: u32) -> u64 {
        self.now + u64::from(slots) * u64::from(self.slot_clocks)
    }
}

impl Observer for WeightlessDsObserver {
    #[inline]
    fn peek(&self, instruction: &Instruction, status: &mut InstructionStatus) {
        if let Some(remaining) = full_wait(instruction, status).get(Counter::Ds) {
            let clocks = self.queue.wait_stall(self.now, remaining);
            stall_at_least(status, clocks.div_ceil(self.slot_clocks));
        }
        if let Some(cost) = self.cost(instruction) {
            let offered = self.after(lead_in(instruction, status) + status.stall_cycles);
            let delay = self.queue.peek(offered, cost);
            status.stall_cycles += delay.stall.div_ceil(self.slot_clocks);
            let additional = delay.additional.div_ceil(self.slot_clocks);
            status.additional_cycles = status.additional_cycles.max(additional);
        }
    }

    #[inline]
    fn observe(&mut self, instruction: &Instruction, status: &InstructionStatus) {
        let (issue, end) = course(instruction, status);
        if let Some((opcode, cost)) = instruction.opcode().zip(self.cost(instruction)) {
            if self.known.iter().all(|(known, ..)| *known != opcode) {
                self.known.extend(self.describe(opcode));
            }
            self.queue.issue(self.after(issue), cost);
        }
        self.now = self.after(end);
    }
}
