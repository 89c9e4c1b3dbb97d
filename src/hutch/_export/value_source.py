"""Recorded values as source for an exported script."""

from __future__ import annotations

import base64
import enum
import re
import sys
import zlib
from typing import Any

from hutch._executors.stored import StoredClass, Unrestorable, to_stored
from hutch._values.source import MAX_DEPTH, SourceWriter
from hutch._worker.values import standins

_ROUTINE = re.compile(
    r"<(?:bound |built-in )?(?:function|method|method-wrapper) (?:\S*\.)?'?([^\s.']+?)(?:'? |>$)"
)


class RecordedValueWriter(SourceWriter):
    """`imports` and `declarations` collect the lines that must come before the sources that were made."""

    def __init__(self) -> None:
        self.imports: set[str] = set()
        self.declarations: list[str] = []
        self.lost: set[str] = set()
        """The names under which the uses of live objects are on record."""
        self._declared: set[str] = set()

    def _other(self, value: Any, where: str, depth: int) -> str:
        cls = type(value)
        if cls is Unrestorable:
            self.lost.add(label := _label(value))
            return f"_hutch.lost({label!r})"
        if isinstance(value, type) and standins.description_of(value):
            return self._class(value)
        if isinstance(value, type) and value.__module__ in sys.stdlib_module_names:
            module = value.__module__  # Under another name, as the code may bind `datetime` to the class.
            self.imports.add(f"import {module} as _{module}")
            return f"_{module}.{value.__name__}"
        if depth >= MAX_DEPTH or not standins.description_of(cls):
            return f"_hutch.load({base64.b64encode(zlib.compress(to_stored(value))).decode()!r})"
        if isinstance(value, enum.Enum):
            return self._call(cls, [value.value], {}, where, depth + 1)
        return f"_hutch.record({self._class(cls)}, {self.expression(dict(vars(value)), where, depth + 1)})"

    def declare_classes_in(self, value: Any, depth: int = 0) -> None:
        """Declare the classes of a value whose own source is not needed."""
        kind = type(value)
        if kind is StoredClass and value.stand_in is not None:
            self._class(value.stand_in)
        if is_declared := standins.description_of(kind):
            self._class(kind)
        if depth >= MAX_DEPTH or isinstance(value, enum.Enum):
            return
        if is_declared or isinstance(value, dict):
            fields = vars(value) if is_declared else value
            value = [*fields, *fields.values()]
        for item in value if type(value) in (list, tuple, set, frozenset) else ():
            self.declare_classes_in(item, depth + 1)

    def _class(self, cls: type) -> str:
        description = standins.description_of(cls) or {}
        if description["key"] not in self._declared:
            self._declared.add(description["key"])
            fields = [_with_real_factory(field) for field in description.get("fields", ())]
            text = self.expression({**description, "fields": fields})
            self.declarations.append(f"_hutch.declare({text})")
        return f"_hutch.types[{description['key']!r}]"


def _label(value: Unrestorable) -> str:
    routine = _ROUTINE.match(value.repr)
    return routine[1] if routine else value.type_name


def _with_real_factory(field: dict[str, Any]) -> dict[str, Any]:
    if "factory" not in field:
        return field
    return {**field, "factory": getattr(field["factory"], "cls", field["factory"])}
