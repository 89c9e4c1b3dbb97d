"""The two tools that `hutch mcp` can serve."""

from __future__ import annotations

import argparse
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from hutch import events
from hutch._agent.code_agent import CodeAgent
from hutch._cli.agent_flags import BUDGET_FLAGS, MODEL_FLAGS, given
from hutch._cli.build import build_agent, code_settings, refuse
from hutch._cli.driver import Driver
from hutch._cli.files import Keeper, workspace_of
from hutch._cli.outcome import answer_text, files_text
from hutch._cli.reporting import UsageError, as_usage_error
from hutch._cli.run_flags import check_output_dir
from hutch._cli.tools import load_tools
from hutch._executors.base import Sandbox, StepHooks
from hutch._mcp_server.server import Progress, Reply, ServedTool
from hutch._run.invoking import invoke
from hutch._run.opening import new_run_id
from hutch._tools.spec import ToolSpec
from hutch._types.errors import InterpreterError
from hutch._values.media import as_image
from hutch._values.text import cut_middle, safe_str
from hutch.testing import ScriptedModel

_LONGEST_TEXT = 100_000
_NEED_AN_AGENT = (
    "agent",
    "action_type",
    "max_steps",
    "store",
    "verbosity_level",
    *MODEL_FLAGS,
    *BUDGET_FLAGS,
)


@contextmanager
def agent_tool(args: argparse.Namespace, files: list[Path]) -> Iterator[ServedTool]:
    """Each call is a run of its own, and calls may overlap."""

    def answer(task: str, progress: Progress) -> Reply:
        def report_step(event: events.Event) -> None:
            if isinstance(event, events.StepStarted):
                progress(f"Step {event.step_number}")

        outcome = Driver(agent, args, report_step).start(task, files)
        text = cut_middle(answer_text(outcome.output), _LONGEST_TEXT) if outcome.has_answer else ""
        text = "\n\n".join(filter(None, [text, files_text(outcome.files), outcome.problem_text()]))
        image = as_image(outcome.result.output)
        return Reply(text, outcome.status != 0, [] if image is None else [image], outcome.data())

    with build_agent(args, ask=False) as agent:
        tools = [name for name in (*agent.tools, *agent.managed_agents) if name != "final_answer"]
        description = agent.description or " ".join(
            ["Hands a task to an agent, and returns its answer.", *_offer("It can use", tools, files)]
        )
        hint = "The whole task: the agent remembers no earlier one, and sees nothing else."
        yield ServedTool(agent.name or "run_agent", description, "task", hint, answer)


@contextmanager
def sandbox_tool(args: argparse.Namespace, files: list[Path]) -> Iterator[ServedTool]:
    """Calls take turns in one sandbox."""
    refuse(given(args, _NEED_AN_AGENT), "with --sandbox, which has no agent.")
    check_output_dir(args.output_dir)
    with ExitStack() as held:
        specs = [ToolSpec(tool) for tool in load_tools(args, held).values()]
        if guarded := [spec.name for spec in specs if spec.may_need_approval]:
            raise UsageError(f"The tool {guarded[0]} needs approval, which --sandbox has nobody to ask for.")
        with as_usage_error():  # The agent never runs. It makes the executor as the flags say.
            agent = held.enter_context(CodeAgent(model=ScriptedModel([]), **code_settings(args)))
            python = _Python(agent.python_executor, specs, files, args)
        imports = (
            "anything installed" if "*" in agent.authorized_imports else ", ".join(agent.authorized_imports)
        )
        description = [
            "Runs Python, and returns what it printed, the last expression's value and any figures.",
            f"Variables last from call to call. It can import {imports}.",
            *_offer("It can call", [spec.name for spec in specs], files),
            *(spec.to_code_prompt() for spec in specs),
        ]
        yield ServedTool("python", "\n".join(description), "code", "The Python to run.", python.answer)


def _offer(verb: str, tools: list[str], files: list[Path]) -> list[str]:
    lists = {verb: tools, "It can read": [file.name for file in files]}
    return [f"{opening}: {', '.join(names)}." for opening, names in lists.items() if names]


class _Python:
    def __init__(
        self, sandbox: Sandbox, specs: list[ToolSpec], files: list[Path], args: argparse.Namespace
    ) -> None:
        self._sandbox = sandbox
        self._turn = threading.Lock()
        self._keeper = Keeper(args.output_dir, new_run_id(), in_place=args.workspace is not None)
        sandbox._declare_types([cls for spec in specs for cls in spec.types])
        sandbox._set_tools({spec.name: _Function(spec) for spec in specs})
        for file in files:
            sandbox._add_file(file)
        sandbox._warm_up()

    def answer(self, code: str, progress: Progress) -> Reply:
        with self._turn:
            try:
                done = self._sandbox._execute(code, StepHooks(wants_value=False))
            except InterpreterError as error:
                parts, images, failed = [error.logs, str(error)], error.images, True
            else:
                value = done.display or ("" if done.output is None else safe_str(done.output))
                parts, images, failed = [done.logs, value, *done.notes], done.images, False
            written = self._sandbox._written_files()
            parts.append(files_text(self._keeper.keep_new(written, workspace_of(self._sandbox))))
        text = "\n".join(part.rstrip("\n") for part in parts if part) or "(nothing was printed)"
        return Reply(cut_middle(text, _LONGEST_TEXT), failed, images)


class _Function:
    """A tool as the code calls it when there is no run: checked, but not recorded."""

    def __init__(self, spec: ToolSpec) -> None:
        self._spec = spec
        self.to_code_prompt = spec.to_code_prompt

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return invoke(self._spec, self._spec.bind(args, kwargs))
