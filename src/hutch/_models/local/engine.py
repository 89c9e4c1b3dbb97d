"""The child process that holds a local model, seen from the user's process. They exchange JSON lines."""

from __future__ import annotations

import contextlib
import itertools
import json
import os
import queue
import subprocess
import sys
import tempfile
import threading
import time
import weakref
from collections.abc import Generator
from concurrent.futures import Future
from typing import Any

from hutch._control.cancel import current_token, holding
from hutch._models.failures import says_overflow
from hutch._models.local import resources
from hutch._models.local.progress import ProgressLine
from hutch._types.errors import ContextOverflowError, ModelError
from hutch._values.text import printable

_POLL_SECONDS = 0.1
_HALT_SECONDS = 0.5
_LOG_TAIL_BYTES = 400
# Loading is mostly page faults. With these, glibc takes memory in huge pages, and reuses what was freed.
_MALLOC = {"hugetlb": 1, "mmap_threshold": 32 << 20, "top_pad": 64 << 20, "trim_threshold": 256 << 20}


class EngineProcess:
    """Starts the child when needed, and serves one call at a time."""

    def __init__(self, config: dict[str, Any], progress: bool) -> None:
        self._config = config
        self._progress = progress
        self._child: _ChildConnection | None = None
        self._turn = threading.Lock()
        self._job_ids = itertools.count(1)

    def __reduce__(self) -> tuple[Any, ...]:
        return EngineProcess, (self._config, self._progress)

    def start(self) -> int | None:
        """Load the model unless it is loaded, and return its context window."""
        with holding(self._turn):
            return self._ready_child().context_window

    def stop(self) -> None:
        if child := self._child:
            child.kill()

    def generate(self, job: dict[str, Any]) -> Generator[dict[str, Any], None, None]:
        with holding(self._turn):
            child, job_id = self._ready_child(), next(self._job_ids)
            try:
                child.send({"id": job_id, **job})
                while "done" not in (message := child.receive(job_id)):
                    yield message
            except BaseException as error:
                if isinstance(error, GeneratorExit) and not current_token().cancelled:
                    child.send({"wind_down": job_id})
                else:
                    child.halt(job_id)
                raise
        if failure := message.get("error"):
            if "sequence length is greater" in failure or says_overflow(failure, None):
                window = f"{child.context_window:,} tokens" if child.context_window else "length"
                raise ContextOverflowError(f"The prompt exceeds the {window} that the local model takes.")
            raise ModelError(f"The local model failed: {printable(failure)}")

    def _ready_child(self) -> _ChildConnection:
        config = self._config
        if self._child is not None and self._child.alive:
            if not self._child.is_bloated():
                return self._child
            self._child.kill()
            config = config | {"check_resources": False}  # It has just fitted, whatever the estimate says.
        child = self._child = _ChildConnection(config)
        progress = ProgressLine(self._progress)
        try:
            while "stage" in (message := child.receive(None, progress)):
                progress.report(message["stage"], message["detail"])
            if "error" in message:
                raise ModelError(printable(message["error"]))
        except BaseException:
            child.kill()
            raise
        finally:
            progress.finish()
        child.context_window = message["context_window"]
        child.loaded_memory = child.memory()
        return child


