//! LDS blocks, reads and writes.

use gpu_arch::{Modifier, RegisterFile, TransposingRead};
use isa::{VirtualRegister, operands};
use regalloc::LdsAllocation;

use super::{Context, LdsAccess, Width, access::Mnemonics};
use crate::Result;

const READS: Mnemonics = [
    "ds_read_u8",
    "ds_read_i8",
    "ds_read_u16",
    "ds_read_i16",
    "ds_read_u8_d16",
    "ds_read_u8_d16_hi",
    "ds_read_u16_d16",
    "ds_read_u16_d16_hi",
    "ds_read_b32",
    "ds_read_b64",
    "ds_read_b96",
    "ds_read_b128",
];

const WRITES: Mnemonics = [
    "ds_write_b8",
    "ds_write_b8",
    "ds_write_b16",
    "ds_write_b16",
    "ds_write_b8",
    "ds_write_b8_d16_hi",
    "ds_write_b16",
    "ds_write_b16_d16_hi",
    "ds_write_b32",
    "ds_write_b64",
    "ds_write_b96",
    "ds_write_b128",
];

const MAX_OFFSET: u32 = u16::MAX as u32;

impl Context {
    /// Takes `bytes` of LDS, a multiple of `alignment`. The kernel declares the peak.
    pub fn allocate_lds(&mut self, bytes: u32, alignment: u32) -> Result<LdsAllocation> {
        Ok(self.lds.allocate(bytes, alignment)?)
    }

    /// Lets later allocations reuse a block. Its last readers need a barrier before the next writer.
    pub fn free_lds(&mut self, block: LdsAllocation) {
        self.lds.free(block);
    }

    /// Reads `width` into `dst`.
    pub fn lds_read(&mut self, dst: VirtualRegister, width: impl Into<Width>, at: &LdsAccess) {
        self.for_each_loaded_piece(dst, width.into(), |ctx, piece, dst, offset| {
            ctx.lds_instruction(READS[piece as usize], false, dst, at, offset);
        });
    }

    /// Reads into `dst` with one of the processor's transposing reads.
    pub fn lds_read_transposed(
        &mut self,
        dst: VirtualRegister,
        read: &TransposingRead,
        at: &LdsAccess,
    ) {
        self.for_each_piece(dst, read.bytes.into(), |ctx, _, dst, offset| {
            ctx.lds_instruction(read.mnemonic, false, dst, at, offset);
        });
    }

    /// Writes `width` from `src`.
    pub fn lds_write(&mut self, src: VirtualRegister, width: impl Into<Width>, at: &LdsAccess) {
        self.for_each_piece(src, width.into(), |ctx, piece, src, offset| {
            ctx.lds_instruction(WRITES[piece as usize], true, src, at, offset);
        });
    }

    fn lds_instruction(
        &mut self,
        mnemonic: &str,
        writes: bool,
        data: VirtualRegister,
        at: &LdsAccess,
        piece_offset: u32,
    ) {
        let offset = at.offset.wrapping_add(piece_offset);
        let mut address = at.address;
        if offset > MAX_OFFSET {
            address = self.register(RegisterFile::Vector, 1);
            self.vector_add(address, offset & !MAX_OFFSET, at.address);
        }
        let operands = if writes { operands![address, data] } else { operands![data, address] };
        let mut instruction = self.instruction(mnemonic, &operands);
        if offset & MAX_OFFSET != 0 {
            instruction.set_modifier(Modifier::Offset, (offset & MAX_OFFSET) as i32);
        }
        match at.region {
            Some(region) if writes => instruction.add_extra_dst(region),
            Some(region) => instruction.add_extra_src(region),
            None => {}
        }
        if let Some(pattern) = &at.pattern {
            instruction = instruction.with_modelled_addresses(pattern.clone(), offset);
        }
        self.emit(instruction);
    }
}
