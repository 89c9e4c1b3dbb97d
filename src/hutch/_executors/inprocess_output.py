"""Capturing what one step prints, in a process where other threads print too."""

from __future__ import annotations

import sys
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

Sink = Callable[[str], object]

current_sink: ContextVar[Sink | None] = ContextVar("hutch_sink", default=None)
"""Where this thread's output goes, if not to the real stream."""


class _RoutedStream:
    """Stands in for a standard stream. It passes on whatever is not written by a step's code."""

    def __init__(self, stream: Any) -> None:
        self._stream = stream

    def write(self, text: str) -> int:
        sink = current_sink.get()
        if sink is None:
            return len(text) if self._stream is None else self._stream.write(text)
        if not isinstance(text, str):
            raise TypeError(f"write() argument must be str, not {type(text).__name__}")
        sink(text)
        return len(text)

    def writelines(self, lines: Iterable[str]) -> None:
        for line in lines:
            self.write(line)

    def flush(self) -> None:
        if current_sink.get() is None and self._stream is not None:
            self._stream.flush()

    def isatty(self) -> bool:
        return current_sink.get() is None and self._stream is not None and self._stream.isatty()

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)


_lock = threading.Lock()
_running_steps = 0
# In 3.11, `print` holds no reference to sys.stdout, so freeing one that another thread is using can crash.
_recent_routers: deque[_RoutedStream] = deque(maxlen=16)


@contextmanager
def routed_streams() -> Iterator[None]:
    """Have `sys.stdout` and `sys.stderr` honour `current_sink`, for as long as any step runs."""
    global _running_steps
    with _lock:
        _running_steps += 1
        sys.stdout, sys.stderr = _router_for(sys.stdout), _router_for(sys.stderr)
    try:
        yield
    finally:
        with _lock:
            _running_steps -= 1
            if not _running_steps:
                sys.stdout, sys.stderr = _unrouted(sys.stdout), _unrouted(sys.stderr)


def is_routed(stream: object) -> bool:
    return isinstance(stream, _RoutedStream)


def _router_for(stream: Any) -> Any:
    if is_routed(stream):
        return stream
    router = next((each for each in _recent_routers if each._stream is stream), None)
    if router is None:
        _recent_routers.append(router := _RoutedStream(stream))
    return router


def _unrouted(stream: Any) -> Any:
    return stream._stream if is_routed(stream) else stream
