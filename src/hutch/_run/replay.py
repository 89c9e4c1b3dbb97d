"""Matching the tool calls of code that runs again against those that it made the first time."""

from __future__ import annotations

import threading
import time
from collections import Counter
from typing import Any

from hutch._control.cancel import current_token
from hutch._executors.stored import to_stored
from hutch._prompts.notices import call_text
from hutch._run.log import LoggedCall, StepLog

_PATIENCE_SECONDS = 2.0


class ReplayError(RuntimeError):
    """Raised in the model's code, in place of a call that a resumed run cannot safely make."""


class Replay:
    """One step's recorded calls.

    A call that is not on record is new only if every recorded one has come again. Otherwise the code has
    taken another path, as it may with random or time-based arguments, and what looks new may be a repeat.
    """

    def __init__(self, step: StepLog, *, allows_new: bool) -> None:
        self.allows_new = allows_new
        self.diverged = False
        self.unknown: list[LoggedCall] = []
        self.is_doubtful = False
        """Whether the code uses a variable that the resume could not vouch for."""
        self.refused: list[str] = []
        self._lock = threading.Lock()
        self._left: dict[tuple[str, bytes], list[LoggedCall]] = {}
        self._last_match = time.monotonic()
        self._refused_before = Counter(step.outcome._refused if step.outcome and not allows_new else ())
        for logged in step.calls.values():
            self._left.setdefault(_key(logged.call.name, logged.call.arguments), []).append(logged)

    @property
    def unmatched(self) -> list[LoggedCall]:
        with self._lock:
            return [logged for same in self._left.values() for logged in same]

    def match(
        self, name: str, arguments: dict[str, Any], *, repeatable: bool, harmless: bool
    ) -> LoggedCall | None:
        """The record of this call, or None if it is new and may be made."""
        key, text = _key(name, arguments), call_text(name, arguments)
        with self._lock:
            if same := self._left.get(key):
                logged, self._last_match = same.pop(0), time.monotonic()
                if (
                    is_unknown := logged.started
                    and not logged.finished
                    and not (repeatable and self.allows_new)
                ):
                    self.unknown.append(logged)
                if not same:
                    del self._left[key]
                if is_unknown:
                    raise ReplayError(f"The outcome of {text} is unknown.")
                return logged
            if was_refused := self._refused_before[text] > 0:
                self._refused_before[text] -= 1
        if self.allows_new:
            self._wait_for_recorded_calls(harmless)
        if was_refused or (self.allows_new and not self.diverged and self._is_too_risky(harmless)):
            self.refused.append(text)
            raise ReplayError(f"{text} was not made: the run was interrupted, so check first.")
        if self.diverged or self._left or not self.allows_new:
            self.diverged = True
            raise ReplayError(f"{text} was not made: this step ran differently before.")
        return None

    def _is_too_risky(self, harmless: bool) -> bool:
        """A new call may be a retry or a fallback, by a model that had not heard of the interruption."""
        return bool(self.unknown or self.is_doubtful) and not harmless

    def _wait_for_recorded_calls(self, harmless: bool) -> None:
        """Threads come in any order, so give them a moment, unless the new call is refused anyway."""
        began = time.monotonic()
        while self._left and not self.diverged and not self._is_too_risky(harmless):
            if time.monotonic() - max(began, self._last_match) > _PATIENCE_SECONDS:
                return
            current_token().sleep(0.005)


def _key(name: str, arguments: dict[str, Any]) -> tuple[str, bytes]:
    return name, to_stored(arguments, sort_keys=True)
