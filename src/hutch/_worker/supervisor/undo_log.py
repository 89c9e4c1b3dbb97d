"""How to undo each change that a step makes to files. It is told of a call just before that happens.

The call may then fail, so each entry first looks whether there is anything to undo.
"""

import contextlib
import errno
import os
import stat
import time
from collections.abc import Callable
from typing import NamedTuple

from ..confine.grants import is_within, writable
from ..spec import SandboxSpec
from ..workfiles import DATABASE_LOGS
from . import open_files as proc
from .old_files import Copy, OldFiles, closing, open_same, place, status_at
from .open_files import Identity, identity_of
from .written_files import WrittenFile, version_of

_SHARED = "something else has changed it too, or has it open"
_OPENING_SECONDS = 0.1
_DETACHED = "it is back as a copy, so open it again"


class _Entry(NamedTuple):
    paths: tuple[str, ...]
    undo: Callable[[], object]
    file: WrittenFile | None = None
    """The file whose content it would take away."""


class UndoLog:
    def __init__(self, spec: SandboxSpec) -> None:
        self._roots = writable(spec)
        self.old = OldFiles(f"{spec['scratch']}-before", spec["disk"])
        self.is_active = False
        """Whether a step is under way."""
        self.is_finished = False
        """Whether its code has ended, so that the host may have accepted it."""
        self._has_mapped = False
        self._descriptors = contextlib.ExitStack()
        self._forget()

    @property
    def is_empty(self) -> bool:
        return not self._entries

    def has_open_files(self, pids: set[int]) -> bool:
        return bool(self._open or self._unborn) or any(file.is_writable for file in proc.open_files(*pids))

    def covers(self, path: str) -> bool:
        return is_within(path, self._roots)

    def end(self) -> None:
        """The step's changes stay."""
        self.is_active = self.is_finished = False
        self.old.clear()
        if self._entries:
            self._descriptors.close()
            self._forget()

    def _forget(self) -> None:
        self._entries: list[_Entry] = []
        self._files: dict[Identity, WrittenFile] = {}
        self._open: set[WrittenFile] = set()
        self._unborn: dict[int, WrittenFile] = {}
        """The file that each thread last set out to create."""
        self._held: set[Identity] = set()
        self._left_until: dict[str, int] = {}
        """For each path that somebody else changed, how many entries there were by then."""
        self._remade: dict[Identity, Identity] = {}
        self._problems: dict[str, str] = {}

    def before_step(self, pids: set[int]) -> None:
        """Files that are already open or mapped have no later call to announce them."""
        mapped = {path for pid in pids if self._has_mapped for path in proc.writable_mappings(pid)}
        for path in filter(self.covers, mapped):
            if (
                (status := status_at(path))
                and stat.S_ISREG(status.st_mode)
                and identity_of(status) not in self._files
            ):
                self._save(path, status, is_held=True, is_mapped=True)
        for file in proc.open_files(*pids):
            if file.is_writable and identity_of(file.status) not in self._files:
                with contextlib.suppress(OSError):
                    if (name := proc.name_of(os.readlink(file.link), file.status)) is None:
                        self._save_nameless(file.link)
                    elif self.covers(name):
                        self._save(name, file.status, is_held=True)

    def before_open(self, thread: int, path: str, flags: int) -> None:
        """Raises `NoRoom`, as the other announcements do."""
        self._find_new_files(thread)
        status = status_at(path)
        if status is None and flags & os.O_CREAT:
            file = self._unborn[thread] = WrittenFile(
                [path], is_new=True, writers={thread}, expects_change=True
            )
            self._entries.append(_Entry((path,), lambda: self._remove(path, file.identity), file))
        elif status and stat.S_ISREG(status.st_mode) and flags & os.O_ACCMODE and not flags & os.O_EXCL:
            file = self._reopened(status) or self._save(path, status)
            file.openers.add(thread)
            file.writers.add(thread)
            file.opened_at = time.monotonic()
            file.expects_change |= bool(flags & os.O_TRUNC)

    def before_use(self, status: os.stat_result, *, maps: bool) -> None:
        """A file that is open is about to be truncated or mapped."""
        self._has_mapped |= maps
        self._find_new_files(None)
        if file := self._files.get(identity_of(status)):
            file.expects_change = True
            file.is_mapped |= maps

    def before_making(self, path: str, *, is_folder: bool) -> None:
        if status_at(path) is None:
            self._entries.append(_Entry((path,), lambda: self._remove_made(path, is_folder)))

    def before_removal(self, thread: int, path: str) -> None:
        self._find_new_files(thread)
        if (status := status_at(path)) is None:
            return
        file = self._reopened(status)
        if file and file.is_new and status.st_nlink == 1:
            self._drop(file)
            self._entries.append(_Entry((path,), lambda: self._leave_successor(path, file, status)))
        else:
            make = self._maker(path, status, file)
            self._entries.append(_Entry((path,), lambda: self._bring_back(path, status, make)))

    def before_rename(self, thread: int, source: str, target: str) -> None:
        if (status := status_at(source)) is not None:
            self.before_removal(thread, target)
            if file := self._files.get(identity_of(status)):
                file.paths.append(target)
            if stat.S_ISDIR(status.st_mode):
                self._find_in_renamed(source, target)
            self._entries.append(_Entry((source, target), lambda: self._move_back(source, target, status)))

    def before_attributes(self, path: str, status: os.stat_result, *, is_time: bool) -> None:
        def undo() -> None:
            with closing(open_same(path, os.O_PATH, self._now(identity_of(status)))) as file:
                if is_time:
                    os.utime(f"/proc/self/fd/{file}", ns=(status.st_atime_ns, status.st_mtime_ns))
                else:
                    os.chmod(f"/proc/self/fd/{file}", stat.S_IMODE(status.st_mode))

        self._find_new_files(None)
        if file := self._reopened(status):
            file.expects_change |= is_time
        if not (file and file.is_new):
            self._entries.append(_Entry((path,), undo))

    def look(self, pids: set[int], *, is_last: bool = False, thread: int | None = None) -> None:
        """Note how the code leaves the files that it may still write.

        `is_last` if no look follows soon. A `thread` that waits for this has finished its earlier calls.
        """
        self._find_new_files(thread)
        if not self._open:
            return
        writes = proc.write_count(pids)
        opened = {
            identity_of(each.status): each.status for each in proc.open_files(*pids) if each.is_writable
        }
        # Code that computes is always running, so the regular looks wait for it only just after an open.
        recently = time.monotonic() - _OPENING_SECONDS
        files = [file for file in self._open if thread or (not is_last and file.opened_at > recently)]
        others = {other for file in files for other in file.writers if other != thread}
        busy = set(filter(proc.is_running, others))
        changing = {file for file in files if busy & file.writers}
        counts = writes, proc.write_count(pids)
        # Half of another thread's call would look like somebody else's change.
        for file in self._open - changing:
            before = file.known
            file.openers -= {thread}
            if not file.look(opened.get(file.identity or (0, 0)), counts, is_last):
                self._open.discard(file)
                file.writers.clear()
            if before and file.known and file.paths[-1].startswith(self.old.path):
                self.old.bytes += max(0, file.known[1] - before[1])  # The disk meter no longer sees it.

    def undo(self, group: int) -> dict[str, str]:
        """Once the code is dead. Returns the files that are not as they were, each with the reason."""
        self._find_new_files(None)
        self._find_shared_files(group)
        for position, entry in reversed(list(enumerate(self._entries))):
            if entry.file and entry.file.is_shared:
                continue
            if all(self._left_until.get(_database_of(path), 0) <= position for path in entry.paths):
                try:
                    entry.undo()
                except OSError as error:
                    self._problems.setdefault(entry.paths[0], error.strerror or str(error))
        problems = self._problems
        self.end()
        return problems

    def _find_shared_files(self, group: int) -> None:
        elsewhere = proc.open_for_writing_outside(group) if self._files else set()
        for file in self._files.values():
            if file not in self._open:
                file.check_closed(file.find())
            if file.is_shared or file.identity in elsewhere:
                self._leave(file)

    def _leave(self, file: WrittenFile) -> None:
        """A database and its logs are of use only together, so they are left together."""
        names = [path for path in reversed(file.paths) if self.covers(path)]
        name = next((path for path in names if self._is_at(path, file.identity or (0, 0))), names[0])
        final_name = file.name_after_rollback or name
        file.is_shared = True
        self._left_until |= dict.fromkeys(map(_database_of, (name, final_name)), len(self._entries))
        self._problems[final_name] = _SHARED

    def _leave_successor(self, path: str, file: WrittenFile, removed: os.stat_result) -> None:
        """Somebody else's file may since have been given both the name and the inode of the code's."""
        now = status_at(path)
        if now and identity_of(now) == file.identity and version_of(now) != version_of(removed):
            self._leave(file)

    def _find_in_renamed(self, source: str, target: str) -> None:
        for file in self._files.values():
            if (path := file.paths[-1]).startswith(f"{source}/"):
                file.name_after_rollback = file.name_after_rollback or path
                file.paths.append(target + path.removeprefix(source))

    def _find_new_files(self, calling_thread: int | None) -> None:
        for thread, file in list(self._unborn.items()):
            if status := status_at(file.paths[0]):
                file.identity = identity_of(status)
                self._files[file.identity] = file
                self._open.add(file)
            if status or thread == calling_thread:
                del self._unborn[thread]

    def _reopened(self, status: os.stat_result) -> WrittenFile | None:
        """None unless the log can already undo changes to this file. After another's edit, it cannot."""
        file = self._files.get(identity_of(status))
        if file is None:
            return None
        if file not in self._open:
            if file.known is None:  # It was gone, so this is another that has been given its inode.
                self._drop(file)
                return None
            file.check_closed(status)
        if file.is_shared:
            self._leave(file)
            self._drop(file)
            return None
        self._open.add(file)
        return file

    def _drop(self, file: WrittenFile) -> None:
        self._open.discard(file)
        self._files.pop(file.identity or (0, 0), None)

    def _save(
        self, path: str, status: os.stat_result, *, is_held: bool = False, is_mapped: bool = False
    ) -> WrittenFile:
        identity = identity_of(status)
        copy = self._copy(path, identity, is_mapped=is_mapped, must_fit=not is_held)

        def undo() -> None:
            if isinstance(copy, OSError):
                if (now := status_at(path)) is None or version_of(now) != version_of(status):
                    raise copy
            elif not copy.matches(status_at(path)):
                with closing(open_same(path, os.O_WRONLY, self._now(identity))) as target:
                    self.old.write_back(copy, target)

        file = self._files[identity] = WrittenFile([path], identity, version_of(status), is_mapped=is_mapped)
        self._entries.append(_Entry((path,), undo, file))
        self._open.add(file)
        if is_held:
            self._held.add(identity)
        return file

    def _save_nameless(self, link: str) -> None:
        """As `tempfile.TemporaryFile` makes them."""
        descriptor = self._descriptors.enter_context(closing(os.open(link, os.O_RDWR | os.O_NONBLOCK)))
        path = os.readlink(f"/proc/self/fd/{descriptor}")
        if self.covers(path):
            copy = self.old.copy(descriptor, is_mapped=True, must_fit=False)
            self._entries.append(_Entry((path,), lambda: self.old.write_back(copy, descriptor)))

    def _copy(self, path: str, identity: Identity, **how: bool) -> Copy | OSError:
        try:
            with closing(open_same(path, os.O_RDONLY, identity)) as source:
                return self.old.copy(source, **how)
        except OSError as error:
            return OSError(error.errno, f"it could not be saved ({error.strerror})")

    def _maker(
        self, path: str, status: os.stat_result, file: WrittenFile | None
    ) -> Callable[[int, str], None]:
        """Keeps what is at `path`, and returns what makes it again."""
        if stat.S_ISDIR(status.st_mode):
            return lambda folder, name: _make_folder(folder, name, status)
        if kept := self.old.link(path):
            if file:
                file.paths.append(f"{self.old.path}/{kept}")
            return lambda folder, name: self.old.link_back(kept, folder, name)
        if stat.S_ISLNK(status.st_mode):
            target = os.readlink(path)
            return lambda folder, name: os.symlink(target, name, dir_fd=folder)
        if stat.S_ISFIFO(status.st_mode):
            return lambda folder, name: os.mkfifo(name, status.st_mode & 0o777, dir_fd=folder)
        copy = self._copy(path, identity_of(status))

        def from_copy(folder: int, name: str) -> None:
            if isinstance(copy, OSError):
                raise copy
            self.old.copy_back(copy, folder, name)
            if identity_of(status) in self._held or status.st_nlink > 1:
                self._problems[path] = _DETACHED

        return from_copy

    def _now(self, identity: Identity) -> Identity:
        return self._remade.get(identity, identity)

    def _is_at(self, path: str, identity: Identity) -> bool:
        return (status := status_at(path)) is not None and identity_of(status) == self._now(identity)

    def _bring_back(self, path: str, old: os.stat_result, make: Callable[[int, str], None]) -> None:
        if not self._is_at(path, identity_of(old)):
            with place(path) as (folder, name):
                make(folder, name)
                self._remade[identity_of(old)] = identity_of(os.lstat(name, dir_fd=folder))

    def _move_back(self, source: str, target: str, moved: os.stat_result) -> None:
        if self._is_at(target, identity_of(moved)) and not self._is_at(source, identity_of(moved)):
            if status_at(source):
                raise OSError(errno.EEXIST, f"another file has its name, so it is still {target}")
            with place(target) as (folder, name), place(source) as (old_folder, old_name):
                os.rename(name, old_name, src_dir_fd=folder, dst_dir_fd=old_folder)

    def _remove_made(self, path: str, is_folder: bool) -> None:
        """Where the code made a link or a pipe, a file with no other name is somebody else's."""
        now = status_at(path)
        if now and (not stat.S_ISREG(now.st_mode) or now.st_nlink > 1 or identity_of(now) in self._remade):
            _unmake(path, is_folder)

    def _remove(self, path: str, identity: Identity | None) -> None:
        if identity is not None and self._is_at(path, identity):
            _unmake(path, is_folder=False)


def _unmake(path: str, is_folder: bool) -> None:
    """A folder that holds somebody else's files stays."""
    try:
        with place(path) as (folder, name):
            (os.rmdir if is_folder else os.unlink)(name, dir_fd=folder)
    except OSError as error:
        if error.errno not in (errno.ENOENT, errno.ENOTEMPTY, errno.ENOTDIR, errno.EISDIR):
            raise


def _make_folder(folder: int, name: str, old: os.stat_result) -> None:
    os.mkdir(name, 0o700, dir_fd=folder)
    with closing(os.open(name, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=folder)) as made:
        os.chmod(made, stat.S_IMODE(old.st_mode))


def _database_of(path: str) -> str:
    return next((path.removesuffix(suffix) for suffix in DATABASE_LOGS if path.endswith(suffix)), path)
