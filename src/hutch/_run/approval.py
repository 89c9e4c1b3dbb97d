"""Pausing a run until a person answers."""

from __future__ import annotations

import time
from typing import NoReturn

from hutch._control.cancel import CancelToken, Stop, current_token
from hutch._control.work import WorkCounter
from hutch._types.messages import ToolCall

_QUIET_SECONDS = 0.1


class Paused(Stop):
    def __init__(self, calls: list[ToolCall]) -> None:
        super().__init__("The run waits for approval.")
        self.calls = calls


class PendingApprovals:
    """Holds calls that nobody is there to approve, and pauses the run once all else has come to rest.

    Pausing at once would cut off parallel calls in mid-flight, and ask about one call at a time.
    """

    def __init__(self, token: CancelToken) -> None:
        self.other_work = WorkCounter()
        """The tool calls and model calls that hold up a pause."""
        self._token = token
        self._calls: dict[str, ToolCall] = {}
        self._last_arrival = 0.0

    def wait(self, call: ToolCall) -> NoReturn:
        token = current_token()
        self._calls[call.id], self._last_arrival = call, time.monotonic()
        try:
            while True:
                token.sleep(_QUIET_SECONDS / 4)
                is_quiet = time.monotonic() - self._last_arrival >= _QUIET_SECONDS
                if is_quiet and self.other_work.has_been_idle_for(_QUIET_SECONDS):
                    self._token.cancel(Paused(list(self._calls.copy().values())))
        finally:
            del self._calls[call.id]
