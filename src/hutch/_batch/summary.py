"""What a batch's results add up to."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from hutch._batch.results import Result, read_results
from hutch._batch.statistics import wilson_interval
from hutch._types.messages import TokenUsage


@dataclass
class Summary:
    """Totals over the results of `tasks` tasks, those of earlier commands included.

    `seconds` is the sum of the runs' times, and `cost` is None if a price is unknown. `stopped` says why
    tasks were left undone. `correct`, `accuracy` and `interval` are None unless the results are scored.
    """

    out: Path
    tasks: int
    states: Counter[str] = field(default_factory=Counter)
    steps: int = 0
    token_usage: TokenUsage = field(default_factory=lambda: TokenUsage(0, 0))
    cost: float | None = 0.0
    seconds: float = 0.0
    correct: int | None = None
    match_errors: int = 0
    stopped: str | None = None

    @property
    def finished(self) -> int:
        """How many tasks have a result."""
        return self.states.total()

    @property
    def accuracy(self) -> float | None:
        return None if self.correct is None else self.correct / self.finished

    @property
    def interval(self) -> tuple[float, float] | None:
        """The 95% Wilson interval of the accuracy."""
        return None if self.correct is None else wilson_interval(self.correct, self.finished)

    def results(self) -> Iterator[Result]:
        """The lines of the results file, as dicts."""
        return read_results(self.out)

    def dict(self) -> Result:
        data = {**vars(self), "out": str(self.out), "token_usage": self.token_usage.dict()}
        derived = {"finished": self.finished, "accuracy": self.accuracy, "interval": self.interval}
        return {**data, "states": {**self.states}, **derived}

    def _add(self, result: Result) -> None:
        usage = result["token_usage"]
        self.states[result["state"]] += 1
        self.steps += result["steps"]
        self.token_usage += TokenUsage(usage["input_tokens"], usage["output_tokens"])
        self.cost = None if self.cost is None or result["cost"] is None else self.cost + result["cost"]
        self.seconds += result["seconds"]
        if "correct" in result:
            self.correct = (self.correct or 0) + (result["correct"] is True)
            self.match_errors += "match_error" in result
