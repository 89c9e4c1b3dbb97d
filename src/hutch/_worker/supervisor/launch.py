"""Starts workers, each in a process group of its own."""

import contextlib
import fcntl
import gc
import os
import signal
import socket
import sys
from collections.abc import Callable
from typing import NoReturn, cast

from .. import startup
from ..confine import apply, grants, seccomp, syscalls, wrappers
from ..control_channel import ControlChannel, unix_stream
from ..spec import python_command

_WRAPPERS = {"bubblewrap": wrappers.bubblewrap_command, "seatbelt": wrappers.seatbelt_command}
_FIRST_FREE = startup.CHANNEL + 1


class Launcher:
    """Keeps a spare process, forked and warmed while nobody waits, that has only to confine itself."""

    def __init__(self) -> None:
        self._environment = dict(os.environ)
        self._spare: tuple[int, socket.socket] | None = None
        self._prepared: seccomp.SeccompPolicy | None = None
        self._latest: startup.StartRequest | None = None

    @property
    def wants_spare(self) -> bool:
        return self._latest is not None

    def launch(
        self, start_request: startup.StartRequest, channel: int, output: int
    ) -> tuple[int, socket.socket]:
        """The new group's id, and the supervisor's end of the worker's line."""
        _warm_caches(start_request)
        if start_request["mechanism"] in _WRAPPERS:
            pid, line = _fork(lambda: self._execute_wrapper(start_request), (channel, output))
            ControlChannel(line).send(dict(start_request))
            return pid, line
        self._latest = start_request
        spare, self._spare = self._spare, None
        if spare is not None:
            suits = self._prepared == apply.preparation(start_request["spec"], start_request["mechanism"])
            if suits and ControlChannel(spare[1]).send(dict(start_request), channel, output):
                return spare
            spare[1].close()
        pid, line = _fork(_await_start_request)
        ControlChannel(line).send(dict(start_request), channel, output)
        return pid, line

    def prepare_spare(self) -> None:
        like, self._latest = self._latest, None
        self._prepared = apply.preparation(like["spec"], like["mechanism"]) if like else None
        with contextlib.suppress(OSError):
            self._spare = _fork(lambda: _wait_as_spare(self._prepared, warm=bool(like and like["keep_warm"])))

    def dismiss_spare(self) -> None:
        if self._spare is not None:
            self._spare[1].close()
            with contextlib.suppress(ChildProcessError):
                os.waitpid(self._spare[0], 0)

    def _execute_wrapper(self, start_request: startup.StartRequest) -> NoReturn:
        mechanism = start_request["mechanism"]
        program = start_request["spec"]["bubblewrap"] if mechanism == "bubblewrap" else wrappers.SANDBOX_EXEC
        if program is None or not os.path.exists(program):
            raise FileNotFoundError(f"{mechanism}: the program {program or 'bwrap'} is not installed")
        python = python_command("worker", startup.LINE)
        os.execve(
            program, [*_WRAPPERS[mechanism](program, start_request["spec"]), *python], self._environment
        )


def _warm_caches(start_request: startup.StartRequest) -> None:
    """Work done here is done once, and not by each later worker."""
    spec = start_request["spec"]
    grants.system_paths(spec["allow_network"], spec["allow_subprocess"])
    if sys.platform == "linux" and syscalls.NUMBERS:
        seccomp.program(apply.policy_for(spec, start_request["mechanism"]))


def _fork(become: Callable[[], NoReturn], ends: tuple[int, int] = (0, 0)) -> tuple[int, socket.socket]:
    """`ends` are the child's channel and output. Descriptor 0 is /dev/null."""
    ours, theirs = socket.socketpair()
    with theirs:
        pid = os.fork()
        if pid == 0:
            _run_child(become, theirs.fileno(), *ends)
    with contextlib.suppress(OSError):  # Whichever of the two comes first does it.
        os.setpgid(pid, pid)
    return pid, ours


def _run_child(become: Callable[[], NoReturn], line: int, channel: int, output: int) -> NoReturn:
    try:
        gc.freeze()  # The collector would copy every page that holds one of the server's objects.
        os.setpgid(0, 0)
        signal.set_wakeup_fd(-1)
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        _renumber(line, channel, output)
        startup.close_others()
        become()
    except BaseException as error:
        os.write(2, f"{error}\n".encode(errors="replace"))
    finally:
        os._exit(1)


def _renumber(line: int, channel: int, output: int) -> None:
    wanted = {1: output, 2: output, startup.LINE: line, startup.CHANNEL: channel}
    moved = {number: fcntl.fcntl(source, fcntl.F_DUPFD, _FIRST_FREE) for number, source in wanted.items()}
    for number, source in moved.items():
        os.dup2(source, number)


def _wait_as_spare(policy: seccomp.SeccompPolicy | None, warm: bool) -> NoReturn:
    if policy is not None:
        apply.prepare(policy)
    if warm:
        startup.rehearse()
    _await_start_request()


def _await_start_request() -> NoReturn:
    line = ControlChannel(unix_stream(startup.LINE))
    start_request = cast(startup.StartRequest, (line.wait() or os._exit(0))[0])
    _renumber(line.socket.detach(), line.take_descriptor(), line.take_descriptor())
    startup.start(start_request)
