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
from hutch._parsing.calls import read_arguments, read_tool_calls
from hutch._parsing.reasoning import strip_reasoning
from hutch._prompts import notices
from hutch._prompts.previews import preview
from hutch._tools.spec import ToolArgumentError, ToolSpec
from hutch._types.errors import (
    AgentExecutionError,
    AgentParsingError,
    AgentToolCallError,
    AgentToolExecutionError,
)
from hutch._types.messages import ChatMessage, ToolCall, text_of
from hutch._types.steps import ActionStep
from hutch._values.media import AgentAudio, as_agent_type, as_image, images_in
from hutch._values.text import cut_middle, error_text, safe_str

if TYPE_CHECKING:
    from hutch._run.gate import Gate
    from hutch._run.run import Run

_OUTPUT_CHARS = 50_000
_DEFAULT_THREADS = 32
_WHOLE = ("stop", "tool_calls")
_NOT_ALONE = "final_answer was not accepted: call it once, alone, after the results."
_FORMAT = (
    'Call a tool: natively, or as {"name": "TOOL", "arguments": {"PARAMETER": VALUE}}. '
    "To finish, call final_answer."
)

current_gate: ContextVar[Gate | None] = ContextVar("hutch_gate", default=None)


def describe_tools(specs: list[ToolSpec]) -> str:
    return "\n".join(
        f"- {spec.name}: {spec.description}\n  Arguments: {json.dumps(spec.parameters_schema, default=str)}"
        for spec in specs
    )


def call_tool(specs: Mapping[str, ToolSpec], name: str, arguments: Any, variables: Mapping[str, Any]) -> Any:
    """Make one call. An argument that is a variable's name stands for that variable."""
    spec = specs.get(name)
    if spec is None:
        raise AgentToolCallError(f"There is no tool {name!r}. The tools are: {', '.join(specs)}.")
    is_agent = getattr(spec.tool, "is_managed_agent", False)

    def substituted(value: Any) -> Any:
        if isinstance(value, dict) and is_agent:  # Its `additional_args`.
            return {key: substituted(item) for key, item in value.items()}
        return variables.get(value, value) if isinstance(value, str) else value

    is_whole_answer = name == "final_answer" and list(spec.inputs) == ["answer"]
    try:
        if isinstance(arguments, dict) and not (is_whole_answer and arguments and "answer" not in arguments):
            bound = spec.bind((), {key: substituted(value) for key, value in arguments.items()})
        else:
            bound = spec.bind(
                () if arguments is None and not is_whole_answer else (substituted(arguments),), {}
            )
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
        calls, unreadable = self._read(step, reply)
        if reply.finish_reason == "length" and _has_repeats(calls):
            raise AgentParsingError(
                "The reply repeated a call until the token limit cut it off, so nothing ran. "
                f"Start again: make each call once, and stop.\n{_FORMAT}"
            )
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
        step.observations = "\n".join(lines) if lines else None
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
        try:
            calls, _ = self._read(ActionStep(0), reply)
        except AgentParsingError:
            calls = []
        for call in calls:
            if call.name == "final_answer":
                is_wrapped = isinstance(call.arguments, dict) and list(call.arguments) == ["answer"]
                return call.arguments["answer"] if is_wrapped else call.arguments
        return strip_reasoning(text_of(reply)).strip()

    def describe_variables(self) -> dict[str, str]:
        return {name: cut_middle(preview(value), 100) for name, value in self._run.session.variables.items()}

    def written_files(self) -> list[Path]:
        return []

    def _read(self, step: ActionStep, reply: ChatMessage) -> tuple[list[ToolCall], str | None]:
        """The calls to make, and why one after them cannot be read."""
        try:
            if reply.tool_calls:
                return [_native_call(call) for call in reply.tool_calls], None
            model = self._run.agent.model
            keys = getattr(model, "tool_name_key", "name"), getattr(model, "tool_arguments_key", "arguments")
            read = read_tool_calls(text_of(reply), *keys)
            if read.problem and reply.finish_reason not in _WHOLE:  # It may be half of what was meant.
                raise AgentParsingError(read.problem)
        except AgentParsingError as error:
            cut = " The reply was cut off by the token limit." if reply.finish_reason == "length" else ""
            raise AgentParsingError(f"{error}{cut}\n{_FORMAT}") from None
        step.model_output = read.kept
        prefix = f"call_{len(self._run.session.memory.steps)}"
        calls = [ToolCall(name, arguments, f"{prefix}_{i}") for i, (name, arguments) in enumerate(read.calls)]
        return calls, read.problem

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
        if isinstance(call.arguments, _BrokenJson):
            return AgentToolCallError(f"{call.name} was not called. {call.arguments.problem}")
        try:
            result = self._run.agent.execute_tool_call(call.name, call.arguments)  # type: ignore[attr-defined]
        except AgentExecutionError as error:
            return error
        spec = self._run.toolbox.specs.get(call.name)
        if spec is not None and spec.output_type in ("image", "audio"):
            result = as_agent_type(result, spec.output_type)
        name = self._keep_media(result)
        text = f"Kept as {name!r}: give that name wherever it is needed." if name else safe_str(result)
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


class _BrokenJson(str):
    problem: str


def _native_call(call: Any) -> ToolCall:
    arguments = call.function.arguments
    if isinstance(arguments, str) and (not arguments.strip() or arguments.lstrip().startswith("{")):
        try:
            arguments = read_arguments(arguments)
        except AgentParsingError as error:
            arguments = _BrokenJson(arguments)
            arguments.problem = str(error)
    return ToolCall(call.function.name, arguments, call.id)


def _has_repeats(calls: list[ToolCall]) -> bool:
    return len({(call.name, repr(call.arguments)) for call in calls}) < len(calls)


def _label(call: ToolCall) -> str:
    return notices.call_text(call.name, call.arguments) if isinstance(call.arguments, dict) else call.name
