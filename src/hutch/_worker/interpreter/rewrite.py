"""The few changes made to the model's code before it is compiled.

Each refers to a helper by one of the names below, which every interpreter has among its builtins, so a
function compiled by one interpreter runs in another. Plain computation is left as it is.
"""

from __future__ import annotations

import ast
from collections.abc import Mapping, Set
from typing import Any, TypeVar

from .awaiting import ASYNCIO_CALLS
from .module_access import ModuleAccess
from .policy import ImportPolicy
from .scopes import LOOPS, OPENERS, Scope, own_nodes

N = TypeVar("N", bound=ast.AST)

ADAPT = "__hutch_adapt__"
ASSIGNED = "__hutch_assigned__"
ASYNCIO = "__hutch_asyncio__"
AWAITABLE = "__hutch_awaitable__"
HALTED = "__hutch_halted__"
IMPORT = "__hutch_import__"
REACH = "__hutch_reach__"
RESULT = "__hutch_result__"
TICK = "__hutch_tick__"
TOOL = "__hutch_tool__"
TOOL_OR_DATA = "__hutch_tool_or_data__"
UNWIND = "__hutch_unwind__"

_ADAPTED_CALLS = frozenset({"show", "savefig", "gcf", "tight_layout", "sleep"})
_TAKE_A_FUNCTION = frozenset({"parallel", "map", "submit", "to_thread", "partial"})
# Annotations may be kept as text, and patterns allow no calls. The rest hold nothing to change.
_SKIPPED_FIELDS = frozenset({"annotation", "returns", "pattern", "type_params", "ctx", "op", "ops", "names"})
_LEAVES = frozenset({ast.Name, ast.Constant})
_INERT = (ast.Import, ast.ImportFrom, ast.FunctionDef, ast.AsyncFunctionDef)
_LOAD = ast.Load()


class RefusedImport(Exception):
    """The code is certain to be refused an import, so none of it is run."""

    def __init__(self, error: ImportError, line: int) -> None:
        self.error = error
        self.line = line


class Rewriter:
    """Rewrites one piece of code."""

    def __init__(
        self, policy: ImportPolicy, namespace: Mapping[str, Any], tools: Set[str], count_operations: bool
    ) -> None:
        self._policy = policy
        self._modules = None if policy.allows_all else ModuleAccess(policy, namespace)
        self._tools = tools
        self._has_tools = bool(tools - {"final_answer"})
        self._counting = count_operations
        self._renamed_main = namespace.get("__name__") != "__main__"

    def rewrite(self, module: ast.Module) -> None:
        # Parents come before children, in source order. There is no recursion: a long `elif` chain is deep.
        visited: list[ast.AST] = []
        pending: list[tuple[ast.AST, Scope]] = [(module, Scope(self._tools, self._tools))]
        while pending:
            node, scope = pending.pop()
            visited.append(node)
            if isinstance(node, ast.Import | ast.ImportFrom | ast.Assign):
                self._note_binding(node, scope)
            pending += reversed(self._rewrite_children(node, scope))
        _keep_last_value(module.body)
        for node in visited:
            _stop_swallowing(node)
            if self._has_tools and type(node) is ast.Await:
                node.value = _call(AWAITABLE, node.value, node.value)
            if self._counting:
                _count_operations(node)

    def _note_binding(self, node: ast.Import | ast.ImportFrom | ast.Assign, scope: Scope) -> None:
        if self._modules is None:
            return
        try:
            if isinstance(node, ast.Import):
                for alias in node.names:
                    self._policy.check_import(alias.name)
            elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
                self._policy.check_import(node.module, [alias.name for alias in node.names])
        except ImportError as error:
            if not scope.conditional:
                raise RefusedImport(error, node.lineno) from None
        self._modules.learn(node)

    def _rewrite_children(self, node: ast.AST, outer: Scope) -> list[tuple[ast.AST, Scope]]:
        """Wrap those children that need it, and return the ones to visit."""
        children = []
        for field in node._fields:
            value = getattr(node, field, None)
            if not value or field in _SKIPPED_FIELDS:
                continue
            scope = outer.inside(node, field, self._tools) if type(node) in OPENERS else outer
            for index, child in enumerate(value) if isinstance(value, list) else ((None, value),):
                if not isinstance(child, ast.AST):
                    continue
                if type(child) not in _LEAVES:
                    children.append((child, scope))
                if isinstance(child, ast.expr) and (new := self._wrapped(child, node, scope)) is not child:
                    if index is None:
                        setattr(node, field, new)
                    else:
                        value[index] = new
        return children

    def _wrapped(self, node: ast.expr, parent: ast.AST, scope: Scope) -> ast.expr:
        if not isinstance(node, ast.Name | ast.Attribute | ast.Subscript | ast.Call):
            return node
        if not isinstance(getattr(node, "ctx", _LOAD), ast.Load):
            return node
        called = isinstance(parent, ast.Call) and parent.func is node
        if isinstance(node, ast.Name):
            if node.id in scope.tools:
                if called or _is_function_argument(node, parent):
                    return _call(TOOL, node, _at(node, ast.Constant(node.id)))
                return _call(TOOL_OR_DATA, node, _at(node, ast.Constant(node.id)))
            if node.id == "__import__":
                return _at(node, ast.Name(IMPORT, _LOAD))
            if node.id == "__name__" and self._renamed_main:
                return _at(node, ast.Constant("__main__"))
        if called and self._has_tools and _last_name(node) in ASYNCIO_CALLS:
            return _call(ASYNCIO, node, node)
        if called:
            return _call(ADAPT, node, node) if _last_name(node) in _ADAPTED_CALLS else node
        if self._modules is not None and (
            self._modules.is_suspect(node, scope.repeated)
            or (isinstance(parent, ast.Attribute) and self._modules.strays_from_path(parent))
        ):
            return _call(REACH, node, node)
        return node


