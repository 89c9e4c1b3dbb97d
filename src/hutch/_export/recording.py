"""All that a store knows of one run."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from hutch import events
from hutch._export.transcript import Step, Transcript, read_transcript
from hutch._store.store import RunInfo, RunStore
from hutch._types.steps import ActionStep

_MOST_CANDIDATES = 500


@dataclass
class Recording:
    store: RunStore
    info: RunInfo
    transcript: Transcript
    inputs: dict[str, Any]
    sandbox: Mapping[str, Any] | None
    """What confined the code, if the executor told."""
    fingerprints: dict[str, str | None]

    @classmethod
    def read(cls, store: RunStore, info: RunInfo) -> Recording:
        recorded = list(store.events(info.id, stand_ins=True))
        own = [event for event in recorded if event.run_id == info.id]
        sandboxes = [
            event.sandbox for event in own if isinstance(event, events.CodeStarted) and event.sandbox
        ]
        calls = [event for event in own if isinstance(event, events.ToolStarted | events.ApprovalRequested)]
        fingerprints = {event.call.id: event._fingerprint for event in calls}
        inputs = store.get(info.id, f"{info.id}/inputs", stand_ins=True) or {}
        return cls(store, info, read_transcript(recorded), inputs, next(iter(sandboxes), None), fingerprints)

    def conversation(self) -> tuple[list[Step], list[Recording]]:
        """The runs that this one continues, then itself; before them, any steps whose run is not stored."""
        runs = [self]
        while earlier := _action_steps(runs[0].inputs):
            previous = runs[0]._run_that_took(earlier[-1])
            if previous is None:
                return [Step(s.step_number, "action", code=s.code_action, record=s) for s in earlier], runs
            runs.insert(0, previous)
        return [], runs

    def _run_that_took(self, step: ActionStep) -> Recording | None:
        began = step.timing.start_time
        for info in self.store.list(limit=_MOST_CANDIDATES, before=self.info):
            if info.started_at <= began <= info.updated_at:
                run = Recording.read(self.store, info)
                if any(taken.record and taken.record.timing == step.timing for taken in run.transcript.steps):
                    return run
        return None


def _action_steps(inputs: dict[str, Any]) -> list[ActionStep]:
    return [step for step in inputs.get("earlier_steps") or () if isinstance(step, ActionStep)]
