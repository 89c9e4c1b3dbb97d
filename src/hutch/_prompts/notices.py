"""What the model is told when a step does not simply run: a stop, a crash, a resume."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from hutch._prompts.previews import preview
from hutch._values.text import cut_middle

_MAX_LINES = 200
_OPENING_CHARS = 300

SANDBOX_RELEASED = (
    "The sandbox was restarted, so the variables and files that your earlier code made are gone."
)


def call_text(name: str, arguments: Mapping[str, Any]) -> str:
    shown = ", ".join(f"{key}={cut_middle(preview(value), 200)}" for key, value in arguments.items())
    return f"{name}({shown})"


def _listed(heading: str, lines: Sequence[str]) -> str:
    if len(lines) > _MAX_LINES:
        half = _MAX_LINES // 2
        lines = [*lines[:half], f"... and {len(lines) - _MAX_LINES:,} more ...", *lines[-half:]]
    return "\n".join([heading, *(f"- {line}" for line in lines)]) if lines else ""


def opening_of(reply: str) -> str:
    """What stays of a reply that ran into the token limit. Shown a loop of its own, a model repeats it."""
    return reply.strip().split("\n", 1)[0][:_OPENING_CHARS]


def stopped(reason: str, rolled_back: bool, calls: Sequence[str]) -> str:
    parts = [f"This step was stopped. {reason}".strip()]
    if rolled_back:
        parts.append("It was rolled back: the variables are exactly as they were before it.")
    parts.append(_listed("These tool calls did happen:", calls) or "It made no tool call.")
    return "\n".join(parts)


def unknown_outcomes(calls: Sequence[str]) -> str:
    return _listed(
        "The run was interrupted during these calls, so their outcome is unknown. Each may or may not have "
        "taken effect: check before you make one again.",
        calls,
    )


def refused(calls: Sequence[str]) -> str:
    return _listed(
        "Because of the interruption, these later calls were not made. Make those still needed:", calls
    )


def files_gone(step_number: int) -> str:
    return f"The run was interrupted, and any files that the stopped step {step_number} wrote are gone."


def diverged(calls: Sequence[str]) -> str:
    heading = (
        "The run was interrupted, and this step diverged when it was replayed, perhaps because it uses "
        "random or time-based values. Its variables may not match what it did the first time."
    )
    return "\n".join(filter(None, [heading, _listed("These calls did happen; do not repeat them:", calls)]))


def earlier_step_diverged(step_number: int, names: Iterable[str]) -> str:
    return (
        f"The run was interrupted, and step {step_number} diverged when it was replayed to rebuild your "
        f"variables. These may differ from what you saw: {', '.join(names) or 'any that it changed'}."
    )


def lost(what: str, reasons: Mapping[str, str]) -> str:
    lines = [f"{name}: {reason}" for name, reason in reasons.items()]
    return _listed(f"The run was interrupted, and these {what} could not be restored:", lines)
