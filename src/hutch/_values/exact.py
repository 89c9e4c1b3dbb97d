"""Validation that changes no number. On its own, pydantic takes any unfamiliar number through a float."""

from __future__ import annotations

import copy
import dataclasses
import datetime
import numbers
import operator
from collections import Counter, deque
from collections.abc import Callable, Hashable, Iterator, KeysView, ValuesView
from decimal import Decimal
from types import GeneratorType
from typing import Any

from hutch._values.plain import is_instance_of

_EXACT_BELOW = 2**53
_INERT = frozenset({bool, bytes, type(None)})
_COLLECTIONS = (list, tuple, set, frozenset, deque, KeysView, ValuesView)
_LONGEST_NUMERAL = 400


class InexactConversion(ValueError):
    """The message says what would be lost, and what to send instead."""


def validate_exactly(validate: Callable[[Any], Any], value: Any) -> Any:
    """`validate(value)`, with numpy's integers as `int`. Raises `InexactConversion` if it rounds anything."""
    survey = _Survey()
    value = survey.prepared(value)
    result = validate(value)
    if not (survey.fragile or survey.arrays or survey.frames):
        return result
    parts = list(_parts(result))
    for frame in survey.frames:
        if not any(part is frame for part in parts) and _holds_only(parts, set(frame.columns)):
            raise InexactConversion("got a DataFrame, and would keep only its column names. Convert it first")
    kept = set(map(id, parts))
    # An array that was read item by item gave numpy's numbers, so it is read again, as a list.
    again = _Survey(unpacking={id(array) for array in survey.arrays} - kept)
    if again.unpacking:
        value, survey = again.prepared(value), again
        if survey.fragile:
            parts = list(_parts(result := validate(value)))
    _check(survey.fragile, parts)
    return result


def _holds_only(parts: list[Any], names: set[Any]) -> bool:
    """Whether a collection among `parts` has these names and nothing else."""
    collections = (part for part in parts if isinstance(part, _COLLECTIONS) and len(part) >= len(names))
    return any(all(isinstance(item, Hashable) and item in names for item in part) for part in collections)


def check_exact(value: Any, result: Any) -> None:
    """Raise `InexactConversion` if `result` holds a rounded form of something in `value`."""
    survey = _Survey()
    survey.prepared(value)
    if survey.fragile:
        _check(survey.fragile, list(_parts(result)))


def _check(fragile: list[tuple[Any, list[Any]]], parts: list[Any]) -> None:
    """Values are compared, not places, since aliases and validators move things about."""
    wanted = {type(one) for value, roundings in fragile for one in (value, *roundings)} | {int, Decimal}
    found = Counter(_identity(part) for part in parts if type(part) in wanted)
    for value, roundings in fragile:
        intact = next((form for form in _exact_forms(value) if found[_identity(form)] > 0), None)
        if intact is not None:
            found[_identity(intact)] -= 1
        elif rounded := [one for one in roundings if _identity(one) in found]:
            name = type(rounded[0]).__name__
            if type(value) is float:
                problem = f"got the float {value!r}, which is too large to stand for one exact int"
            else:
                problem = f"would change from {str(value)[:60]} to the {name} {rounded[0]}"
            raise InexactConversion(f"{problem}. If that is meant, convert it to {name} first")


def _identity(value: Any) -> tuple[type, Any]:
    return type(value), str(value) if isinstance(value, Decimal) and value.is_nan() else value


def _exact_forms(value: Any) -> list[Any]:
    if isinstance(value, str | Decimal | numbers.Rational):
        number: Any = int(value) if isinstance(value, str) else value
        return [value, int(number)] if number == int(number) else [value]
    return [value]


def _roundings(value: Any) -> list[Any]:
    """What a conversion may make of `value` that is not the same."""
    if isinstance(value, datetime.datetime):
        nanoseconds = getattr(value, "nanosecond", 0)
        return [value.date()] if value.tzinfo or nanoseconds else []
    try:
        if is_instance_of(
            value, "numpy", "timedelta64"
        ):  # In its finer units it passes for a number of seconds.
            return [datetime.timedelta(seconds=value.item())]
        number = int(value) if isinstance(value, str) else value
        nearest = float(number.real)
        if nearest != nearest or abs(nearest) == float("inf"):
            return [nearest] if isinstance(number, Decimal) and number.is_finite() else []
        whole = [int(nearest)] if nearest.is_integer() else []
        if isinstance(value, numbers.Real) and not isinstance(value, numbers.Rational) and number == nearest:
            return whole if abs(nearest) >= _EXACT_BELOW else []  # It may have been rounded before.
        if number == nearest:
            return []
        is_same_in_print = isinstance(number, numbers.Rational | Decimal) and Decimal(repr(nearest)) == number
        return [*([] if is_same_in_print else [nearest]), *(one for one in whole if one != number)]
    except (ArithmeticError, ValueError, TypeError):
        return []


