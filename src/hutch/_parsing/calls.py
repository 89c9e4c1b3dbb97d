"""Finds the tool calls that a reply spells out in JSON."""

from __future__ import annotations

import re
from collections import Counter
from dataclasses import dataclass
from pprint import saferepr
from typing import Any

from hutch._parsing.literals import decode
from hutch._parsing.parts import Json, Part, XmlCall, split_at_invention, thought_before, why_no_action
from hutch._parsing.scanner import scan
from hutch._parsing.shapes import Call, CallShapes, thought_in
from hutch._types.errors import AgentParsingError

_LOOK_BACK = 200
_FENCE = r"\s*+(?:```\w*+\s*+)?\Z"
_ANNOUNCEMENT = re.compile(
    rf"(?:action\W{{0,2}}:\**|<\|?tool_call\|?>|\[tool_calls\]){_FENCE}", re.IGNORECASE
)
_NAME_BEFORE = re.compile(rf"(?:Action: *([\w.-]+)\s+Action Input:|<function=([\w.-]+)>){_FENCE}")
_CLOSERS = re.compile(r"(?:\s*+(?:`++(?!\w)|</\w++>))*+")
_UNSPACED_WORD = re.compile(r"[\u3040-\u30ff\u4e00-\u9fff]{2}")  # Chinese and Japanese
_WORDS_OF_A_SENTENCE = 6
_FENCED = re.compile(r"```\w*+(.*)```", re.DOTALL)


@dataclass(frozen=True)
class TextCalls:
    calls: list[tuple[str, Any]]
    """Each tool's name and arguments, in order. Arguments are a dict, or else a tool's only argument."""
    thought: str
    """The prose before the first call, without the reasoning."""
    kept: str
    """The reply as history should hold it: cut before an invented observation, or a later step."""
    problem: str | None = None
    """Why the call after these cannot be read. It is left out of `kept`, with all that follows."""


def read_tool_calls(reply: str, name_key: str = "name", arguments_key: str = "arguments") -> TextCalls:
    """The calls of the reply's first step. Raises `AgentParsingError` if not even one can be read."""
    shapes = CallShapes(name_key, arguments_key)
    parts = _without_mentions(reply, scan(reply, for_calls=True), shapes)
    parts, invented = split_at_invention(parts, lambda part: bool(_calls_in(reply, part, shapes)))
    end = _end_of_first_step(reply, parts, shapes) or (invented.start if invented else len(reply))
    problem = None
    for part in parts:
        if part.start < end and isinstance(part, Json) and _is_broken_call(reply, part, shapes):
            what = "Your tool call" if isinstance(part, XmlCall) else "The JSON of your tool call"
            problem, end = f"{what} cannot be read: {part.problem}.", part.start
    parts = [part for part in parts if part.start < end]
    found = [(part, calls) for part in parts if (calls := _calls_in(reply, part, shapes))]
    found = found or [(part, calls) for part in parts if (calls := _lone_name(reply, part, shapes))]
    if not found:
        raise AgentParsingError(problem or why_no_action(reply, parts, "tool call"))
    first = found[0][0]
    return TextCalls(
        calls=_without_echoes(reply, found),
        thought=thought_before(reply, parts, first) or thought_in(getattr(first, "value", None)),
        kept=reply[: _after_closers(reply, found[-1][0].end) if problem else end].rstrip(),
        problem=problem,
    )


def read_arguments(raw: Any) -> Any:
    """The arguments of a native tool call, which providers send as JSON text or already decoded."""
    if not isinstance(raw, str):
        return {} if raw is None else raw
    text = fenced[1] if (fenced := _FENCED.fullmatch(raw.strip())) else raw
    try:
        value = decode(text) if text.strip() else None
    except ValueError as error:
        raise AgentParsingError(f"The arguments of your tool call are not valid JSON: {error}.") from None
    if isinstance(value, str) and value.lstrip().startswith("{"):  # Encoded twice.
        try:
            return decode(value)
        except ValueError:
            return value
    return {} if value is None else value


