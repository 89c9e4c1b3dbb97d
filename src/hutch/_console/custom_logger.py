"""A run's events, as the calls that smolagents makes of a logger."""

from __future__ import annotations

import logging
from typing import Any

from rich.console import Console, Group
from rich.markup import escape
from rich.panel import Panel
from rich.rule import Rule
from rich.text import Text

from hutch import events
from hutch._console.descriptions import usage_text
from hutch._console.formatting import ANSWER, QUIET, THOUGHT
from hutch._console.writer import RunWriter, SharedConsole
from hutch._types.logger import LogLevel
from hutch._types.messages import TokenUsage, ToolCall
from hutch._types.steps import ActionStep, PlanningStep
from hutch._values.text import printable, safe_repr, safe_str


class CustomLoggerView:
    """Calls a user's logger for one run, whatever its level: the logger decides what to show."""

    def __init__(self, logger: Any, model: Any) -> None:
        self._logger = logger
        self._model = model
        self._live = RunWriter(SharedConsole(logger))
        self._kind = "action"
        self._has_planned = self._is_streamed = self._has_code = False
        self._last_error = ""
        self._open_step: events.StepStarted | None = None

    def __call__(self, event: events.Event) -> None:
        try:
            self._show(event)
        except Exception:  # The run's work is worth more than a line of its log.
            logging.getLogger("hutch").exception("The agent's logger failed on a %s event.", event.type)

    def _show(self, event: events.Event) -> None:
        if isinstance(event, events.ModelDelta):
            self._is_streamed = True
            if (
                isinstance(getattr(self._logger, "console", None), Console)
                and self._logger.level >= LogLevel.INFO
            ):
                self._live.stream(event.text, THOUGHT)
            return
        self._live.end_line()
        match event:
            case events.RunStarted():
                model = f"{type(self._model).__name__} - {getattr(self._model, 'model_id', '')}"
                self._logger.log_task(
                    content=event.task.strip(), subtitle=model, level=LogLevel.INFO, title=event.agent_name
                )
            case events.StepStarted():
                self._kind, self._is_streamed, self._has_code, self._last_error = event.kind, False, False, ""
                if event.kind == "action":
                    self._open_step = event
                    self._logger.log_rule(f"Step {event.step_number}", level=LogLevel.INFO)
            case events.ModelReplied(message=reply) if self._kind == "action" and not self._is_streamed:
                content = reply.content or reply.render_as_markdown()
                self._logger.log_markdown(
                    content=content, title="Output message of the LLM:", level=LogLevel.DEBUG
                )
            case events.StepFinished(step=PlanningStep(plan=plan)):
                self._log(Rule("Updated plan" if self._has_planned else "Initial plan"), _text(plan))
                self._has_planned = True
            case events.StepFinished(step=ActionStep() as step):
                self._step_finished(step)
            case events.RunFinished():
                self._run_finished(event)
            case _:
                self._show_action(event)

    def _show_action(self, event: events.Event) -> None:
        match event:
            case events.CodeStarted():
                self._has_code = True
                self._logger.log_code(title="Executing parsed code:", content=event.code, level=LogLevel.INFO)
            case events.CodeFinished() if event.logs or event.error is None:
                logs = [_text("Execution logs:", "bold"), _text(event.logs)] if event.logs else []
                self._log(Group(*logs, *([_text(f"Out: {event.display}")] if event.display else [])))
            case events.ToolStarted(call=call) if self._shows(call):
                self._log_call(call)
            case events.ToolFinished(call=call, error=None) if self._shows(call):
                self._log_result(event.result)

    def _shows(self, call: ToolCall) -> bool:
        """Not the calls that code makes. The answer waits for the step's end, when it has been checked."""
        return not self._has_code and call.name != "final_answer"

    def _log_call(self, call: ToolCall) -> None:
        self._log(Panel(_text(f"Calling tool: '{call.name}' with arguments: {safe_repr(call.arguments)}")))

    def _log_result(self, result: Any) -> None:
        self._log(f"Observations: {escape(printable(safe_str(result)).strip())}")

    def _step_finished(self, step: ActionStep) -> None:
        if step.error is not None:
            self._last_error = safe_str(step.error)
            self._logger.log_error(self._last_error)
        elif step.is_final_answer:
            if step.tool_calls and not self._has_code:
                self._log_call(step.tool_calls[-1])
                self._log_result(step.action_output)
            self._log(_text(f"Final answer: {safe_str(step.action_output)}", ANSWER))
        self._log_totals(step.step_number, step.token_usage, step.timing.duration)

    def _run_finished(self, event: events.RunFinished) -> None:
        if event.error and not (self._last_error and self._last_error in event.error):
            self._logger.log_error(event.error)
        if step := self._open_step:
            self._log_totals(step.step_number, None, event.timestamp - step.timestamp)

    def _log_totals(self, number: int, usage: TokenUsage | None, seconds: float | None) -> None:
        self._open_step = None
        self._log(_text(f"[Step {number}: {usage_text(usage, None, seconds)}]", QUIET))

    def _log(self, *parts: Any) -> None:
        self._logger.log(*parts, level=LogLevel.INFO)


def _text(text: str, style: str = "") -> Text:
    return Text(printable(text), style)
