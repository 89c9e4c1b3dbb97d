"""Making, recognising and opening a store's SQLite file."""

from __future__ import annotations

import sqlite3
import time
from collections.abc import Callable, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any, TypeVar

from hutch._store import schema
from hutch._store.lockfile import LockFile
from hutch._types.errors import StoreError

T = TypeVar("T")

_APPLICATION_ID = int.from_bytes(b"htch")
_SMALLEST_DATABASE = 512  # SQLite takes a file of one byte for an empty database, and overwrites it.
_BUSY_SECONDS = 60
_CREATION_LOCK = "\0create"  # No run has this id.


class SqliteConnection(sqlite3.Connection):
    def query(self, sql: str, parameters: Sequence[Any] = (), /) -> list[Any]:
        return patiently(lambda: self.execute(sql, parameters).fetchall())

    def pragma(self, text: str) -> Any:
        return self.query(f"PRAGMA {text}")[0][0]


def patiently(statement: Callable[[], T]) -> T:
    """Wait for other processes. SQLite's own waits grow ever longer, so a busy writer would starve us."""
    deadline = time.monotonic() + _BUSY_SECONDS
    while True:
        try:
            return statement()
        except sqlite3.OperationalError as error:
            if error.sqlite_errorcode & 0xFF != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                raise
        time.sleep(0.001)


def connect(path: Path, mode: str = "rw") -> SqliteConnection:
    return sqlite3.connect(
        f"{path.as_uri()}?mode={mode}",
        uri=True,
        timeout=0,
        isolation_level=None,
        check_same_thread=False,
        factory=SqliteConnection,
    )


def create_if_missing(path: Path, locks: LockFile) -> None:
    """Put a whole, empty store in place at once, so that nobody meets half of one."""
    if _size(path):
        return
    for folder in reversed(path.parents):
        if not folder.is_dir():
            folder.mkdir(mode=0o700, exist_ok=True)
    with locks.waiting_for(_CREATION_LOCK):
        if _size(path):
            return
        draft = Path(f"{path}-new")
        # A log that outlived a deleted store must not be played into this one.
        for stale in (draft, f"{draft}-wal", f"{draft}-shm", f"{path}-wal", f"{path}-shm"):
            Path(stale).unlink(missing_ok=True)
        try:
            draft.touch(mode=0o600, exist_ok=False)
            with closing(connect(draft)) as connection:
                connection.query("PRAGMA journal_mode = MEMORY")
                connection.query("PRAGMA auto_vacuum = INCREMENTAL")
                _migrate(connection, path)
                connection.query("PRAGMA journal_mode = WAL")
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)


def open_for_writing(path: Path, *, verify: bool, alone: bool = False) -> SqliteConnection:
    """A connection to an up-to-date store. With `verify`, every page is checked first.

    One that is `alone` shuts out all others, and so needs no file of shared memory.
    """
    if path.is_dir():
        raise StoreError(f"The run store {path} is a folder. Name a file, such as {path / 'runs.db'}.")
    if _size(path) < _SMALLEST_DATABASE:
        raise foreign(path)
    if _size(Path(f"{path}-wal")) and not alone:
        # Closing a connection that can write would fold the log into a file that is then refused.
        with closing(connect(path, "ro")) as onlooker:
            _is_current(onlooker, path, verify)
        verify = False
    connection = connect(path)
    try:
        if alone:
            connection.query("PRAGMA locking_mode = EXCLUSIVE")
        if not _is_current(connection, path, verify):
            _migrate(connection, path)
        connection.query("PRAGMA journal_mode = WAL")
        connection.query("PRAGMA secure_delete = ON")
        # A short log is soon written over, which syncs faster than a file that grows.
        connection.query("PRAGMA wal_autocheckpoint = 200")
        connection.query(f"PRAGMA journal_size_limit = {8 << 20}")
    except BaseException:
        connection.close()
        raise
    return connection


def foreign(path: Path) -> StoreError:
    return StoreError(
        f"{path} is not a hutch run store, or is damaged. It was left as it is: use another path."
    )


def damaged(path: Path) -> StoreError:
    return StoreError(
        f"The run store {path} is damaged. It was left as it is: restore a backup, or use another path."
    )


def _is_current(connection: SqliteConnection, path: Path, verify: bool) -> bool:
    if connection.pragma("application_id") != _APPLICATION_ID:
        raise foreign(path)
    current = schema.is_current(connection.pragma("user_version"), str(path))
    if verify and connection.pragma("quick_check(1)") != "ok":
        raise damaged(path)
    return current


def _migrate(connection: SqliteConnection, path: Path) -> None:
    connection.query("BEGIN IMMEDIATE")
    with connection:
        version = connection.pragma("user_version")
        if not schema.is_current(version, str(path)):
            connection.query(f"PRAGMA user_version = {schema.migrate(connection.query, version)}")
            connection.query(f"PRAGMA application_id = {_APPLICATION_ID}")


def _size(path: Path) -> int:
    try:
        return path.stat().st_size
    except FileNotFoundError:
        return 0
