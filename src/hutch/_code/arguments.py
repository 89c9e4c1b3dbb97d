"""Keeping a call's recorded arguments true to those that its tool gets."""

from __future__ import annotations

import copy
from collections.abc import Mapping
from enum import Enum
from typing import Any

from hutch._executors.declared import is_declarable
from hutch._executors.stored import holds_unrestorable, to_stored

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


def changes(before: Mapping[str, Any], after: Mapping[str, Any]) -> dict[str, Any]:
    """The arguments that are new or different."""
    return {
        name: value
        for name, value in after.items()
        if name not in before or (value is not before[name] and to_stored(value) != to_stored(before[name]))
    }


def as_recorded(recorded: Mapping[str, Any], fresh: Mapping[str, Any]) -> dict[str, Any]:
    """The arguments for a call that is on record but yet to be made: those that were shown.

    A random default keeps its value. Only live objects come from the code's new request.
    """
    return {
        name: fresh[name] if name in fresh and holds_unrestorable(value) else detached(value)
        for name, value in recorded.items()
    }
