//! Conversions and packing, and operations that are built from simpler ones.

use gpu_arch::DataType::{self, *};
use isa::VirtualRegister;

use super::{Selector, narrow::Minifloat};
use crate::expr::{Arena, Expr, ExprId, MachineOp, Op, Type};

pub(super) const SIGN: i32 = i32::MIN;
/// The levels of an expression that are searched for the source of its NaNs.
pub(super) const NAN_DEPTH: u32 = 3;

impl Selector {
    /// An equal expression that is closer to instructions, if `id` has none of its own.
    pub(super) fn rewritten(
        &mut self,
        id: ExprId,
        op: Op,
        [a, b, c]: [ExprId; 3],
    ) -> Option<ExprId> {
        let (ty, from) = (self.exprs.ty(id), self.exprs.ty(a));
        let (is_pair, is_scalar) = (ty.bits() == 64, self.is_scalar(id));
        Some(match op {
            Op::Div => self.quotient(a, b),
            Op::Bitcast => self.exprs.field(a, 0, ty),
            Op::AnyTie => a,
            Op::Exp => self.exponential(a),
            Op::RoundToOdd => self.rounded_to_odd(a),
            Op::Minimum | Op::Maximum if self.extremum_instruction(op, ty).is_none() => {
                self.compared_extremum(op, a, b)
            }
            Op::Machine(MachineOp::Field(0)) if from.bits() <= 32 => a,
            Op::Machine(MachineOp::Field(offset)) if from.bits() <= 32 => {
                self.shifted_down(a, offset.into())
            }
            Op::Neg | Op::Abs => {
                let word = self.exprs.field(a, ty.bits() - 32, Type::I32);
                let (op, bits) = if op == Op::Neg { (Op::Xor, SIGN) } else { (Op::And, !SIGN) };
                let top = self.exprs.with_int(op, word, bits);
                let low = self.exprs.field(a, 0, Type::I32);
                if is_pair { self.exprs.join(low, top, 32) } else { top }
            }
            Op::Select if is_pair && !is_scalar => {
                let (then, otherwise) = (self.halves(b), self.halves(c));
                let [low, high] =
                    [0, 1].map(|half| self.exprs.select(a, then[half], otherwise[half]));
                self.exprs.join(low, high, 32)
            }
            Op::Machine(MachineOp::Shuffle(_)) if is_pair => {
                let [low, high] = self.halves(a).map(|half| self.exprs.unary(op, half));
                self.exprs.join(low, high, 32)
            }
            Op::Machine(MachineOp::FromLane) if is_pair => {
                let [low, high] = self.halves(a).map(|half| self.exprs.binary(op, half, b));
                self.exprs.join(low, high, 32)
            }
            Op::Mul if ty == Type::I64 && !(is_scalar && self.power_of_two(b).is_some()) => {
                self.wide_product(a, b)
            }
            Op::Sub if ty == Type::I64 && !is_scalar => {
                let negated = self.exprs.with_int(Op::Mul, b, -1);
                self.exprs.binary(Op::Add, a, negated)
            }
            Op::Convert => match (from, ty) {
                (_, Type::I64) => {
                    let [low, high] = self.halves(id);
                    self.exprs.join(low, high, 32)
                }
                (Type::I64, _) => self.halves(a)[0],
                (Type::Data(Xf32), _) | (_, Type::Data(Xf32 | I8 | U8 | I4 | U4)) => a,
                (Type::Data(E8m0), _) => self.widened_scale(a),
                (Type::Data(from @ (Fp8 | Bf8)), _) => self.widened_byte(a, from),
                (Type::I32, Type::F32) => self.widened_integer(a)?,
                _ if let Some(format) = Minifloat::of(from) => self.widened_minifloat(a, format),
                (_, Type::Data(to)) if let Some(format) = Minifloat::of(ty) => {
                    self.narrowed_minifloat(a, to, format)
                }
                (Type::Data(Bf16), _) => match self.bits_of(a) {
                    (word, 0) => self.exprs.with_int(Op::Mul, word, 1 << 16),
                    (word, _) => self.exprs.with_int(Op::And, word, -1 << 16),
                },
                (_, Type::Data(Bf16)) if !self.has("v_cvt_pk_bf16_f32") => {
                    let (word, offset) = self.bits_of(id);
                    self.shifted_down(word, offset)
                }
                _ => return None,
            },
            _ => return None,
        })
    }

