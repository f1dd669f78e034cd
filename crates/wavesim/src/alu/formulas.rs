//! What each family of arithmetic mnemonics computes, after the ISA manuals' pseudocode.
//!
//! A family is a mnemonic without its unit and types: `add` serves `s_add_i32`, `v_add_u16` and
//! `v_pk_add_u16`. Absent operands are zero, and `w` is the operands' width.

use std::f64::consts::TAU;

use gpu_arch::NumberFormat;

use super::{
    division,
    number::{fused_narrow, sign_extend},
    part::{Formula, Function, Spread, Spread::*},
    reduction,
};
use crate::registers::{LANES, Row, low_bits};

pub(super) const fn integer(spread: Spread, function: fn([i64; 4]) -> i64) -> Formula {
    Formula { function: Function::Integer(function), spread, rows: None }
}

pub(super) const fn real(function: fn([f64; 4]) -> f64) -> Formula {
    Formula { function: Function::Real(function), spread: Whole, rows: None }
}

#[inline(always)]
fn integer_rows(function: impl Fn([i64; 4]) -> i64, [a, b, c]: [&Row; 3], out: &mut Row) {
    for lane in 0..LANES {
        out[lane] = function([a[lane].into(), b[lane].into(), c[lane].into(), 32]) as u32;
    }
}

#[inline(always)]
fn real_rows(function: impl Fn([f64; 4]) -> f64, rows: [&Row; 3], out: &mut Row) {
    for lane in 0..LANES {
        let input = |i: usize| f64::from(f32::from_bits(rows[i][lane]));
        out[lane] = (function([input(0), input(1), input(2), 32.0]) as f32).to_bits();
    }
}

/// A formula common enough to earn a whole-register loop of its own.
macro_rules! hot {
    (real, $function:expr) => {
        Formula { rows: Some(|rows, out| real_rows($function, rows, out)), ..real($function) }
    };
    ($spread:expr, $function:expr) => {
        Formula {
            rows: Some(|rows, out| integer_rows($function, rows, out)),
            ..integer($spread, $function)
        }
    };
}

pub(super) const MOVE: Formula = hot!(Bitwise, |[a, ..]| a);
pub(super) const CONVERT: Formula = real(|[a, ..]| a);
pub(super) const FUSED: Formula = hot!(real, |[a, b, c, w]| fused(a, b, c, w));
/// Rounded to f32, whatever the output's type.
pub(super) const FUSED_SINGLE: Formula =
    hot!(real, |[a, b, c, _]| f64::from(fused_narrow(a, b, c) as f32));

#[inline]
pub(super) fn fused(a: f64, b: f64, c: f64, width: f64) -> f64 {
    if width == 64.0 { a.mul_add(b, c) } else { fused_narrow(a, b, c) }
}

/// The position of the first bit that `count` stops at, or -1 if `bits` has none set.
fn first(bits: i64, count: u32) -> i64 {
    if bits == 0 { -1 } else { count.into() }
}

fn leading_zeros(bits: i64, width: i64) -> i64 {
    first(bits, (bits << (64 - width)).leading_zeros())
}

#[inline]
fn shift_right(bits: i64, by: i64) -> i64 {
    (bits as u64 >> by) as i64
}

#[inline]
fn ones(count: i64) -> i64 {
    low_bits(count as u32) as i64
}

fn signed_field(bits: i64, width: i64) -> i64 {
    if width == 0 { 0 } else { sign_extend(bits as u64, width.min(64) as u32) }
}

#[inline]
fn permute_bytes([high, low, selectors, _]: [i64; 4]) -> i64 {
    let bytes = high << 32 | low;
    let byte = |selector: i64| match selector {
        0..8 => bytes >> (8 * selector) & 0xFF,
        8..12 => (bytes >> (16 * (selector - 8) + 15) & 1) * 0xFF,
        12 => 0,
        _ => 0xFF,
    };
    (0..4).fold(0, |out, i| out | byte(selectors >> (8 * i) & 0xFF) << (8 * i))
}

