"""The parts that cannot be seen whole from outside: the filter on both architectures, framing, meters."""

import ctypes
import ctypes.util
import errno
import os
import socket
import struct
import subprocess
import sys

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from support.needs import missing, need_program

from hutch._executors.output_buffer import OutputBuffer
from hutch._values.text import cut_middle
from hutch._worker import frames, scalar_frames
from hutch._worker.confine import bpf, seccomp, syscalls, wrappers
from hutch._worker.control_channel import ControlChannel
from hutch._worker.supervisor import processes
from hutch._worker.values import DamagedFrame

QUICK = settings(derandomize=True, deadline=None, max_examples=100)
POLICIES = [seccomp.SeccompPolicy(False, False, 1, False), seccomp.SeccompPolicy(True, True, 6, True)]


@pytest.mark.parametrize("machine", syscalls.AUDIT_ARCH)
def test_numbers_agree_with_libseccomp(machine):
    library = ctypes.CDLL(ctypes.util.find_library("seccomp") or missing("libseccomp is not installed"))
    arch = library.seccomp_arch_resolve_name(machine.encode())
    assert arch & 0xFFFFFFFF == syscalls.AUDIT_ARCH[machine]
    names = {*syscalls.numbers("x86_64"), *seccomp.rules(POLICIES[0])}
    theirs = {name: library.seccomp_syscall_resolve_name_arch(arch, name.encode()) for name in names}
    assert -1 not in theirs.values()  # A misspelt name. Lower numbers are calls that the machine lacks.
    assert syscalls.numbers(machine) == {name: number for name, number in theirs.items() if number >= 0}


def run_filter(program, arch, number, arguments):
    data = struct.pack("<IIQ6Q", number, arch, 0, *arguments)
    code, at, register = list(bpf.INSTRUCTION.iter_unpack(program)), 0, 0
    while True:
        operation, if_true, if_false, constant = code[at]
        at += 1
        if operation == 0x06:
            return constant
        if operation == 0x20:
            register = struct.unpack_from("<I", data, constant)[0]
        elif operation == 0x54:
            register &= constant
        else:
            at += if_true if {0x15: register == constant, 0x35: register >= constant}[operation] else if_false


@QUICK
@given(
    st.lists(
        st.sampled_from([0, 1, 2, 3, 8, 0o1000, 0o4100, 0x5401, 0x10000, 2**28, 2**32]),
        min_size=6,
        max_size=6,
    )
)
@pytest.mark.parametrize("machine", syscalls.AUDIT_ARCH)
def test_the_program_does_what_the_rules_say(machine, arguments):
    policy, arch = POLICIES[sum(arguments) % 2], syscalls.AUDIT_ARCH[machine]
    program, rules = seccomp.program(policy, machine), seccomp.rules(policy)
    names = {number: name for name, number in syscalls.numbers(machine).items()}
    conditional = [number for number, name in names.items() if isinstance(rules.get(name), bpf.When)]
    for number in conditional if any(arguments) else [*range(600), 0x40000000, 2**32 - 1]:
        rule = rules.get(names.get(number), bpf.fail(errno.ENOSYS))
        while isinstance(rule, bpf.When):
            rule = rule.then if arguments[rule.argument] & rule.mask in rule.is_one_of else rule.otherwise
        assert run_filter(program, arch, number, arguments) == rule
    assert run_filter(program, 0x40000003, 0, arguments) == bpf.KILL  # 32-bit x86.


@pytest.mark.parametrize("policy", POLICIES)
def test_dangerous_calls_are_never_allowed(policy):
    names = """io_uring_setup ptrace process_vm_readv process_vm_writev shmget msgget semget mq_open keyctl
    add_key bpf unshare setns mount clone3 openat2 fchmodat2 open_by_handle_at userfaultfd perf_event_open
    pidfd_getfd rt_sigqueueinfo timer_create inotify_init1 setsid seccomp"""
    rules = seccomp.rules(policy)
    assert {rules.get(name, bpf.fail(errno.EPERM)) for name in names.split()} == {bpf.fail(errno.EPERM)}


