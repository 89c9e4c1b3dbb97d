"""The one place that every tool call passes: validated, approved, budgeted, recorded, then made."""

from __future__ import annotations

import itertools
import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from contextvars import ContextVar
from typing import Any, NamedTuple

from hutch import events
from hutch._code import arguments as argument_records
from hutch._code.invoking import invoke
from hutch._code.replay import Replay, ReplayError
from hutch._code.supervisor import CallSupervisor
from hutch._control.cancel import current_token
from hutch._control.threads import resolve
from hutch._executors.fingerprint import call_fingerprint
from hutch._executors.stored import holds_unrestorable, is_replayable
from hutch._memory.transcript import CallRecord
from hutch._prompts import notices
from hutch._tools.final_answer import FinalAnswerTool
from hutch._tools.spec import ToolArgumentError, ToolSpec
from hutch._types.messages import ToolCall
from hutch._values.secrets import redact_error
from hutch._values.text import error_text
from hutch._worker.values.exceptions import describe_error, rebuild_error

Arguments = dict[str, Any]


class _Target(NamedTuple):
    """A tool, or a use of an exposed object, which has no `spec`."""

    name: str
    spec: ToolSpec | None
    perform: Callable[[Arguments], Any]

    @classmethod
    def of(cls, spec: ToolSpec) -> _Target:
        return cls(spec.name, spec, lambda arguments: invoke(spec, arguments))

    @property
    def is_repeatable(self) -> bool:
        return self.spec is not None and self.spec.idempotent

    @property
    def is_sub_agent(self) -> bool:
        return self.spec is not None and getattr(self.spec.tool, "is_managed_agent", False)


