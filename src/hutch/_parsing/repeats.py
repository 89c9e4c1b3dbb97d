"""Telling a model that it has sent a failing action again."""

from __future__ import annotations

import ast
from collections.abc import Sequence
from pprint import saferepr
from typing import Any

from hutch._parsing.source import parse
from hutch._types.steps import ActionStep, TaskStep

_STEPS_COMPARED = 20


def repeated_failure_note(step: ActionStep, earlier: Sequence[Any]) -> str | None:
    """What to add to the error of `step`, if the same action has already failed on this task."""
    if step.error is None:
        return None
    action, numbers = _action(step), []
    for other in reversed(earlier[-_STEPS_COMPARED:]):
        if isinstance(other, TaskStep):
            break
        if isinstance(other, ActionStep) and other is not step and other.error and _action(other) == action:
            numbers.append(str(other.step_number))
    if not numbers:
        return None
    return (
        f"You sent the same action in step{'s' * (len(numbers) > 1)} {', '.join(reversed(numbers))}, and it "
        "failed then too. Do not send it again unchanged: mend what the error names, or try another way."
    )


def _action(step: ActionStep) -> str:
    """The action without what makes no difference to it: comments, layout, the order of arguments."""
    if step.code_action is None:
        return saferepr([(call.name, call.arguments) for call in step.tool_calls or ()] or step.model_output)
    tree = parse(step.code_action)
    try:
        return step.code_action if isinstance(tree, SyntaxError) else ast.dump(tree)
    except (RecursionError, ValueError):
        return step.code_action
