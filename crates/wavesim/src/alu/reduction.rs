//! `v_trig_preop_f64`, with which sines and cosines reduce a large angle.

use super::formulas::ldexp;

/// The first 1,201 bits of 2/π after the point.
#[rustfmt::skip]
const TWO_OVER_PI: [u64; 19] = [
    0xA2F9836E4E441529, 0xFC2757D1F534DDC0, 0xDB6295993C439041, 0xFE5163ABDEBBC561,
    0xB7246E3A424DD2E0, 0x06492EEA09D1921C, 0xFE1DEB1CB129A73E, 0xE88235F52EBB4484,
    0xE99C7026B45F7E41, 0x3991D639835339F4, 0x9C845F8BBDF9283B, 0x1FF897FFDE05980F,
    0xEF2F118B5A0A6D1F, 0x6D367ECF27CB09B7, 0x4F463F669E5FEA2D, 0x7527BAC7EBE5F17B,
    0x3D0739F78A5292EA, 0x6BFB5FB11F8D5D08, 0x56033046FC7B0000,
];

/// One run of 53 bits of 2/π, counted from the first that matters for an angle of this size.
pub(super) fn segment([angle, segment, ..]: [f64; 4]) -> f64 {
    let exponent = (angle.to_bits() >> 52 & 0x7FF) as usize;
    let shift = 53 * segment as usize + exponent.saturating_sub(1077);
    let word = |index: usize| u128::from(TWO_OVER_PI.get(index).copied().unwrap_or(0));
    let bits = (word(shift / 64) << 64 | word(shift / 64 + 1)) << (shift % 64) >> (128 - 53);
    let lift = if exponent >= 1968 { 128.0 } else { 0.0 };
    ldexp(bits as f64, lift - 53.0 - shift as f64)
}
