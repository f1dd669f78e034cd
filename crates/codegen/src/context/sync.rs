//! Ordering between waves and between workgroups.

use gpu_arch::{CacheControl, Counter};
use isa::{Instruction, Operand, WaitCount, operands};

use super::Context;

/// The workgroup's own barrier, among gfx12's numbered ones.
const WORKGROUP_BARRIER: i32 = -1;

impl Context {
    /// Waits for the workgroup's other waves.
    ///
    /// Accesses to `regions` ([`Operand::lds`] and [`Operand::memory`]) stay on their own side of
    /// it, and earlier ones finish first. Everything else may cross it. Without regions, no memory
    /// access crosses it and all LDS accesses finish first.
    pub fn barrier(&mut self, regions: &[Operand]) {
        let id = operands![WORKGROUP_BARRIER];
        let halves: &[(&str, &[Operand])] = if self.processor().has_split_barriers() {
            &[("s_barrier_signal", &id), ("s_barrier_wait", &id)]
        } else {
            &[("s_barrier", &[])]
        };
        for (mnemonic, operands) in halves {
            let mut half = self.instruction(mnemonic, operands);
            regions.iter().for_each(|&region| half.add_extra_dst(region));
            self.emit(half);
        }
    }

    /// Sets the wave's priority on its SIMD, from 0 to 3. Nothing is moved across it.
    pub fn set_priority(&mut self, priority: u32) {
        self.op("s_setprio", &operands![priority.min(3)]);
    }

    /// Makes this wave's earlier accesses visible to the whole device: clang's release fence of
    /// agent scope. Follow it with the atomic that tells other workgroups.
    pub fn release(&mut self) {
        let fences = self.processor().fences();
        if fences.controls_are_unordered {
            self.emit(Instruction::wait(WaitCount::of(Counter::Store, 0)));
        }
        self.cache_control(fences.write_back);
        self.finish_accesses();
    }

    /// Makes later loads see what other workgroups have released: clang's acquire fence of agent
    /// scope. It follows the atomic that learnt of them.
    pub fn acquire(&mut self) {
        let fences = self.processor().fences();
        self.finish_accesses();
        fences.invalidate.iter().for_each(|&control| self.cache_control(Some(control)));
        if fences.controls_are_unordered {
            self.emit(Instruction::wait(WaitCount::of(Counter::Load, 0)));
        }
    }

    /// Puts all of the workgroup's earlier accesses before all of its later ones, as
    /// `__syncthreads` does.
    pub fn fence_workgroup(&mut self) {
        self.finish_accesses();
        self.meet_workgroup();
    }

    /// The second half of [`Self::fence_workgroup`], for a wave whose accesses have finished.
    pub(crate) fn meet_workgroup(&mut self) {
        self.barrier(&[]);
        self.cache_control(self.processor().fences().invalidate_workgroup);
    }

    fn cache_control(&mut self, control: Option<CacheControl>) {
        let Some(CacheControl { mnemonic, scope, .. }) = control else { return };
        let mut instruction = self.instruction(mnemonic, &[]);
        if let Some((key, value)) = scope {
            instruction.set_modifier(key, value);
        }
        self.emit(instruction);
    }

    /// Waits for every load and LDS access, in place of a wait at each register that they write.
    pub(crate) fn finish_loads(&mut self) {
        self.emit(Instruction::wait(WaitCount::of(Counter::Load, 0).with(Counter::Ds, 0)));
    }

    /// Waits for every load, store and LDS access.
    pub(super) fn finish_accesses(&mut self) {
        let wait = WaitCount::of(Counter::Load, 0).with(Counter::Store, 0).with(Counter::Ds, 0);
        self.emit(Instruction::wait(wait));
    }
}
