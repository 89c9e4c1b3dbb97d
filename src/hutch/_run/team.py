"""Managed agents, as tools whose runs belong to their manager's."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from hutch._tools.render import describe_type
from hutch._tools.tool import Tool
from hutch._types.messages import ToolCall

if TYPE_CHECKING:
    from hutch._run.run import Run
    from hutch._tools.spec import ToolSpec

MANAGED_INPUTS: dict[str, dict[str, Any]] = {
    "task": {"type": "string", "description": "The whole task: this agent sees nothing of yours."},
    "additional_args": {"type": "object", "description": "Variables to give it, by name.", "nullable": True},
}


class ManagedAgent(Tool):
    inputs = MANAGED_INPUTS
    output_type = "any"
    is_managed_agent = True

    def __init__(self, agent: Any) -> None:
        self.agent = agent
        self.name = agent.name
        self.description = agent.description
        if hasattr(agent, "_resumed_run") and agent.output_type is not None and not agent.provide_run_summary:
            self.description += f"\nIt returns: {describe_type(agent.output_type)}"
        # Calling one of our own agents again resumes its recorded run, which repeats nothing.
        self.idempotent = hasattr(agent, "_resumed_run")
        super().__init__()

    def forward(self, task: str, additional_args: dict[str, Any] | None = None) -> Any:
        return self.agent(task, additional_args=additional_args) if additional_args else self.agent(task)


@dataclass
class Delegation:
    """A manager's call of `agent`, for the run that the call starts to find."""

    manager: Run
    call: ToolCall
    agent: Any
    _starts: Iterator[int] = field(default_factory=itertools.count)

    def next_run_id(self) -> str:
        """Derived from the call's id, so that a resumed manager finds the same run again."""
        count = next(self._starts)
        return self.call.id.replace("call_", "sub_") + (f"_{count}" if count else "")


_delegation: ContextVar[Delegation | None] = ContextVar("hutch_delegation", default=None)


def delegation_to(agent: Any) -> Delegation | None:
    delegation = _delegation.get()
    return delegation if delegation is not None and delegation.agent is agent else None


@contextmanager
def delegating(run: Run, call: ToolCall, spec: ToolSpec | None) -> Iterator[None]:
    tool = spec.tool if spec else None
    previous = _delegation.set(Delegation(run, call, tool.agent) if isinstance(tool, ManagedAgent) else None)
    try:
        yield
    finally:
        _delegation.reset(previous)
