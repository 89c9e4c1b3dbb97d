"""numpy arrays and scalars."""

from __future__ import annotations

import math
import re
import sys
from typing import Any

from .errors import UnsendableValue, require
from .format import ANY, LARGE_BYTES, Node, all_of, builds

# Only dtypes whose every bit pattern is harmless: never objects, and no strings that numpy would evaluate.
_SIMPLE_DTYPE = re.compile(r"[<>|](?:[biufcSUV]\d{1,9}|[mM]8(?:\[(?:[1-9]\d{0,8})?[A-Za-z]{1,2}\])?)")
_MAX_EMPTY_EXTENT = 1 << 24  # An empty array costs no bytes whatever its shape, until someone prints it.


def lower(value: Any) -> Node | None:
    np = sys.modules["numpy"]
    cls = type(value)
    if issubclass(cls, np.generic):
        if value.dtype.kind in "biufcSU" and value.dtype.char not in "gG":
            return Node("numpy.number", (value.dtype.str, value.item()))
        return Node("numpy.scalar", (lower_array(np.asarray(value)),))
    if not issubclass(cls, np.ndarray):
        return None
    array = lower_array(np.asarray(value))
    if (ma := sys.modules.get("numpy.ma")) and issubclass(cls, ma.MaskedArray):
        if value is ma.masked:
            return Node("numpy.masked_item")
        masked = Node("numpy.masked", (array, ma.getmaskarray(value)))
        # It is None until it is set, and the default may not fit the dtype.
        fill = None if value._fill_value is None else np.asarray(value._fill_value)
        return Node("numpy.filling", (masked, fill, bool(value.hardmask)))
    if issubclass(cls, np.recarray | np.matrix):
        return Node("numpy.view", (array, issubclass(cls, np.matrix)))
    return array


def lower_array(array: Any) -> Node:
    dtype = array.dtype
    if dtype.names is not None and dtype.hasobject:
        fields = [array[name] for name in dtype.names]
        return Node("numpy.records", (array.shape, dtype.names, fields))
    if dtype.kind in "OT":
        return Node("numpy.objects", (array.shape, dtype.kind == "T", array.ravel().tolist()))
    if not array.nbytes and math.prod(filter(None, array.shape)) > _MAX_EMPTY_EXTENT:
        raise UnsendableValue(f"An empty array of shape {array.shape} is too large to send.")
    by_column = array.flags.f_contiguous and not array.flags.c_contiguous
    return raw_array(dtype, array.shape, by_column, [array.T if by_column else array])


def raw_array(dtype: Any, shape: tuple[int, ...], by_column: bool, parts: list[Any]) -> Node:
    """An array whose bytes are those of `parts`, one after another."""
    np = sys.modules["numpy"]
    raw = [np.ascontiguousarray(part).reshape(-1).view("u1").data for part in parts if part.nbytes]
    return Node("numpy.array", (_describe_dtype(dtype), shape, bool(by_column)), raw)


def _describe_dtype(dtype: Any) -> Any:
    if dtype.subdtype is not None:
        return (_describe_dtype(dtype.base), dtype.shape)
    if dtype.names is None:
        if not _SIMPLE_DTYPE.fullmatch(dtype.str):
            raise UnsendableValue(f"An array of dtype {dtype} cannot be sent. Convert it with astype.")
        return dtype.str
    return {
        "names": list(dtype.names),
        "formats": [_describe_dtype(dtype[name]) for name in dtype.names],
        "offsets": [dtype.fields[name][1] for name in dtype.names],
        "itemsize": dtype.itemsize,
    }


def build_dtype(spec: Any) -> Any:
    import numpy as np

    if type(spec) is str:
        require(_SIMPLE_DTYPE.fullmatch(spec), "it has a forbidden dtype")
        return np.dtype(spec)
    if type(spec) is tuple:
        require(len(spec) == 2, "it has a malformed dtype")
        base = build_dtype(spec[0])
        require(_count(spec[1]) * base.itemsize > 0, "it has an empty field")
        return np.dtype((base, spec[1]))
    require(type(spec) is dict and type(spec.get("itemsize")) is int, "it has a malformed dtype")
    names, formats, offsets = parts = [spec.get(key) for key in ("names", "formats", "offsets")]
    require(all_of(parts, list) and all_of(names, str) and all_of(offsets, int), "it has a malformed dtype")
    formats = [build_dtype(part) for part in formats]
    require(sum(part.itemsize for part in formats) <= spec["itemsize"], "it has overlapping fields")
    return np.dtype({"names": names, "formats": formats, "offsets": offsets, "itemsize": spec["itemsize"]})