pub(super) fn next_random(bits: u32) -> u32 {
    (bits << 1) ^ ((bits >> 31) * 197)
}

fn truth_table([a, b, c, table]: [i64; 4]) -> i64 {
    let term = |row: i64| {
        let pick = |bits: i64, bit: i64| if row & bit != 0 { bits } else { !bits };
        pick(a, 4) & pick(b, 2) & pick(c, 1)
    };
    (0..8).filter(|row| table >> row & 1 == 1).fold(0, |out, row| out | term(row))
}

/// Sums `term` over the pairs of `width`-bit elements of two dwords.
fn sum_pairs(a: i64, b: i64, width: i64, term: impl Fn(i64, i64) -> i64) -> i64 {
    (0..32 / width)
        .map(|i| term(a >> (i * width) & ones(width), b >> (i * width) & ones(width)))
        .sum()
}

/// A dot product of integers. `shape` is their width, plus 256 if A is signed and 512 if B is.
pub(super) const INTEGER_DOT: Formula = integer(Whole, |[a, b, c, shape]| {
    let width = shape & 0xFF;
    let extend = |bits, flag| if shape & flag != 0 { signed_field(bits, width) } else { bits };
    c + sum_pairs(a, b, width, |a, b| extend(a, 256) * extend(b, 512))
});

/// The formats that [`FLOAT_DOT`] can name.
pub(super) const DOT_FORMATS: [NumberFormat; 5] = [
    NumberFormat::F16,
    NumberFormat::BF16,
    NumberFormat::E4M3,
    NumberFormat::E5M2,
    NumberFormat::F32,
];

/// A dot product of floats. The bytes of `formats` index [`DOT_FORMATS`] for A, B and C, and the
/// top one holds the negations of A's and B's low halves, then of their high halves.
pub(super) const FLOAT_DOT: Formula = integer(Whole, |[a, b, c, formats]| {
    let [of_a, of_b, of_c] = [0, 8, 16].map(|at| DOT_FORMATS[(formats >> at & 0xFF) as usize]);
    let product = |i: u32| {
        let negated = (formats >> (24 + 2 * i) & 3).count_ones() == 1;
        let at = i * of_a.bits();
        of_a.decode(a as u64 >> at) * of_b.decode(b as u64 >> at) * if negated { -1.0 } else { 1.0 }
    };
    of_c.encode((0..32 / of_a.bits()).map(product).sum::<f64>() + of_c.decode(c as u64)) as i64
});

