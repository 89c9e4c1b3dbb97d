"""A tool's result for a model that has no code to read it with."""

from __future__ import annotations

from typing import Any

from hutch._executors.inprocess_tables import wide_tables
from hutch._values.text import safe_str

_SCALARS = frozenset({str, int, float, bool, type(None)})


def result_text(result: Any) -> str:
    """Its `str`, but with every column of a modest table, and a record's fields in place of its address."""
    if type(result) in _SCALARS:
        return safe_str(result)
    with wide_tables(""):
        try:
            return safe_str(_readable(result, {}))
        except RecursionError:
            return safe_str(result)


def _readable(value: Any, done: dict[int, Any]) -> Any:
    cls: Any = type(value)
    if cls in _SCALARS or id(value) in done:
        return done.get(id(value), value)
    done[id(value)] = "..."  # Where it contains itself.
    shown = value
    if cls in (list, tuple):
        shown = cls([_readable(item, done) for item in value])
    elif cls is dict:
        shown = {key: _readable(item, done) for key, item in value.items()}
    elif cls.__repr__ is object.__repr__ and cls.__str__ is object.__str__:
        from hutch._executors.records import read_record  # It brings the codec, which is slow to import.

        if record := read_record(value):
            shown = dict(zip(record.names, [_readable(item, done) for item in record.values], strict=True))
    done[id(value)] = shown
    return shown
