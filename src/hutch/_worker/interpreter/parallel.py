"""`parallel`, as the model's code calls it."""

from __future__ import annotations

import contextvars
import functools
import threading
from collections import deque
from collections.abc import Callable, Iterable
from typing import Any

from .stopping import StopStep, current_stopper

MAX_WIDTH = 32
_POLL_SECONDS = 0.1
_MAX_THREADS = 128
# Shared by nested calls. One that finds none left works through its items itself, so none can deadlock.
_spare_threads = threading.Semaphore(_MAX_THREADS)


def parallel(fn: Callable[[Any], Any], items: Iterable[Any]) -> list[Any]:
    """parallel(fn, items) is [fn(item) for item in items], with up to 32 calls running at once.

    After a failure no further call starts, and the error of the earliest failed item is raised.
    """
    if not callable(fn):
        raise TypeError(
            f"parallel(fn, items) takes a function first, not a {type(fn).__name__}. "
            "For example: parallel(lambda item: tool(item, limit=3), items)"
        )
    waiting = deque(enumerate(items))
    results: list[Any] = [None] * len(waiting)
    errors: dict[int, BaseException] = {}

    def work() -> None:
        while not errors:
            try:
                index, item = waiting.popleft()
            except IndexError:
                return
            try:
                results[index] = fn(item)
            except BaseException as error:
                errors[index] = error

    stopper = current_stopper.get()
    threads: list[threading.Thread] = []
    try:
        while waiting and len(threads) < min(MAX_WIDTH, len(results)):
            thread = (
                stopper.shielded(_start, functools.partial(stopper.run_stoppable, work))
                if stopper
                else _start(work)
            )
            if thread is None:
                break
            threads.append(thread)
        if not threads:
            work()
        for thread in threads:
            while thread.is_alive():  # A wait with no end could not be interrupted.
                thread.join(_POLL_SECONDS)
    finally:
        waiting.clear()
    if errors:
        raise errors[min(errors)]
    if stopper and stopper.halted:
        raise StopStep
    return results


def _start(work: Callable[[], None]) -> threading.Thread | None:
    if not _spare_threads.acquire(blocking=False):
        return None
    context = contextvars.copy_context()

    def run() -> None:
        try:
            context.run(work)
        except StopStep:
            pass
        finally:
            _spare_threads.release()

    thread = threading.Thread(target=run, name="parallel", daemon=True)
    try:
        thread.start()
    except RuntimeError:  # The system has no more threads to give.
        _spare_threads.release()
        return None
    return thread
