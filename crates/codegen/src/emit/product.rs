//! Matrix instructions.

use std::rc::Rc;

use gpu_arch::{DataType, MatrixUnit, Modifier, RegisterFile};
use isa::{Instruction, Opcode, Operand, VirtualRegister};
use smallvec::SmallVec;

use super::Emitter;
use crate::{
    Error, Result,
    expr::ValueId,
    tile::{Kind, OpId, Order, Slot, Tiling},
};

/// A product that has begun.
pub(super) struct Multiplying {
    tiling: Tiling,
    slots: Vec<Slot>,
    opcode: Opcode,
    modifiers: SmallVec<[(Modifier, i32); 3]>,
    /// Each factor, and whether it is read from LDS.
    factors: SmallVec<[(ValueId, bool); 4]>,
    /// The registers of each tuple.
    sums: Rc<[VirtualRegister]>,
}

impl Emitter<'_> {
    pub(super) fn begin_product(&mut self, op: OpId, tiling: &Tiling) -> Result<Multiplying> {
        let (kernel, result, mnemonic) =
            (self.kernel, self.kernel[op].result(), tiling.instruction.mnemonic);
        let opcode = self
            .code
            .ctx
            .opcode(mnemonic)
            .ok_or_else(|| Error::internal(format!("no opcode `{mnemonic}`")))?;
        // Sums that vector arithmetic takes at once are best in VGPRs.
        let sums = match tiling.order == Order::Tuples
            && !kernel.target.processor().matrix_unit().accumulates_in_agprs
        {
            true => {
                self.allocate_in(RegisterFile::Vector, kernel.layout(result), kernel[result].ty)
            }
            false => self.storage_for(result),
        };
        self.bind_held(result, &sums);
        let factors = kernel[op].operands[1..].iter().filter_map(|factor| kernel.plain(factor));
        let factors = factors.map(|value| {
            (value, matches!(kernel[self.uses.definition(value)].kind, Kind::Read(_)))
        });
        let modifiers = format_modifiers(
            kernel.target.processor().matrix_unit(),
            tiling,
            kernel.factor_types(op),
        );
        Ok(Multiplying {
            tiling: *tiling,
            slots: tiling.slots(),
            opcode,
            modifiers,
            factors: factors.collect(),
            sums,
        })
    }

    pub(super) fn multiply(&mut self, op: OpId, state: &Multiplying, part: u32, tile: u32) {
        let (kernel, tiling, slot) = (self.kernel, &state.tiling, state.slots[part as usize]);
        let input = |position: usize| {
            let ((value, is_read), part) =
                (state.factors[position], tiling.fragment_at(position, slot));
            let whole = self.fragments.get(value, part, if is_read { tile } else { 0 });
            let dwords = whole.count() / tiling.depth;
            Operand::from(whole.part(slot.layer * dwords, dwords))
        };
        let (sum, sides) =
            (state.sums[tiling.tuple_at(slot) as usize], [tiling.first, 1 - tiling.first]);
        let mut operands = SmallVec::<[Operand; 6]>::from_slice(&[
            sum.into(),
            input(sides[0]),
            input(sides[1]),
            sum.into(),
        ]);
        if state.factors.len() > 2 {
            operands.extend(sides.map(|side| input(2 + side)));
        }
        if slot.step == 0 && slot.layer == 0 && kernel.is_zero(&kernel[op].operands[0]) {
            match kernel.target.processor().matrix_unit().constant_addend {
                true => operands[3] = 0.into(),
                false => self.code.ctx.fill(sum, 0),
            }
        }
        let mut instruction = Instruction::new(state.opcode, &operands);
        state.modifiers.iter().for_each(|&(key, value)| instruction.set_modifier(key, value));
        // Each of these has one bit of both scales' bytes.
        let selectors = [Modifier::OpSel, Modifier::OpSelHi].into_iter().enumerate();
        for (bit, key) in selectors.filter(|_| state.factors.len() > 2) {
            let [a, b] = sides.map(|side| tiling.scale_byte(side, slot) >> bit & 1);
            if a + b > 0 {
                instruction.set_modifier(key, (a + 2 * b) as i32);
            }
        }
        self.code.ctx.emit(instruction);
    }
}

/// What tells an instruction the types of its operands.
fn format_modifiers(
    unit: &MatrixUnit,
    tiling: &Tiling,
    types: [DataType; 2],
) -> SmallVec<[(Modifier, i32); 3]> {
    let formats =
        unit.format_modifiers.into_iter().zip([tiling.first, 1 - tiling.first]).filter_map(
            |(key, side)| {
                tiling
                    .instruction
                    .format_selector(types[side])
                    .filter(|&format| format > 0)
                    .map(|format| (key, format as i32))
            },
        );
    // These two bits say that A and B are signed.
    let signs = unit.sign_modifier.filter(|_| types[0] == DataType::I8).map(|key| (key, 0b11));
    formats.chain(signs).collect()
}
