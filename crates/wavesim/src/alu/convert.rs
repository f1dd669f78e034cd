//! Conversions that pack, unpack, scale, look up or round stochastically.

use gpu_arch::{Modifier, NumberFormat};
use smallvec::SmallVec;

use super::{
    decode::Decoder,
    formulas::{CONVERT, MOVE, integer, next_random, real},
    number::{Rounding, Type},
    part::{Field, Formula, Input, Output, Part, Place, Spread},
};
use crate::operands::Operands;

pub(super) fn is_packing(family: &str) -> bool {
    ["cvt_pk", "cvt_norm", "cvt_sr", "cvt_scale", "pack", "ashr_pk", "sat_pk"]
        .iter()
        .any(|start| family.starts_with(start))
        && !family.starts_with("pack_")
}

/// One part for each element converted.
pub(super) fn packing(decoder: &Decoder) -> Option<Vec<Part>> {
    let Decoder { operands, mut from, mut to, .. } = *decoder;
    let family = decoder.family.as_str();
    let words: SmallVec<[&str; 4]> = family.split('_').collect();
    let count = match words.iter().find_map(|word| word.split_once("pk")) {
        Some(("2x", _)) => 32,
        Some((_, count)) => count.parse().unwrap_or(2),
        None => 1 + u32::from(family == "pack"),
    };
    let last = decoder.sources.len().checked_sub(1)?;
    let stochastic = words.contains(&"sr");
    let rounding = (stochastic || family.ends_with("rtz")).then_some(Rounding::TowardZero);
    let exponent = || {
        let scale = operands.field(&decoder.sources[last], Type::F32)?;
        Some(Input::new(scale.element(23, 1).element(0, 8), Type::Float(NumberFormat::E8M0)))
    };
    let random = |index| decoder.source(index, Type::U32);
    let (formula, extra): (Formula, Vec<Input>) = match words[..] {
        ["cvt", "pk"] if to == Type::Unsigned(8) => return insert_byte(decoder),
        ["cvt", "sr", ..] => (DITHER, vec![random(last)?]),
        ["cvt", "scalef32", "sr", ..] => (DITHER, vec![random(1)?, exponent()?]),
        ["cvt", "scalef32", ..] if to.bits() < from.bits() => {
            (real(|[a, b, ..]| a / b), vec![exponent()?])
        }
        ["cvt", "scalef32", ..] => (real(|[a, b, ..]| a * b), vec![exponent()?]),
        ["cvt", "scale", ..] => (real(|[a, b, ..]| a * b), vec![shared_scale(decoder)?]),
        _ if family.ends_with("norm") && to == Type::Signed(16) => {
            (real(|[a, ..]| (a.clamp(-1.0, 1.0) * 32767.0).round_ties_even()), vec![])
        }
        _ if family.ends_with("norm") => (real(|[a, ..]| (a * 65535.0).round_ties_even()), vec![]),
        ["ashr", _] => {
            let shifted = real(|[a, b, ..]| (a / 2f64.powf(b)).floor());
            (shifted, vec![decoder.source(last, Type::Unsigned(5))?])
        }
        ["pack"] => {
            to = Type::Unsigned(16);
            (MOVE, vec![])
        }
        _ => (CONVERT, vec![]),
    };
    let data = decoder.sources.len().checked_sub(extra.len())? as u32;
    let whole = decoder.output(to, count * to.bits())?;
    // gfx1250's `clamp` turns fp8 into E5M3.
    if data == 0 || whole.clamp && from.bits().min(to.bits()) == 8 {
        return None;
    }
    let source_type = from;
    if family == "pack" {
        from = from.raw();
    }
    let part = |element: u32| {
        let (index, bits) = ((element % data) as usize, count / data * from.bits());
        let source = decoder.selected(index, source_type, bits)?;
        let field = source.element(element / data, from.bits());
        let mut inputs = vec![Operands::input(&decoder.sources[index], field, from)];
        inputs.extend(&extra);
        let mut control = 0;
        if stochastic {
            inputs.resize(3, Input::constant(1));
            let format = DITHERED.iter().position(|&format| Type::Float(format) == to)? as u32;
            let halves = count > 1 && operands.processor().operand_rules().dithers_in_pairs;
            let (steps, half) = if halves { (element / 2, 1 + element % 2) } else { (element, 0) };
            control = u32::from_le_bytes([format, steps, half, 0].map(|part| part as u8));
        }
        let output = Output { field: whole.field.element(element, to.bits()), rounding, ..whole };
        Some(Part::new(formula, &inputs, control, output))
    };
    (0..count).map(part).collect()
}

