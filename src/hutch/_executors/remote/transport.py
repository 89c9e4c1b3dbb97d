"""The standard input and output of a Python that runs somewhere else."""

from __future__ import annotations

import contextlib
import os
import re
import signal
import subprocess
import threading
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import IO

from hutch._executors.remote.bundle import PYTHON_OPTIONS
from hutch._types.errors import SandboxError

_READ_SIZE = 1 << 18
_KEPT_CHARACTERS = 2000
_EXIT_SECONDS = 2


class Transport(ABC):
    """One thread opens and then reads, another writes, and any may close at any time."""

    is_text = False
    """Whether only text survives the way back."""
    start_seconds: float = 60
    """How long the far Python may take to say its first word, once this is open."""

    def __init__(self) -> None:
        self._last_words = ""

    @abstractmethod
    def open(self) -> None:
        """Start a Python with `PYTHON_OPTIONS`. Raises `SandboxError`."""

    @abstractmethod
    def read(self) -> bytes:
        """Wait for output. Returns nothing at its end."""

    @abstractmethod
    def write(self, data: bytes) -> None: ...

    @abstractmethod
    def end_input(self) -> None:
        """This tells the far side to clear up and exit."""

    @abstractmethod
    def close(self, grace: float) -> None:
        """Release everything; by force, if it has not ended within `grace` seconds."""

    @abstractmethod
    def disown(self) -> None:
        """In a forked child, let go of what is the parent's, and leave it running."""

    def account(self) -> str:
        """What the far side had to say about its ending."""
        return self._last_words.replace(">>> ", "").strip()

    @abstractmethod
    def advice(self, account: str) -> str:
        """What to do about a failure to start."""

    def _note(self, complaint: str) -> None:
        self._last_words = (self._last_words + complaint)[-_KEPT_CHARACTERS:]


class ProcessTransport(Transport):
    """The pipes of a command. If this process dies, they close, and the far side ends itself."""

    def __init__(self, command: Sequence[str]) -> None:
        super().__init__()
        self._command = list(command)
        self._lock = threading.Lock()
        self._is_closed = False
        self._process: subprocess.Popen[bytes] | None = None
        self._listener = threading.Thread(target=self._listen, name="hutch-stderr", daemon=True)

    def open(self) -> None:
        with self._lock:
            if self._is_closed:
                raise SandboxError("The sandbox was closed before it had started.")
            try:
                self._process = subprocess.Popen(
                    _with_python_options(self._command),
                    bufsize=0,
                    stdin=subprocess.PIPE,
                    stdout=subprocess.PIPE,
                    stderr=subprocess.PIPE,
                    start_new_session=True,  # Ctrl-C stops a step, and must not cut the connection.
                )
            except OSError as error:
                raise SandboxError(
                    f"Cannot run {self._command[0]}: {error.strerror}. Install it, or give its full path."
                ) from None
            self._listener.start()

    def read(self) -> bytes:
        return self._read(self._pipe("stdout"))

    def write(self, data: bytes) -> None:
        pipe, rest = self._pipe("stdin"), memoryview(data)
        while rest:
            rest = rest[pipe.write(rest) :]

    def end_input(self) -> None:
        self._pipe("stdin").close()

    def close(self, grace: float) -> None:
        with self._lock:
            was_closed, self._is_closed = self._is_closed, True
            if self._process is None or was_closed:
                return
            if not self._has_exited(grace):
                self._kill(self._process)
            if self._process.wait():
                self._sweep()

    def disown(self) -> None:
        if self._process is not None:
            self._process.returncode = 0
            for name in ("stdin", "stdout", "stderr"):
                self._pipe(name).close()

    def account(self) -> str:
        if self._process is None or not self._has_exited(_EXIT_SECONDS):
            return super().account()
        self._listener.join(_EXIT_SECONDS)
        code = self._process.returncode
        ending = f"was killed by signal {-code}" if code < 0 else f"exited with status {code}"
        return f"{os.path.basename(self._command[0])} {ending}.\n{super().account()}".strip()

    def advice(self, account: str) -> str:
        return (
            "The command must start Python 3.11 or newer with its standard input and output attached "
            "(`kubectl exec` and `docker exec` need -i), ask for no password, and end with that Python, "
            f"because hutch adds {' '.join(PYTHON_OPTIONS)}."
        )

    def _sweep(self) -> None:
        """The command ended badly. Remove whatever it may have left."""

    def _kill(self, process: subprocess.Popen[bytes]) -> None:
        with contextlib.suppress(OSError):
            os.killpg(process.pid, signal.SIGKILL) if os.name == "posix" else process.kill()

    def _has_exited(self, seconds: float) -> bool:
        assert self._process is not None
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(seconds)
        return self._process.returncode is not None

    def _pipe(self, name: str) -> IO[bytes]:
        pipe: IO[bytes] = getattr(self._process, name)
        return pipe

    def _read(self, pipe: IO[bytes]) -> bytes:
        if not (data := pipe.read(_READ_SIZE)):
            pipe.close()
        return data

    def _listen(self) -> None:
        while data := self._read(self._pipe("stderr")):
            self._note(data.decode(errors="replace"))


def _with_python_options(command: list[str]) -> list[str]:
    """`sh -c SCRIPT` would not pass further words on to its script, so there they go inside."""
    if len(command) > 1 and command[-1] == "-":  # After it, options would be taken for arguments.
        command = command[:-1]
    if len(command) > 2 and re.fullmatch(r"-[a-z]*c", command[-2]) and "$@" not in command[-1]:
        return [*command[:-1], " ".join([command[-1].rstrip("; \t\n"), *PYTHON_OPTIONS])]
    return [*command, *PYTHON_OPTIONS]