/// Families over integers and bits. `signed` is whether the operands are.
pub(super) fn of_integers(family: &str, signed: bool, width: u32) -> Option<Formula> {
    let wide_unsigned = !signed && width == 64;
    Some(match family {
        "mov" | "movk" | "sext" | "cvt" | "accvgpr_read" | "accvgpr_write" | "accvgpr_mov" => MOVE,
        "add" | "addk" | "addc" | "add_ci" | "add3" => {
            hot!(Upward, |[a, b, c, _]| a.wrapping_add(b).wrapping_add(c))
        }
        "sub" | "subb" | "sub_ci" => hot!(Upward, |[a, b, c, _]| a.wrapping_sub(b).wrapping_sub(c)),
        "subrev" | "subbrev" | "subrev_ci" => hot!(Upward, |[a, b, c, _]| b - a - c),
        "mul" | "mulk" | "mul_lo" | "mad" => {
            hot!(Upward, |[a, b, c, _]| a.wrapping_mul(b).wrapping_add(c))
        }
        "mul_hi" => hot!(Whole, |[a, b, ..]| a.wrapping_mul(b) >> 32),
        "and" => hot!(Bitwise, |[a, b, ..]| a & b),
        "or" | "or3" => hot!(Bitwise, |[a, b, c, _]| a | b | c),
        "xor" | "xor3" => hot!(Bitwise, |[a, b, c, _]| a ^ b ^ c),
        "not" => integer(Bitwise, |[a, ..]| !a),
        "nand" => integer(Bitwise, |[a, b, ..]| !(a & b)),
        "nor" => integer(Bitwise, |[a, b, ..]| !(a | b)),
        "xnor" => integer(Bitwise, |[a, b, ..]| !(a ^ b)),
        "andn2" | "and_not1" => integer(Bitwise, |[a, b, ..]| a & !b),
        "orn2" | "or_not1" => integer(Bitwise, |[a, b, ..]| a | !b),
        "andn1" | "and_not0" => integer(Bitwise, |[a, b, ..]| !a & b),
        "orn1" | "or_not0" => integer(Bitwise, |[a, b, ..]| !a | b),
        "and_or" => hot!(Bitwise, |[a, b, c, _]| a & b | c),
        "bfi" => integer(Bitwise, |[a, b, c, _]| a & b | !a & c),
        "bitop2" | "bitop3" => integer(Bitwise, truth_table),
        "cndmask" => hot!(Bitwise, |[a, b, c, _]| if c != 0 { b } else { a }),
        "cselect" | "cmov" | "cmovk" => integer(Bitwise, |[a, b, c, _]| if c != 0 { a } else { b }),
        "lshl" | "lshl_or" => hot!(Bitwise, |[a, b, c, w]| a << (b & (w - 1)) | c),
        "lshr" => integer(Bitwise, |[a, b, _, w]| shift_right(a, b & (w - 1))),
        "ashr" => integer(Bitwise, |[a, b, _, w]| a >> (b & (w - 1))),
        "lshlrev" => hot!(Bitwise, |[a, b, _, w]| b << (a & (w - 1))),
        "lshrrev" => hot!(Bitwise, |[a, b, _, w]| shift_right(b, a & (w - 1))),
        "ashrrev" => integer(Bitwise, |[a, b, _, w]| b >> (a & (w - 1))),
        "lshl_add" if width == 64 => integer(Upward, |[a, b, c, _]| (a << (b & 7)).wrapping_add(c)),
        "lshl_add" => hot!(Upward, |[a, b, c, _]| (a << (b & 31)).wrapping_add(c)),
        "add_lshl" => hot!(Upward, |[a, b, c, _]| (a + b) << (c & 31)),
        "lshl1_add" => integer(Upward, |[a, b, ..]| (a << 1) + b),
        "lshl2_add" => integer(Upward, |[a, b, ..]| (a << 2) + b),
        "lshl3_add" => integer(Upward, |[a, b, ..]| (a << 3) + b),
        "lshl4_add" => integer(Upward, |[a, b, ..]| (a << 4) + b),
        "xad" => integer(Upward, |[a, b, c, _]| (a ^ b) + c),
        "bfe" if signed => integer(Bitwise, |[a, b, c, _]| signed_field(a >> (b & 31), c & 31)),
        "bfe" => hot!(Bitwise, |[a, b, c, _]| a >> (b & 31) & ones(c & 31)),
        "scalar_bfe" if signed => {
            integer(Bitwise, |[a, b, _, w]| signed_field(a >> (b & (w - 1)), b >> 16 & 0x7F))
        }
        "scalar_bfe" => {
            integer(Bitwise, |[a, b, _, w]| shift_right(a, b & (w - 1)) & ones(b >> 16 & 0x7F))
        }
        "bfm" => integer(Bitwise, |[a, b, _, w]| ones(a & (w - 1)) << (b & (w - 1))),
        "brev" | "bfrev" => integer(Bitwise, |[a, _, _, w]| shift_right(a.reverse_bits(), 64 - w)),
        "alignbit" => integer(Bitwise, |[a, b, c, _]| (a << 32 | b) >> (c & 31)),
        "alignbyte" => integer(Bitwise, |[a, b, c, _]| (a << 32 | b) >> (8 * (c & 3))),
        "perm" => hot!(Bitwise, permute_bytes),
        "bitset0" => integer(Bitwise, |[a, b, _, w]| b & !(1 << (a & (w - 1)))),
        "bitset1" => integer(Bitwise, |[a, b, _, w]| b | 1 << (a & (w - 1))),
        "bitcmp0" => integer(Bitwise, |[a, b, _, w]| !a >> (b & (w - 1)) & 1),
        "bitcmp1" => integer(Bitwise, |[a, b, _, w]| a >> (b & (w - 1)) & 1),
        "bitreplicate" => {
            integer(Bitwise, |[a, ..]| (0..64).fold(0, |out, i| out | (a >> (i / 2) & 1) << i))
        }
        "wqm" => integer(Whole, |[a, ..]| {
            (0..64).fold(0, |out, i| out | i64::from(a >> (i & !3) & 15 != 0) << i)
        }),
        "quadmask" => integer(Whole, |[a, ..]| {
            (0..16).fold(0, |out, i| out | i64::from(a >> (4 * i) & 15 != 0) << i)
        }),
        "pack_ll" => integer(Bitwise, |[a, b, ..]| a & 0xFFFF | b << 16),
        "pack_lh" => integer(Bitwise, |[a, b, ..]| a & 0xFFFF | b & !0xFFFF),
        "pack_hl" => integer(Bitwise, |[a, b, ..]| a >> 16 | b << 16),
        "pack_hh" => integer(Bitwise, |[a, b, ..]| a >> 16 | b & !0xFFFF),
        "bcnt" | "bcnt1" => integer(Whole, |[a, b, ..]| i64::from(a.count_ones()) + b),
        "bcnt0" => integer(Whole, |[a, _, _, w]| w - i64::from(a.count_ones())),
        "mbcnt_lo" => {
            integer(Whole, |[a, b, lane, _]| i64::from((a & ones(lane)).count_ones()) + b)
        }
        "mbcnt_hi" => {
            integer(Whole, |[a, b, lane, _]| i64::from((a << 32 & ones(lane)).count_ones()) + b)
        }
        "ff1" | "ffbl" | "ctz" => integer(Whole, |[a, ..]| first(a, a.trailing_zeros())),
        "ff0" => integer(Whole, |[a, _, _, w]| first(!a & ones(w), a.trailing_ones())),
        "ffbh" | "flbit" | "clz" | "cls" => integer(Whole, |[a, _, _, w]| leading_zeros(a, w))
            .or_if(signed, |[a, _, _, w]| leading_zeros(a ^ a >> 63, w)),
        "abs" | "absdiff" => integer(Whole, |[a, b, ..]| ((a - b) as i32).wrapping_abs().into()),
        "min" if wide_unsigned => integer(Whole, |[a, b, ..]| (a as u64).min(b as u64) as i64),
        "max" if wide_unsigned => integer(Whole, |[a, b, ..]| (a as u64).max(b as u64) as i64),
        "min" => integer(Whole, |[a, b, ..]| a.min(b)),
        "max" => integer(Whole, |[a, b, ..]| a.max(b)),
        "min3" => integer(Whole, |[a, b, c, _]| a.min(b).min(c)),
        "max3" => integer(Whole, |[a, b, c, _]| a.max(b).max(c)),
        "med3" => integer(Whole, |[a, b, c, _]| a.min(b).max(a.max(b).min(c))),
        "minmax" => integer(Whole, |[a, b, c, _]| a.min(b).max(c)),
        "maxmin" => integer(Whole, |[a, b, c, _]| a.max(b).min(c)),
        "add_max" => integer(Whole, |[a, b, c, w]| (a + b).min(ones(w)).max(c))
            .or_if(signed, |[a, b, c, w]| (a + b).min(ones(w - 1)).max(c)),
        "add_min" => integer(Whole, |[a, b, c, w]| (a + b).max(!ones(w - 1)).min(c)),
        "sad" => integer(Whole, |[a, b, c, w]| c + sum_pairs(a, b, w, |a, b| (a - b).abs())),
        "sad_hi" => {
            integer(Whole, |[a, b, c, w]| c + (sum_pairs(a, b, w, |a, b| (a - b).abs()) << 16))
        }
        "msad" => integer(Whole, |[a, b, c, w]| {
            c + sum_pairs(a, b, w, |a, b| if b == 0 { 0 } else { (a - b).abs() })
        }),
        "lerp" => integer(Whole, |[a, b, c, _]| {
            let mean = |at: i64| ((a >> at & 0xFF) + (b >> at & 0xFF) + (c >> at & 1)) >> 1 << at;
            mean(0) | mean(8) | mean(16) | mean(24)
        }),
        "prng" => integer(Whole, |[a, ..]| next_random(a as u32).into()),
        "permlane_idx_gen" => {
            integer(Whole, |[a, b, lane, _]| ((a & 63 & (b - 1)) + (lane & !(b - 1))) << 2)
        }
        _ => return None,
    })
}

