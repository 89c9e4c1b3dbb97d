"""Conversations: a memory and its variables, which `reset=False` carries from run to run."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from hutch._control.cancel import current_token
from hutch._executors.base import Sandbox
from hutch._memory.history import History
from hutch._memory.memory import AgentMemory
from hutch._memory.monitor import Monitor
from hutch._run.driver import Driver
from hutch._run.sandboxes import Supply, executor_of

if TYPE_CHECKING:
    from hutch._run.budget import Ledger
    from hutch._run.recovery import Recovery
    from hutch._run.toolbox import Toolbox

_DROPPED_STREAM_SECONDS = 0.5


class Session:
    def __init__(self, monitor: Monitor, supply: Supply | None) -> None:
        self.memory = AgentMemory("")
        self.monitor = monitor
        self.supply = supply
        self.driver: Driver | None = None
        self.is_closing = False
        self._sandbox: Sandbox | None = None
        self._releases: dict[object, Callable[[AgentMemory], object]] = {}
        self._start_afresh()

    def _start_afresh(self) -> None:
        self.history = History()
        self.task: str | None = None
        self.step_number = 0
        self.variables: dict[str, Any] = {}
        """The `additional_args` since the last reset and, for JSON actions, results kept by name."""
        self.files: list[Path] = []
        self.recovery: Recovery | None = None
        """How to bring back a resumed run's variables, until they are first needed."""
        self.hand_ledger: Ledger | None = None
        """The spending of steps that are driven by hand."""
        self.hand_toolbox: Toolbox | None = None
        self.unsent: dict[str, Any] = {}
        """What the run's own tools and callbacks have put in `agent.state` since the last step."""
        self.lost_variables = False
        """Whether the sandbox was released after code had run in it."""
        self._sent: dict[str, Any] = {}

    @property
    def is_busy(self) -> bool:
        return self.driver is not None

    @property
    def sandbox(self) -> Sandbox:
        if self._sandbox is None:
            assert self.supply is not None
            self._sandbox = self.supply.new()
        return self._sandbox

    @property
    def existing_executor(self) -> Any:
        return executor_of(self._sandbox)

    def use_supply(self, supply: Supply) -> None:
        self.close()
        self.supply = supply

    @contextmanager
    def leased(self, *, reset: bool) -> Iterator[None]:
        """Hold the sandbox for one run; with `reset`, first forget the memory and the variables."""
        if self.supply is None:
            if reset:
                self._reset()
            yield
            return
        held = self.sandbox
        if not held._lease.acquire(blocking=False):
            raise RuntimeError(
                "The executor is in use by another run. For overlapping runs, give executor= a function "
                "that makes one."
            )
        try:
            if reset and not held._is_fresh:
                self._sandbox = self.supply.renew(held)
            if self.sandbox is not held:
                held._lease.release()
                (held := self.sandbox)._lease.acquire()
            if reset:
                self._reset()
            held._is_fresh = False
            yield
        finally:
            held._lease.release()

    def state_to_send(self, state: Mapping[str, Any], *, only_changes: bool) -> dict[str, Any]:
        """The entries of `agent.state` that the conversation's own variables do not hide."""
        sent, self._sent = self._sent if only_changes else {}, dict(state)
        return {k: v for k, v in self._sent.items() if k not in self.variables and sent.get(k, sent) is not v}

    def tell_when_over(self, release: Callable[[AgentMemory], object]) -> None:
        """Have a tool that keeps state for this conversation hear of its end."""
        self._releases[release] = release

    def close(self, *, even_if_users: bool = False) -> None:
        """Release the sandbox. The memory stays readable."""
        self._release_tools()
        sandbox, self._sandbox, self._sent = self._sandbox, None, {}
        self.lost_variables |= sandbox is not None and not sandbox._is_fresh
        if sandbox is not None and self.supply is not None and (even_if_users or self.supply.owns(sandbox)):
            sandbox._is_fresh = False
            sandbox.cleanup()

    def _reset(self) -> None:
        self._release_tools()
        self.memory.reset()
        self.monitor.reset()
        self._start_afresh()

    def _release_tools(self) -> None:
        while self._releases:
            self._releases.popitem()[1](self.memory)


class Sessions:
    """An agent's latest conversation. A run that overlaps it gets a new one, which becomes the latest."""

    def __init__(self, monitor: Monitor) -> None:
        self.latest = Session(monitor, None)
        self._lock = threading.Lock()

    @contextmanager
    def claim(self, driver: Driver, *, reset: bool) -> Iterator[Session]:
        if not reset:
            self._let_stopped_run_unwind()
        with self._lock:
            session = self.latest
            if session.is_busy and not reset:
                raise RuntimeError(
                    "This agent is in the middle of a run, so there is no finished conversation to continue. "
                    "Finish it or close its stream first, or use agent.clone() for each conversation."
                )
            if session.is_busy:
                monitor = Monitor(session.monitor.tracked_model, session.monitor.logger)
                session = Session(monitor, session.supply)
            session.driver = driver
        try:
            with session.leased(reset=reset):
                self._make_latest(session)
                yield session
        finally:
            with self._lock:
                session.driver = None
                is_closing, session.is_closing = session.is_closing, False
                is_superseded = session is not self.latest
            if is_superseded or is_closing:
                session.close(even_if_users=is_closing)

    def _let_stopped_run_unwind(self) -> None:
        """It may be waiting for a blocking tool. A stream that was dropped takes a moment to be closed."""
        deadline = time.monotonic() + _DROPPED_STREAM_SECONDS
        while (holder := self.latest.driver) is not None:
            holder.end_if_abandoned()
            if not holder.token.cancelled and time.monotonic() > deadline:
                return
            current_token().sleep(0.005)

    def close(self) -> None:
        """Release the latest conversation's sandbox: now, or when its run ends."""
        if (holder := self.latest.driver) is not None and holder.token.cancelled:
            holder.end_if_abandoned()
        with self._lock:
            session = self.latest
            session.is_closing = is_busy = session.is_busy
        if not is_busy:
            session.close(even_if_users=True)

    def _make_latest(self, session: Session) -> None:
        with self._lock:
            previous, self.latest = self.latest, session
            is_over = previous is not session and not previous.is_busy
        if is_over:
            previous.close()
