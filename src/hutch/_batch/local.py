"""Running jobs on this machine."""

from __future__ import annotations

import itertools
import queue
import sys
from collections.abc import Callable, Generator, Iterator
from concurrent import futures
from contextlib import suppress
from pathlib import Path
from typing import Protocol

from hutch._batch.meter import Metering
from hutch._batch.results import Result
from hutch._batch.task_runner import BatchJob
from hutch._control.cancel import Cancelled, nested_token
from hutch._control.threads import spawn

_GRACE_SECONDS = 5
_FILES_A_RUN = 16


def allow_open_files(concurrency: int) -> None:
    """Raise the process's soft limit, which is often 1,024, if so many runs may need more."""
    if sys.platform != "win32":
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        wanted = _FILES_A_RUN * concurrency + 256
        if 0 <= soft < wanted:
            with suppress(ValueError, OSError):
                resource.setrlimit(resource.RLIMIT_NOFILE, (wanted if hard < 0 else min(wanted, hard), hard))


class JobPool(Protocol):
    meter: Metering

    def results(
        self, jobs: Iterator[BatchJob], folder: Path
    ) -> Generator[tuple[BatchJob, Result], None, None]:
        """Each job's result, as it comes. A job is taken only when there is room to start it.

        Its files go to `folder / run_id`. Closing the generator stops the runs that are under way.
        """


class LocalPool:
    def __init__(self, solve: Callable[[BatchJob, Path], Result], meter: Metering, concurrency: int) -> None:
        self.meter = meter
        self._solve = solve
        self._concurrency = concurrency

    def results(
        self, jobs: Iterator[BatchJob], folder: Path
    ) -> Generator[tuple[BatchJob, Result], None, None]:
        if self._concurrency == 1:  # On the caller's thread, for tools that need it.
            yield from ((job, self._solve(job, folder / job.run_id)) for job in jobs)
            return
        allow_open_files(self._concurrency)
        running: dict[futures.Future[Result], BatchJob] = {}
        finished: queue.SimpleQueue[futures.Future[Result]] = queue.SimpleQueue()
        with nested_token() as token:
            try:
                while True:
                    for job in itertools.islice(jobs, self._concurrency - len(running)):
                        running[future := spawn(self._solve, job, folder / job.run_id)] = job
                        future.add_done_callback(finished.put)
                    if not running:
                        return
                    future = finished.get()
                    yield running.pop(future), future.result()
            finally:
                token.cancel(Cancelled("The batch was stopped."))
                futures.wait(running, _GRACE_SECONDS)
