"""The ways that a run ends."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from hutch._control.cancel import Failed, Stop
from hutch._loop.answers import AnswerRejected
from hutch._run.approval import Paused
from hutch._run.budget import OverBudget
from hutch._types.errors import AgentError, AgentMaxStepsError, ApprovalRequired, BudgetExceeded
from hutch._types.messages import ToolCall
from hutch._types.result import RunResult
from hutch._types.steps import ActionStep
from hutch._values.text import error_text

if TYPE_CHECKING:
    from hutch._run.run import Run


@dataclass(frozen=True)
class Ending:
    """`failure` is raised to the caller, even one who asked for a full result."""

    state: str
    output: Any = None
    reason: str | None = None
    failure: BaseException | None = None
    calls: list[ToolCall] = field(default_factory=list)

    @property
    def is_answer(self) -> bool:
        return self.state in ("success", "max_steps_error")

    @classmethod
    def of_last_step(cls, run: Run) -> Ending:
        step, answers = run.steps[-1], run.agent._answers()
        assert isinstance(step, ActionStep)
        if step.is_final_answer:
            return cls(
                "success",
                answers.presented(step.action_output, run.toolbox.specs["final_answer"].output_type),
            )
        try:
            return cls(
                "max_steps_error",
                answers.presented(
                    answers.typed(step.action_output), run.toolbox.specs["final_answer"].output_type
                ),
            )
        except AnswerRejected as rejection:
            reason = f"The run used all {run.max_steps} steps, and its best guess is no use. {rejection}"
            return cls("max_steps_error", reason=reason, failure=AgentMaxStepsError(reason))

    @classmethod
    def of(cls, error: BaseException) -> Ending:
        match error:
            case Failed():
                return cls.of(error.error)
            case OverBudget():
                return cls("budget_exceeded", reason=str(error))
            case Paused():
                return cls("awaiting_approval", calls=error.calls)
            case Stop():
                reason = str(error) or "Agent interrupted."
                return cls("cancelled", reason=reason, failure=AgentError(reason))
            case Exception():
                return cls("error", reason=error_text(error), failure=error)
        return cls("cancelled", reason="Agent interrupted.", failure=error)  # Ctrl-C, or a closed stream.


def raise_unless_answered(result: RunResult) -> None:
    """For a caller who wants only the answer, a run that stopped short of one is an exception."""
    error: AgentError
    if result.state == "budget_exceeded":
        error = BudgetExceeded(result.reason or "")
    elif result.state == "awaiting_approval":
        names = ", ".join(dict.fromkeys(call.name for call in result.calls))
        advice = f"Answer with resume({result.run_id!r}, approvals={{call.id: True or False}})."
        error = ApprovalRequired(
            f"The run waits for approval of {names}. {advice}", result.run_id, result.calls
        )
    else:
        return
    error.result = result
    raise error