def _without_mentions(reply: str, parts: list[Part], shapes: CallShapes) -> list[Part]:
    """A call inside a sentence is only being talked about, if the reply's action has one that is not."""

    def follows_a_word(part: Part) -> bool:
        line = _line_before(reply, part)
        return "```" not in line and line.rstrip(" `")[-1:].isalpha()

    def is_in_sentence(part: Part) -> bool:
        rest_of_line = reply[part.end : part.end + _LOOK_BACK].partition("\n")[0]
        return isinstance(part, Json) and follows_a_word(part) and bool(rest_of_line.strip())

    action, _ = split_at_invention(parts, lambda part: bool(_calls_in(reply, part, shapes)))
    if any(_calls_in(reply, part, shapes) and not follows_a_word(part) for part in action):
        return [part for part in parts if not is_in_sentence(part)]
    return parts


def _without_echoes(reply: str, found: list[tuple[Part, list[Call]]]) -> list[Call]:
    """A call that is written bare, and then again in the model's own markup, is meant once."""
    kept: list[Call] = []
    shown: Counter[str] = Counter()
    shown_since_mark: list[str] = []
    is_marked, end = False, 0
    for part, calls in found:
        before = _text_before(reply, part)
        is_announced = bool(_ANNOUNCEMENT.search(before) or _NAME_BEFORE.search(before))
        if is_announced or before.rstrip().endswith("</tool_call>"):  # A mistyped opening tag.
            shown.update(shown_since_mark)
            is_marked, shown_since_mark = True, []
        elif reply[end : part.start].replace(",", "").strip():  # One mark covers calls in a row.
            is_marked = False
        end = part.end
        for call in calls:
            key = saferepr(call)  # It sorts the arguments.
            if is_marked and shown[key]:
                shown[key] -= 1
                continue
            kept.append(call)
            if not is_announced:
                shown_since_mark.append(key)
    return kept


def _end_of_first_step(reply: str, parts: list[Part], shapes: CallShapes) -> int | None:
    """A model that writes a sentence and turns to another tool is going on from results that it guessed."""
    called: set[str] = set()
    end = 0
    for part in parts:
        names = {name for name, _ in _calls_in(reply, part, shapes)}
        is_broken = isinstance(part, Json) and _is_broken_call(reply, part, shapes)
        if called and (is_broken or names - called) and _is_sentence(reply[end : part.start]):
            return _after_closers(reply, end)
        if names:
            called, end = called | names, part.end
    return None


def _after_closers(reply: str, end_of_call: int) -> int:
    closers = _CLOSERS.match(reply, end_of_call)
    return closers.end() if closers else end_of_call


def _is_sentence(text: str) -> bool:
    words = sum(word[0].isalpha() for word in text.split()) + len(_UNSPACED_WORD.findall(text))
    return words >= _WORDS_OF_A_SENTENCE


def _calls_in(reply: str, part: Part, shapes: CallShapes) -> list[Call]:
    if not isinstance(part, Json) or part.problem:
        return []
    before = _text_before(reply, part)
    if named := _NAME_BEFORE.search(before):
        return [(named[1] or named[2], part.value)]
    return shapes.calls_in(part.value, announced=_ANNOUNCEMENT.search(before) is not None)


def _lone_name(reply: str, part: Part, shapes: CallShapes) -> list[Call]:
    """On a line of its own, a name and nothing else is a call with no arguments. In a sentence it is data."""
    if (
        not isinstance(part, Json)
        or not isinstance(part.value, dict)
        or list(part.value) != [shapes.name_key]
    ):
        return []
    return shapes.calls_in(part.value, announced=not _line_before(reply, part).strip())


def _is_broken_call(reply: str, part: Json, shapes: CallShapes) -> bool:
    if not part.problem:
        return False
    before = _text_before(reply, part)
    if isinstance(part, XmlCall) or _ANNOUNCEMENT.search(before) or _NAME_BEFORE.search(before):
        return True
    if not part.open and _line_before(reply, part).strip():
        return False  # A sketch in a sentence: I will send {"name": ..., "arguments": ...}.
    text = reply[part.start : min(part.end, part.start + 2000)]
    return shapes.resembles_call(text) or (part.open and shapes.name_key in text[:100])


def _line_before(reply: str, part: Part) -> str:
    return _text_before(reply, part).rpartition("\n")[2]


def _text_before(reply: str, part: Part) -> str:
    return reply[max(part.start - _LOOK_BACK, 0) : part.start]
