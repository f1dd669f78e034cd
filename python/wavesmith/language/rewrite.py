"""Rewrites a kernel's Python so that `for`, `if` and their kin work on run-time values.

The new code keeps its line numbers, and asks `control` at each such statement what to do:

    for i in range(n):          block = Loop(range(n), ["total"], ...)
        total += x[i]           for i in block.enter(locals()):
                                    total = block.names["total"]    # if it is carried
                                    total += x[i]
                                    block.leave(locals())
                                total = block.names["total"]        # likewise
"""

import ast
import inspect
import itertools
import linecache
import tokenize
import types
from collections.abc import Callable
from typing import Any

from . import control

_CONTROL = "_wavesmith_control"
_SCOPES = (ast.FunctionDef, ast.Lambda, ast.ClassDef)
_COMPREHENSIONS = (ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)
_MUTATORS = {"append", "extend", "insert", "pop", "reverse", "update"}


def _walk(nodes: list[Any], stop: tuple[type, ...] = _SCOPES + _COMPREHENSIONS) -> list[Any]:
    """These nodes and those under them, but none under a node of the kinds `stop`."""
    found = list(nodes)
    for node in found:
        if not isinstance(node, stop):
            for field in node._fields:
                child = getattr(node, field, None)
                if type(child) is list:
                    found += [each for each in child if isinstance(each, ast.AST)]
                elif field != "ctx" and isinstance(child, ast.AST):
                    found.append(child)
    return found


def _assigned(nodes: list[Any]) -> set[str]:
    names = (node for node in _walk(nodes) if isinstance(node, ast.Name))
    return {name.id for name in names if isinstance(name.ctx, ast.Store)}


def _mutated(nodes: list[Any]) -> set[str]:
    """The names that would be changed in place if they were lists or dicts."""
    names = set()
    for node in _walk(nodes):
        is_item = isinstance(node, ast.Subscript) and isinstance(node.ctx, ast.Store)
        if is_item or isinstance(node, ast.Attribute) and node.attr in _MUTATORS:
            while isinstance(node, ast.Subscript | ast.Attribute):
                node = node.value
            names |= {node.id} if isinstance(node, ast.Name) else set()
    return names


def _jumps(body: list[ast.stmt]) -> bool:
    """Whether `body` can be left other than by its end."""
    own = _walk(body, (*_SCOPES, ast.For, ast.While))
    return any(isinstance(node, ast.Break | ast.Continue) for node in own) or any(
        isinstance(node, ast.Return) for node in _walk(body)
    )


def _without_early(body: list[ast.stmt], exit_kind: type) -> list[ast.stmt]:
    """`body` with what follows `if ...: return`, or `continue`, moved into an `else`."""
    for position, node in enumerate(body):
        if isinstance(node, ast.If) and not node.orelse:
            last = node.body[-1]
            if isinstance(last, exit_kind) and getattr(last, "value", None) is None:
                node.body[-1] = ast.copy_location(ast.Pass(), last)
                node.orelse = _without_early(body[position + 1 :], exit_kind)
                return body[: position + 1]
    return body


def _statements(text: str, node: Any) -> list[Any]:
    """The statements of `text`, as if they stood on the first line of `node`."""
    statements = ast.parse(text).body
    for part in _walk(statements, ()):
        part.lineno = part.end_lineno = node.lineno
        part.col_offset, part.end_col_offset = node.col_offset, None
    return statements


def _call(name: str, node: ast.AST, *arguments: ast.expr) -> Any:
    call = _statements(f"{_CONTROL}.{name}()", node)[0].value
    call.args = list(arguments)
    return ast.copy_location(call, node)


def _deferred(node: ast.expr) -> Any:
    thunk = _statements("lambda: 0", node)[0].value
    thunk.body = node
    return ast.copy_location(thunk, node)


