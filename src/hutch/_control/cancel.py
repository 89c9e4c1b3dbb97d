"""Stopping a run from any thread."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar


class Stop(BaseException):
    """Unwinds a run. It is no `Exception`, so neither a tool nor the model's code can swallow it."""


class Cancelled(Stop):
    """The caller gave up on the run."""


class Ended(Cancelled):
    """The run or step is simply over, so what it left behind should stop."""


class Failed(Stop):
    """Infrastructure failed in the middle of a step. `error` is raised once the run has unwound."""

    def __init__(self, error: Exception) -> None:
        super().__init__(str(error))
        self.error = error


class CancelToken:
    """A one-way switch. Blocking code registers, with `on_cancel`, how it can be woken."""

    def __init__(self) -> None:
        self.reason: Stop | None = None
        self._lock = threading.Lock()
        self._callbacks: dict[object, Callable[[], object]] = {}

    @property
    def cancelled(self) -> bool:
        return self.reason is not None

    def cancel(self, reason: Stop | None = None) -> None:
        """Trip the switch. The first reason stands."""
        with self._lock:
            if self.reason is not None:
                return
            self.reason = reason or Cancelled()
            callbacks = list(self._callbacks.values())
        for callback in callbacks:
            callback()

    def check(self) -> None:
        """Raise the reason, if there is one."""
        if self.reason is not None:
            raise self.reason

    @contextmanager
    def on_cancel(self, callback: Callable[[], object]) -> Iterator[None]:
        """Call `callback` if the token is, or becomes, cancelled.

        It runs on the cancelling thread, perhaps just after the block has ended, so it must be quick,
        harmless when late, and never raise.
        """
        key = object()
        with self._lock:
            already = self.reason is not None
            self._callbacks[key] = callback
        try:
            if already:
                callback()
            yield
        finally:
            with self._lock:
                del self._callbacks[key]

    def sleep(self, seconds: float) -> None:
        """Wait, but raise as soon as the token is cancelled."""
        woken = threading.Event()
        with self.on_cancel(woken.set):
            woken.wait(seconds)
        self.check()


_current: ContextVar[CancelToken | None] = ContextVar("hutch_cancel", default=None)


def current_token() -> CancelToken:
    """The token of the run that this code serves; outside a run, one that nobody cancels."""
    return _current.get() or CancelToken()


@contextmanager
def using_token(token: CancelToken) -> Iterator[None]:
    previous = _current.set(token)
    try:
        yield
    finally:
        _current.reset(previous)


@contextmanager
def nested_token(token: CancelToken | None = None) -> Iterator[CancelToken]:
    """Make current a token that is cancelled with the enclosing one, and when the block ends."""
    outer, inner = current_token(), token or CancelToken()
    try:
        with outer.on_cancel(lambda: inner.cancel(outer.reason)), using_token(inner):
            yield inner
    finally:
        inner.cancel(Ended())


POLL_SECONDS = 0.05


@contextmanager
def holding(lock: threading.Lock) -> Iterator[None]:
    """Hold a lock. Cancelling the run ends the wait for it."""
    token = current_token()
    while not lock.acquire(timeout=POLL_SECONDS):
        token.check()
    try:
        token.check()
        yield
    finally:
        lock.release()