    /// The low and high dword of a 64-bit value.
    pub(super) fn halves(&mut self, id: ExprId) -> [ExprId; 2] {
        let bits = match self.exprs.get(id) {
            Expr::Int(value) => value,
            Expr::Float(bits) => bits as i64,
            Expr::Apply(Op::Machine(MachineOp::Join(32)), [low, high, _]) => return [low, high],
            Expr::Apply(Op::Convert, [narrow, ..]) if self.exprs.ty(id) == Type::I64 => {
                return [narrow, self.exprs.with_int(Op::Shr, narrow, 31)];
            }
            _ => return [0, 32].map(|offset| self.exprs.field(id, offset, Type::I32)),
        };
        [bits as i32, (bits >> 32) as i32].map(|half| self.exprs.int(half))
    }

    /// The dword that holds a narrow value, and the value's first bit in it.
    pub(super) fn bits_of(&mut self, id: ExprId) -> (ExprId, u32) {
        let (word, offset) = self.holder_of(id);
        (self.exprs.field(word, 0, Type::I32), offset)
    }

    /// Like [`Self::bits_of`], with a dword of any type.
    fn holder_of(&mut self, id: ExprId) -> (ExprId, u32) {
        match self.exprs.get(id) {
            Expr::Apply(Op::Machine(MachineOp::Field(offset)), [word, ..])
                if self.dwords(word) == 1 =>
            {
                (word, offset.into())
            }
            Expr::Apply(Op::Convert, [wide, ..])
                if self.exprs.ty(id) == Type::Data(Bf16) && !self.has("v_cvt_pk_bf16_f32") =>
            {
                (if self.fits_bf16(wide) { wide } else { self.rounded_to_bf16(wide) }, 16)
            }
            _ => (id, 0),
        }
    }

    pub(super) fn convert(&mut self, a: ExprId, ty: Type, dst: VirtualRegister) {
        let (Type::Data(from), Type::Data(to)) = (self.exprs.ty(a), ty) else {
            return self.cannot("a conversion of booleans");
        };
        let mnemonic = match (from, to) {
            (I8 | U8 | I4 | U4, _) => {
                let (word, offset) = self.bits_of(a);
                let [offset, width] = [offset, from.bits()].map(|bits| self.exprs.int(bits as i32));
                let mnemonic = if from.is_unsigned() { "v_bfe_u32" } else { "v_bfe_i32" };
                return self.emit(mnemonic, dst, &[word, offset, width]);
            }
            (F32, Bf16 | Fp8 | Bf8) => return self.narrow_pair(to, [a, a], dst),
            (F32, F16) => "v_cvt_f16_f32",
            (F16, _) => "v_cvt_f32_f16",
            (I32, F32) if self.convert_byte(a, dst) => return,
            (I32, F32) => "v_cvt_f32_i32",
            (I32, F64) => "v_cvt_f64_i32",
            (F32, I32) => "v_cvt_i32_f32",
            (F64, I32) => "v_cvt_i32_f64",
            (F32, F64) => "v_cvt_f64_f32",
            (F64, F32) => "v_cvt_f32_f64",
            _ => return self.cannot(&format!("converting {from} to {to}")),
        };
        self.emit(mnemonic, dst, &[a]);
    }

