//! Types of a byte or less, for most of which no instruction converts.

use gpu_arch::DataType::{self, *};
use isa::VirtualRegister;

use super::{Selector, convert::SIGN};
use crate::expr::{Expr, ExprId, MachineOp, Op, Type};

const FRACTION_BITS: i32 = 23;
const BIAS: i32 = 127;
/// The high bytes of fp4's eight magnitudes as f16. Their low bytes are zero.
const FP4_AS_F16: [i32; 2] = [0x3e3c_3800, 0x4644_4240];
/// 1024 as an f16, whose last bit is worth one.
const F16_1024: u32 = 0x6400;
/// What selects a byte of zeros in [`MachineOp::PermuteBytes`].
const ZERO_BYTE: u32 = 0x0c;

/// A float without infinities or NaN.
#[derive(Clone, Copy)]
pub(super) struct Minifloat {
    bits: i32,
    fraction_bits: i32,
    bias: i32,
}

impl Minifloat {
    pub(super) fn of(ty: Type) -> Option<Self> {
        let (fraction_bits, bias) = match ty {
            Type::Data(Fp4) => (1, 1),
            Type::Data(Fp6) => (3, 1),
            Type::Data(Bf6) => (2, 3),
            _ => return None,
        };
        Some(Self { bits: ty.bits() as i32, fraction_bits, bias })
    }
}

impl Selector {
    /// The f32 that `code` stands for. Its bits go to their places in an f32, where subnormals stay
    /// subnormal, and a product then corrects the bias.
    pub(super) fn widened_minifloat(&mut self, code: ExprId, format: Minifloat) -> ExprId {
        let ((word, offset), exprs) = (self.bits_of(code), &mut self.exprs);
        let low = exprs.with_int(Op::Shr, word, offset);
        let magnitude = exprs.with_int(Op::And, low, (1 << (format.bits - 1)) - 1);
        let placed = exprs.with_int(Op::Shl, magnitude, FRACTION_BITS - format.fraction_bits);
        let top = exprs.with_int(Op::Shl, word, 32 - format.bits - offset as i32);
        let sign = exprs.with_int(Op::And, top, SIGN);
        let bits = exprs.binary(Op::Or, placed, sign);
        let (tiny, scale) = (
            exprs.field(bits, 0, Type::F32),
            exprs.float(Type::F32, 2f64.powi(BIAS - format.bias)),
        );
        exprs.binary(Op::Mul, tiny, scale)
    }

    /// The code nearest to the f32 `value`, ties to even, and the largest for any beyond it.
    pub(super) fn narrowed_minifloat(
        &mut self,
        value: ExprId,
        ty: DataType,
        format: Minifloat,
    ) -> ExprId {
        let (largest, exprs) = (ty.format(self.ctx.processor()).max(), &mut self.exprs);
        let [largest, least_normal, steps] = [
            largest,
            2f64.powi(1 - format.bias),
            2f64.powi(format.bias - 1 + format.fraction_bits),
        ]
        .map(|constant| exprs.float(Type::F32, constant));
        let magnitude = exprs.unary(Op::Abs, value);
        let magnitude = exprs.binary(Op::Min, magnitude, largest);

        let (word, dropped) =
            (exprs.field(magnitude, 0, Type::I32), FRACTION_BITS - format.fraction_bits);
        let kept = exprs.with_int(Op::Shr, word, dropped);
        let is_odd = exprs.with_int(Op::And, kept, 1);
        let tied = exprs.binary(Op::Add, word, is_odd);
        let rebias = (BIAS - format.bias) << FRACTION_BITS;
        let rounded = exprs.with_int(Op::Add, tied, (1 << (dropped - 1)) - 1 - rebias);
        let normal = exprs.with_int(Op::Shr, rounded, dropped);

        let scaled = exprs.binary(Op::Mul, magnitude, steps);
        let whole = exprs.unary(Op::Round, scaled);
        let (subnormal, is_subnormal) =
            (exprs.convert(whole, Type::I32), exprs.binary(Op::Lt, magnitude, least_normal));
        let code = exprs.select(is_subnormal, subnormal, normal);
        let bits = exprs.field(value, 0, Type::I32);
        let signs = exprs.with_int(Op::Shr, bits, 31);
        let sign = exprs.with_int(Op::And, signs, 1 << (format.bits - 1));
        exprs.binary(Op::Or, code, sign)
    }

    /// The bits of the f32 that a block scale stands for. Code 0 is subnormal, and code 255 NaN.
    pub(super) fn widened_scale(&mut self, code: ExprId) -> ExprId {
        let ((word, offset), exprs) = (self.bits_of(code), &mut self.exprs);
        let low = exprs.with_int(Op::Shr, word, offset);
        let exponent = exprs.with_int(Op::And, low, 0xff);
        let power = exprs.with_int(Op::Shl, exponent, FRACTION_BITS);
        let power = exprs.with_int(Op::Max, power, 1 << (FRACTION_BITS - 1));
        let (is_nan, nan) = (exprs.with_int(Op::Eq, exponent, 0xff), exprs.int(-1));
        exprs.select(is_nan, nan, power)
    }

