//! Moving values between registers of any files.

use gpu_arch::RegisterFile;
use isa::{Dependency, Operand, Value, VirtualRegister, operands};

use super::Context;
use crate::Error;

impl Context {
    /// Copies `src` to `dst`, which may lie in any files and overlap.
    ///
    /// A vector register copied to a scalar one gives its first active lane. A constant fills one
    /// register, or two as a 64-bit number.
    pub fn copy(&mut self, dst: impl Into<Operand>, src: impl Into<Operand>) {
        self.copy_operand(dst.into(), src.into());
    }

    #[inline(never)]
    fn copy_operand(&mut self, dst: Operand, src: Operand) {
        let count = dst.register_count();
        if let (Some(to), Some(from), 1) = (dst.virtual_register(), src.virtual_register(), count)
            && from.count() == 1
            && dst != src
        {
            return self.move_dword(to.into(), from.into());
        }
        let bits = match (src.value(), count) {
            (Value::Int(bits), 1 | 2) => bits as u64,
            (Value::Float(value), 1) => (value as f32).to_bits().into(),
            (Value::Float(value), 2) => value.to_bits(),
            _ if count > 0 && count == src.register_count() => {
                return self.copy_registers(dst, src);
            }
            _ => {
                let message = format!("cannot copy {src:?} to {dst:?}; their sizes must agree");
                return self.fail(Error::internal(message));
            }
        };
        if count == 2 && is_inline(bits as i64) && self.moves_pairs(dst) {
            return self.move_pair(dst, (bits as i64).into());
        }
        for dword in 0..count {
            self.move_dword(part(dst, dword, 1), ((bits >> (32 * dword)) as i32).into());
        }
    }

    /// Sets every register of `dst` to `bits`.
    pub fn fill(&mut self, dst: VirtualRegister, bits: u32) {
        let mut source = Operand::from(bits as i32);
        if dst.file() == RegisterFile::Accumulator && !is_inline((bits as i32).into()) {
            source = self.in_file(RegisterFile::Vector, source).into();
        }
        let mut done = 0;
        while done < dst.count() {
            let pair = dst.part(done, 2).into();
            if bits == 0 && done + 2 <= dst.count() && self.moves_pairs(pair) {
                self.move_pair(pair, source);
                done += 2;
            } else {
                self.move_dword(dst.part(done, 1).into(), source);
                done += 1;
            }
        }
    }

    /// Copies the scalar or constant `src` to the SGPRs `dst` if SCC is set.
    pub fn copy_if_scc(&mut self, dst: VirtualRegister, src: impl Into<Operand>) {
        let src = src.into();
        let mnemonic = if dst.count() == 2 { "s_cselect_b64" } else { "s_cselect_b32" };
        self.protected(Dependency::Scc, |ctx| ctx.op(mnemonic, &operands![dst, src, dst]));
    }

    /// Puts the low 16 bits of `low` and of `high` in the halves of `dst`, bit for bit.
    pub fn pack(&mut self, dst: VirtualRegister, low: VirtualRegister, high: VirtualRegister) {
        if dst.file() == RegisterFile::Scalar {
            let [low, high] = [low, high].map(|half| self.in_file(RegisterFile::Scalar, half));
            return self.op("s_pack_ll_b32_b16", &operands![dst, low, high]);
        }
        let [low, high] = [low, high].map(|half| self.in_file(RegisterFile::Vector, half));
        let in_place = dst.file() == RegisterFile::Vector;
        let packed = if in_place { dst } else { self.register(RegisterFile::Vector, 1) };
        // `v_pack_b32_f16` would treat the halves as floats, and could flush or quieten them.
        let selector = self.vop3_constant(0x0504_0100);
        self.op("v_perm_b32", &operands![packed, high, low, selector]);
        self.copy(dst, packed);
    }

    /// `src` itself if it is a virtual register of `file`, or else a copy there.
    pub fn in_file(&mut self, file: RegisterFile, src: impl Into<Operand>) -> VirtualRegister {
        let src = src.into();
        src.virtual_register().filter(|register| register.file() == file).unwrap_or_else(|| {
            let copy = self.register(file, src.register_count().max(1));
            self.copy(copy, src);
            copy
        })
    }

