"""Which store a target names. A process has one object for each, and looks after it at fork and exit."""

from __future__ import annotations

import atexit
import os
import re
import threading
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, Protocol, TypeVar

from hutch._store.backend import Backend
from hutch._types.errors import StoreError


class SharedStore(Protocol):
    def _flush(self) -> None: ...
    def _before_fork(self) -> None: ...
    def _after_fork(self, *, in_child: bool) -> None: ...


S = TypeVar("S", bound=SharedStore)

# A URL that went through `Path` has only one slash left, and must not become a folder named by its password.
_URL = re.compile(r"([a-z][a-z0-9+.-]+)://|(postgres(?:ql)?):/", re.IGNORECASE)

_guard = threading.RLock()
_stores: dict[str, Any] = {}
"""Kept for good: a second object for one target would not know of the first one's claims."""
_forking: list[SharedStore] = []


def default_store_path() -> str:
    """The command's store: `HUTCH_STORE`, which may be a URL, or a file in the user's data folder."""
    if chosen := os.environ.get("HUTCH_STORE", "").strip():
        return chosen
    import platformdirs

    return str(platformdirs.user_data_path("hutch", appauthor=False) / "runs.db")


def shared(target: str | os.PathLike[str], make: Callable[[Backend], S]) -> S:
    key, backend = _resolve(target)
    with _guard:
        store: S | None = _stores.get(key)
        if store is None:
            store = _stores[key] = make(backend())
        return store


def _resolve(target: str | os.PathLike[str]) -> tuple[str, Callable[[], Backend]]:
    if not isinstance(target, str | os.PathLike):
        raise TypeError(f"store must be a path or a postgresql:// URL, not {type(target).__name__}.")
    text = os.fsdecode(target)
    if url := _URL.match(text.strip()):
        if (url[1] or "").lower() not in ("postgresql", "postgres"):
            raise StoreError(
                f"A run store is a file's path, or a string that starts with postgresql://, not {url[0]}"
            )
        from hutch._store.postgres import PostgresBackend

        address = f"postgresql://{text.strip()[url.end() :]}"
        return address, partial(PostgresBackend, address)
    if text.strip() in ("", ":memory:") or "\0" in text:
        raise StoreError(f"A run store needs a file's path, not {text!r}. To keep nothing, pass store=None.")
    from hutch._store.sqlite import SqliteBackend

    path = Path(os.path.realpath(os.path.expanduser(text)))
    return str(path), partial(SqliteBackend, path)


def _before_fork() -> None:
    _guard.acquire()
    for store in list(_stores.values()):
        store._before_fork()
        _forking.append(store)


def _after_fork(in_child: bool) -> None:
    global _guard
    while _forking:
        _forking.pop()._after_fork(in_child=in_child)
    if in_child:
        _guard = threading.RLock()
    else:
        _guard.release()


@atexit.register
def _flush_all() -> None:
    for store in list(_stores.values()):
        store._flush()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_before_fork,
        after_in_parent=partial(_after_fork, False),
        after_in_child=partial(_after_fork, True),
    )
