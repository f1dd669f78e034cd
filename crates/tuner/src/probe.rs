//! Generates a shape, and times its first workgroup over a few K tiles.

use std::collections::BTreeMap;

use isa::{ArgType, ArgValues, PackedLaunch, Program};
use kernels::{GemmProblem, Split};
use wavesim::{
    Buffer, Kernel, Launch, Memory,
    timing::{Recording, Timing, TimingError},
};

use crate::{
    Error, Task,
    estimate::{Estimate, Pace},
    space::Shape,
};

/// K tiles that are run: enough for a few iterations of an unrolled loop, after its prologue.
const PROBED_STEPS: u32 = 12;
/// Sizes keep their remainder by this, on which the width of accesses may depend.
const ALIGNMENT: u32 = 16;
/// Memory is sparse, so buffers can be larger than any probe needs.
const BUFFER_BYTES: u64 = 1 << 32;

/// The arguments of `program` for a densely packed `problem`, with buffers of zeros in `memory`.
pub(crate) fn pack(
    program: &Program,
    problem: &GemmProblem,
    memory: &mut Memory,
) -> Result<PackedLaunch, Error> {
    let kernel = program.kernel.as_ref().expect("a generated program has a kernel");
    let mut values = ArgValues::new();
    for parameter in kernel.launch.iter().flat_map(|rule| &rule.parameters) {
        let name = parameter.name.as_str();
        match name {
            _ if parameter.ty == ArgType::Pointer => {
                let buffer = memory.allocate(Buffer::new(name, BUFFER_BYTES));
                values = values.with_pointer(name, buffer.expect("a kernel has few pointers"));
            }
            "m" => values.set(name, problem.m),
            "n" => values.set(name, problem.n),
            "k" => values.set(name, problem.k),
            "batch" => values.set(name, problem.batch),
            "beta" => values.set(name, u32::from(problem.beta != 0.0)),
            _ => {}
        }
    }
    Ok(kernel.pack(&values)?)
}

impl Task<'_> {
    /// Each split of `shape`, by the timing model. All share the main loop of the unsplit kernel.
    pub(crate) fn probe(&self, shape: &Shape) -> Result<Vec<Estimate>, Error> {
        let program = shape.apply(self.spec, Split::None).try_generate()?;
        let all_steps = self.steps(shape);
        let mut steps = PROBED_STEPS.min(all_steps);
        let from_memory = self.share_from_memory(shape);
        let (recording, alone) = loop {
            let recording = self.record(&program, shape, steps)?;
            let alone = recording.time(1, from_memory);
            // A much unrolled loop needs more K tiles to repeat.
            if loop_share(&alone).is_some() || steps >= all_steps.min(4 * PROBED_STEPS) {
                break (recording, alone);
            }
            steps = (2 * steps).min(all_steps);
        };
        let mut paces = BTreeMap::from([(1, self.pace(shape, steps, &alone))]);
        let mut pace = |resident| {
            let time = || self.pace(shape, steps, &recording.time(resident, from_memory));
            *paces.entry(resident).or_insert_with(time)
        };
        Ok(self.estimates(shape, recording.occupancy(), &mut pace))
    }

    fn record(&self, program: &Program, shape: &Shape, steps: u32) -> Result<Recording, Error> {
        let GemmProblem { m, n, k, beta, .. } = *self.problem;
        let [rows, columns, depth] = shape.tile;
        let problem = GemmProblem::new(
            m.min(rows + m % ALIGNMENT),
            n.min(columns + n % ALIGNMENT),
            k - (self.steps(shape) - steps) * depth,
        );
        let mut memory = Memory::new();
        let packed = pack(program, &problem.with_beta(beta), &mut memory)?;
        let mut record = || -> Result<_, TimingError> {
            let kernel = Kernel::new(program)?;
            Launch::new(&kernel, packed.grid, &packed.kernarg).record(&mut memory, [0; 3])
        };
        let (tile, waves) = (shape.tile.into(), shape.waves);
        record().map_err(|source| Error::Timing { tile, waves, source: source.into() })
    }

    fn pace(&self, shape: &Shape, steps: u32, timing: &Timing) -> Pace {
        let (cycles, steps) = (timing.cycles as f64, f64::from(steps));
        let at_peak = self.peak_cycles(shape) * f64::from(timing.workgroups);
        // Without a loop to go by, all the time counts as that of the K tiles.
        let per_step = loop_share(timing).map_or(cycles / steps, |busy| at_peak / busy);
        let per_step = per_step.min(cycles / steps);
        Pace { fixed: cycles - steps * per_step, per_step }
    }
}

/// The main loop's share of the peak rate, if it is the loop over K.
fn loop_share(timing: &Timing) -> Option<f64> {
    timing.main_loop.as_ref().map(|main| main.mfma_busy).filter(|&busy| busy > 0.0)
}
