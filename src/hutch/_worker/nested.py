"""Reaching the values inside containers and records."""

from __future__ import annotations

import copy
from collections.abc import Callable
from typing import Any

_NUMBERS = frozenset({int, float, bool, type(None)})
_MAX_DEPTH = 32

Replace = Callable[[Any, Any], Any]


def replace_leaves(value: Any, replace: Replace, key: Any = None) -> Any:
    """`value` with `replace(leaf, the nearest key or field above it)` in place of each leaf.

    Nothing is changed in place, and a container whose leaves all stay is the same object.
    """
    return _visit(value, replace, key, ())


def _visit(value: Any, replace: Replace, key: Any, enclosing: tuple[int, ...]) -> Any:
    kind = type(value)  # Only the type is asked, since any use of a proxy is a remote call.
    if kind in _NUMBERS or id(value) in enclosing or len(enclosing) > _MAX_DEPTH:
        return value
    if kind is str:
        return replace(value, key)
    within = (*enclosing, id(value))
    if kind in (list, set, frozenset) or issubclass(kind, tuple):
        if _NUMBERS.issuperset(map(type, value)):
            return value
        items = [_visit(item, replace, key, within) for item in value]
        is_same = all(new is old for new, old in zip(items, value, strict=True))
        return value if is_same else getattr(kind, "_make", kind)(items)
    if issubclass(kind, dict):
        fields = value
    elif hasattr(kind, "__dataclass_fields__") or hasattr(kind, "__pydantic_fields__"):
        names = kind.__dataclass_fields__ if hasattr(kind, "__dataclass_fields__") else vars(value)
        fields = {name: getattr(value, name, None) for name in names}
    else:
        return replace(value, key)
    changed = {
        name: new for name, old in fields.items() if (new := _visit(old, replace, name, within)) is not old
    }
    result = copy.copy(value) if changed else value
    for name, new in changed.items():
        if fields is value:
            result[name] = new
        else:
            object.__setattr__(result, name, new)
    return result
