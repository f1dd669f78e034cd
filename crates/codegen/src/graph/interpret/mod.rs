//! Runs a graph as it is written, to give any kernel a reference.

mod arguments;
mod memory;
mod number;
#[cfg(test)]
mod simplifier_tests;
mod tile;
mod workgroup;

pub use arguments::{Arguments, Buffer};
use gpu_arch::{Processor, Target};
use isa::{ArgType, ArgValue, ArgValues, LaunchError, Parameter, ScratchPolicy};
use memory::Memory;
pub use number::Number;
pub(crate) use number::apply;
use workgroup::Machine;

use super::Graph;

/// Why a graph could not be run on its arguments.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[non_exhaustive]
pub enum InterpretError {
    /// The arguments would be refused at launch.
    #[error(transparent)]
    Launch(#[from] LaunchError),
    /// A buffer was given for something else than a pointer.
    #[error("the kernel has no pointer called `{0}`")]
    NotAPointer(String),
    /// A tensor reaches past its buffer.
    #[error(
        "the kernel touches element {index} of `{buffer}`, which has {length}; check the tensor's \
         sizes and stride, or give a longer buffer"
    )]
    #[non_exhaustive]
    OutOfBounds {
        /// The pointer argument.
        buffer: String,
        /// The element.
        index: i64,
        /// The elements that there are.
        length: usize,
    },
    /// A pointer that was left out is used.
    #[error("the kernel uses a pointer that has no buffer; give one, or guard it with `only_if`")]
    NullPointer,
    /// An assertion does not hold.
    #[error("assertion failed: {0}")]
    Assertion(String),
    /// Right kernels may disagree on what to do next.
    #[error("{0} depends on unset memory or on how floats round, so the kernel has no one result")]
    Undetermined(&'static str),
    /// Scratch memory that must end as zeros does not.
    #[error("the kernel must leave its zeroed scratch memory zero, but element {0} is not")]
    ScratchNotZero(usize),
    /// The run is past a stated limit.
    #[error("{0}, which is the interpreter's limit; use a smaller problem")]
    Limit(String),
}

/// The buffers that a run of a graph leaves.
#[derive(Clone, Debug)]
pub struct Interpretation {
    buffers: Vec<Buffer>,
}

impl Interpretation {
    /// Every buffer that was given.
    pub fn buffers(&self) -> &[Buffer] {
        &self.buffers
    }

    /// The buffer of the pointer argument `name`.
    pub fn buffer(&self, name: &str) -> Option<&Buffer> {
        self.buffers.iter().find(|buffer| buffer.name == name)
    }
}

impl Graph {
    /// Runs the graph on the CPU, one workgroup after another. `target` decides only the number
    /// formats. Each result comes with the range that the kernel's rounding allows.
    ///
    /// That range widens only where the graph leaves the generator a choice:
    ///
    /// - A multiplication may fuse with an addition, and a matrix product with what is added to it.
    /// - Sums, scans and matrix products have no fixed order. Each term may add one unit in the
    ///   last place of the terms' total magnitude, unless all are whole numbers that fit.
    /// - Each instruction of an approximate function may be off by one unit in the last place, and
    ///   `exp` by two. Subnormal numbers may be flushed.
    /// - The matrix unit drops the low 13 bits of an `xf32`, and may drop 16-bit subnormals on
    ///   gfx908 and gfx90a.
    ///
    /// A tensor that reaches past its buffer is an error, and so is an assertion that fails.
    pub fn interpret(
        &self,
        target: impl Into<Target>,
        arguments: &Arguments,
    ) -> Result<Interpretation, InterpretError> {
        let processor = target.into().processor();
        let buffers = arguments.buffers(processor, |name| self.pointee(name))?;
        let mut values = arguments.scalars().clone();
        for (index, buffer) in buffers.iter().enumerate() {
            values.set(&buffer.name, ArgValue::Pointer(Memory::address(index) as u64));
        }
        let (given, grid) = (buffers.len(), self.launch_rule().grid_size(&values)?);
        let parameters = bind(&self.parameters, &values)?;
        let mut machine = Machine::new(self, processor, parameters, Memory::new(buffers));
        for (&(policy, bytes), &ty) in self.scratch.iter().zip(&self.scratch_types) {
            let bytes = machine.integer(bytes, "the size of scratch memory")?;
            machine.memory.buffers.push(scratch(policy, ty, bytes, processor)?);
        }
        machine.run_grid(grid)?;

        let mut buffers = machine.memory.buffers;
        for (buffer, (policy, _)) in buffers.split_off(given).iter().zip(&self.scratch) {
            let dirty = buffer.elements.iter().position(|element| element.value() != 0.0);
            if let (ScratchPolicy::ZeroedBeforeAndAfter, Some(index)) = (policy, dirty) {
                return Err(InterpretError::ScratchNotZero(index));
            }
        }
        Ok(Interpretation { buffers })
    }
}

/// The value of each parameter, given or by default.
fn bind(parameters: &[Parameter], values: &ArgValues) -> Result<Vec<Number>, LaunchError> {
    let mut bound: Vec<Number> = Vec::new();
    for Parameter { name, ty, default, .. } in parameters {
        let earlier = |name: &str| {
            let known = parameters.iter().zip(&bound).find(|known| known.0.name == name);
            known.and_then(|(_, number)| number.as_integer()).map(i128::from)
        };
        let float = |value| Number::exactly(number::round(value, *ty == ArgType::F32));
        let is_float = matches!(ty, ArgType::F32 | ArgType::F64);
        let number = match (values.get(name), default) {
            (Some(ArgValue::Float(value)), _) => float(value),
            (Some(ArgValue::Int(value)), _) if is_float => float(value as f64),
            (Some(ArgValue::Int(value)), _) => Number::Integer(value as i64),
            (Some(ArgValue::Pointer(address)), _) => Number::Integer(address as i64),
            (_, Some(default)) => match (default.evaluate(&earlier)?, ty) {
                (bits, ArgType::F32) => float(f32::from_bits(bits as u32).into()),
                (bits, ArgType::F64) => float(f64::from_bits(bits as u64)),
                (value, _) => Number::Integer(value as i64),
            },
            (_, None) => return Err(LaunchError::Missing(name.clone())),
        };
        bound.push(number);
    }
    Ok(bound)
}

fn scratch(
    policy: ScratchPolicy,
    data_type: gpu_arch::DataType,
    bytes: i64,
    processor: Processor,
) -> Result<Buffer, InterpretError> {
    let name = "scratch".to_owned();
    let length = bytes.max(0) as u64 / u64::from(data_type.bits().div_ceil(8));
    let start = match policy {
        ScratchPolicy::ZeroedBeforeAndAfter => Number::decode(0, data_type, processor),
        _ => Number::Undetermined,
    };
    let elements = vec![start; arguments::checked_length(&name, length)?];
    Ok(Buffer { name, data_type, initial: Vec::new(), elements, stores: 0, processor })
}
