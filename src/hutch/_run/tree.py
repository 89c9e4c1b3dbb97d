"""What a run and all its sub-agents' runs share: one sequence of events, and one place to pause."""

from __future__ import annotations

import threading
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeVar

from hutch import events
from hutch._control.cancel import CancelToken, Failed
from hutch._run.approval import WaitingRoom
from hutch._tracing.observers import Listener, observers
from hutch._types.errors import StoreError

if TYPE_CHECKING:
    from hutch._run.log import RunLog
    from hutch._store.store import RunStore

E = TypeVar("E", bound=events.Event)

# Losing one of these in a crash would repeat a paid call, or forget a person's answer.
_DURABLE = (
    events.RunStarted,
    events.ModelReplied,
    events.ApprovalRequested,
    events.ApprovalAnswered,
    events.ToolStarted,
    events.ToolFinished,
    events.RunFinished,
)


@dataclass(frozen=True)
class Watch:
    """How a front end follows a run. `quiet` silences the agents' loggers; `stream` asks for deltas."""

    listeners: Sequence[Listener] = ()
    quiet: bool = False
    stream: bool = False


class Tree:
    def __init__(self, root_id: str, token: CancelToken, watch: Watch, store: RunStore | None) -> None:
        self.root_id = root_id
        self.watch = watch
        self.store = store
        self.waiting_room = WaitingRoom(token)
        self.logs: dict[str, RunLog] = {}
        """What each run had done before it was resumed."""
        self.next_seq = 0
        self._token = token
        self._listeners = [*(make() for make in observers), *watch.listeners]
        self._lock = threading.RLock()
        self._store_failure: Failed | None = None

    def publish(self, kind: type[E], console: Listener | None, /, **fields: Any) -> E:
        """Number an event, record it, and deliver it."""
        with self._lock:
            event = kind(seq=self.next_seq, **fields)
            self.next_seq += 1  # First, so that Ctrl-C cannot leave a recorded number to be used again.
            self._record(event)
            for listener in self._listeners:
                listener(event)
            if console is not None:
                console(event)
        return event

    def fail(self, failure: Failed) -> None:
        """Stop everything. The record must have no gap, so nothing more is written or done."""
        self._store_failure = failure
        self._token.cancel(failure)

    def _record(self, event: events.Event) -> None:
        if self.store is None:
            return None
        if self._store_failure is None:
            try:
                return self.store.append(self.root_id, event, durable=isinstance(event, _DURABLE))
            except StoreError as error:
                self.fail(Failed(error))
        assert self._store_failure is not None
        if not (isinstance(event, events.RunFinished) and event.state == "error"):
            raise self._store_failure
        return None