def _fields(value: Any) -> dict[str, Any] | None:
    if dataclasses.is_dataclass(type(value)):
        return {
            one.name: getattr(value, one.name)
            for one in dataclasses.fields(value)
            if hasattr(value, one.name)
        }
    return vars(value) if is_instance_of(value, "pydantic.main", "BaseModel") else None


def _is_array(value: Any) -> bool:
    kind = getattr(getattr(value, "dtype", None), "kind", "") if hasattr(type(value), "tolist") else "M"
    return kind not in ("m", "M")  # Times come out of `tolist` as bare integers.


class _Survey:
    """One pass over a value. `fragile` has what a conversion could round, each with its `_roundings`."""

    def __init__(self, unpacking: set[int] | None = None) -> None:
        self.fragile: list[tuple[Any, list[Any]]] = []
        self.arrays: list[Any] = []
        self.frames: list[Any] = []
        self.unpacking = unpacking or set()
        self._parents: set[int] = set()

    def prepared(self, value: Any) -> Any:
        """`value` with Python's integers for other kinds. A part that has none stays the same object."""
        cls = type(value)
        if cls in _INERT or (cls in (int, float) and abs(value) < _EXACT_BELOW):
            return value
        if cls is str:
            return self._noted(value) if 15 < len(value) < _LONGEST_NUMERAL and value[-1].isdigit() else value
        if isinstance(value, numbers.Number | datetime.datetime):
            is_foreign = isinstance(value, numbers.Integral) and not isinstance(value, int)
            return self._noted(int(value) if is_foreign and hasattr(cls, "__index__") else value)  # type: ignore[call-overload]
        if id(value) in self._parents or len(self._parents) > 200:
            return value
        self._parents.add(id(value))
        try:
            return self._prepared_parts(value)
        finally:
            self._parents.remove(id(value))

    def _noted(self, value: Any) -> Any:
        if roundings := _roundings(value):
            self.fragile.append((value, roundings))
        return value

    def _changed(self, items: Any) -> list[Any] | None:
        kinds = set(map(type, items))
        if kinds <= _INERT or (kinds <= {int, float} and max(map(abs, items)) < _EXACT_BELOW):
            return None
        new = list(map(self.prepared, items))
        return None if all(a is b for a, b in zip(items, new, strict=True)) else new

    def _prepared_parts(self, value: Any) -> Any:
        if isinstance(value, dict):
            keys, items = self._changed(value), self._changed(value.values())
            return dict(zip(keys or value, items or value.values(), strict=True)) if keys or items else value
        if isinstance(value, _COLLECTIONS):
            make = getattr(value, "_make", type(value) if type(value) in _COLLECTIONS else list)
            return make(items) if (items := self._changed(value)) else value
        if isinstance(value, GeneratorType | map | filter | zip):
            return (self.prepared(item) for item in value)
        if id(value) in self.unpacking:
            return self.prepared(value.tolist())
        if _is_array(value):
            self.arrays.append(value)
        elif is_instance_of(value, "pandas", "DataFrame"):
            self.frames.append(value)
        elif (fields := _fields(value)) and (items := self._changed(fields.values())):
            value = copy.copy(value)
            for name, item in zip(list(fields), items, strict=True):
                object.__setattr__(value, name, item)
        return value


def _parts(value: Any) -> Iterator[Any]:
    """`value`, and all that it holds at any depth."""
    pending, seen = [value], set()
    while pending:
        yield (item := pending.pop())
        if isinstance(item, (dict, *_COLLECTIONS)):
            parts: Any = (*item, *item.values()) if isinstance(item, dict) else item
        elif (fields := _fields(item)) is not None:
            parts = fields.values()
        else:
            continue
        if id(item) not in seen:
            seen.add(id(item))
            pending += parts


def is_unconverted(value: Any, result: Any) -> bool:
    """Whether validation only copied `value`'s lists, dicts and sets."""
    cls = type(value)
    if value is result or cls is not type(result):
        return value is result
    if cls in (list, tuple, dict):
        old, new = ((*one, *one.values()) if cls is dict else one for one in (value, result))
        is_same = len(old) == len(new) and all(map(operator.is_, old, new))
        return is_same or (len(old) == len(new) and all(map(is_unconverted, old, new)))
    if cls is set:
        return bool(value == result and set(map(type, value)) == set(map(type, result)))
    return cls in (int, float, str) and bool(value == result)