    /// Puts two values of `bits` bits side by side, converting both at once where that is possible.
    pub(super) fn join(&mut self, low: ExprId, high: ExprId, bits: u32, dst: VirtualRegister) {
        if let (Some([a, ..]), Some([b, ..]), Type::Data(ty)) =
            (self.fusable(low, Op::Convert), self.fusable(high, Op::Convert), self.exprs.ty(low))
        {
            if bits == 16 && self.widen_pair(ty, [a, b], dst) {
                return;
            }
            self.prepare_paired([a, b]);
            if ty.bits() == bits && pair_conversion(ty).is_some_and(|mnemonic| self.has(mnemonic)) {
                return self.narrow_pair(ty, [a, b], dst);
            }
            // Like a packed instruction, this cannot run beside a matrix instruction.
            if ty == F16 && bits == 16 && !self.scopes[self.current].hoists {
                return self.narrow_halves([a, b], dst);
            }
        }
        let [(low, first), (high, second)] = [low, high].map(|half| match self.holder_of(half) {
            (word, offset) if offset % 8 != 0 => (self.shifted_down(word, offset), 0),
            aligned => aligned,
        });
        let bytes = |from: u32| (0x0100 + 0x0101 * from) & ((1 << bits) - 1);
        let selector = bytes(first / 8) | bytes(4 + second / 8) << bits;
        let selector = self.exprs.int(selector as i32);
        // The high half's source is the newer, and may need an instruction in between.
        self.value(low);
        self.emit("v_perm_b32", dst, &[high, low, selector]);
    }

    fn narrow_pair(&mut self, ty: DataType, sources: [ExprId; 2], dst: VirtualRegister) {
        let mnemonic = pair_conversion(ty).unwrap_or_default();
        if ty.bits() == 16 {
            return self.emit(mnemonic, dst, &sources);
        }
        // The instruction keeps the other half, so its destination needs a value first.
        let pair = self.ctx.register(dst.file(), 1);
        let instruction = self.instruction(mnemonic, &[pair.into()], &sources, None);
        self.ctx.fill(pair, 0);
        self.ctx.emit(instruction);
        self.ctx.copy(dst, pair);
    }

    /// A dword whose high half is `value` rounded to nearest even.
    fn rounded_to_bf16(&mut self, value: ExprId) -> ExprId {
        let exprs = &mut self.exprs;
        if let Some([number, ..]) = exprs.matches(value, Op::AnyTie) {
            let word = exprs.field(number, 0, Type::I32);
            return exprs.with_int(Op::Add, word, 0x8000);
        }
        let word = exprs.field(value, 0, Type::I32);
        let kept = exprs.with_int(Op::Shr, word, 16);
        let is_odd = exprs.with_int(Op::And, kept, 1);
        let almost_half = exprs.int(0x7fff);
        let sum =
            exprs.apply(Op::Machine(MachineOp::AddThree), Type::F32, &[word, is_odd, almost_half]);
        let rounded = exprs.field(sum, 0, Type::I32);
        if has_only_short_nans(exprs, value, NAN_DEPTH) {
            return rounded;
        }
        let (is_number, nan) = (exprs.binary(Op::Eq, value, value), exprs.int(-1));
        exprs.select(is_number, rounded, nan)
    }

    fn shifted_down(&mut self, word: ExprId, bits: u32) -> ExprId {
        let word = self.exprs.field(word, 0, Type::I32);
        self.exprs.with_int(Op::Machine(MachineOp::ShrUnsigned), word, bits)
    }

    fn high_product(&mut self, a: ExprId, b: ExprId) -> ExprId {
        self.exprs.binary(Op::Machine(MachineOp::MulHighUnsigned), a, b)
    }

    fn wide_product(&mut self, a: ExprId, b: ExprId) -> ExprId {
        let ([a0, a1], [b0, b1]) = (self.halves(a), self.halves(b));
        let mut high = self.high_product(a0, b0);
        for (x, y) in [(a0, b1), (a1, b0)] {
            let cross = self.exprs.binary(Op::Mul, x, y);
            high = self.exprs.binary(Op::Add, high, cross);
        }
        let low = self.exprs.binary(Op::Mul, a0, b0);
        self.exprs.join(low, high, 32)
    }

