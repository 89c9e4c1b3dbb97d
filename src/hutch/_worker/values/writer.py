"""From a value to a frame."""

from __future__ import annotations

import struct
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from . import format as f
from .errors import UnsendableValue
from .format import CONTAINER_WEIGHT, MAX_DEPTH, NONE, SHORT_DICT, SHORT_LIST, SHORT_TUPLE, SMALL_INT, Node
from .losses import report_loss

_pack_int, _pack_float, _pack_length = f.TAGGED_INT.pack, f.TAGGED_FLOAT.pack, f.TAGGED_LENGTH.pack
_WORTH_PACKING = 16
_SHARED = "A list or dict that was in several places arrived as separate copies, which change separately."
_DEEPEST_RECORD = MAX_DEPTH // 2  # Objects can refer to each other in a chain of any length.


class _TooDeep(Exception):
    """Collects, while it unwinds, the values that led down."""

    def __init__(self) -> None:
        self.path: list[Any] = []


class FrameWriter:
    """Writes one frame. `lower` turns whatever is not built-in data into a node or a simpler value."""

    # Class-level defaults: a writer is made for every message, and most never touch these.
    drain = True
    sort_sets = False
    sort_keys = False
    exposing = False
    described: frozenset[type] = frozenset()
    """The declared classes whose description this frame already holds."""
    names: Mapping[int, str] = {}
    """The name of the variable being written, by the `id` of its value."""
    containers: dict[int, Any] | None = None
    """If set, gathers the lists and dicts by `id`, to notice one that comes twice."""
    has_room_for_records = True
    _room = f.MAX_VALUES
    _large_bytes = 0

    def __init__(self, lower: Callable[[Any, FrameWriter], Any]) -> None:
        self._lower = lower
        self.records: dict[int, tuple[int, Any]] = {}
        """The objects whose fields this frame already holds, by `id`, each after its number."""
        self._is_for_sorting = False
        self._out = bytearray()
        self._large: list[tuple[int, f.Buffer]] = []
        """Buffers left where they are, each with the place in `_out` where it belongs."""

    def frame(self, value: Any) -> list[bytes | memoryview]:
        try:
            self._write((value,), 0)
        except _TooDeep as error:
            raise UnsendableValue(_explain_depth(error.path)) from None
        except RecursionError:
            raise UnsendableValue("The value is nested too deeply to send from here.") from None
        if not self._large and len(self._out) < f.LARGE_BYTES:
            return [bytes(self._out)]
        self._check_size(0)
        out, start = memoryview(self._out), 0
        pieces: list[bytes | memoryview] = []
        for place, buffer in self._large:
            pieces += (out[start:place], memoryview(buffer))
            start = place
        return [piece for piece in (*pieces, out[start:]) if len(piece)]

    def _write(self, values: Iterable[Any], depth: int) -> None:  # noqa: C901
        # The common cases are spelled out in one loop, because a call costs more than any of them.
        if depth > MAX_DEPTH:
            raise _TooDeep
        out, containers = self._out, self.containers
        value = None
        try:
            for value in values:
                cls = type(value)
                if cls is str:
                    data = value.encode("utf-8", "surrogatepass")
                    if len(data) < 64:
                        out.append(len(data))
                        out += data
                    else:
                        self._write_sized(f.TEXT, data)
                elif cls is int:
                    if 0 <= value < 64:
                        out.append(SMALL_INT + value)
                    elif value.bit_length() < 64:
                        out += _pack_int(f.INT, value)
                    else:
                        size = value.bit_length() // 8 + 1
                        self._write_sized(f.BIG_INT, value.to_bytes(size, "little", signed=True))
                elif cls is tuple or cls is list or cls is dict:
                    count = len(value)
                    self._room -= CONTAINER_WEIGHT + (2 * count if cls is dict else count)
                    if self._room < 0:
                        raise _too_many()
                    if containers is not None and cls is not tuple:
                        if id(value) in containers:
                            report_loss(_SHARED)
                        containers[id(value)] = value
                    if cls is dict:
                        if self.sort_keys:
                            value = {key: value[key] for key in self._sorted(value, depth)}
                        if count < 16:
                            out.append(SHORT_DICT + count)
                        else:
                            out += _pack_length(f.DICT, count)
                        if count:
                            self._write((*value, *value.values()), depth + 1)
                    elif count >= _WORTH_PACKING:
                        self._write_long(value, depth)
                    else:
                        out.append((SHORT_TUPLE if cls is tuple else SHORT_LIST) + count)
                        if count:
                            self._write(value if cls is tuple else value[:], depth + 1)
                elif value is None:
                    out.append(NONE)
                elif cls is bool:
                    out.append(f.TRUE if value else f.FALSE)
                elif cls is float:
                    out += _pack_float(f.FLOAT, value)
                else:
                    self._write_other(value, depth)
        except _TooDeep as error:
            error.path.append(value)
            raise

    def _write_long(self, items: list[Any] | tuple[Any, ...], depth: int) -> None:
        if type(items) is list and self._write_packed(items):
            return
        self._out += _pack_length(f.LIST if type(items) is list else f.TUPLE, len(items))
        self._write(items[:], depth + 1)  # A copy, as another thread or a `repr` may change the list.

    def _write_packed(self, items: list[Any]) -> bool:
        """Write a list of only integers, floats or texts at C speed, if it is one."""
        cls = type(items[0])
        if cls not in (int, float, str) or not f.all_of(items, cls):
            return False
        if cls is str:
            joined = "\0".join(items)
            if joined.count("\0") != len(items) - 1:
                return False
            self._write_sized(f.TEXTS, joined.encode("utf-8", "surrogatepass"))
            return True
        tag, code = (f.INTS, "q") if cls is int else (f.FLOATS, "d")
        try:
            self._write_sized(tag, struct.pack(f"<{len(items)}{code}", *items))
        except struct.error:
            return False
        return True

    def _write_other(self, value: Any, depth: int) -> None:
        cls = type(value)
        if cls is bytes:
            self._write_sized(f.BYTES, value)
        elif cls is set or cls is frozenset:
            self._spend(CONTAINER_WEIGHT + len(value))
            self._out += _pack_length(f.SET if cls is set else f.FROZENSET, len(value))
            self._write(self._sorted(value, depth) if self.sort_sets else tuple(value), depth + 1)
        else:
            self.has_room_for_records = depth < _DEEPEST_RECORD and not self._is_for_sorting
            lowered = value if cls is Node else self._lower(value, self)
            if type(lowered) is Node:
                self._write_node(lowered, depth)
            else:
                self._write((lowered,), depth + 1)

    def _write_node(self, node: Node, depth: int) -> None:
        self._spend(f.NODE_WEIGHT + len(node.args))
        self._out += _pack_length(f.NODE if node.raw is None else f.RAW_NODE, len(node.args))
        outer = self.exposing, self.drain, self.containers
        self.drain &= node.drain
        if node.kind != "same":  # The parts of a node are often shared, with no meaning to the code.
            self.containers = None
        if node.exposing is not None:
            self.exposing = node.exposing
        self._write((node.kind, *node.args), depth + 1)
        self.exposing, self.drain, self.containers = outer
        if node.raw is not None:
            size = sum(map(len, node.raw))
            self._check_size(size)
            self._out += _pack_length(f.BYTES, size)
            self._out += bytes(-(len(self._out) + self._large_bytes) % f.ALIGNMENT)
            for piece in node.raw:
                self._append(piece)

    def _write_sized(self, tag: int, data: bytes) -> None:
        self._check_size(len(data))
        self._out += _pack_length(tag, len(data))
        self._append(data)

    def _append(self, data: f.Buffer) -> None:
        if len(data) < f.LARGE_BYTES:
            self._out += data
        else:
            self._large.append((len(self._out), data))
            self._large_bytes += len(data)

    def _sorted(self, values: Iterable[Any], depth: int) -> list[Any]:
        def written(value: Any) -> bytes:
            writer = FrameWriter(self._lower)
            writer.drain, writer.sort_sets, writer._is_for_sorting = False, True, True
            writer._write((value,), depth + 1)
            return b"".join((writer._out, *(buffer for _, buffer in writer._large)))

        return sorted(values, key=written)

    def _spend(self, weight: int) -> None:
        self._room -= weight
        if self._room < 0:
            raise _too_many()

    def _check_size(self, more: int) -> None:
        if len(self._out) + self._large_bytes + more > f.MAX_FRAME_BYTES:
            raise UnsendableValue("The value is larger than 2 GiB. Send it in parts, or as a file.")


def _too_many() -> UnsendableValue:
    return UnsendableValue(
        f"The value holds too many Python objects (the limit is {f.MAX_VALUES:,}, and less for containers). "
        "Send it in parts, as a numpy array, or as a file."
    )


def _explain_depth(path: list[Any]) -> str:
    seen = set()
    for value in reversed(path):
        if id(value) in seen:
            return f"This {type(value).__name__} contains itself. Send a copy without the cycle."
        seen.add(id(value))
    return f"The value is nested more than {MAX_DEPTH} levels deep. Send a flatter one."
