//! Follows the program counter through scalar arithmetic to the jump that uses it.
//!
//! From `s_getpc_b64`, the code is run on the few registers whose values are known, for as long as
//! its path is known too. In this example `s[4:5]` holds 4 and then 20, and the jump leads to byte 20:
//!
//! ```text
//! s_getpc_b64 s[4:5]
//! s_add_u32 s4, s4, 16
//! s_addc_u32 s5, s5, 0
//! s_setpc_b64 s[4:5]
//! ```

use gpu_arch::{ImplicitRegisters, OpcodeClass, OpcodeFlags};
use isa::{Instruction, Operand, Program, Register, RegisterKind};
use smallvec::SmallVec;

use crate::CodeLayout;

/// The most instructions between reading the program counter and jumping.
const MAX_STEPS: usize = 64;
/// The most records between reading the program counter and adding a symbol's distance to it.
pub(crate) const MAX_STEPS_TO_SYMBOL: usize = 8;

/// Where the code is taken to be loaded, so that a backward distance borrows as it really would.
const BASE: u64 = 1 << 32;

/// A branch or a jump by its position, and the offset that it leads to.
pub(crate) struct Jump {
    pub(crate) from: usize,
    pub(crate) to: u64,
}

pub(crate) fn reads_pc(instruction: &Instruction) -> bool {
    instruction
        .opcode()
        .is_some_and(|opcode| matches!(opcode.mnemonic(), "s_getpc_b64" | "s_get_pc_i64"))
}

/// Whether it reads the program counter, or adds to it.
pub(crate) fn starts_from_pc(instruction: &Instruction) -> bool {
    reads_pc(instruction)
        || instruction.opcode().is_some_and(|opcode| opcode.mnemonic() == "s_add_pc_i64")
}

/// The scalar registers whose values are known.
#[derive(Default)]
struct Known {
    dwords: SmallVec<[(Register, u32); 8]>,
    scc: Option<bool>,
}

impl Known {
    fn get(&self, operand: Operand) -> Option<u64> {
        let Some(register) = operand.register() else {
            return operand.int().map(|value| value as u64);
        };
        (0..register.count().min(2)).try_fold(0, |value, index| {
            let (_, dword) =
                self.dwords.iter().find(|(known, _)| *known == register.part(index, 1))?;
            Some(value | u64::from(*dword) << (32 * index))
        })
    }

    fn set(&mut self, register: Register, value: Option<u64>) {
        self.dwords.retain(|(known, _)| !known.overlaps(register));
        if let Some(value) = value.filter(|_| register.kind() != RegisterKind::Vector) {
            let dword = |index| (register.part(index, 1), (value >> (32 * index)) as u32);
            self.dwords.extend((0..register.count().min(2)).map(dword));
        }
    }

    /// The result of an instruction and its SCC, if it is one that addresses are computed with.
    /// `next` is the address after it.
    fn result(&self, instruction: &Instruction, next: u64) -> Option<(u64, Option<bool>)> {
        let wide = |index: usize| self.get(*instruction.srcs().get(index)?);
        let dword = |index| wide(index).map(|value| u64::from(value as u32));
        let carry = || self.scc.map(u64::from);
        let with_carry = |value: u64| (value, Some(value >> 32 != 0));
        Some(match instruction.opcode()?.mnemonic() {
            _ if reads_pc(instruction) => (next, None),
            "s_mov_b32" | "s_mov_b64" => (wide(0)?, None),
            "s_sext_i32_i16" => (dword(0)? as i16 as u64, None),
            "s_abs_i32" => ((dword(0)? as i32).unsigned_abs().into(), None),
            "s_add_i32" | "s_add_co_i32" | "s_add_nc_u64" => {
                (wide(0)?.wrapping_add(wide(1)?), None)
            }
            "s_sub_i32" | "s_sub_co_i32" | "s_sub_nc_u64" => {
                (wide(0)?.wrapping_sub(wide(1)?), None)
            }
            "s_add_u32" | "s_add_co_u32" => with_carry(dword(0)? + dword(1)?),
            "s_addc_u32" | "s_add_co_ci_u32" => with_carry(dword(0)? + dword(1)? + carry()?),
            "s_sub_u32" | "s_sub_co_u32" => with_carry(dword(0)?.wrapping_sub(dword(1)?)),
            "s_subb_u32" | "s_sub_co_ci_u32" => {
                with_carry(dword(0)?.wrapping_sub(dword(1)? + carry()?))
            }
            "s_cmp_ge_i32" => (0, Some(dword(0)? as i32 >= dword(1)? as i32)),
            "s_cmp_lt_i32" => (0, Some((dword(0)? as i32) < dword(1)? as i32)),
            _ => return None,
        })
    }
}

/// The jump that uses the program counter read at `start`. `code` gives the instruction at a
/// position, with numbers for its symbols.
pub(crate) fn follow<'p>(
    program: &Program,
    layout: &CodeLayout,
    code: &dyn Fn(usize) -> Option<&'p Instruction>,
    start: usize,
) -> Option<Jump> {
    let (mut known, mut position) = (Known::default(), start);
    for _ in 0..MAX_STEPS {
        let (instruction, from) = (code(position)?, position);
        position += 1;
        let Some(opcode) = instruction.opcode() else { continue };
        let next = layout.offset(position);
        if opcode.is(OpcodeFlags::END) {
            return None;
        } else if opcode.class() != OpcodeClass::Branch {
            let result = known.result(instruction, BASE + next);
            for register in instruction.dsts().iter().filter_map(|dst| dst.register()) {
                known.set(register, result.map(|(value, _)| value));
            }
            if opcode.implicit_writes().contains(ImplicitRegisters::SCC) {
                known.scc = result.and_then(|(_, scc)| scc);
            }
            continue;
        }
        let target = *instruction.srcs().last()?;
        let is_taken = match opcode.mnemonic() {
            "s_setpc_b64" | "s_set_pc_i64" | "s_swappc_b64" | "s_swap_pc_i64" => {
                return Some(Jump { from, to: known.get(target)?.wrapping_sub(BASE) });
            }
            "s_add_pc_i64" => {
                return Some(Jump { from, to: next.wrapping_add(known.get(target)?) });
            }
            "s_cbranch_scc0" => !known.scc?,
            "s_cbranch_scc1" => known.scc?,
            _ => return None,
        };
        if is_taken {
            // Code that tests a distance's sign skips only a few instructions.
            position = match target.label() {
                Some(label) => (position..position + MAX_STEPS).find(|&ahead| {
                    code(ahead).and_then(Instruction::defined_label) == Some(label)
                })?,
                None => layout.position(
                    program,
                    next.wrapping_add_signed(4 * i64::from(target.int()? as i16)),
                )?,
            };
        }
    }
    None
}
