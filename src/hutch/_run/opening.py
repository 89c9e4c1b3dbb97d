"""Setting a run up: on a new task, or from its record."""

from __future__ import annotations

import os
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Any

from hutch import events
from hutch._executors.declared import classes_within, reference
from hutch._prompts import notices
from hutch._prompts.previews import with_previews
from hutch._run.ending import Ending
from hutch._run.log import LoggedCall, LogReader, RunLog
from hutch._run.recovery import Recovery, restorable
from hutch._types.errors import StoreError
from hutch._types.steps import ActionStep, PlanningStep, SystemPromptStep, TaskStep

if TYPE_CHECKING:
    from hutch._agent.base import MultiStepAgent
    from hutch._run.run import Run
    from hutch._store.store import RunStore


def new_run_id() -> str:
    return os.urandom(6).hex()


def store_of(agent: MultiStepAgent) -> RunStore | None:
    if agent.store is None:
        return None
    from hutch._store.store import open_store

    return open_store(agent.store)


def claim_record(run: Run, held: ExitStack) -> RunLog | None:
    """Become the only driver of the run's record, and return what it holds already."""
    store, tree = run.tree.store, run.tree
    if run.parent is not None:
        return tree.logs.get(run.id)
    run.agent._check_ready()
    if store is None:
        if run.request.task is None:
            raise ValueError(
                "Only a recorded run can be resumed: give the agent the store= that it ran with."
            )
        return None
    held.callback(store.claim(run.id).release)
    is_recorded = store.info(run.id) is not None
    if run.request.task is not None:
        if is_recorded:
            raise StoreError(f"The store already has a run {run.id!r}. Resume it, or choose another run_id.")
        return None
    if not is_recorded:
        raise StoreError(f"The store has no run {run.id!r}. `hutch runs` lists those that it has.")
    reader = LogReader(store.events(run.id, types=run.agent._team_types(), stand_ins=True))
    tree.logs, tree.next_seq = reader.logs, reader.next_seq
    return reader.logs[run.id]


def begin(run: Run) -> None:
    request, session = run.request, run.session
    assert request.task is not None
    if taken := sorted(request.variables.keys() & run.toolbox.specs.keys()):
        raise ValueError(f"additional_args {taken} would hide the tools of the same name. Rename them.")
    session.task = with_previews(request.task, request.variables, request.files)
    task_step = TaskStep(session.task, request.images)
    session.variables.update(request.variables)
    session.files += request.files
    if run.tree.store is not None:
        inputs = {
            "task_step": task_step,
            "earlier_steps": session.memory.steps,
            "variables": session.variables,
            "files": [str(path) for path in session.files],
            "max_steps": run.max_steps,
            "tools": list(run.toolbox.specs),
            "types": list(map(reference, classes_within([*run.toolbox.types, *run.agent._answers().types]))),
        }
        run.tree.store.put(run.tree.root_id, f"{run.id}/inputs", inputs)
    session.memory.system_prompt = SystemPromptStep(run.agent.system_prompt)
    session.memory.steps.append(task_step)


def continue_by_hand(run: Run) -> None:
    session = run.session
    if session.hand_ledger is not None:
        run.ledger.spent = session.hand_ledger.spent
    session.hand_ledger = run.ledger
    if session.hand_toolbox not in (None, run.toolbox) or not session.memory.system_prompt.system_prompt:
        session.memory.system_prompt.system_prompt = run.agent.system_prompt
    session.hand_toolbox = run.toolbox
    tasks = [step.task for step in session.memory.steps if isinstance(step, TaskStep)]
    session.task = tasks[-1] if tasks else session.task


def resume(run: Run, log: RunLog) -> Ending | None:
    """Put the run back as its record has it. Returns its ending if there is nothing more to do."""
    store, session = run.tree.store, run.session
    assert store is not None
    types = run.agent._team_types()
    inputs = store.get(run.tree.root_id, f"{run.id}/inputs", types=types, stand_ins=True)
    _restore_memory(run, log, inputs)
    given = run.request.variables
    kept, lost = restorable({name: value for name, value in inputs["variables"].items() if name not in given})
    session.variables = {**kept, **given}
    files = [Path(path) for path in inputs["files"]]
    session.files = [path for path in files if path.is_file()]
    if gone := {path.name: "it is no longer there" for path in files if path not in session.files}:
        run.notices.append(notices.lost("files", gone))
    checkpoint = store.get(run.tree.root_id, f"{run.id}/checkpoint")
    session.recovery = Recovery(checkpoint, log.done, lost, continues=bool(inputs["earlier_steps"]))
    run.max_steps = run.request.max_steps or inputs["max_steps"]
    run.ledger.spent, run.unfinished = log.spent, log.unfinished
    if log.ending is not None and log.ending.state in ("success", "max_steps_error"):
        return Ending.of_last_step(run)
    return _take_answers(run, log) if run.parent is None else None


def _restore_memory(run: Run, log: RunLog, inputs: dict[str, Any]) -> None:
    session = run.session
    run.steps = [entry.step for entry in log.done if entry.step is not None]
    session.task = inputs["task_step"].task
    session.memory.system_prompt = SystemPromptStep(run.agent.system_prompt)
    session.memory.steps = [*inputs["earlier_steps"], inputs["task_step"], *run.steps]
    for step in session.memory.steps:
        if isinstance(step, ActionStep | PlanningStep):
            session.monitor.update_metrics(step)


def _take_answers(run: Run, log: RunLog) -> Ending | None:
    """Record the answers to calls that are waiting, and no others."""
    waiting: list[tuple[str, RunLog, LoggedCall]] = [
        (run_id, owner, logged)
        for run_id, owner in run.tree.logs.items()
        for logged in owner.unfinished.calls.values()
        if logged.is_waiting
    ]
    answered = [entry for entry in waiting if entry[2].call.id in run.request.approvals]
    for run_id, owner, logged in answered:
        logged.approved = run.request.approvals[logged.call.id]
        run.tree.publish(
            events.ApprovalAnswered,
            None,
            run_id=run_id,
            parent_run_id=owner.parent_id,
            call=logged.call,
            approved=logged.approved,
        )
    was_paused = log.ending is not None and log.ending.state == "awaiting_approval"
    if was_paused and not answered and run.approver is None:
        assert log.ending is not None
        still_waiting = {logged.call.id for _, _, logged in waiting}
        if all(call.id in still_waiting for call in log.ending.calls):
            return Ending("awaiting_approval", calls=list(log.ending.calls))
    return None
