"""Whether an agent may carry on with what earlier commands did."""

from __future__ import annotations

import hashlib
import itertools
import logging
from typing import NoReturn

from hutch._agent.base import MultiStepAgent
from hutch._agent.runner import AgentRunner
from hutch._batch.batch import Batch
from hutch._batch.errors import BatchInputError
from hutch._batch.identity import AgentIdentity
from hutch._batch.results import has_answer, spent
from hutch._batch.task_runner import failure
from hutch._batch.tasks import key_of
from hutch._store.listing import RunInfo

_SPARE_NUMBERS = 20

_logger = logging.getLogger("hutch.batch")


def check_same_agent(batch: Batch, agent: MultiStepAgent, identity: AgentIdentity) -> None:
    """An agent that never got a reply, say for a mistyped model, has done no work to inherit."""
    unnamed = set()
    for result in batch.plan.results():
        if not (has_answer(result) or spent(result)[0]):
            continue
        if "agent" in result:
            _compare(batch, result["agent"], identity)
        else:
            unnamed.add(result["run_id"])
    last = batch.file.last_agent
    if last and last != identity and any(_has_work(run) for run in _stored_runs(batch, agent)):
        _compare(batch, last, identity)
    if unnamed or batch.file.may_have_format_1_runs:
        for run in filter(_has_work, _stored_runs(batch, agent)):
            unnamed.discard(run.id)
            if run.model_id != getattr(agent.model, "model_id", None):
                _refuse(batch, f"another model, {run.model_id}")
            if run.agent_type != type(agent).__name__:
                _refuse(batch, f"a {run.agent_type}")
    if unnamed:
        _logger.warning(
            "%s has results that do not say which agent made them. They are kept. If it was another, name "
            "another results file.",
            batch.file.path,
        )


def find_format_1_runs(batch: Batch, agent: MultiStepAgent) -> None:
    """Give a line to each run that was stopped under format 1, where its id came from the task's id."""
    numbers = {key_of(result["id"]) for result in batch.plan.results() if result["format"] == 1}
    if not (numbers or batch.file.may_have_format_1_runs):
        return
    stopped = {run.id for run in _stored_runs(batch, agent) if not batch.plan.has_result(run.id)}
    # Rows may have moved since. Runs start in order, so theirs were the first numbers with no result.
    unused = (key for key in map(key_of, itertools.count(1)) if key not in numbers)
    keys = list(itertools.islice(unused, len(stopped) + _SPARE_NUMBERS))
    for entry in batch.plan.entries():
        for key in [entry.task.key, *keys] if stopped and not entry.result else ():
            name = hashlib.sha256(f"{key}{entry.task_hash}".encode()).hexdigest()[:16]
            if (run_id := f"{batch.file.batch}-{name}") in stopped:
                stopped.remove(run_id)
                outcome = failure("The batch was stopped.") | {"state": "cancelled"}
                batch.plan.note(batch.labelled(entry._replace(run_id=run_id), outcome, None))
                break
    batch.plan.pair(batch.file.batch)


def _stored_runs(batch: Batch, agent: MultiStepAgent) -> list[RunInfo]:
    store, prefix = AgentRunner(agent).store, f"{batch.file.batch}-"
    return [run for run in store.list(prefix, limit=None) if run.id.startswith(prefix)] if store else []


def _has_work(run: RunInfo) -> bool:
    return bool(run.steps or run.token_usage.total_tokens)


def _compare(batch: Batch, earlier: AgentIdentity, identity: AgentIdentity) -> None:
    changed = [name.replace("_", " ") for name, value in identity.items() if earlier.get(name) != value]
    if "model" in changed:
        _refuse(batch, f"another model, {earlier.get('model')}")
    if changed:
        _refuse(batch, f"an agent with other {' and '.join(changed)}")


def _refuse(batch: Batch, who: str) -> NoReturn:
    raise BatchInputError(
        f"{batch.file.path} holds the work of {who}. Name another results file. To keep that work and let "
        "this agent do the rest, add --allow-other-agent (allow_other_agent=True in Python)."
    )
