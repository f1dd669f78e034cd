//! Records one workgroup, and replays it on a compute unit.

use super::{
    Cycles, Gpu, Timing, TimingError,
    analysis::{self, Analysis},
    engine,
    memory::Misses,
    skipping::{Loops, Patience, Skipper},
    trace::Trace,
};
use crate::{FindingKind, Launch, Memory, SimError, Tracer, registers::Row, stale::LeftOut};

/// The most instructions that are timed, over all waves: twenty times a large GEMM's.
const MAX_STEPS: usize = 1 << 22;

/// What one workgroup executed, with its addresses. Of a long loop it holds both ends.
#[derive(Clone, Debug)]
pub struct Recording {
    pub(super) trace: Trace,
    pub(super) occupancy: u32,
}

impl Recording {
    /// How many such workgroups fit on a compute unit.
    pub fn occupancy(&self) -> u32 {
        self.occupancy
    }

    /// Times up to `workgroups` copies together, as many as fit. `from_memory` is the share, 0 to 1,
    /// of the L1's misses that go all the way to memory. The calibrated value for GEMMs is 0.
    pub fn time(&self, workgroups: u32, from_memory: f64) -> Timing {
        let machine = &self.trace.machine;
        let further = f64::from(machine.memory_latency - machine.cache_latency);
        let latency = machine.cache_latency + (further * from_memory.clamp(0.0, 1.0)) as u32;
        let misses = Misses { first: latency, again: latency };
        let waves = engine::run(&self.trace, self.copies(workgroups), misses);
        Analysis::new(&self.trace, &waves).timing()
    }

    /// The cycles of `workgroups` copies together, if the first use of a line takes `latency`, and
    /// the L2 serves any further one.
    pub(super) fn cycles(&self, workgroups: u32, latency: u32) -> f64 {
        let copies = self.copies(workgroups);
        let misses = Misses { first: latency, again: self.trace.machine.l2_latency };
        let cycles = analysis::cycles(&self.trace, &engine::run(&self.trace, copies, misses));
        cycles * f64::from(workgroups) / copies as f64
    }

    pub(super) fn round(&self, gpu: &Gpu, workgroups: u32) -> Cycles {
        let (cached, cold) = rayon::join(
            || self.cycles(workgroups, self.trace.machine.cache_latency),
            || self.cycles(workgroups, gpu.cold_latency()),
        );
        Cycles { cached, cold }
    }

    fn copies(&self, workgroups: u32) -> usize {
        let steps: usize = self.trace.waves.iter().map(Vec::len).sum();
        let room =
            (MAX_STEPS / steps.max(1)).min(engine::MOST_WAVES / self.trace.waves.len().max(1));
        (workgroups.min(self.occupancy) as usize).min(room).max(1)
    }
}

struct Recorder<'a> {
    trace: Trace,
    skippers: Vec<Skipper<'a>>,
}

impl Tracer for Recorder<'_> {
    fn step(&mut self, wave: usize, index: usize) {
        self.trace.step(wave, index);
    }

    fn lds(&mut self, wave: usize, addresses: &[u32], active: u64) {
        self.trace.lds(wave, addresses, active);
    }

    fn memory(&mut self, wave: usize, addresses: &[u64], active: u64, bytes: u32) {
        self.trace.memory(wave, addresses, active, bytes);
    }

    fn tile(&mut self, wave: usize, rows: &[std::ops::Range<u64>], lds_address: u32, bytes: u32) {
        self.trace.tile(wave, rows, lds_address, bytes);
    }

    fn scalars(&mut self, wave: usize, sgprs: &mut [[u32; 2]], vgprs: &mut [Row]) {
        let steps = &self.trace.waves[wave];
        let Some(step) = steps.last() else { return };
        let stretch = self.skippers[wave].see(step.index as usize, steps.len(), sgprs, vgprs);
        self.trace.stretches[wave].extend(stretch);
    }
}

impl Launch<'_> {
    /// Runs one workgroup for timing, without checks, the middle of a long loop, or data that reach
    /// no address or branch. What it stores in `memory` is therefore not its true result.
    pub fn record(
        &self,
        memory: &mut Memory,
        workgroup: [u32; 3],
    ) -> Result<Recording, TimingError> {
        self.for_timing().record_with(&Loops::of(self.kernel.program()), memory, workgroup)
    }

    /// [`Self::record`] of a launch that is [for timing](Self::for_timing).
    pub(super) fn record_with(
        &self,
        loops: &Loops,
        memory: &mut Memory,
        workgroup: [u32; 3],
    ) -> Result<Recording, TimingError> {
        let (program, descriptor) = (self.kernel.program(), &self.kernel.description.descriptor);
        let (processor, waves) = (program.processor(), self.waves());
        let (recorder, report) = self.until_settled(memory, |memory| {
            let mut recorder = Recorder {
                trace: Trace::new(
                    processor,
                    program.wave_size(),
                    &program.instructions,
                    waves as usize,
                ),
                skippers: (0..waves).map(|_| Skipper::new(loops, Patience::ToTime)).collect(),
            };
            let report = self.trace(memory, workgroup, &mut recorder)?;
            Ok((recorder, report))
        })?;
        match report.findings.into_iter().next() {
            Some(finding) if finding.kind == FindingKind::StepLimit => {
                Err(TimingError::TooLong(self.step_limit))
            }
            Some(finding) => Err(TimingError::Unfinished(Box::new(finding))),
            None => {
                let (vgprs, agprs) = (descriptor.vgprs(), descriptor.agprs());
                let fit =
                    processor.limits().occupancy(waves, vgprs, agprs, self.lds_bytes() as u32);
                Ok(Recording { trace: recorder.trace, occupancy: fit.workgroups.max(1) })
            }
        }
    }

    fn waves(&self) -> u32 {
        self.threads().clamp(1, 1024).div_ceil(self.kernel.program().wave_size())
    }

    /// This launch without what timing has no use for.
    pub(super) fn for_timing(&self) -> Self {
        let limit = self.step_limit.min((MAX_STEPS / self.waves() as usize) as u64);
        Self {
            left_out: Some(LeftOut::everything(self.kernel).into()),
            ..self.clone().checks(false).step_limit(limit)
        }
    }

    /// Repeats `run`, which runs this launch once, until it has left out nothing that steers it.
    pub(super) fn until_settled<T>(
        &self,
        memory: &mut Memory,
        mut run: impl FnMut(&mut Memory) -> Result<T, SimError>,
    ) -> Result<T, SimError> {
        let left_out = || self.left_out.as_deref().map(LeftOut::get);
        loop {
            let (before, result) = (left_out(), run(memory));
            if left_out() == before {
                return result;
            }
            memory.undo_launch();
        }
    }
}
