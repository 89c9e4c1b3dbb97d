"""Holding a results file, and the hidden files beside it, for one batch."""

from __future__ import annotations

import json
import os
import secrets
import shutil
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import BinaryIO, TextIO

from hutch._batch.errors import BatchInputError
from hutch._batch.formats import WRITERS, check_format
from hutch._batch.results import BATCH_ID, Result, beside, line_of, read_results


class ResultsFile:
    """`batch` goes into the ids of the runs, so a second command finds the runs of the first.

    Until a result carries them, that id and the agent are kept in the lock file.
    """

    def __init__(self, path: Path, lock: BinaryIO) -> None:
        self.path = path
        self._lock = lock
        self._writer = WRITERS.get(path.suffix.lower())
        self._lines = beside(path, "jsonl") if self._writer else path
        self._removed = beside(path, "removed")
        lock.seek(0)
        note = lock.read().decode(errors="replace") if path.exists() else ""
        first = next(self._current(), None)
        batch = first["batch"] if first else note[:8]
        self.batch: str = batch if BATCH_ID.fullmatch(batch) else secrets.token_hex(4)
        self.last_agent: dict[str, str] | None = None
        """That of a command which was stopped before it wrote a result."""
        with suppress(ValueError):
            self.last_agent = json.loads(note.removeprefix(self.batch))
        self.may_have_format_1_runs = note == self.batch

    def earlier(self) -> Iterator[Result]:
        yield from self._set_aside()
        yield from self._current()

    def begin(
        self, agent: dict[str, str] | None, results: Iterable[Result], unpaired: Iterable[Result]
    ) -> None:
        """Results whose tasks are gone are set aside, in case those come back."""
        self._lock.truncate(0)
        self._lock.write(f"{self.batch}{json.dumps(agent)}".encode())
        os.fsync(self._lock.fileno())
        known = {result["run_id"] for result in self._set_aside()}
        aside = [self._set_aside(), (result for result in unpaired if result["run_id"] not in known)]
        _replace(
            self._removed,
            lambda file: file.writelines(line_of(one) for part in aside for one in part),
            self.path,
        )
        if not self._removed.stat().st_size:
            self._removed.unlink()
        self.rewrite(results)

    def append(self, result: Result) -> None:
        with self._lines.open("ab") as file:
            file.write(line_of(result).encode())

    def rewrite(self, results: Iterable[Result]) -> None:
        _replace(self._lines, lambda file: file.writelines(map(line_of, results)), like=self.path)
        if writer := self._writer:
            _replace(self.path, lambda file: writer(file, read_results(self._lines)))

    def finish(self) -> None:
        """Every run that was started has a line now, so the lock file has nothing to add."""
        if self._lines.stat().st_size:
            self._lock.truncate(0)

    def _current(self) -> Iterator[Result]:
        """To delete or empty the results file is to start afresh, whatever lies beside it."""
        if self.path.exists() and self.path.stat().st_size:
            yield from read_results(self.path)

    def _set_aside(self) -> Iterator[Result]:
        if self._removed.exists():
            yield from (result for result in read_results(self._removed) if result["batch"] == self.batch)


def _replace(path: Path, write: Callable[[TextIO], None], like: Path | None = None) -> None:
    """Whole or not at all."""
    draft = beside(path, "new")
    try:
        with draft.open("w", encoding="utf-8", errors="backslashreplace", newline="") as file:
            with suppress(FileNotFoundError):
                shutil.copymode(like or path, draft)
            write(file)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


@contextmanager
def open_results(out: str | os.PathLike[str]) -> Iterator[ResultsFile]:
    if str(out) == "-" or (os.path.exists(out) and not os.path.isfile(out)):
        raise BatchInputError(f"The results need a file, to be read again after a stop. {out} is none.")
    path = Path(os.path.realpath(os.path.expanduser(out)))
    check_format(path)
    with ExitStack() as held:
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            lock = held.enter_context(_locked(path))
            if path.exists():
                path.open("ab").close()
        except OSError as error:
            raise BatchInputError(f"The results file {out} cannot be written: {error.strerror}.") from None
        yield ResultsFile(path, lock)


@contextmanager
def _locked(results: Path) -> Iterator[BinaryIO]:
    path = beside(results, "lock")
    with path.open("a+b", buffering=0) as lock:
        try:
            _take(lock)
            is_ours = os.path.samestat(os.fstat(lock.fileno()), path.stat())
        except (BlockingIOError, PermissionError, FileNotFoundError):
            is_ours = False
        if not is_ours:
            raise BatchInputError(f"Another batch is writing to {results}. Wait, or name another file.")
        try:
            yield lock
        finally:
            with suppress(OSError):
                if not path.stat().st_size:
                    path.unlink()


def _take(lock: BinaryIO) -> None:
    if sys.platform == "win32":
        import msvcrt

        lock.seek(0)
        msvcrt.locking(lock.fileno(), msvcrt.LK_NBLCK, 1)
    else:
        import fcntl

        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