class Gate:
    """The calls of one step. With a `replay`, the step has run before, and its record comes first."""

    def __init__(self, supervisor: CallSupervisor | None = None, replay: Replay | None = None) -> None:
        self.supervisor = supervisor or CallSupervisor()
        self.replay = replay
        self.records: list[CallRecord] = []
        self.notes: list[str] = []
        """What the model must be told of its calls."""
        self._id_stem = f"call_{os.urandom(7).hex()}"
        self._numbers = itertools.count()

    def call(
        self,
        spec: ToolSpec,
        args: Sequence[Any],
        kwargs: Mapping[str, Any],
        on_edit: Callable[[Arguments], object] | None = None,
    ) -> Any:
        """`on_edit` hears of the arguments that the approver changed."""
        if type(spec.tool) is FinalAnswerTool and not spec.may_need_approval:
            return spec.invoke(spec.bind(args, kwargs))  # It has no effect to record, approve or count.
        fingerprint = call_fingerprint(args, kwargs) if self.supervisor.is_recorded else None
        return self._pass(_Target.of(spec), fingerprint, lambda: spec.bind(args, kwargs), on_edit)

    def use_object(self, name: str, arguments: Arguments, use: Callable[[], Any]) -> Any:
        fingerprint = call_fingerprint((), arguments) if self.supervisor.is_recorded else None
        return self._pass(_Target(name, None, lambda _: resolve(use())), fingerprint, lambda: arguments, None)

    def settle(self, specs: Mapping[str, ToolSpec]) -> list[str]:
        """End a replayed step, and return what the model must be told of it."""
        replay, notes = self.replay, []
        if replay is None:
            return []
        left = [record for record in replay.unmatched if record.started or record.approved]
        if diverged := replay.diverged or bool(left):
            self.records += left
            for record in left:
                self._complete(record, specs.get(record.call.name))
            notes.append(notices.diverged(self.records))
        if replay.unknown:
            notes.append(notices.unknown_outcomes(replay.unknown))
        if replay.refused and not diverged:  # On another path, what looks new may be a call that was made.
            notes.append(notices.refused(replay.refused))
        return notes

    def _pass(
        self,
        target: _Target,
        fingerprint: str | None,
        bind: Callable[[], Arguments],
        on_edit: Callable[[Arguments], object] | None,
    ) -> Any:
        current_token().check()
        record, arguments = self._look_up(target, fingerprint, bind)
        self.records.append(record)
        spec = target.spec
        if spec and record.state == "waiting" and (record.asked or _needs_approval(spec, arguments)):
            arguments = self._ask(spec, record, arguments)
        if record.approved is False:
            raise PermissionError(f"The user denied {notices.call_text(record.call)}, so it was not made.")
        if record.asked and (
            edits := argument_records.changes(record.asked.arguments, record.call.arguments)
        ):
            self.notes.append(notices.edited(record.call))
            if on_edit is not None:
                on_edit(edits)
        if record.finished is not None:
            return self._recorded_outcome(target, record, record.finished, bind)
        return self._make(target, record, arguments)

    def _look_up(
        self, target: _Target, fingerprint: str | None, bind: Callable[[], Arguments]
    ) -> tuple[CallRecord, Arguments]:
        """The call's record, be it old or new, and the arguments to make it with."""
        replay = self.replay
        record = replay.take(target.name, fingerprint, target.is_repeatable) if replay else None
        if record is not None and record.finished is not None:
            return record, record.call.arguments  # A validator might refuse them by now.
        arguments = _redacting(bind)
        if replay is not None:
            record = record or replay.take_by_arguments(target.name, arguments, target.is_repeatable)
            if record is not None:
                return record, argument_records.as_recorded(record.call.arguments, arguments)
            harmless = target.is_repeatable and not target.is_sub_agent
            replay.admit_new(ToolCall(target.name, arguments, ""), harmless=harmless)
        call_id = f"{self._id_stem}{next(self._numbers):02x}"
        record = CallRecord(ToolCall(target.name, argument_records.detached(arguments), call_id), fingerprint)
        self.supervisor.note_new(record)
        return record, arguments

    def _recorded_outcome(
        self,
        target: _Target,
        record: CallRecord,
        finished: events.ToolFinished,
        bind: Callable[[], Arguments],
    ) -> Any:
        assert self.replay is not None
        if finished.error is not None:
            raise rebuild_error(finished._error_data)
        if not holds_unrestorable(finished.result):
            return finished.result
        if target.is_repeatable and not target.is_sub_agent:
            # A live object, such as a connection, can only be made anew.
            return _redacting(lambda: target.perform(bind()))
        if is_replayable(finished.result):  # A copy will do, as of a namespace or a plain object.
            return finished.result
        self.replay.diverged = True
        raise ReplayError(
            f"{notices.call_text(record.call)} was made, but its result was a live object, which is lost."
        )

    def _ask(self, spec: ToolSpec, record: CallRecord, arguments: Arguments) -> Arguments:
        """Put the call to the approver, and return its arguments with any edits."""
        supervisor, call = self.supervisor, record.call
        if self.replay is not None and not self.replay.allows_new:
            raise ReplayError(f"{call.name} was never approved.")
        record.asked = call
        supervisor.emit(events.ApprovalRequested, call=call, _fingerprint=record.fingerprint)
        shown = ToolCall(call.name, argument_records.detached(arguments), call.id)
        approved = supervisor.decide(shown)
        current_token().check()
        edits = argument_records.changes(arguments, shown.arguments) if approved else {}
        if edits or (approved and arguments.keys() != shown.arguments.keys()):
            try:
                checked = spec.bind((), shown.arguments)
            except ToolArgumentError as error:
                supervisor.fail(ValueError(f"The approver's edit is not valid, so no call was made. {error}"))
            arguments = {name: value if name in edits else arguments[name] for name, value in checked.items()}
            record.call = ToolCall(call.name, argument_records.detached(arguments), call.id)
        record.approved = approved
        supervisor.emit(events.ApprovalAnswered, call=record.call, approved=approved)
        return arguments

    def _make(self, target: _Target, record: CallRecord, arguments: Arguments) -> Any:
        supervisor = self.supervisor
        with supervisor.making(record, target.spec):
            if not supervisor.is_watched:
                record.started = True
                return _redacting(target.perform, arguments)
            supervisor.emit(events.ToolStarted, call=record.call, _fingerprint=record.fingerprint)
            record.started = True
            try:
                result = _redacting(target.perform, arguments)
            except Exception as error:
                outcome = {"error": error_text(error), "_error_data": describe_error(error)}
                record.finished = supervisor.emit(
                    events.ToolFinished, call=record.call, result=None, **outcome
                )
                raise
            record.finished = supervisor.emit(
                events.ToolFinished, call=record.call, result=result, error=None
            )
            return result

    def _complete(self, record: CallRecord, spec: ToolSpec | None) -> None:
        """Make an approved call, or finish a sub-agent's run, though the code did not ask again."""
        if spec is None or record.finished or holds_unrestorable(record.call.arguments):
            return
        target = _Target.of(spec)
        if not record.started or (target.is_sub_agent and target.is_repeatable):
            with suppress(Exception):  # It is on record, and the model is told.
                self._make(target, record, argument_records.detached(record.call.arguments))


def _needs_approval(spec: ToolSpec, arguments: Arguments) -> bool:
    return spec.may_need_approval and bool(_redacting(spec.needs_approval, arguments))


def _redacting(users_code: Callable[..., Any], *args: Any) -> Any:
    """Call a tool, a validator or a predicate. Whatever it raises goes on to the model."""
    try:
        return users_code(*args)
    except SystemExit:
        error: Exception = RuntimeError("The tool exited.")
    except Exception as failure:
        error = redact_error(failure)
    raise error  # Out here, so that it has no context with the secret in it.


current_gate: ContextVar[Gate | None] = ContextVar("hutch_gate", default=None)
"""The gate of the step that this code serves."""
