"""Writing values as Python source, together with the imports and definitions that they need."""

from __future__ import annotations

import ast
import builtins
import collections
import copy
import dataclasses
import datetime
import functools
import inspect
import logging
import os
import pathlib
import re
import sys
import types
import typing
from collections.abc import Callable, Iterable
from enum import Enum
from typing import Any, get_args, get_origin

from hutch._tools import hints
from hutch._tools.names import identifier
from hutch._tools.saving import keys
from hutch._tools.saving.source import (
    KEY_ADVICE,
    DefinitionSource,
    NameClash,
    Unsavable,
    is_function_tool,
    is_installed,
    savable_source,
)
from hutch._values.secrets import is_secret
from hutch._values.source import MAX_DEPTH, SourceWriter

_ARGUMENTS_OF: dict[Any, Callable[[Any], list[Any]]] = {
    collections.defaultdict: lambda value: [value.default_factory, dict(value)],
    typing.NewType: lambda value: [value.__name__, value.__supertype__],
}


class ModuleWriter(SourceWriter):
    """A module under construction."""

    def __init__(self) -> None:
        self._imports: set[str] = set()
        self._statements: list[str] = []
        self._bound: dict[str, Any] = {}
        self._postpones_annotations = False
        self._keys: set[str] = set()

    def copy(self) -> ModuleWriter:
        copied = ModuleWriter()
        vars(copied).update({name: copy.copy(value) for name, value in vars(self).items()})
        return copied

    def keep_out(self, known_keys: Iterable[Any]) -> None:
        """Refuse these keys from now on, under whatever name they turn up."""
        self._keys.update(filter(keys.can_be_recognised, known_keys))

    def shared(self, value: Any, name: str, arguments: dict[str, Any]) -> str:
        """A variable for an object that several tools hold, made once from its constructor's arguments."""
        if known := next((known for known, held in self._bound.items() if held is value), None):
            return known
        source = self._call(type(value), (), arguments, f"its {name}", 0)
        name = identifier(name, self._bound)
        self._bound[name] = value
        self._statements.append(f"{name} = {source}")
        return name

    def text(self) -> str:
        future = ["from __future__ import annotations"] if self._postpones_annotations else []
        imports = sorted(self._imports, key=lambda line: (line.startswith("from"), line))
        return "\n\n\n".join(filter(None, ["\n".join([*future, *imports]), *self._statements]))

    def expression(self, value: Any, where: str = "", depth: int = 0) -> str:
        if type(value) is str and (keys.holds_key(value) or any(key in value for key in self._keys)):
            return self._key(value, where)
        return super().expression(value, where, depth)

    def _other(self, value: Any, where: str, depth: int) -> str:
        if depth >= MAX_DEPTH:
            raise Unsavable(f"{where.partition('[')[0]} contains itself, or is nested over {MAX_DEPTH} deep.")
        if is_function_tool(value):
            return self.expression(value.forward, where, depth + 1)
        if inspect.ismethod(value) and isinstance(value.__self__, type):
            return f"{self.expression(value.__self__, where, depth + 1)}.{value.__name__}"
        if get_origin(value) is not None:
            return self._annotation(value, where, depth + 1)
        return self._reference(value, where) or self._instance(value, where, depth + 1)

    def named(self, name: object, value: Any, where: str, depth: int = 0) -> str:
        """`expression`, for a value whose name may show it to be a key."""
        return self._key(value, where) if is_secret(name, value) else self.expression(value, where, depth)

    def _key(self, value: Any, where: str) -> str:
        if variable := keys.variable_holding(value):
            self._bind("os", os, where)
            return f"os.environ[{variable!r}]"
        raise Unsavable(f"{where} holds a key. {KEY_ADVICE}")

    def _annotation(self, value: Any, where: str, depth: int) -> str:
        origin = typing.Union if hints.is_union(value) else get_origin(value)
        head = self.expression(origin, where, depth)
        arguments = [
            self.expression(None if one is types.NoneType else one, where, depth) for one in get_args(value)
        ]
        return f"{head}[{', '.join(arguments)}]" if arguments else head

    def _instance(self, value: Any, where: str, depth: int) -> str:
        def call(function: Any, /, *args: Any, **kwargs: Any) -> str:
            return self._call(function, args, kwargs, where, depth)

        cls = type(value)
        if cls in _ARGUMENTS_OF:
            return call(cls, *_ARGUMENTS_OF[cls](value))
        if hints.is_named_tuple(cls):
            return call(cls, **value._asdict())
        if hints.is_field_info(value) and hasattr(value, "_attributes_set"):
            return call(sys.modules["pydantic"].Field, **_arguments_of_field(value))
        if isinstance(value, Enum):
            return call(cls, value.value)
        if isinstance(value, functools.partial):
            return call(functools.partial, value.func, *value.args, **value.keywords)
        if isinstance(value, pathlib.Path):
            return call(pathlib.Path, str(value))
        if cls in (datetime.time, datetime.datetime) and not hasattr(value.tzinfo, "key"):
            return self._from_isoformat(value, where)
        if cls is typing.TypeVar:
            return call(cls, value.__name__, *value.__constraints__, bound=value.__bound__)
        if cls is re.Pattern:
            self._bind("re", re, where)
            flags = re.RegexFlag(value.flags) & ~re.UNICODE
            return f"re.compile({self.expression(value.pattern, where)}{f', {flags!r}' if flags else ''})"
        if isinstance(value, logging.Logger):
            return call(logging.getLogger, value.name)
        if hints.is_model(cls) and not any(info.alias for info in cls.model_fields.values()):
            return call(cls, **dict(value))
        if hints.is_dataclass(cls) and not hasattr(value, "__post_init__"):
            return call(
                cls, **{one.name: getattr(value, one.name) for one in dataclasses.fields(value) if one.init}
            )
        what = "a method of a live object" if inspect.ismethod(value) else f"a live {cls.__name__}"
        raise Unsavable(
            f"{where} is {what}, which has no source code. Make it inside the tool, as in setup()."
        )

    def _reference(self, value: Any, where: str) -> str | None:
        """The name, now imported or defined, of a module, class or function."""
        if isinstance(value, types.ModuleType):
            name = value.__name__.replace(".", "_")
        elif home := _home_of(value):
            name = home[1]
        elif _is_definition(value):
            name = value.__name__
        else:
            return None
        if name == "<lambda>":
            source = savable_source(value, where)
            self._bind_names(source, source.needed_names(to_define=False))
            return f"({source.text})"
        self._bind(name, value, where)
        return name

    def _bind(self, name: str, value: Any, where: str) -> None:
        """Make `name` mean `value` in the script."""
        value = value.forward if is_function_tool(value) else value
        if name in self._bound:
            if self._bound[name] is not value:
                raise NameClash(f"two different things that it uses are named `{name}`. Rename one.")
            return
        self._bound[name] = value
        if isinstance(value, types.ModuleType):
            if not is_installed(value.__name__):
                raise Unsavable(
                    f"{where} is a module of your own project. Import the names it needs with `from`."
                )
            self._imports.add(f"import {_aliased(value.__name__, name)}")
        elif home := _home_of(value):
            if home != ("builtins", name):
                self._imports.add(f"from {home[0]} import {_aliased(home[1], name)}")
        elif _is_definition(value) and value.__name__ == name:
            self._define(savable_source(value, where))
        else:
            self._statements.append(f"{name} = {self.named(name, value, where)}")

    def _define(self, source: DefinitionSource) -> None:
        self._postpones_annotations |= source.postpones_annotations
        self._bind_names(source, source.needed_names(to_define=True))
        self._statements.append(source.text)
        # The rest comes after, because it may in turn be built on this definition.
        self._bind_names(source, source.needed_names(to_define=False))
        self._bind_names(source, source.annotation_names() & source.scope.keys())

    def _bind_names(self, source: DefinitionSource, names: set[str]) -> None:
        for name in sorted(names):
            where = f"`{name}`, which {getattr(source.node, 'name', 'a lambda')} uses,"
            if name in source.scope and not name.startswith("__"):
                self._bind(name, source.scope[name], where)
                self._import_submodules(name, source)
            elif not hasattr(builtins, name) and not name.startswith("__"):
                raise Unsavable(f"{where} is not defined.")

    def _import_submodules(self, name: str, source: DefinitionSource) -> None:
        """`import urllib` is not enough for code that says `urllib.parse`."""
        if getattr(source.scope[name], "__name__", None) != name:
            return
        for node in ast.walk(source.node):
            path = ast.unparse(node) if isinstance(node, ast.Attribute) else ""
            if path.startswith(f"{name}.") and path in sys.modules:
                self._imports.add(f"import {path}")


