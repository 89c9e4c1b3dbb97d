"""What a recorded run had done, read back from its events."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from hutch import events
from hutch._run.budget import Spent
from hutch._types.messages import ChatMessage, ToolCall
from hutch._types.steps import ActionStep, PlanningStep


@dataclass
class LoggedCall:
    call: ToolCall
    approved: bool | None = None
    started: bool = False
    finished: events.ToolFinished | None = None

    @property
    def is_waiting(self) -> bool:
        return self.approved is None and not self.started


@dataclass
class StepLog:
    reply: ChatMessage | None = None
    calls: dict[str, LoggedCall] = field(default_factory=dict)
    code: str | None = None
    outcome: events.CodeFinished | None = None
    step: ActionStep | PlanningStep | None = None


@dataclass
class RunLog:
    parent: RunLog | None
    parent_id: str | None
    done: list[StepLog] = field(default_factory=list)
    unfinished: StepLog = field(default_factory=StepLog)
    ending: events.RunFinished | None = None
    spent: Spent = field(default_factory=Spent)

    def lineage(self) -> Iterator[RunLog]:
        yield self
        if self.parent is not None:
            yield from self.parent.lineage()


class LogReader:
    """Folds the events of a run and its sub-agents into one `RunLog` each."""

    def __init__(self, recorded: Iterable[events.Event]) -> None:
        self.logs: dict[str, RunLog] = {}
        self.next_seq = 0
        self._calls: dict[str, LoggedCall] = {}
        self._last_seen: dict[int, float] = {}
        for event in recorded:
            self._read(event)
            self.next_seq = event.seq + 1

    def _read(self, event: events.Event) -> None:
        if isinstance(event, events.RunStarted):
            log = RunLog(self.logs.get(event.parent_run_id or ""), event.parent_run_id)
            log = self.logs.setdefault(event.run_id, log)
            log.ending = None
            self._last_seen[id(log)] = event.timestamp
        log = self.logs[event.run_id]
        if not isinstance(event, events.ApprovalAnswered):  # That may come days later, between two starts.
            self._count_time(log, event.timestamp)
        match event:
            case events.ModelReplied(message=message, cost=cost):
                log.unfinished.reply = message
                for run in log.lineage():
                    run.spent.add_reply(message.token_usage, cost)
            case events.CodeStarted(code=code):
                log.unfinished.code, log.unfinished.outcome = code, None
            case events.CodeFinished():
                log.unfinished.outcome = event
            case events.StepFinished(step=step):
                log.unfinished.step = step
                log.done.append(log.unfinished)
                log.unfinished = StepLog()
            case events.RunFinished():
                log.ending = event
            case _:
                self._read_call(log, event)

    def _read_call(self, log: RunLog, event: events.Event) -> None:
        match event:
            case events.ApprovalRequested(call=call):
                self._entry(log, call)
            case events.ApprovalAnswered(call=call, approved=approved):
                self._entry(log, call).approved = approved
            case events.ToolStarted(call=call):
                entry = self._entry(log, call)
                for run in log.lineage():
                    run.spent.tool_calls += not entry.started
                entry.started = True
            case events.ToolFinished(call=call):
                self._entry(log, call).finished = event

    def _entry(self, log: RunLog, call: ToolCall) -> LoggedCall:
        if call.id not in self._calls:
            self._calls[call.id] = log.unfinished.calls[call.id] = LoggedCall(call)
        return self._calls[call.id]

    def _count_time(self, log: RunLog, now: float) -> None:
        for run in log.lineage():
            run.spent.seconds += max(now - self._last_seen[id(run)], 0)
            self._last_seen[id(run)] = now
