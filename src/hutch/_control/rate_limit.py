"""Spacing calls out."""

from __future__ import annotations

import math
import threading
import time

from hutch._control.cancel import current_token, holding


class RateLimiter:
    """Shared by any number of threads. The rate comes with each call, since its owner may change it."""

    def __init__(self) -> None:
        self._lock, self._queue = threading.Lock(), threading.Lock()
        self._last_turn = -math.inf

    def __reduce__(self) -> tuple[type[RateLimiter], tuple[()]]:
        return RateLimiter, ()

    def wait(self, per_second: float | None) -> None:
        """Block until the next turn. A call that is cancelled meanwhile uses none."""
        if per_second:
            with holding(self._queue):
                current_token().sleep(max(0, self._last_turn + 1 / per_second - time.monotonic()))
                self.reserve(per_second)

    def reserve(self, per_second: float | None) -> float:
        """Take the next turn and return the seconds until it, for a caller that waits in another process."""
        if not per_second:
            return 0.0
        with self._lock:
            now = time.monotonic()
            self._last_turn = max(self._last_turn + 1 / per_second, now)
            return self._last_turn - now
