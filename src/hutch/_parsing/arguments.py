"""From the arguments that a model wrote in JSON to those of a Python call."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any


def python_arguments(
    name: str, arguments: Any, inputs: Mapping[str, Mapping[str, Any]], variables: Mapping[str, Any]
) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """The positional and keyword arguments for the tool `name`, whose parameters are `inputs`.

    Raises `AgentToolCallError`, worded for the model.
    """

    def substituted(value: Any) -> Any:
        if isinstance(value, dict) and "additional_args" in inputs:
            return {key: substituted(item) for key, item in value.items()}
        return variables.get(value, value) if isinstance(value, str) else value

    is_whole_answer = name == "final_answer" and list(inputs) == ["answer"]
    if isinstance(arguments, dict) and not (is_whole_answer and arguments and "answer" not in arguments):
        return (), {key: substituted(value) for key, value in arguments.items()}
    return () if arguments is None and not is_whole_answer else (substituted(arguments),), {}


def kept_as(variable: str) -> str:
    """The observation for a result that JSON cannot hold, and that is kept in a variable."""
    return f"Kept as {variable!r}: give that name wherever it is needed."
