"""Counting work that is under way on other threads."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable


class WorkCounter:
    """Each `with` block is one piece of work."""

    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._count = 0
        self._last_end = 0.0
        self._callbacks: list[Callable[[], object]] = []

    def __enter__(self) -> None:
        with self._changed:
            self._count += 1

    def __exit__(self, *exc_info: object) -> None:
        with self._changed:
            self._count -= 1
            self._last_end = time.monotonic()
            if self._count:
                return
            callbacks, self._callbacks = self._callbacks, []
            self._changed.notify_all()
        for callback in callbacks:
            callback()

    def has_been_idle_for(self, seconds: float) -> bool:
        with self._changed:
            return not self._count and time.monotonic() - self._last_end >= seconds

    def wait_until_idle(self, seconds: float) -> None:
        with self._changed:
            self._changed.wait_for(lambda: not self._count, seconds)

    def when_idle(self, callback: Callable[[], object]) -> None:
        """Call now, or else on the thread that ends the last piece."""
        with self._changed:
            if self._count:
                self._callbacks.append(callback)
                return
        callback()