def _last_name(node: ast.AST) -> str | None:
    return node.id if isinstance(node, ast.Name) else getattr(node, "attr", None)


def _is_function_argument(node: ast.Name, parent: ast.AST) -> bool:
    return (
        isinstance(parent, ast.Call)
        and parent.args[:1] == [node]
        and _last_name(parent.func) in _TAKE_A_FUNCTION
    )


def _keep_last_value(body: list[ast.stmt]) -> None:
    """Report the value of a final expression or assignment, also at the end of a final `if`."""
    blocks = [body]
    while blocks:
        block = blocks.pop()
        last = block[-1] if block else None
        if isinstance(last, ast.Expr):
            last.value = _call(RESULT, last.value, last.value)
        elif isinstance(last, ast.Assign | ast.AnnAssign) and last.value is not None:
            last.value = _call(ASSIGNED, last.value, last.value)
        elif isinstance(last, ast.AugAssign) and isinstance(last.target, ast.Name):
            block.append(_statement(ASSIGNED, last, _at(last, ast.Name(last.target.id, _LOAD))))
        elif isinstance(last, ast.If):
            blocks += [last.body, last.orelse]


def _stop_swallowing(node: ast.AST) -> None:
    """Wherever an exception can be dropped, go on unwinding if the step has ended."""
    if isinstance(node, ast.ExceptHandler):
        node.body.insert(0, _unwind_if_halted(node))
    if not isinstance(node, ast.stmt | ast.Module | ast.ExceptHandler | ast.match_case):
        return
    for field in ("body", "orelse", "finalbody"):
        if block := getattr(node, field, None):
            top_level = isinstance(node, ast.Module)
            block[:] = [new for old in block for new in _guarded(old, top_level and old is not block[-1])]


def _guarded(statement: ast.stmt, between_top_level: bool) -> list[ast.stmt]:
    if isinstance(statement, ast.Try | ast.TryStar) and any(
        isinstance(node, ast.Return | ast.Break | ast.Continue) for node in own_nodes(statement.finalbody)
    ):
        return [_at(statement, ast.Try([statement], [], [], [_unwind_if_halted(statement)]))]
    # A library can swallow it too, which shows at the latest when the top-level statement ends.
    if isinstance(statement, ast.With | ast.AsyncWith) or (between_top_level and not _is_inert(statement)):
        return [statement, _unwind_if_halted(statement)]
    return [statement]


def _is_inert(statement: ast.stmt) -> bool:
    return isinstance(statement, _INERT) or isinstance(getattr(statement, "value", None), ast.Constant)


def _count_operations(node: ast.AST) -> None:
    if isinstance(node, LOOPS):
        node.body.insert(0, _statement(TICK, node))
    elif isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
        node.body.insert(ast.get_docstring(node, clean=False) is not None, _statement(TICK, node))
    elif isinstance(node, ast.Lambda):
        node.body = _at(node.body, ast.BoolOp(ast.And(), [_call(TICK, node.body), node.body]))
    elif isinstance(node, ast.comprehension):
        node.ifs.insert(0, _call(TICK, node.iter))


def _unwind_if_halted(place: ast.AST) -> ast.stmt:
    return _at(place, ast.If(_at(place, ast.Name(HALTED, _LOAD)), [_statement(UNWIND, place)], []))


def _statement(helper: str, place: ast.AST, *args: ast.expr) -> ast.stmt:
    return _at(place, ast.Expr(_call(helper, place, *args)))


def _call(helper: str, place: ast.AST, *args: ast.expr) -> ast.expr:
    return _at(place, ast.Call(_at(place, ast.Name(helper, _LOAD)), list(args), []))


def _at(place: Any, node: N) -> N:
    vars(node).update(
        lineno=place.lineno,
        col_offset=place.col_offset,
        end_lineno=place.end_lineno,
        end_col_offset=place.end_col_offset,
    )
    return node
