"""Whether an output matches the expected answer."""

from __future__ import annotations

import json
import re
import string
import unicodedata
from collections.abc import Callable
from decimal import Decimal, DecimalException
from typing import Any

from hutch._batch.results import Result, has_answer
from hutch._batch.tasks import Task
from hutch._control.threads import resolve
from hutch._values.plain import to_plain
from hutch._values.text import cut_middle, error_text

Match = Callable[[Any, Any], Any]
"""Takes the output and the answer, both as JSON data, and gives True or False."""

_TOLERANCE = Decimal("1e-6")
_LONGEST_TASK = 2_000
_NUMBER = re.compile(
    r"(?P<sign>(?<![\w.])[-+])?[$€£¥]?"
    r"(?:(?P<english>[1-9]\d{0,2}(?:,\d{3})+(?:\.\d+)?)(?![\d,]\d|\d)"
    r"|(?P<continental>[1-9]\d{0,2}(?:(?:\.\d{3})+,\d+|(?:\.\d{3}){2,})|\d+,\d+)"
    r"|(?P<plain>(?:\d+(?:\.\d+)?|(?<!\w)\.\d+)(?:[eE][-+]?\d{1,3})?)(?:/(?P<divisor>[1-9]\d*))?)",
    re.ASCII,
)
_GROUP_SEPARATOR = re.compile(r"(?<=\d)[\u00a0\u202f'\u2019](?=\d{3}(?!\d))")
_SPACED_GROUPS = re.compile(r"-?\d{1,3}(?: \d{3})+(?:[.,]\d+)?")
_EITHER_WAY = re.compile(r"\D*[1-9]\d{0,2}[.,]\d{3}\D*")


def _tidy(text: str) -> str:
    text = _GROUP_SEPARATOR.sub("", text.strip().replace("\u2212", "-"))
    return text.replace(" ", "") if _SPACED_GROUPS.fullmatch(text) else text


def _value(found: re.Match[str]) -> Decimal:
    if found["continental"]:
        digits = found["continental"].replace(".", "").replace(",", ".")
    else:
        digits = (found["english"] or found["plain"]).replace(",", "")
    number = Decimal((found["sign"] or "") + digits)
    return number / Decimal(found["divisor"]) if found["divisor"] else number


def number_in(value: Any) -> Decimal | None:
    """The value as a number. Text must hold just one, so that a list of guesses wins nothing."""
    if isinstance(value, int | float) and not isinstance(value, bool):
        return Decimal(str(value))
    if not isinstance(value, str):
        return None
    numbers = {_value(found) for found in _NUMBER.finditer(_tidy(value))}
    return numbers.pop() if len(numbers) == 1 else None


def _is_quantity(answer: Any) -> bool:
    """A number and nothing else. One with a leading zero, such as 007, is a code."""
    if not isinstance(answer, str):
        return number_in(answer) is not None
    text = _tidy(answer).rstrip("%€ \u00a0")
    return bool(_NUMBER.fullmatch(text)) and not re.match(r"0\d", text)


def numeric(output: Any, answer: Any) -> bool:
    try:
        given, expected = number_in(output), number_in(answer)
        if given is None or expected is None:
            return False
        if expected == expected.to_integral_value():  # Room for a float's rounding, and none for a miscount.
            return abs(given - expected) <= _TOLERANCE
        return abs(given - expected) <= min(_TOLERANCE * abs(expected), Decimal("0.001"))
    except DecimalException:
        return False


def exact(output: Any, answer: Any) -> bool:
    """The same JSON value. A table holds only text, so text is also read as the JSON that it spells."""
    if isinstance(output, str) and isinstance(answer, str):
        return _as_it_looks(output) == _as_it_looks(answer)
    return _same(_spelled(output), _spelled(answer))


def _as_it_looks(text: str) -> str:
    return unicodedata.normalize("NFC", text.strip()).replace("\u00a0", " ")


def _spelled(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    try:
        return json.loads(value.lower() if value.strip().lower() in ("true", "false") else value)
    except (ValueError, RecursionError):
        return value


def _same(one: Any, other: Any) -> bool:
    """Equal, where True is not 1."""
    if isinstance(one, list) and isinstance(other, list):
        return len(one) == len(other) and all(map(_same, one, other))
    if isinstance(one, dict) and isinstance(other, dict):
        return one.keys() == other.keys() and all(_same(item, other[key]) for key, item in one.items())
    return isinstance(one, bool) == isinstance(other, bool) and bool(one == other)


def gaia(output: Any, answer: Any) -> bool:
    """GAIA's quasi-exact match: as a number, as a list item by item, or as text without its punctuation."""
    given = ", ".join(map(str, output)) if isinstance(output, list) else str(output)
    expected = str(answer)
    if _float(expected) is not None or not re.search("[,;]", expected):
        return _gaia_item(given, expected, ignored=string.punctuation)
    items = re.split("[,;]", given), re.split("[,;]", expected)
    return len(items[0]) == len(items[1]) and all(map(_gaia_item, *items))


def _gaia_item(given: str, expected: str, ignored: str = "") -> bool:
    if (number := _float(expected)) is not None:
        return _float(re.sub("[$%,]", "", given)) == number
    dropped = str.maketrans("", "", ignored)
    return len({"".join(text.split()).lower().translate(dropped) for text in (given, expected)}) == 1


def _float(text: str) -> float | None:
    try:
        return float(text)
    except ValueError:
        return None


MATCHES: dict[str, Match] = {"exact": exact, "numeric": numeric, "gaia": gaia}


class Scorer:
    def __init__(self, match: str | Match = "auto") -> None:
        if not (callable(match) or match in ("auto", *MATCHES)):
            raise ValueError(f"match must be auto, {', '.join(MATCHES)} or a function, not {match!r}.")
        self._match = match

    def checked(self, task: Task) -> Task:
        """Refuse an answer that no output could match, or that could be read in two ways."""
        if self._match_for(task) is numeric:
            if number_in(task.answer) is None:
                raise task.problem(f"the answer {task.answer!r:.60} is not one number. Choose another match.")
            if task.delimiter == ";" and _EITHER_WAY.fullmatch(task.answer):
                raise task.problem(
                    f"in a file with semicolons, {task.answer} could have decimals or thousands. "
                    "Add a zero to the decimals, or leave out the separator."
                )
        return task

    def __call__(self, task: Task, result: Result) -> Result:
        scored = {**result, "task": cut_middle(task.text, _LONGEST_TASK), "answer": task.answer}
        scored.pop("match_error", None)
        if not has_answer(result):
            return {**scored, "correct": False}
        try:
            verdict = to_plain(resolve(self._match_for(task)(result["output"], task.answer)))
            if verdict not in (True, False):
                raise TypeError(f"A match must return True or False, not {verdict!r:.60}.")
        except Exception as error:
            return {**scored, "correct": False, "match_error": error_text(error)}
        return {**scored, "correct": bool(verdict)}

    def _match_for(self, task: Task) -> Match:
        if callable(self._match):
            return self._match
        if self._match != "auto":
            return MATCHES[self._match]
        return MATCHES[task.match or ("numeric" if _is_quantity(task.answer) else "exact")]
