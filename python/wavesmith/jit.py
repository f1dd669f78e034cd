"""Kernels of your own, written as Python functions."""

import functools
import html
import inspect
import linecache
import os
import re
import sys
import traceback
from collections.abc import Callable
from typing import Any, overload

from . import _native
from ._arrays import as_json
from ._operators import checked_arch
from .errors import ArgumentError, GraphError, SpecError
from .kernels import Kernel
from .language import control, trace
from .language.arrays import Array
from .language.rewrite import rewritten
from .language.values import step
from .profiling import Launch

#: An argument's type, an array's shape, and whether that is a column-major matrix.
_Described = tuple[str, list[int] | None, bool] | None
_Constants = tuple[tuple[str, type, Any], ...]

_PACKAGE = os.path.dirname(__file__) + os.sep


def _at(filename: str, line: int, error: Exception) -> str:
    return f"{filename}:{line}: {error}\n    {linecache.getline(filename, line).strip()}".rstrip()


class KernelFunction:
    """What `@kernel` makes of a function. In a notebook it shows the report of its latest launch.

    Calling it launches it. Within another kernel, it is a plain function.
    """

    def __init__(self, function: Callable[..., Any], mapping: dict[str, Any]) -> None:
        functools.update_wrapper(self, function)
        self._function, self._mapping = function, mapping
        self._signature = inspect.signature(function)
        parameters = self._signature.parameters.values()
        if any(each.kind in (each.VAR_POSITIONAL, each.VAR_KEYWORD) for each in parameters):
            raise GraphError("a kernel's parameters must each have a name")
        self._names = [each.name for each in parameters if each.kind != each.KEYWORD_ONLY]
        self._constants = {each.name for each in parameters if each.kind == each.KEYWORD_ONLY}
        self._defaults = {it.name: it.default for it in parameters if it.default is not it.empty}
        #: The names that a call may give after each number of positional arguments.
        self._by_keyword = [
            {*self._names[given:], *self._constants} for given in range(len(self._names) + 1)
        ]
        if "arch" in self._signature.parameters:
            raise GraphError("`arch` names the GPU in a call, so no parameter can have that name")
        self._operators: dict[tuple[str | None, _Constants], _native.Operator] = {}
        #: For each target, constants and argument types: kernels, with the sizes that they fix.
        self._kernels: dict[Any, list[tuple[dict[tuple[str, int], int], _native.Kernel]]] = {}
        self._latest: _native.Operator | None = None

    def __reduce__(self) -> str | tuple[Any, ...]:
        """It is pickled as a function is, by name. Its kernels are generated again."""
        name = self._function.__qualname__
        named: object = sys.modules.get(self._function.__module__)
        for part in name.split("."):
            named = getattr(named, part, None)
        return name if named is self else (KernelFunction, (self._function, self._mapping))

    @functools.cached_property
    def _body(self) -> Callable[..., Any]:
        return rewritten(self._function)

    def __call__(self, *arguments: Any, arch: str | None = None, **keywords: Any) -> Any:
        if trace.active.get(None):
            return self._body(*arguments, **keywords)
        operator, arguments = self._operator(arguments, arch, keywords)
        return operator(*arguments)

    def time(self, *arguments: Any, arch: str | None = None, **keywords: Any) -> Launch:
        """The launch that this call would make, in the timing model. Nothing is changed."""
        operator, arguments = self._operator(arguments, arch, keywords)
        if (launch := self._own(operator.time(*arguments))) is None:
            raise ArgumentError("the problem is empty, so there is nothing to time")
        return launch

    def compile(self, *arguments: Any, arch: str | None = None, **keywords: Any) -> Kernel:
        """The kernel that this call would launch."""
        operator, arguments = self._operator(arguments, arch, keywords)
        if not (kernels := list(map(Kernel, operator.kernels(*arguments)))):
            raise ArgumentError("the problem is empty, so no kernel would be launched")
        return next(each for each in kernels if each.name == self._symbol)

    @property
    def _symbol(self) -> str:
        return re.sub(r"\W", "_", self._function.__name__, flags=re.ASCII)

    def _own(self, launches: list[_native.TimedLaunch]) -> Launch | None:
        """Its own launch, apart from those that copy its arguments."""
        return next((Launch(it) for it in launches if it.label() == self._symbol), None)

    def _repr_html_(self) -> str:
        launch = self._own(self._latest.time_newest()) if self._latest else None
        note = f"{self._symbol} has no report until it has been launched"
        return launch._repr_html_() if launch else f"<p>{html.escape(note)}</p>"

    def _operator(
        self, arguments: tuple[Any, ...], arch: str | None, keywords: dict[str, Any]
    ) -> tuple[_native.Operator, tuple[Any, ...]]:
        """The operator for a call's constants, and its other arguments in order."""
        constants: _Constants = ()
        if keywords or self._constants or len(arguments) != len(self._names):
            arguments, constants = self._bound(arguments, keywords)
        try:
            operator = self._operators[arch, constants]
        except (KeyError, TypeError):
            operator = self._new_operator(checked_arch(arch), constants)
        self._latest = operator
        return operator, arguments

    def _bound(
        self, arguments: tuple[Any, ...], keywords: dict[str, Any]
    ) -> tuple[tuple[Any, ...], _Constants]:
        """A call's arguments in order, and its constants. `Signature.bind` takes microseconds."""
        rest, given = self._defaults | keywords, len(arguments)
        try:
            bound = arguments
            if given != len(self._names) or not keywords.keys() <= self._constants:
                bound += tuple([rest[name] for name in self._names[given:]])
                if not keywords.keys() <= self._by_keyword[given]:
                    raise KeyError
            return bound, tuple([(it, type(rest[it]), rest[it]) for it in self._constants])
        except LookupError:
            pass
        # The call does not fit the signature, which says why.
        self._signature.bind(*arguments, **keywords)
        raise AssertionError

    def _new_operator(self, arch: str | None, constants: _Constants) -> _native.Operator:
        for name, _, value in constants:
            try:
                hash(value)
            except TypeError:
                raise ArgumentError(f"the constant `{name}` must be hashable: {value!r}") from None
        specialise = functools.partial(self._specialise, constants)
        operator = _native.Operator.traced(specialise, self._names, arch)
        return self._operators.setdefault((arch, constants), operator)

    def _specialise(
        self, constants: _Constants, arch: str, arguments: list[_Described]
    ) -> _native.Kernel:
        """The kernel for arguments of these types, which is traced unless one fits their sizes."""
        types = tuple(
            it and (it[0], -1 if it[1] is None else len(it[1]), it[2]) for it in arguments
        )
        known = self._kernels.setdefault((constants, arch, types), [])
        shapes = {name: it[1] or [] for name, it in zip(self._names, arguments, strict=True) if it}
        for sizes, kernel in known:
            if all(shapes[name][axis] == size for (name, axis), size in sizes.items()):
                return kernel
        traced = self._trace({name: value for name, _, value in constants}, arguments)
        try:
            kernel = traced.builder.generate(as_json({"arch": arch, **self._mapping}))
        except (GraphError, SpecError) as error:
            code = self._function.__code__
            raise type(error)(_at(code.co_filename, code.co_firstlineno, error)) from None
        known.append((traced.fixed_sizes, kernel))
        return kernel

    def _trace(self, constants: dict[str, Any], arguments: list[_Described]) -> trace.Trace:
        lessons: dict[int, dict[str, Any]] = {}
        while True:
            attempt = trace.Trace(self._symbol, lessons)
            token = trace.active.set(attempt)
            try:
                if self._body(*map(_declare, self._names, arguments), **constants) is not None:
                    raise GraphError("a kernel returns nothing; store its result in an argument")
                for size, actual, message in attempt.launch_checks:
                    control.require(size == actual, message.__str__)
                return attempt
            except trace.Retrace:
                continue
            except GraphError as error:
                code, frames = self._function.__code__, traceback.extract_tb(error.__traceback__)
                places = [(code.co_filename, code.co_firstlineno)]
                places += [(it.filename, it.lineno or 0) for it in frames]
                place = [each for each in places if not each[0].startswith(_PACKAGE)][-1]
                error.args = (_at(*place, error),)
                raise
            finally:
                trace.active.reset(token)


def _declare(name: str, described: _Described) -> Any:
    if described is None:
        return None
    dtype, shape, is_column_major = described
    if shape is None:
        return step({"scalar": [name, dtype]}, 0)
    return Array.declare(name, dtype, shape, is_column_major)


@overload
def kernel(function: Callable[..., Any], /, **mapping: Any) -> KernelFunction: ...
@overload
def kernel(**mapping: Any) -> Callable[[Callable[..., Any]], KernelFunction]: ...
def kernel(function: Callable[..., Any] | None = None, /, **mapping: Any) -> Any:
    """Makes a kernel of a function that says what one workgroup computes.

    Its parameters take arrays, numbers or None. Keyword-only ones are constants, and a kernel is
    generated for each of their values. `mapping` may set `waves`, `wave_grid`, `instruction`,
    `stages`, `direct_to_lds` and a spec's options.
    """
    if function is None:
        return lambda function: kernel(function, **mapping)
    return KernelFunction(getattr(function, "_function", function), mapping)
