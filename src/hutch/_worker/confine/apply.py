"""Confines the calling process, which must have a single thread."""

import os
import resource
import struct
import sys
from typing import Any

from ..control_channel import ControlChannel
from ..spec import SandboxSpec
from . import landlock, seccomp
from .grants import grants_for
from .libc import syscall
from .selftest import Canary, breaches
from .syscalls import MACHINE, NUMBERS

_OPEN_FILES = 1024
_FOR_CHECKPOINTS = 8
_CAPABILITY_VERSION = 0x20080522


class ConfinementError(Exception):
    """This mechanism does not hold here."""


def mechanisms(isolation: str) -> list[str]:
    """What to try, in order."""
    if isolation != "auto":
        return [isolation]
    return ["seatbelt"] if sys.platform == "darwin" else ["landlock", "bubblewrap"]


def policy_for(spec: SandboxSpec, mechanism: str) -> seccomp.SeccompPolicy:
    abi = landlock.kernel_abi() if mechanism == "landlock" else 0
    if spec["max_landlock_abi"] is not None:
        abi = min(abi, spec["max_landlock_abi"])
    mediated = spec["mediate"] and seccomp.can_mediate()
    return seccomp.SeccompPolicy(spec["allow_network"], spec["allow_subprocess"], abi, mediated)


def preparation(spec: SandboxSpec, mechanism: str) -> seccomp.SeccompPolicy | None:
    """What a spare worker can take on ahead of time. It then suits only sandboxes with the same."""
    if mechanism != "landlock" or not NUMBERS or not landlock.kernel_abi():
        return None
    policy = policy_for(spec, mechanism)
    return policy if policy.landlock_abi else None


def prepare(policy: seccomp.SeccompPolicy) -> None:
    landlock.common_ruleset(policy.landlock_abi, policy.allow_network, policy.allow_subprocess)
    seccomp.install(policy)


def _lower(limit: int, value: int, reserve: int = 0) -> None:
    hard = resource.getrlimit(limit)[1]
    value = value if hard == resource.RLIM_INFINITY else min(value, hard)
    resource.setrlimit(limit, (value - reserve, value))


def _set_limits(spec: SandboxSpec) -> None:
    _lower(resource.RLIMIT_CORE, 0)
    _lower(resource.RLIMIT_NOFILE, _OPEN_FILES, reserve=_FOR_CHECKPOINTS)
    if spec["disk"] is not None:
        # One byte over, so that the supervisor sees a full file as a breach and ends the step.
        _lower(resource.RLIMIT_FSIZE, spec["disk"] + 1)


def _confine_linux(spec: SandboxSpec, mechanism: str, line: ControlChannel) -> dict[str, Any]:
    if not NUMBERS or sys.maxsize < 2**32:
        raise ConfinementError(f"the seccomp filter covers 64-bit x86 and Arm, not {MACHINE}")
    policy = policy_for(spec, mechanism)
    if mechanism == "landlock":
        if not policy.landlock_abi:
            raise ConfinementError("this kernel has no Landlock (it came with Linux 5.13), or has it off")
        prepare(policy)
    listener = seccomp.install(policy)
    if listener is not None:
        line.send({"op": "listener"}, listener)
        os.close(listener)  # Whoever holds it answers the kernel's questions.
    if mechanism == "landlock":
        landlock.restrict(spec, policy.landlock_abi)
    syscall(NUMBERS["capset"], struct.pack("=Ii", _CAPABILITY_VERSION, 0), bytes(24))
    return {"landlock_abi": policy.landlock_abi or None, "seccomp": True, "mediated": listener is not None}


def confine(spec: SandboxSpec, mechanism: str, canary: Canary, line: ControlChannel) -> dict[str, Any]:
    """Apply `mechanism`, prove it, and say what is enforced."""
    _set_limits(spec)
    enforced = {"isolation": mechanism, "landlock_abi": None, "seccomp": False, "mediated": False}
    if mechanism == "none":
        return {**enforced, "self_test": False}
    if mechanism != "seatbelt":
        enforced |= _confine_linux(spec, mechanism, line)
    if found := breaches(spec, grants_for(spec), canary, hidden=mechanism == "bubblewrap"):
        raise ConfinementError(f"the self-test could still {', '.join(found)}")
    return {**enforced, "self_test": True}
