//! Encodes a program's instructions, most of which repeat an earlier one but for their registers.

use gpu_arch::{Layout, Opcode, OpcodeClass, OperandField};
use isa::{Instruction, Operand, Value};

use super::{
    Machine,
    encode::{Encoded, encode},
    misfit::Refusal,
    rules,
};

/// More than the opcodes that an unrolled stretch of code alternates between.
const SLOTS: usize = 64;

/// An instruction that fitted the first form tried, as others of its shape then do.
struct Pattern<'p> {
    instruction: &'p Instruction,
    layout: &'static Layout,
    encoded: Encoded,
}

pub(crate) struct Encoder<'p> {
    machine: Machine,
    /// By the low bits of the opcode's index.
    patterns: [Option<Pattern<'p>>; SLOTS],
}

impl<'p> Encoder<'p> {
    pub(crate) fn new(machine: Machine) -> Self {
        Self { machine, patterns: [const { None }; SLOTS] }
    }

    /// Encodes the operation of `instruction`, which is `opcode`.
    pub(crate) fn encode(
        &mut self,
        opcode: Opcode,
        instruction: &'p Instruction,
    ) -> Result<Encoded, Refusal> {
        let slot = &mut self.patterns[opcode.index() % SLOTS];
        if let Some(encoded) =
            slot.as_ref().and_then(|known| known.adapt(self.machine, instruction))
        {
            return Ok(encoded);
        }
        let encoded = encode(self.machine, opcode, instruction)?;
        *slot = encoded.first_choice.map(|layout| Pattern { instruction, layout, encoded });
        Ok(encoded)
    }
}

impl Pattern<'_> {
    /// The code of `other`, if it differs only in the numbers of its vector registers.
    fn adapt(&self, machine: Machine, other: &Instruction) -> Option<Encoded> {
        let own = self.instruction;
        let is_alike = own.opcode() == other.opcode()
            && own.modifiers() == other.modifiers()
            && own.encoding() == other.encoding()
            && own.operands().len() == other.operands().len()
            && other.dual().is_none();
        let mut encoded = is_alike.then_some(self.encoded)?;
        for ((field, &old), &new) in
            self.layout.operands.iter().zip(own.operands()).zip(other.operands())
        {
            // Plus and minus zero are equal, but have different codes.
            if old != new || matches!(new.value(), Value::Float(_)) {
                encoded.replace(field.bits, renumbered(machine, field, old, new)?);
            }
        }
        if other.class() == Some(OpcodeClass::Matrix) {
            rules::check_accumulator(machine.processor, other).ok()?;
        }
        Some(encoded)
    }
}

/// The code of `new`, if it is vector registers that `field` holds whenever it holds `old`.
fn renumbered(machine: Machine, field: &OperandField, old: Operand, new: Operand) -> Option<u32> {
    let (from, to) = (old.register()?, new.register().filter(|to| to.is_vector())?);
    let fits = (from.kind(), from.count()) == (to.kind(), to.count())
        && !old.is_modified()
        && !new.is_modified()
        && field.high_half.is_none()
        && (to.base().is_multiple_of(2) || from.base() % 2 == 1 || to.count() == 1)
        && to.indices().end <= machine.processor.limits().registers(to.file()?);
    fits.then(|| super::register::vector_code(to))
}
