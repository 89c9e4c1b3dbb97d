"""The replies of an agent that acts by tool calls: native ones, or calls in the text."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from hutch._parsing.calls import read_arguments, read_tool_calls
from hutch._parsing.reasoning import strip_reasoning
from hutch._types.errors import AgentParsingError
from hutch._types.messages import ChatMessage, ToolCall, text_of

_WHOLE = ("stop", "tool_calls")
_FORMAT = (
    'Call a tool: natively, or as {"name": "TOOL", "arguments": {"PARAMETER": VALUE}}. '
    "To finish, call final_answer."
)


class UnreadableArguments(str):
    """The text of a native call's arguments. Such a call is not made: `problem` is its error."""

    problem: str


@dataclass(frozen=True)
class CallAction:
    calls: list[ToolCall]
    kept: str | None = None
    """The reply's text as history should hold it, or None for all of it."""
    problem: str | None = None
    """Why a call after these cannot be read. It is the step's error, and no final answer is accepted."""
    notes: list[str] = field(default_factory=list)
    """What the model must be told with the step's observation or error."""


@dataclass(frozen=True)
class CallReplies:
    name_key: str = "name"
    arguments_key: str = "arguments"

    @classmethod
    def of_model(cls, model: object) -> CallReplies:
        return cls(getattr(model, "tool_name_key", "name"), getattr(model, "tool_arguments_key", "arguments"))

    def read(self, reply: ChatMessage, id_prefix: str) -> CallAction:
        """Raises `AgentParsingError`, worded for the model, if there is no call to make."""
        action = self._read(reply, id_prefix)
        distinct = {(call.name, repr(call.arguments)) for call in action.calls}
        if reply.finish_reason == "length" and len(distinct) < len(action.calls):
            raise AgentParsingError(
                "The reply repeated a call until the token limit cut it off, so nothing ran. "
                f"Start again: make each call once, and stop.\n{_FORMAT}"
            )
        return action

    def best_guess(self, reply: ChatMessage) -> Any:
        try:
            calls = self._read(reply, "").calls
        except AgentParsingError:
            calls = []
        for call in calls:
            if call.name == "final_answer":
                is_wrapped = isinstance(call.arguments, dict) and list(call.arguments) == ["answer"]
                return call.arguments["answer"] if is_wrapped else call.arguments
        return strip_reasoning(text_of(reply)).strip()

    def _read(self, reply: ChatMessage, id_prefix: str) -> CallAction:
        if reply.tool_calls:
            return CallAction([_native_call(call) for call in reply.tool_calls])
        try:
            read = read_tool_calls(text_of(reply), self.name_key, self.arguments_key)
            if read.problem and reply.finish_reason not in _WHOLE:  # It may be half of what was meant.
                raise AgentParsingError(read.problem)
        except AgentParsingError as error:
            cut = " The reply was cut off by the token limit." if reply.finish_reason == "length" else ""
            raise AgentParsingError(f"{error}{cut}\n{_FORMAT}") from None
        calls = [
            ToolCall(name, arguments, f"{id_prefix}_{i}") for i, (name, arguments) in enumerate(read.calls)
        ]
        return CallAction(calls, read.kept, read.problem)


def _native_call(call: Any) -> ToolCall:
    arguments = call.function.arguments
    if isinstance(arguments, str) and (not arguments.strip() or arguments.lstrip().startswith("{")):
        try:
            arguments = read_arguments(arguments)
        except AgentParsingError as error:
            arguments = UnreadableArguments(arguments)
            arguments.problem = f"{call.function.name} was not called. {error}"
    return ToolCall(call.function.name, arguments, call.id)
