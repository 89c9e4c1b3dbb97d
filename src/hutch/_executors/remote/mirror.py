"""The host's copy of a far workspace."""

from __future__ import annotations

import atexit
import contextlib
import itertools
import json
import os
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO, TypeVar

from hutch._executors.remote.connection import Answer, Connection, Declined
from hutch._executors.remote.shared_folder import SharedFolder
from hutch._types.errors import SandboxError
from hutch._worker.folders import remove_tree
from hutch._worker.workfiles import open_within

if TYPE_CHECKING:
    from hutch._executors.workspace import Workspace

T = TypeVar("T")

_PIECE = 1 << 20
_IN_FLIGHT = 16
_MAX_LISTING = 64 << 20


class Mirror:
    """Input files go out; written files come back when they are asked for, and only if they have changed.

    A sandbox that replaces a lost one gets both kinds.
    """

    def __init__(self, shared: SharedFolder | None, disk: int | None) -> None:
        """A `shared` folder is the same on both sides, so nothing needs copying."""
        self._shared = shared
        self._disk = disk
        self._workspace: Workspace | None = None
        self._inputs: dict[str, str] = {}
        self._input_bytes = 0
        self._told_bytes = 0
        self._unsent: dict[str, tuple[str, bool]] = {}
        """Where each file is on the host, and whether it is an input."""
        self._fetched: dict[str, str] = {}

    @property
    def workspace(self) -> Workspace:
        if self._workspace is None:
            from hutch._executors.workspace import Workspace, base

            atexit.unregister(base.remove)
            atexit.register(base.remove)
            if self._shared:
                self._shared.create()
            self._workspace = Workspace(self._shared.path if self._shared else None)
        return self._workspace

    @property
    def input_bytes(self) -> int:
        return self.workspace.input_bytes if self._shared else self._input_bytes

    def new_input_bytes(self) -> int:
        """What the supervisor has yet to be told of, lest it charge the code for it."""
        told, self._told_bytes = self._told_bytes, self.input_bytes
        return self._told_bytes - told

    def add_input(self, path: Path) -> None:
        source = os.path.realpath(path)
        if not os.path.isfile(source):
            raise FileNotFoundError(f"{path} is not a file.")
        if self._inputs.get(path.name, source) != source:
            raise ValueError(f"Two files are called {path.name}. Rename one of them.")
        if self._shared:
            with self._shared.adding([path.name]):
                self.workspace.copy_in(path.name, source)
        else:
            self._unsent[path.name] = (source, True)
            self._input_bytes += 0 if path.name in self._inputs else os.path.getsize(source)
        self._inputs[path.name] = source

    def put_back(self, files: Mapping[str, bytes | None]) -> dict[str, str]:
        if not files:
            return {}
        workspace = self.workspace
        with self._shared.adding(files) if self._shared else contextlib.nullcontext():
            lost = workspace.put_back(files)
        self._queue(name for name in files if name not in lost)
        return lost

    def written_files(self) -> list[Path]:
        return self._workspace.written_files() if self._workspace else []

    def read_written(self) -> dict[str, bytes | None]:
        return self._workspace.read_written() if self._workspace else {}

    def begin_again(self) -> None:
        """The far workspace is new."""
        self._told_bytes = 0
        if self._shared:
            self._shared.create()
            _ = self.workspace  # It notes what is there before the code has run.
            return
        self._unsent = {name: (source, True) for name, source in self._inputs.items()}
        self._queue(self._names())
        self._fetched = {}

    def push(self, connection: Connection) -> None:
        if not self._unsent:
            return
        for name, answer in _ahead(self._writes(connection)):
            try:
                connection.result(answer)
            except Declined as problem:
                del self._unsent[name]
                raise SandboxError(f"The file {name} could not be put in the sandbox: {problem}") from None
        self._unsent = {}

    def pull(self, connection: Connection) -> None:
        if self._shared:
            return
        listing = self._list(connection)
        for name in set(self._names()) - listing.keys():
            os.unlink(os.path.join(self.workspace.path, name))
        self._fetched = {name: mark for name, mark in self._fetched.items() if name in listing}
        changed = {name: size for name, (size, mark) in listing.items() if self._fetched.get(name) != mark}
        for name, pieces in itertools.groupby(_ahead(_reads(connection, changed)), lambda pair: pair[0]):
            self._fetched.pop(name, None)
            with contextlib.suppress(Declined):  # A thread of the code has removed it since.
                self._save(name, (connection.result(answer) for _, answer in pieces))
                self._fetched[name] = listing[name][1]

    def _names(self) -> list[str]:
        return [os.path.relpath(path, self.workspace.path) for path in self.written_files()]

    def _queue(self, names: Iterable[str]) -> None:
        if not self._shared:
            self._unsent |= {name: (os.path.join(self.workspace.path, name), False) for name in names}

    def _writes(self, connection: Connection) -> Iterator[tuple[str, Answer]]:
        for name, (source, is_input) in list(self._unsent.items()):
            with self._open_unsent(name, source) as file:
                total = os.fstat(file.fileno()).st_size
                for offset in range(0, total or 1, _PIECE):
                    piece = {"name": name, "offset": offset, "total": total, "is_input": is_input}
                    yield name, connection.ask({"op": "write", "piece": piece}, file.read(_PIECE))

    def _open_unsent(self, name: str, source: str) -> BinaryIO:
        try:
            return open(source, "rb")
        except OSError as error:
            del self._unsent[name]  # Or every later step would fail too.
            self._inputs.pop(name, None)
            raise SandboxError(f"The file {name} could not be put in the sandbox: {error}") from None

    def _list(self, connection: Connection) -> dict[str, tuple[int, str]]:
        try:
            told = json.loads(connection.result(connection.ask({"op": "written"}, max_bytes=_MAX_LISTING)))
            listing = {name: (max(0, int(size)), str(mark)) for name, (size, mark) in told.items()}
        except (Declined, ValueError, TypeError, AttributeError, OverflowError, RecursionError) as error:
            raise SandboxError(f"The sandbox's files could not be listed: {error}") from None
        # A step is stopped only once it has passed the limit, so its files may be somewhat over.
        total = sum(size for size, _ in listing.values())
        if self._disk is not None and total > 2 * self._disk + self._input_bytes + (256 << 20):
            raise SandboxError(f"The sandbox's files come to {total:,} bytes, which is far past disk_mb.")
        return listing

    def _save(self, name: str, pieces: Iterable[bytearray]) -> None:
        root, flags = self.workspace.path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC
        try:
            try:
                descriptor = open_within(root, name, flags)
            except IsADirectoryError:  # The code has put a file where it had a folder.
                remove_tree(os.path.join(root, name))
                descriptor = open_within(root, name, flags)
            with open(descriptor, "wb") as copy:
                copy.writelines(pieces)
        except (OSError, ValueError) as error:
            raise SandboxError(f"The sandbox's file {name[:200]!r} could not be copied: {error}") from None


def _reads(connection: Connection, sizes: Mapping[str, int]) -> Iterator[tuple[str, Answer]]:
    for name, size in sizes.items():
        for offset in range(0, size or 1, _PIECE):
            wanted = min(_PIECE, size - offset)
            piece = {"name": name, "offset": offset, "size": wanted}
            yield name, connection.ask({"op": "read", "piece": piece}, max_bytes=wanted)


def _ahead(requests: Iterator[T]) -> Iterator[T]:
    """Keep several requests under way, so that their round trips overlap."""
    waiting = deque(itertools.islice(requests, _IN_FLIGHT))
    while waiting:
        yield waiting.popleft()
        waiting.extend(itertools.islice(requests, 1))
