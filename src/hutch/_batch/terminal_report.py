"""Summaries and reports as plain text."""

from __future__ import annotations

from collections.abc import Sequence

from hutch._batch.report import Report, figures, shown
from hutch._batch.results import Result, has_answer
from hutch._batch.summary import Summary
from hutch._console.descriptions import one_line
from hutch._values.text import printable

_TASKS_LISTED = 50


def summary_text(summary: Summary) -> str:
    return _aligned(list(figures(summary).items()))


def report_text(report: Report) -> str:
    names = [one_line(side.name, 60) for side in report.sides]
    columns = [figures(side.summary) for side in report.sides]
    table = [["", *names], *([label, *(column[label] for column in columns)] for label in columns[0])]
    parts = [_aligned(table), printable("\n".join(report.findings()))]
    if differing := report.differing:
        rows = [
            [one_line(shown(pair[0]["id"]), 40), one_line(shown(pair[0]["answer"]), 24), *map(_outcome, pair)]
            for pair in differing[:_TASKS_LISTED]
        ]
        parts.append(_aligned([["Task", "Answer", *names], *rows]))
    if len(differing) > _TASKS_LISTED:
        parts.append(f"{len(differing) - _TASKS_LISTED:,} more tasks differ. --html shows them all.")
    return "\n\n".join(filter(None, parts))


def _outcome(result: Result) -> str:
    text = shown(result["output"]) if has_answer(result) else f"({result['state']})"
    return f"{'right' if result['correct'] else 'WRONG'} {one_line(text, 30)}"


def _aligned(rows: Sequence[Sequence[str]]) -> str:
    from rich.cells import cell_len, set_cell_size

    widths = [max(map(cell_len, column)) for column in zip(*rows, strict=True)]
    return printable("\n".join("   ".join(map(set_cell_size, row, widths)).rstrip() for row in rows))
