//! Rounds f32 to bf16 two at a time, on targets that have no instruction for it.
//!
//! One alone takes four instructions, of which two keep a NaN from carrying into its sign, and a pair
//! takes one more to be joined. On packed halves a pair takes seven in all:
//!
//! ```text
//! high halves  3f81  7fff     a tie with an odd last bit, and a NaN
//! low halves   8000  ffff
//! sticky       8001  ffff     with the last bit of the high half, so that odd ties are above 0x8000
//! carries      1     1        the top bit of one less than that
//! sums         3f82  8000     saturating, so that the NaN 0xffff stays
//! results      3f82  7fff     the greater of sum and high half as signed numbers
//! ```
//!
//! A NaN whose payload is all in its low half would become infinite. Arithmetic gives only quiet NaNs,
//! so its results are safe.

use gpu_arch::{DataType, Modifier, RegisterFile};
use isa::{VirtualRegister, operands};

use super::{
    Selector,
    convert::{NAN_DEPTH, has_only_short_nans},
};
use crate::expr::{Expr, ExprId, MachineOp, Op, Type};

impl Selector {
    /// Computes `words` into the new VGPRs `dst`, if they are an even number of such pairs. Says
    /// whether they were.
    pub(super) fn round_in_pairs(&mut self, words: &[ExprId], dst: VirtualRegister) -> bool {
        let (twos, []) = words.as_chunks::<2>() else { return false };
        if words.iter().any(|&word| self.unrounded(word).is_none()) || self.has("v_cvt_pk_bf16_f32")
        {
            return false;
        }
        let twos: Vec<_> = twos.iter().map(|two| two.map(|word| self.unrounded(word))).collect();
        for (two, first) in twos.into_iter().zip((0..).step_by(2)) {
            let pairs = two.map(|pair| pair.expect("each word is such a pair"));
            self.round_two_pairs(pairs, [dst.part(first, 1), dst.part(first + 1, 1)]);
        }
        true
    }

    /// The two results of arithmetic that `word` is yet to be rounded from, if they may be any NaN.
    fn unrounded(&self, word: ExprId) -> Option<[ExprId; 2]> {
        let [low, high, _] = self.fusable(word, Op::Machine(MachineOp::Join(16)))?;
        let source = |half| {
            let is_bf16 = self.exprs.ty(half) == Type::Data(DataType::Bf16);
            let [wide, ..] = self.fusable(half, Op::Convert).filter(|_| is_bf16)?;
            let is_arithmetic = matches!(
                self.exprs.get(wide),
                Expr::Apply(Op::Add | Op::Sub | Op::Mul | Op::Fma, _)
            );
            let needs_care =
                !self.fits_bf16(wide) && !has_only_short_nans(&self.exprs, wide, NAN_DEPTH);
            (is_arithmetic && needs_care).then_some(wide)
        };
        Some([source(low)?, source(high)?])
    }

    /// The two take turns, since the instruction right after a packed one needs a nop to read it.
    fn round_two_pairs(&mut self, pairs: [[ExprId; 2]; 2], dsts: [VirtualRegister; 2]) {
        pairs.into_iter().for_each(|pair| self.prepare_paired(pair));
        let [ones, fifteens] = [0x1_0001, 0xf_000f].map(|both| {
            let both = self.exprs.int(both);
            self.scalar_register(both)
        });
        let halves = pairs.map(|[low, high]| {
            let [upper, lower] = [0x0706_0302, 0x0504_0100].map(|selector| {
                let (halves, selector) =
                    (self.ctx.register(RegisterFile::Vector, 1), self.exprs.int(selector));
                self.emit("v_perm_b32", halves, &[high, low, selector]);
                halves
            });
            let sticky = self.ctx.register(RegisterFile::Vector, 1);
            self.ctx.op("v_and_or_b32", &operands![sticky, upper, ones, lower]);
            [upper, sticky]
        });
        let mut step = |mnemonic, saturates: bool, sources: [[VirtualRegister; 2]; 2]| {
            sources.map(|[a, b]| {
                let result = self.ctx.register(RegisterFile::Vector, 1);
                let plain = self.ctx.instruction(mnemonic, &operands![result, a, b]);
                self.ctx.emit(if saturates { plain.with(Modifier::Clamp, 1) } else { plain });
                result
            })
        };
        let less = step("v_pk_sub_u16", true, halves.map(|[_, sticky]| [sticky, ones]));
        let carries = step("v_pk_lshrrev_b16", false, less.map(|less| [fifteens, less]));
        let sums = step("v_pk_add_u16", true, [0, 1].map(|at| [halves[at][0], carries[at]]));
        for at in 0..2 {
            self.ctx.op("v_pk_max_i16", &operands![dsts[at], sums[at], halves[at][0]]);
        }
    }
}
