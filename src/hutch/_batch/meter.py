"""The limits that all of a batch's runs share."""

from __future__ import annotations

import threading
from dataclasses import dataclass
from typing import Protocol

from hutch._control.rate_limit import RateLimiter
from hutch._run.budget import Budget


@dataclass(frozen=True)
class BatchLimits:
    requests_per_minute: float | None = None
    budget: Budget | None = None


class Metering(Protocol):
    def reserve(self) -> float:
        """Take the next turn to call the model, and return the seconds until it comes."""

    def charge(self, tokens: int, cost: float) -> None: ...

    def refusal(self) -> str | None:
        """Why no more model calls may start, if none may."""


class Meter:
    def __init__(self, limits: BatchLimits) -> None:
        self._per_second = (limits.requests_per_minute or 0) / 60
        self._limiter = RateLimiter()
        self._budget = limits.budget or Budget()
        self._lock = threading.Lock()
        self._tokens, self._cost = 0, 0.0

    def reserve(self) -> float:
        return self._limiter.reserve(self._per_second)

    def charge(self, tokens: int, cost: float) -> None:
        with self._lock:
            self._tokens += tokens
            self._cost += cost

    def refusal(self) -> str | None:
        budget = self._budget
        if budget.tokens is not None and self._tokens >= budget.tokens:
            return f"The batch reached its budget of {budget.tokens:,} tokens."
        if budget.cost is not None and self._cost >= budget.cost:
            return f"The batch reached its budget of ${budget.cost:g}."
        return None
