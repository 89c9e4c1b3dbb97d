"""Several streams on one pair of pipes. A packet is a kind, a number and a body."""

import struct
from typing import TypedDict

Packet = tuple[int, int, bytes]

GREETING = b"\nhutch relay 1\n"
"""The relay's first words. What comes before them, such as a login banner, is not ours."""

CHANNEL = 1
"""Either way, bytes of the worker's channel, numbered by how often that was replaced. None: it has ended."""

ECHO = 2
"""Sent straight back, to time the journey of what went before it."""

# From the host.
SETUP = 3
COMMAND = 4
"""A message for the supervisor."""
RESUME = 5
"""Like `COMMAND`, with a new channel of this number."""
ASK = 6
"""A line of JSON and then any data. Answered under its number by `PART`s and an `END`."""
TAKEN = 7
"""The number is how many more bytes of output and channel the host has dealt with."""

# From the relay.
NOTICE = 8
OUTPUT = 9
PART = 10
END = 11
"""The body is empty, or says what went wrong."""
BEAT = 12

BEAT_SECONDS = 0.5
CHUNK = 1 << 18
"""The most that a packet from the relay holds."""
WINDOW = 8 << 20
"""How far the worker may run ahead of the host."""
HEADER = struct.Struct("<BII")


class Setup(TypedDict):
    """What the host knows of a sandbox. The relay adds the paths."""

    limits: dict[str, object]
    """The entries of `Spec` that are the same on any machine."""
    imports: list[str]
    env: dict[str, str]
    read: dict[str, str]
    """Each path as the user gave it, and what it is called on the far side."""
    write: dict[str, str]
    workspace: str | None
    isolations: list[str]
    """What to try, in order."""
    how_to_install: str
    how_to_gain_access: str


def pack(kind: int, number: int = 0, body: bytes | memoryview = b"") -> bytes:
    return HEADER.pack(kind, number, len(body)) + body


class PacketSplitter:
    """Finds the packets in a stream."""

    def __init__(self, max_body: int = 2**32) -> None:
        self._max_body = max_body
        self._held = bytearray()

    def feed(self, data: bytes) -> list[Packet]:
        """The packets that are now whole. Raises `ValueError` for one that is too long."""
        held, packets = self._held, []
        held += data
        while len(held) >= HEADER.size:
            kind, number, size = HEADER.unpack_from(held)
            if size > self._max_body:
                raise ValueError(f"a packet of {size} bytes")
            if len(held) < (end := HEADER.size + size):
                break
            packets.append((kind, number, bytes(held[HEADER.size : end])))
            del held[:end]
        return packets
