"""Answers and requests to stop. They wait in the store for whichever server drives the run."""

from __future__ import annotations

import threading
from collections.abc import Iterable

from hutch._memory.transcript import read_transcript
from hutch._server.errors import ApiError, not_found
from hutch._store.store import RunInfo, RunStore

_STOP = "server/stop"
_answering = threading.Lock()


def ask_to_stop(store: RunStore, info: RunInfo) -> None:
    store.put(info.id, _STOP, info.last_seq)


def is_asked_to_stop(store: RunStore, run_id: str, since_seq: int | None) -> bool:
    """A request from before the run was last resumed has had its effect."""
    seq = store.get(run_id, _STOP)
    return seq is not None and since_seq is not None and seq >= since_seq


def give_answer(store: RunStore, run_id: str, call_id: str, approved: bool) -> bool:
    """Leave the answer, and say whether the run has yet to take it. The first answer to a call stands."""
    waiting, answered = _approvals(store, run_id)
    if call_id not in waiting and call_id not in answered:
        raise not_found(f"Run {run_id!r} has no call {call_id[:100]!r} that waits for approval.")
    with _answering:
        earlier = answered.get(call_id, store.get(run_id, _answer_key(call_id)))
        if earlier is None:
            store.put(run_id, _answer_key(call_id), approved)
        elif earlier != approved:
            verdict = "approved" if earlier else "denied"
            raise ApiError(409, "already_answered", f"The call {call_id} has been {verdict} already.")
    return call_id in waiting


def deny_unanswered(store: RunStore, run_id: str) -> None:
    waiting, _ = _approvals(store, run_id)
    with _answering:
        for call_id in waiting - answers_to(store, run_id, waiting).keys():
            store.put(run_id, _answer_key(call_id), False)


def answers_to(store: RunStore, run_id: str, call_ids: Iterable[str]) -> dict[str, bool]:
    answers = {call_id: store.get(run_id, _answer_key(call_id)) for call_id in call_ids}
    return {call_id: answer for call_id, answer in answers.items() if answer is not None}


def untaken_answers(store: RunStore, run_id: str) -> dict[str, bool]:
    return answers_to(store, run_id, _approvals(store, run_id)[0])


def _approvals(store: RunStore, run_id: str) -> tuple[set[str], dict[str, bool | None]]:
    """The ids of the calls that wait, and the answer to each call that has one."""
    run = read_transcript(store.events(run_id))
    calls = [call for one in run.with_sub_runs() for call in one.calls() if call.approved is not None]
    return {call.call.id for _, call in run.waiting_calls()}, {call.call.id: call.approved for call in calls}


def _answer_key(call_id: str) -> str:
    return f"server/answer/{call_id}"
