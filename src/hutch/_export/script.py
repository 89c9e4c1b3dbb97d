"""A run as a Python script, or as a notebook."""

from __future__ import annotations

import base64
import json
import re
from collections.abc import Iterator
from typing import Any

from hutch._export.script_cells import ScriptBuilder, ScriptCell
from hutch._export.step_source import comment
from hutch._export.stored_run import StoredRun
from hutch._memory.transcript import StepRecord
from hutch._values.pictures import as_png
from hutch._values.text import printable

_WARNING = "A model wrote this code. Read it first: it runs in the current folder, with no sandbox."
_MARKDOWN = re.compile(r"[&<>\[\]!*_`#$\\|~:@=]")


def to_script(stored: StoredRun, tools: str | None = None) -> str:
    how = f"It calls the real tools in {tools}." if tools else "Tools give their recorded results."
    # The first two lines are fixed, since a comment there could name the file's encoding.
    parts = [comment(f"{_WARNING}\n\nRun {stored.info.id}. {how}\n--tools FILE.py chooses real tools.")]
    for cell in ScriptBuilder(stored, tools, argv=True).cells():
        prose = comment(cell.prose).replace("\n# %%", "\n#  %%") if cell.prose else ""
        parts.append("\n".join(filter(None, [f"# %% {cell.title}", prose, cell.source])))
    return "\n\n".join(parts) + "\n"


def to_notebook(stored: StoredRun, tools: str | None = None) -> str:
    how = (
        "Set `tools` in the first cell to a file or module with the real tools, or None for recorded results."
    )
    cells = [_markdown(f"# Run {_as_text(stored.info.id)}\n\n{_WARNING} {how}")]
    for cell in ScriptBuilder(stored, tools, argv=False).cells():
        cells.append(_markdown(f"## {cell.title}\n\n{_as_text(cell.prose)}".strip()))
        if cell.source:
            cells.append(_code(cell))
    notebook = {
        "nbformat": 4,
        "nbformat_minor": 5,
        "metadata": {
            "kernelspec": {"name": "python3", "display_name": "Python 3", "language": "python"},
            "language_info": {"name": "python"},
        },
        "cells": [{"id": f"cell-{place}", **cell} for place, cell in enumerate(cells)],
    }
    return json.dumps(notebook, indent=1) + "\n"


def _as_text(text: str) -> str:
    """Markdown that shows `text` and does nothing: no tag, link, image or formula."""
    return _MARKDOWN.sub(lambda match: f"&#{ord(match[0])};", printable(text)).replace("\n", "  \n")


def _markdown(source: str) -> dict[str, Any]:
    return {"cell_type": "markdown", "metadata": {}, "source": source}


def _code(cell: ScriptCell) -> dict[str, Any]:
    return {
        "cell_type": "code",
        "metadata": {"jupyter": {"source_hidden": True}} if cell.title == "Setup" else {},
        "execution_count": None,
        "source": cell.source,
        "outputs": list(_outputs(cell.step)) if cell.step else [],
    }


def _outputs(step: StepRecord) -> Iterator[dict[str, Any]]:
    """What the step showed in the run."""
    for name, text in (("stdout", step.logs), ("stderr", step.error)):
        if text:
            yield {"output_type": "stream", "name": name, "text": printable(text)}
    shown = [{"image/png": base64.b64encode(png).decode()} for png in filter(None, map(as_png, step.images))]
    if step.outcome is not None and step.outcome.display:
        shown.append({"text/plain": printable(step.outcome.display)})
    for data in shown:
        yield {"output_type": "display_data", "metadata": {}, "data": data}
