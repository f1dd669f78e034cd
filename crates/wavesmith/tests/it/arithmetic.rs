//! Integer division, NaN, rounding and the functions of f32, against Rust's own arithmetic.

use wavesmith::{
    ArgValues,
    DataType::{self, Bf16, F16, F32, F64, I8, I32},
    Kernel, Processor,
    graph::{Axis, Builder, Value},
};

use crate::host::{Array, assert_gives, graph, run};

const INTEGERS: [i32; 12] =
    [i32::MIN, i32::MIN + 1, -641, -8, -7, -1, 0, 1, 2, 7, 1 << 30, i32::MAX];

fn row<'g>(kernel: &'g Builder, ty: DataType, length: usize) -> Value<'g> {
    kernel.pointer("x", ty).row(length as u32).load((0, 0), [1, length as u32])
}

/// Stores rows of one length under one another, as `y`.
fn store_rows<'g>(kernel: &'g Builder, ty: DataType, rows: &[Value<'g>]) {
    let length = rows[0].shape()[1];
    let y = kernel.pointer("y", ty).row_major(rows.len() as u32, length, length);
    (0..).zip(rows).for_each(|(index, &row)| y.store((index, 0), row));
}

#[test]
fn division_truncates_and_wraps_wherever_the_divisor_comes_from() {
    for divisor in INTEGERS {
        let graph = graph(|kernel| {
            let (x, argument) = (row(kernel, I32, INTEGERS.len()), kernel.scalar("d", I32));
            let wrapped = (argument + i32::MAX) * 3 - argument * 2 - i32::MAX.wrapping_mul(3);
            let loaded = kernel.pointer("loaded", I32).read();
            let rows =
                [kernel.constant(divisor), argument, wrapped, loaded].map(|by| [x / by, x % by]);
            store_rows(kernel, I32, rows.as_flattened());
        });
        let by = if divisor == 0 { 1 } else { divisor };
        let want = [INTEGERS.map(|x| x.wrapping_div(by)), INTEGERS.map(|x| x.wrapping_rem(by))];
        let want: Vec<_> = want.as_flattened().repeat(4).into_iter().map(f64::from).collect();
        let arrays = [
            Array("x", I32, INTEGERS.map(f64::from).into()),
            Array("loaded", I32, vec![divisor.into()]),
            Array("y", I32, vec![0.0; want.len()]),
        ];
        assert_gives(&graph, &ArgValues::new().with("d", divisor), &arrays, &want);
    }
}

#[test]
fn a_divisor_may_come_from_a_cast_or_an_overflow() {
    let graph = graph(|kernel| {
        let (x, n) = (kernel.indices(Axis::Columns, 64), kernel.size("n"));
        let divisors = [
            kernel.constant(16.0).cast(I32),
            kernel.constant(16.0).sqrt().cast(I32),
            n.cast(F32).sqrt().cast(I32),
            (n + 250).cast(I8).cast(I32),
            -5 - (n + i32::MIN),
            kernel.scalar("m", I32).default_to(-5) - (n + i32::MIN),
        ];
        store_rows(kernel, I32, &divisors.map(|divisor| x / divisor));
    });
    let divisors = [16, 4, 3, 3, i32::MAX - 13, i32::MAX - 13];
    let want: Vec<_> =
        divisors.iter().flat_map(|by| (0..64).map(move |x| f64::from(x / by))).collect();
    assert_gives(
        &graph,
        &ArgValues::new().with("n", 9),
        &[Array("y", I32, vec![-1.0; 384])],
        &want,
    );
}

