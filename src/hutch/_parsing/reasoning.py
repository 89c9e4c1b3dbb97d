"""A reply without the model's reasoning."""

from collections.abc import Sequence

from hutch._parsing.parts import Part, Reasoning
from hutch._parsing.scanner import Syntax, scan


def strip_reasoning(reply: str) -> str:
    """Drop `<think>` sections and their like, closed or not. Such a tag in code or quotes is only text."""
    return without_reasoning(reply, scan(reply, Syntax()))


def without_reasoning(text: str, parts: Sequence[Part]) -> str:
    """`text` is the reply that has these parts, or the start of it."""
    pieces, position = [], 0
    for part in parts:
        if isinstance(part, Reasoning):
            pieces.append(text[position : part.start])
            position = part.end
    return "".join([*pieces, text[position:]]).strip()