impl Formula {
    fn or_if(self, condition: bool, function: fn([i64; 4]) -> i64) -> Self {
        if condition { integer(self.spread, function) } else { self }
    }
}

/// The second result of a family: its carry, overflow or choice. Scalar families that are not here
/// set SCC when their result is not zero.
pub(super) fn flag_of(family: &str, signed: bool) -> Option<Formula> {
    fn overflows(value: i64) -> i64 {
        i32::try_from(value).is_err().into()
    }
    let function: fn([i64; 4]) -> i64 = match family {
        "add" | "addk" if signed => |[a, b, ..]| overflows(a + b),
        "sub" if signed => |[a, b, ..]| overflows(a - b),
        "add" | "addc" | "add_ci" => |[a, b, c, _]| (a + b + c) >> 32,
        "sub" | "subb" | "sub_ci" => |[a, b, c, _]| (a - b - c < 0).into(),
        "subrev" | "subbrev" | "subrev_ci" => |[a, b, c, _]| (b - a - c < 0).into(),
        "mad" if signed => |[a, b, c, _]| (i128::from(a * b) + i128::from(c) < 0).into(),
        "mad" => |[a, b, c, _]| (a as u64 * b as u64).overflowing_add(c as u64).1.into(),
        "lshl1_add" => |[a, b, ..]| ((a << 1) + b >= 1 << 32).into(),
        "lshl2_add" => |[a, b, ..]| ((a << 2) + b >= 1 << 32).into(),
        "lshl3_add" => |[a, b, ..]| ((a << 3) + b >= 1 << 32).into(),
        "lshl4_add" => |[a, b, ..]| ((a << 4) + b >= 1 << 32).into(),
        "min" => |[a, b, ..]| (a < b).into(),
        "max" => |[a, b, ..]| (a >= b).into(),
        "div_scale" => return Some(real(|inputs| division::scale(inputs).1.into())),
        _ => return None,
    };
    Some(integer(Whole, function))
}

