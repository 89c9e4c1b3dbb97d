"""Finds the code that a reply asks to run."""

from __future__ import annotations

import keyword
import math
import re
from dataclasses import dataclass, field
from typing import Any

from hutch._parsing.markup import OBSERVATION, OBSERVATION_HINT, OUTPUT_LANGUAGES
from hutch._parsing.parts import (
    Block,
    Json,
    Observation,
    Part,
    Style,
    XmlCall,
    split_at_invention,
    thought_before,
    why_no_action,
)
from hutch._parsing.scanner import scan
from hutch._parsing.shapes import CallShapes, thought_in
from hutch._parsing.source import does_something, is_python, parse, starts_like_code, tidy
from hutch._types.errors import AgentParsingError

Tags = tuple[str, str] | None

_HINT = re.compile(OBSERVATION_HINT)
_MAY_INVENT = re.compile(rf"{OBSERVATION}|```(?i:{'|'.join(sorted(OUTPUT_LANGUAGES))})", re.MULTILINE)
_CODE_TOOLS = ("python_interpreter", "python", "code_interpreter", "execute_python", "run_python")
_CODE_KEYS = ("code", "python", "python_code", "action")
_CALL = re.compile(r"[\w\]]\(")
_SHAPES = CallShapes()
_LOOSE = (Style.INLINE, Style.BARE)


@dataclass(frozen=True)
class CodeAction:
    code: str
    """Every block, in order."""
    thought: str
    """The prose before the code, without the reasoning."""
    kept: str
    """The reply as history should hold it: cut before an invented observation, and with its block closed."""
    has_repeats: bool
    """Whether the same block comes more than once."""
    notes: list[str] = field(default_factory=list)
    """What the model must be told with the step's observation or error."""


def read_code(reply: str, tags: Tags = None) -> CodeAction:
    """The reply's action. `tags` are read as well as every usual style. Raises `AgentParsingError`."""
    parts, invented = _split(reply, tags)
    kept = reply[: invented.start if invented else len(reply)].rstrip()
    if blocks := _marked_blocks(parts):
        return _from_blocks(reply, parts, blocks, kept)
    _refuse_broken_json(reply, parts)
    if actions := [
        (part, code) for part in parts if isinstance(part, Json) and (code := _code_in(part.value))
    ]:
        first = actions[0][0]
        thought = thought_in(first.value) or thought_before(reply, parts, first)
        return _joined([code for _, code in actions], thought, kept)
    if blocks := _likely_blocks(parts):
        return _from_blocks(reply, parts, blocks, kept)
    raise AgentParsingError(_why_no_code(reply, parts))


def has_open_block(reply: str, tags: Tags = None) -> bool:
    """Whether the reply ends inside the code that `read_code` would take from it."""
    parts, invented = _split(reply, tags)
    if invented:
        return False
    if any(isinstance(part, Block) and part.open and part.style is not Style.FOREIGN for part in parts):
        return True
    if _marked_blocks(parts):
        return False
    # Bare code has no closer to show that it is whole.
    return any(
        _is_broken_action(reply, part) and part.open
        if isinstance(part, Json)
        else isinstance(part, Block) and part.style is Style.BARE and part.end == len(reply)
        for part in parts
    )


def invented_from(reply_so_far: str, tags: Tags = None) -> int | None:
    """Where an invented observation begins, once that is certain, in a reply that is still growing."""
    hints = _HINT.finditer(reply_so_far)
    if not any(_MAY_INVENT.search(reply_so_far, max(hint.start() - 2, 0), hint.end() + 40) for hint in hints):
        return None
    parts, invented = split_at_invention(scan(reply_so_far, tags), _acts_for_certain)
    if invented is None or invented.in_block or any(isinstance(part, Json) and part.open for part in parts):
        return None
    return invented.start


def _acts(part: Part) -> bool:
    if isinstance(part, Json):
        return _code_in(part.value) is not None
    return isinstance(part, Block) and (_is_marked(part) or (part.style in _LOOSE and bool(part.text)))


def _split(reply: str, tags: Tags) -> tuple[list[Part], Observation | None]:
    """Bare lines that call nothing may be a sum in a thought: "total = 3 * 4", and then "Result: 12"."""
    parts = scan(reply, tags)
    calls = (part for part in parts if _acts_for_certain(part) or _is_bare_call(part))
    first = next((part.start for part in calls), len(reply))

    def is_result_of_sum(part: Part) -> bool:
        is_early_label = isinstance(part, Observation) and part.start < first
        return is_early_label and "observation" not in reply[part.start : part.end].lower()

    return split_at_invention([part for part in parts if not is_result_of_sum(part)], _acts)


def _is_bare_call(part: Part) -> bool:
    return isinstance(part, Block) and part.style is Style.BARE and _CALL.search(part.text) is not None


def _acts_for_certain(part: Part) -> bool:
    return _acts(part) and not (isinstance(part, Block) and part.style is Style.BARE)


def _is_marked(block: Block) -> bool:
    if block.style is Style.UNLABELLED:
        return does_something(block.text)
    return block.style is Style.MARKED and bool(block.text)


