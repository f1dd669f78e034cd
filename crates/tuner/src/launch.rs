//! A built-in kernel in the timing model, on buffers that hold nothing.

use isa::{ArgValue, ArgValues, Program, ScratchPolicy};
use kernels::{Data, Problem, Spec};
use wavesim::{
    Buffer, Kernel, Launch, Memory,
    timing::{Sample, TimingError},
};

use crate::Error;

/// A kernel that has been decoded for the timing model.
#[derive(Debug)]
pub struct Simulated<'a> {
    code: Kernel,
    spec: &'a Spec,
}

impl<'a> Simulated<'a> {
    /// Decodes `program`, which is the kernel of `spec`.
    pub fn new(program: &Program, spec: &'a Spec) -> Result<Self, Error> {
        Ok(Self { code: Kernel::new(program).map_err(TimingError::from)?, spec })
    }

    /// Samples its launch on `problem`, on the product that the spec names. Memory is sparse, so the
    /// problem may be of any size.
    pub fn sample(&self, problem: &Problem) -> Result<Sample, Error> {
        let Self { code, spec } = self;
        let trial = spec.trial(problem, Data::Unset, 0)?;
        let description = code.program().kernel.as_ref().expect("the simulator has accepted it");
        let rule = description.launch.as_ref();
        let rule = rule.ok_or_else(|| isa::LaunchError::NoRule(description.name.clone()))?;
        let is_declared =
            |name: &str| rule.parameters.iter().any(|parameter| parameter.name == name);
        let scalars = trial.scalars.iter().filter(|(name, _)| is_declared(name));
        let mut values = scalars.fold(ArgValues::new(), |all, (name, value)| all.with(name, value));

        let mut memory = Memory::new();
        let mut allocate = |buffer: Buffer| {
            let too_large =
                |_| kernels::Error::unsupported("the problem is larger than any memory");
            memory.allocate(buffer).map(ArgValue::Pointer).map_err(too_large)
        };
        let output = &trial.output;
        let stored = allocate(Buffer::new(&output.name, output.layout.bytes()))?;
        values.set(&output.name, stored);
        for input in trial.inputs.iter().filter(|input| is_declared(&input.name)) {
            let own = Buffer::new(&input.name, input.layout.bytes()).read_only();
            let is_in_place = output.shares.as_ref() == Some(&input.name);
            values.set(&input.name, if is_in_place { stored } else { allocate(own)? });
        }
        for size in rule.workspace_sizes(&values)? {
            let buffer = Buffer::new(&size.parameter, size.bytes);
            let is_zeroed = size.policy == ScratchPolicy::ZeroedBeforeAndAfter;
            values
                .set(&size.parameter, allocate(if is_zeroed { buffer } else { buffer.scratch() })?);
        }
        let packed = description.pack(&values)?;
        if packed.grid.contains(&0) {
            let message = "the problem is empty, so there is nothing to time";
            return Err(kernels::Error::unsupported(message).into());
        }
        let launch = Launch::new(code, packed.grid, &packed.kernarg).workgroup(packed.workgroup);
        Ok(launch.bulk_data(false).gpu(spec.target().product()).sample(&mut memory)?)
    }
}