def _count(shape: Any) -> int:
    require(type(shape) is tuple and len(shape) <= 64 and all_of(shape, int), "it has a malformed shape")
    require(all(0 <= extent < 2**63 for extent in shape), "it has a malformed shape")
    count: int = math.prod(shape)
    require(count or math.prod(filter(None, shape)) <= _MAX_EMPTY_EXTENT, "it has a huge empty array")
    return count


def require_array(value: Any, kinds: str | None = None, ndim: int | None = None) -> None:
    import numpy as np

    require(type(value) is np.ndarray, "it lacks an array")
    require(kinds is None or value.dtype.kind in kinds, "it has an array of the wrong type")
    require(ndim is None or value.ndim == ndim, "it has an array of the wrong shape")


@builds("numpy.array", (str, dict), tuple, bool, memoryview)
def _array(spec: Any, shape: tuple[int, ...], by_column: bool, raw: memoryview) -> Any:
    import numpy as np

    dtype, count = build_dtype(spec), _count(shape)
    require(count * dtype.itemsize == len(raw), "an array's shape does not match its bytes")
    if not raw:
        require(count <= 1024 and dtype.itemsize <= _MAX_EMPTY_EXTENT, "it has a huge empty array")
        return np.zeros(shape, dtype)
    array = np.frombuffer(raw, dtype)
    # A small array gets memory of its own, or it would keep the whole frame alive.
    if raw.readonly or len(raw) < LARGE_BYTES or not array.flags.aligned:
        array = np.frombuffer(raw, "u1").copy().view(dtype)
    _check_characters(array)
    return array.reshape(shape, order="F" if by_column else "C")


def _check_characters(array: Any) -> None:
    """numpy would make a broken `str` of a code point beyond Unicode's last."""
    for name in array.dtype.names or ():
        _check_characters(array[name])
    if array.dtype.kind == "U" and array.nbytes:
        points = array.ravel().view(f"{array.dtype.str[0]}u4")
        require(points.max() <= sys.maxunicode, "it has text that is not Unicode")


def object_array(items: list[Any]) -> Any:
    import numpy as np

    return np.fromiter(items, dtype=object, count=len(items))  # Unlike `np.array`, looks into no item.


@builds("numpy.objects", tuple, bool, list)
def _objects(shape: tuple[int, ...], is_text: bool, items: list[Any]) -> Any:
    import numpy as np

    require(_count(shape) == len(items), "an array's shape does not match its items")
    array = object_array(items).reshape(shape)
    text_dtype = getattr(getattr(np, "dtypes", None), "StringDType", None)
    return array.astype(text_dtype()) if is_text and text_dtype and all_of(items, str) else array


@builds("numpy.records", tuple, tuple, list)
def _records(shape: tuple[int, ...], names: tuple[str, ...], fields: list[Any]) -> Any:
    import numpy as np

    _count(shape)
    require(fields and all_of(names, str) and len(names) == len(fields), "it has malformed records")
    for field in fields:
        require_array(field)
        require(field.shape[: len(shape)] == shape, "it has malformed records")
    named = list(zip(names, fields, strict=True))
    array = np.empty(shape, [(name, field.dtype, field.shape[len(shape) :]) for name, field in named])
    for name, field in named:
        array[name] = field
    return array


@builds("numpy.number", str, (bool, int, float, complex, str, bytes))
def _number(spec: str, value: Any) -> Any:
    try:
        dtype = build_dtype(spec)
    except ImportError:
        return value
    require(dtype.kind in "biufcSU", "it has a malformed number")
    require((dtype.kind in "SU") == (type(value) in (str, bytes)), "it has a malformed number")
    return dtype.type(value)


@builds("numpy.scalar", ANY)
def _scalar(array: Any) -> Any:
    require_array(array, ndim=0)
    return array[()]


@builds("numpy.masked", ANY, ANY)
def _masked(array: Any, mask: Any) -> Any:
    import numpy as np

    require_array(array)
    require_array(mask, "bV")
    require(array.shape == mask.shape, "a mask does not match its array")
    return np.ma.MaskedArray(array, mask)


@builds("numpy.filling", ANY, ANY, bool)
def _filling(array: Any, fill: Any, is_hard: bool) -> Any:
    import numpy as np

    require(type(array) is np.ma.MaskedArray, "it lacks a masked array")
    if fill is not None:
        require_array(fill, ndim=0)
        array.fill_value = fill
    return array.harden_mask() if is_hard else array


@builds("numpy.masked_item")
def _masked_item() -> Any:
    import numpy as np

    return np.ma.masked


@builds("numpy.view", ANY, bool)
def _view(array: Any, is_matrix: bool) -> Any:
    import numpy as np

    require_array(array)
    return array.view(np.matrix if is_matrix else np.recarray)
