"""Actions as tool calls: native ones, or JSON in the reply's text."""

from __future__ import annotations

import hashlib
import json
import threading
from collections.abc import Mapping
from concurrent.futures import Future
from contextvars import ContextVar
from pathlib import Path
from typing import TYPE_CHECKING, Any

from hutch._control.cancel import nested_token
from hutch._control.threads import spawn, wait
from hutch._loop.actions import Steps, ToolOutput
from hutch._parsing.arguments import kept_as, python_arguments
from hutch._parsing.call_replies import CallReplies, UnreadableArguments
from hutch._prompts import notices
from hutch._prompts.previews import preview
from hutch._tools.spec import ToolArgumentError, ToolSpec
from hutch._types.errors import (
    AgentExecutionError,
    AgentToolCallError,
    AgentToolExecutionError,
)
from hutch._types.messages import ChatMessage, ToolCall
from hutch._types.steps import ActionStep
from hutch._values.media import AgentAudio, as_agent_type, as_image, images_in
from hutch._values.text import cut_middle, error_text, safe_str

if TYPE_CHECKING:
    from hutch._run.gate import Gate
    from hutch._run.run import Run

_OUTPUT_CHARS = 50_000
_DEFAULT_THREADS = 32
_NOT_ALONE = "final_answer was not accepted: call it once, alone, after the results."

current_gate: ContextVar[Gate | None] = ContextVar("hutch_gate", default=None)


def describe_tools(specs: list[ToolSpec]) -> str:
    return "\n".join(
        f"- {spec.name}: {spec.description}\n  Arguments: {json.dumps(spec.parameters_schema, default=str)}"
        for spec in specs
    )


def call_tool(specs: Mapping[str, ToolSpec], name: str, arguments: Any, variables: Mapping[str, Any]) -> Any:
    spec = specs.get(name)
    if spec is None:
        raise AgentToolCallError(f"There is no tool {name!r}. The tools are: {', '.join(specs)}.")
    try:
        bound = spec.bind(*python_arguments(name, arguments, spec.inputs, variables))
    except ToolArgumentError as error:
        raise AgentToolCallError(str(error)) from error
    try:
        if (gate := current_gate.get()) is None:
            return spec.tool(**bound)
        return gate.call_bound(spec, bound)
    except Exception as error:
        raise AgentToolExecutionError(f"{name} raised {error_text(error)}") from error


class JsonActions:
    def __init__(self, run: Run, max_threads: int | None) -> None:
        self._run = run
        self._max_threads = max_threads or _DEFAULT_THREADS

    def prepare(self) -> None:
        run = self._run
        if run.request.files:
            raise ValueError("Only a CodeAgent can read files. Give this agent a tool that reads them.")
        recovery, run.session.recovery = run.session.recovery, None
        if recovery is None:
            return
        for logged in (call for step in recovery.steps for call in step.calls.values()):
            if logged.finished is not None and (spec := run.toolbox.specs.get(logged.call.name)):
                self._keep_media(as_agent_type(logged.finished.result, spec.output_type))
        if recovery.lost:
            run.notices.append(notices.lost("variables", recovery.lost))

    def request_options(self) -> dict[str, Any]:
        return {"tools": list(self._run.toolbox.specs.values())}

    def is_inventing(self, reply_so_far: str) -> bool:
        return False

    def perform(self, step: ActionStep, reply: ChatMessage, gate: Gate) -> Steps[None]:
        run = self._run
        action = CallReplies.of_model(run.agent.model).read(reply, f"call_{len(run.session.memory.steps)}")
        calls, unreadable = action.calls, action.problem
        if action.kept is not None:
            step.model_output = action.kept
        step.tool_calls = calls
        yield from calls
        others = [call for call in calls if call.name != "final_answer"]
        outcomes = self._call_all(others or calls[:1], gate)
        errors = [outcome for outcome in outcomes if isinstance(outcome, AgentExecutionError)]
        outputs = [outcome for outcome in outcomes if isinstance(outcome, ToolOutput)]
        yield from outputs
        labels = len(outcomes) > 1
        lines = [
            f"{_label(one.tool_call)}: {one.observation}" if labels else one.observation for one in outputs
        ]
        step.observations = "\n".join([*lines, *action.notes]) or None
        if images := [image for one in outputs for image in images_in(one.output) if others]:
            step.observations_images = [*(step.observations_images or ()), *images]
        if unreadable:
            lost = "One more call was dropped, with any after it." if others else _NOT_ALONE
            errors.append(AgentToolCallError(f"{lost} {unreadable}"))
        if errors:
            raise type(errors[0])(cut_middle("\n".join(map(str, errors)), _OUTPUT_CHARS))
        if len(calls) > len(outcomes):
            raise AgentExecutionError(_NOT_ALONE)
        if not others:
            step.action_output, step.is_final_answer = outputs[0].output, True

    def best_guess(self, reply: ChatMessage) -> Any:
        return CallReplies.of_model(self._run.agent.model).best_guess(reply)

    def describe_variables(self) -> dict[str, str]:
        return {name: cut_middle(preview(value), 100) for name, value in self._run.session.variables.items()}

    def written_files(self) -> list[Path]:
        return []

    def _call_all(self, calls: list[ToolCall], gate: Gate) -> list[ToolOutput | AgentExecutionError]:
        """One call's failure costs the others nothing. A lone call stays on the caller's thread."""
        previous = current_gate.set(gate)
        try:
            with nested_token():
                if len(calls) == 1 or self._max_threads == 1:
                    return [self._call(call) for call in calls]
                slots = threading.Semaphore(self._max_threads)
                futures: list[Future[ToolOutput | AgentExecutionError]] = []
                for call in calls:
                    while not slots.acquire(timeout=0.05):
                        self._run.token.check()
                    futures.append(spawn(self._call, call))
                    futures[-1].add_done_callback(lambda _: slots.release())
                return [wait(future) for future in futures]
        finally:
            current_gate.reset(previous)

    def _call(self, call: ToolCall) -> ToolOutput | AgentExecutionError:
        if isinstance(call.arguments, UnreadableArguments):
            return AgentToolCallError(call.arguments.problem)
        try:
            result = self._run.agent.execute_tool_call(call.name, call.arguments)  # type: ignore[attr-defined]
        except AgentExecutionError as error:
            return error
        spec = self._run.toolbox.specs.get(call.name)
        if spec is not None and spec.output_type in ("image", "audio"):
            result = as_agent_type(result, spec.output_type)
        name = self._keep_media(result)
        text = kept_as(name) if name else safe_str(result)
        return ToolOutput(call.id, result, call.name == "final_answer", cut_middle(text, _OUTPUT_CHARS), call)

    def _keep_media(self, result: Any) -> str | None:
        """An image or a sound cannot be written in JSON, so it becomes a variable, named by its content."""
        if (image := as_image(result)) is not None:
            name = f"image_{hashlib.sha256(image.tobytes()).hexdigest()[:6]}.png"
        elif isinstance(result, AgentAudio):
            name = f"audio_{hashlib.sha256(result.encode()).hexdigest()[:6]}.wav"
        else:
            return None
        self._run.session.variables[name] = result
        return name


def _label(call: ToolCall) -> str:
    return notices.call_text(call.name, call.arguments) if isinstance(call.arguments, dict) else call.name
