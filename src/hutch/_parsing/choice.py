"""Which parts of a reply are its action, and what the model is told of the rest."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import TypeVar

from hutch._parsing.disclaimers import disclaimer, introduction
from hutch._parsing.markup import has_words
from hutch._parsing.parts import Calls, Code, Observation, OtherBlock, Part, Reasoning, RunnablePart
from hutch._types.errors import AgentParsingError

A = TypeVar("A", bound=RunnablePart)

INVENTED = (
    "Your reply went on as if it had the result. That part, and all after it, was dropped and did not run."
)
_CLOSER = "</tool_call>"
"""Some models write it on both sides of a call."""
_CALL_LINE = re.compile(r"(?m)^(?:Action: *+)?((?:\w++ = )?[^\W\d][\w.]*+\([^\n]*\))[ \r]*+$")
_MAX_NOTES = 5
_SHOWN_LANGUAGES = ("", "json", "text", "txt", "csv", "xml", "yaml", "markdown", "md")


def split_at_invention(
    parts: Sequence[Part], is_candidate: Callable[[Part], bool]
) -> tuple[list[Part], Observation | None]:
    """The parts before the first observation that follows an action, and that observation."""
    has_acted = is_marked = False
    for index, part in enumerate(parts):
        if isinstance(part, Observation) and (is_marked or (has_acted and part.is_certain)):
            return list(parts[:index]), part
        if isinstance(part, RunnablePart) and is_candidate(part):
            has_acted, is_marked = True, is_marked or part.is_marked
    return list(parts), None


def choose(parts: Sequence[Part], candidates: list[A]) -> list[A]:
    """Those that are marked, or else all, if they end the reply. Raises if the reply only shows them."""
    chosen = [part for part in candidates if part.is_marked]
    if not chosen and (chosen := candidates):
        starts = {part.start for part in chosen}
        for part in parts:
            is_other = part.start not in starts and not isinstance(part, Reasoning)
            if part.start >= chosen[0].start and (is_other or has_words(part.after)):
                raise AgentParsingError(
                    f"Nothing ran: {_name(chosen[0])} has more text after it, so it may be only a quotation. "
                    "To run it, end your reply with it."
                )
        if not _is_answer(chosen[0]) and (words := introduction(chosen[0].before)):
            raise AgentParsingError(
                f'Nothing ran: {_name(chosen[0])} follows "{words}", so it may be only a quotation. '
                'To run it, write "Action:" before it.'
            )
    for part in chosen:
        if words := disclaimer(part.before, part.after, is_answer=_is_answer(part)):
            raise AgentParsingError(
                f'Nothing ran: your reply says "{words}" beside {_name(part)}, so it may not be meant to '
                "run. Send only what should run now, with no such words."
            )
    return chosen


def _is_answer(part: RunnablePart) -> bool:
    if isinstance(part, Calls):
        return all(call.name == "final_answer" for call in part.calls)
    return isinstance(part, Code) and "final_answer(" in part.text


def choose_calls(parts: Sequence[Part], candidates: list[Calls]) -> list[Calls]:
    """The first run of calls. One that comes after more prose may rest on a result that was guessed."""
    _spread_marks(candidates)
    chosen = choose(parts, candidates)
    fenced = {part.identity for part in chosen if part.is_fenced}
    chosen = [part for part in chosen if part.is_marked or part.is_fenced or part.identity not in fenced]
    prose = (
        part.start for part in parts if chosen and part.start >= chosen[0].start and has_words(part.after)
    )
    last_start = next(prose, None)
    return [part for part in chosen if last_start is None or part.start <= last_start]


def _spread_marks(calls: list[Calls]) -> None:
    """One mark covers calls in a row, but not a call that is shown bare and then made again."""
    last = {part.identity: part for part in calls}
    for first, second in pairwise(calls):
        twin = last[second.identity]
        is_next = first.end + len(first.after) == second.start and not first.after.strip(" \t\r\n,")
        second.is_marked |= first.is_marked and is_next and not twin.is_marked
        is_enclosed = second.before.strip() == _CLOSER and second.after.lstrip().startswith(_CLOSER)
        second.is_marked |= is_enclosed and twin is second


def passed_over(parts: Sequence[Part], chosen: Sequence[RunnablePart]) -> list[Part]:
    """What could be taken for an action, but is not run, and is no copy of what is."""
    calls = {call.identity for part in chosen if isinstance(part, Calls) for call in part.calls}
    starts = {part.start for part in chosen}

    def matters(part: Part) -> bool:
        if isinstance(part, Calls):
            return bool(part.problem) or not calls.issuperset(part.identity)
        return isinstance(part, Code) or (
            isinstance(part, OtherBlock) and part.language not in _SHOWN_LANGUAGES
        )

    return [part for part in parts if part.start not in starts and matters(part)]


def calls_in_prose(parts: Sequence[Part]) -> list[Code]:
    """The lines outside every block that are nothing but a call in Python."""
    prose = "\n".join([*(part.before for part in parts[:1]), *(part.after for part in parts)])
    return [Code(-1, -1, text=line) for line in _CALL_LINE.findall(prose)]


def notes_on(passed: Sequence[Part], invented: Observation | None) -> list[str]:
    notes = list(dict.fromkeys(f"Not run: {_name(part)}, because {_why_not(part)}." for part in passed))
    if len(notes) > _MAX_NOTES:
        notes[_MAX_NOTES:] = [f"Not run: {len(notes) - _MAX_NOTES} more."]
    return [*notes, INVENTED] if invented else notes


def why_nothing(reply: str, parts: Sequence[Part], wanted: str) -> str:
    """What to tell a model whose reply holds no `wanted` thing."""
    if not reply.strip():
        return "Your reply was empty."
    reasoning = [part for part in parts if isinstance(part, Reasoning)]
    if reasoning and not reasoning[-1].is_closed:
        return f"Your reply ended inside its reasoning, before any {wanted}. Drafts there are not run."
    where = " after its reasoning. Drafts there are not run" if reasoning else ""
    return "\n".join([f"Your reply has no {wanted}{where}.", *notes_on(passed_over(parts, []), None)])


def _name(part: Part) -> str:
    if isinstance(part, Calls):
        names = ", ".join(dict.fromkeys(call.name for call in part.calls))
        return f"the call of {names}" if names and not part.problem else "a tool call"
    if isinstance(part, Code) and part.text:
        return f"the code that begins `{part.text.splitlines()[0][:60]}`"
    return f"the {part.language} block" if isinstance(part, OtherBlock) else "a code block"


def _why_not(part: Part) -> str:
    if isinstance(part, Calls) and part.problem:
        return f"it cannot be read: {part.problem}"
    if isinstance(part, RunnablePart) and part.is_in_sentence:
        return "it is inside a sentence, and not on a line of its own"
    if isinstance(part, OtherBlock):
        return "only an action in the format that was asked for is run"
    return "it is not a part of the reply's action. If it is still needed, send it again"
