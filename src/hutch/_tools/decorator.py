"""Tools made from functions."""

from __future__ import annotations

import dataclasses
import functools
import inspect
import json
from collections.abc import Callable
from functools import cached_property
from typing import Any, overload

from hutch._tools import hints
from hutch._tools.binding import annotation_of
from hutch._tools.checks import check_name, check_settings
from hutch._tools.convert import Converter, kind_of
from hutch._tools.docstrings import parse_docstring
from hutch._tools.interface import Interface, Parameter, ParameterKind, innermost, read_function, signature_of
from hutch._tools.names import is_valid_name, snake_case
from hutch._tools.schema import Schema, as_input
from hutch._tools.tool import Tool


class FunctionTool(Tool):
    """Any callable as a tool. Its annotations are read on first use, so they may name later classes."""

    is_initialized = True

    def __init__(
        self,
        function: Callable[..., Any],
        name: str | None = None,
        description: str | None = None,
        requires_approval: bool | Callable[..., Any] = False,
        idempotent: bool = False,
        timeout: float | None = None,
    ) -> None:
        self.forward = self.__wrapped__ = function  # type: ignore[method-assign]
        self.name = self.__name__ = _name_of(function) if name is None else name
        self.__doc__ = _doc_of(function)
        written = parse_docstring(self.__doc__, ()).description
        self.description = written if description is None else description
        self.requires_approval = requires_approval
        self.idempotent = idempotent
        self.timeout = timeout
        self._locals = hints.locals_around(innermost(function))

    def validate_arguments(self) -> None:
        check_name(self.name)
        if not isinstance(self.description, str):
            raise TypeError(f"Tool '{self.name}': the description must be a str.")
        if not isinstance(self.timeout, int | float | None):
            raise TypeError(f"Tool '{self.name}': timeout must be a number of seconds, or None.")
        parameters = signature_of(self.forward).parameters
        takes_any = any(one.kind is ParameterKind.VAR_KEYWORD for one in parameters.values())
        check_settings(self, None if takes_any else parameters)

    @cached_property
    def _written(self) -> Interface:
        return read_function(self.forward, self.__doc__, self._locals)

    @cached_property
    def inputs(self) -> dict[str, Schema]:  # type: ignore[override]
        named = (one for one in self._written.parameters if one.kind is not ParameterKind.VAR_KEYWORD)
        return {parameter.name: _as_input(parameter) for parameter in named}

    @cached_property
    def output_type(self) -> str:  # type: ignore[override]
        return kind_of(self._written.result)

    def _interface(self) -> Interface:
        edited = vars(self).get("inputs", {})
        parameters = [
            dataclasses.replace(one, description=edited.get(one.name, {}).get("description", one.description))
            for one in self._written.parameters
        ]
        return dataclasses.replace(self._written, parameters=parameters)

    def __get__(self, instance: object, owner: type | None = None) -> FunctionTool:
        """Bind a decorated method to its object."""
        if instance is None or next(iter(signature_of(self.forward).parameters), None) != "self":
            return self
        method = self.forward.__get__(instance, owner)
        return FunctionTool(
            method, self.name, self.description, self.requires_approval, self.idempotent, self.timeout
        )

    def __repr__(self) -> str:
        return f"<tool {self.name}>"


def _as_input(parameter: Parameter) -> Schema:
    schema = Converter(annotation_of(parameter)).json_schema()
    entry = as_input(schema, schema, required=parameter.required)
    entry["description"] = parameter.description or entry["description"]
    return json.loads(json.dumps(entry, default=str))  # type: ignore[no-any-return]


def _name_of(function: Any) -> str:
    for attribute in ("__name__", "name"):
        if is_valid_name(name := getattr(function, attribute, None)):
            return str(name)
    if isinstance(function, functools.partial):
        return _name_of(function.func)
    if inspect.isroutine(function):
        raise TypeError("A lambda has no name for code to call. Use def, or tool(lambda ..., name='...').")
    return snake_case(type(function).__name__).strip("_")


def _doc_of(function: Any) -> str | None:
    if isinstance(function, functools.partial):
        return vars(function).get("__doc__") or _doc_of(function.func)
    if inspect.isroutine(function) or hasattr(function, "__wrapped__"):
        return inspect.getdoc(function)
    texts = (type(function).__doc__, innermost(function).__doc__)
    return "\n\n".join(inspect.cleandoc(text) for text in texts if text)


@overload
def tool(
    tool_function: Callable[..., Any],
    *,
    name: str | None = None,
    description: str | None = None,
    requires_approval: bool | Callable[..., Any] = False,
    idempotent: bool = False,
    timeout: float | None = None,
) -> Tool: ...
@overload
def tool(
    *,
    name: str | None = None,
    description: str | None = None,
    requires_approval: bool | Callable[..., Any] = False,
    idempotent: bool = False,
    timeout: float | None = None,
) -> Callable[[Callable[..., Any]], Tool]: ...
def tool(
    tool_function: Callable[..., Any] | None = None,
    *,
    name: str | None = None,
    description: str | None = None,
    requires_approval: bool | Callable[..., Any] = False,
    idempotent: bool = False,
    timeout: float | None = None,
) -> Tool | Callable[[Callable[..., Any]], Tool]:
    """Make a function, sync or async, into a `Tool` that can still be called as before.

    Args:
        tool_function: The function. Its annotations and docstring are what the model reads.
        name: What the model calls it, if not the function's name.
        description: What it does, if not the docstring's opening.
        requires_approval: Whether a call waits for approval; or a function that decides, given the
            arguments that it names.
        idempotent: Whether a call that may or may not have happened is safe to repeat.
        timeout: The seconds after which an agent gives up on a call.
    """

    def decorate(function: Callable[..., Any]) -> Tool:
        if isinstance(function, Tool):
            raise TypeError(f"'{function.name}' is a tool already. Apply @tool once, or set its attributes.")
        if not callable(function) or isinstance(function, type):
            raise TypeError(f"@tool takes a function, not {function!r}. Give its options by keyword.")
        return FunctionTool(function, name, description, requires_approval, idempotent, timeout)

    return decorate if tool_function is None else decorate(tool_function)
