"""The files of a far workspace that tools use: fetched before a call, and sent back after it."""

from __future__ import annotations

import contextlib
import os
import threading
from collections.abc import Callable

from hutch._executors.remote import transfer
from hutch._executors.remote.connection import RelayConnection
from hutch._executors.remote.mirror import WorkspaceMirror
from hutch._executors.working_folder import AskFolders, DirectFolder
from hutch._worker.workfiles import regular_files, version_of


class CopiedFolder(DirectFolder):
    def __init__(
        self, mirror: WorkspaceMirror, ask_folders: AskFolders, connection: Callable[[], RelayConnection]
    ) -> None:
        super().__init__(lambda: os.path.join(mirror.workspace.private, "for-tools"), ask_folders)
        self._mirror = mirror
        self._connection = connection
        self._lock = threading.Lock()
        self._marks: dict[str, str] = {}
        """The far version of each file that was fetched."""
        self._versions: dict[str, tuple[int, ...]] = {}
        """The host's version of each file, when it was last the same on both sides."""

    def fetch(self, name: str) -> None:
        with self._lock:
            listing = transfer.list_files(
                self._connection(), {"op": "list", "name": name}, self._mirror.max_bytes
            )
            for known in [
                each for each in self._versions if name in (".", each) or each.startswith(f"{name}/")
            ]:
                if known not in listing:
                    del self._versions[known]
                    self._marks.pop(known, None)
                    if os.path.lexists(place := os.path.join(self.path, known)):
                        os.unlink(place)
            with contextlib.suppress(OSError):
                os.rmdir(os.path.join(self.path, name))  # It may have been made only to hold a tool's output.
            is_folder = listing.pop(".", None) is not None
            os.makedirs(os.path.join(self.path, name if is_folder else os.path.dirname(name)), exist_ok=True)
            sizes = {each: size for each, (size, mark) in listing.items() if not self._is_current(each, mark)}
            for each in transfer.download(self._connection(), sizes, self.path):
                self._marks[each] = listing[each][1]
                self._versions[each] = version_of(os.stat(os.path.join(self.path, each)))

    def publish(self) -> None:
        with self._lock:
            for path, version in regular_files(self.path):
                name = os.path.relpath(path, self.path)
                if self._versions.get(name) != version:
                    self._versions[name] = version
                    self._marks.pop(name, None)
                    transfer.upload(self._connection(), {name: (path, "tool")})

    def _is_current(self, name: str, mark: str) -> bool:
        return self._marks.get(name) == mark and os.path.exists(os.path.join(self.path, name))
