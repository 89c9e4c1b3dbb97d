"""Telling whether a script's call is a recorded one, although the record has its arguments converted."""

from __future__ import annotations

import dataclasses
import enum
import numbers
import re
import zlib
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

from hutch._executors.fingerprint import call_fingerprint
from hutch._executors.stored import Unrestorable
from hutch._values.text import safe_str

_LONGEST = 60
_DEEPEST = 20
_LIVE_OBJECT = re.compile(r"<[\w.<>]+>")


@dataclasses.dataclass(frozen=True)
class RecordedArguments:
    """A recorded call's. The first scripts have only the `texts`, and the first stores no `fingerprint`."""

    texts: tuple[str, ...]
    names: Sequence[str] | None = None
    fingerprint: str | None = None

    def are(self, args: Sequence[Any], kwargs: Mapping[str, Any], classes: Collection[type]) -> bool:
        """Whether a tool that is called so gets these arguments. `classes` are the tools' own."""
        if self.fingerprint is not None and _is_plain([*args, *kwargs.values()]):
            return False  # Their fingerprint would have told.
        recorded = list(map(_anonymous, self.texts))
        return any(
            list(map(_anonymous, texts_of([*first, *named.values()], known, whole=self.names is not None)))
            == recorded
            for first, named in _bindings(args, kwargs)
            if len(first) + len(named) == len(recorded)
            if self.names is None or list(self.names[len(first) :]) == list(named)
            for known in ((), classes)
        )


def _bindings(
    args: Sequence[Any], kwargs: Mapping[str, Any]
) -> Iterator[tuple[Sequence[Any], Mapping[str, Any]]]:
    """The ways in which binding may have arranged them. It keeps their order."""
    yield args, kwargs
    yield [arg for arg in args if arg is not None], {k: v for k, v in kwargs.items() if v is not None}
    yield from (([*args[:count], args[count:]], kwargs) for count in range(len(args)))
    if len(args) == 1 and isinstance(args[0], dict) and not kwargs:
        yield (), args[0]


def _is_plain(value: Any, depth: int = 0) -> bool:
    if type(value) in (dict, list, tuple):
        items = value.items() if isinstance(value, dict) else value
        return depth < _DEEPEST and all(_is_plain(item, depth + 1) for item in items)
    return value is None or type(value) in (bool, int, float, str, bytes)


def _anonymous(text: str) -> str:
    """The record knows a live object by its class, and the script by its variable."""
    return _LIVE_OBJECT.sub("<>", text)


def texts_of(values: Iterable[Any], classes: Collection[type] = (), *, whole: bool = True) -> tuple[str, ...]:
    """A short text for each value, alike for `3`, `3.0` and `"3"`, or for a model and its dict.

    A dict gets the defaults of the first of `classes` that it fits. Without `whole`, a table is known
    only by the part of it that is printed.
    """

    def text(value: Any, depth: int) -> str:
        if isinstance(value, Unrestorable):
            return f"<{value.type_name}>"
        if depth > _DEEPEST:
            return call_fingerprint([value], {}) if whole else "..."
        value = _as_data(value, classes)
        if isinstance(value, Mapping):
            pairs = (f"{text(key, depth + 1)}: {text(item, depth + 1)}" for key, item in value.items())
            return f"{{{', '.join(sorted(pairs))}}}"
        if isinstance(value, list | tuple | set | frozenset):
            items = [text(item, depth + 1) for item in value]
            return f"[{', '.join(items if isinstance(value, list | tuple) else sorted(items))}]"
        if isinstance(value, numbers.Number):
            return safe_str(value).removesuffix(".0")
        if whole and hasattr(type(value), "__array__") | hasattr(type(value), "__array_interface__"):
            return f"{type(value).__name__} {call_fingerprint([value], {})}"
        return safe_str(value)

    return tuple(
        one if len(one) <= _LONGEST else f"{one[:40]}... {zlib.crc32(one.encode(errors='replace')):08x}"
        for one in (text(value, 0) for value in values)
    )


def _as_data(value: Any, classes: Collection[type]) -> Any:
    if isinstance(value, enum.Enum):
        return value.value
    for cls in filter(dataclasses.is_dataclass, classes):
        if type(value) is dict and value.keys() <= {field.name for field in dataclasses.fields(cls)}:
            with suppress(TypeError, ValueError):  # It lacks a field that has no default.
                value = cls(**value)
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {field.name: getattr(value, field.name, None) for field in dataclasses.fields(value)}
    return value
