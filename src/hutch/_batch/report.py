"""Scored results, alone or beside others, as figures that the terminal and the page both show."""

from __future__ import annotations

import json
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from hutch._batch.errors import BatchInputError
from hutch._batch.results import Result, read_results
from hutch._batch.statistics import mcnemar_p, paired_interval
from hutch._batch.summary import Summary
from hutch._console.descriptions import counted


@dataclass(frozen=True)
class ReportColumn:
    """`left_out` counts its results for tasks that the other side lacks."""

    name: str
    results: list[Result]
    summary: Summary
    left_out: int


class Report:
    """One results file, or two. Two are cut down to the tasks that they share, in the same order."""

    def __init__(self, paths: Sequence[Path]) -> None:
        files = [load_scored(path) for path in paths]
        shared = [key for key in files[0] if all(key in other for other in files)]
        if not shared:
            raise BatchInputError(
                f"{paths[0]} and {paths[-1]} have no task in common. Evaluate both on one file."
            )
        for key in shared:
            first, last = files[0][key], files[-1][key]
            contents = {one["content_hash"] for one in (first, last) if "content_hash" in one}
            if len(contents) > 1 or shown(first["answer"]) != shown(last["answer"]):
                raise BatchInputError(
                    f"The id {first['id']!r} has another task or answer in {paths[0]} than in {paths[-1]}. "
                    "Evaluate both on the same task file."
                )
        has_own_names = len({path.stem for path in paths}) == len(paths)
        self.sides = []
        for path, results in zip(paths, files, strict=True):
            summary = Summary(path, len(shared))
            for key in shared:
                summary._add(results[key])
            name = path.stem if has_own_names else str(path)
            self.sides.append(
                ReportColumn(name, [results[key] for key in shared], summary, len(results) - len(shared))
            )
        self.tasks = list(zip(*(side.results for side in self.sides), strict=True))

    @property
    def differing(self) -> list[tuple[Result, ...]]:
        return [results for results in self.tasks if results[0]["correct"] != results[-1]["correct"]]

    def comparison(self) -> dict[str, Any]:
        """The second side against the first."""
        counts = Counter((results[0]["correct"], results[-1]["correct"]) for results in self.tasks)
        both, first, second, neither = (counts[a, b] for a in (True, False) for b in (True, False))
        return {
            "both": both,
            "only_first": first,
            "only_second": second,
            "neither": neither,
            "difference": (second - first) / len(self.tasks),
            "interval": paired_interval(both, first, second, neither),
            "p_value": mcnemar_p(first, second),
        }

    def findings(self) -> list[str]:
        """The comparison, in sentences."""
        if len(self.sides) == 1:
            return []
        (first, second), found = self.sides, self.comparison()
        low, high = found["interval"]
        verdict = "unlikely to be chance" if found["p_value"] < 0.05 else "could be chance"
        return [
            f"Correct in both: {found['both']:,}. Only in {first.name}: {found['only_first']:,}. "
            f"Only in {second.name}: {found['only_second']:,}. In neither: {found['neither']:,}.",
            f"{second.name} minus {first.name}: {100 * found['difference']:+.1f} points (95% interval "
            f"{100 * low:+.1f} to {100 * high:+.1f}; McNemar p = {found['p_value']:.2g}, {verdict}).",
            *(
                f"Left out: {counted(side.left_out, 'task')} that only {side.name} has."
                for side in self.sides
                if side.left_out
            ),
        ]


def load_scored(path: Path) -> dict[tuple[str, int], Result]:
    """Results by their task's content and, among equal tasks, by their turn."""
    results, seen = {}, Counter[str]()
    for result in {result["run_id"]: result for result in read_results(path)}.values():
        seen[content := result["task_hash"]] += 1
        results[content, seen[content]] = result
    if not results:
        raise BatchInputError(f"{path} has no results.")
    if not all(
        isinstance(one.get("correct"), bool) and {"task", "answer"} <= one.keys() for one in results.values()
    ):
        raise BatchInputError(f"{path} has results with no score. Make it with `hutch eval`.")
    return results


def shown(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def figures(summary: Summary) -> dict[str, str]:
    """A summary's figures, by their labels."""
    count, usage = summary.finished, summary.token_usage
    states = ", ".join(f"{number:,} {state}" for state, number in summary.states.most_common() if number)
    found = {"Tasks": f"{count:,}" if count == summary.tasks else f"{count:,} of {summary.tasks:,}"}
    if not count:
        return found
    if summary.accuracy is not None and summary.interval is not None:
        found["Accuracy"] = f"{summary.accuracy:.1%} ({summary.correct:,} correct)"
        found["95% interval"] = "{:.1%} to {:.1%}".format(*summary.interval)
    return found | {
        "States": states,
        "Steps": f"{summary.steps:,} ({summary.steps / count:.1f} a task)",
        "Tokens in": f"{usage.input_tokens:,} ({usage.input_tokens / count:,.0f} a task)",
        "Tokens out": f"{usage.output_tokens:,} ({usage.output_tokens / count:,.0f} a task)",
        "Cost": "unknown" if summary.cost is None else f"${summary.cost:,.4f}",
        "Time in runs": f"{summary.seconds:,.1f} s ({summary.seconds / count:,.1f} a task)",
    }
