"""An agent as its manager's tool."""

from __future__ import annotations

from typing import Any

from hutch._tools.signatures import describe_type
from hutch._tools.tool import Tool

MANAGED_INPUTS: dict[str, dict[str, Any]] = {
    "task": {"type": "string", "description": "The whole task: this agent sees nothing of yours."},
    "additional_args": {"type": "object", "description": "Variables to give it, by name.", "nullable": True},
}


class ManagedAgent(Tool):
    inputs = MANAGED_INPUTS
    output_type = "any"
    is_managed_agent = True

    def __init__(self, agent: Any, *, is_ours: bool) -> None:
        self.agent = agent
        self.name = agent.name
        self.description = agent.description
        if is_ours and agent.output_type is not None and not agent.provide_run_summary:
            self.description += f"\nIt returns: {describe_type(agent.output_type)}"
        self.idempotent = is_ours  # Calling it again resumes its recorded run, which repeats nothing.
        super().__init__()

    def forward(self, task: str, additional_args: dict[str, Any] | None = None) -> Any:
        return self.agent(task, additional_args=additional_args) if additional_args else self.agent(task)
