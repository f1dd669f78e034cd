//! Types of a byte or less in memory, against bits that are packed and decoded here.

use wavesmith::{
    ArgValues,
    DataType::{self, E8m0, F32, Fp4, Fp6, I4, I32, U4, U8},
};

use crate::host::{Array, assert_gives, graph};

/// Elements in a tile, and in the tensor that it overhangs.
const TILE: u32 = 256;
const LENGTH: u32 = 208;

/// `codes` of `bits` bits each as bytes, with the first lowest.
fn packed(codes: &[u32], bits: u32) -> Vec<f64> {
    let stream: Vec<_> =
        codes.iter().flat_map(|code| (0..bits).map(move |bit| code >> bit & 1)).collect();
    stream.chunks(8).map(|byte| byte.iter().rfold(0, |sum, bit| sum * 2 + bit).into()).collect()
}

/// By the OCP microscaling formats, and two's complement.
fn decoded(ty: DataType, code: u32) -> f64 {
    let float = |fraction_bits: u32| {
        let (sign, exponent) = (code >> (fraction_bits + 2), code >> fraction_bits & 3);
        let fraction = f64::from(code % (1 << fraction_bits)) / f64::from(1 << fraction_bits);
        let magnitude = if exponent == 0 {
            fraction
        } else {
            (1.0 + fraction) * f64::from(1 << (exponent - 1))
        };
        if sign == 1 { -magnitude } else { magnitude }
    };
    match ty {
        I4 if code >= 8 => f64::from(code) - 16.0,
        Fp4 => float(1),
        Fp6 => float(3),
        E8m0 => 2f64.powi(code as i32 - 127),
        _ => code.into(),
    }
}

fn codes(ty: DataType) -> Vec<u32> {
    (0..LENGTH).map(|index| (index * 37 + index / 16) % (1 << ty.bits()).min(255)).collect()
}

#[test]
fn packed_elements_are_loaded_and_cast() {
    for ty in [I4, U4, U8, Fp4, Fp6, E8m0] {
        let graph = graph(|kernel| {
            let x = kernel.pointer("x", ty).row(LENGTH).load((0, 0), [1, TILE]);
            kernel.pointer("y", F32).row(LENGTH).store((0, 0), x.cast(F32));
        });
        let want: Vec<_> = codes(ty).into_iter().map(|code| decoded(ty, code)).collect();
        let arrays = [
            Array("x", U8, packed(&codes(ty), ty.bits())),
            Array("y", F32, vec![-99.0; want.len()]),
        ];
        assert_gives(&graph, &ArgValues::new(), &arrays, &want);
    }
}

#[test]
fn packed_elements_are_cast_and_stored() {
    for ty in [I4, U4, U8, Fp4, Fp6] {
        let wide = if ty.is_integer() { I32 } else { F32 };
        let graph = graph(|kernel| {
            let x = kernel.pointer("x", wide).row(LENGTH).load((0, 0), [1, TILE]);
            kernel.pointer("y", ty).row(LENGTH).store((0, 0), x.cast(ty));
        });
        let x = codes(ty).into_iter().map(|code| decoded(ty, code)).collect();
        let want = packed(&codes(ty), ty.bits());
        let arrays = [Array("x", wide, x), Array("y", U8, vec![0.0; want.len()])];
        assert_gives(&graph, &ArgValues::new(), &arrays, &want);
    }
}