def _arguments_of_field(info: Any) -> dict[str, Any]:
    """pydantic keeps each constraint as an object, whose attribute has the argument's name."""
    arguments = dict(info._attributes_set)
    for mark in info.metadata:
        arguments |= dataclasses.asdict(mark) if hints.is_dataclass(type(mark)) else vars(mark)
    return arguments


def _is_definition(value: Any) -> bool:
    return isinstance(value, type) or (
        inspect.isfunction(inspect.unwrap(value)) and not inspect.ismethod(value)
    )


def _aliased(original: str, name: str) -> str:
    return original if original == name else f"{original} as {name}"


def _home_of(value: Any) -> tuple[str, str] | None:
    """The installed module, as public as possible, and the name from which `value` can be imported."""
    if value is os.environ:
        return "os", "environ"
    name, module = getattr(value, "__name__", None), getattr(value, "__module__", None)
    if inspect.isbuiltin(value) and module is None:  # Such as `random.random`, a hidden object's method.
        module = type(value.__self__).__module__
    if not isinstance(name, str) or not isinstance(module, str) or not is_installed(module):
        return None
    if module == os.path.__name__:
        return "os.path", name
    parts = module.split(".")
    for candidate in (".".join(parts[:count]) for count in range(1, len(parts) + 1)):
        if getattr(sys.modules.get(candidate), name, None) is value:
            return candidate, name
    return None
