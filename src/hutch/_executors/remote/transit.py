"""How long frames have spent on their way, which is not the code's time."""

import threading
import time

_LEAST_BYTES_PER_SECOND = 50_000


class TransitTimer:
    """Runs from when a frame leaves until the echo of the latest one is back."""

    def __init__(self, patience: float) -> None:
        self._patience = patience
        self._lock = threading.Lock()
        self._latest = 0
        self._total = 0.0
        self._since: float | None = None
        self._allowance = 0.0
        """The most that this spell can count for, so that a lost echo stops no clock for good."""

    def depart(self, size: int) -> int:
        """Returns the number of the echo to ask for."""
        with self._lock:
            if self._since is None:
                self._since, self._allowance = time.monotonic(), self._patience
            self._allowance += size / _LEAST_BYTES_PER_SECOND
            self._latest = (self._latest + 1) % 2**32
            return self._latest

    def arrive(self, number: int) -> None:
        with self._lock:
            if number == self._latest:
                self._total, self._since = self._so_far(), None

    def seconds(self) -> float:
        with self._lock:
            return self._so_far()

    def _so_far(self) -> float:
        spell = 0.0 if self._since is None else min(time.monotonic() - self._since, self._allowance)
        return self._total + spell
