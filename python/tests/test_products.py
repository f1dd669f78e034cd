from typing import Any, cast

import ml_dtypes
import numpy as np
import pytest
from support import BF16, Tensor, assert_close, normal, whole, wide

import wavesmith
from wavesmith import Quantized

ARCH = "gfx942"
FP8: Any = ml_dtypes.float8_e4m3fnuz

VIEWS = {
    "plain": lambda r, c: whole(r, c),
    "transposed": lambda r, c: whole(c, r).T,
    "sliced": lambda r, c: whole(r + 3, c + 5)[2:-1, 1:-4],
    "strided": lambda r, c: whole(2 * r, 3 * c)[::2, ::3],
    "reversed": lambda r, c: whole(r, c)[::-1, ::-1],
    "broadcast": lambda r, c: np.broadcast_to(whole(c), (r, c)),
}


@pytest.mark.parametrize("view", VIEWS)
def test_factors_and_results_may_have_any_strides(view: str) -> None:
    a, b = VIEWS[view](19, 37), VIEWS[view](37, 22)
    assert np.array_equal(wavesmith.matmul(a, b, arch=ARCH), a @ b)
    if view != "broadcast":
        out = VIEWS[view](19, 22)
        assert wavesmith.matmul(a, b, out=out, arch=ARCH) is out
        assert np.array_equal(out, a @ b)


@pytest.mark.parametrize(
    ("a", "b"),
    [
        ((5,), (5,)),
        ((5,), (2, 5, 3)),
        ((2, 4, 5), (5,)),
        ((2, 3, 4, 5), (5, 6)),
        ((2, 1, 4, 5), (3, 5, 6)),
        ((4, 1), (1, 6)),
        ((0, 5), (5, 3)),
        ((4, 0), (0, 3)),
        ((0, 4, 5), (1, 5, 3)),
    ],
)
def test_shapes_follow_numpy(a: tuple[int, ...], b: tuple[int, ...]) -> None:
    left, right = whole(*a), whole(*b)
    np.testing.assert_array_equal(
        wavesmith.matmul(left, right, arch=ARCH), left @ right, strict=True
    )


@pytest.mark.parametrize(
    ("arch", "dtype", "result"),
    [
        ("gfx1100", BF16, BF16),
        ("gfx942", np.float32, np.float32),
        ("gfx90a", np.float64, np.float64),
        ("gfx908", np.int8, np.int32),
        ("gfx942", FP8, np.float32),
        ("gfx1201", ml_dtypes.float8_e4m3fn, np.float32),
    ],
)
def test_types(arch: str, dtype: Any, result: Any) -> None:
    a, b = whole(9, 24, dtype=dtype), whole(24, 7, dtype=dtype)
    wanted = (wide(a) @ wide(b)).astype(result)
    np.testing.assert_array_equal(wavesmith.matmul(a, b, arch=arch), wanted, strict=True)


def test_the_epilogue_and_results_that_overlap_an_input() -> None:
    a, b, bias, add = whole(2, 9, 12)[:, :5], whole(12, 12), whole(12), whole(5, 12)
    got = wavesmith.matmul(a, b, bias=bias, add=add, alpha=0.5, activation="relu", arch=ARCH)
    assert np.array_equal(got, np.maximum(0.5 * a @ b + bias, 0) + add)
    x = whole(12, 12)
    wanted = x @ b + x
    wavesmith.matmul(x, b, add=x, out=x, arch=ARCH)
    assert np.array_equal(x, wanted)


def test_a_config_decides_the_kernel_but_not_what_it_computes() -> None:
    a, b = whole(20, 512), whole(512, 20)
    with wavesmith.profile() as profile:
        got = wavesmith.matmul(a, b, arch=ARCH, config={"tile": (32, 32, 32), "split_k": 3})
    spec = profile.launches[0].kernel.spec
    assert spec and (spec.tile, spec.split) == ("32x32x32", "split-k:3")
    assert np.array_equal(got, a @ b) and profile.microseconds > 1
    with pytest.raises(wavesmith.ArgumentError, match="`config` has type_a"):
        wavesmith.matmul(a, b, arch=ARCH, config={"type": "bf16"})


def test_options_that_are_changed_in_place_take_effect() -> None:
    a, b, alpha = whole(20, 64), whole(64, 20), np.array(1.0)
    config = {"tile": [32, 32, 32]}
    for side in (32, 16):
        config["tile"][0] = alpha[...] = side
        with wavesmith.profile() as profile:
            got = wavesmith.matmul(a, b, alpha=cast(float, alpha), config=config, arch=ARCH)
        spec = profile.launches[0].kernel.spec
        assert spec and spec.tile == f"{side}x32x32" and np.array_equal(got, side * (a @ b))


