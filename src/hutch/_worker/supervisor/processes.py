"""Finding, measuring and signalling the processes of one process group."""

import contextlib
import functools
import os
import sys
import time
from collections.abc import Iterable
from typing import NamedTuple

HAS_PROC = sys.platform == "linux" and os.path.exists("/proc/self/status")
_SCAN_SECONDS = 0.04
_LISTING_SECONDS = 0.2


class Usage(NamedTuple):
    memory: int
    """Resident bytes that no file backs."""
    threads: int


def group_of(pid: int) -> int | None:
    try:
        return os.getpgid(pid)
    except (OSError, OverflowError):
        return None


def send(pid: int, signal_number: int) -> bool:
    """Signal a process, or with a negative number a group. Says whether there was one."""
    try:
        os.kill(pid, signal_number)
    except (ProcessLookupError, PermissionError):
        return False
    return True


def members(group: int, *, recent: bool = False) -> set[int]:
    """With `recent`, the answer may be a moment old."""
    if HAS_PROC:
        moment = int(time.monotonic() / _SCAN_SECONDS) if recent else -time.monotonic()
        candidates: Iterable[int] = _scan(moment).get(group, ())
    else:
        candidates = _listing.rows(recent)
    return {pid for pid in candidates if group_of(pid) == group}


@functools.lru_cache(maxsize=1)
def _scan(moment: float) -> dict[int | None, list[int]]:
    """All processes by group. One scan serves every sandbox that asks in the same moment."""
    groups: dict[int | None, list[int]] = {}
    for pid in map(int, filter(str.isdigit, os.listdir("/proc"))):
        groups.setdefault(group_of(pid), []).append(pid)
    return groups


def cpu_seconds(pid: int) -> float:
    if not HAS_PROC:
        return _listing.rows(recent=True).get(pid, (0, 0.0))[1]
    try:
        return time.clock_gettime(~pid << 3 | 2)  # What clock_getcpuclockid returns.
    except OSError:
        return 0.0


def usage(pid: int) -> Usage:
    if not HAS_PROC:
        return Usage(_listing.rows(recent=True).get(pid, (0, 0.0))[0], 1)
    status = read_file(f"/proc/{pid}/status")
    if b"\nRssAnon:" not in status:  # Its first thread has ended, but others may run on.
        with contextlib.suppress(OSError, IndexError):
            status = read_file(f"/proc/{pid}/task/{os.listdir(f'/proc/{pid}/task')[-1]}/status")
    kilobytes = sum(field(status, name) for name in (b"RssAnon", b"RssShmem", b"VmSwap"))
    return Usage(1024 * (kilobytes or field(status, b"VmRSS")), field(status, b"Threads"))


def memory_share(pid: int) -> int:
    """Like `Usage.memory`, with each page divided among the processes that share it. Slow."""
    rollup = read_file(f"/proc/{pid}/smaps_rollup")
    return 1024 * (field(rollup, b"Pss_Anon") + field(rollup, b"Pss_Shmem")) or usage(pid).memory


def read_file(path: str) -> bytes:
    try:
        with open(path, "rb", buffering=0) as file:
            return file.readall()
    except OSError:
        return b""


def field(text: bytes, name: bytes) -> int:
    rest = text.partition(b"\n" + name + b":")[2]
    return int(rest.split(None, 1)[0]) if rest else 0


class PsListing:
    """Each process's resident bytes and CPU seconds according to `ps`, where there is no /proc."""

    def __init__(self) -> None:
        self._rows: dict[int, tuple[int, float]] = {}
        self._expires = 0.0

    def rows(self, recent: bool) -> dict[int, tuple[int, float]]:
        if not recent or time.monotonic() > self._expires:
            import subprocess

            command = ["/bin/ps", "-A", "-o", "pid=", "-o", "rss=", "-o", "time="]
            lines = subprocess.run(command, capture_output=True, text=True).stdout.splitlines()
            rows = map(str.split, lines)
            self._rows = {int(pid): (1024 * int(rss), _seconds(cpu)) for pid, rss, cpu in rows}
            self._expires = time.monotonic() + _LISTING_SECONDS
        return self._rows


def _seconds(clock: str) -> float:
    """From `[[days-]hours:]minutes:seconds`."""
    parts = reversed(clock.replace("-", ":").split(":"))
    return sum(float(part) * unit for part, unit in zip(parts, (1, 60, 3600, 86400), strict=False))


_listing = PsListing()
