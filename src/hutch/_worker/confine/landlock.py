"""Landlock: which files a process, and all that it starts, may open."""

import functools
import os
import stat
import struct
import sys

from ..spec import SandboxSpec
from .grants import DEVICES, system_paths, writable
from .libc import syscall

_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446  # The same on every architecture.
_ASK_VERSION = _PATH_BENEATH = 1

_EXECUTE, _WRITE_FILE, _READ_FILE, _READ_DIR = 1, 2, 4, 8
_MAKE_CHAR, _MAKE_SOCKET, _MAKE_BLOCK = 1 << 6, 1 << 9, 1 << 11
_REFER, _TRUNCATE, _IOCTL_DEVICE = 1 << 13, 1 << 14, 1 << 15
_FILE_RIGHTS = _EXECUTE | _WRITE_FILE | _READ_FILE | _TRUNCATE
_READING = _READ_DIR | _READ_FILE | _EXECUTE
_NEVER = _MAKE_CHAR | _MAKE_SOCKET | _MAKE_BLOCK | _IOCTL_DEVICE
_TCP_BIND_AND_CONNECT = 3
_SCOPE_SOCKETS_AND_SIGNALS = 3

TRUNCATE_ABI = 3
SIGNALS_ABI = 6


@functools.cache
def kernel_abi() -> int:
    """The newest version of Landlock that this kernel offers; 0 for none."""
    if sys.platform != "linux":
        return 0
    try:
        return syscall(_CREATE_RULESET, 0, 0, _ASK_VERSION)
    except OSError:
        return 0


def _known_rights(abi: int) -> int:
    additions = ((2, _REFER), (TRUNCATE_ABI, _TRUNCATE), (5, _IOCTL_DEVICE))
    return _REFER - 1 + sum(right for since, right in additions if abi >= since)


def _usable_rights(abi: int, allow_subprocess: bool) -> int:
    return _known_rights(abi) & ~_NEVER & ~(0 if allow_subprocess else _EXECUTE)


@functools.cache
def common_ruleset(abi: int, allow_network: bool, allow_subprocess: bool) -> int:
    """The rules that do not depend on the sandbox. A spare worker builds them while it waits."""
    network = _TCP_BIND_AND_CONNECT if abi >= 4 and not allow_network else 0
    scopes = _SCOPE_SOCKETS_AND_SIGNALS if abi >= SIGNALS_ABI else 0
    ruleset = syscall(_CREATE_RULESET, struct.pack("=QQQ", _known_rights(abi), network, scopes), 24, 0)
    usable = _usable_rights(abi, allow_subprocess)
    for path in system_paths(allow_network, allow_subprocess):
        _allow(ruleset, path, usable & _READING)
    for path in DEVICES:
        _allow(ruleset, path, usable & (_READ_FILE | _WRITE_FILE | _TRUNCATE))
    return ruleset


def restrict(spec: SandboxSpec, abi: int) -> None:
    """Confine the calling thread for good, using no feature newer than `abi`."""
    ruleset = common_ruleset(abi, spec["allow_network"], spec["allow_subprocess"])
    usable = _usable_rights(abi, spec["allow_subprocess"])
    for paths, rights in ((spec["listed"], _READ_DIR), (spec["read"], _READING), (writable(spec), usable)):
        for path in paths:
            _allow(ruleset, path, rights & usable)
    syscall(_RESTRICT_SELF, ruleset, 0)


def _allow(ruleset: int, path: str, rights: int) -> None:
    try:
        target = os.open(path, os.O_PATH)
    except (FileNotFoundError, PermissionError):
        return  # Gone since it was granted, or out of this user's reach anyway.
    try:
        if not stat.S_ISDIR(os.fstat(target).st_mode):
            rights &= _FILE_RIGHTS
        syscall(_ADD_RULE, ruleset, _PATH_BENEATH, struct.pack("=Qi", rights, target), 0)
    finally:
        os.close(target)
