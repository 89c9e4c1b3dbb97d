"""Digests that tell, within this process, whether a value is still the same."""

from __future__ import annotations

import contextlib
import enum
import hashlib
import marshal
import zlib
from typing import Any

from hutch._executors.declared import fields_of, is_declarable
from hutch._executors.records import lower_record
from hutch._worker.values import UnsendableValue
from hutch._worker.values.codec import Codec
from hutch._worker.values.format import Node
from hutch._worker.values.writer import FrameWriter


class _IdentityCodec(Codec):
    def pieces(self, value: Any, *, sort_sets: bool) -> list[bytes | memoryview]:
        writer = FrameWriter(self._lower)
        writer.drain, writer.sort_sets = False, sort_sets
        try:
            return writer.frame(value)
        except UnsendableValue:
            return []

    def _lower_own(self, value: Any, writer: FrameWriter) -> Node | None:
        if isinstance(value, enum.Enum):
            return Node("member", (id(type(value)), value.value))
        return Node("record", (id(type(value)), fields_of(value))) if is_declarable(type(value)) else None

    def _lower_unknown(self, value: Any, writer: FrameWriter) -> Node:
        node = lower_record(value, writer, int)
        is_immutable = node is not None and id(value) not in writer.records
        return Node("object", (None if is_immutable else id(value), node))


_codec = _IdentityCodec()


def digest(value: Any) -> bytes | None:
    """No sandbox can make another value with the same one. None if `value` cannot be encoded."""
    hasher, pieces = hashlib.blake2b(), _codec.pieces(value, sort_sets=True)
    for piece in pieces:
        hasher.update(piece)
    return hasher.digest() if pieces else None


def checksum(value: Any) -> int:
    """Quicker than `digest`, for changes that nobody is hiding."""
    with contextlib.suppress(ValueError):  # It takes only built-in data and buffers, at C speed.
        return zlib.crc32(marshal.dumps(value, 2))  # Later versions depend on reference counts.
    total = 0
    for piece in _codec.pieces(value, sort_sets=False):
        total = zlib.crc32(piece, total)
    return total
