"""The rows of a task file, whatever its format."""

from __future__ import annotations

import json
import os
import shutil
import sys
import tempfile
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

from hutch._batch.errors import BatchInputError
from hutch._batch.tables import LINES_SEARCHED, Header, find_header, table_rows
from hutch._batch.text import TextFile
from hutch._values.extras import require

_JSON_SUFFIXES = (".jsonl", ".ndjson", ".json")
_TABLE_SUFFIXES = (".csv", ".tsv", ".tab")
_PACKED = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0", b"\x1f\x8b")


@dataclass(frozen=True)
class Row:
    """`content` is a task's text, or its columns. `place` says where it is, as in "line 7"."""

    source: str
    place: str
    content: Any
    delimiter: str | None = None

    def problem(self, text: str) -> BatchInputError:
        return BatchInputError(f"{self.source}, {self.place}: {text}")


def file_rows(path: Path, task_columns: Collection[str], encoding: str | None) -> Iterator[Row]:
    name = "Standard input" if str(path) == "-" else str(path)
    with _seekable(path) as file:
        head = file.read(4)
        if head.startswith(_PACKED):
            raise BatchInputError(f"{name} is a workbook or an archive. Save the tasks as CSV or JSONL.")
        if head != b"PAR1":
            yield from _text_rows(TextFile(file, name, encoding), path.suffix.lower(), task_columns)
        elif encoding is not None:
            raise BatchInputError(f"{name} is a Parquet file, so an encoding cannot apply.")
        else:
            yield from _parquet_rows(file, name)


@contextmanager
def _seekable(path: Path) -> Iterator[BinaryIO]:
    try:
        file = open(os.dup(sys.stdin.fileno()) if str(path) == "-" else path, "rb")  # noqa: SIM115
    except OSError as error:
        raise BatchInputError(f"The task file {path} cannot be read: {error.strerror}.") from None
    with file:
        if file.seekable():
            yield file
            return
        with tempfile.TemporaryFile() as copy:
            shutil.copyfileobj(file, copy)
            copy.seek(0)
            yield copy


def _text_rows(text: TextFile, suffix: str, task_columns: Collection[str]) -> Iterator[Row]:
    first_line, first = next(_filled_lines(text), (0, ""))
    if not first:
        return
    if suffix in _JSON_SUFFIXES or first.startswith(('{"', '{ "')):
        for line, source in _filled_lines(text):
            yield Row(text.name, f"line {line}", _parse(text, line, source))
        return
    header = find_header(text, task_columns)
    if header is not None and (suffix in _TABLE_SUFFIXES or _is_plainly_a_header(header, first_line)):
        for line, cells in table_rows(text, header):
            yield Row(text.name, f"line {line}", cells, header.delimiter)
    elif suffix in _TABLE_SUFFIXES:
        raise text.problem(
            first_line,
            f"neither this nor any of the first {LINES_SEARCHED} lines has a heading "
            f"{' or '.join(map(repr, task_columns))}. This one is {first[:80]!r}. Name the column with "
            "--task-column or, for one task a line, end the file's name in .txt.",
        )
    else:
        for line, task in _filled_lines(text):
            yield Row(text.name, f"line {line}", task)


def _is_plainly_a_header(header: Header, first_line: int) -> bool:
    """In a file that may be plain lines, a sentence with commas must not pass for one."""
    signs = (header.has_rows, header.line == first_line, "id" in header.names)
    return header.delimiter == "\t" or (sum(signs) >= 2 and all(name.count("_") < 3 for name in header.names))


def _filled_lines(text: TextFile) -> Iterator[tuple[int, str]]:
    return ((number, line.strip()) for number, line in enumerate(text.lines(), 1) if line.strip())


def _parse(text: TextFile, line: int, source: str) -> Any:
    if source.startswith("["):
        raise text.problem(line, "this is a JSON list. Write one JSON object on each line.")
    try:
        return json.loads(source, object_pairs_hook=_without_repeats)
    except json.JSONDecodeError as error:
        reason = f"this is not JSON ({error.msg}, column {error.colno}). Write one whole object on each line."
    except RecursionError:
        reason = "this is nested too deeply."
    except ValueError as error:
        reason = str(error)
    raise text.problem(line, reason)


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for key, value in pairs:
        if key in found:
            raise ValueError(f"the key {key!r} is there twice. Remove one.")
        found[key] = value
    return found


def _parquet_rows(file: BinaryIO, name: str) -> Iterator[Row]:
    parquet = require("pyarrow.parquet", extra="parquet", feature="A Parquet task file")
    try:
        batches = parquet.ParquetFile(file).iter_batches(256, use_threads=False)
        for number, content in enumerate((row for batch in batches for row in batch.to_pylist()), 1):
            yield Row(name, f"row {number}", content)
    except (ValueError, OSError) as error:
        raise BatchInputError(f"{name} is a damaged Parquet file: {error}") from None