/// The formats that [`DITHER`] can name.
const DITHERED: [NumberFormat; 9] = {
    use NumberFormat as F;
    [F::F16, F::BF16, F::E4M3, F::E5M2, F::E4M3_FNUZ, F::E5M2_FNUZ, F::E2M3, F::E3M2, F::E2M1]
};

/// Scales a value and adds a random part of the gap to the next number, ready for truncation. The
/// bytes of `control` are an index into [`DITHERED`], how often the seed advances, and which half of
/// it counts, from 1, or 0 for all.
const DITHER: Formula = real(|[value, seed, scale, control]| {
    let [format, steps, half, _] = (control as u32).to_le_bytes();
    let bits = (0..steps).fold(seed as u32, |bits, _| next_random(bits));
    let bits = [bits, bits << 16, bits & !0xFFFF][usize::from(half)];
    let value = value / scale;
    let noise = DITHERED[usize::from(format)].spacing(value) * f64::from(bits) / 2f64.powi(32);
    value + noise.copysign(value)
});

/// The scale of `v_cvt_scale_`: tables 36 and 37 of the CDNA5 manual, as MLIR's AMDGPU dialect
/// reads them. The manual's pseudocode, which takes each lane's own byte, is at odds with them.
fn shared_scale(decoder: &Decoder) -> Option<Input> {
    let select = decoder.operands.value(Modifier::ScaleSel);
    let bit = |index: u32| select >> index & 1;
    let (upper, byte, apart) = match (decoder.from.bits(), bit(3), bit(2)) {
        (8, 0, odd) => (bit(0), 2 * bit(1) + odd, 0),
        (8, _, 0) => (bit(1), 2 * bit(1), 8),
        (8, ..) => return None,
        (.., 0) => (bit(0), 2 * bit(1), 8),
        _ => (bit(0), bit(1), 16),
    };
    let shared = |index: usize, vector| Place::Shared {
        index: index as u16,
        vector,
        first: 16 * upper as u8,
        apart,
    };
    let place = match decoder.operands.field(decoder.sources.last()?, Type::U32)?.place {
        Place::Vector(index) => shared(index, true),
        Place::Scalar(index) => shared(index, false),
        // A constant serves only if both halves of the wave find the same byte in it.
        Place::Constant(bits) if (bits ^ bits >> apart) >> (8 * byte) & 0xFF == 0 => {
            Place::Constant(bits)
        }
        _ => return None,
    };
    Some(Input::new(Field::new(place, 32).element(byte, 8), Type::Float(NumberFormat::E8M0)))
}

/// `v_perm_pk16`: 16 indices into a table of 16 entries, whose upper part is source 0.
pub(super) fn look_up(decoder: &Decoder) -> Option<Vec<Part>> {
    let formula = integer(Spread::Whole, |[upper, lower, index, width]| {
        let table = u128::from(upper as u64) << if width == 4 { 32 } else { 64 };
        ((table | u128::from(lower as u64)) >> (index * width)) as i64
    });
    let whole = |index| decoder.operands.field(decoder.sources.get(index)?, Type::Unsigned(64));
    let (width, output) = (decoder.to.bits(), decoder.output(decoder.to, 64)?);
    let part = |element| {
        let fields = [whole(0)?, whole(1)?, whole(2)?.element(element, 4)];
        let inputs = fields.map(|field| Input::new(field, Type::Unsigned(64)));
        let field = output.field.element(element, width);
        Some(Part::new(formula, &inputs, width, Output { field, ..output }))
    };
    (0..16).map(part).collect()
}

/// `v_cvt_pk_u8_f32`: source 1 says which byte of source 2 to replace.
fn insert_byte(decoder: &Decoder) -> Option<Vec<Part>> {
    let formula = integer(Spread::Whole, |[value, byte, old, _]| {
        let (value, at) = (f32::from_bits(value as u32).round_ties_even() as u8, 8 * (byte & 3));
        old & !(0xFF << at) | i64::from(value) << at
    });
    let value = Input { ty: Type::U32, ..decoder.source(0, Type::F32)? };
    let inputs = [value, decoder.source(1, Type::U32)?, decoder.source(2, Type::U32)?];
    Some(vec![Part::new(formula, &inputs, 32, decoder.output(Type::U32, 32)?)])
}
