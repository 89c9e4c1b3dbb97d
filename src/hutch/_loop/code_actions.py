"""Actions written in Python, run in the conversation's sandbox."""

from __future__ import annotations

import contextvars
import re
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from hutch import events
from hutch._control.cancel import current_token, nested_token
from hutch._executors.base import CodeOutput, StepHooks
from hutch._loop.actions import Steps
from hutch._loop.bridge import Bridge
from hutch._loop.doubt import uses
from hutch._parsing.code_replies import CodeReplies
from hutch._prompts import notices
from hutch._types.errors import AgentExecutionError, InterpreterError, SandboxError
from hutch._types.messages import ChatMessage, ToolCall
from hutch._types.steps import CODE_TOOL, ActionStep
from hutch._values.media import images_in
from hutch._values.text import cut_middle, safe_str

if TYPE_CHECKING:
    from hutch._run.gate import Gate
    from hutch._run.log import StepLog
    from hutch._run.run import Run
    from hutch._run.toolbox import Toolbox

DEFAULT_OUTPUT_CHARS = 50_000

_ADDRESS = re.compile(r"(0x|hutch_code_)[0-9a-f]{6,}")


class CodeActions:
    def __init__(self, run: Run, replies: CodeReplies, output_chars: int | None) -> None:
        self._run = run
        self._replies = replies
        self._output_chars = output_chars or DEFAULT_OUTPUT_CHARS
        self._bridge = Bridge()
        self._installed: Toolbox | None = None
        self._doubtful: set[str] | None = set()
        """Variables that a resume could not vouch for; None for all of them."""

    def prepare(self) -> None:
        run, session, sandbox = self._run, self._run.session, self._run.session.sandbox
        recovery, session.recovery = session.recovery, None
        was_lost, session.lost_variables = session.lost_variables and recovery is None, False
        starts_empty = was_lost or recovery is not None
        for path in session.files if starts_empty else run.request.files:
            sandbox._add_file(path)
        sandbox._warm_up()
        self._update_sandbox()
        variables = session.state_to_send(run.agent._state, only_changes=run.is_by_hand)
        if variables := variables | (session.variables if starts_empty else {}):
            sandbox._set_variables(variables)
        if was_lost:
            run.notices.append(notices.SANDBOX_RELEASED)
        if recovery is not None:
            self._doubtful = recovery.apply(run, self)
        if run.request.variables and run.unfinished is None:  # A resumed run has them as its code left them.
            sandbox._set_variables(run.request.variables)
        if not run.request.reset:
            run.checkpoints.take(now=True)  # This run's record cannot rebuild what earlier runs made.

    def request_options(self) -> dict[str, Any]:
        return self._replies.request_options()

    def is_inventing(self, reply_so_far: str) -> bool:
        return self._replies.is_inventing(reply_so_far)

    def perform(self, step: ActionStep, reply: ChatMessage, gate: Gate) -> Steps[None]:
        run, action = self._run, self._replies.read(reply)
        step.model_output = action.kept
        yield (call := ToolCall(CODE_TOOL, action.code, f"call_{len(run.session.memory.steps)}"))
        step.tool_calls, step.code_action = [call], action.code
        self._update_sandbox()
        enforced = run.session.sandbox.enforced
        run.emit(events.CodeStarted, code=action.code, thought=action.thought, sandbox=enforced)
        is_doubtful = self._rests_on_doubt(action.code)
        if gate.replay is not None:
            gate.replay.is_doubtful = is_doubtful
        outcome = self._execute(action.code, gate, lambda text: run.emit(events.CodePrinted, text=text))
        summary = self._summary(outcome)
        run.emit(events.CodeFinished, **summary, _refused=tuple(gate.replay.refused) if gate.replay else ())
        _add_images(step, outcome.images)
        if isinstance(outcome, InterpreterError):
            step.observations = summary["logs"].rstrip("\n") or None
            raise AgentExecutionError("\n".join([summary["error"], *action.notes]))
        step.action_output = outcome.output
        step.is_final_answer = outcome.is_final_answer and not is_doubtful
        step.observations = _observation(summary["logs"], summary["display"], outcome.notes + action.notes)
        if not outcome.is_final_answer and not outcome.images:
            _add_images(step, images_in(outcome.output))

    def repeat(self, logged: StepLog) -> bool:
        """Run a recorded step again, for its variables alone. Says whether it did what it did before."""
        assert logged.code is not None and logged.outcome is not None
        gate = self._run.new_gate(logged, allows_new=False)
        summary = self._summary(self._execute(logged.code, gate, None))
        same = all(
            _comparable(value) == _comparable(getattr(logged.outcome, k)) for k, value in summary.items()
        )
        return same and gate.replay is not None and not gate.replay.diverged and not gate.replay.unmatched

    def best_guess(self, reply: ChatMessage) -> Any:
        sandbox = self._run.session.sandbox
        return self._replies.best_guess(reply, lambda name: sandbox._execute(name, StepHooks()).output)

    def describe_variables(self) -> dict[str, str]:
        return self._run.session.sandbox._describe_variables()

    def written_files(self) -> list[Path]:
        try:
            return self._run.session.sandbox._written_files()
        except SandboxError:  # The run's own ending already says that the sandbox was lost.
            return []

    def _update_sandbox(self) -> None:
        run, session = self._run, self._run.session
        if self._installed is not run.toolbox:
            assert session.supply is not None
            self._installed = run.toolbox
            helpers = getattr(session.sandbox, "additional_functions", None) or {}
            seeded = {**helpers, **session.supply.factory_tools, **session.sandbox._seed.tools}
            session.sandbox._declare_types([*run.toolbox.types, *run.agent._answers().types])
            session.sandbox._set_tools(self._bridge.functions(run.toolbox, seeded))
        if session.unsent:
            changed, session.unsent = session.unsent, {}
            session.sandbox._set_variables(changed)

    def _execute(
        self, code: str, gate: Gate, on_print: Callable[[str], object] | None
    ) -> CodeOutput | InterpreterError:
        hooks = StepHooks(on_print, gate.use_object, wants_value=False)
        # The step's own token stops sub-agents that its threads leave behind.
        with nested_token(), self._bridge.open(gate, contextvars.copy_context()):
            current_token().check()
            try:
                return self._run.session.sandbox._execute(code, hooks)
            except InterpreterError as error:
                current_token().check()
                return error

    def _summary(self, outcome: CodeOutput | InterpreterError) -> dict[str, Any]:
        limit = self._output_chars + 200  # Room for the note of an executor that has cut them already.
        logs = cut_middle(outcome.logs, limit)
        if isinstance(outcome, InterpreterError):
            error = cut_middle(str(outcome), max(limit, 10_000))
            return {"logs": logs, "display": None, "error": error, "rolled_back": outcome.rolled_back}
        display = outcome.display
        if display is None and outcome.output is not None:
            display = safe_str(outcome.output)
        return {
            "logs": logs,
            "display": display and cut_middle(display, limit),
            "error": None,
            "rolled_back": False,
        }

    def _rests_on_doubt(self, code: str) -> bool:
        """Whether this code uses what a resume lost, and was written before the model could be told."""
        if not self._run.notices:
            return False
        return self._doubtful is None or uses(code, self._doubtful)


def _observation(logs: str, display: str | None, notes: list[str]) -> str:
    value = f"Value of the last expression: {display}" if display is not None else ""
    return "\n".join(filter(None, [logs.rstrip("\n"), value, *notes])) or "(nothing was printed)"


def _add_images(step: ActionStep, images: list[Any]) -> None:
    if images:
        step.observations_images = [*(step.observations_images or ()), *images]


def _comparable(value: Any) -> Any:
    """Addresses differ in a new process, and threads may print in another order."""
    return sorted(_ADDRESS.sub("", value).splitlines()) if isinstance(value, str) else value
