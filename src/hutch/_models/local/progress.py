"""Telling a waiting user what the local model is doing."""

from __future__ import annotations

import contextlib
import shutil
import sys
import time

from hutch._values.text import printable

_LOG_EVERY_SECONDS = 15
_REDRAW_SECONDS = 0.1


class ProgressLine:
    """One line on stderr for each stage: redrawn on a terminal, repeated now and then in a log."""

    def __init__(self, enabled: bool) -> None:
        self._enabled = enabled and sys.stderr is not None
        self._live = self._enabled and sys.stderr.isatty()
        self._stage = self._detail = ""
        self._started = self._shown = 0.0

    def report(self, stage: str, detail: str) -> None:
        if stage != self._stage:
            self.finish()
            self._stage, self._started, self._shown = stage, time.monotonic(), -_LOG_EVERY_SECONDS
        self._detail = detail
        self.tick()

    def tick(self) -> None:
        now = time.monotonic()
        if self._stage and now - self._shown >= (_REDRAW_SECONDS if self._live else _LOG_EVERY_SECONDS):
            self._shown = now
            self._draw()

    def finish(self) -> None:
        if self._stage and self._live:
            self._draw()
            self._write("\n")
        self._stage = ""

    def _draw(self) -> None:
        figures = ", ".join(filter(None, [self._detail, f"{time.monotonic() - self._started:.0f} s"]))
        stage, tail = printable(self._stage), f" ... {figures}"
        if self._live:  # A line that wraps cannot be redrawn.
            room = max(shutil.get_terminal_size().columns - len(tail) - 1, 10)
            self._write(f"\r{stage[:room]}{tail}\x1b[K")
        else:
            self._write(f"{stage}{tail}\n")

    def _write(self, text: str) -> None:
        if self._enabled:
            with contextlib.suppress(OSError, ValueError):
                sys.stderr.write(text)
                sys.stderr.flush()
