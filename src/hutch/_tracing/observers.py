"""Process-wide readers of every run's events."""

from collections.abc import Callable

from hutch.events import Event

Listener = Callable[[Event], object]
"""Gets a run's events and its sub-agents', in order, each on the thread where it happened."""

observers: list[Callable[[], Listener]] = []
"""Each is called once for every top-level run, to make that run's listener."""
