"""What the columns of a table hold, judged from their cells as text."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from .description import cut

_MISSING = {"", "NA", "N/A", "n/a", "NaN", "nan", "NULL", "null", "None", "#N/A", "<NA>"}  # As pandas has it.
_INT = re.compile(r"\s*[-+]?\d+\s*", re.ASCII)
_FLOAT = re.compile(r"\s*[-+]?(\d+\.?\d*|\.\d+|inf)([eE][-+]?\d+)?\s*", re.ASCII)
_SPELLED_NUMBER = re.compile(r"\s*[-+\u2212(]?[$€£¥]?\s?-?\d[\d,.'\u2019 \xa0\u202f]*\s?[%$€£¥]?[)-]?\s*")
# A note has no words, since one might be a scale: 2 (million).
_NUMBER_AND_NOTE = re.compile(r"\s*[-+]?\d+(\.\d+)?\s?(\*+|[([][-\u2013\d.,% ]+[])]|± ?[\d.]+)\s*")
_NOTE_START = "[*(±[]"
_DECIMAL_COMMA = re.compile(r"\s*[-+]?(\d+|\d{1,3}(\.\d{3})+),\d+\s*")
_GROUPED_BY_COMMAS = re.compile(r"\s*[-+]?[1-9]\d{0,2}(,\d{3})+(\.\d+)?\s*")
_GROUPED_BY_POINTS = re.compile(r"\s*[-+]?[1-9]\d{0,2}(\.\d{3})+(,\d+)?\s*")
_DATE = re.compile(r"\s*(\d{4}|\d\d?)([-/.])(\d\d?|[A-Za-z]{3})\2(\d{4}|\d\d?)([T ]\d\d?:\d\d.*)?\s*")
_WORDED_DATE = re.compile(r"\s*(\d\d?\.? )?[A-Z][a-z]{2,8}\.?( \d\d?,?)? +(19|20)\d\d( .*\d:\d\d.*)?\s*")
_CLOCK = re.compile(r"\s*\d+:[0-5]\d:[0-5]\d(\.\d+)?\s*")
_UNIX_TIME = re.compile(r"1\d{9}")  # From 2001 to 2033. pandas takes it for nanoseconds.
_MONTH = re.compile("Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec")
_CODE = re.compile("[A-Z]{2,5}")
_FEW_VALUES = 4
_MOST_STRAYS = 3


class DateCell(str):
    """A cell that a workbook stores as a date."""


@dataclass(frozen=True)
class Column:
    name: str | int
    kind: str
    remark: str = ""


@dataclass(frozen=True)
class NumberStyle:
    decimal: str = "."
    thousands: str = ""

    def plain(self, cell: str) -> str:
        grouped = _GROUPED_BY_COMMAS if self.thousands == "," else _GROUPED_BY_POINTS
        if self.thousands and grouped.fullmatch(cell):
            cell = cell.replace(self.thousands, "")
        return cell.replace(",", ".") if self.decimal == "," and _DECIMAL_COMMA.fullmatch(cell) else cell


def number_style(cells: Iterable[str]) -> NumberStyle:
    """Only cells that can be read one way count. Where all are like 1,234, `column_of` says so."""
    marked = [cell for cell in cells if "," in cell or "." in cell]
    grouped = {cell for cell in marked if _GROUPED_BY_COMMAS.fullmatch(cell)}
    has_comma = any(_DECIMAL_COMMA.fullmatch(cell) for cell in marked if cell not in grouped)
    has_point = any(
        _FLOAT.fullmatch(cell) and not _GROUPED_BY_POINTS.fullmatch(cell) for cell in marked
    ) or any("." in cell or cell.count(",") > 1 for cell in grouped)
    if has_comma and not has_point:
        return NumberStyle(",", "." if any(map(_GROUPED_BY_POINTS.fullmatch, marked)) else "")
    return NumberStyle(".", "," if grouped and has_point and not has_comma else "")


def is_value(cell: str) -> bool:
    """Whether it is a number or a date, which a heading seldom is."""
    return bool(_FLOAT.fullmatch(cell) or _SPELLED_NUMBER.fullmatch(cell) or _is_date(cell))


def number_in(cell: str, decimal: str) -> float:
    """Whatever signs and marks of thousands surround its digits. It is 0 if the cell is no number."""
    if decimal == "." and _FLOAT.fullmatch(cell):
        return float(cell)
    digits = re.sub(rf"[^\d{decimal}]", "", cell).replace(decimal, ".")
    if not (_SPELLED_NUMBER.fullmatch(cell) and _FLOAT.fullmatch(digits)):
        return 0
    return -float(digits) if re.search("[-\u2212(]", cell) else float(digits)


def is_marked_by_commas(cells: Sequence[str]) -> bool:
    """Whether all are numbers, and some have a decimal comma."""
    others = [cell for cell in cells if not _INT.fullmatch(cell) and cell not in _MISSING]
    return bool(others) and all(map(_DECIMAL_COMMA.fullmatch, others))


def _is_date(cell: str) -> bool:
    return bool(_DATE.fullmatch(cell) or (_WORDED_DATE.fullmatch(cell) and _MONTH.search(cell)))


def may_be_grouped(cells: Iterable[str]) -> str | None:
    """A cell such as 1.234, if every number with a point is like that."""
    pointed = [cell for cell in cells if "." in cell and _FLOAT.fullmatch(cell)]
    return min(pointed) if pointed and all(map(_GROUPED_BY_POINTS.fullmatch, pointed)) else None


def column_of(name: str | int, cells: Sequence[str], style: NumberStyle, *, is_whole: bool) -> Column:
    counts = Counter(cells)
    missing = sum(counts.pop(blank, 0) for blank in _MISSING)
    if not counts:
        return Column(name, "empty")
    kind, remark = _kind(counts, style)
    if kind == "text" and is_whole and not remark and _has_few_values(counts, cells):
        remark = "/".join(repr(value) for value, _ in counts.most_common())
    if kind == "text" and "NA" in cells and all(map(_CODE.fullmatch, counts)):
        remark = "'NA' may be a code: see keep_default_na"
    gaps = "" if not missing else f"{missing:,} missing" if is_whole else "some missing"
    return Column(name, kind, ", ".join(filter(None, [remark, gaps])))


def _has_few_values(counts: Counter[str], cells: Sequence[str]) -> bool:
    """And the first rows do not show them all."""
    is_short = len(counts) <= _FEW_VALUES and sum(map(len, counts)) <= 40
    return is_short and counts.total() > 2 * len(counts) and not counts.keys() <= set(cells[:2])


def _kind(counts: Counter[str], style: NumberStyle) -> tuple[str, str]:
    values = list(counts) if style == NumberStyle() else [style.plain(value) for value in counts]
    if all(map(_INT.fullmatch, values)):
        is_code = any(re.match(r"0\d", value) for value in values)
        is_moment = all(map(_UNIX_TIME.fullmatch, values))
        return "int", "with leading zeros" if is_code else "if a time, unit='s'" if is_moment else ""
    if all(map(_FLOAT.fullmatch, values)):
        return "float", ""
    if all(value.lower() in ("true", "false") for value in values):
        return "bool", ""
    if all(isinstance(value, DateCell) for value in counts):
        return "date", ""
    if all(map(_is_date, values)):
        is_mixed = any(isinstance(value, DateCell) for value in counts)
        return "date, some as text" if is_mixed else "date as text", _date_order(values)
    if all(map(_CLOCK.fullmatch, values)):
        return "h:mm:ss", "for pd.to_timedelta(column.astype(str))"
    odd = [value for value in counts if not _FLOAT.fullmatch(style.plain(value))]
    if all(map(_SPELLED_NUMBER.fullmatch, odd)):
        sign = re.sub(r"[-+.\d]", "", odd[0])
        is_safe = sign in "%$€£¥" and _are_plain([value.strip(sign) for value in counts], style)
        if is_safe and sign == "%":  # Beside 5%, 0.07 may mean 7%.
            is_safe = all(sign in value or not float(value) for value in counts)
        return "text", _numbers_like(odd[0], f"strip({sign!r})" if is_safe else None)
    if len(odd) <= _MOST_STRAYS and 2 * sum(counts[value] for value in odd) < counts.total():
        return "text", f"numbers, but also {', '.join(repr(cut(value, 20)) for value in odd)}"
    if len(odd) < len(counts) and all(map(_NUMBER_AND_NOTE.fullmatch, odd)):
        is_safe = _are_plain([re.split(_NOTE_START, value)[0] for value in counts], style)
        return "text", _numbers_like(odd[0], f"split({_NOTE_START!r}).str[0]" if is_safe else None)
    padded = sum(counts[value] for value in odd if value != value.strip())
    return "text", "stray spaces" if 50 * padded > counts.total() else ""


def _numbers_like(sample: str, cleaning: str | None) -> str:
    """`.str` alone would lose the cells that a workbook stores as numbers."""
    code = f": use column.astype(str).str.{cleaning}.astype(float)" if cleaning else ""
    return f"numbers like {cut(sample, 20)!r}{code}"


def _are_plain(numbers: Sequence[str], style: NumberStyle) -> bool:
    """Whether `float` reads each as it was meant."""
    return style == NumberStyle() and all(map(_FLOAT.fullmatch, numbers)) and not may_be_grouped(numbers)


def _date_order(values: list[str]) -> str:
    dates = (date for value in values if (date := _DATE.fullmatch(value)))
    pairs = [(int(date[1]), int(date[3])) for date in dates if len(date[1]) < 4 and date[3].isdigit()]
    if not pairs:
        return ""
    day_first, month_first = (any(pair[place] > 12 for pair in pairs) for place in (0, 1))
    if day_first == month_first:
        return "day or month first: unclear"
    return "day first" if day_first else "month first"
