"""Data that is piped to a command which has its task already."""

from __future__ import annotations

import glob
import os
import select
import shutil
import stat
import sys
from contextlib import suppress
from pathlib import Path

from hutch._cli.streams import say

_PATIENCE_SECONDS = 2


def save_piped(folder: Path, *, must_wait: bool) -> Path | None:
    """Copy standard input to a file in `folder`. None if it is a terminal, empty or idle."""
    if not (must_wait or _has_input()):
        return None
    # The name is new each time, since a workspace may be used again.
    path = folder / f"stdin-{os.urandom(3).hex()}"
    with path.open("wb") as file:
        shutil.copyfileobj(sys.stdin.buffer, file)
    return path if path.stat().st_size else None


def came_too_late() -> bool:
    """Whether an idle pipe has since been written to."""
    return _is_pipe() and _is_ready(0) and bool(os.read(0, 1))


def _has_input() -> bool:
    if stat.S_ISREG(os.fstat(0).st_mode):
        # In `while read task; do hutch run "$task"; done < tasks`, the rest is the loop's.
        if os.lseek(0, 0, os.SEEK_CUR):
            say("hutch: Standard input is left to whatever has begun to read it. --file - reads the rest.")
            return False
        return True
    if not _is_pipe():
        return False
    if _is_ready(_PATIENCE_SECONDS):
        return True
    if _has_producer():
        say("hutch: Waiting for standard input. To run without it, add < /dev/null.")
        return True
    say("hutch: Standard input is idle, so the run begins without it. --file - waits for it.")
    return False


def _is_pipe() -> bool:
    mode = os.fstat(0).st_mode
    return stat.S_ISFIFO(mode) or stat.S_ISSOCK(mode)


def _is_ready(seconds: float) -> bool:
    return os.name != "posix" or bool(select.select([0], [], [], seconds)[0])


def _has_producer() -> bool:
    """Whether the pipe is the output of a command in this pipeline, and not one that a parent left open."""
    for output in glob.iglob("/proc/[0-9]*/fd/1"):
        with suppress(OSError):
            is_ours = os.getpgid(int(output.split("/")[2])) == os.getpgrp()
            if is_ours and os.path.samestat(os.stat(output), os.fstat(0)):
                return output != f"/proc/{os.getpid()}/fd/1"
    return False
