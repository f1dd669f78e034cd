//! Limits on combinations of operands, each of which fits its own field.

use gpu_arch::{Generation, ImplicitRegisters, OpcodeFlags, OperandName, Processor};
use isa::{Instruction, Register};

use super::encode::Encoded;
use super::{Machine, Misfit};

/// A vector instruction, or a pair, can fetch only so many scalar values.
pub(super) fn check_constant_bus(
    machine: Machine,
    halves: &[&Instruction],
    encoded: &Encoded,
) -> Result<(), Misfit> {
    let Some(opcode) = halves[0].opcode().filter(|opcode| opcode.class().is_vector_alu()) else {
        return Ok(());
    };
    let is_gfx9 = machine.processor.generation() == Generation::Gfx9;
    let limit = if is_gfx9 || opcode.is(OpcodeFlags::WIDE_SHIFT) { 1 } else { 2 };
    let (mut seen, mut count) = ([None; 2], u32::from(encoded.literal.is_some()));
    let mut read = |register: Register| {
        if !register.is_vector() && register != Register::NULL && !seen.contains(&Some(register)) {
            seen = [Some(register), seen[0]];
            count += 1;
        }
    };
    for half in halves {
        let is_lane_select =
            |register: &Register| *register == Register::M0 && half.is(OpcodeFlags::WRITE_LANE);
        half.srcs()
            .iter()
            .filter_map(|operand| operand.register())
            .filter(|register| !is_lane_select(register))
            .for_each(&mut read);
        let implicit =
            half.opcode().map_or(ImplicitRegisters::NONE, |opcode| opcode.implicit_reads());
        // VOPD3 names the mask that VOPD takes from VCC.
        if implicit.contains(ImplicitRegisters::VCC)
            && !(half.is(OpcodeFlags::DUAL) && half.srcs().len() == 3)
        {
            read(Register::vcc(machine.wave_size));
        }
        if implicit.contains(ImplicitRegisters::M0) {
            read(Register::M0);
        }
    }
    if count <= limit { Ok(()) } else { Err(Misfit::ConstantBus(limit)) }
}

/// The halves of a pair must take each source from different VGPR banks, and write different ones.
pub(super) fn check_banks(
    machine: Machine,
    x: &Instruction,
    y: &Instruction,
    is_wide: bool,
) -> Result<(), Misfit> {
    let vgpr = |half: &Instruction, name| {
        let accumulator = || {
            half.dsts().first().copied().filter(|dst| name == OperandName::Src2 && dst.is_inout())
        };
        half.operand(name).or_else(accumulator)?.register().filter(|register| register.is_vector())
    };
    let conflicts = |name, banks: u32| {
        let (Some(a), Some(b)) = (vgpr(x, name), vgpr(y, name)) else { return false };
        if name == OperandName::Dst && is_wide {
            return a.overlaps(b);
        }
        let is_shared =
            name != OperandName::Dst && a == b && machine.processor == Processor::Gfx1250;
        !is_shared && a.indices().any(|a| b.indices().any(|b| a % banks == b % banks))
    };
    // The second of two moves reads through the port of source 2.
    let are_moves = !is_wide && x.srcs().len() == 1 && y.srcs().len() == 1;
    let sources = [
        (OperandName::Src0, 4),
        (OperandName::Src1, 4),
        (OperandName::Src2, if is_wide { 4 } else { 2 }),
    ];
    let has_conflict = conflicts(OperandName::Dst, 2)
        || !are_moves && sources.into_iter().any(|(name, banks)| conflicts(name, banks));
    if has_conflict { Err(Misfit::BankConflict) } else { Ok(()) }
}
