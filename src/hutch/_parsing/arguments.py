"""From the arguments that a model wrote in JSON to those of a Python call."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

from hutch._types.errors import AgentToolCallError

_REFERENCE = "$variable"
HOW_TO_PASS_VARIABLES = f'To give a tool a variable, write {{"{_REFERENCE}": "NAME"}} as the value.'
_QUOTED_REFERENCE = re.compile(r'\{ ?"\$variable": ?"([^"]++)" ?\}')
"""Calls in tags, and providers that enforce a parameter's type, can give nothing but text."""
_KEPT_NAME = re.compile(r"image_[0-9a-f]{6}\.png|audio_[0-9a-f]{6}\.wav")
_NEVER_TEXT = ("integer", "number", "boolean", "array", "object", "image", "audio")


def python_arguments(
    name: str, arguments: Any, inputs: Mapping[str, Mapping[str, Any]], variables: Mapping[str, Any]
) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """The positional and keyword arguments for the tool `name`, whose parameters are `inputs`.

    Raises `AgentToolCallError`, worded for the model.
    """

    def argument(parameter: str, value: Any) -> Any:
        if isinstance(value, str) and (quoted := _QUOTED_REFERENCE.fullmatch(value)):
            value = {_REFERENCE: quoted[1]}
        # Where text cannot be meant, a name alone is plain enough.
        if isinstance(value, str) and inputs.get(parameter, {}).get("type") in _NEVER_TEXT:
            return variables.get(value, value)
        return _resolved(value, variables)

    is_whole_answer = name == "final_answer" and list(inputs) == ["answer"]
    has_keywords = isinstance(arguments, dict) and list(arguments) != [_REFERENCE]
    if has_keywords and not (is_whole_answer and arguments and "answer" not in arguments):
        return (), {key: argument(key, value) for key, value in arguments.items()}
    if arguments is None and not is_whole_answer:
        return (), {}
    return (argument(next(iter(inputs), ""), arguments),), {}


def kept_as(variable: str) -> str:
    """The observation for a result that JSON cannot hold, and that is kept in a variable."""
    return f"Kept as {variable!r}: give that name wherever it is needed."


def _resolved(value: Any, variables: Mapping[str, Any]) -> Any:
    if isinstance(value, str):  # A name made from the content's hash is no ordinary text.
        return variables.get(value, value) if _KEPT_NAME.fullmatch(value) else value
    if type(value) is list:
        return [_resolved(item, variables) for item in value]
    if type(value) is not dict:
        return value
    if list(value) != [_REFERENCE]:
        return {key: _resolved(item, variables) for key, item in value.items()}
    if not isinstance(name := value[_REFERENCE], str) or name not in variables:
        raise AgentToolCallError(f"There is no variable {name!r}. There are: {list(variables)}.")
    return variables[name]