/// A comparison. Its third operand is a [`relation`].
pub(super) fn comparison(float: bool, signed: bool) -> Formula {
    match (float, signed) {
        (true, _) => real(|[a, b, relation, _]| {
            (relation as u32 >> a.partial_cmp(&b).map_or(3, |order| order as i32 + 1) & 1).into()
        }),
        (_, true) => integer(Whole, |[a, b, relation, _]| relation >> (a.cmp(&b) as i32 + 1)),
        _ => integer(Whole, |[a, b, relation, _]| {
            relation >> ((a as u64).cmp(&(b as u64)) as i32 + 1)
        }),
    }
}

/// The outcomes that satisfy a comparison: bits for less, equal, greater and unordered.
pub(super) fn relation(name: &str) -> Option<u64> {
    const NAMES: [&str; 16] = [
        "f", "lt", "eq", "le", "gt", "lg", "ge", "o", "u", "nge", "nlg", "ngt", "nle", "neq",
        "nlt", "tru",
    ];
    let name = match name {
        "ne" => "lg",
        "t" => "tru",
        name => name,
    };
    NAMES.iter().position(|known| *known == name).map(|bits| bits as u64)
}

pub(super) fn format_of_width(width: u32) -> NumberFormat {
    match width {
        16 => NumberFormat::F16,
        32 => NumberFormat::F32,
        _ => NumberFormat::F64,
    }
}