#[test]
fn min_and_max_keep_nan_and_fmin_and_fmax_drop_it() {
    const NAN: f64 = f64::NAN;
    for ty in [F32, F64] {
        let graph = graph(|kernel| {
            let x = row(kernel, ty, 3);
            let other = kernel.pointer("other", ty).row(3).load((0, 0), [1, 3]);
            let along = [Value::max_along, Value::min_along, Value::fmax_along, Value::fmin_along];
            let along = along.map(|reduce| reduce(x, Axis::Columns).broadcast([1, 3]));
            let pairs = [x.max(0), x.min(0), x.max(other), x.min(other), x.fmax(other), x.fmin(0)];
            store_rows(kernel, ty, &[&pairs[..], &along].concat());
        });
        let want = [
            [NAN, 0.0, 3.0],
            [NAN, -2.0, 0.0],
            [NAN, NAN, 5.0],
            [NAN, NAN, 3.0],
            [1.0, -2.0, 5.0],
            [0.0, -2.0, 0.0],
            [NAN; 3],
            [NAN; 3],
            [3.0; 3],
            [-2.0; 3],
        ];
        let arrays = [
            Array("x", ty, vec![NAN, -2.0, 3.0]),
            Array("other", ty, vec![1.0, NAN, 5.0]),
            Array("y", ty, vec![7.0; 30]),
        ];
        assert_gives(&graph, &ArgValues::new(), &arrays, want.as_flattened());
    }
}

/// Each number lies just beside a tie of the narrow type, and would be that tie as an f32.
#[test]
fn a_cast_to_a_narrow_float_rounds_once() {
    let (nudge, big) = (2f64.powi(-40), 2f64.powi(30));
    let cases = [
        (F64, F16, [2049.0 + nudge, 2051.0 - nudge, 2049.0], [2050.0, 2050.0, 2048.0]),
        (
            I32,
            Bf16,
            [big + big / 256.0 + 1.0, -big - big / 256.0 - 1.0, 257.0],
            [big + big / 128.0, -big - big / 128.0, 256.0],
        ),
    ];
    for (from, to, x, want) in cases {
        let graph = graph(|kernel| store_rows(kernel, to, &[row(kernel, from, 3).cast(to)]));
        assert_gives(
            &graph,
            &ArgValues::new(),
            &[Array("x", from, x.into()), Array("y", to, vec![0.0; 3])],
            &want,
        );
    }
}

#[test]
fn results_of_arithmetic_round_to_the_nearest_even_bf16_and_nans_stay() {
    const LENGTH: u32 = 4096;
    let graph = graph(|kernel| {
        let x = row(kernel, I32, LENGTH as usize).bitcast(F32);
        store_rows(kernel, Bf16, &[x * kernel.scalar("factor", F32)]);
    });
    let highs =
        [0, 1, 0x7f, 0x3f80, 0x3f81, 0x3fff, 0x7f7e, 0x7f7f, 0x7f80, 0x7fc0, 0x7ffe, 0x7fff];
    let lows = [0, 1, 0x7fff, 0x8000, 0x8001, 0xfffe, 0xffff];
    // The counts have no common factor, so every sign, high half and low half meet.
    let bits = |at: usize| ((at % 5 % 2) as u32) << 31 | highs[at % 12] << 16 | lows[at % 7];
    let words: Vec<_> = (0..LENGTH as usize).map(bits).collect();
    let nearest = |&word: &u32| {
        let (down, rest) = (word & 0xffff_0000, word & 0xffff);
        let goes_up = rest > 0x8000 || rest == 0x8000 && down & 0x1_0000 != 0;
        let is_kept = f32::from_bits(word).is_nan();
        f64::from(f32::from_bits(if is_kept { word } else { down + (u32::from(goes_up) << 16) }))
    };
    let want: Vec<_> = words.iter().map(nearest).collect();
    let x = words.iter().map(|&word| f64::from(word as i32)).collect();
    let arrays = [Array("x", I32, x), Array("y", Bf16, vec![0.0; want.len()])];
    assert_gives(&graph, &ArgValues::new().with("factor", 1.0), &arrays, &want);
    let assembly = Kernel::from_graph(&graph, Processor::Gfx942).unwrap().assembly();
    assert!(assembly.contains("v_pk_max_i16"), "they are rounded in pairs");
}

