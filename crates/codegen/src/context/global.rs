//! Global and scalar memory accesses, which have no bounds check.

use gpu_arch::RegisterFile;
use isa::{Instruction, Operand, VirtualRegister, operands};

use super::{Cache, Context, GlobalAccess, LdsAccess, Width, access::vector_memory_mnemonics};
use crate::Error;

vector_memory_mnemonics!("global");

impl Context {
    /// Loads `width` into `dst`.
    pub fn global_load(&mut self, dst: VirtualRegister, width: impl Into<Width>, at: GlobalAccess) {
        let [address, base] = self.global_address(at);
        self.for_each_loaded_piece(dst, width.into(), |ctx, piece, dst, offset| {
            let dst = if at.masked { Operand::from(dst).inout() } else { dst.into() };
            let load = ctx.instruction(LOADS[piece as usize], &[dst, address, base]);
            ctx.emit_global(load, at, offset);
        });
    }

    /// Stores `width` from `src`.
    pub fn global_store(
        &mut self,
        src: VirtualRegister,
        width: impl Into<Width>,
        at: GlobalAccess,
    ) {
        let [address, base] = self.global_address(at);
        self.for_each_piece(src, width.into(), |ctx, piece, src, offset| {
            let store = ctx.instruction(STORES[piece as usize], &operands![address, src, base]);
            ctx.emit_global(store, at, offset);
        });
    }

    /// Adds `value` to a 32-bit integer, and puts the old integer in the VGPR `dst`. Its scope is
    /// the agent unless `at` asks for the system.
    pub fn global_atomic_add(
        &mut self,
        dst: VirtualRegister,
        value: impl Into<Operand>,
        at: GlobalAccess,
    ) {
        let value = self.in_file(RegisterFile::Vector, value);
        let [address, base] = self.global_address(at);
        let dst = if at.masked { Operand::from(dst).inout() } else { dst.into() };
        let atomic = self.instruction("global_atomic_add", &operands![dst, address, value, base]);
        let at = if at.cache == Cache::System { at } else { at.cache(Cache::Agent) };
        self.emit_global(atomic.with_flag(self.processor().cache_policies().returning), at, 0);
    }

    /// Combines the VGPR `value` with memory by the atomic `mnemonic`, for the whole agent. It
    /// returns nothing.
    pub(crate) fn global_atomic(
        &mut self,
        mnemonic: &str,
        value: VirtualRegister,
        at: GlobalAccess,
    ) {
        let [address, base] = self.global_address(at);
        let atomic = self.instruction(mnemonic, &operands![address, value, base]);
        self.emit_global(atomic, at.cache(Cache::Agent), 0);
    }

    /// Loads `bytes` for each lane straight into LDS, on gfx1250.
    pub fn global_load_to_lds(&mut self, bytes: u32, from: GlobalAccess, to: &LdsAccess) {
        let mnemonic = match bytes {
            1 => "global_load_async_to_lds_b8",
            4 => "global_load_async_to_lds_b32",
            8 => "global_load_async_to_lds_b64",
            16 => "global_load_async_to_lds_b128",
            _ => {
                let message = format!("no load moves {bytes} bytes into LDS; use 1, 4, 8 or 16");
                return self.fail(Error::unsupported(message));
            }
        };
        // The instruction's one offset moves both addresses.
        let mut lds_address = to.address;
        let difference = to.offset.wrapping_sub(from.offset as u32);
        if difference != 0 {
            lds_address = self.register(RegisterFile::Vector, 1);
            self.vector_add(lds_address, difference, to.address);
        }
        let [address, base] = self.global_address(from);
        let load = self.instruction(mnemonic, &operands![lds_address, address, base]);
        let region = to.region.unwrap_or(Operand::lds(0, self.target.limits().lds_bytes));
        self.emit_global(load.with_extra_dst(region), from, 0);
    }

    /// Loads the SGPRs `dst` from `offset` bytes past the address in the pair `base`. The scalar
    /// cache does not see this kernel's stores, so the memory must not change while it runs.
    pub fn scalar_load(&mut self, dst: VirtualRegister, base: VirtualRegister, offset: u32) {
        let alignment =
            [4, 2, 1].into_iter().find(|&n| self.is_aligned(dst.into(), n)).unwrap_or(1);
        // Without a known place modulo 4, no piece may be wider than the known alignment.
        let widest = if alignment == 4 { 16 } else { alignment };
        for (first, dwords) in scalar_pieces(0, dst.count(), widest) {
            let load = self.scalar_load_instruction(
                dst.part(first, dwords).into(),
                base.into(),
                offset.saturating_add(4 * first),
            );
            self.emit(load);
        }
    }

    pub(super) fn scalar_load_instruction(
        &mut self,
        dst: Operand,
        base: Operand,
        offset: u32,
    ) -> Instruction {
        const MAX_OFFSET: u32 = (1 << 20) - 1;
        if offset > MAX_OFFSET || !offset.is_multiple_of(4) {
            self.fail(Error::internal(format!(
                "a scalar load has offset {offset}; use a multiple of 4 up to {MAX_OFFSET}"
            )));
        }
        let mnemonic = match dst.register_count() {
            1 => "s_load_dword",
            2 => "s_load_dwordx2",
            4 => "s_load_dwordx4",
            8 => "s_load_dwordx8",
            _ => "s_load_dwordx16",
        };
        let load = self.instruction(mnemonic, &operands![dst, base, offset]);
        load.with_extra_src(crate::schedule::CONSTANT_MEMORY)
    }

    /// The vector and the scalar address operand.
    fn global_address(&mut self, at: GlobalAccess) -> [Operand; 2] {
        match (at.base.file(), at.voffset) {
            (RegisterFile::Scalar, Some(voffset)) => operands![voffset, at.base],
            (RegisterFile::Scalar, None) => {
                operands![self.in_file(RegisterFile::Vector, 0), at.base]
            }
            (_, voffset) => {
                if voffset.is_some() {
                    self.fail(Error::internal("a global address in VGPRs takes no voffset"));
                }
                operands![at.base, Operand::OFF]
            }
        }
    }

    fn emit_global(&mut self, instruction: Instruction, at: GlobalAccess, piece_offset: u32) {
        let reach = self.target.limits().max_global_offset + 1;
        let offset = at.offset.saturating_add_unsigned(piece_offset);
        if !(-reach..reach).contains(&offset) {
            self.fail(Error::internal(format!(
                "a global access has offset {offset}; {} to {} fit",
                -reach,
                reach - 1
            )));
        }
        self.emit_vector_memory(instruction, offset, at.cache, at.memory);
    }
}

/// The first dword and size of each load that fills `count` SGPRs, the first of which has an index
/// that equals `first_index` modulo 4.
pub(super) fn scalar_pieces(
    first_index: u32,
    count: u32,
    widest: u32,
) -> impl Iterator<Item = (u32, u32)> {
    let mut done = 0;
    std::iter::from_fn(move || {
        let aligned = |dwords: u32| (first_index + done).is_multiple_of(dwords.min(4));
        let dwords =
            [16, 8, 4, 2, 1].into_iter().find(|&n| n <= widest.min(count - done) && aligned(n))?;
        done += dwords;
        Some((done - dwords, dwords))
    })
}
