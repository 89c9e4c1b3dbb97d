"""Keeping the memory of a long batch flat."""

from __future__ import annotations

import ctypes
import itertools
import sys

_RUNS_BETWEEN_TRIMS = 100

_runs = itertools.count(1)


def trim_now_and_then() -> None:
    """Call once a run. glibc keeps the free gaps in its threads' heaps until it is asked for them."""
    if next(_runs) % _RUNS_BETWEEN_TRIMS or sys.platform != "linux":
        return
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):  # musl has none.
        trim(0)
