"""The steps of a conversation."""

from __future__ import annotations

from typing import Any

from hutch._memory.replay import replay
from hutch._types.logger import Logger
from hutch._types.steps import MemoryStep, MessageDicts, SystemPromptStep
from hutch._values.plain import to_plain


class AgentMemory:
    """The system prompt and the steps so far. The next model call honours any edit to either."""

    def __init__(self, system_prompt: str) -> None:
        self.system_prompt = SystemPromptStep(system_prompt)
        self.steps: list[Any] = []

    def reset(self) -> None:
        """Forget the steps, and keep the system prompt."""
        self.steps = []

    def get_succinct_steps(self) -> list[dict[str, Any]]:
        """The steps as JSON-serialisable data, without the prompts that were sent."""
        return [_step_data(step, None) for step in self.steps]

    def get_full_steps(self) -> list[dict[str, Any]]:
        """The steps as JSON-serialisable data."""
        return full_steps(self.steps)

    def return_full_code(self) -> str:
        """All the code that the model wrote, as one script."""
        return "\n\n".join(code for step in self.steps if (code := getattr(step, "code_action", None)))

    def replay(self, logger: Logger, detailed: bool = False) -> None:
        """Print the steps; with `detailed`, each one's whole prompt too."""
        replay(logger, self.system_prompt.system_prompt, self.steps, detailed)


def full_steps(steps: list[Any]) -> list[dict[str, Any]]:
    converted: MessageDicts = {}
    return [_step_data(step, converted) for step in steps]


def _step_data(step: Any, converted: MessageDicts | None) -> dict[str, Any]:
    if type(step).dict is MemoryStep.dict:
        return MemoryStep._as_dict(step, converted)
    data: dict[str, Any] = to_plain(step.dict())
    if converted is None:
        data.pop("model_input_messages", None)
    return data
