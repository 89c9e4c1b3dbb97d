"""A report as one HTML page that loads nothing and runs nothing. The plots are inline SVG."""

from __future__ import annotations

import math
import os
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from importlib import resources
from pathlib import Path
from typing import Any

from hutch._batch.errors import BatchInputError
from hutch._batch.report import Report, figures, shown
from hutch._batch.results import Result, has_answer
from hutch._values.text import cut_middle, printable

_LONGEST_CELL = 600
_MOST_BINS = 12
_MEASURES: dict[str, Callable[[Result], float]] = {
    "Steps": lambda result: result["steps"],
    "Tokens": lambda result: result["token_usage"]["input_tokens"] + result["token_usage"]["output_tokens"],
    "Seconds": lambda result: result["seconds"],
}


@dataclass(frozen=True)
class Histogram:
    """Bin `i` of each side's `counts` holds the values from `starts[i]` up to the next start."""

    title: str
    starts: list[float]
    counts: list[list[int]]

    @property
    def tallest(self) -> int:
        return max(map(max, self.counts))


def histogram(title: str, sides: list[list[float]]) -> Histogram:
    low, high = min(map(min, sides)), max(map(max, sides))
    least = 1 if all(isinstance(value, int) for values in sides for value in values) else 0.001
    rough = max((high - low) / (_MOST_BINS - 1), least)
    unit = 10 ** math.floor(math.log10(rough))
    width = next(unit * factor for factor in (1, 2, 5, 10) if unit * factor >= rough)
    first, last = int(low / width), int(high / width)
    counts = [[0] * (last - first + 1) for _ in sides]
    for values, bins in zip(sides, counts, strict=True):
        for value in values:
            bins[int(value / width) - first] += 1
    return Histogram(title, [number * width for number in range(first, last + 1)], counts)


def check_page_path(page: Path, inputs: Iterable[Any]) -> None:
    """Refuse, before the work is done, a page that could not be written or would replace an input."""
    paths = [os.path.expanduser(one) for one in inputs if isinstance(one, str | os.PathLike)]
    if os.path.realpath(page) in map(os.path.realpath, paths):
        raise BatchInputError(f"The page would replace {page}. Give it a name of its own.")
    if page.suffix.lower() not in (".html", ".htm"):
        raise BatchInputError(f"The page is HTML, so end the name {page} in .html.")
    nearest = next(place for place in page.absolute().parents if place.exists())
    if page.is_dir() or not nearest.is_dir() or not os.access(nearest, os.W_OK):
        raise BatchInputError(f"The page {page} cannot be written. Name a file in a folder of yours.")


def write_page(report: Report, path: Path) -> None:
    import jinja2

    environment = jinja2.Environment(
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=lambda value: printable(value) if type(value) is str else value,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["cell"] = lambda value: cut_middle(shown(value), _LONGEST_CELL)
    environment.tests["answered"] = has_answer
    template = resources.files(__package__).joinpath("page.html").read_text(encoding="utf-8")
    page = environment.from_string(template).render(
        report=report,
        columns=[figures(side.summary) for side in report.sides],
        histograms=[
            histogram(title, [list(map(measure, side.results)) for side in report.sides])
            for title, measure in _MEASURES.items()
        ],
    )
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(page, encoding="utf-8")
