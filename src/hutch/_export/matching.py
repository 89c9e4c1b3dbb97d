"""Telling which recorded call a script's call is, although the record has its arguments converted."""

from __future__ import annotations

import dataclasses
import enum
import numbers
import zlib
from collections.abc import Iterable, Mapping
from typing import Any

from hutch._executors.stored import Unrestorable
from hutch._values.text import safe_str

_LONGEST = 60


def signature(arguments: Iterable[Any]) -> tuple[str, ...]:
    """A short text for each argument, alike for `3`, `3.0` and `"3"`, or for a model and its dict."""
    texts = (_text(argument, 0) for argument in arguments)
    return tuple(
        text if len(text) <= _LONGEST else f"{text[:40]}... {zlib.crc32(text.encode(errors='replace')):08x}"
        for text in texts
    )


def _text(value: Any, depth: int) -> str:
    if isinstance(value, Unrestorable):
        return f"<{value.type_name}>"
    if depth > 20:
        return "..."
    if isinstance(value, enum.Enum):
        value = value.value
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        value = {field.name: getattr(value, field.name, None) for field in dataclasses.fields(value)}
    if isinstance(value, Mapping):
        pairs = (f"{_text(key, depth + 1)}: {_text(item, depth + 1)}" for key, item in value.items())
        return f"{{{', '.join(sorted(pairs))}}}"
    if isinstance(value, list | tuple | set | frozenset):
        items = [_text(item, depth + 1) for item in value]
        return f"[{', '.join(items if isinstance(value, list | tuple) else sorted(items))}]"
    return safe_str(value).removesuffix(".0") if isinstance(value, numbers.Number) else safe_str(value)
