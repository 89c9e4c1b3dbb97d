"""The values of one pandas column, whatever its dtype. They arrive as a numpy or an extension array."""

from __future__ import annotations

import datetime
import sys
import zoneinfo
from typing import Any

from . import arrow, standard
from .arrays import lower_array, require_array
from .classes import is_instance_of
from .errors import require
from .format import ANY, Node, builds
from .losses import report_loss

_SAMPLE = 2048
_MAX_SHARED_CHARS = 256  # Or a few bytes of codes could stand for terabytes of text.


def lower(column: Any) -> Node:
    """`column` is a series, an index or an extension array."""
    pd, np = sys.modules["pandas"], sys.modules["numpy"]
    dtype = column.dtype
    if isinstance(dtype, np.dtype) or type(column).__name__ in ("NumpyExtensionArray", "PandasArray"):
        array = np.asarray(column)
        return _lower_objects(array) if array.dtype.kind == "O" else lower_array(array)
    values = getattr(column, "array", column)
    if isinstance(dtype, pd.StringDtype):
        is_arrow = dtype.storage != "python"
        texts = (
            arrow.lower_texts(values.__arrow_array__()) if is_arrow else _lower_objects(np.asarray(values))
        )
        return Node("pandas.texts", (texts, dtype.na_value is pd.NA))
    if isinstance(dtype, pd.CategoricalDtype):
        categories = dtype.categories.to_flat_index()
        return Node("pandas.categorical", (values.codes, lower(categories), categories.name, dtype.ordered))
    if isinstance(dtype, pd.DatetimeTZDtype):
        return Node("pandas.zoned", (np.asarray(values.tz_convert(None)), lower_zone(dtype.tz)))
    if isinstance(dtype, pd.PeriodDtype):
        return Node("pandas.periods", (values.asi8, str(dtype)))
    if isinstance(dtype, pd.IntervalDtype):
        return Node("pandas.intervals", (lower(values.left), lower(values.right), values.closed))
    if isinstance(values, pd.arrays.IntegerArray | pd.arrays.FloatingArray | pd.arrays.BooleanArray):
        return Node("pandas.nullable", (values._data, values._mask))
    if isinstance(dtype, pd.SparseDtype):
        return Node("pandas.sparse", (np.asarray(values.to_dense()), values.fill_value))
    if isinstance(dtype, pd.ArrowDtype) and (
        node := arrow.lower_column(values.__arrow_array__(), "pyarrow.column")
    ):
        return node
    report_loss(f"A column of dtype {dtype} arrived with dtype object.")
    return _lower_objects(np.asarray(values.astype(object)))


def require_column(values: Any, length: int | None = None) -> None:
    import pandas as pd

    if not isinstance(values, pd.api.extensions.ExtensionArray):
        require_array(values, ndim=1)
    require(length is None or len(values) == length, "a column has the wrong length")


def as_index(values: Any) -> Any:
    import pandas as pd

    require_column(values)
    return pd.Index(values, dtype=values.dtype, copy=False, tupleize_cols=False)


def _lower_objects(array: Any) -> Node:
    """Arrange a long column of text so that C code does the work: by repeats, or apart from its gaps."""
    if len(array) < _SAMPLE:
        return lower_array(array)
    if node := _lower_repeats(array):
        return node
    pd = sys.modules["pandas"]
    if pd.api.types.infer_dtype(array, skipna=False) == "string":
        return lower_array(array)
    gaps = pd.isna(array)
    if not gaps.any():
        return lower_array(array)
    missing = array[gaps]
    return Node("pandas.gaps", (gaps, array[~gaps], _lower_repeats(missing) or missing))


