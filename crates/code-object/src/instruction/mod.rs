//! Single instructions, to machine code and back, by the forms in `gpu-arch`'s tables.

mod constant;
mod decode;
mod encode;
mod misfit;
mod register;
mod rules;

pub(crate) use decode::Decoder;
pub(crate) use encode::encode;
use gpu_arch::{Opcode, OpcodeClass, OperandField, Processor, ValueType};
pub use misfit::Misfit;

/// What decides how instructions are encoded.
#[derive(Clone, Copy)]
pub(crate) struct Machine {
    pub(crate) processor: Processor,
    pub(crate) wave_size: u32,
}

impl Machine {
    /// The registers that an operand spans.
    fn dwords(self, field: &OperandField, value_type: ValueType) -> u32 {
        if value_type == ValueType::LaneMask { self.wave_size / 32 } else { field.dwords.into() }
    }

    /// Whether the tables describe `opcode` at this wave size.
    fn supports(self, opcode: Opcode) -> bool {
        self.wave_size == self.processor.limits().wave_size || opcode.class() != OpcodeClass::Matrix
    }

    fn has_wide_literals(self) -> bool {
        self.processor == Processor::Gfx1250
    }
}
