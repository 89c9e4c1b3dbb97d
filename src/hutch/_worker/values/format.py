"""The layout of a frame, and the table of the kinds of value that it can hold.

A frame is one value. A value is a tag byte and what the tag calls for; all numbers are little-endian.
Built-in data has tags of its own. Anything else is a *node*: the name of a kind, arguments that are
values, and perhaps raw bytes. Stores keep frames, so a tag or a kind never changes its meaning.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from struct import Struct
from typing import Any, NamedTuple, TypeVar

MAX_FRAME_BYTES = 2**31 - 1
MAX_DEPTH = 200
MAX_VALUES = 32_000_000
"""Python objects in one frame. Containers and nodes count for more, as they take more memory."""
CONTAINER_WEIGHT = 4
NODE_WEIGHT = 16

# These tags start a range: the distance into it is the length, or the integer itself.
SHORT_TEXT, SMALL_INT, SHORT_TUPLE, SHORT_LIST, SHORT_DICT = 0, 64, 128, 144, 160
NONE, TRUE, FALSE, INT, FLOAT = range(176, 181)
# These are followed by a 32-bit length.
TEXT, BYTES, BIG_INT, TUPLE, LIST, DICT, SET, FROZENSET, INTS, FLOATS, TEXTS, NODE, RAW_NODE = range(181, 194)

TAGGED_INT = Struct("<Bq")
TAGGED_FLOAT = Struct("<Bd")
TAGGED_LENGTH = Struct("<BI")

ALIGNMENT = 16
"""Raw bytes start at a multiple of this, so that an array can be used where it lies."""
LARGE_BYTES = 1 << 16
"""From this size, bytes are passed by reference rather than copied."""

Buffer = bytes | bytearray | memoryview


class Node(NamedTuple):
    """A value taken apart. `raw` is pieces of one run of bytes.

    `exposing`, unless None, says whether the host objects among `args` answer to their methods.
    Without `drain`, the generators among them are not used up.
    """

    kind: str
    args: tuple[Any, ...] = ()
    raw: Sequence[Buffer] | None = None
    exposing: bool | None = None
    drain: bool = True


class NodeKind(NamedTuple):
    """How to put a node together. `accepts` has the exact types of each argument; empty means any."""

    build: Callable[..., Any]
    accepts: tuple[tuple[type, ...], ...]


Accepted = type | tuple[type, ...]
ANY: Accepted = ()
MAYBE_INT: Accepted = (int, type(None))
MAYBE_STR: Accepted = (str, type(None))

KINDS: dict[str, NodeKind] = {}
"""The kinds that every end builds alike. A frame can call nothing but these and its end's own."""

_Builder = TypeVar("_Builder", bound=Callable[..., Any])


def kind(build: Callable[..., Any], *accepts: Accepted) -> NodeKind:
    return NodeKind(build, tuple(types if isinstance(types, tuple) else (types,) for types in accepts))


def builds(name: str, *accepts: Accepted) -> Callable[[_Builder], _Builder]:
    """Register a builder. Raw bytes come as a last argument, a `memoryview`.

    An argument may be any value that a frame can hold: a `range` of 10**18, or a host object behind
    an opaque handle. A builder must check the type of whatever it iterates, calls or converts.
    """

    def register(build: _Builder) -> _Builder:
        KINDS[name] = kind(build, *accepts)
        return build

    return register


def all_of(items: Sequence[Any], *types: type) -> bool:
    return set(map(type, items)).issubset(types)