/// `v_cmp_class`, on the float's bits.
pub(super) const CLASS: Formula = integer(Whole, |[bits, classes, _, w]| {
    let infinity = format_of_width(w as u32).encode(f64::INFINITY) as i64;
    let smallest_normal = 1 << infinity.trailing_zeros();
    let size = bits & ones(w - 1);
    let rank = [1, smallest_normal, infinity].iter().filter(|&&least| size >= least).count();
    let class = match (size > infinity, bits >> (w - 1) & 1) {
        (true, _) => usize::from(size & smallest_normal >> 1 != 0),
        (_, 1) => 5 - rank,
        _ => 6 + rank,
    };
    classes >> class
});

/// The smaller number, with -0 below +0.
#[inline]
pub(crate) fn min_number(a: f64, b: f64) -> f64 {
    if b.is_nan() || a < b || a == b && a.is_sign_negative() { a } else { b }
}

/// The larger number, with +0 above -0.
#[inline]
pub(crate) fn max_number(a: f64, b: f64) -> f64 {
    if b.is_nan() || a > b || a == b && b.is_sign_negative() { a } else { b }
}

fn minimum(a: f64, b: f64) -> f64 {
    if a.is_nan() || b.is_nan() { f64::NAN } else { min_number(a, b) }
}

fn maximum(a: f64, b: f64) -> f64 {
    -minimum(-a, -b)
}

/// `value` times two to the power `exponent`, rounded once.
pub(super) fn ldexp(value: f64, exponent: f64) -> f64 {
    let (mantissa, own) = frexp(value);
    let total = (own + exponent).clamp(-1100.0, 1100.0) as i32;
    mantissa * 2f64.powi(total / 2) * 2f64.powi(total - total / 2)
}

/// A mantissa in [0.5, 1) and its exponent.
pub(super) fn frexp(value: f64) -> (f64, f64) {
    if value.is_subnormal() {
        let (mantissa, exponent) = frexp(value * 2f64.powi(64));
        return (mantissa, exponent - 64.0);
    }
    if !value.is_normal() {
        return (value, 0.0);
    }
    let bits = value.to_bits();
    (f64::from_bits(bits & !(0x7FF << 52) | 1022 << 52), (bits >> 52 & 0x7FF) as f64 - 1022.0)
}

/// A product in which zero times anything is zero.
fn absorbing_product(a: f64, b: f64) -> f64 {
    if a == 0.0 || b == 0.0 { 0.0 } else { a * b }
}

/// The sine of `turns` whole turns, exact at the multiples of a quarter.
fn sine(turns: f64) -> f64 {
    let angle = turns - turns.round();
    let folded = if angle.abs() > 0.25 { 0.5f64.copysign(angle) - angle } else { angle };
    if turns == 0.0 { turns } else { (folded * TAU).sin() }
}

