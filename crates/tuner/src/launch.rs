//! A built-in kernel in the timing model, on buffers that hold nothing but its tables.

use isa::{ArgValue, ArgValues, Program, ScratchPolicy};
use kernels::{Data, Problem, Spec, Trial};
use wavesim::{
    Buffer, Kernel, Launch, Memory,
    timing::{Gpu, LaunchTime, Sample, Timing, TimingError},
};

use crate::Error;

/// A kernel that has been decoded for the timing model.
#[derive(Debug)]
pub struct Simulated<'a> {
    code: Kernel,
    spec: &'a Spec,
}

/// A sample of each launch that a problem takes. Their times and traffic add up; all else that is
/// reported is the last one's.
#[derive(Clone, Debug)]
pub struct Samples {
    earlier: Vec<Sample>,
    pub(crate) last: Sample,
}

impl Samples {
    /// How long the problem takes on `gpu`.
    pub fn time(&self, gpu: &Gpu) -> LaunchTime {
        self.with_earlier(gpu.time(&self.last.workload(gpu)), gpu)
    }

    /// That, with one compute unit in detail.
    pub fn timing(&self, gpu: &Gpu) -> Timing {
        let mut timing = self.last.timing(gpu);
        timing.launch = timing.launch.map(|last| self.with_earlier(last, gpu));
        timing
    }

    fn with_earlier(&self, mut all: LaunchTime, gpu: &Gpu) -> LaunchTime {
        for one in self.earlier.iter().map(|sample| gpu.time(&sample.workload(gpu))) {
            all.microseconds += one.microseconds;
            all.overhead_microseconds += one.overhead_microseconds;
            all.compute_microseconds += one.compute_microseconds;
            all.memory_microseconds += one.memory_microseconds;
            all.traffic.read += one.traffic.read;
            all.traffic.l2_misses += one.traffic.l2_misses;
            all.traffic.from_memory += one.traffic.from_memory;
            all.traffic.written += one.traffic.written;
        }
        all
    }
}

impl<'a> Simulated<'a> {
    /// Decodes `program`, which is the kernel of `spec`.
    pub fn new(program: &Program, spec: &'a Spec) -> Result<Self, Error> {
        Ok(Self { code: Kernel::new(program).map_err(TimingError::from)?, spec })
    }

    /// Samples one launch that does all of `problem`, on the product that the spec names. Memory is
    /// sparse, so the problem may be of any size.
    pub fn sample(&self, problem: &Problem) -> Result<Sample, Error> {
        self.sample_launch(&self.spec.trial(problem, Data::Unset, 0)?, &ArgValues::new())
    }

    /// Likewise each of the launches that `problem` is best done in.
    pub fn samples(&self, problem: &Problem) -> Result<Samples, Error> {
        let trial = self.spec.trial(problem, Data::Unset, 0)?;
        let samples = trial.launches.iter().map(|own| self.sample_launch(&trial, own));
        let mut earlier = samples.collect::<Result<Vec<_>, _>>()?;
        Ok(Samples { last: earlier.pop().expect("a trial takes a launch"), earlier })
    }

    /// The launch of `trial` that has these values of its `own`.
    fn sample_launch(&self, trial: &Trial, own: &ArgValues) -> Result<Sample, Error> {
        let Self { code, spec } = self;
        let description = code.program().kernel.as_ref().expect("the simulator has accepted it");
        let rule = description.launch.as_ref();
        let rule = rule.ok_or_else(|| isa::LaunchError::NoRule(description.name.clone()))?;
        let is_declared =
            |name: &str| rule.parameters.iter().any(|parameter| parameter.name == name);
        let scalars = trial.scalars.iter().chain(own.iter()).filter(|(name, _)| is_declared(name));
        let mut values = scalars.fold(ArgValues::new(), |all, (name, value)| all.with(name, value));

        let mut memory = Memory::new();
        let too_large = |_| kernels::Error::unsupported("the problem is larger than any memory");
        let is_in_place =
            |name: &String| trial.outputs().any(|output| output.shares.as_ref() == Some(name));
        for output in trial.outputs() {
            let buffer = Buffer::new(&output.name, output.layout.bytes());
            let address = ArgValue::Pointer(memory.allocate(buffer).map_err(too_large)?);
            let names = output.shares.iter().filter(|name| is_declared(name));
            names.chain([&output.name]).for_each(|name| values.set(name, address));
        }
        for input in &trial.inputs {
            if is_declared(&input.name) && !is_in_place(&input.name) {
                let buffer = Buffer::new(&input.name, input.layout.bytes()).read_only();
                let address = memory.allocate(buffer).map_err(too_large)?;
                values.set(&input.name, ArgValue::Pointer(address));
                input
                    .write_lines(|offset, bytes| memory.write(address + offset, bytes))
                    .map_err(too_large)?;
            }
        }
        for size in rule.workspace_sizes(&values)? {
            let buffer = Buffer::new(&size.parameter, size.bytes);
            let is_zeroed = size.policy == ScratchPolicy::ZeroedBeforeAndAfter;
            let buffer = if is_zeroed { buffer } else { buffer.scratch() };
            let address = memory.allocate(buffer).map_err(too_large)?;
            values.set(&size.parameter, ArgValue::Pointer(address));
            for primed in trial.primed.iter().filter(|primed| primed.workspace == size.policy) {
                primed.write(|at, bytes| memory.write(address + at, bytes)).map_err(too_large)?;
            }
        }
        let packed = description.pack(&values)?;
        if packed.grid.contains(&0) {
            let message = "the problem is empty, so there is nothing to time";
            return Err(kernels::Error::unsupported(message).into());
        }
        let launch = Launch::new(code, packed.grid, &packed.kernarg).workgroup(packed.workgroup);
        Ok(launch.gpu(spec.target().product()).sample_with(&mut memory, trial.is_uneven)?)
    }
}
