"""A conversation has one live end: a follow-up takes that place from the run that had it."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

from hutch._memory.transcript import read_transcript
from hutch._prompts import notices
from hutch._run.publisher import RecordPosition
from hutch._types.result import ANSWERED

if TYPE_CHECKING:
    from hutch._store.store import RunStore


@dataclass(frozen=True)
class FollowUp:
    continues: RecordPosition
    follows: list[str]
    """The runs that get this one as their successor. Those without an answer are thereby closed."""
    notice: str = ""


def follow_up(store: RunStore, run_id: str, claim: Callable[[str], object]) -> FollowUp | None:
    """None if the store has no such run. The claims must be held until the follow-up's start is recorded."""
    run_id = _last_begun(store, run_id)
    claim(run_id)
    if (continued := store.info(run_id)) is None:
        return None
    position, end, seen = RecordPosition(run_id, continued.last_seq), continued, {run_id}
    while end.followed_by and end.followed_by not in seen:
        seen.add(end.followed_by)
        later = store.info(end.followed_by)
        if later is not None and later.followed_by is None and later.state not in ANSWERED:
            claim(later.id)
            later = store.info(later.id)  # It may have moved on just before the claim.
        end = later or end
    if end is continued or end.state in ANSWERED:
        return FollowUp(position, [run_id])
    # The conversation goes on from an earlier point, and leaves a turn behind that could still act.
    dropped = read_transcript(store.events(end.id, stand_ins=True))
    return FollowUp(position, [run_id, end.id], notices.dropped_turn(dropped.calls()))


def _last_begun(store: RunStore, run_id: str) -> str:
    """A turn that failed as it started is no part of the conversation. Its inputs may fail the next."""
    if (info := store.info(run_id)) is None or info.state not in ("error", "superseded") or info.steps:
        return run_id
    record = read_transcript(store.events(run_id, stand_ins=True))
    has_failed = not record.steps and record.ending is not None and record.ending.state == "error"
    earlier_id = record.start.continues if has_failed else None
    return earlier_id if earlier_id and store.info(earlier_id) else run_id
