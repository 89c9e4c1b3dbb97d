"""A run's events, folded into a tree of steps, calls and sub-agents' runs."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

from hutch import events
from hutch._types.messages import ChatMessage, ToolCall, text_of
from hutch._types.steps import ActionStep, PlanningStep


@dataclass
class Call:
    """`approved` is None if nobody was asked, or nobody has answered."""

    call: ToolCall
    asked: bool = False
    approved: bool | None = None
    started: events.ToolStarted | None = None
    finished: events.ToolFinished | None = None
    runs: list[Transcript] = field(default_factory=list)

    @property
    def state(self) -> str:
        if self.finished is not None:
            return "returned" if self.finished.error is None else "failed"
        if self.started is not None:
            return "unknown"
        if self.approved is None:
            return "waiting"
        return "approved" if self.approved else "denied"


@dataclass
class Step:
    """`record` is None while the step is unfinished, and `outcome` while its code is."""

    number: int
    kind: str
    reply: ChatMessage | None = None
    cost: float | None = None
    code: str | None = None
    prose: str = ""
    printed: list[str] = field(default_factory=list)
    calls: list[Call] = field(default_factory=list)
    outcome: events.CodeFinished | None = None
    record: ActionStep | PlanningStep | None = None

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
        if (error := getattr(self.record, "error", None)) is not None:
            return str(error)
        return self.outcome.error if self.outcome else None

    @property
    def images(self) -> list[Any]:
        return getattr(self.record, "observations_images", None) or []


@dataclass
class Transcript:
    start: events.RunStarted
    steps: list[Step] = field(default_factory=list)
    ending: events.RunFinished | None = None

    @property
    def agent(self) -> str:
        return self.start.agent_name or self.start.agent_type

    @property
    def has_answer(self) -> bool:
        ending = self.ending
        return ending is not None and ending.state in ("success", "max_steps_error") and ending.error is None

    def calls(self) -> Iterator[Call]:
        for step in self.steps:
            yield from step.calls


def read_transcript(recorded: Iterable[events.Event]) -> Transcript:
    """The top-level run. A step that a resume started again appears once."""
    runs: dict[str, Transcript] = {}
    calls: dict[str, Call] = {}
    for event in recorded:
        if isinstance(event, events.RunStarted):
            if event.run_id not in runs:
                runs[event.run_id] = Transcript(event)
                if caller := calls.get(event.parent_call_id or ""):
                    caller.runs.append(runs[event.run_id])
            runs[event.run_id].ending = None
        elif run := runs.get(event.run_id):
            _read(run, event, calls)
    return next(iter(runs.values()))


def _read(run: Transcript, event: events.Event, calls: dict[str, Call]) -> None:
    if isinstance(event, events.RunFinished):
        run.ending = event
    elif isinstance(event, events.StepStarted):
        if not run.steps or run.steps[-1].record is not None:
            run.steps.append(Step(event.step_number, event.kind))
    elif run.steps:
        _read_step(run.steps[-1], event, calls)


def _read_step(step: Step, event: events.Event, calls: dict[str, Call]) -> None:
    def entry(call: ToolCall) -> Call:
        if call.id not in calls:
            calls[call.id] = Call(call)
            step.calls.append(calls[call.id])
        return calls[call.id]

    match event:
        case events.ModelReplied():
            step.reply, step.cost = event.message, event.cost
        case events.CodeStarted():
            step.code, step.prose, step.printed, step.outcome = event.code, event.thought, [], None
        case events.CodePrinted():
            step.printed.append(event.text)
        case events.CodeFinished():
            step.outcome = event
        case events.ApprovalRequested():
            entry(event.call).asked = True
        case events.ApprovalAnswered():
            entry(event.call).approved = event.approved
        case events.ToolStarted():
            entry(event.call).started = event
        case events.ToolFinished():
            entry(event.call).finished = event
        case events.StepFinished():
            step.record = event.step
