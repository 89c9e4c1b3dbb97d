"""The results file: one JSON object a line. This is a stored format, described in `docs/batch.md`."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from hutch._batch.errors import BatchInputError
from hutch._batch.formats import WRITERS
from hutch._values.decoding import decode

FORMAT = 2

Result = dict[str, Any]

_FIELDS: dict[str, Any] = {
    "id": str | int | float,
    "output": object,
    "state": str,
    "steps": int,
    "token_usage": dict,
    "cost": float | int | None,
    "seconds": float | int,
    "task_hash": str,
    "batch": str,
    "run_id": str,
}
_OPENING = b'{"id": '
BATCH_ID = re.compile(r"[0-9a-f]{8}")


def has_answer(result: Result) -> bool:
    return result["state"] in ("success", "max_steps_error")


def spent(result: Result) -> tuple[int, float]:
    usage = result["token_usage"]
    return usage["input_tokens"] + usage["output_tokens"], result["cost"] or 0.0


def beside(path: Path, kind: str) -> Path:
    return path.with_name(f".{path.name}.{kind}")


def lines_path(path: Path) -> Path:
    """Where the JSON lines of a results file are. Format 1 put them in the file, whatever its name."""
    if path.suffix.lower() not in WRITERS:
        return path
    with path.open("rb") as file:
        if file.read(len(_OPENING)) == _OPENING:
            return path
    if not (lines := beside(path.resolve(), "jsonl")).exists():
        raise BatchInputError(
            f"{path} is not a hutch results file, or {lines.name} is no longer beside it. Name another file."
        )
    return lines


def read_results(path: Path) -> Iterator[Result]:
    """Every whole line. If a run has several, the last one counts."""
    try:
        file = lines_path(path).open("rb")
    except OSError as error:
        raise BatchInputError(f"The results file {path} cannot be read: {error.strerror}.") from None
    with file:
        for number, line in enumerate(file, 1):
            if line.strip() and ((result := _loads(line)) is not None or not _is_torn(line)):
                yield _checked(result, f"{file.name}, line {number}")


def _loads(line: bytes) -> Any:
    try:
        return json.loads(decode(line, "utf-8"))
    except (ValueError, RecursionError):
        return None


def _is_torn(line: bytes) -> bool:
    """A kill leaves the start of a line, and a power cut may leave zeros."""
    return not line.endswith(b"\n") and _OPENING.startswith(line.rstrip(b"\0")[: len(_OPENING)])


def _checked(result: Any, place: str) -> Result:
    version = result.get("format") if isinstance(result, dict) else None
    if isinstance(version, int) and version > FORMAT:
        raise BatchInputError(f"{place} has format {version}, from a newer hutch. Upgrade to read it.")
    is_whole = (
        version in range(1, FORMAT + 1)
        and isinstance(result.get("agent", {}), dict)
        and all(name in result and isinstance(result[name], kind) for name, kind in _FIELDS.items())
        and all(isinstance(result["token_usage"].get(f"{way}_tokens"), int) for way in ("input", "output"))
        and BATCH_ID.fullmatch(result["batch"])
    )
    if not is_whole:
        raise BatchInputError(f"{place} is not a hutch result. Remove that line, or name another file.")
    return dict(result)


def line_of(result: Result) -> str:
    """Lone surrogates, and characters that some readers take for a line end, are written as escapes."""
    text = json.dumps({"id": result["id"], **result}, ensure_ascii=False, allow_nan=False)
    text = re.sub("[\x7f-\x9f\u2028\u2029\ud800-\udfff]", lambda found: f"\\u{ord(found[0]):04x}", text)
    return f"{text}\n"
