"""The one row for each run that lists and searches read."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from hutch._store.backend import Backend
from hutch._types.messages import TokenUsage
from hutch._types.result import ANSWERED
from hutch._types.steps import ActionStep
from hutch._values.text import brief
from hutch.events import Event, ModelReplied, RunFinished, RunStarted, StepFinished

LONGEST_TASK = 10_000

Change = tuple[str, Sequence[Any]]
"""A statement and its parameters."""

UNSTORABLE = re.compile("[\0\ud800-\udfff]")


@dataclass(frozen=True)
class RunInfo:
    """A top-level run, with its sub-agents' tokens and cost. `task` is cut at `LONGEST_TASK` characters.

    `state` is that of the run's end; without one it is "running", or "interrupted" if nobody drives it.
    A run that had no answer when a follow-up started is "superseded".
    """

    id: str
    task: str
    agent_name: str | None
    agent_type: str
    model_id: str | None
    state: str
    started_at: float
    finished_at: float | None
    steps: int
    input_tokens: int
    output_tokens: int
    cost: float | None
    last_seq: int
    updated_at: float
    followed_by: str | None = None

    @property
    def token_usage(self) -> TokenUsage:
        return TokenUsage(self.input_tokens, self.output_tokens)


_LATEST = "FROM hutch_events WHERE root_id = hutch_runs.id ORDER BY seq DESC LIMIT 1"
_SELECT = f"""
    SELECT id, task, agent_name, agent_type, model_id, state, started_at, finished_at, steps,
        input_tokens, output_tokens, cost, (SELECT seq {_LATEST}), (SELECT happened_at {_LATEST}),
        followed_by
    FROM hutch_runs"""
CLOSE_RUN = f"""
    UPDATE hutch_runs SET followed_by = ?, finished_at = COALESCE(finished_at, ?),
        state = CASE WHEN state IN {ANSWERED} THEN state ELSE 'superseded' END
    WHERE id = ?"""


def select(backend: Backend, conditions: Sequence[Change], limit: int | None) -> list[RunInfo]:
    """The runs that meet every condition, newest first."""
    where = " AND ".join(sql for sql, _ in conditions) or "TRUE"
    sql = f"{_SELECT} WHERE {where} ORDER BY started_at DESC, id DESC LIMIT ?"
    parameters = [
        *(value for _, values in conditions for value in values),
        1 << 62 if limit is None else limit,
    ]
    with backend.in_use():
        rows = backend.read(sql, parameters)
        unfinished = {row[0] for row in rows if row[5] is None}
        live = backend.locked(unfinished) if unfinished else set()
        # A run that ended between those two looks was not interrupted.
        ended = {run_id: backend.read(f"{_SELECT} WHERE id = ?", (run_id,)) for run_id in unfinished - live}
    rows = [latest for row in rows for latest in ended.get(row[0], [row])]
    return [_info(row, "running" if row[0] in live else "interrupted") for row in rows]


def matching(search: str) -> list[Change]:
    """Conditions under which a run holds every word of `search`, in any letter case."""
    words = [re.sub(r"[!%_]", r"!\g<0>", word) for word in _searchable(search).split()]
    return [("search_text LIKE ? ESCAPE '!'", [f"%{word}%"]) for word in words]


def changes_for(root_id: str, event: Event) -> list[Change]:
    """What `event` does to its run's row, and to those of the runs that it follows."""
    followed = event._follows if isinstance(event, RunStarted) else ()
    closing = [(CLOSE_RUN, (root_id, event.timestamp, run_id)) for run_id in followed]
    return [*filter(None, [_own_change(root_id, event)]), *closing]


def _own_change(root_id: str, event: Event) -> Change | None:
    if isinstance(event, ModelReplied):
        usage = event.message.counted_usage or TokenUsage(0, 0)
        return (
            "UPDATE hutch_runs SET input_tokens = input_tokens + ?, output_tokens = output_tokens + ?, "
            "cost = cost + ? WHERE id = ?",
            (int(usage.input_tokens), int(usage.output_tokens), event.cost, root_id),
        )
    if event.run_id != root_id:
        return None
    if isinstance(event, StepFinished) and isinstance(event.step, ActionStep):
        return "UPDATE hutch_runs SET steps = steps + 1 WHERE id = ?", (root_id,)
    if isinstance(event, RunStarted):
        return _started(event)
    return _finished(event) if isinstance(event, RunFinished) else None


def _started(event: RunStarted) -> Change:
    labels = [
        None if label is None else UNSTORABLE.sub("\ufffd", str(label)[:LONGEST_TASK])
        for label in (event.run_id, event.task, event.agent_name, event.agent_type, event.model_id)
    ]
    return (
        "INSERT INTO hutch_runs (id, task, agent_name, agent_type, model_id, started_at, search_text) "
        "VALUES (?, ?, ?, ?, ?, ?, ?) ON CONFLICT (id) DO UPDATE SET state = NULL, finished_at = NULL",
        (*labels, event.timestamp, _searchable("\n".join(filter(None, labels)))),
    )


def _finished(event: RunFinished) -> Change:
    answer = "" if event.output is None else _describe(event.output)
    sql = "UPDATE hutch_runs SET state = ?, finished_at = ?, search_text = search_text || ?"
    parameters: list[Any] = [event.state, event.timestamp, _searchable(f"\n{answer[:LONGEST_TASK]}")]
    if usage := event.token_usage:
        sql += ", input_tokens = ?, output_tokens = ?, cost = ?"
        parameters += [int(usage.input_tokens), int(usage.output_tokens), event.cost]
    return f"{sql} WHERE id = ?", [*parameters, event.run_id]


def _describe(output: Any) -> str:
    return output if isinstance(output, str) else brief(output, 200, 20)


def _searchable(text: str) -> str:
    # Folded here, because the databases disagree on the case of anything but ASCII.
    return UNSTORABLE.sub("\ufffd", text).casefold()


def _info(row: Sequence[Any], unfinished_state: str) -> RunInfo:
    cells = list(row)
    cells[5] = cells[5] or unfinished_state
    return RunInfo(*cells)