class _ChildConnection:
    def __init__(self, config: dict[str, Any]) -> None:
        self.context_window: int | None = None
        self.loaded_memory = 0
        self._owner = os.getpid()
        self._log = tempfile.TemporaryFile()  # noqa: SIM115  (closed with the process)
        self._messages: queue.SimpleQueue[dict[str, Any] | None] = queue.SimpleQueue()
        started: Future[subprocess.Popen[bytes]] = Future()
        arguments = (config, self._log, started, self._messages)
        threading.Thread(target=_spawn_and_read, args=arguments, name="hutch-model", daemon=True).start()
        self._process = started.result()
        self.kill = weakref.finalize(self, _kill, self._process, self._log, self._owner)

    @property
    def alive(self) -> bool:
        return self._owner == os.getpid() and self._process.poll() is None

    def memory(self) -> int:
        return resources.own_memory(self._process.pid)

    def is_bloated(self) -> bool:
        """On a CPU the runtime never drops a cached prompt, so they may take half of the room, and no more.

        A fixed bound would be too much for a laptop, or make a large machine read long prompts again.
        """
        available = resources.available_memory()
        return available is not None and self.memory() - self.loaded_memory > available

    def send(self, message: dict[str, Any]) -> None:
        assert self._process.stdin is not None
        line = json.dumps(message, ensure_ascii=False).encode(errors="replace") + b"\n"
        with contextlib.suppress(OSError, ValueError):  # If the child is gone, `receive` says why.
            self._process.stdin.write(line)
            self._process.stdin.flush()

    def receive(self, job_id: int | None, progress: ProgressLine | None = None) -> dict[str, Any]:
        token = current_token()
        while True:
            token.check()
            try:
                message = self._messages.get(timeout=_POLL_SECONDS)
            except queue.Empty:
                if progress:
                    progress.tick()
                continue
            if message is None:
                raise ModelError(self._cause_of_death())
            if message.get("id") == job_id:
                return message

    def halt(self, job_id: int) -> None:
        """End a job at once. Between tokens the child can; while it reads the prompt, it has to die."""
        self.send({"halt": job_id})
        deadline = time.monotonic() + _HALT_SECONDS
        with contextlib.suppress(queue.Empty):
            while self.alive and (message := self._messages.get(timeout=max(deadline - time.monotonic(), 0))):
                if message.get("id") == job_id and "done" in message:
                    return
        self.kill()

    def _cause_of_death(self) -> str:
        status = self._process.wait()
        if self._log.closed:
            return "The local model was closed during a call."
        if status == -9:
            return "The local model was killed, most likely for lack of memory. Choose a smaller model."
        self._log.seek(max(self._log.seek(0, os.SEEK_END) - _LOG_TAIL_BYTES, 0))
        last_words = " ".join(self._log.read().decode(errors="replace").split())
        return f"The local model's process ended with status {status}: {printable(last_words)}"


def _spawn_and_read(
    config: dict[str, Any],
    log: Any,
    started: Future[subprocess.Popen[bytes]],
    messages: queue.SimpleQueue[dict[str, Any] | None],
) -> None:
    """Linux ends the child with the thread that started it, so that is the one that reads it to the end."""
    command = [sys.executable, "-P", "-m", "hutch._models.local.child", json.dumps(config), str(os.getpid())]
    settings = {"PYTHONPATH": os.pathsep.join(filter(None, sys.path)), "NO_COLOR": "1", "RUST_LOG": "warn"}
    tunables = [f"glibc.malloc.{name}={value}" for name, value in _MALLOC.items()]
    settings["GLIBC_TUNABLES"] = ":".join(filter(None, [*tunables, os.environ.get("GLIBC_TUNABLES")]))
    try:
        process = subprocess.Popen(
            command,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=log,
            env=os.environ | settings,
            start_new_session=True,  # Ctrl-C is for the user's process to act on.
        )
    except Exception as error:
        started.set_exception(ModelError(f"The local model's process could not start: {error}"))
        return
    started.set_result(process)
    assert process.stdout is not None
    with process.stdout as lines:
        for line in lines:
            with contextlib.suppress(ValueError):  # Whatever a sitecustomize printed, or half a last line.
                if isinstance(message := json.loads(line), dict):
                    messages.put(message)
    messages.put(None)


def _kill(process: subprocess.Popen[bytes], log: Any, owner: int) -> None:
    if os.getpid() != owner:
        return
    log.close()
    process.kill()
    process.wait()
    assert process.stdin is not None
    with contextlib.suppress(OSError):
        process.stdin.close()
