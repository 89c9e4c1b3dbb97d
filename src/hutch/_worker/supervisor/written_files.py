"""Telling the code's changes to a file from anybody else's, which a rollback must leave.

The kernel does not say who wrote a file. But the code cannot have, if it had closed the file, or made no
write at all between two looks.
"""

import os
from dataclasses import dataclass, field

from .old_files import status_at
from .open_files import Identity, identity_of

Version = tuple[int, int]


def version_of(status: os.stat_result) -> Version:
    return status.st_mtime_ns, status.st_size


@dataclass(eq=False)
class WrittenFile:
    """A file that the code has opened for writing."""

    paths: list[str]
    """Every name that it has had in this step."""
    identity: Identity | None = None
    """None until the call that makes it has happened."""
    known: Version | None = None
    """The latest version that is the code's work."""
    is_new: bool = False
    openers: set[int] = field(default_factory=set)
    """The threads whose call to open it may be yet to happen."""
    writers: set[int] = field(default_factory=set)
    """The threads that have opened it since it was last seen closed."""
    opened_at: float = 0.0
    expects_change: bool = False
    """Whether the code has announced a change that is no write, such as a truncation."""
    is_mapped: bool = False
    is_shared: bool = False
    """Whether somebody else has changed it."""
    name_after_rollback: str | None = None
    """If its folder has been renamed, since that is undone even if the file is left."""
    _writes: object = None
    _suspect: Version | None = None

    def find(self) -> os.stat_result | None:
        statuses = filter(None, map(status_at, reversed(self.paths)))
        return next((status for status in statuses if identity_of(status) == self.identity), None)

    def look(self, opened: os.stat_result | None, writes: tuple[object, object], is_last: bool) -> bool:
        """Returns whether the code may still write it. `writes` are its counts before and after the look."""
        status = opened or self.find()
        is_closed = not (opened or self.openers or self.is_mapped)
        has_written = writes[1] is None or writes[1] != self._writes
        version = status and version_of(status)
        if opened or (self._writes is not None and has_written):
            self.openers.clear()
        if version is None or version == self.known:
            self.known, self._writes = version, writes[0]
        elif has_written or self.expects_change or self.is_mapped:
            self.known, self._writes, self._suspect = version, writes[0], None
            self.openers, self.expects_change = set(), False
        elif is_last or (self._suspect and (version == self._suspect or version[0] != self._suspect[0])):
            self.is_shared = True
        else:  # One long write of the code's is counted only when it ends.
            self._suspect = version
            return True
        self.expects_change &= not is_closed
        return not (is_closed or self.is_shared)

    def check_closed(self, status: os.stat_result | None) -> None:
        if status is not None and self.known not in (None, version_of(status)):
            self.is_shared = True