def _marked_blocks(parts: list[Part]) -> list[Block]:
    return [part for part in parts if isinstance(part, Block) and (_is_marked(part) or _is_cut_code(part))]


def _is_cut_code(block: Block) -> bool:
    return block.style is Style.UNLABELLED and block.open and starts_like_code(block.text)


def _likely_blocks(parts: list[Part]) -> list[Block]:
    """What must be the code, given that nothing is plainly marked as such."""
    blocks = [part for part in parts if isinstance(part, Block)]
    unlabelled = [
        block
        for block in blocks
        if block.style is Style.UNLABELLED and block.text
        if starts_like_code(block.text) or is_python(block.text)
    ]
    bare = [block for block in blocks if block.style is Style.BARE]
    inline = [block for block in blocks if block.style is Style.INLINE]
    return inline or (bare if all(block.text for block in bare) else []) or unlabelled


def _from_blocks(reply: str, parts: list[Part], blocks: list[Block], kept: str) -> CodeAction:
    last = blocks[-1]
    if last.missing_closer:
        if last.open and isinstance(error := parse(last.text), SyntaxError):
            raise AgentParsingError(
                f"Your code block is not closed and is incomplete ({error.msg}), so none of it was run."
            )
        kept = f"{reply[: last.end].rstrip()}\n{last.missing_closer}"
    elif last.open:
        kept = reply[: last.end]
    return _joined([block.text for block in blocks], thought_before(reply, parts, blocks[0]), kept)


def _joined(codes: list[str], thought: str, kept: str) -> CodeAction:
    return CodeAction("\n".join(codes), thought, kept, has_repeats=len(set(codes)) < len(codes))


def _why_no_code(reply: str, parts: list[Part]) -> str:
    blocks = [part for part in parts if isinstance(part, Block)]
    if any(block.style is Style.MARKED for block in blocks):
        return "Your code block is empty."
    if any(block.style in (Style.FOREIGN, Style.UNLABELLED) and block.text for block in blocks):
        return "Your reply has a block, but not of Python, and only Python is run."
    return why_no_action(reply, parts, "code block")


def _is_broken_action(reply: str, part: Json) -> bool:
    if part.problem is None:
        return False
    if isinstance(part, XmlCall):
        return True
    text = reply[part.start : min(part.end, part.start + 2000)]
    return _SHAPES.resembles_call(text) or re.search(r"""["'](?:code|thought)["']\s*:""", text) is not None


def _refuse_broken_json(reply: str, parts: list[Part]) -> None:
    for part in parts:
        if isinstance(part, Json) and _is_broken_action(reply, part):
            what = "call" if isinstance(part, XmlCall) else "JSON"
            raise AgentParsingError(f"The {what} in your reply cannot be read: {part.problem}.")


def _code_in(value: Any) -> str | None:
    """The Python that a JSON action stands for."""
    if calls := _SHAPES.calls_in(value):
        lines = [_call_as_code(name, arguments) for name, arguments in calls]
        return "\n".join(filter(None, lines)) if all(lines) else None
    if isinstance(value, list):
        steps = [_code_in(item) if isinstance(item, dict) else None for item in value]
        return "\n".join(filter(None, steps)) if steps and all(steps) else None
    if not isinstance(value, dict):
        return None
    fields = {str(key).lower(): item for key, item in value.items()}
    key = next((key for key in _CODE_KEYS if key in fields), "code")
    code = fields.get(key)
    if isinstance(code, dict) and key == "action":
        return _code_in(code)
    if isinstance(code, list) and all(isinstance(line, str) for line in code):
        code = "\n".join(code)
    if not isinstance(code, str):
        return None
    code = _unwrapped(code)
    is_meant = key == "code" and ("thought" in fields or starts_like_code(code))
    return code if code and (is_meant or does_something(code)) else None


def _unwrapped(code: str) -> str:
    """Models fence their code even inside JSON."""
    if code.lstrip().startswith(("```", "~~~", "<code>")):
        return "\n".join(part.text for part in scan(code) if isinstance(part, Block))
    return tidy(code)


def _call_as_code(name: str, arguments: Any) -> str | None:
    if name in _CODE_TOOLS:
        code = next(iter(arguments.values()), None) if isinstance(arguments, dict) else arguments
        return _unwrapped(code) if isinstance(code, str) else None
    if not _is_name(name):
        return None
    if not isinstance(arguments, dict):
        call = f"{name}({_literal(arguments)})"
    elif all(map(_is_name, arguments)):
        call = f"{name}({', '.join(f'{key}={_literal(value)}' for key, value in arguments.items())})"
    else:
        call = f"{name}(**{_literal(arguments)})"
    return call if name == "final_answer" else f"print({call})"


def _is_name(name: Any) -> bool:
    return isinstance(name, str) and name.isidentifier() and not keyword.iskeyword(name)


def _literal(value: Any) -> str:
    if isinstance(value, dict):
        return "{" + ", ".join(f"{_literal(key)}: {_literal(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list):
        return f"[{', '.join(map(_literal, value))}]"
    return f"float('{value}')" if isinstance(value, float) and not math.isfinite(value) else repr(value)
