"""Printing whole tables in the user's own process, whose options must be as they were afterwards."""

from __future__ import annotations

import importlib
import re
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from hutch._worker import tables

_IMPORT = re.compile(r"^\s*(?:import|from)\b.*?\b(pandas|polars)\b", re.MULTILINE)

_lock = threading.Lock()
_running_steps = 0
_users_own: dict[str, tables.Options] = {}


@contextmanager
def wide_tables(code: str) -> Iterator[None]:
    """For as long as any step runs. numpy is left alone, since each thread has its own options."""
    global _running_steps
    for library in _IMPORT.findall(code):  # Its options exist only once it is imported.
        with suppress(Exception):  # The code will meet the same error, and can show it.
            importlib.import_module(library)
    with _lock:
        _running_steps += 1
        for library in set(tables.imported()) - {"numpy", *_users_own}:
            _users_own[library] = tables.read_options(library)
            tables.write_options(library, tables.wide_options()[library])
    try:
        yield
    finally:
        with _lock:
            _running_steps -= 1
            while _users_own and not _running_steps:
                tables.write_options(*_users_own.popitem())
