"""pandas frames, series, indexes and scalars."""

from __future__ import annotations

import itertools
import sys
import warnings
from typing import Any

from . import columns
from .arrays import lower_array, raw_array, require_array
from .errors import require
from .format import ANY, MAYBE_STR, Node, all_of, builds
from .losses import report_loss

_ROWS_WORTH_A_PIECE = 1 << 13
"""From this length, looking at columns one by one is cheaper than copying them together."""
_MAX_SEPARATE_COLUMNS = 64  # pandas warns of a frame that is in over 100 pieces.


def lower(value: Any) -> Node | None:
    pd = sys.modules["pandas"]
    cls = type(value)
    if issubclass(cls, pd.DataFrame):
        return Node("pandas.frame", (_blocks(value), value.index, value.columns, dict(value.attrs)))
    if issubclass(cls, pd.Series):
        return Node("pandas.series", (columns.lower(value), value.index, value.name, dict(value.attrs)))
    if issubclass(cls, pd.Index):
        return _lower_index(value)
    if issubclass(cls, pd.api.extensions.ExtensionArray):
        return Node("pandas.array", (columns.lower(value),))
    return _lower_scalar(pd, value)


def _blocks(frame: Any) -> list[Node]:
    """The columns in order. Neighbours with one numpy dtype make a single two-dimensional array."""
    blocks, start = [], 0
    for dtype, group in itertools.groupby(frame.dtypes, _plain_dtype_name):
        stop = start + len(list(group))
        if dtype is None or not len(frame):
            blocks += [columns.lower(frame.iloc[:, index]) for index in range(start, stop)]
        else:
            blocks.append(_block(frame, start, stop))
        start = stop
    return blocks


def _plain_dtype_name(dtype: Any) -> str | None:
    return dtype.str if isinstance(dtype, sys.modules["numpy"].dtype) and not dtype.hasobject else None


def _block(frame: Any, start: int, stop: int) -> Node:
    if len(frame) >= _ROWS_WORTH_A_PIECE and frame.iloc[:, start].to_numpy().flags.contiguous:
        parts = [frame.iloc[:, index].to_numpy() for index in range(start, stop)]
        return raw_array(parts[0].dtype, (len(frame), stop - start), True, parts)
    return lower_array(frame.iloc[:, start:stop].to_numpy())


@builds("pandas.frame", list, ANY, ANY, dict)
def _frame(blocks: list[Any], index: Any, labels: Any, attrs: dict[Any, Any]) -> Any:
    import pandas as pd

    require(isinstance(index, pd.Index) and isinstance(labels, pd.Index), "a frame lacks its labels")
    parts = [_part(pd, block, len(index)) for block in blocks]
    require(sum(part.shape[1] for part in parts) == len(labels), "a frame's columns do not match its labels")
    frame = _joined(pd, parts) if parts else pd.DataFrame(index=pd.RangeIndex(len(index)))
    frame.index, frame.columns, frame.attrs = index, labels, attrs
    return frame


def _joined(pd: Any, parts: list[Any]) -> Any:
    if len(parts) == 1:
        return parts[0]
    is_narrow = sum(part.shape[1] for part in parts) <= _MAX_SEPARATE_COLUMNS
    if pd.__version__.startswith("2.") and is_narrow and len(parts[0]) >= _ROWS_WORTH_A_PIECE:
        # There, `concat` copies all the columns of each dtype into one array.
        series = [part.iloc[:, index] for part in parts for index in range(part.shape[1])]
        return pd.DataFrame(dict(enumerate(series)), copy=False)
    return pd.concat(parts, axis=1, ignore_index=True)


def _part(pd: Any, block: Any, rows: int) -> Any:
    if type(block) is sys.modules["numpy"].ndarray and block.ndim == 2:
        require(block.dtype.kind in "biufcmMS" and 0 < rows == len(block), "a frame has a malformed block")
        return pd.DataFrame(block, copy=False)
    columns.require_column(block, rows)
    return pd.Series(block, dtype=block.dtype, copy=False).to_frame()


@builds("pandas.series", ANY, ANY, ANY, dict)
def _series(values: Any, index: Any, name: Any, attrs: dict[Any, Any]) -> Any:
    import pandas as pd

    require(isinstance(index, pd.Index), "a series lacks its index")
    columns.require_column(values, len(index))
    series = pd.Series(values, index=index, dtype=values.dtype, name=name, copy=False)
    series.attrs = attrs
    return series


@builds("pandas.array", ANY)
def _array(values: Any) -> Any:
    import pandas as pd

    columns.require_column(values)
    return pd.array(values, dtype=values.dtype, copy=False)


