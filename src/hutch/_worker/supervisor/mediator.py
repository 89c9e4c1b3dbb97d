"""Answers the kernel's questions about calls that a seccomp filter cannot judge alone.

A fork or a signal is decided from registers, and may then go ahead. A call that takes a path never goes
ahead, because another thread could rewrite the path: the supervisor performs it, on a file that it holds.
"""

import contextlib
import ctypes
import errno
import fcntl
import os
import select
import struct
import time
from collections.abc import Callable, Iterator
from typing import NamedTuple

from ..confine import seccomp
from ..confine.grants import is_within
from ..confine.syscalls import NUMBERS

_RECEIVE, _SEND, _STILL_WAITING = 0xC0502100, 0xC0182101, 0x80082102
_QUESTION = struct.Struct("=QIIiIQ6Q")
_ANSWER = struct.Struct("=QqiI")
_GO_AHEAD = 1
_NAMES = {number: name for name, number in NUMBERS.items()}

_AT_FDCWD, _AT_SYMLINK_NOFOLLOW = -100, 0x100
_UTIME_NOW, _UTIME_OMIT = (1 << 30) - 1, (1 << 30) - 2
_PATH_MAX = 4096


class _SystemCall(NamedTuple):
    id: int
    pid: int
    name: str
    arguments: list[int]


def _int(register: int) -> int:
    return ctypes.c_int(register).value


class SyscallMediator:
    def __init__(
        self,
        listener: int,
        writable: list[str],
        may_fork: Callable[[], bool | None],
        signal_error: Callable[[int], int],
    ) -> None:
        self.listener: int | None = listener
        self._writable = writable
        self._may_fork = may_fork
        self._signal_error = signal_error
        self._poll = select.poll()
        self._poll.register(listener, select.POLLIN)

    def answer(self) -> bool:
        """Answer one question. False when no process is left to ask any."""
        events = sum(event for _, event in self._poll.poll(0))
        if self.listener is None or not events & select.POLLIN:
            return not events
        question = bytearray(_QUESTION.size)
        with contextlib.suppress(OSError):  # The caller was killed or interrupted meanwhile.
            fcntl.ioctl(self.listener, _RECEIVE, question)
            identity, pid, _, number, _, _, *arguments = _QUESTION.unpack(question)
            verdict = self._decide(_SystemCall(identity, pid, _NAMES[number], arguments))
            if verdict is not None and self.listener is not None:
                fcntl.ioctl(self.listener, _SEND, _ANSWER.pack(identity, 0, -verdict[0], verdict[1]))
        return True

    def close(self) -> None:
        if self.listener is not None:
            os.close(self.listener)
            self.listener = None

    def _decide(self, call: _SystemCall) -> tuple[int, int] | None:
        """An error number and flags; or None, to keep the caller waiting until it is killed."""
        if call.name in seccomp.FORKS:
            return {True: (0, _GO_AHEAD), False: (errno.EPERM, 0), None: None}[self._may_fork()]
        if call.name in seccomp.SIGNALS:
            refusal = self._signal_error(_int(call.arguments[0]))
            return refusal, 0 if refusal else _GO_AHEAD
        try:
            self._change_file(call)
        except OSError as error:
            return error.errno or errno.EPERM, 0
        except (ValueError, OverflowError, struct.error):
            return errno.EINVAL, 0
        return 0, 0

    def _change_file(self, call: _SystemCall) -> None:
        first, second, third, fourth = call.arguments[:4]
        match call.name:
            case "chmod":
                with self._file(call, _AT_FDCWD, first) as file:
                    os.chmod(file, second & 0o777)
            case "fchmod":
                with self._file(call, _int(first), None) as file:
                    os.chmod(file, second & 0o777)
            case "fchmodat":
                with self._file(call, _int(first), second) as file:
                    os.chmod(file, third & 0o777)
            case "truncate":
                with self._file(call, _AT_FDCWD, first) as file:
                    os.truncate(file, second)
            case "utimensat":
                follow = not fourth & _AT_SYMLINK_NOFOLLOW
                with self._file(call, _int(first), second or None, follow) as file:
                    os.utime(file, ns=self._times(call, third, os.stat(file)))

    @contextlib.contextmanager
    def _file(
        self, call: _SystemCall, folder: int, address: int | None, follow: bool = True
    ) -> Iterator[str]:
        """A path that is fixed to the file that the caller means, if the caller may change it."""
        own = f"/proc/{call.pid}"
        path = f"{own}/cwd" if folder == _AT_FDCWD else f"{own}/fd/{folder}"
        if address is not None:
            name = os.fsdecode(self._peek(call, address, _PATH_MAX).partition(b"\0")[0])
            path = os.path.join(path, name.replace("/proc/self/", f"{own}/", 1)) if name else ""
        target = os.open(path, os.O_PATH | (0 if follow or address is None else os.O_NOFOLLOW))
        try:
            held = f"/proc/self/fd/{target}"
            if not is_within(os.readlink(held), self._writable):
                raise PermissionError(errno.EPERM, "outside the sandbox")
            if self.listener is not None:  # Otherwise the process id may be somebody else's by now.
                fcntl.ioctl(self.listener, _STILL_WAITING, struct.pack("=Q", call.id))
            yield held
        finally:
            os.close(target)

    def _peek(self, call: _SystemCall, address: int, size: int) -> bytes:
        with open(f"/proc/{call.pid}/mem", "rb", buffering=0) as memory:
            return os.pread(memory.fileno(), size, address)

    def _times(self, call: _SystemCall, address: int, old: os.stat_result) -> tuple[int, int]:
        now = time.time_ns()
        if not address:
            return now, now

        def resolve(seconds: int, nanoseconds: int, unchanged: int) -> int:
            return {_UTIME_NOW: now, _UTIME_OMIT: unchanged}.get(nanoseconds, seconds * 10**9 + nanoseconds)

        words = struct.unpack("=4q", self._peek(call, address, 32))
        return resolve(words[0], words[1], old.st_atime_ns), resolve(words[2], words[3], old.st_mtime_ns)