@pytest.mark.parametrize(
    ("change", "error", "named"),
    [
        ({"b": whole(5, 3)}, wavesmith.ShapeError, "`b` has shape"),
        ({"a": whole()}, wavesmith.ShapeError, "`a` has shape"),
        ({"bias": whole(4)}, wavesmith.ShapeError, "`bias` has shape"),
        ({"out": whole(3, 2)}, wavesmith.ShapeError, "`out` has shape"),
        ({"b": whole(4, 3, dtype=BF16)}, wavesmith.DTypeError, "`b` is bfloat16"),
        ({"a": whole(2, 4, dtype=">f2")}, wavesmith.DTypeError, "`a` is >f2"),
        ({"a": whole(2, 4, dtype=np.int64)}, wavesmith.DTypeError, "`a` is int64"),
        ({"a": [[1.0]]}, wavesmith.DTypeError, "`a` is a list"),
        ({"b": 2.0}, wavesmith.DTypeError, "`b` must be an array"),
        ({"b": whole(4, 3, dtype=ml_dtypes.float8_e4m3fn)}, wavesmith.DTypeError, "`b`.*fnuz"),
        ({"out_dtype": np.complex64}, wavesmith.DTypeError, "`out_dtype`"),
        ({"out": np.broadcast_to(whole(3), (2, 3))}, wavesmith.ArgumentError, "`out` is read-only"),
        ({"activation": "swish"}, wavesmith.ArgumentError, "swish"),
        ({"activation": np.tanh}, wavesmith.ArgumentError, "`activation` must be a name"),
        ({"alpha": [2]}, wavesmith.ArgumentError, "`alpha` must be a finite number"),
        ({"alpha": np.inf}, wavesmith.ArgumentError, "`alpha` must be a finite number"),
        ({"config": "32x32x32"}, wavesmith.ArgumentError, "`config` must be a mapping"),
        ({"config": {"waves": 4, "tile": object()}}, wavesmith.SpecError, "`tile` cannot be"),
        ({"arch": ["gfx942"]}, wavesmith.ArgumentError, "`arch` must be a name"),
        ({"arch": None}, wavesmith.DeviceError, "`a` is on the host"),
        ({"arch": "sm_90"}, wavesmith.SpecError, "sm_90"),
    ],
)
def test_a_mistake_names_its_argument(change: Any, error: type[Exception], named: str) -> None:
    with pytest.raises(error, match=named):
        wavesmith.matmul(**{"a": whole(2, 4), "b": whole(4, 3), "arch": ARCH} | change)


def dequantized(weight: Quantized) -> Tensor:
    codes = weight.codes.view(np.int8)
    if weight.type == "int4":
        codes = np.stack([codes << 4 >> 4, codes >> 4], -1).reshape(*codes.shape[:-1], -1)
    group = np.arange(codes.shape[-1]) // (weight.group_size or codes.shape[-1])
    zeros = 0 if weight.zero_points is None else wide(weight.zero_points)[..., group]
    return np.asarray((wide(codes) - zeros) * wide(weight.scales)[..., group])


def silu(x: Tensor) -> Tensor:
    return np.asarray(x / (1 + np.exp(-x)))


@pytest.mark.parametrize(
    ("arch", "dtype", "codes", "group_size", "zero_points"),
    [
        ("gfx942", np.float16, "int4", 128, False),
        ("gfx1100", BF16, "int4", 32, True),
        ("gfx950", BF16, "int8", None, True),
    ],
)
def test_quantized_weights(
    arch: str, dtype: Any, codes: str, group_size: int | None, zero_points: bool
) -> None:
    x, plain = normal(2, 3, 192, dtype=dtype), normal(64, 192, dtype=dtype)
    weight = wavesmith.quantize(plain, codes, group_size=group_size, zero_points=zero_points)
    assert np.abs(dequantized(weight) - wide(plain)).max() <= 0.6 * wide(weight.scales).max()
    wanted = wide(x) @ dequantized(weight).T
    with wavesmith.profile() as profile:
        assert_close(wavesmith.linear(x, weight, arch=arch), wanted)
    assert len(profile.launches) == 1, "nothing is copied"
    gated = wavesmith.linear(x, weight.preshuffle(), gated=True, arch=arch)
    assert_close(gated, silu(wanted[..., :32]) * wanted[..., 32:], 3)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_weights_round_to_the_nearest_code(dtype: Any) -> None:
    plain = normal(2000, 80, dtype=dtype)  # It is rounded in several blocks.
    plain[0], plain[1], plain[2] = 0, np.abs(plain[1]), -np.abs(plain[2])
    for codes, zero_points in (("int4", False), ("int4", True), ("int8", True)):
        weight = wavesmith.quantize(plain, codes, group_size=32, zero_points=zero_points)
        steps = wide(weight.scales).repeat(32, 1)[:, :80]
        assert (np.abs(dequantized(weight) - plain) <= 0.5001 * steps).all()
        assert steps.max() < 2.01 * np.abs(plain).max() / (14 if codes == "int4" else 254)
    with pytest.raises(wavesmith.DTypeError, match="`weight` is complex64"):
        wavesmith.quantize(plain.astype(np.complex64))