/// Families over floats. Transcendentals are as exact as the host's, and so within the hardware's
/// stated error but not always equal to its last bit.
pub(super) fn of_floats(family: &str) -> Option<Formula> {
    Some(match family {
        "cvt" => CONVERT,
        "cvt_flr" | "cvt_floor" | "floor" => real(|[a, ..]| a.floor()),
        "cvt_rpi" | "cvt_nearest" => real(|[a, ..]| (a + 0.5).floor()),
        "cvt_off" => real(|[a, ..]| a / 16.0),
        "add" => hot!(real, |[a, b, ..]| a + b),
        "sub" => hot!(real, |[a, b, ..]| a - b),
        "subrev" => real(|[a, b, ..]| b - a),
        "mul" => hot!(real, |[a, b, ..]| a * b),
        "fma" | "fmac" | "fmaak" | "fmamk" => FUSED,
        "mad" | "mac" | "madak" | "madmk" => {
            real(|[a, b, c, w]| format_of_width(w as u32).round(a * b) + c)
        }
        "mul_dx9_zero" => real(|[a, b, ..]| absorbing_product(a, b)),
        "mullit" => real(|[a, b, c, _]| {
            let lowest = f32::MIN.into();
            if b > lowest && c > 0.0 { absorbing_product(a, b) } else { lowest }
        }),
        "mad_dx9_zero" => real(|[a, b, c, _]| f64::from(absorbing_product(a, b) as f32) + c),
        "fma_dx9_zero" | "fmac_dx9_zero" => {
            real(|[a, b, c, w]| if a == 0.0 || b == 0.0 { c } else { fused(a, b, c, w) })
        }
        "min" => real(|[a, b, ..]| min_number(a, b)),
        "max" => hot!(real, |[a, b, ..]| max_number(a, b)),
        "min3" => real(|[a, b, c, _]| min_number(min_number(a, b), c)),
        "max3" => hot!(real, |[a, b, c, _]| max_number(max_number(a, b), c)),
        "minmax" => real(|[a, b, c, _]| max_number(min_number(a, b), c)),
        "maxmin" => real(|[a, b, c, _]| min_number(max_number(a, b), c)),
        "med3" => real(|[a, b, c, _]| match a.is_nan() || b.is_nan() || c.is_nan() {
            true => min_number(min_number(a, b), c),
            false => max_number(min_number(a, b), min_number(max_number(a, b), c)),
        }),
        "minimum" => real(|[a, b, ..]| minimum(a, b)),
        "maximum" => real(|[a, b, ..]| maximum(a, b)),
        "minimum3" => real(|[a, b, c, _]| minimum(minimum(a, b), c)),
        "maximum3" => real(|[a, b, c, _]| maximum(maximum(a, b), c)),
        "minimummaximum" => real(|[a, b, c, _]| maximum(minimum(a, b), c)),
        "maximumminimum" => real(|[a, b, c, _]| minimum(maximum(a, b), c)),
        "ceil" => real(|[a, ..]| a.ceil()),
        "trunc" => real(|[a, ..]| a.trunc()),
        "rndne" => real(|[a, ..]| a.round_ties_even()),
        "fract" => real(|[a, _, _, w]| {
            minimum(a - a.floor(), 1.0 - format_of_width(w as u32).spacing(0.5))
        }),
        "ldexp" => real(|[a, b, ..]| ldexp(a, b)),
        "frexp_mant" => real(|[a, ..]| frexp(a).0),
        "frexp_exp" => real(|[a, ..]| frexp(a).1),
        "rcp" | "rcp_iflag" => real(|[a, ..]| 1.0 / a),
        "sqrt" => real(|[a, ..]| a.sqrt()),
        "rsq" => real(|[a, ..]| 1.0 / a.sqrt()),
        "exp" => hot!(real, |[a, ..]| a.exp2()),
        "log" => real(|[a, ..]| a.log2()),
        "tanh" => real(|[a, ..]| a.tanh()),
        "sin" => real(|[a, ..]| sine(a)),
        "cos" => real(|[a, ..]| sine(0.25 - (a - a.round()).abs())),
        "trig_preop" => real(reduction::segment),
        "div_scale" => real(|inputs| division::scale(inputs).0),
        "div_fixup" => real(division::fix_up),
        _ => return None,
    })
}
