"""Whether this machine has room for a model, asked before anything is downloaded."""

from __future__ import annotations

import contextlib
import os
import re
import shutil
from collections import Counter
from pathlib import Path

from hutch._types.errors import ModelError

_WAYS_OUT = (
    'choose a smaller model or a hosted one (such as "openai:MODEL_ID"), '
    "or pass check_resources=False to LocalModel to try anyway"
)


def gigabytes(size: float) -> str:
    return f"{size / 1e9:.1f} GB"


def check_memory(model_id: str, needed: float) -> None:
    available = available_memory()
    if available is not None and available < needed:
        raise ModelError(
            f"{model_id} needs about {gigabytes(needed)} of memory, and {gigabytes(available)} is available. "
            f"Free some, {_WAYS_OUT}."
        )


def check_disk(model_id: str, needs: dict[Path, float]) -> None:
    """`needs` gives the bytes to be written under each folder. Folders on one disk share its room."""
    by_disk: Counter[int] = Counter()
    for folder, size in needs.items():
        existing = next(path for path in (folder, *folder.absolute().parents) if path.exists())
        disk = existing.stat().st_dev
        by_disk[disk] += int(size)
        if by_disk[disk] > (free := shutil.disk_usage(existing).free):
            raise ModelError(
                f"{model_id} needs about {gigabytes(by_disk[disk])} on the disk that holds {folder}, and "
                f"{gigabytes(free)} is free. Free some, move the caches (HF_HOME, HUTCH_CACHE_DIR), "
                f"{_WAYS_OUT}."
            )


def available_memory(root: Path = Path("/")) -> int | None:
    """The bytes that a new process can have, within a container's limit; None if there is no telling."""
    limits = [_number(root / "proc/meminfo", r"MemAvailable:\s*(\d+)", 1024) or _physical_memory()]
    for folder, limit_file, used in (
        ("sys/fs/cgroup", "memory.max", "anon"),
        ("sys/fs/cgroup/memory", "memory.limit_in_bytes", "total_rss"),
    ):
        if limit := _number(root / folder / limit_file, r"(\d+)"):
            limits.append(limit - (_number(root / folder / "memory.stat", rf"(?m)^{used} (\d+)") or 0))
    return min((limit for limit in limits if limit is not None), default=None)


def own_memory(pid: int) -> int:
    """The bytes of a process that the system cannot drop; 0 if there is no telling."""
    return _number(Path(f"/proc/{pid}/status"), r"RssAnon:\s*(\d+)", 1024) or 0


def _number(path: Path, pattern: str, unit: int = 1) -> int | None:
    with contextlib.suppress(OSError):
        if found := re.search(pattern, path.read_text()):
            return int(found[1]) * unit
    return None


def _physical_memory() -> int | None:
    try:
        return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    except (AttributeError, ValueError, OSError):
        return None
