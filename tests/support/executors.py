"""The executors that must pass the conformance suite. A new one joins by adding a line to `FACTORIES`."""

import time
from dataclasses import replace

import psutil

from hutch import CodeAgent, LocalPythonExecutor
from hutch.testing import ScriptedModel
from support import remote
from support.needs import need_program


def local(imports=None, *, landlock_abi=None, mediate=True, **options):
    """`landlock_abi` and `mediate` stand in for older kernels."""
    if options.get("isolation") == "bubblewrap":
        need_program("bwrap")
    executor = LocalPythonExecutor(imports, **options)
    executor._access = replace(executor._access, max_landlock_abi=landlock_abi, mediate=mediate)
    return executor


def in_process(imports):
    return CodeAgent(
        [], ScriptedModel([]), additional_authorized_imports=imports, executor_type="inprocess"
    ).python_executor


FACTORIES = {
    "local": local,
    "bubblewrap": lambda imports, **options: local(imports, isolation="bubblewrap", **options),
    **remote.FACTORIES,
}


def eventually(condition, seconds=20):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "it never came true"
        time.sleep(0.02)


def is_running(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def group_members(group):
    from hutch._worker.supervisor.processes import members

    return set(filter(is_running, members(group)))