@QUICK
@given(st.lists(st.binary(max_size=40), max_size=6), st.integers(1, 50))
def test_frames_survive_any_split(payloads, step):
    data = b"".join(b"".join(frames.pack(1, n, [payload])) for n, payload in enumerate(payloads))
    reader, got = frames.FrameReader(), []
    near, far = socket.socketpair()
    with near, far:
        near.setblocking(False)
        for at in range(0, len(data), step):
            far.sendall(data[at : at + step])
            with pytest.raises(BlockingIOError):
                while True:
                    got += reader.read(near)
    assert [(n, bytes(payload)) for _, n, payload in got] == list(enumerate(payloads))


@QUICK
@given(st.none() | st.booleans() | st.integers() | st.floats() | st.text(st.characters()))
@example("\ud83d\ude00\0")
@example(-0.0)
def test_the_short_cut_changes_no_scalar(value):
    if buffers := scalar_frames.encode(value, (value,)):
        assert repr(scalar_frames.decode(buffers[0])) == repr(value)
    else:
        assert abs(value) >= 2**64


@pytest.mark.parametrize("data", [b"", b"{", b"[" * 4000, b"\xff", b"1" * 5000], ids=len)
def test_the_short_cut_refuses_damage(data):
    with pytest.raises(DamagedFrame):
        scalar_frames.decode(scalar_frames.MARK + data)


@pytest.mark.parametrize(
    "data", [b"nonsense\n", b"7\n", b"[" * 3000 + b"\n", b"x" * 5000, b"\xff\n"], ids=len
)
def test_damage_on_a_line_is_a_hang_up(data):
    near, far = socket.socketpair()
    with near, far:
        far.sendall(data)
        assert ControlChannel(near, max_bytes=4096).wait() == []


@QUICK
@given(st.text(st.characters(codec="utf-8")), st.integers(1, 30), st.integers(1, 9))
def test_output_in_pieces_is_cut_like_the_whole(text, limit, step):
    printed, data = OutputBuffer(limit), text.encode()
    for at in range(0, len(data), step):
        printed.add(data[at : at + step])
    assert printed.text == cut_middle(text, limit)


def test_the_meters_for_systems_without_proc(monkeypatch):
    need_program("/bin/ps")
    monkeypatch.setattr(processes, "HAS_PROC", False)
    assert os.getpid() in processes.members(os.getpgrp())
    assert processes.usage(os.getpid()).memory > 10 << 20
    assert processes.cpu_seconds(os.getpid()) == pytest.approx(sum(os.times()[:2]), abs=2)


def test_the_seatbelt_profile_denies_by_default_and_holds_no_path():
    odd = '/work/") (allow default) ("'
    spec = {"workspace": odd, "scratch": "/scratch", "read": [], "write": [], "listed": []}
    _, _, profile, *rest = wrappers.seatbelt_command(
        "sandbox-exec", spec | {"allow_network": False, "allow_subprocess": False}
    )
    assert profile.startswith("(version 1)\n(deny default)\n")
    assert "allow default" not in profile and "network" not in profile
    assert profile.count("(") == profile.count(")") and profile.count("(param ") == len(rest) // 2
    assert any(word.endswith(f"={odd}") for word in rest)


AS_UNDER_GVISOR = """
import errno, os
from hutch._worker.confine import bpf, libc, seccomp, syscalls

no_flags = {syscalls.NUMBERS["seccomp"]: bpf.When(1, (0, 1), bpf.ALLOW, bpf.fail(errno.EINVAL))}
libc.prctl(libc.PR_SET_NO_NEW_PRIVS, 1)
seccomp._load(bpf.assemble(syscalls.AUDIT_ARCH[syscalls.MACHINE], no_flags, default=bpf.ALLOW), 0)
assert seccomp.install(seccomp.SeccompPolicy(False, False, 0, True)) is None
os.setsid()
"""


@pytest.mark.skipif(sys.platform != "linux", reason="seccomp is Linux's")
def test_the_filter_loads_where_seccomp_takes_no_flags():
    done = subprocess.run([sys.executable, "-c", AS_UNDER_GVISOR], capture_output=True, text=True)
    assert "line 9" in done.stderr
    assert "PermissionError" in done.stderr
