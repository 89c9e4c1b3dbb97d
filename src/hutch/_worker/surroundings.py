"""What the code shares with the user's program. The host describes it, and the worker adopts it."""

from __future__ import annotations

import functools
import os
import time
from typing import TypedDict

from . import tables

_SYSTEM_ZONE = "/etc/localtime"
_ZONE_FOLDER = "/usr/share/zoneinfo"
_MAX_ZONE_BYTES = 1 << 20


class Surroundings(TypedDict):
    question: int
    """How many questions have begun."""
    zone: tuple[str, bytes] | None
    """The time zone's name, and its file if it has one. None if the user set the code's `TZ`."""
    tables: dict[str, tables.Options]


def describe(question: int, *, with_zone: bool) -> Surroundings:
    return Surroundings(question=question, zone=_zone() if with_zone else None, tables=tables.wide_options())


def _zone() -> tuple[str, bytes] | None:
    if not hasattr(time, "tzset"):  # Windows has no such files, so only the present offset is known.
        hours, seconds = divmod(abs(offset := time.localtime().tm_gmtoff), 3600)
        return f"LOCAL{'-' if offset > 0 else '+'}{hours}:{seconds // 60:02}", b""
    name = os.environ.get("TZ", _SYSTEM_ZONE).removeprefix(":") or "UTC0"
    path = os.path.join(os.environ.get("TZDIR") or _ZONE_FOLDER, name)
    try:
        status = os.stat(path)
        return _read_zone(path, status.st_ino, status.st_mtime_ns)
    except OSError:  # A rule, such as "EST5EDT,M3.2.0,M11.1.0", or a name that is unknown here.
        return name, b""


@functools.lru_cache(maxsize=8)
def _read_zone(path: str, *version: int) -> tuple[str, bytes]:
    with open(path, "rb") as file:
        content = file.read(_MAX_ZONE_BYTES)
    name = (path if "/zoneinfo/" in path else os.path.realpath(path)).partition("/zoneinfo/")[2]
    return name, content if content.startswith(b"TZif") else b""


_adopted = Surroundings(question=0, zone=None, tables=dict(tables.LEAST))


def adopt(new: Surroundings, scratch: str) -> bool:
    """Apply what has changed, so that the code's own settings stay. Says whether a question has begun."""
    global _adopted
    old, _adopted = _adopted, new
    if new["zone"] and new["zone"] != old["zone"]:
        _set_zone(*new["zone"], scratch)
    for library in tables.imported():
        if new["tables"][library] != old["tables"][library]:
            widen_tables(library)
    return new["question"] != old["question"]


def widen_tables(library: str) -> None:
    tables.write_options(library, _adopted["tables"][library])


def _set_zone(name: str, content: bytes, scratch: str) -> None:
    """By name if this machine has the same zone, since libraries that read `TZ` want a name."""
    try:
        is_known = not content or _read_zone(os.path.join(_ZONE_FOLDER, name))[1] == content
    except OSError:
        is_known = False
    if not is_known:
        name = os.path.join(scratch, f"{hash(content):x}", "zoneinfo", name or "localtime")
        os.makedirs(os.path.dirname(name), exist_ok=True)
        with open(name, "wb") as file:
            file.write(content)
    os.environ["TZ"] = name
    time.tzset()
