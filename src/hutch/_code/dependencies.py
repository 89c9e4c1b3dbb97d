"""Which code depends on variables that a resume lost. It errs toward doubt, which only costs a step."""

from __future__ import annotations

import ast
from collections.abc import Iterable

_DEFERRED = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef, ast.Lambda)


def assigned_names(code: str) -> list[str]:
    return list(dict.fromkeys(name for statement in statements_of(code) for name in _bound_by(statement)))


def with_dependants(lost: set[str], earlier_code: Iterable[str]) -> set[str]:
    """`lost`, the functions and classes that mention them, and whatever was made from those."""
    statements = [statement for code in earlier_code for statement in statements_of(code)] if lost else []
    dependants: set[str] = set()
    size = -1
    while size != (size := len(dependants)):
        for statement in statements:
            deferred = [node for node in ast.walk(statement) if isinstance(node, _DEFERRED)]
            if _read_by(statement) & dependants or any(_needed_by(node) & lost for node in deferred):
                dependants.update(_bound_by(statement))
    return lost | dependants


def uses(code: str, names: set[str]) -> bool:
    return not names.isdisjoint(_needed_by(ast.Module(statements_of(code), [])))


def statements_of(code: str) -> list[ast.stmt]:
    try:
        return ast.parse(code).body
    except (SyntaxError, ValueError, RecursionError):
        return []


def _bound_by(statement: ast.stmt) -> list[str]:
    if isinstance(statement, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
        return [statement.name]
    if isinstance(statement, ast.Import | ast.ImportFrom):
        return [alias.asname or alias.name.partition(".")[0] for alias in statement.names]
    nodes = list(ast.walk(statement))
    stored = [node.id for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)]
    return stored + [node.name for node in nodes if isinstance(node, ast.FunctionDef | ast.ClassDef)]


def _read_by(tree: ast.AST) -> set[str]:
    return {
        node.id for node in ast.walk(tree) if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load)
    }


def _needed_by(tree: ast.AST) -> set[str]:
    """The names that are read before they are set. The `f` of `with open(...) as f` is not one."""
    ready: dict[str, tuple[int, int]] = {}
    reads = [node for node in ast.walk(tree) if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load)]
    for node in ast.walk(tree):
        match node:
            case ast.AugAssign(ast.Name() as target):
                reads.append(target)
            case (
                ast.Assign([ast.Name(name)], source)
                | ast.For(ast.Name(name), source)
                | ast.withitem(source, ast.Name(name))
            ):
                end = (source.end_lineno or 0, source.end_col_offset or 0)
                ready[name] = min(ready.get(name, end), end)
    return {
        node.id for node in reads if node.id not in ready or (node.lineno, node.col_offset) < ready[node.id]
    }