    /// The value of a byte or less that the f32 `wide` is converted from, if there is one.
    pub(super) fn narrow_source(&self, mut wide: ExprId) -> Option<ExprId> {
        while let Expr::Apply(Op::Convert, [source, ..]) = self.exprs.get(wide) {
            match self.exprs.ty(source) {
                Type::I32 => wide = source,
                ty => {
                    return (ty.bits() <= 8
                        && (ty.is_integer() || self.exprs.ty(wide) == Type::F32))
                        .then_some(source);
                }
            }
        }
        None
    }

    /// Converts two f32 that come from narrow values to a pair of `ty` straight from those, if there
    /// is a short way. Says whether there was.
    pub(super) fn widen_pair(
        &mut self,
        ty: DataType,
        wide: [ExprId; 2],
        dst: VirtualRegister,
    ) -> bool {
        let [Some(low), Some(high)] = wide.map(|half| self.narrow_source(half)) else {
            return false;
        };
        let (Type::Data(from), true) =
            (self.exprs.ty(low), self.exprs.ty(low) == self.exprs.ty(high))
        else {
            return false;
        };
        let halves = [low, high].map(|half| self.bits_of(half));
        if halves.iter().any(|(_, offset)| offset % from.bits() != 0) {
            return false;
        }
        match (from, ty) {
            (Fp4, _) if self.convert_fp4_pair(ty, halves, dst) => {}
            (Fp4, F16) => {
                let bytes =
                    halves.map(|(word, offset)| (self.fp4_as_bytes(word, offset % 8), offset / 8));
                let pair = self.bytes_in_halves(bytes, 1);
                self.write(pair, dst);
            }
            (_, F16) if from.is_integer() => self.widen_integers(from, halves, dst),
            _ => return false,
        }
        true
    }

    /// Converts the two halves of a byte by one instruction, where the target has that.
    fn convert_fp4_pair(
        &mut self,
        ty: DataType,
        [(word, offset), high]: [(ExprId, u32); 2],
        dst: VirtualRegister,
    ) -> bool {
        let mnemonic = match ty {
            F16 => "v_cvt_scalef32_pk_f16_fp4",
            Bf16 => "v_cvt_scalef32_pk_bf16_fp4",
            _ => return false,
        };
        if offset % 8 != 0 || high != (word, offset + 4) || !self.has(mnemonic) {
            return false;
        }
        let one = self.exprs.float(Type::F32, 1.0);
        let instruction = self.instruction(mnemonic, &[dst.into()], &[word, one], None);
        self.ctx.emit(instruction.with(gpu_arch::Modifier::OpSel, offset as i32 / 8));
        true
    }

    /// Each byte's fp4 at bit `offset`, as the high byte of an f16. Four pairs share one such word.
    fn fp4_as_bytes(&mut self, word: ExprId, offset: u32) -> ExprId {
        let exprs = &mut self.exprs;
        let low = exprs.with_int(Op::Shr, word, offset);
        let magnitudes = exprs.with_int(Op::And, low, 0x0707_0707);
        let [first, second] = FP4_AS_F16.map(|entries| exprs.int(entries));
        let bytes = exprs.apply(
            Op::Machine(MachineOp::PermuteBytes),
            Type::I32,
            &[second, first, magnitudes],
        );
        let top = exprs.with_int(Op::Shl, word, 4 - offset);
        let signs = exprs.with_int(Op::And, top, 0x8080_8080_u32);
        exprs.binary(Op::Or, signs, bytes)
    }

    /// An integer `n` below 1024, put into the low bits of the f16 1024, gives 1024 + n. A signed one
    /// first has its sign bit flipped, which adds half its range. One packed sum takes both off.
    fn widen_integers(&mut self, from: DataType, halves: [(ExprId, u32); 2], dst: VirtualRegister) {
        let bytes = halves.map(|(word, offset)| {
            let low = self.exprs.with_int(Op::Shr, word, offset % 8);
            let mask = ((1_u32 << from.bits()) - 1) * 0x0101_0101;
            (self.exprs.with_int(Op::And, low, mask), offset / 8)
        });
        let bias = F16_1024 | u32::from(!from.is_unsigned()) << (from.bits() - 1);
        let spread = self.bytes_in_halves(bytes, 0);
        let biased = self.exprs.with_int(Op::Xor, spread, bias * 0x1_0001);
        let negated = self.exprs.int(((bias | 0x8000) * 0x1_0001) as i32);
        let operands = isa::operands![dst, self.vector(biased), self.scalar_register(negated)];
        self.ctx.op("v_pk_add_f16", &operands);
    }

    /// A word with one byte of each of two words, at byte `place` of each half, and zeros beside.
    fn bytes_in_halves(
        &mut self,
        [(low, first), (high, second)]: [(ExprId, u32); 2],
        place: u32,
    ) -> ExprId {
        let half = |byte: u32| byte << (8 * place) | ZERO_BYTE << (8 - 8 * place);
        let selector = self.exprs.int((half(first) | half(4 + second) << 16) as i32);
        self.exprs.apply(Op::Machine(MachineOp::PermuteBytes), Type::I32, &[high, low, selector])
    }
}
