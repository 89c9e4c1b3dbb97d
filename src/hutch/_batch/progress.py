"""Showing a batch on standard error: a bar in a terminal, and an occasional line in a log."""

from __future__ import annotations

import time
from typing import Self

from hutch._batch.results import Result, has_answer
from hutch._console.descriptions import one_line
from hutch._console.safe_console import make_console

_FAILURES_SHOWN = 20
_SECONDS_BETWEEN_LINES = 30


class Progress:
    def __init__(self, *, bar: bool, failures: bool) -> None:
        from rich import progress

        self._console = make_console("stderr")
        self._shows_count, self._shows_failures = bar, failures
        self._bar = progress.Progress(
            progress.BarColumn(),
            progress.MofNCompleteColumn(),
            progress.TextColumn("{task.description}"),
            progress.TimeElapsedColumn(),
            progress.TimeRemainingColumn(),
            console=self._console,
            refresh_per_second=4,
            redirect_stdout=False,
        )
        self._is_live = bar and self._console.is_terminal and not self._console.is_dumb_terminal
        self._task = self._bar.add_task("", total=None)
        self._done = self._total = self._failed = 0
        self._last_line = time.monotonic()

    def __enter__(self) -> Self:
        if self._is_live:
            self._bar.start()
        return self

    def __exit__(self, *exc_info: object) -> None:
        if self._is_live:
            self._bar.stop()

    def begin(self, done: int, total: int) -> None:
        self._done, self._total = done, total
        self._bar.update(self._task, completed=done, total=total)
        if done and self._shows_count:
            self._print(f"{done:,} of {total:,} tasks have an answer already.")

    def advance(self, result: Result) -> None:
        self._done += 1
        if not has_answer(result):
            self._failed += 1
            if self._failed <= _FAILURES_SHOWN:
                reason = one_line(result["error"] or result["state"], 400)
                self.warn(f"Task {one_line(str(result['id']), 60)}: {reason}")
            elif self._failed == _FAILURES_SHOWN + 1:
                self.warn("Further failures are only in the results file.")
        failed = f"{self._failed:,} with no answer" if self._failed else ""
        if self._is_live:
            self._bar.update(self._task, advance=1, description=failed)
        elif self._shows_count and (
            self._done == self._total or time.monotonic() > self._last_line + _SECONDS_BETWEEN_LINES
        ):
            self._last_line = time.monotonic()
            self._print(", ".join(filter(None, [f"{self._done:,}/{self._total:,} tasks", failed])))

    def warn(self, text: str) -> None:
        if self._shows_failures:
            self._print(text)

    def _print(self, text: str) -> None:
        self._console.print(text, markup=False, emoji=False, soft_wrap=True)