    /// `bits` as an operand of a three-source instruction, which on gfx9 takes no literal.
    pub(super) fn vop3_constant(&mut self, bits: u32) -> Operand {
        if self.processor().operand_rules().vop3_literals {
            bits.into()
        } else {
            self.in_file(RegisterFile::Scalar, bits).into()
        }
    }

    /// Whether the index of an operand's first register is sure to be a multiple of `alignment`.
    pub(super) fn is_aligned(&self, operand: Operand, alignment: u32) -> bool {
        match operand.value() {
            Value::Register(register) => register.base().is_multiple_of(alignment),
            Value::Virtual(part) => self.values.get(part.id() as usize).is_some_and(|value| {
                value.options.alignment().is_multiple_of(alignment)
                    && (value.options.phase() + part.offset()).is_multiple_of(alignment)
            }),
            _ => false,
        }
    }

    fn copy_registers(&mut self, dst: Operand, src: Operand) {
        let count = dst.register_count();
        if dst == src {
            return;
        }
        if count == 1 {
            return self.move_dword(part(dst, 0, 1), part(src, 0, 1));
        }
        if src.overlaps(dst)
            && (1..count).any(|shift| part(src, shift, 1).overlaps(part(dst, 0, 1)))
        {
            // Copying upwards within one tuple must start from its end.
            return (0..count)
                .rev()
                .for_each(|i| self.move_dword(part(dst, i, 1), part(src, i, 1)));
        }
        let file = |operand: Operand| operand.file().unwrap_or(RegisterFile::Scalar);
        let direct = file(src) == file(dst) || file(src) == RegisterFile::Scalar;
        let mut done = 0;
        while done < count {
            let (to, from) = (part(dst, done, 2), part(src, done, 2));
            if direct && done + 2 <= count && self.moves_pairs(to) && self.is_aligned(from, 2) {
                self.move_pair(to, from);
                done += 2;
            } else {
                self.move_dword(part(dst, done, 1), part(src, done, 1));
                done += 1;
            }
        }
    }

    fn moves_pairs(&mut self, dst: Operand) -> bool {
        self.is_aligned(dst, 2)
            && match dst.file() {
                Some(RegisterFile::Accumulator) => false,
                Some(RegisterFile::Vector) => self.opcode("v_mov_b64").is_some(),
                _ => true,
            }
    }

    fn move_pair(&mut self, dst: Operand, src: Operand) {
        let vector = dst.file() == Some(RegisterFile::Vector);
        self.op(if vector { "v_mov_b64" } else { "s_mov_b64" }, &[dst, src]);
    }

    fn move_dword(&mut self, dst: Operand, src: Operand) {
        use RegisterFile::{Accumulator, Scalar, Vector};
        let takes_sgprs = || self.processor().matrix_unit().agpr_writes_take_sgprs;
        let mnemonic = match (dst.file().unwrap_or(Scalar), src.file().unwrap_or(Scalar)) {
            (Scalar, Scalar) => "s_mov_b32",
            (Scalar, Vector) => "v_readfirstlane_b32",
            (Vector, Scalar | Vector) => "v_mov_b32",
            (Vector, Accumulator) => "v_accvgpr_read_b32",
            (Accumulator, Vector) => "v_accvgpr_write_b32",
            (Accumulator, Scalar) if src.int().map_or_else(takes_sgprs, is_inline) => {
                "v_accvgpr_write_b32"
            }
            (Accumulator, Accumulator) if self.opcode("v_accvgpr_mov_b32").is_some() => {
                "v_accvgpr_mov_b32"
            }
            _ => {
                let between = self.in_file(Vector, src);
                return self.move_dword(dst, between.into());
            }
        };
        self.op(mnemonic, &[dst, src]);
    }
}

fn is_inline(value: i64) -> bool {
    (-16..=64).contains(&value)
}

/// `count` of an operand's registers, from the one at `offset`.
fn part(operand: Operand, offset: u32, count: u32) -> Operand {
    match operand.value() {
        Value::Register(register) => register.part(offset, count).into(),
        Value::Virtual(register) => register.part(offset, count).into(),
        _ => operand,
    }
}