@pytest.mark.parametrize(
    ("of_x", "of_weight"), [((), ()), ((5, 1), (160,)), ((), (160, 1)), ((5, 2), (2, 2))]
)
def test_the_shapes_of_scales_tell_their_kind(of_x: Any, of_weight: Any) -> None:
    x, weight = whole(5, 256, dtype=FP8), whole(160, 256, dtype=FP8)
    scales = [
        np.asarray(2 ** whole(*shape, dtype=np.float32, below=2)) for shape in (of_x, of_weight)
    ]
    got = wavesmith.linear(Quantized(x, scales[0]), Quantized(weight, scales[1]), arch=ARCH)
    if of_weight == (2, 2):
        scales = [scales[0].repeat(128, 1), scales[1].repeat(128, 0).repeat(128, 1)[:160]]
    elif of_weight:
        scales[1] = scales[1].reshape(160, 1)
    assert np.array_equal(got, (wide(x) * scales[0]) @ (wide(weight) * scales[1]).T)


def test_mxfp4() -> None:
    def factor(rows: int) -> tuple[Quantized, Tensor]:
        values, exponents = whole(rows, 256, dtype=ml_dtypes.float4_e2m1fn), whole(rows, 8, below=2)
        bits, scales = values.view(np.uint8), (exponents + 127).astype(np.uint8)
        packed = Quantized(bits[:, ::2] | bits[:, 1::2] << 4, scales, type="fp4")
        return packed, wide(values) * 2 ** wide(exponents).repeat(32, 1)

    (x, of_x), (weight, of_weight) = factor(5), factor(40)
    assert np.array_equal(wavesmith.linear(x, weight, arch="gfx950"), of_x @ of_weight.T)


def test_a_gptq_layer() -> None:
    codes, zeros = (whole(*shape, dtype=np.int64, below=8) + 8 for shape in ((64, 16), (2, 16)))
    scales, x, shifts = np.abs(normal(2, 16)), normal(3, 64), 4 * np.arange(8)
    qweight = (codes.reshape(8, 8, 16) << shifts[:, None]).sum(1).astype(np.int32)
    qzeros = ((zeros - 1).reshape(2, 2, 8) << shifts).sum(2).astype(np.int32)
    config = {"quantization_config": {"quant_method": "gptq", "bits": 4, "group_size": 32}}
    weight = Quantized.from_checkpoint(config, qweight, qzeros, scales)
    wanted = wide(x) @ ((codes - zeros.repeat(32, 0)) * wide(scales).repeat(32, 0))
    assert_close(wavesmith.linear(x, weight, arch=ARCH), wanted)


def test_a_layer_of_experts() -> None:
    x, up, down = normal(7, 64) / 8, normal(4, 64, 64), normal(4, 24, 32)
    ids, shares = np.abs(whole(7, 2, dtype=np.int64)), normal(7, 2)
    weight = wavesmith.quantize(up, group_size=32)
    hidden = wavesmith.moe(x, weight, ids, gated=True, arch=ARCH)
    sums = np.einsum("ti,tcoi->tco", wide(x), dequantized(weight)[ids])
    assert_close(hidden, silu(sums[..., :32]) * sums[..., 32:], 3)
    wanted = np.einsum("tci,tcoi,tc->to", wide(hidden), wide(down)[ids], wide(shares))
    assert_close(wavesmith.moe(hidden, down, ids, shares, arch=ARCH), wanted)
    for stray in (1 << 32, -1 << 32):
        assert not wavesmith.moe(x, weight, ids + stray, gated=True, arch=ARCH).any()
    assert wavesmith.moe(x[:0], up, ids[:0], arch=ARCH).shape == (0, 2, 64)
    with pytest.raises(wavesmith.ShapeError, match="`x` has shape"):
        wavesmith.moe(x[:3], up, ids, arch=ARCH)
    with pytest.raises(wavesmith.ShapeError, match="`weight.scales` has shape"):
        wavesmith.moe(x, Quantized(weight.codes, normal(4, 3, 3), type="int4"), ids, arch=ARCH)
