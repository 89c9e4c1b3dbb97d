"""Telling the model about the variables and files that come with a task."""

from __future__ import annotations

from collections.abc import Mapping, Sequence, Sized
from pathlib import Path
from typing import Any

from hutch._memory.user_messages import FILES_HEADING
from hutch._tools.names import identifier
from hutch._values.decoding import DecodingError, NotTextError, decode, encoding_of
from hutch._values.plain import is_instance_of
from hutch._values.text import brief, cut_middle

_PREVIEW_CHARS = 1_000
_HEAD_BYTES = 4_096
_HEAD_LINES = 5
_BYTES_SEARCHED = 32 << 20
_METHODS_SHOWN = 30


def with_previews(task: str, variables: Mapping[str, Any], files: Sequence[Path]) -> str:
    sections = [task]
    if variables:
        lines = [
            f"- {_reference(name)} ({_kind(value)}): {preview(value)}" for name, value in variables.items()
        ]
        sections.append("You already have these variables, to use by name:\n" + "\n".join(lines))
    if files:
        sections.append(FILES_HEADING + "\n".join(map(_describe_file, files)))
    return "\n\n".join(sections)


def _reference(name: str) -> str:
    return name if identifier(name) == name else f"globals()[{name!r}]"


def _kind(value: Any) -> str:
    name = type(value).__name__
    if is_instance_of(value, "numpy", "ndarray") or is_instance_of(value, "pandas", "DataFrame"):
        return f"{name}, shape {value.shape}"
    if isinstance(value, Sized) and type(value).__module__ in ("builtins", "collections"):
        return f"{name}, length {len(value)}"
    return name


def preview(value: Any) -> str:
    """A look at a value that stays short, and quick, however large it is."""
    from hutch._executors.containers import is_data_container  # It brings the codec, which is slow to import.

    if is_instance_of(value, "pandas", "DataFrame"):
        columns = ", ".join(f"{name!r}: {dtype}" for name, dtype in value.dtypes.items())
        rows = value.head(3).to_string(max_cols=20, max_colwidth=40)
        return f"columns {cut_middle(columns, _PREVIEW_CHARS)}\n{cut_middle(rows, _PREVIEW_CHARS)}"
    if is_instance_of(value, "PIL.Image", "Image"):
        return f"an image of {value.width}x{value.height} pixels"
    if not is_data_container(value) and all("__repr__" not in vars(cls) for cls in type(value).__mro__[:-1]):
        names = [name for name in dir(value) if not name.startswith("_")]
        return "an object with " + (", ".join(names[:_METHODS_SHOWN]) or "no public members")
    return cut_middle(brief(value, _PREVIEW_CHARS, 20), _PREVIEW_CHARS)


def _describe_file(path: Path) -> str:
    if any(Path(f"{path.resolve()}{suffix}").exists() for suffix in ("-wal", "-journal")):
        return f"- {path.name!r} (an SQLite database)"  # Opening it would drop this process's locks on it.
    facts = f"{path.stat().st_size:,} bytes"
    with path.open("rb") as file:
        try:
            encoding = encoding_of(file, _BYTES_SEARCHED)
        except NotTextError:
            return f"- {path.name!r} ({facts}, binary)"
        except DecodingError as error:
            encoding, choices = "ascii", " or ".join(f"encoding={name!r}" for name in error.candidates)
            facts += (
                f", its encoding cannot be told: try {choices}, check the letters, and say which you used"
            )
        else:
            facts += "" if encoding == "utf-8" else f", open it with encoding={encoding!r}"
        file.seek(0)
        head = decode(file.read(_HEAD_BYTES), encoding, "backslashreplace")
    lines = [cut_middle(line, 300) for line in head.splitlines()[:_HEAD_LINES]]
    return "\n".join([f"- {path.name!r} ({facts}), which begins:", *lines])
