"""Quantised weights and activations."""

import dataclasses
import json
import math
import sys
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from . import _native
from ._arrays import dtype_name, numpy_dtype
from ._operators import checked
from .errors import ArgumentError, DTypeError, ShapeError

_BLOCK_ELEMENTS = 1 << 16


def _on_host(name: str, array: Any) -> NDArray[Any]:
    """A NumPy array with the elements of `array`."""
    if isinstance(array, np.ndarray):
        return array
    torch = sys.modules.get("torch")
    if not (torch and isinstance(array, torch.Tensor)):
        raise DTypeError(f"`{name}` is a {type(array).__name__}, not an array or a tensor")
    raw = array.detach().cpu().contiguous().reshape(-1).view(torch.uint8).numpy()
    return np.asarray(raw).view(f"V{array.element_size()}").reshape(array.shape)


def _like(model: Any, raw: bytearray, dtype: str, shape: tuple[int, ...]) -> Any:
    """The array that `raw` holds, in the library of `model` and on its device."""
    if isinstance(model, np.ndarray):
        return np.frombuffer(raw, numpy_dtype(dtype)).reshape(shape)
    torch = sys.modules["torch"]
    tensor = torch.from_numpy(np.frombuffer(raw, np.uint8)).view(getattr(torch, dtype))
    return tensor.reshape(shape).to(model.device)


def _by_group(array: Any) -> Any:
    """The same `(rows, groups)`, stored column by column as the kernels read them."""
    turned = array.swapaxes(-1, -2)
    dense = np.ascontiguousarray(turned) if isinstance(turned, np.ndarray) else turned.contiguous()
    return dense.swapaxes(-1, -2)


@dataclasses.dataclass(frozen=True, eq=False)
class Quantized:
    """An array that stands for `(codes - zero_points) * scales`, for `linear` and `moe`.

    The scales are `([experts,] rows, groups)`, and their shape tells their kind: one for all, one
    for each row, one for each group of a row, or one for each 128 by 128 block. E8M0 scales, or
    uint8 ones, are MX: one for each 32 inputs.
    """

    codes: Any
    scales: Any = None
    zero_points: Any = None
    #: What the bytes of `codes` hold, lowest bits first, such as `int4` or `fp4`.
    type: str | None = None
    #: The inputs that share a scale. It is needed only if they do not divide a row evenly.
    group_size: int | None = None
    preshuffled: bool = False

    def map(self, function: Callable[[Any], Any]) -> "Quantized":
        """This with `function` applied to each array, such as `torch.Tensor.cuda`."""
        arrays = {name: getattr(self, name) for name in ("codes", "scales", "zero_points")}
        given = {name: function(array) for name, array in arrays.items() if array is not None}
        return dataclasses.replace(self, **given)

    def preshuffle(self) -> "Quantized":
        """This with its codes in the order in which matrix instructions take them."""
        if self.preshuffled:
            return self
        codes = _on_host("codes", self.codes)
        if codes.ndim < 2 or codes.shape[-2] % 16 or codes.shape[-1] * codes.itemsize % 16:
            raise ShapeError(f"`codes` has shape {codes.shape}, not blocks of 16 rows by 16 bytes")
        raw = _native.preshuffle(codes.tobytes(), codes.shape[-2], codes.shape[-1] * codes.itemsize)
        shuffled = _like(self.codes, raw, dtype_name(self.codes.dtype), codes.shape)
        return dataclasses.replace(self, codes=shuffled, preshuffled=True)

    @staticmethod
    def from_checkpoint(
        config: Mapping[str, Any],
        qweight: Any,
        qzeros: Any,
        scales: Any,
        g_idx: Any = None,
        *,
        dtype: Any = None,
    ) -> "Quantized":
        """A GPTQ or AWQ layer, from the model's `config.json` and the layer's tensors.

        `dtype` is that of the activations, if it is not that of the scales.
        """
        tensors = {"qweight": qweight, "qzeros": qzeros, "scales": scales}
        words, zeros, factors = (_on_host(name, tensor) for name, tensor in tensors.items())
        if words.ndim != 2 or factors.ndim != 2 or not factors.size:
            raise ShapeError("`qweight` and `scales` must be matrices")
        (groups, outputs), types = factors.shape, [scales.dtype, dtype or scales.dtype]
        settings = config.get("quantization_config", config)
        inputs = words.nbytes * 8 // (settings.get("bits") or settings.get("w_bit") or 4) // outputs
        (codes, factors_out, zeros_out), code_type, group_size = _native.repack(
            json.dumps(dict(config), default=str),
            (outputs, inputs),
            (words.tobytes(), zeros.tobytes(), factors.tobytes()),
            None if g_idx is None else _on_host("g_idx", g_idx).tobytes(),
            [dtype_name(each) for each in types],
        )
        scale_type = dtype_name(types[1]) if group_size else "float32"
        return Quantized(
            _like(qweight, codes, "uint8", (outputs, -1)),
            _like(qweight, factors_out, scale_type, (groups, outputs)).T,
            _like(qweight, zeros_out, "int8", (groups, outputs)).T if any(zeros_out) else None,
            code_type,
            group_size,
        )


def _float32_blocks(matrix: Any) -> Iterator[bytes]:
    """The rows of `matrix` as float32, so few at a time that their copies stay in the cache."""
    is_numpy, count = isinstance(matrix, np.ndarray), max(1, _BLOCK_ELEMENTS // matrix.shape[1])
    if not is_numpy and hasattr(matrix, "detach"):
        matrix = matrix.detach().cpu()
    for first in range(0, len(matrix), count):
        block = matrix[first : first + count]
        if is_numpy:
            wide = block.astype(np.float32, copy=False)
        else:
            wide = block.float() if hasattr(block, "float") else block
        yield _on_host("weight", wide).tobytes()


def quantize(
    weight: Any, type: str = "int4", *, group_size: int | None = 128, zero_points: bool = False
) -> Quantized:
    """Rounds `([experts,] outputs, inputs)` weights to the nearest `int4` or `int8` codes.

    Each `group_size` inputs of a row share a scale, or with None the whole row. The scales have the
    type of `weight`, which should be that of the activations.
    """
    given = dtype_name(getattr(weight, "dtype", "float"))
    if "float" not in given:
        raise DTypeError(f"`weight` is {given}, but must be of floats")
    if not hasattr(weight, "reshape"):
        raise DTypeError(f"`weight` is a {weight.__class__.__name__}, not an array or a tensor")
    if weight.ndim < 2 or 0 in weight.shape:
        raise ShapeError(f"`weight` has shape {tuple(weight.shape)}, but must be (outputs, inputs)")
    if (group_size := checked("group_size", group_size)) and group_size % 16:
        raise ArgumentError(f"`group_size` must be a multiple of 16, not {group_size}")
    *rows, inputs = weight.shape
    grid = (*rows, math.ceil(inputs / (group_size or inputs)))
    scale_type = given if grid[-1] > 1 and given in ("float16", "bfloat16") else "float32"
    types = [dtype_name(type), scale_type]
    blocks = [
        _native.quantize(block, inputs, types, group_size or inputs, zero_points)
        for block in _float32_blocks(weight.reshape(-1, inputs))
    ]
    codes, scales, zeros = (bytearray().join(parts) for parts in zip(*blocks, strict=True))
    return Quantized(
        _like(weight, codes, "uint8", (*rows, -1)),
        _by_group(_like(weight, scales, scale_type, grid)),
        _by_group(_like(weight, zeros, "int8", grid)) if zero_points else None,
        types[0],
        group_size,
    )
