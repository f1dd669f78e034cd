//! A cycle-level model of one compute unit, which replays what a workgroup's waves executed.

mod analysis;
mod engine;
mod machine;
mod memory;
#[cfg(test)]
mod published;
mod report;
mod trace;
mod wave;
mod work;

pub use report::{Cause, InstructionTime, MainLoop, Profile, Span, Stalls, Timing, Unit};
pub(crate) use trace::Trace;

impl Trace {
    fn time(&self, workgroups: usize, miss_latency: u64, lines: &[Option<u32>]) -> Timing {
        let waves = engine::run(self, workgroups, miss_latency);
        analysis::Analysis::new(self, &waves, lines).timing()
    }
}
