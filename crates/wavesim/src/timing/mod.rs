//! A cycle-level model of one compute unit, which replays what a workgroup's waves executed.
//!
//! [`Launch::time`] is the short way. [`Launch::record`] keeps the run, so that it can be timed
//! under several loads. `docs/timing.md` has the rules, the calibration and what is left out.

mod analysis;
mod engine;
mod memory;
#[cfg(test)]
mod published;
mod report;
#[cfg(test)]
mod tests;
mod trace;
mod wave;
mod work;

pub use report::{Cause, InstructionTime, MainLoop, Profile, Span, Stalls, Timing, Unit};
use trace::Trace;

use crate::{Finding, FindingKind, Launch, Memory, SimError};

/// The most instructions that are timed, over all waves: twenty times a large GEMM's.
const MAX_STEPS: usize = 1 << 22;

/// Why a kernel could not be timed.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum TimingError {
    /// It could not be run.
    #[error(transparent)]
    Launch(#[from] SimError),
    /// Its workgroup, run alone, did not reach its end.
    #[error("the workgroup cannot be timed, as it does not finish alone: {0}")]
    Unfinished(Box<Finding>),
    /// It runs for too long.
    #[error("a wave executes more than {0} instructions, too many to time; use a smaller problem")]
    TooLong(u64),
}

/// What one workgroup executed, with its addresses.
#[derive(Clone, Debug)]
pub struct Recording {
    trace: Trace,
    occupancy: u32,
}

impl Recording {
    /// How many such workgroups fit on a compute unit.
    pub fn occupancy(&self) -> u32 {
        self.occupancy
    }

    /// Times up to `workgroups` copies together, as many as fit. `from_memory` is the share, 0 to 1,
    /// of the L1's misses that go all the way to memory. The calibrated value for GEMMs is 0.
    pub fn time(&self, workgroups: u32, from_memory: f64) -> Timing {
        let Trace { machine, waves, .. } = &self.trace;
        let steps: usize = waves.iter().map(Vec::len).sum();
        let copies = (workgroups.min(self.occupancy) as usize).min(MAX_STEPS / steps.max(1)).max(1);
        let further = (machine.memory_latency - machine.cache_latency) as f64;
        let miss_latency =
            u64::from(machine.cache_latency) + (further * from_memory.clamp(0.0, 1.0)) as u64;
        let waves = engine::run(&self.trace, copies, miss_latency);
        analysis::Analysis::new(&self.trace, &waves).timing()
    }
}

impl Launch<'_> {
    /// Runs one workgroup for timing, without checks or matrix arithmetic. What it stores in `memory`
    /// is therefore not its true result.
    pub fn record(
        &self,
        memory: &mut Memory,
        workgroup: [u32; 3],
    ) -> Result<Recording, TimingError> {
        let (program, descriptor) = (self.kernel.program(), &self.kernel.description.descriptor);
        let waves = self.threads().clamp(1, 1024).div_ceil(program.wave_size());
        let limit = self.step_limit.min((MAX_STEPS / waves as usize) as u64);
        let launch = self.clone().checks(false).matrix_arithmetic(false).step_limit(limit);
        let (processor, instructions) = (program.processor(), &program.instructions);
        let mut trace = Trace::new(processor, program.wave_size(), instructions, waves as usize);
        let report = launch.trace(memory, workgroup, &mut trace)?;
        match report.findings.into_iter().next() {
            Some(finding) if finding.kind == FindingKind::StepLimit => {
                Err(TimingError::TooLong(limit))
            }
            Some(finding) => Err(TimingError::Unfinished(Box::new(finding))),
            None => {
                let (vgprs, agprs) = (descriptor.vgprs(), descriptor.agprs());
                let fit =
                    processor.limits().occupancy(waves, vgprs, agprs, self.lds_bytes() as u32);
                Ok(Recording { trace, occupancy: fit.workgroups.max(1) })
            }
        }
    }

    /// Times the first workgroup that would run, beside as many others as would share its compute
    /// unit if the grid were spread over the processor's usual GPU. `memory` is left as by
    /// [`Launch::record`].
    pub fn time(&self, memory: &mut Memory) -> Result<Timing, TimingError> {
        let chosen = self.chosen.iter().flatten().next();
        let recording = self.record(memory, chosen.copied().unwrap_or_default())?;
        let units = self.gpu.units;
        let workgroups = self.grid.into_iter().fold(1, u32::saturating_mul);
        let mut timing = recording.time(workgroups.div_ceil(units), 0.0);
        for instruction in &mut timing.profile.instructions {
            instruction.banks = recording.trace.banks(instruction.index);
        }
        Ok(timing)
    }
}
