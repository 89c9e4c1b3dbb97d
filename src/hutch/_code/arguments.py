"""Keeping a call's recorded arguments true to those that its tool gets."""

from __future__ import annotations

import copy
from collections.abc import Mapping
from enum import Enum
from typing import Any

from hutch._executors.declared import is_declarable
from hutch._executors.stored import holds_unrestorable, to_stored
from hutch._memory.transcript import CallRecord

_ATOMS = frozenset({str, int, float, bool, bytes, type(None)})
_DEEPEST = 32


def detached(value: Any, depth: int = _DEEPEST) -> Any:
    """A copy that a tool's changes to its arguments do not reach. Live objects and arrays are shared."""
    kind = type(value)
    if kind in _ATOMS or not depth:
        return value
    if kind is dict:
        return {
            key: item if type(item) in _ATOMS else detached(item, depth - 1) for key, item in value.items()
        }
    if kind is list or kind is tuple:
        return kind([item if type(item) in _ATOMS else detached(item, depth - 1) for item in value])
    if kind is set:
        return set(value)
    if is_declarable(kind) and not isinstance(value, Enum):
        value = copy.copy(value)
        fields = getattr(value, "__dict__", {})
        fields.update(detached(fields, depth - 1))
    return value


def changes(before: Mapping[str, Any], after: Mapping[str, Any]) -> set[str]:
    """The names of the arguments that are new, gone or different."""
    return (before.keys() ^ after.keys()) | {
        name
        for name in before.keys() & after.keys()
        if after[name] is not before[name] and to_stored(after[name]) != to_stored(before[name])
    }


def as_written(written: Mapping[str, Any], record: CallRecord) -> dict[str, Any]:
    """A JSON call's arguments as its tool got them. A variable or an instance keeps the form that it had."""
    got = record.call.arguments
    edits = changes(record.asked.arguments, got) if record.asked else set()
    converted = {name for name in got if {type(got[name]), type(written.get(name, {}))} <= _ATOMS - {bytes}}
    kept = {name: value for name, value in written.items() if name in got or name not in edits}
    return kept | {name: detached(value) for name, value in got.items() if name in edits | converted}


def as_recorded(recorded: Mapping[str, Any], fresh: Mapping[str, Any]) -> dict[str, Any]:
    """The arguments for a call that is on record but yet to be made: those that were shown.

    A random default keeps its value. Only live objects come from the code's new request.
    """
    return {
        name: fresh[name] if name in fresh and holds_unrestorable(value) else detached(value)
        for name, value in recorded.items()
    }
