"""The one entry point of the export formats."""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from hutch._store.store import RunStore

MEDIA_TYPES = {
    "py": "text/x-python",
    "ipynb": "application/x-ipynb+json",
    "html": "text/html",
    "json": "application/json",
}
"""Each format, which is also its files' suffix."""


def export_run(store: RunStore, run_id: str, format: str, *, tools: str | None = None) -> str:
    """The text of the file, to be saved as UTF-8. `tools` is a file or module with the real tools."""
    if format not in MEDIA_TYPES:
        raise ValueError(f"There is no format {format!r}. Choose from: {', '.join(MEDIA_TYPES)}.")
    if tools is not None and format not in ("py", "ipynb"):
        raise ValueError(f"Only a script or a notebook calls tools, and the format is {format}.")
    from hutch._export import html_format, json_format, script
    from hutch._export.stored_run import StoredRun

    stored = StoredRun.read(store, store.find(run_id))
    if format in ("py", "ipynb"):
        return (script.to_script if format == "py" else script.to_notebook)(stored, tools)
    return html_format.to_html(stored) if format == "html" else json_format.to_json(stored)
