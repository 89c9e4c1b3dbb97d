"""Arrow's arrays and tables, also inside pandas. Its own IPC format is not used, as it can be compressed."""

from __future__ import annotations

import importlib
import itertools
import sys
from typing import Any

from .arrays import object_array, require_array
from .errors import require
from .format import ANY, Node, all_of, builds
from .standard import require_plain

_MAX_TYPE_PARTS = 64  # One null of a struct type takes room in each of its fields.


def lower_texts(array: Any) -> Node:
    pa, np = sys.modules["pyarrow"], sys.modules["numpy"]
    whole = array.cast(pa.large_string())
    offsets, pieces, size = [np.zeros(1, "i8")], [], 0
    for chunk in filter(len, whole.chunks):
        _, bounds, data = chunk.buffers()
        bounds = np.frombuffer(bounds, "i8", len(chunk) + 1, chunk.offset * 8)
        start, stop = int(bounds[0]), int(bounds[-1])
        if not size and not start and len(chunk) == len(whole):
            offsets = [bounds]
        else:
            offsets.append(bounds[1:] + (size - start))
        pieces.append(memoryview(data or b"").cast("B")[start:stop])
        size += stop - start
    gaps = np.asarray(whole.is_null()) if whole.null_count else None
    return Node("pandas.utf8", (offsets[0] if len(offsets) == 1 else np.concatenate(offsets), gaps), pieces)


@builds("pandas.utf8", ANY, ANY, memoryview)
def _utf8(offsets: Any, gaps: Any, data: memoryview) -> Any:
    """An Arrow array of text, or an array of objects where there is no pyarrow."""
    import numpy as np

    require_array(offsets, "i", ndim=1)
    offsets = offsets.astype("i8", copy=False)
    require(len(offsets) and offsets[0] == 0 and offsets[-1] == len(data), "it has malformed text")
    require((offsets[1:] >= offsets[:-1]).all(), "it has malformed text")
    if gaps is not None:
        require_array(gaps, "b", ndim=1)
        require(len(gaps) == len(offsets) - 1, "it has malformed text")
    try:
        pa = importlib.import_module("pyarrow")
    except ImportError:
        texts = object_array([str(data[a:b], "utf-8") for a, b in itertools.pairwise(offsets.tolist())])
        if gaps is not None:
            texts[gaps] = None
        return texts
    validity = None if gaps is None else pa.py_buffer(np.packbits(~gaps, bitorder="little"))
    buffers = [validity, pa.py_buffer(offsets), pa.py_buffer(data)]
    array = pa.Array.from_buffers(pa.large_string(), len(offsets) - 1, buffers)
    array.validate(full=True)
    return array


def lower(value: Any) -> Node | None:
    pa = sys.modules["pyarrow"]
    if isinstance(value, pa.Array | pa.ChunkedArray):
        is_whole = isinstance(value, pa.Array)
        node = lower_column(pa.chunked_array([value]) if is_whole else value, "pyarrow.array")
        return node if is_whole or node is None else Node("pyarrow.chunked", (node,))
    if not isinstance(value, pa.Table | pa.RecordBatch):
        return None
    table = pa.table(value)
    columns = [lower_column(column, "pyarrow.array") for column in table.columns]
    if None in columns:
        return None
    fields = [(field.name, field.nullable, field.metadata) for field in table.schema]
    return Node("pyarrow.table", (columns, fields, table.schema.metadata, isinstance(value, pa.RecordBatch)))


def lower_column(array: Any, kind: str) -> Node | None:
    """A chunked array. None for a type that has no description here."""
    pa, np = sys.modules["pyarrow"], importlib.import_module("numpy")
    try:
        spec = _describe_type(pa, array.type, [])
    except ValueError:
        return None
    if pa.types.is_string(array.type) or pa.types.is_large_string(array.type):
        return Node(kind, (spec, lower_texts(array), None))
    if pa.types.is_boolean(array.type):
        filled = array.fill_null(False)
    elif pa.types.is_integer(array.type) or pa.types.is_floating(array.type):
        filled = array.fill_null(0) if array.null_count else array
    elif pa.types.is_temporal(array.type):
        filled = array.cast(_integer_like(pa, array.type)).fill_null(0)
    else:
        return Node(kind, (spec, array.to_pylist(), None))
    return Node(kind, (spec, filled.to_numpy(), np.asarray(array.is_null())))


