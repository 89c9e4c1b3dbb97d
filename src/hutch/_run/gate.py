"""The one place that every tool call passes: validated, approved, budgeted, recorded, then made."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from hutch import events
from hutch._builtin_tools.final_answer import FinalAnswerTool
from hutch._control.cancel import Failed, current_token
from hutch._control.threads import resolve
from hutch._executors.stored import holds_unrestorable
from hutch._prompts import notices
from hutch._prompts.previews import preview
from hutch._run.invoking import invoke
from hutch._run.log import LoggedCall
from hutch._run.replay import Replay, ReplayError
from hutch._run.team import ManagedAgent, delegating
from hutch._tools.spec import ToolSpec
from hutch._types.messages import ToolCall
from hutch._values.text import cut_middle, error_text
from hutch._worker.values.exceptions import describe_error, rebuild_error

if TYPE_CHECKING:
    from hutch._run.run import Run


@dataclass(frozen=True)
class _Request:
    name: str
    arguments: dict[str, Any]
    perform: Callable[[], Any]
    spec: ToolSpec | None = None

    @property
    def is_sub_agent(self) -> bool:
        return self.spec is not None and isinstance(self.spec.tool, ManagedAgent)

    @property
    def is_repeatable(self) -> bool:
        return self.spec is not None and self.spec.idempotent

    def record_in(self, replay: Replay) -> LoggedCall | None:
        harmless = self.is_repeatable and not self.is_sub_agent
        return replay.match(self.name, self.arguments, repeatable=self.is_repeatable, harmless=harmless)


class Gate:
    """The calls of one step. With a `replay`, the step has run before, and its record comes first."""

    def __init__(self, run: Run, replay: Replay | None = None) -> None:
        self.replay = replay
        self._run = run
        self._made: list[LoggedCall] = []

    def call(self, spec: ToolSpec, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        return self.call_bound(spec, spec.bind(args, kwargs))

    def call_bound(self, spec: ToolSpec, arguments: dict[str, Any]) -> Any:
        if type(spec.tool) is FinalAnswerTool and not spec.may_need_approval:
            return spec.invoke(arguments)  # It has no effect to record, approve or count.
        return self._pass(_Request(spec.name, arguments, lambda: invoke(spec, arguments), spec))

    def use_object(self, name: str, arguments: dict[str, Any], use: Callable[[], Any]) -> Any:
        return self._pass(_Request(name, arguments, lambda: resolve(use())))

    def calls_made(self) -> list[str]:
        """The calls that were started, with their outcomes, for the model to read."""
        return [_outcome_text(logged) for logged in self._made if logged.started]

    def settle(self) -> list[str]:
        """End a replayed step, and return what the model must be told of it."""
        replay, notes = self.replay, []
        if replay is None:
            return []
        left = [logged for logged in replay.unmatched if logged.started or logged.approved]
        if diverged := replay.diverged or bool(left):
            self._made += left
            for logged in left:
                self._complete(logged)
            notes.append(notices.diverged(self.calls_made()))
        if replay.unknown:
            notes.append(notices.unknown_outcomes([_call_text(logged) for logged in replay.unknown]))
        if replay.refused and not diverged:  # On another path, what looks new may be a call that was made.
            notes.append(notices.refused(replay.refused))
        return notes

    def _pass(self, request: _Request) -> Any:
        current_token().check()
        logged = request.record_in(self.replay) if self.replay else None
        if logged is None:
            logged = LoggedCall(ToolCall(request.name, request.arguments, f"call_{os.urandom(8).hex()}"))
        self._made.append(logged)
        if logged.started:
            return self._again(request, logged)
        if logged.approved is None and request.spec and request.spec.needs_approval(request.arguments):
            logged.approved = self._ask(ToolCall(request.name, request.arguments, logged.call.id))
        if logged.approved is False:
            raise PermissionError(f"The user denied {_call_text(logged)}, so it was not made.")
        return self._make(request, logged)

    def _again(self, request: _Request, logged: LoggedCall) -> Any:
        """The outcome of a call that was started before the run was resumed."""
        assert self.replay is not None
        finished = logged.finished
        if finished is None:
            return self._make(request, logged)
        if finished.error is not None:
            raise rebuild_error(finished._error_data)
        if not holds_unrestorable(finished.result):
            return finished.result
        if request.is_repeatable and not request.is_sub_agent:
            return request.perform()  # A live object, such as a connection, can only be made anew.
        self.replay.diverged = True
        raise ReplayError(f"{_call_text(logged)} was made, but its result was a live object, which is lost.")

    def _ask(self, call: ToolCall) -> bool:
        run = self._run
        if self.replay is not None and not self.replay.allows_new:
            raise ReplayError(f"{call.name} was never approved.")
        run.emit(events.ApprovalRequested, call=call)
        if run.approver is None and run.tree.store is not None:
            run.tree.waiting_room.wait(call)
        try:
            if run.approver is None:
                raise ValueError(f"{call.name} requires approval: give the agent approve= or store=.")
            approved = resolve(run.approver(call)) is True
        except Exception as error:  # The code must not take a broken approver for a denial.
            run.abort(Failed(error))
        current_token().check()
        run.emit(events.ApprovalAnswered, call=call, approved=approved)
        return approved

    def _make(self, request: _Request, logged: LoggedCall) -> Any:
        run, call = self._run, ToolCall(request.name, request.arguments, logged.call.id)
        # A sub-agent may itself come to wait for approval, so it does not hold up a pause.
        with (
            delegating(run, call, request.spec),
            nullcontext() if request.is_sub_agent else run.tree.waiting_room.working(),
        ):
            current_token().check()
            if not logged.started and request.name != "final_answer":
                run.ledger.admit_tool_call()
            run.emit(events.ToolStarted, call=call)
            logged.started = True
            try:
                result = request.perform()
            except (Exception, SystemExit) as failure:
                error = failure if isinstance(failure, Exception) else RuntimeError(f"{call.name} exited.")
                text, data = error_text(error), describe_error(error)
                logged.finished = run.emit(
                    events.ToolFinished, call=call, result=None, error=text, _error_data=data
                )
                raise error from error.__cause__
            logged.finished = run.emit(events.ToolFinished, call=call, result=result, error=None)
            return result

    def _complete(self, logged: LoggedCall) -> None:
        """Make an approved call, or finish a sub-agent's run, though the code did not ask again."""
        spec, arguments = self._run.toolbox.specs.get(logged.call.name), logged.call.arguments
        if spec is None or logged.finished or holds_unrestorable(arguments):
            return
        if logged.started and not (isinstance(spec.tool, ManagedAgent) and spec.idempotent):
            return
        try:
            self._make(_Request(spec.name, arguments, lambda: invoke(spec, arguments), spec), logged)
        except Exception:
            return  # It is on record, and the model is told.


def _call_text(logged: LoggedCall) -> str:
    return notices.call_text(logged.call.name, logged.call.arguments)


def _outcome_text(logged: LoggedCall) -> str:
    if logged.finished is None:
        return f"{_call_text(logged)}, whose outcome is unknown"
    if logged.finished.error is not None:
        return f"{_call_text(logged)} raised {cut_middle(logged.finished.error, 200)}"
    return f"{_call_text(logged)} returned {cut_middle(preview(logged.finished.result), 200)}"
