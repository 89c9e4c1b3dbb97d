"""What the loop needs from a kind of action."""

from __future__ import annotations

from collections.abc import Generator
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol, TypeVar

from hutch._types.messages import ChatMessage, ToolCall
from hutch._types.steps import ActionStep
from hutch.events import Event

if TYPE_CHECKING:
    from hutch._run.gate import Gate

T = TypeVar("T")


@dataclass
class ActionOutput:
    output: Any
    is_final_answer: bool


@dataclass
class ToolOutput:
    id: str
    output: Any
    is_final_answer: bool
    observation: str
    tool_call: ToolCall


Progress = Event | ToolCall | ToolOutput
"""What the loop yields: its events, and the calls and outputs that `run(stream=True)` shows."""

Steps = Generator[Progress, None, T]


def drain(steps: Steps[T]) -> T:
    try:
        while True:
            next(steps)
    except StopIteration as end:
        result: T = end.value
        return result


class Actions(Protocol):
    def prepare(self) -> None:
        """Get ready for the run's first step."""

    def request_options(self) -> dict[str, Any]:
        """Keywords for `ModelCaller.reply`, when asking for an action."""

    def is_inventing(self, reply_so_far: str) -> bool:
        """Whether a reply that is streaming has gone on to make up its own observation."""

    def perform(self, step: ActionStep, reply: ChatMessage, gate: Gate) -> Steps[None]:
        """Read the reply's action, carry it out, and fill in the step. The model's mistakes raise."""

    def best_guess(self, reply: ChatMessage) -> Any:
        """The answer in a last reply, without calling any tool."""

    def describe_variables(self) -> dict[str, str]: ...

    def written_files(self) -> list[Path]: ...
