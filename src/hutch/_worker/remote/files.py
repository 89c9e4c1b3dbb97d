"""What the host asks of a far workspace. The code may be running, so no link is ever followed."""

import json
import os
import time
from collections.abc import Iterable
from typing import Literal

from ..workfiles import make_way, open_within, regular_files, version_of

Origin = Literal["input", "code", "tool"]
"""Who made a file that the host sends: the user, the code in an earlier sandbox, or a tool that it called."""

_CLOCK_LAG_NS = 20_000_000  # Files are stamped from a coarse clock.


class WorkspaceFiles:
    def __init__(self, workspace: str, is_temporary: bool) -> None:
        self._is_temporary = is_temporary
        self._workspace = workspace
        self._untouched = {self._name(path): v for path, v in regular_files(workspace)}
        self._users_own = set(self._untouched)
        """What was in a folder that the user chose. No input or saved file overwrites it."""

    def written(self) -> bytes:
        files = regular_files(self._workspace)
        return self._listing(file for file in files if self._untouched.get(self._name(file[0])) != file[1])

    def list(self, name: str) -> bytes:
        """The file of this name; or all in the folder, and an entry "." that says that it is one."""
        path = os.path.normpath(os.path.join(self._workspace, name))
        if os.path.realpath(path) != path or not os.path.exists(path):
            return self._listing([])
        if os.path.isdir(path):
            return self._listing([(self._workspace, (0, 0, 0)), *regular_files(path)])
        return self._listing([(path, version_of(os.lstat(path)))])

    def _listing(self, files: Iterable[tuple[str, tuple[int, ...]]]) -> bytes:
        """As JSON, each file's size, and a text that changes whenever the file does."""
        now, found = time.time_ns(), {}
        for path, version in files:
            may_change_unseen = abs(now - version[2]) < _CLOCK_LAG_NS
            found[self._name(path)] = (version[1], f"{version}{now if may_change_unseen else ''}")
        return json.dumps(found).encode()

    def _name(self, path: str) -> str:
        return os.path.relpath(path, self._workspace)

    def read(self, name: str, offset: int, size: int) -> bytes:
        with open(open_within(self._workspace, name, os.O_RDONLY), "rb") as file:
            file.seek(offset)
            return file.read(size)

    def write(self, name: str, offset: int, total: int, origin: Origin, data: bytes) -> bytes:
        """Write one piece of a file of `total` bytes."""
        is_input = origin == "input"
        if name in self._users_own and origin != "tool":
            return self._keep(name, offset, total, is_input, data)
        if is_input and not offset:
            place = os.path.join(self._workspace, name)
            make_way(place, is_temporary=self._is_temporary, given_version=self._untouched.get(name))
        flags = os.O_WRONLY | os.O_CREAT | (0 if offset else os.O_TRUNC)
        with open(open_within(self._workspace, name, flags), "wb", buffering=0) as file:
            while data:
                count = os.pwrite(file.fileno(), data, offset)
                data, offset = data[count:], offset + count
            if is_input:  # Dated back, so that even an immediate change shows.
                os.utime(file.fileno(), ns=(past := time.time_ns() - _CLOCK_LAG_NS, past))
                self._untouched[name] = version_of(os.fstat(file.fileno()))
        return b""

    def _keep(self, name: str, offset: int, total: int, is_input: bool, data: bytes) -> bytes:
        is_last = offset + len(data) == total
        if not is_input:
            self._untouched.pop(name, None)
        elif self.read(name, offset, len(data) + is_last) != data:
            raise FileExistsError("the workspace has another file of that name. Rename one of the two.")
        return b""
