"""Running totals for one conversation."""

from __future__ import annotations

from typing import Any

from hutch._types.messages import TokenUsage
from hutch._types.steps import ActionStep, PlanningStep


class Monitor:
    """The durations of an agent's action steps, and the tokens of its own model calls, since its reset."""

    def __init__(self, tracked_model: Any, logger: Any) -> None:
        self.tracked_model = tracked_model
        self.logger = logger
        self.reset()

    def reset(self) -> None:
        self.step_durations: list[float | None] = []
        self.total_input_token_count = 0
        self.total_output_token_count = 0

    def get_total_token_counts(self) -> TokenUsage:
        return TokenUsage(self.total_input_token_count, self.total_output_token_count)

    def update_metrics(self, step_log: ActionStep | PlanningStep) -> None:
        if isinstance(step_log, ActionStep):
            self.step_durations.append(step_log.timing.duration)
        if step_log.token_usage is not None:
            self.total_input_token_count += step_log.token_usage.input_tokens
            self.total_output_token_count += step_log.token_usage.output_tokens
