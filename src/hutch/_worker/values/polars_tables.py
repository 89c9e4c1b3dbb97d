"""Polars frames and series, column by column. Their own formats can be compressed, so none is used."""

from __future__ import annotations

import importlib
import sys
from typing import Any

from .arrays import require_array
from .errors import UnsendableValue, require
from .format import ANY, Node, all_of, builds
from .standard import require_plain

_NUMBERS = (*(f"{sign}Int{bits}" for sign in ("", "U") for bits in (8, 16, 32, 64)), "Float32", "Float64")
_SIMPLE = (*_NUMBERS, "Int128", "UInt128", "Float16", "Boolean", "String", "Binary", "Null", "Categorical")
_PARAMETERS = {
    **dict.fromkeys((*_SIMPLE, "Date", "Time"), ()),
    "Datetime": ("time_unit", "time_zone"),
    "Duration": ("time_unit",),
    "Decimal": ("precision", "scale"),
}
_CARRIED_AS = {
    **dict.fromkeys(("Time", "Datetime", "Duration"), "Int64"),  # Python's own stop at microseconds.
    **dict.fromkeys(("Categorical", "Enum"), "String"),
    "Date": "Int32",
}
_MAX_NULL_CELLS = 1 << 12  # One null of a struct or array type takes room in each of its cells.


def lower(value: Any) -> Node | None:
    pl = sys.modules["polars"]
    if isinstance(value, pl.DataFrame):
        return Node("polars.frame", (value.get_columns(),))
    if not isinstance(value, pl.Series):
        return None
    spec = _describe(pl, value.dtype)
    if spec[0] in _NUMBERS and not value.null_count() and "numpy" in sys.modules:
        return Node("polars.series", (value.name, spec, value.to_numpy()))
    return Node("polars.series", (value.name, spec, value.cast(_dtype(pl, spec, carried=True)).to_list()))


def _describe(pl: Any, dtype: Any) -> tuple[Any, ...]:
    name = dtype.base_type().__name__
    if name in _PARAMETERS:
        return (name, *(getattr(dtype, parameter) for parameter in _PARAMETERS[name]))
    if name == "Enum":
        return (name, *dtype.categories)
    if name == "Struct":
        return (name, *((field.name, _describe(pl, field.dtype)) for field in dtype.fields))
    if name in ("List", "Array"):
        return (name, _describe(pl, dtype.inner), *([dtype.size] if name == "Array" else []))
    raise UnsendableValue(f"A Polars column of type {dtype} cannot be sent. Cast it, or drop it.")


def _dtype(pl: Any, spec: Any, *, carried: bool = False) -> Any:
    """The column's type or, with `carried`, that of the values in the frame."""
    require(type(spec) is tuple and spec and type(spec[0]) is str, "it has a malformed Polars type")
    name, *args = spec
    if name == "Struct":
        require(all_of(args, tuple), "it has a malformed Polars type")
        return pl.Struct({field: _dtype(pl, inner, carried=carried) for field, inner in args})
    if name in ("List", "Array"):
        require(all_of(args[1:], int), "it has a malformed Polars type")
        return getattr(pl, name)(_dtype(pl, args[0], carried=carried), *args[1:])
    require(name in _PARAMETERS or name == "Enum", "it has a malformed Polars type")
    require(all_of(args, str, int, type(None)), "it has a malformed Polars type")
    if carried and name in _CARRIED_AS:
        return getattr(pl, _CARRIED_AS[name])
    return pl.Enum(args) if name == "Enum" else getattr(pl, name)(*args)


def _cells(spec: Any) -> int:
    if spec[0] == "Struct":
        return sum(_cells(inner) for _, inner in spec[1:])
    return _cells(spec[1]) * (spec[2] if spec[0] == "Array" else 1) if spec[0] in ("List", "Array") else 1


@builds("polars.series", str, tuple, ANY)
def _series(name: str, spec: tuple[Any, ...], values: Any) -> Any:
    pl = importlib.import_module("polars")
    carried, dtype = _dtype(pl, spec, carried=True), _dtype(pl, spec)
    if type(values) is list:
        require_plain(values)
        if _cells(spec) > _MAX_NULL_CELLS:
            raise ValueError(f"one value of the column {name[:100]!r} has over {_MAX_NULL_CELLS:,} cells")
    else:
        require_array(values, "iuf", ndim=1)
        require(spec[0] in _NUMBERS, "it has a malformed Polars column")
    try:
        return pl.Series(name, values, dtype=carried).cast(dtype)
    except pl.exceptions.PanicException as panic:  # It is no `Exception`.
        raise ValueError(str(panic)) from None


@builds("polars.frame", list)
def _frame(columns: list[Any]) -> Any:
    pl = importlib.import_module("polars")
    require(all_of(columns, pl.Series), "a frame has a malformed column")
    require(len(set(map(len, columns))) <= 1, "a column has the wrong length")
    return pl.DataFrame({column.name: column for column in columns})


@builds("polars.lazy", ANY)
def _lazy(frame: Any) -> Any:
    require(type(frame) is importlib.import_module("polars").DataFrame, "it lacks a frame")
    return frame.lazy()
