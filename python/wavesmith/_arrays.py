"""Array libraries that the native module cannot reach through C, and their types."""

import functools
import json
import sys
from collections.abc import Callable, Mapping
from operator import methodcaller
from typing import Any

import numpy as np

from .errors import ArgumentError, DTypeError, SpecError

_ROCM = 10


class Library:
    """An array library that has only the standard's methods, and so works on the null stream.

    The native module calls `export` and `current_stream` for every operation, so they are C
    functions where they can be.
    """

    #: A DLPack capsule of an array that is ready for work on the library's current stream.
    export: Callable[[Any], object]
    #: The `hipStream_t` on which the library is working on a device, unless that is always null.
    current_stream: Callable[[int], int] | None = None

    def __init__(self, array: Any) -> None:
        self._version: dict[str, Any] = {"max_version": (1, 0)}
        try:
            array.__dlpack__(**self._version)
        except TypeError:
            self._version = {}
        self.export = methodcaller("__dlpack__", **self._version)
        self._namespace: Any = getattr(array, "__array_namespace__", lambda: None)()

    def export_for(self, array: Any, stream: int) -> object:
        """A capsule of `array` that is ready for work on another library's stream."""
        is_on_gpu = array.__dlpack_device__()[0] == _ROCM
        return array.__dlpack__(stream=stream if is_on_gpu else None, **self._version)

    def empty(self, name: str, like: Any, shape: tuple[int, ...], dtype: str) -> Any:
        """A new array for the result `name`, on the device of `like`."""
        if (own := getattr(self._namespace, dtype, None)) is not None:
            return self._namespace.empty(shape, dtype=own, device=like.device)
        if self._namespace is None and like.__dlpack_device__()[0] != _ROCM:
            return np.empty(shape, numpy_dtype(dtype))
        kind = type(like).__name__
        raise ArgumentError(f"wavesmith cannot allocate a {kind} of {dtype}; pass `{name}`")


class _Torch(Library):
    """A PyTorch from before DLPack had its table of C functions."""

    def __init__(self, torch: Any) -> None:
        self._torch, self._version, self.export = torch, {}, torch.utils.dlpack.to_dlpack
        # PyTorch's compiler and Triton call this too. A build without GPUs lacks it.
        self.current_stream = getattr(torch._C, "_cuda_getCurrentRawStream", None)

    def export_for(self, array: Any, stream: int) -> object:
        return super().export_for(array.detach(), stream)

    def empty(self, name: str, like: Any, shape: tuple[int, ...], dtype: str) -> Any:
        return like.new_empty(shape, dtype=getattr(self._torch, dtype))


class _CuPy(Library):
    def __init__(self, cupy: Any, array: Any) -> None:
        super().__init__(array)
        self._cupy = cupy
        self.current_stream = self._stream
        self.export = lambda array: array.__dlpack__(stream=self._stream(array.device.id))

    def _stream(self, device: int) -> int:
        return int(self._cupy.cuda.get_current_stream(device).ptr)

    def empty(self, name: str, like: Any, shape: tuple[int, ...], dtype: str) -> Any:
        with like.device:
            return self._cupy.empty(shape, numpy_dtype(dtype))


# Tensors and parameters are of different types, but share a stream.
_torch = functools.cache(_Torch)


def library_of(array: Any) -> Library:
    """The library of all arrays of this one's type, which has `__dlpack__`."""
    if (torch := sys.modules.get("torch")) and isinstance(array, torch.Tensor):
        return _torch(torch)
    if (cupy := sys.modules.get("cupy")) and isinstance(array, cupy.ndarray):
        return _CuPy(cupy, array)
    return Library(array)


def numpy_dtype(name: str) -> np.dtype[Any]:
    """NumPy's dtype of this name, or else that of ml_dtypes."""
    if name != "bfloat16" and not name.startswith("float8"):
        return np.dtype(name)
    try:
        import ml_dtypes
    except ImportError:
        raise DTypeError(f"a NumPy array of {name} needs `pip install ml_dtypes`") from None
    dtype: np.dtype[Any] = np.dtype(getattr(ml_dtypes, name))
    return dtype


@functools.cache
def _numpy_name(dtype: np.dtype[Any]) -> str:
    """NumPy takes microseconds to name a dtype."""
    return str(dtype)


def dtype_name(dtype: Any) -> str:
    """The name of a dtype of NumPy's or PyTorch's. A name stays as it is."""
    if isinstance(dtype, str) or type(dtype).__module__ == "torch":
        return str(dtype).removeprefix("torch.")
    try:
        return _numpy_name(np.dtype(dtype))
    except TypeError:
        raise DTypeError(f"{dtype!r} is no dtype") from None


def _jsonable(value: Any) -> Any:
    if isinstance(value, np.generic | np.ndarray):
        return value.tolist()
    return dict(value) if hasattr(value, "keys") else dtype_name(value)


def as_json(keys: Mapping[str, Any]) -> str:
    """Spec keys as JSON. Their values may be NumPy's numbers, dtypes and other mappings."""
    try:
        return json.dumps(dict(keys), default=_jsonable, allow_nan=False)
    except (TypeError, ValueError):
        if len(keys) == 1:
            ((key, value),) = keys.items()
            raise SpecError(f"`{key}` cannot be {value!r}") from None
        for key, value in keys.items():
            as_json({key: value})
        raise
