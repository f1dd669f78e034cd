//! Buffer descriptors, and the bounds-checked accesses through them.

use gpu_arch::{Modifier, RegisterFile};
use isa::{Dependency, Instruction, Operand, Register, VirtualRegister, operands};

use super::{
    BufferAccess, Cache, Context, Width,
    access::{Piece, vector_memory_mnemonics},
};
use crate::Error;

vector_memory_mnemonics!("buffer");

impl Context {
    /// A new descriptor of the `bytes` bytes (an SGPR or a constant) at the address in `base`.
    pub fn buffer_descriptor(
        &mut self,
        base: VirtualRegister,
        bytes: impl Into<Operand>,
    ) -> VirtualRegister {
        let descriptor = self.named_register("buffer descriptor", RegisterFile::Scalar, 4);
        self.write_buffer_descriptor(descriptor, base, bytes.into());
        descriptor
    }

    pub(crate) fn write_buffer_descriptor(
        &mut self,
        descriptor: VirtualRegister,
        base: VirtualRegister,
        bytes: Operand,
    ) {
        self.write_buffer_base(descriptor, base, descriptor.part(1, 1));
        self.set_buffer_bytes(descriptor, bytes);
        self.copy(descriptor.part(3, 1), self.processor().buffer_descriptor().raw_last_word);
    }

    /// Points a descriptor at the address in `base`, keeping its byte count.
    pub fn set_buffer_base(&mut self, descriptor: VirtualRegister, base: VirtualRegister) {
        let second = descriptor.part(1, 1);
        if self.count_bits_beside_base() == 0 {
            return self.write_buffer_base(descriptor, base, second);
        }
        let high = self.register(RegisterFile::Scalar, 1);
        self.write_buffer_base(descriptor, base, high);
        self.op("s_and_b32", &operands![second, second, !self.base_mask()]);
        self.op("s_or_b32", &operands![second, second, high]);
    }

    /// Sets a descriptor's byte count to an SGPR or a constant.
    pub fn set_buffer_bytes(&mut self, descriptor: VirtualRegister, bytes: impl Into<Operand>) {
        let (bytes, second, third) = (bytes.into(), descriptor.part(1, 1), descriptor.part(2, 1));
        let low_bits = self.count_bits_beside_base();
        if low_bits == 0 {
            return self.copy(third, bytes);
        }
        let low = self.register(RegisterFile::Scalar, 1);
        self.op("s_lshl_b32", &operands![low, bytes, 32 - low_bits]);
        self.op("s_lshr_b32", &operands![third, bytes, low_bits]);
        self.op("s_and_b32", &operands![second, second, self.base_mask()]);
        self.op("s_or_b32", &operands![second, second, low]);
    }

    /// If SCC is set, a descriptor's byte count becomes `size` or stays. Otherwise it becomes what
    /// `last` holds, which is then cleared, or zero. Either of those needs a count that has
    /// [a dword to itself](Self::has_whole_buffer_sizes).
    pub(crate) fn resize_buffer(
        &mut self,
        descriptor: VirtualRegister,
        size: Option<Operand>,
        last: Option<VirtualRegister>,
    ) {
        let (second, third) = (descriptor.part(1, 1), descriptor.part(2, 1));
        let otherwise = last.map_or(0.into(), Operand::from);
        self.op("s_cselect_b32", &operands![third, size.unwrap_or(third.into()), otherwise]);
        if let Some(last) = last {
            self.op("s_cselect_b32", &operands![last, last, 0]);
        }
        if self.count_bits_beside_base() > 0 {
            let kept = self.register(RegisterFile::Scalar, 1);
            self.op("s_cselect_b32", &operands![kept, -1, self.base_mask()]);
            self.op("s_and_b32", &operands![second, second, kept]);
        }
    }

    /// Moves a descriptor's base by `bytes`: an unsigned SGPR, a signed pair or a constant.
    pub fn advance_buffer(&mut self, descriptor: VirtualRegister, bytes: impl Into<Operand>) {
        let (bytes, first, second) = (bytes.into(), descriptor.part(0, 1), descriptor.part(1, 1));
        let (low, high) = match (bytes.int(), bytes.virtual_register()) {
            (Some(bytes), _) => ((bytes as i32).into(), (bytes >> 32).into()),
            (_, Some(pair)) if pair.count() == 2 => {
                (pair.part(0, 1).into(), pair.part(1, 1).into())
            }
            _ => (bytes, Operand::from(0)),
        };
        self.protected(Dependency::Scc, |ctx| {
            ctx.op("s_add_u32", &operands![first, first, low]);
            ctx.op("s_addc_u32", &operands![second, second, high]);
        });
    }

    /// Takes `bytes` (an SGPR or a constant) off a descriptor's byte count, stopping at zero.
    pub fn shrink_buffer(&mut self, descriptor: VirtualRegister, bytes: impl Into<Operand>) {
        let (bytes, third) = (bytes.into(), descriptor.part(2, 1));
        let low_bits = self.count_bits_beside_base();
        let mut count = third;
        if low_bits > 0 {
            count = self.register(RegisterFile::Scalar, 1);
            self.op("s_lshr_b32", &operands![count, descriptor.part(1, 1), 32 - low_bits]);
            self.op("s_lshl_b32", &operands![third, third, low_bits]);
            self.op("s_or_b32", &operands![count, count, third]);
        }
        self.protected(Dependency::Scc, |ctx| {
            ctx.op("s_sub_u32", &operands![count, count, bytes]);
            ctx.op("s_cselect_b32", &operands![count, 0, count]);
        });
        if low_bits > 0 {
            self.set_buffer_bytes(descriptor, count);
        }
    }

