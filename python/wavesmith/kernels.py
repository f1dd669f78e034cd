"""Kernels from specs, stored graphs and tuned libraries."""

import functools
import html
import json
import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from . import _native, tools
from ._arrays import as_json
from .errors import ArgumentError, DTypeError, Error, SpecError
from .tools import Result


def _path(name: str, path: object) -> "str | os.PathLike[str]":
    if not isinstance(path, str | os.PathLike):
        raise DTypeError(f"`{name}` is a {type(path).__name__}, but must be a string or a path")
    return path


def _text(name: str, source: object, read: Callable[["str | os.PathLike[str]"], str]) -> str:
    """`source` if it is the text of settings or of a graph, and else what `read` finds there."""
    if isinstance(source, str) and ("=" in source or "{" in source) and not os.path.isfile(source):
        return source
    return read(_path(name, source))


class Kernel:
    """A generated kernel. In a notebook it shows its report.

    Calling it launches it, with an array or a number for each parameter by name.
    """

    def __init__(self, native: _native.Kernel, *, is_stored: bool = False) -> None:
        self._native, self._is_stored = native, is_stored
        self._operators: dict[tuple[str, ...], _native.Operator] = {}

    @staticmethod
    def from_graph(graph: "str | os.PathLike[str]", *, arch: str, **mapping: Any) -> "Kernel":
        """The kernel of a stored graph, as text or a path. `mapping` is as for `kernel`."""
        text = _text("graph", graph, _native.read_text)
        return Kernel(_native.Kernel.from_graph(text, as_json({"arch": arch, **mapping})))

    @property
    def code_object(self) -> bytes:
        """The HSA code object, which HIP loads."""
        return self._native.code_object()

    @functools.cached_property
    def assembly(self) -> str:
        """A complete assembly file."""
        return self._native.assembly()

    @property
    def graph(self) -> str:
        """Its graph, in the stored form."""
        return self._native.graph()

    @functools.cached_property
    def manifest(self) -> Result:
        """What `kernel.json` holds: its spec, arguments, launch rule and resources."""
        return Result(json.loads(self._native.manifest()))

    @property
    def name(self) -> str:
        """Its symbol."""
        return self._native.name()

    @functools.cached_property
    def spec(self) -> Result | None:
        """Its spec with every choice filled in, unless it comes from a graph."""
        spec = json.loads(self._native.spec())
        return None if spec is None else Result(spec)

    def __call__(self, **arguments: Any) -> None:
        names = tuple(arguments)
        if (operator := self._operators.get(names)) is None:
            operator = self._operators[names] = _native.Operator.launching(self._native, names)
        operator(*arguments.values())

    def save(self, folder: "str | os.PathLike[str]") -> None:
        """Writes `kernel.s`, `kernel.hsaco` and `kernel.json`, as the command's `-o` does."""
        self._native.save(_path("folder", folder))

    def _command(self, flags: Mapping[str, Any], kept: str | None = None) -> tuple[Result, str]:
        if self.spec is None:
            raise SpecError("a graph has no problem of its own; launch it within `profile()`")
        config, kernel = ("spec", self._native.spec().encode()), (self._native, self._is_stored)
        flags = {"config": config[0], **flags}
        return tools.run(self.spec["kernel"], flags, lent=config, kept=kept, kernel=kernel)

    def verify(self, **problem: Any) -> Result:
        """Runs it on the simulator against a CPU reference. The keywords are the command's."""
        return self._command({**problem, "verify": True})[0]

    def time(self, **problem: Any) -> Result:
        """Its simulated time, such as `time(size=(4096, 4096, 4096)).microseconds`."""
        return self._command({**problem, "time": True})[0]

    def report(self, **problem: Any) -> str:
        """The HTML page with its resources, timeline, liveness, LDS banks and listing."""
        return self._command({**problem, "report": "report"}, kept="report")[1]

    def __reduce__(self) -> tuple[Any, ...]:
        graph = self.graph if self.spec is None else None
        return _restored, (self.assembly, self._native.manifest(), graph, self._is_stored)

    def __repr__(self) -> str:
        return f"<Kernel {self.name} for {self.manifest['target']}>"

    def _repr_html_(self) -> str:
        if self.spec is not None:
            return tools.framed(self.report())
        text = f"{self!r}\n{self.manifest['resources']}\n\n{self.assembly}"
        return tools.framed(f"<pre>{html.escape(text)}</pre>")


def _restored(assembly: str, manifest: str, graph: str | None, is_stored: bool) -> Kernel:
    """The kernel that was pickled. Pickles name this function."""
    kernel = Kernel(_native.Kernel.restore(assembly, manifest, graph), is_stored=is_stored)
    # Parsing drops the comments.
    kernel.assembly = assembly
    return kernel


def generate(
    spec: "Mapping[str, Any] | str | os.PathLike[str] | None" = None, /, **keys: Any
) -> Kernel:
    """The kernel of these spec keys, byte for byte as the command makes it.

    The keys override those of `spec`, which is a mapping, or a spec file's text or path.
    """
    if not spec:
        given = {key: value for key, value in keys.items() if value is not None}
        return Kernel(_native.Kernel.generate(None, as_json({"kernel": "gemm", **given}), None))
    text = as_json(spec) if isinstance(spec, Mapping) else _text("spec", spec, _native.read_spec)
    kind = str(keys["kernel"]) if "kernel" in keys else None
    return Kernel(_native.Kernel.generate(kind, text, as_json(keys) if keys else None))


class Library:
    """The GEMM kernels that `tune` wrote to a folder for several sizes."""

    def __init__(self, folder: "str | os.PathLike[str]") -> None:
        self._native = _native.Library(_path("folder", folder))
        self._folder = os.path.abspath(folder)
        #: All its kernels.
        self.kernels = [Kernel(each, is_stored=True) for each in self._native.kernels()]

    def __reduce__(self) -> tuple[Any, ...]:
        return Library, (self._folder,)

    def select(self, size: Sequence[int], batch: int = 1) -> Kernel:
        """The best kernel for M, N and K. It is quick enough to call before each launch."""
        try:
            m, n, k = size
            return self.kernels[self._native.select(m, n, k, batch)]
        except Error:
            raise
        except (TypeError, ValueError, OverflowError):
            wrong = f"`size` must be three whole numbers and `batch` one, not {size} and {batch}"
            raise ArgumentError(wrong) from None


def select(folder: "str | os.PathLike[str]", size: Sequence[int], batch: int = 1) -> Kernel:
    """The best kernel of a library for one size. For many sizes, open a `Library` once."""
    return Library(folder).select(size, batch)