def _lower_repeats(array: Any) -> Node | None:
    pd, np = sys.modules["pandas"], sys.modules["numpy"]
    sample = array[:: max(1, len(array) // _SAMPLE)]
    if len(set(map(id, sample))) > 0.9 * len(sample):
        return None
    codes, addresses = pd.factorize(np.frombuffer(array.tobytes(), np.intp))
    if len(addresses) > len(array) // 2:
        return None
    places = np.empty(len(addresses), np.intp)
    places[codes] = np.arange(len(array))
    distinct = array[places]
    if not _may_be_shared(distinct):
        return None
    return Node("pandas.repeats", (distinct, codes.astype(np.min_scalar_type(len(distinct)))))


def _may_be_shared(items: Any) -> bool:
    pd = sys.modules["pandas"]
    small = {type(None), bool, float, datetime.date, type(pd.NA), type(pd.NaT)}
    return all(len(item) <= _MAX_SHARED_CHARS if type(item) is str else type(item) in small for item in items)


@builds("pandas.repeats", ANY, ANY)
def _repeats(distinct: Any, codes: Any) -> Any:
    import pandas  # noqa: F401

    require_array(distinct, "O", ndim=1)
    require_array(codes, "u", ndim=1)
    require(_may_be_shared(distinct), "a column repeats a large value")
    return distinct.take(codes)


@builds("pandas.gaps", ANY, ANY, ANY)
def _gaps(gaps: Any, present: Any, missing: Any) -> Any:
    import numpy as np

    require_array(gaps, "b", ndim=1)
    require_array(present, "O", ndim=1)
    require_array(missing, "O", ndim=1)
    require(len(present) + len(missing) == len(gaps), "a column has the wrong length")
    array = np.empty(len(gaps), object)
    array[gaps], array[~gaps] = missing, present
    return array


@builds("pandas.texts", ANY, bool)
def _texts(texts: Any, uses_na: bool) -> Any:
    import pandas as pd

    is_arrow = is_instance_of(texts, "pyarrow", "LargeStringArray")
    if not is_arrow:
        require_array(texts, "O", ndim=1)
    storage: Any = "pyarrow" if is_arrow else "python"
    try:
        dtype = pd.StringDtype(storage) if uses_na else pd.StringDtype(storage, na_value=float("nan"))
    except TypeError:  # Before pandas 2.3, the default for text is objects.
        return texts.to_numpy(zero_copy_only=False) if is_arrow else texts
    if is_arrow:
        return dtype.__from_arrow__(texts)  # type: ignore[attr-defined]
    if pd.api.types.infer_dtype(texts, skipna=True) != "string":  # pandas would call `str` on the rest.
        require(pd.isna(texts).all(), "a column of text holds something else")
    return pd.array(texts, dtype=dtype, copy=False)


@builds("pandas.categorical", ANY, ANY, ANY, (bool, type(None)))
def _categorical(codes: Any, categories: Any, name: Any, ordered: bool | None) -> Any:
    import pandas as pd

    require_array(codes, "i", ndim=1)
    dtype = pd.CategoricalDtype(as_index(categories).rename(name), bool(ordered))
    return pd.Categorical.from_codes(codes, dtype=dtype)


def lower_zone(zone: Any) -> tuple[Node | None, bool] | None:
    """A zone, and whether it is pytz's, which pandas 2 picks when given a name."""
    if zone is None:
        return None
    now = None if standard.zone_key(zone) else datetime.datetime.now()
    return standard.lower_zone(zone, now), type(zone).__module__.startswith("pytz")


def checked_zone(sent: Any) -> Any:
    require(type(sent) is tuple and len(sent) == 2, "it has a malformed time zone")
    zone, by_name = sent
    require(type(zone) in (datetime.timezone, zoneinfo.ZoneInfo), "it has a malformed time zone")
    return zone.key if by_name is True and type(zone) is zoneinfo.ZoneInfo else zone


@builds("pandas.zoned", ANY, ANY)
def _zoned(moments: Any, zone: Any) -> Any:
    import pandas as pd

    require_array(moments, "M", ndim=1)
    return pd.DatetimeIndex(moments, copy=False).tz_localize("UTC").tz_convert(checked_zone(zone)).array


@builds("pandas.periods", ANY, str)
def _periods(ordinals: Any, dtype: str) -> Any:
    import pandas as pd

    require_array(ordinals, "i", ndim=1)
    require(len(dtype) < 100, "it has a malformed frequency")
    return pd.arrays.PeriodArray(ordinals, dtype=pd.PeriodDtype(dtype))


@builds("pandas.intervals", ANY, ANY, str)
def _intervals(left: Any, right: Any, closed: Any) -> Any:
    import pandas as pd

    left, right = as_index(left), as_index(right)
    require({left.dtype.kind, right.dtype.kind} <= set("iufmM"), "it has malformed intervals")
    return pd.arrays.IntervalArray.from_arrays(left, right, closed)


@builds("pandas.nullable", ANY, ANY)
def _nullable(values: Any, gaps: Any) -> Any:
    import pandas as pd

    require_array(values, "biuf", ndim=1)
    require_array(gaps, "b", ndim=1)
    classes = {"b": pd.arrays.BooleanArray, "f": pd.arrays.FloatingArray}
    return classes.get(values.dtype.kind, pd.arrays.IntegerArray)(values, gaps)


@builds("pandas.sparse", ANY, ANY)
def _sparse(values: Any, fill: Any) -> Any:
    import pandas as pd

    require_array(values, ndim=1)
    require(pd.api.types.is_scalar(fill), "a sparse column has a malformed fill value")
    return pd.arrays.SparseArray(values, dtype=pd.SparseDtype(values.dtype, fill))
