//! Conversions that pack, unpack, scale or round stochastically.

use gpu_arch::NumberFormat;
use smallvec::SmallVec;

use super::{
    decode::Decoder,
    formulas::{CONVERT, MOVE, integer, real},
    number::{Rounding, Type},
    part::{Formula, Input, Output, Part, Spread},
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
    let mut rounding = family.ends_with("rtz").then_some(Rounding::TowardZero);
    let (formula, extra): (Formula, Option<Input>) = match words[..] {
        ["cvt", "pk"] if to == Type::Unsigned(8) => return insert_byte(decoder),
        ["cvt", "sr"] if to.bits() == 8 && from == Type::F32 => {
            rounding = Some(Rounding::TowardZero);
            (stochastic(), Some(decoder.source(last, Type::U32)?))
        }
        // The manuals do not say which random bits the other stochastic conversions use, and their
        // table of the scales that `v_cvt_scale_` picks is at odds with their pseudocode.
        _ if words.contains(&"sr") || words.contains(&"scale") => return None,
        ["cvt", "scalef32", ..] => {
            let scale = operands.field(&decoder.sources[last], Type::F32)?;
            let exponent = scale.element(23, 1).element(0, 8);
            let scale = Input::new(exponent, Type::Float(NumberFormat::E8M0));
            let widens = to.bits() > from.bits();
            (if widens { real(|[a, b, ..]| a * b) } else { real(|[a, b, ..]| a / b) }, Some(scale))
        }
        _ if family.ends_with("norm") && to == Type::Signed(16) => {
            (real(|[a, ..]| (a.clamp(-1.0, 1.0) * 32767.0).round_ties_even()), None)
        }
        _ if family.ends_with("norm") => (real(|[a, ..]| (a * 65535.0).round_ties_even()), None),
        ["ashr", _] => {
            let shifted = real(|[a, b, ..]| (a / 2f64.powf(b)).floor());
            (shifted, Some(decoder.source(last, Type::Unsigned(5))?))
        }
        ["pack"] => {
            to = Type::Unsigned(16);
            (MOVE, None)
        }
        _ => (CONVERT, None),
    };
    let data = decoder.sources.len() as u32 - u32::from(extra.is_some());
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
        let mut inputs = SmallVec::<[Input; 2]>::new();
        inputs.push(Operands::input(&decoder.sources[index], field, from));
        inputs.extend(extra);
        let output = Output { field: whole.field.element(element, to.bits()), rounding, ..whole };
        let Type::Float(format) = to else { return Some(Part::new(formula, &inputs, 0, output)) };
        // The last operand tells `stochastic` how many mantissa bits the result has.
        let mantissa = -format.spacing(1.0).log2() as u32;
        Some(Part::new(formula, &inputs, mantissa, output))
    };
    (0..count).map(part).collect()
}

/// Adds the top random bits below the last mantissa bit that is kept, ready for truncation.
fn stochastic() -> Formula {
    real(|[value, random, _, mantissa]| {
        let noise = random as u32 >> (9 + mantissa as u32);
        let bits = (value as f32).to_bits();
        if value.is_normal() { f32::from_bits(bits + noise).into() } else { value }
    })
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
