"""Which code is known to have no effect and no input, beyond its tool calls and its own variables.

Only such code may run again to rebuild a sandbox. The judgement is made from the source, and errs toward
no, which costs a checkpoint.
"""

from __future__ import annotations

import ast
import builtins
import functools
import importlib
from collections.abc import Collection, Iterable

from hutch._code.dependencies import statements_of

_PURE_MODULES = frozenset(
    {"collections", "decimal", "fractions", "functools", "itertools", "json", "math", "re", "statistics"}
)
_IMPURE_BUILTINS = frozenset(
    {"breakpoint", "compile", "delattr", "eval", "exec", "getattr", "globals", "hash", "id", "input"}
    | {"locals", "open", "setattr", "vars", "__builtins__", "__import__"}
)
_ALWAYS_THERE = frozenset({*vars(builtins), "final_answer", "parallel"}) - _IMPURE_BUILTINS


class Repeatability:
    """Follows the code of one sandbox, in order.

    A name is suspect once a statement that may reach outside has touched it. Names that share a statement
    may share an object, so suspicion spreads among them, to earlier statements too.
    """

    def __init__(self) -> None:
        self._suspects = set(_IMPURE_BUILTINS)
        self._groups: list[set[str]] = []
        self._suspects_all = False
        self.declared: Collection[str] = ()
        """The classes that every sandbox is given. Like tools, they are none of the code's variables."""

    def judge(self, code: str, tools: Collection[str] = ()) -> bool:
        """Take note of code that has run, and say whether it may run again."""
        if self._suspects_all:
            return False
        verdicts = [self._judge_statement(statement, tools) for statement in statements_of(code)]
        return all(verdicts)

    def suspect(self, names: Iterable[str]) -> None:
        """These variables came from outside the record."""
        fresh = set(names) - self._suspects
        while fresh:
            self._suspects |= fresh
            touched = [group for group in self._groups if not group.isdisjoint(fresh)]
            self._groups = [group for group in self._groups if group.isdisjoint(fresh)]
            fresh = set[str]().union(*touched) - self._suspects

    def suspect_code(self, code: str, tools: Collection[str] = ()) -> set[str]:
        """This code ran outside the record, or cannot run again. Returns the names that it touched."""
        nodes = [node for statement in statements_of(code) for node in ast.walk(statement)]
        self.suspect(names := self._variables_in(nodes, tools))
        return names - _IMPURE_BUILTINS

    def suspect_all(self) -> None:
        self._suspects_all = True

    def _judge_statement(self, statement: ast.stmt, tools: Collection[str]) -> bool:
        nodes = list(ast.walk(statement))
        names = self._variables_in(nodes, tools)
        read = {node.id for node in nodes if isinstance(node, ast.Name)}
        if all(map(_is_contained, nodes)) and self._suspects.isdisjoint(names | read):
            self._groups += [names] if len(names) > 1 else []
            return True
        self.suspect(names)
        return False

    def _variables_in(self, nodes: list[ast.AST], tools: Collection[str]) -> set[str]:
        names = set()
        for node in nodes:
            match node:
                case ast.Name(name, ast.Load()) if (
                    name in _ALWAYS_THERE or name in tools or name in self.declared
                ):
                    pass
                case ast.alias("*"):
                    self.suspect_all()
                case ast.alias(module, alias):
                    names.add(alias or module.partition(".")[0])
                case ast.Name(name) | ast.FunctionDef(name) | ast.AsyncFunctionDef(name) | ast.ClassDef(name):
                    names.add(name)
        return names


def _is_contained(node: ast.AST) -> bool:
    match node:
        case ast.Import(aliases):
            return all(alias.name in _PURE_MODULES for alias in aliases)
        case ast.ImportFrom(module, aliases):
            return module in _PURE_MODULES and all(alias.name in _pure_attributes() for alias in aliases)
        case ast.Call(ast.Attribute(_, "replace"), [_], []):  # Of a path, it moves a file.
            return False
        case ast.Attribute(_, name):
            return name in _pure_attributes()
    return True


@functools.cache
def _pure_attributes() -> frozenset[str]:
    """The public members of plain values and of the pure modules, less those that use files or chance."""
    modules = {name: importlib.import_module(name) for name in _PURE_MODULES}
    kinds = [str, bytes, int, float, complex, list, tuple, set, dict]
    kinds += [modules["re"].Match, modules["re"].Pattern, modules["decimal"].Decimal]
    kinds += [modules["collections"].Counter, modules["collections"].deque]
    names = {name for kind in kinds for name in dir(kind)}
    names |= {name for module in modules.values() for name in getattr(module, "__all__", dir(module))}
    return frozenset(name for name in names if not name.startswith("_")) - {"dump", "load", "kde_random"}
