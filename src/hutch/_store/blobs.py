"""Large values, kept once under their SHA-256 for as long as some run uses them."""

from __future__ import annotations

import hashlib
from collections.abc import Collection, Mapping

from hutch._store.backend import Backend, Query, batches, insert, marks
from hutch._types.errors import StoreError

LARGEST_VALUE = 512 << 20

EVENTS = ""
"""The holder of the blobs in a run's events. An attachment holds its own, under its key."""

_LARGEST_BATCHED = 1 << 20


class MissingBlobError(StoreError):
    """A value was deleted while it was being read, or the store is damaged."""


def add(blobs: dict[str, bytes], data: bytes) -> str:
    """Put `data` among the blobs that are to be saved, and return its digest."""
    if len(data) > LARGEST_VALUE:
        raise StoreError(
            f"A value of {len(data) >> 20} MiB cannot be recorded: the limit is {LARGEST_VALUE >> 20} MiB. "
            "Write it to a file, and pass the path."
        )
    digest = hashlib.sha256(data).hexdigest()
    blobs[digest] = data
    return digest


def load(backend: Backend, digest: str) -> bytes:
    for (data,) in backend.read("SELECT data FROM hutch_blobs WHERE digest = ?", (digest,)):
        if isinstance(data, bytes) and hashlib.sha256(data).hexdigest() == digest:
            return data
    raise MissingBlobError(
        f"A value in the run store {backend.name} is damaged, or its run was just deleted."
    )


def save(query: Query, root_id: str, holder: str, blobs: Mapping[str, bytes]) -> None:
    """The caller must have taken its turn on the digests."""
    for digests in batches(list(blobs)):
        known = query(f"SELECT digest FROM hutch_blobs WHERE digest IN {marks(digests)}", digests)
        new = [(digest, blobs[digest]) for digest in sorted(set(digests) - {digest for (digest,) in known})]
        insert(query, "hutch_blobs", [row for row in new if len(row[1]) <= _LARGEST_BATCHED])
        for row in new:
            if len(row[1]) > _LARGEST_BATCHED:
                insert(query, "hutch_blobs", [row])
        uses = [(root_id, holder, digest) for digest in digests]
        insert(query, "hutch_blob_uses", uses, "ON CONFLICT DO NOTHING")


def replace(backend: Backend, query: Query, root_id: str, holder: str, blobs: Mapping[str, bytes]) -> None:
    """Make `blobs` all that `holder` holds."""
    rows = query("SELECT digest FROM hutch_blob_uses WHERE root_id = ? AND holder = ?", (root_id, holder))
    before = {digest for (digest,) in rows}
    backend.take_turn(query, "blob", before ^ blobs.keys())
    for digests in batches(list(before - blobs.keys())):
        query(
            f"DELETE FROM hutch_blob_uses WHERE root_id = ? AND holder = ? AND digest IN {marks(digests)}",
            (root_id, holder, *digests),
        )
        _drop_unused(query, digests)
    save(query, root_id, holder, {digest: data for digest, data in blobs.items() if digest not in before})


def drop_run(backend: Backend, query: Query, root_id: str) -> None:
    rows = query("SELECT DISTINCT digest FROM hutch_blob_uses WHERE root_id = ?", (root_id,))
    used = [digest for (digest,) in rows]
    backend.take_turn(query, "blob", used)
    query("DELETE FROM hutch_blob_uses WHERE root_id = ?", (root_id,))
    for digests in batches(used):
        _drop_unused(query, digests)


def _drop_unused(query: Query, digests: Collection[str]) -> None:
    query(
        f"DELETE FROM hutch_blobs WHERE digest IN {marks(digests)} "
        "AND NOT EXISTS (SELECT 1 FROM hutch_blob_uses AS uses WHERE uses.digest = hutch_blobs.digest)",
        list(digests),
    )
