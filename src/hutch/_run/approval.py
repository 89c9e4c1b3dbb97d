"""Pausing a run until a person answers."""

from __future__ import annotations

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NoReturn

from hutch._control.cancel import CancelToken, Stop, current_token
from hutch._types.messages import ToolCall

_QUIET_SECONDS = 0.1


class Paused(Stop):
    def __init__(self, calls: list[ToolCall]) -> None:
        super().__init__("The run waits for approval.")
        self.calls = calls


class WaitingRoom:
    """Holds calls that nobody is there to approve, and pauses the run once all else has come to rest.

    Pausing at once would cut off parallel calls in mid-flight, leaving their outcome unknown, and would
    ask about one waiting call at a time.
    """

    def __init__(self, token: CancelToken) -> None:
        self._token = token
        self._lock = threading.Lock()
        self._calls: list[ToolCall] = []
        self._working = 0
        self._last_change = 0.0

    @contextmanager
    def working(self) -> Iterator[None]:
        """Marks a tool or model call in flight."""
        with self._lock:
            self._working += 1
        try:
            yield
        finally:
            with self._lock:
                self._working -= 1
                self._last_change = time.monotonic()

    def let_work_finish(self, seconds: float) -> None:
        deadline = time.monotonic() + seconds
        while self._working and time.monotonic() < deadline:
            time.sleep(0.005)

    def wait(self, call: ToolCall) -> NoReturn:
        token = current_token()
        with self._lock:
            self._calls.append(call)
            self._last_change = time.monotonic()
        try:
            while True:
                token.sleep(_QUIET_SECONDS / 4)
                with self._lock:
                    at_rest = not self._working and time.monotonic() - self._last_change >= _QUIET_SECONDS
                    calls = list(self._calls)
                if at_rest:
                    self._token.cancel(Paused(calls))
        finally:
            with self._lock:
                self._calls = [other for other in self._calls if other is not call]