#[test]
fn a_product_is_rounded_to_f32_before_it_is_stored_as_f16() {
    const LENGTH: usize = 4096;
    let graph = graph(|kernel| {
        store_rows(kernel, F16, &[row(kernel, F32, LENGTH) * kernel.scalar("factor", F32)]);
    });
    // The first product is just below a tie, and becomes that tie in f32. Rounded once, it would go down.
    let (step, last_place) = (1.0 / 1024.0, f64::from(f32::EPSILON));
    let x = [1.0 + 1.5 * step + last_place, -0.0, 7e4, f64::NAN, -3.0];
    let y = [1.0 + 2.0 * step, -0.0, f64::INFINITY, f64::NAN, -3.0];
    let [x, want] = [x, y].map(|few| few.into_iter().cycle().take(LENGTH).collect::<Vec<_>>());
    let arrays = [Array("x", F32, x), Array("y", F16, vec![0.0; LENGTH])];
    let scalars = ArgValues::new().with("factor", 1.0 - last_place);
    assert_gives(&graph, &scalars, &arrays, &want);

    let kernel = Kernel::from_graph(&graph, Processor::Gfx942).unwrap();
    assert!(kernel.assembly().contains("v_fma_mixlo_f16"), "one instruction does both");
    assert!(run(&kernel, &scalars, &arrays).unwrap()[1].is_sign_negative());
}

/// The largest error of `function` in units of the last place, over every sign and exponent of a
/// normal f32 and then more closely from -104 to 104. Results that flush to zero are left out.
fn largest_error(function: for<'g> fn(Value<'g>) -> Value<'g>, exact: fn(f64) -> f64) -> f64 {
    let graph = graph(|kernel| {
        let length = kernel.size("length");
        let [x, y] = ["x", "y"].map(|name| kernel.pointer(name, F32).row(length));
        let origin = (0, kernel.grid(length.div_ceil(4096), 1, 1)[0] * 4096);
        y.store(origin, function(x.load(origin, [1, 4096])));
    });
    let mut rng = fastrand::Rng::with_seed(1);
    let mut x: Vec<_> =
        (0..1 << 16).map(|_| f32::from_bits(rng.u32(..))).filter(|x| x.is_normal()).collect();
    x.extend((0..1 << 17).map(|index| (rng.f32() * 2.0 - 1.0) * [104.0, 2.0][index % 2]));
    x.extend([0.0, f32::INFINITY, f32::NEG_INFINITY, f32::NAN]);
    let x: Vec<_> = x.into_iter().map(f64::from).collect();
    let (kernel, length) = (Kernel::from_graph(&graph, Processor::Gfx942).unwrap(), x.len());
    let arrays = [Array("x", F32, x.clone()), Array("y", F32, vec![0.0; length])];
    let got = run(&kernel, &ArgValues::new().with("length", length as u32), &arrays).unwrap();
    let error = |(&x, got): (&f64, f64)| match exact(x) {
        want if got == 0.0 && want.abs() < 1.001 * f64::from(f32::MIN_POSITIVE) => 0.0,
        want if got == f64::from(want as f32) && got.is_infinite()
            || got.is_nan() && want.is_nan() =>
        {
            0.0
        }
        want => (got - want).abs() / F32.format(Processor::Gfx942).spacing(want),
    };
    x.iter().zip(got).map(error).map(f64::abs).max_by(f64::total_cmp).unwrap()
}

/// The bounds are those of docs/kernel-graphs.md.
#[test]
fn the_functions_of_f32_are_within_their_stated_bounds() {
    let errors = [
        ("exp", largest_error(|x| x.exp(), f64::exp), 1.0),
        ("sigmoid", largest_error(|x| x.sigmoid(), |x| 1.0 / (1.0 + (-x).exp())), 2.5),
        ("tanh", largest_error(|x| x.tanh(), f64::tanh), 2.0),
        ("ln", largest_error(|x| x.ln(), f64::ln), 1.5),
        ("exp2", largest_error(|x| x.exp2(), f64::exp2), 0.51),
        ("log2", largest_error(|x| x.log2(), f64::log2), 0.51),
        ("recip", largest_error(|x| x.recip(), f64::recip), 0.51),
        ("sqrt", largest_error(|x| x.sqrt(), f64::sqrt), 0.51),
        ("rsqrt", largest_error(|x| x.rsqrt(), |x| x.sqrt().recip()), 0.51),
    ];
    println!("{errors:.2?}");
    assert!(errors.iter().all(|(_, error, bound)| error <= bound));
}
