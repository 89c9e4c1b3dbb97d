"""Errors as the model reads them: its own lines in full, and little else."""

from __future__ import annotations

import itertools
import os
import textwrap
import traceback
from collections.abc import Mapping
from types import TracebackType

from .display import cut

FILENAME_PREFIX = "<code "
_OUR_FOLDER = os.path.dirname(os.path.dirname(__file__)) + os.sep
_MAX_FRAMES = 12
_MAX_RELATED = 3
_MAX_LINE = 300
_ADVICE: dict[type[BaseException], str] = {
    KeyboardInterrupt: "The code was interrupted.",
    RecursionError: "Check the base case, or use a loop.",
    MemoryError: "The code ran out of memory.",
}


class Tracebacks:
    def __init__(self, sources: Mapping[str, str], current: str) -> None:
        self._sources = sources
        self._current = current

    def format(self, error: BaseException, depth: int = 0) -> str:
        parts = []
        earlier = error.__cause__ or (None if error.__suppress_context__ else error.__context__)
        # What a library caught and replaced on its own is noise.
        if earlier is not None and depth < _MAX_RELATED and self._frames(earlier.__traceback__):
            parts += [self.format(earlier, depth + 1), "That led to:"]
        parts.append(self.at(self._frames(error.__traceback__), _message(error)))
        if isinstance(error, BaseExceptionGroup) and depth < _MAX_RELATED:
            members = error.exceptions[:_MAX_RELATED]
            parts += [textwrap.indent(self.format(member, depth + 1), "  | ") for member in members]
        parts += [advice for kind, advice in _ADVICE.items() if isinstance(error, kind)]
        return "\n".join(parts)

    def at(self, frames: list[str], message: str) -> str:
        return "\n".join(["Traceback (most recent call last):", *frames, message]) if frames else message

    def before_running(self, error: BaseException, line: int | None) -> str:
        """An error that was found in the text of the code."""
        if not isinstance(error, SyntaxError):
            frames = [self._frame(self._current, line, "<module>")] if line else []
            return f"{self.at(frames, _message(error))}\nNone of the code was run."
        lines = []
        if line:
            text = self._line(self._current, line)
            column = max((error.offset or 1) - 1, len(text) - len(text.lstrip()))
            start = max(column - _MAX_LINE // 2, len(text) - len(text.lstrip()))
            lines = [
                f"  line {line}",
                f"    {text[start : start + _MAX_LINE]}",
                f"    {' ' * (column - start)}^",
            ]
        return "\n".join([*lines, f"{type(error).__name__}: {error.msg}", "None of the code was run."])

    def _frames(self, trace: TracebackType | None) -> list[str]:
        """The model's frames, then the library frame that raised. Empty if the model has none."""
        places: list[tuple[str, int, str]] = []
        library, through_us = None, False
        for frame, line in traceback.walk_tb(trace):
            filename, function = frame.f_code.co_filename, frame.f_code.co_name
            if filename.startswith(FILENAME_PREFIX):
                places.append((filename, line or 0, function))
                library, through_us = None, False
            elif filename.startswith(_OUR_FOLDER):
                library, through_us = None, True
            elif not through_us and not filename.startswith("<frozen importlib"):
                library = f"  ... in {frame.f_globals.get('__name__', filename)}.{function}"
        frames = []
        for place, repeats in itertools.groupby(places):
            count = sum(1 for _ in repeats)
            frames.append(
                self._frame(*place) + (f"\n  [repeated {count - 1} more times]" if count > 1 else "")
            )
        if len(frames) > _MAX_FRAMES:
            half = _MAX_FRAMES // 2
            frames[half:-half] = [f"  [{len(frames) - _MAX_FRAMES} more calls]"]
        return [*frames, library] if frames and library else frames

    def _frame(self, filename: str, line: int, function: str) -> str:
        step = "" if filename == self._current else " of an earlier step"
        inside = "" if function == "<module>" else f", in {function}"
        text = self._line(filename, line).strip()
        text = text if len(text) <= _MAX_LINE else text[:_MAX_LINE] + "..."
        return f"  line {line}{step}{inside}" + (f"\n    {text}" if text else "")

    def _line(self, filename: str, number: int) -> str:
        lines = self._sources.get(filename, "").replace("\r\n", "\n").replace("\r", "\n").split("\n")
        return lines[number - 1] if 0 < number <= len(lines) else ""


def _message(error: BaseException) -> str:
    kind = type(error)
    try:
        summary = traceback.TracebackException(kind, error, error.__traceback__, limit=0, compact=True)
        text = "".join(summary.format_exception_only()).rstrip()
    except Exception:
        return kind.__name__
    return cut(text.removeprefix(f"{kind.__module__}."), 20_000)