class _Rewriter(ast.NodeTransformer):
    def __init__(self) -> None:
        self.numbers = itertools.count()
        self.own_names: set[str] = set()

    def visit_FunctionDef(self, node: ast.FunctionDef) -> ast.AST:
        parameters = {each.arg for each in ast.walk(node.args) if isinstance(each, ast.arg)}
        outer, self.own_names = self.own_names, parameters | _assigned(node.body)
        node.body = _without_early(node.body, ast.Return)
        self.generic_visit(node)
        self.own_names = outer
        return node

    def _block(self, kind: str, node: ast.For | ast.If, jumps: bool) -> tuple[Any, str, str]:
        """Visits `node`, and gives the statement that makes its block, that block's name and the
        text that rebinds its variables."""
        body = node.body + node.orelse
        targets = _assigned([node.target]) if isinstance(node, ast.For) else set()
        assigned, mutated = (
            sorted(_assigned(body) - targets),
            sorted(_mutated(body) & self.own_names),
        )
        self.generic_visit(node)
        name = f"_wavesmith_block{next(self.numbers)}"
        arguments = f"{assigned}, {mutated}, {sorted(targets)}, {jumps}"
        (making,) = _statements(f"{name} = {_CONTROL}.{kind}({arguments})", node)
        making.value.args.insert(0, node.iter if isinstance(node, ast.For) else node.test)
        variables = sorted({*assigned, *mutated, *targets})
        lines = (f"if {it!r} in {name}.names: {it} = {name}.names[{it!r}]" for it in variables)
        return making, name, "\n".join(lines)

    def visit_For(self, node: ast.For) -> list[ast.stmt]:
        node.body = _without_early(node.body, ast.Continue)
        making, name, rebind = self._block("Loop", node, _jumps(node.body) or bool(node.orelse))
        node.iter = _statements(f"{name}.enter(locals())", node)[0].value
        leave = _statements(f"{name}.leave(locals())", node)
        node.body = _statements(rebind, node) + node.body + leave
        return [making, node, *_statements(rebind, node)]

    def visit_If(self, node: ast.If) -> list[ast.stmt]:
        making, name, rebind = self._block("Branch", node, _jumps(node.body + node.orelse))
        arms = [making]
        for holds, body in ((True, node.body), (False, node.orelse)):
            if body:
                (arm,) = _statements(f"if {name}.enter({holds}, locals()): pass", node)
                leave = _statements(f"{name}.leave(locals())\n{rebind}", node)
                arm.body = _statements(rebind, node) + body + leave
                arms.append(arm)
        return arms

    def visit_Assert(self, node: ast.Assert) -> ast.AST:
        message = node.msg or ast.copy_location(ast.Constant(ast.unparse(node.test)), node)
        call = _call("require", node, self.visit(node.test), _deferred(message))
        return ast.copy_location(ast.Expr(call), node)

    def _lazily(self, name: str, node: ast.expr, *operands: ast.expr) -> ast.AST:
        if any(isinstance(part, ast.NamedExpr) for part in ast.walk(node)):
            return node
        return _call(name, node, *(_deferred(self.visit(each)) for each in operands))  # type: ignore[no-any-return]

    def visit_BoolOp(self, node: ast.BoolOp) -> ast.AST:
        return self._lazily(
            "both" if isinstance(node.op, ast.And) else "either", node, *node.values
        )

    def visit_IfExp(self, node: ast.IfExp) -> ast.AST:
        return self._lazily("choose", node, node.test, node.body, node.orelse)

    def visit_Compare(self, node: ast.Compare) -> ast.AST:
        if len(node.ops) == 1:
            return self.generic_visit(node)
        links = zip([node.left, *node.comparators], node.ops, node.comparators, strict=False)
        pairs = [ast.copy_location(ast.Compare(a, [op], [b]), node) for a, op, b in links]
        return self._lazily("both", node, *pairs)

    def visit_UnaryOp(self, node: ast.UnaryOp) -> Any:
        self.generic_visit(node)
        return _call("negated", node, node.operand) if isinstance(node.op, ast.Not) else node

    def visit_Call(self, node: ast.Call) -> ast.AST:
        self.generic_visit(node)
        if isinstance(node.func, ast.Name) and node.func.id in ("range", "min", "max"):
            node.func = _call("lifted", node.func, node.func)
        return node


def rewritten(function: Callable[..., Any]) -> Callable[..., Any]:
    """`function` with run-time control flow. Without its source, it stays as it is."""
    original = function.__code__
    # `inspect.getsource` would first search every loaded module, which is slow.
    linecache.checkcache(original.co_filename)
    first = original.co_firstlineno
    rest = linecache.getlines(original.co_filename, function.__globals__)[first - 1 :]
    try:
        lines = inspect.getblock(rest)
        # Under an `if`, the definition parses however far it is indented.
        is_indented = lines[0][0].isspace()
        tree = ast.parse("if True:\n" * is_indented + "".join(lines))
    except (IndexError, SyntaxError, tokenize.TokenError):
        return function
    ast.increment_lineno(tree, first - 1 - is_indented)
    definition = tree.body[0].body[0] if is_indented else tree.body[0]  # type: ignore[attr-defined]
    if not isinstance(definition, ast.FunctionDef) or definition.name != original.co_name:
        return function

    # Within a function that has them as parameters, its free variables stay free.
    cells = dict(zip(original.co_freevars, function.__closure__ or (), strict=True))
    cells[_CONTROL] = types.CellType(control)
    (factory,) = _statements(f"def factory({', '.join(cells)}): pass", definition)
    definition.decorator_list, definition.name = [], f"{definition.name} "
    factory.body = [_Rewriter().visit(definition)]
    code = compile(ast.Module([factory], []), original.co_filename, "exec")
    for name in ("factory", definition.name):
        code = next(each for each in code.co_consts if getattr(each, "co_name", None) == name)
    closure = tuple(cells[name] for name in code.co_freevars)
    code = code.replace(co_name=original.co_name)
    result = types.FunctionType(code, function.__globals__, None, function.__defaults__, closure)
    result.__kwdefaults__ = function.__kwdefaults__
    return result
