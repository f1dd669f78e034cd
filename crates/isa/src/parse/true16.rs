//! `op_sel` beside operands that name their own halves, as in `v_add_f16 v3.l, v2.h, s2 op_sel:[1,1,0]`.

use gpu_arch::{Encoding, Modifier, Opcode, RegisterFile};

use super::{Result, error::refuse};
use crate::{Half, Instruction, syntax::op_sel_entries};

/// Whether some operand of `opcode` can be half a register.
pub(super) fn has_halves(opcode: Opcode) -> bool {
    let mut fields = opcode.forms().iter().flat_map(|form| form.layout().operands());
    fields.any(|field| field.high_half.is_some())
}

/// Moves `op_sel` into the operands that it picks the halves of.
pub(super) fn apply(instruction: &mut Instruction, opcode: Opcode, op_sel: i32) -> Result<()> {
    let long = opcode
        .forms()
        .iter()
        .map(|form| form.layout())
        .find(|layout| layout.encoding == Encoding::E64);
    let entries = op_sel_entries(instruction);
    let keeps_op_sel = opcode.modifiers().contains(&Modifier::OpSel);
    for (position, operand) in instruction.operands_mut().iter_mut().enumerate() {
        let half = if op_sel >> entries[position] & 1 == 1 { Half::High } else { Half::Low };
        let field = long.and_then(|layout| layout.operands().get(position));
        let has_half = field.is_some_and(|field| field.high_half.is_some());
        match operand.half() {
            Some(named) if named != half => {
                refuse!(Operands, "`op_sel` picks the other half than `{operand}`; make them agree")
            }
            _ if keeps_op_sel => {}
            _ if has_half
                && (half == Half::High || operand.file() == Some(RegisterFile::Vector)) =>
            {
                *operand = operand.with_half(half);
            }
            _ if half == Half::High => {
                refuse!(
                    Operands,
                    "`op_sel` cannot pick half of operand {} of {opcode}",
                    position + 1
                )
            }
            _ => {}
        }
    }
    if keeps_op_sel {
        instruction.set_modifier(Modifier::OpSel, op_sel);
    }
    Ok(())
}