def _integer_like(pa: Any, temporal: Any) -> Any:
    return pa.int32() if temporal.bit_width == 32 else pa.int64()


def _describe_type(pa: Any, type_: Any, parts: list[Any]) -> tuple[Any, ...]:
    parts.append(type_)
    if len(parts) > _MAX_TYPE_PARTS:
        raise ValueError(type_)
    if pa.types.is_timestamp(type_):
        return ("timestamp", type_.unit, type_.tz)
    if pa.types.is_decimal128(type_):
        return ("decimal", type_.precision, type_.scale)
    if pa.types.is_list(type_) or pa.types.is_large_list(type_):
        name = "list" if pa.types.is_list(type_) else "large_list"
        return (name, _describe_type(pa, type_.value_type, parts))
    if pa.types.is_struct(type_):
        return ("struct", *((field.name, _describe_type(pa, field.type, parts)) for field in type_))
    if pa.types.is_map(type_):
        return ("map", *(_describe_type(pa, part, parts) for part in (type_.key_type, type_.item_type)))
    if pa.types.is_dictionary(type_):
        sides = (type_.index_type, type_.value_type)
        return ("dictionary", *(_describe_type(pa, part, parts) for part in sides))
    pa.type_for_alias(str(type_))
    return ("alias", str(type_))


def _build_type(pa: Any, spec: Any, parts: list[Any]) -> Any:
    parts.append(spec)
    require(type(spec) is tuple and spec and len(parts) <= _MAX_TYPE_PARTS, "it has a malformed Arrow type")
    name, *args = spec
    simple = {"alias": pa.type_for_alias, "timestamp": pa.timestamp, "decimal": pa.decimal128}
    if name in simple:
        require(all_of(args, str, int, type(None)), "it has a malformed Arrow type")
        return simple[name](*args)
    if name == "struct":
        require(all_of(args, tuple), "it has a malformed Arrow type")
        return pa.struct([(field, _build_type(pa, part, parts)) for field, part in args])
    nested = {"list": pa.list_, "large_list": pa.large_list, "map": pa.map_, "dictionary": pa.dictionary}
    return nested[name](*(_build_type(pa, part, parts) for part in args))


@builds("pyarrow.array", tuple, ANY, ANY)
def _array(spec: tuple[Any, ...], values: Any, gaps: Any) -> Any:
    pa = importlib.import_module("pyarrow")
    type_ = _build_type(pa, spec, [])
    if type(values) is list:
        require_plain(values)
        array = pa.array(values, type_)
    elif isinstance(values, pa.LargeStringArray):
        array = values.cast(type_)
    else:
        require_array(values, "biuf", ndim=1)
        require_array(gaps, "b", ndim=1)
        array = pa.array(values, mask=gaps).cast(type_)
    return array


@builds("pyarrow.column", tuple, ANY, ANY)
def _column(spec: tuple[Any, ...], values: Any, gaps: Any) -> Any:
    import pandas as pd

    return pd.arrays.ArrowExtensionArray(_array(spec, values, gaps))


@builds("pyarrow.chunked", ANY)
def _chunked(array: Any) -> Any:
    pa = importlib.import_module("pyarrow")
    require(isinstance(array, pa.Array | pa.ChunkedArray), "it lacks an Arrow array")
    return pa.chunked_array([array]) if isinstance(array, pa.Array) else array


@builds("pyarrow.table", list, list, (dict, type(None)), bool)
def _table(columns: list[Any], fields: list[Any], metadata: Any, is_batch: bool) -> Any:
    pa = importlib.import_module("pyarrow")
    require(
        all(isinstance(column, pa.Array | pa.ChunkedArray) for column in columns), "it lacks an Arrow array"
    )
    require_plain([fields, metadata])
    schema = [
        pa.field(name, column.type, *rest) for column, (name, *rest) in zip(columns, fields, strict=True)
    ]
    return (pa.RecordBatch if is_batch else pa.Table).from_arrays(columns, schema=pa.schema(schema, metadata))
