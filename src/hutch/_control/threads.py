"""Work off the calling thread: a pool for blocking calls, and an event loop for coroutines."""

from __future__ import annotations

import contextvars
import os
import queue
import sys
import threading
from collections.abc import Awaitable, Callable
from concurrent.futures import Future
from typing import TYPE_CHECKING, Any, TypeVar

from hutch._control.cancel import CancelToken, current_token, using_token

if TYPE_CHECKING:
    import asyncio

T = TypeVar("T")

_IDLE_SECONDS = 10


class _ThreadPool:
    """Daemon threads, made on demand.

    `ThreadPoolExecutor` will not do: its fixed size deadlocks nested agents, and it joins at exit, so
    one abandoned call would keep the process alive.
    """

    def __init__(self) -> None:
        self._jobs: queue.SimpleQueue[Callable[[], None]] = queue.SimpleQueue()
        self._idle = threading.Semaphore(0)

    def submit(self, job: Callable[[], None]) -> None:
        if not self._idle.acquire(blocking=False):
            threading.Thread(target=self._serve, name="hutch", daemon=True).start()
        self._jobs.put(job)

    def _serve(self) -> None:
        while True:
            try:
                self._jobs.get(timeout=_IDLE_SECONDS)()
            except queue.Empty:
                if self._idle.acquire(blocking=False):
                    return
            else:
                self._idle.release()


_pool = _ThreadPool()
_loops: dict[str, asyncio.AbstractEventLoop] = {}
_loops_lock = threading.Lock()

caller_loop: contextvars.ContextVar[asyncio.AbstractEventLoop | None] = contextvars.ContextVar(
    "hutch_caller_loop", default=None
)
"""The loop that awaits the current run. The user's coroutines belong there, with their connections."""

_blocked_loops: contextvars.ContextVar[tuple[object, ...]] = contextvars.ContextVar(
    "hutch_blocked", default=()
)


def _forget_threads() -> None:
    global _pool, _loops, _loops_lock
    _pool, _loops, _loops_lock = _ThreadPool(), {}, threading.Lock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_threads)


def spawn(function: Callable[..., T], *args: Any) -> Future[T]:
    """Call `function` on a pool thread, with a copy of this thread's context variables."""
    future: Future[T] = Future()
    future.set_running_or_notify_cancel()
    context = contextvars.copy_context()

    def job() -> None:
        try:
            future.set_result(context.run(function, *args))
        except BaseException as error:
            future.set_exception(error)

    _pool.submit(job)
    return future


def wait(future: Future[T], timeout: float | None = None) -> T:
    """The future's result. Cancelling the run, or the timeout, cancels it or else abandons it."""
    token = current_token()
    woken = threading.Event()
    future.add_done_callback(lambda _: woken.set())
    try:
        with token.on_cancel(woken.set):
            woken.wait(timeout)
        if future.done():
            return future.result()
        token.check()
        raise TimeoutError(f"no result within {timeout} seconds")
    finally:
        future.cancel()


def _background_loop(name: str) -> asyncio.AbstractEventLoop:
    """A long-lived loop, so that a client bound to it keeps working from call to call."""
    import asyncio

    with _loops_lock:
        if name not in _loops:
            _loops[name] = asyncio.new_event_loop()
            threading.Thread(target=_loops[name].run_forever, name=name, daemon=True).start()
        return _loops[name]


def shared_loop() -> asyncio.AbstractEventLoop:
    """For hutch's own clients. Users' coroutines, which may block, never run on it."""
    return _background_loop("hutch-loop")


def note_blocked_loop() -> None:
    """Blocking work is starting on this thread. If a loop runs here, that work must not wait for it."""
    if (loop := _running_loop()) is not None:
        _blocked_loops.set((*_blocked_loops.get(), loop))


def _running_loop() -> object | None:
    # Another thread may be halfway through importing asyncio.
    loop: object | None = getattr(sys.modules.get("asyncio"), "_get_running_loop", lambda: None)()
    return loop


def schedule(awaitable: Awaitable[T], loop: asyncio.AbstractEventLoop) -> Future[T]:
    import asyncio

    async def coroutine() -> T:
        return await awaitable

    return asyncio.run_coroutine_threadsafe(coroutine(), loop)


def resolve(value: T | Awaitable[T]) -> T:
    """A user's `value`, or what it gives when awaited: on the caller's loop in an async run."""
    if not isinstance(value, Awaitable):
        return value
    blocked = {*_blocked_loops.get(), _running_loop()}
    loop, depth = caller_loop.get(), 0
    while loop is None or loop in blocked or loop.is_closed():
        loop, depth = _background_loop(f"hutch-users-{depth}"), depth + 1
    # The coroutine is stopped by cancelling its task. Tasks that it starts must not inherit the run's token.
    with using_token(CancelToken()):
        future: Future[T] = schedule(value, loop)
    return wait(future)
