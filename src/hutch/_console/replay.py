"""An agent's memory, shown after the fact."""

from __future__ import annotations

from hutch._console.pen import ACCENT, ANSWER, ERROR, QUIET, THOUGHT, Pen
from hutch._console.words import call_text, usage_text
from hutch._memory.memory import AgentMemory
from hutch._types.messages import ChatMessage, text_of
from hutch._types.steps import ActionStep, FinalAnswerStep, PlanningStep, TaskStep
from hutch._values.plain import to_plain
from hutch._values.text import safe_str


def replay(pen: Pen, memory: AgentMemory, detailed: bool) -> None:
    pen.rule("System prompt")
    pen.block(memory.system_prompt.system_prompt, QUIET)
    for step in memory.steps:
        if isinstance(step, TaskStep):
            pen.rule("Task")
            pen.block(step.task)
        elif isinstance(step, FinalAnswerStep):
            pen.block(safe_str(step.output), ANSWER, "Final answer: ")
        elif isinstance(step, PlanningStep | ActionStep):
            pen.rule("Plan" if isinstance(step, PlanningStep) else f"Step {step.step_number}")
            if detailed:
                _show_prompt(pen, step.model_input_messages or [])
            if isinstance(step, PlanningStep):
                pen.block(step.plan, THOUGHT)
            else:
                _show_action(pen, step)
            if usage := usage_text(step.token_usage, None, step.timing.duration):
                pen.block(usage, QUIET)


def _show_prompt(pen: Pen, messages: list[ChatMessage]) -> None:
    for message in messages:
        pen.block(text_of(message), QUIET, f"{to_plain(message.role)}: ")


def _show_action(pen: Pen, step: ActionStep) -> None:
    reply = safe_str(step.model_output or "")
    if reply.strip():
        pen.block(reply.strip(), THOUGHT)
    if step.code_action is None:
        for call in step.tool_calls or ():
            pen.block(call_text(call), ACCENT, "> ")
    elif step.code_action not in reply:
        pen.code(step.code_action)
    if step.observations:
        pen.block(step.observations, label="Observation:\n")
    if step.error is not None:
        pen.block(safe_str(step.error), ERROR, "Error: ")
    if step.is_final_answer:
        pen.block(safe_str(step.action_output), ANSWER, "Final answer: ")