    /// Rounding down, `n / d` is the complement of `!n / d` for a negative `n`.
    fn quotient(&mut self, dividend: ExprId, divisor: ExprId) -> ExprId {
        let divisor = self.exprs.with_int(Op::Max, divisor, 1);
        let sign = self.exprs.with_int(Op::Shr, dividend, 31);
        let natural = self.exprs.binary(Op::Xor, dividend, sign);
        let quotient = if self.exprs.is_known_at_launch(divisor) {
            let [multiplier, shift] = [MachineOp::DivisionMultiplier, MachineOp::DivisionShift]
                .map(|op| self.exprs.unary(Op::Machine(op), divisor));
            let doubled = self.exprs.with_int(Op::Mul, natural, 2);
            let scaled = self.high_product(doubled, multiplier);
            self.exprs.binary(Op::Machine(MachineOp::ShrUnsigned), scaled, shift)
        } else {
            self.long_quotient(natural, divisor)
        };
        self.exprs.binary(Op::Xor, quotient, sign)
    }

    /// Division of naturals by a divisor that only the kernel knows. Each round takes a slight
    /// underestimate from f32, which leaves 2⁻²⁰ of the remainder and one more divisor.
    fn long_quotient(&mut self, dividend: ExprId, divisor: ExprId) -> ExprId {
        let exprs = &mut self.exprs;
        let float = exprs.convert(divisor, Type::F32);
        let (reciprocal, caution) =
            (exprs.unary(Op::Rcp, float), exprs.float(Type::F32, 1.0 - 0.5_f64.powi(21)));
        let reciprocal = exprs.binary(Op::Mul, reciprocal, caution);
        let (mut quotient, mut rest) = (exprs.int(0), dividend);
        for _ in 0..2 {
            let float = exprs.convert(rest, Type::F32);
            let estimate = exprs.binary(Op::Mul, float, reciprocal);
            let estimate = exprs.convert(estimate, Type::I32);
            let taken = exprs.binary(Op::Mul, estimate, divisor);
            (quotient, rest) =
                (exprs.binary(Op::Add, quotient, estimate), exprs.binary(Op::Sub, rest, taken));
        }
        let fits_again = exprs.binary(Op::Le, divisor, rest);
        let extra = exprs.convert(fits_again, Type::I32);
        exprs.binary(Op::Add, quotient, extra)
    }
}

/// Whether the top `depth` levels of the f32 `value` show that the low half of any NaN is zero, so
/// that rounding carries nothing out of it. Arithmetic passes a NaN on, or makes one without payload.
pub(super) fn has_only_short_nans(exprs: &Arena, value: ExprId, depth: u32) -> bool {
    match exprs.get(value) {
        Expr::Apply(Op::Convert, [source, ..]) => {
            matches!(exprs.ty(source), Type::I32 | Type::Data(Bf16 | Fp4))
        }
        sum @ Expr::Apply(Op::Add | Op::Sub | Op::Mul | Op::Fma | Op::Neg, _) if depth > 0 => {
            sum.operands().iter().all(|&operand| has_only_short_nans(exprs, operand, depth - 1))
        }
        _ => exprs.as_float(value).is_some_and(f64::is_finite),
    }
}

/// The instruction that rounds two f32 to `ty`.
fn pair_conversion(ty: DataType) -> Option<&'static str> {
    match ty {
        F16 => Some("v_cvt_pk_f16_f32"),
        Bf16 => Some("v_cvt_pk_bf16_f32"),
        Fp8 => Some("v_cvt_pk_fp8_f32"),
        Bf8 => Some("v_cvt_pk_bf8_f32"),
        _ => None,
    }
}
