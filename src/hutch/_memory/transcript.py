"""The one fold of a run's events: into a tree of steps, calls and sub-agents' runs."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from hutch import events
from hutch._types.messages import ChatMessage, ToolCall, text_of
from hutch._types.steps import ActionStep, PlanningStep


@dataclass(eq=False, slots=True)
class CallRecord:
    """What is known of one tool call. `call` has the arguments that the tool got, or is to get."""

    call: ToolCall
    fingerprint: str | None = None
    """Identifies the call as the code made it. Records of store version 1 have none."""
    asked: ToolCall | None = None
    """The call as it was put up for approval."""
    approved: bool | None = None
    started: bool = False
    finished: events.ToolFinished | None = None
    is_closed: bool = False
    """Whether a follow-up has closed its run. The run's own events do not say."""
    runs: list[RunRecord] = field(default_factory=list)
    """The recorded runs of the sub-agent that was called."""
    inner: list[CallRecord] = field(default_factory=list)
    """The calls that this sub-agent made."""

    @property
    def state(self) -> str:
        if self.finished is not None:
            return "returned" if self.finished.error is None else "failed"
        if self.started:
            return "unknown"
        if self.is_closed and self.approved is not False:
            return "lapsed"
        if self.approved is None:
            return "waiting"
        return "approved" if self.approved else "denied"


@dataclass(eq=False)
class StepRecord:
    """`finished` is None while the step is under way, and `outcome` while its code is."""

    number: int
    kind: str
    reply: ChatMessage | None = None
    cost: float | None = None
    code: str | None = None
    prose: str = ""
    printed: list[str] = field(default_factory=list)
    calls: list[CallRecord] = field(default_factory=list)
    outcome: events.CodeFinished | None = None
    finished: ActionStep | PlanningStep | None = None

    @property
    def title(self) -> str:
        return {"planning": "Plan", "last_answer": "Out of steps"}.get(self.kind, f"Step {self.number}")

    @property
    def thought(self) -> str:
        return (self.prose if self.code is not None or self.reply is None else text_of(self.reply)).strip()

    @property
    def logs(self) -> str:
        return "".join(self.printed) if self.outcome is None else self.outcome.logs

    @property
    def error(self) -> str | None:
        if (error := getattr(self.finished, "error", None)) is not None:
            return str(error)
        return self.outcome.error if self.outcome else None

    @property
    def images(self) -> list[Any]:
        return getattr(self.finished, "observations_images", None) or []


@dataclass(eq=False)
class RunRecord:
    """A step that a resume started again appears once. `replies` and `seconds` include sub-agents'."""

    start: events.RunStarted
    steps: list[StepRecord] = field(default_factory=list)
    ending: events.RunFinished | None = None
    replies: list[events.ModelReplied] = field(default_factory=list)
    seconds: float = 0.0
    sandbox: Mapping[str, Any] | None = None
    """What confined the code, if the executor told."""

    @property
    def agent(self) -> str:
        return self.start.agent_name or self.start.agent_type

    @property
    def has_answer(self) -> bool:
        ending = self.ending
        return ending is not None and ending.state in ("success", "max_steps_error") and ending.error is None

    @property
    def unfinished(self) -> StepRecord | None:
        return self.steps[-1] if self.steps and self.steps[-1].finished is None else None

    @property
    def finished_steps(self) -> list[ActionStep | PlanningStep]:
        return [step.finished for step in self.steps if step.finished is not None]

    def calls(self) -> Iterator[CallRecord]:
        for step in self.steps:
            yield from step.calls

    def with_sub_runs(self) -> Iterator[RunRecord]:
        yield self
        for call in self.calls():
            for run in call.runs:
                yield from run.with_sub_runs()

    def waiting_calls(self) -> Iterator[tuple[RunRecord, CallRecord]]:
        """The calls that wait for approval, in sub-agents too, each with its run."""
        for call in self.unfinished.calls if self.unfinished else ():
            if call.state == "waiting":
                yield self, call
            for run in call.runs:
                yield from run.waiting_calls()


def read_transcript(recorded: Iterable[events.Event]) -> RunRecord:
    """The top-level run of these events."""
    fold = _Fold()
    for event in recorded:
        fold.add(event)
    return next(iter(fold.runs.values()))


class _Fold:
    def __init__(self) -> None:
        self.runs: dict[str, RunRecord] = {}
        self._calls: dict[str, CallRecord] = {}
        self._last_seen: dict[RunRecord, float] = {}

    def add(self, event: events.Event) -> None:
        if isinstance(event, events.RunStarted):
            self._start(event)
        if (run := self.runs.get(event.run_id)) is None:
            return
        if not isinstance(event, events.ApprovalAnswered):  # That may come days later, between two starts.
            self._count(run, event)
        if isinstance(event, events.CodeStarted):
            run.sandbox = run.sandbox or event.sandbox
        if isinstance(event, events.RunFinished):
            run.ending = event
        elif isinstance(event, events.StepStarted) and run.unfinished is None:
            run.steps.append(StepRecord(event.step_number, event.kind))
        elif isinstance(event, events._CallEvent):
            self._add_to_call(run, event)
        elif (step := run.unfinished) is not None:
            _add_to_step(step, event)

    def _start(self, event: events.RunStarted) -> None:
        if event.run_id not in self.runs:
            self.runs[event.run_id] = RunRecord(event)
            if caller := self._calls.get(event.parent_call_id or ""):
                caller.runs.append(self.runs[event.run_id])
        run = self.runs[event.run_id]
        run.ending, self._last_seen[run] = None, event.timestamp

    def _count(self, run: RunRecord | None, event: events.Event) -> None:
        while run is not None:
            run.seconds += max(event.timestamp - self._last_seen[run], 0)
            self._last_seen[run] = event.timestamp
            if isinstance(event, events.ModelReplied):
                run.replies.append(event)
            run = self.runs.get(run.start.parent_run_id or "")

    def _add_to_call(self, run: RunRecord, event: events._CallEvent) -> None:
        if (record := self._calls.get(event.call.id)) is None:
            record = self._calls[event.call.id] = CallRecord(event.call, event._fingerprint)
            run.steps[-1].calls.append(record)
            if caller := self._calls.get(run.start.parent_call_id or ""):
                caller.inner.append(record)
        match event:
            case events.ApprovalRequested():
                record.asked = record.call = event.call
            case events.ApprovalAnswered():
                record.approved, record.call = event.approved, event.call
            case events.ToolStarted():
                record.started, record.call = True, event.call
            case events.ToolFinished():
                record.finished = event


def _add_to_step(step: StepRecord, event: events.Event) -> None:
    match event:
        case events.ModelReplied():
            step.reply, step.cost = event.message, event.cost
        case events.CodeStarted():
            step.code, step.prose, step.printed, step.outcome = event.code, event.thought, [], None
        case events.CodePrinted():
            step.printed.append(event.text)
        case events.CodeFinished():
            step.outcome = event
        case events.StepFinished():
            step.finished = event.step
