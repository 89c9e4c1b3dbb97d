"""`hutch doctor`: what this machine enforces, found by starting real sandboxes."""

from __future__ import annotations

import json
import platform
import sys
from typing import Any

from hutch._code.executors.local import LocalPythonExecutor
from hutch._executors.options import Isolation
from hutch._executors.worker_session import WAYS_OUT
from hutch._types.errors import SandboxError
from hutch._values.text import printable


def doctor(as_json: bool) -> int:
    """Print the findings. The status is 0 if the default executor can confine code here."""
    report = _examine()
    print(json.dumps(report, indent=2) if as_json else printable("\n".join(_describe(report))))
    return 0 if report["enforced"] else 1


def _examine() -> dict[str, Any]:
    candidates: list[Isolation] = ["seatbelt"] if sys.platform == "darwin" else ["landlock", "bubblewrap"]
    mechanisms = {name: _try(name) for name in candidates}
    working = [each["enforced"] for each in mechanisms.values() if each["works"]]
    return {
        "system": f"{platform.system()} {platform.release()} {platform.machine()}",
        "python": platform.python_version(),
        "isolation": working[0]["isolation"] if working else None,
        "enforced": working[0] if working else None,
        "mechanisms": mechanisms,
    }


def _try(isolation: Isolation) -> dict[str, Any]:
    try:
        with LocalPythonExecutor(isolation=isolation) as sandbox:
            sandbox("pass")
            return {"works": True, "enforced": dict(sandbox.enforced)}
    except SandboxError as error:
        lines = str(error).removesuffix(WAYS_OUT).splitlines()
        return {"works": False, "problem": " ".join(lines[1:] or lines).removeprefix(f"{isolation}: ")}


def _describe(report: dict[str, Any]) -> list[str]:
    lines = [f"{report['system']}, Python {report['python']}", ""]
    for name, found in report["mechanisms"].items():
        verdict = "passes the self-test" if found["works"] else f"unavailable: {found['problem']}"
        lines.append(f"{name:<12}{verdict}")
    if report["enforced"] is None:
        return [*lines, "", WAYS_OUT]
    rows = [f"  {subject:<11}{text}" for subject, text in _guarantees(report["enforced"]).items()]
    return [*lines, "", f"By default, code runs under {report['isolation']}:", *rows]


def _guarantees(enforced: dict[str, Any]) -> dict[str, str]:
    mechanism = enforced["isolation"].capitalize()
    files = f"Landlock ABI {enforced['landlock_abi']}" if enforced["landlock_abi"] else mechanism
    calls = "seccomp allow-list" if enforced["seccomp"] else mechanism
    forks = (
        "forking is refused" if enforced["mediated"] else f"stopped past {enforced['max_processes']} forks"
    )
    rows = {
        "files": f"only Python, system libraries and the workspace ({files})",
        "network": f"no sockets ({calls})",
        "programs": f"none can start; {forks} ({calls})",
        "limits": "{timeout_seconds:g} s a step, {memory_mb:g} MB of memory, {disk_mb:g} MB of disk, "
        "{output_mb:g} MB of output".format(**enforced),
    }
    if enforced["seccomp"]:
        rows["privileges"] = "no capabilities, and no way to gain any"
        if not enforced["mediated"]:
            rows["note"] = "seccomp cannot ask a supervisor here, so chmod and utime do nothing"
    return rows
