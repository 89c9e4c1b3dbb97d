"""Finds the expressions that might give an unauthorised module, such as `random._os`.

A check on every attribute would slow all code, and stand-ins for modules would change its meaning. So
the code gets real modules, and only the few expressions picked here are checked as they run.
"""

from __future__ import annotations

import ast
import importlib
import sys
from collections.abc import Mapping
from types import ModuleType
from typing import Any

from .policy import DEFAULT_IMPORTS, ImportPolicy

# Checked on any object, even in a loop. Names such as `code` or `token` are too common as plain fields.
_TELLING_NAMES = frozenset({
    "os", "sys", "subprocess", "socket", "builtins", "bltns", "importlib", "inspect", "shutil", "ctypes",
    "posix", "posixpath", "threading", "pathlib", "tempfile", "pickle", "codecs",
})  # fmt: skip
_LOOKUP_FUNCTIONS = frozenset({"import_module", "__import__", "resolve_name", "getmodule", "reload"})
_LOOKUP_TABLES = frozenset({"__dict__", "__globals__", "modules"})
_UNKNOWN = object()
"""Stands for something that may be a module, but cannot be looked at before the code runs."""


class ModuleAccess:
    def __init__(self, policy: ImportPolicy, namespace: Mapping[str, Any]) -> None:
        self._policy = policy
        self._namespace = namespace
        self._bound: dict[str, object] = {}

    def learn(self, node: ast.Import | ast.ImportFrom | ast.Assign) -> None:
        """Remember the names that this statement binds to modules."""
        if isinstance(node, ast.Assign):
            if (module := self._module_at(node.value)) is not None:
                self._bound.update({each.id: module for each in node.targets if isinstance(each, ast.Name)})
            return
        for alias in node.names:
            if isinstance(node, ast.ImportFrom):
                name, module = alias.name, _member(_loaded(node.module or ""), alias.name)
            else:
                name = alias.name if alias.asname else alias.name.partition(".")[0]
                module = _loaded(name)
            if module is not None:
                self._bound[alias.asname or name] = module

    def is_suspect(self, node: ast.expr, repeated: bool) -> bool:
        """Whether to check this value. Code that is not `repeated` can afford more checks."""
        if isinstance(node, ast.Attribute):
            if self._module_at(node.value) is not None:
                found: Any = self._module_at(node)
                return found is _UNKNOWN or (found is not None and not self._policy.allows_reaching(found))
            return _last_name(node.value) != "self" and _names_a_module(node.attr, repeated)
        if isinstance(node, ast.Subscript):
            return self._is_lookup_table(node.value)
        return isinstance(node, ast.Call) and self._is_lookup(node, repeated)

    def strays_from_path(self, node: ast.Attribute) -> bool:
        """Whether this is `os.getcwd`, where `os` is bound only for the sake of `os.path`."""
        owner = self._module_at(node.value)
        return (
            isinstance(owner, ModuleType)
            and not self._policy.allows_reaching(owner)
            and self._policy.leads_to_allowed(owner.__name__)
            and not self._policy.leads_to_allowed(f"{owner.__name__}.{node.attr}")
        )

    def _is_lookup(self, call: ast.Call, repeated: bool) -> bool:
        name = _last_name(call.func)
        if name in _LOOKUP_FUNCTIONS or (call.args and self._module_at(call.args[0]) is not None):
            return True
        if name == "getattr" and len(call.args) > 1:
            key = call.args[1]
            if isinstance(key, ast.Constant):
                return _names_a_module(str(key.value), repeated)
            return not repeated
        if name in ("get", "__getattribute__") and isinstance(call.func, ast.Attribute):
            return not repeated or self._is_lookup_table(call.func.value)
        return name == "eval"

    def _is_lookup_table(self, node: ast.expr) -> bool:
        if isinstance(node, ast.Call):
            return _last_name(node.func) == "vars"
        if not isinstance(node, ast.Attribute):
            return False
        return node.attr in _LOOKUP_TABLES and _last_name(node.value) != "self"

    def _module_at(self, node: ast.expr) -> object:
        """The module that a dotted name stands for, `_UNKNOWN`, or None if it is something else."""
        path = []
        while isinstance(node, ast.Attribute):
            path.append(node.attr)
            node = node.value
        if not isinstance(node, ast.Name):
            return None
        found = self._bound.get(node.id) or _if_module(self._namespace.get(node.id))
        while path and found is not None:
            found = _member(found, path.pop())
        return found


def _loaded(name: str) -> object:
    # Only these are known to import with no side effect, and so may be imported ahead of their turn.
    return importlib.import_module(name) if name in DEFAULT_IMPORTS else sys.modules.get(name) or _UNKNOWN


def _member(module: object, name: str) -> object:
    value = getattr(module, "__dict__", {}).get(name, _UNKNOWN)
    return value if value is _UNKNOWN else _if_module(value)


def _if_module(value: object) -> object:
    return value if issubclass(type(value), ModuleType) else None


def _last_name(node: ast.expr) -> str | None:
    return node.id if isinstance(node, ast.Name) else getattr(node, "attr", None)


def _names_a_module(attribute: str, repeated: bool) -> bool:
    return attribute.lstrip("_") in (_TELLING_NAMES if repeated else sys.stdlib_module_names)
