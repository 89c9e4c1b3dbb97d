"""The top left of a pandas DataFrame or Series, as text for people to read."""

from __future__ import annotations

import datetime
import math
from typing import Any

from hutch._values.plain import is_instance_of
from hutch._values.text import safe_str

_MOST_ROWS, _MOST_COLUMNS, _LONGEST_CELL = 100, 40, 200
_FEWEST_DECIMALS, _MOST_DECIMALS, _DIGITS = 2, 6, 3


def table_preview(frame: Any) -> dict[str, Any]:
    if frame.ndim == 1:  # A name of 0 is only a position, as in `frame.iloc[0]`.
        frame = frame.to_frame("value" if frame.name is None or _text(frame.name) == "0" else frame.name)
    head = frame.iloc[:_MOST_ROWS, :_MOST_COLUMNS]
    names, columns = _labels(head.columns), [_cells(list(column)) for _, column in head.items()]
    if has_index := not _only_counts_rows(frame.index):
        names.insert(0, _text(tuple(name for name in frame.index.names if name is not None)))
        columns.insert(0, _labels(head.index))
    return {
        "kind": "table",
        "columns": names,
        "rows": [list(row) for row in zip(*columns, strict=True)],
        "has_index": has_index,
        "total_rows": frame.shape[0],
        "total_columns": frame.shape[1],
    }


def _only_counts_rows(index: Any) -> bool:
    is_range = is_instance_of(index, "pandas", "RangeIndex")
    return is_range and index.name is None and (index.start, index.step) == (0, 1)


def _labels(index: Any) -> list[str]:
    """Not rounded, since two labels must not look alike."""
    return [_text(label) for label in _without_midnights(list(index))]


def _cells(column: list[Any]) -> list[str]:
    """A column's floats get the same number of decimals, so that they line up."""
    decimals = _decimals([abs(one) for one in column if _is_ordinary(one)])

    def cell(value: Any) -> str:
        if not isinstance(value, float):
            return _text(value)
        return f"{value:.{decimals}f}" if _is_ordinary(value) else f"{value:.{_DIGITS}g}"

    return [cell(value) for value in _without_midnights(column)]


def _is_ordinary(value: Any) -> bool:
    return isinstance(value, float) and (value == 0 or 1e-4 <= abs(value) < 1e15)


def _decimals(sizes: list[float]) -> int:
    """Enough to show prices or coordinates whole. What never ends, such as a third, is rounded."""
    for decimals in range(_MOST_DECIMALS + 1):
        if all(math.isclose(size, round(size, decimals), rel_tol=1e-14) for size in sizes):
            return decimals
    return max(_FEWEST_DECIMALS, _DIGITS - 1 - math.floor(math.log10(min(filter(None, sizes)))))


def _without_midnights(values: list[Any]) -> list[Any]:
    texts = {i: safe_str(one) for i, one in enumerate(values) if isinstance(one, datetime.datetime)}
    if not all(text == "NaT" or text.endswith(" 00:00:00") for text in texts.values()):
        return values
    return [texts[i].partition(" ")[0] if i in texts else one for i, one in enumerate(values)]


def _text(value: Any) -> str:
    if isinstance(value, tuple):
        text = " / ".join(map(safe_str, value))
    else:
        text = f"{value:.12g}" if isinstance(value, float) else safe_str(value)
    return text if len(text) <= _LONGEST_CELL else f"{text[:_LONGEST_CELL]}..."
