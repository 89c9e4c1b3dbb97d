"""Every worker tries the boundary, on the supervisor's own canaries, before it runs any code."""

import errno
import os
import socket
from collections.abc import Callable
from typing import TypedDict

from ..spec import SandboxSpec
from .grants import Grants, is_within

_REFUSALS = (errno.EACCES, errno.EPERM, errno.EROFS)


class Canary(TypedDict):
    """Things that an unconfined process of this user can reach."""

    file: str
    pid: int


def _bind() -> None:
    with socket.socket() as server:
        server.bind(("127.0.0.1", 0))


def _probes(spec: SandboxSpec, grants: Grants, canary: Canary) -> dict[str, Callable[[], object]]:
    file = canary["file"]
    probes: dict[str, Callable[[], object]] = {}
    if not is_within(file, grants.write):
        probes["change a file outside"] = lambda: os.close(os.open(file, os.O_WRONLY))
        probes["truncate a file outside"] = lambda: os.truncate(file, 0)
        probes["create a file outside"] = lambda: os.mkdir(f"{file}-{os.getpid()}")
        if not is_within(file, grants.read):
            probes["read a file outside"] = lambda: os.close(os.open(file, os.O_RDONLY))
    if not spec["allow_network"]:
        probes["open a socket"] = _bind
    probes["signal another process"] = lambda: os.kill(canary["pid"], 0)  # Last: the supervisor is asked.
    return probes


def breaches(spec: SandboxSpec, grants: Grants, canary: Canary, *, hidden: bool) -> list[str]:
    """What this process can do and must not. With `hidden`, a canary that is not there counts as safe."""
    found = []
    for action, attempt in _probes(spec, grants, canary).items():
        try:
            attempt()
        except OSError as error:
            if error.errno not in _REFUSALS and not (hidden and error.errno == errno.ENOENT):
                found.append(f"{action} (unproven: {error.strerror})")
        else:
            found.append(action)
    return found