    /// Loads `width` into `dst`. Each dword past the buffer's end reads as zero.
    pub fn buffer_load(&mut self, dst: VirtualRegister, width: impl Into<Width>, at: BufferAccess) {
        self.for_each_loaded_piece(dst, width.into(), |ctx, piece, dst, offset| {
            let at = at.offset(at.offset.wrapping_add(offset));
            ctx.buffer_instruction(LOADS[piece as usize], Some(dst), at, |load| load);
        });
    }

    /// Stores `width` from `src`. Each dword past the buffer's end is dropped.
    pub fn buffer_store(
        &mut self,
        src: VirtualRegister,
        width: impl Into<Width>,
        at: BufferAccess,
    ) {
        self.for_each_piece(src, width.into(), |ctx, piece, src, offset| {
            let at = at.offset(at.offset.wrapping_add(offset));
            ctx.buffer_instruction(STORES[piece as usize], Some(src), at, |store| store);
        });
    }

    /// Adds the VGPR `value` to a 32-bit integer, and puts the old integer in `dst`. Its scope is
    /// the agent unless `at` asks for the system.
    pub fn buffer_atomic_add(
        &mut self,
        dst: VirtualRegister,
        value: impl Into<Operand>,
        at: BufferAccess,
    ) {
        self.copy(dst, value);
        let at = if at.cache == Cache::System { at } else { at.cache(Cache::Agent) };
        let returning = self.processor().cache_policies().returning;
        self.buffer_instruction("buffer_atomic_add", Some(dst), at, |atomic| {
            atomic.with_flag(returning)
        });
    }

    /// Sets M0 to `offset`, plus the SGPR `base` if there is one.
    pub fn set_m0(&mut self, base: impl Into<Option<VirtualRegister>>, offset: i32) {
        match base.into() {
            Some(base) if offset == 0 => self.copy(Register::M0, base),
            Some(base) => self.op("s_add_u32", &operands![Register::M0, base, offset]),
            None => self.copy(Register::M0, offset),
        }
    }

    /// Loads `bytes` for each lane straight into LDS, on gfx9: lane after lane, from M0 plus the
    /// constant offset of `at`. The writes stay within `region`, an [`Operand::lds`].
    pub fn buffer_load_to_lds(&mut self, bytes: u32, at: BufferAccess, region: Operand) {
        let processor = self.processor();
        let direct = processor.direct_to_lds().filter(|direct| !direct.per_lane_address);
        let widths = direct.map_or(&[][..], |direct| direct.widths);
        let Some(piece) = Piece::of(bytes.into()).filter(|_| widths.contains(&bytes)) else {
            return self.fail(Error::unsupported(format!(
                "{processor} cannot load {bytes} bytes from a buffer straight into LDS; its widths \
                 are {widths:?}"
            )));
        };
        let limit = self.target.limits().max_buffer_offset;
        if at.offset > limit {
            return self.fail(Error::internal(format!(
                "a load into LDS has offset {}; at most {limit} fits",
                at.offset
            )));
        }
        self.buffer_instruction(LOADS[piece as usize], None, at, |load| {
            load.with_flag(Modifier::Lds).with_extra_dst(region)
        });
    }

    fn buffer_instruction(
        &mut self,
        mnemonic: &str,
        data: Option<VirtualRegister>,
        mut at: BufferAccess,
        complete: impl FnOnce(Instruction) -> Instruction,
    ) {
        // The excess goes into the lane's offset, which every bounds check counts.
        let excess = at.offset & !self.target.limits().max_buffer_offset;
        if excess != 0 {
            let sum = self.register(RegisterFile::Vector, 1);
            match at.voffset {
                Some(voffset) => self.vector_add(sum, excess, voffset),
                None => self.copy(sum, excess),
            }
            at = at.voffset(sum).offset(at.offset - excess);
        }
        let has_null = self.processor().operand_rules().null_code.is_some();
        let no_soffset = if has_null { Operand::NULL } else { 0.into() };
        let operands = operands![
            data.map_or(Operand::OFF, Operand::from),
            at.voffset.map_or(Operand::OFF, Operand::from),
            at.descriptor,
            at.soffset.map_or(no_soffset, Operand::from),
        ];
        let mut instruction = self.instruction(mnemonic, &operands[usize::from(data.is_none())..]);
        if at.voffset.is_some() {
            instruction.set_modifier(Modifier::Offen, 1);
        }
        self.emit_vector_memory(complete(instruction), at.offset as i32, at.cache, at.memory);
    }

    /// Copies the address's low dword into the descriptor, and its high bits into `high`.
    fn write_buffer_base(
        &mut self,
        descriptor: VirtualRegister,
        base: VirtualRegister,
        high: VirtualRegister,
    ) {
        self.copy(descriptor.part(0, 1), base.part(0, 1));
        self.op("s_and_b32", &operands![high, base.part(1, 1), self.base_mask()]);
    }

    /// The bits of a descriptor's second dword that belong to the base.
    fn base_mask(&self) -> u32 {
        (1 << (self.processor().buffer_descriptor().base.bits - 32)) - 1
    }

    /// Whether a buffer's size has a dword of its descriptor to itself.
    pub(crate) fn has_whole_buffer_sizes(&self) -> bool {
        self.count_bits_beside_base() == 0
    }

    /// How many low bits of the byte count lie at the top of the second dword.
    fn count_bits_beside_base(&self) -> u32 {
        64 - self.processor().buffer_descriptor().num_records.shift
    }
}