def _lower_index(index: Any) -> Node:
    pd = sys.modules["pandas"]
    if isinstance(index, pd.RangeIndex):
        return Node("pandas.range", (range(index.start, index.stop, index.step), index.name))
    if isinstance(index, pd.MultiIndex):
        levels = [_lower_flat_index(level) for level in index.levels]
        return Node("pandas.multi", (levels, list(index.codes), list(index.names)))
    return _lower_flat_index(index)


def _lower_flat_index(index: Any) -> Node:
    pd = sys.modules["pandas"]
    step = index.freq if isinstance(index, pd.DatetimeIndex | pd.TimedeltaIndex) else None
    return Node("pandas.index", (columns.lower(index), index.name, step and _lower_step(pd, step)))


def _lower_step(pd: Any, step: Any) -> Node:
    if type(step) is pd.DateOffset and all_of(list(step.kwds.values()), int):
        return Node("pandas.step", (None, {"n": step.n, **step.kwds}))
    if step.freqstr.lstrip("-0123456789").startswith("C") or step.freqstr.startswith("<"):
        report_loss("An index arrived with its dates, but without the custom calendar of its freq.")
    return Node("pandas.step", (step.freqstr, {}))


@builds("pandas.step", MAYBE_STR, dict)
def _step(alias: str | None, amounts: dict[str, int]) -> Any:
    import pandas as pd

    require(len(alias or "") < 100 and all_of(list(amounts.values()), int), "it has a malformed frequency")
    if alias is None:
        return pd.DateOffset(**amounts)  # type: ignore[arg-type]
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            return pd.tseries.frequencies.to_offset(alias)
    except ValueError:
        report_loss(f"An index arrived without its freq, {alias}, which this pandas does not know.")
        return None


@builds("pandas.index", ANY, ANY, ANY)
def _index(values: Any, name: Any, step: Any) -> Any:
    import pandas as pd

    index = columns.as_index(values).rename(name)
    if isinstance(step, pd.offsets.BaseOffset) and isinstance(index, pd.DatetimeIndex | pd.TimedeltaIndex):
        try:
            return type(index)(index, freq=step)
        except ValueError:
            pass  # A calendar with holidays of its own: the dates are right without it.
    return index


@builds("pandas.range", range, ANY)
def _range_index(numbers: range, name: Any) -> Any:
    import pandas as pd

    return pd.RangeIndex(numbers.start, numbers.stop, numbers.step, name=name)


@builds("pandas.multi", list, list, list)
def _multi_index(levels: list[Any], codes: list[Any], names: list[Any]) -> Any:
    import pandas as pd

    for level in levels:
        is_flat = isinstance(level, pd.Index) and not isinstance(level, pd.RangeIndex | pd.MultiIndex)
        require(is_flat, "an index has a malformed level")
    for level_codes in codes:
        require_array(level_codes, "i", ndim=1)
    return pd.MultiIndex(levels=levels, codes=codes, names=names, verify_integrity=True)


def _lower_scalar(pd: Any, value: Any) -> Node | None:
    if value is pd.NA or value is pd.NaT:
        return Node("pandas.missing", (value is pd.NaT,))
    if isinstance(value, pd.Timestamp):
        return Node("pandas.Timestamp", (value.to_datetime64(), columns.lower_zone(value.tz)))
    if isinstance(value, pd.Timedelta):
        return Node("pandas.Timedelta", (value.to_timedelta64(),))
    if isinstance(value, pd.Period):
        return Node("pandas.Period", (value.ordinal, value.freqstr))
    if isinstance(value, pd.Interval):
        return Node("pandas.Interval", (value.left, value.right, value.closed))
    return None


@builds("pandas.missing", bool)
def _missing(is_time: bool) -> Any:
    import pandas as pd

    return pd.NaT if is_time else pd.NA


@builds("pandas.Timestamp", ANY, ANY)
def _timestamp(moment: Any, zone: Any) -> Any:
    import pandas as pd

    require(type(moment) is sys.modules["numpy"].datetime64, "it has a malformed timestamp")
    stamp = pd.Timestamp(moment)
    return stamp if zone is None else stamp.tz_localize("UTC").tz_convert(columns.checked_zone(zone))


@builds("pandas.Timedelta", ANY)
def _timedelta(length: Any) -> Any:
    import pandas as pd

    require(type(length) is sys.modules["numpy"].timedelta64, "it has a malformed duration")
    return pd.Timedelta(length)


@builds("pandas.Period", int, str)
def _period(ordinal: int, alias: str) -> Any:
    import pandas as pd

    require(len(alias) < 100, "it has a malformed frequency")
    return pd.Period(ordinal=ordinal, freq=alias)


@builds("pandas.Interval", ANY, ANY, str)
def _interval(left: Any, right: Any, closed: Any) -> Any:
    import pandas as pd

    return pd.Interval(left, right, closed)
