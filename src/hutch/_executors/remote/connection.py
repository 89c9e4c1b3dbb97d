"""Packets to and from a relay. Two threads do all the blocking, so that nobody else can hang."""

from __future__ import annotations

import binascii
import contextlib
import itertools
import json
import os
import queue
import threading
import time
from collections.abc import Iterator
from dataclasses import dataclass, field

from hutch._control.cancel import current_token
from hutch._executors.remote import bundle
from hutch._executors.remote.transit import TransitTimer
from hutch._executors.remote.transport import Transport
from hutch._types.errors import SandboxError
from hutch._worker.control_channel import Message
from hutch._worker.remote import packets
from hutch._worker.remote.packets import Packet, Setup, pack

_CHECK_SECONDS = 0.05
_CLOSE_SECONDS = 10
_ABANDON_SECONDS = 3
_WRITE_BYTES = 1 << 20
_MAX_NOISE = 1000
_MAX_LINE = 1 << 27
_PACKET_COST = 64
"""What a waiting packet is taken to weigh beyond its body."""
_MAX_BACKLOG = 80 * packets.WINDOW


class RelayRefusal(Exception):
    """The relay could not do what was asked, and is none the worse for it."""


@dataclass
class RelayReply:
    max_bytes: int
    data: bytearray = field(default_factory=bytearray)
    problem: str = ""
    is_whole: threading.Event = field(default_factory=threading.Event)


class RelayConnection:
    """The far side is not trusted: whatever it sends, memory and waiting are bounded."""

    def __init__(self, transport: Transport, setup: Setup, patience: float) -> None:
        """The connection counts as lost after `patience` seconds of waiting with no sign of life."""
        self._transport = transport
        self._patience = patience
        self.transit = TransitTimer(patience)
        self._pid = os.getpid()
        self._outbox: queue.SimpleQueue[list[bytes] | None] = queue.SimpleQueue()
        self._inbox: queue.SimpleQueue[Packet | None] = queue.SimpleQueue()
        self._numbers = itertools.count(1)
        self._answers: dict[int, RelayReply] = {}
        self._failure: str | None = None
        self._is_open = False
        self._greeted = threading.Event()
        self._noise = b""
        self._arrived = self._taken = 0
        self._silence, self._checked = 0.0, time.monotonic()
        self.post([pack(packets.SETUP, 0, json.dumps(setup).encode())])
        self._reader = threading.Thread(target=self._read_all, name="hutch-remote-in", daemon=True)
        self._reader.start()

    def post(self, packed: list[bytes]) -> None:
        """Have these packets sent, one after the other. Safe in a signal handler."""
        if self._failure is None:
            self._outbox.put(packed)

    def take(self, timeout: float | None) -> Packet | None:
        """The next packet that is no answer. Raises `SandboxError` after the last."""
        deadline = None if timeout is None else time.monotonic() + timeout
        while True:
            wait = packets.BEAT_SECONDS if deadline is None else max(0, deadline - time.monotonic())
            with contextlib.suppress(queue.Empty):
                if packet := self._inbox.get(self._failure is None, min(wait, packets.BEAT_SECONDS)):
                    self._taken += len(packet[2]) + _PACKET_COST
                    return packet
            if self._inbox.empty():
                self._check()
            if not wait:
                return None

    @property
    def has_more(self) -> bool:
        return self._failure is None and not self._inbox.empty()

    def ask(self, request: Message, data: bytes = b"", *, max_bytes: int = 0) -> RelayReply:
        number, answer = next(self._numbers), RelayReply(max_bytes)
        self._answers[number] = answer
        self.post([pack(packets.ASK, number, json.dumps(request).encode() + b"\n" + data)])
        return answer

    def result(self, answer: RelayReply, *, cancellable: bool = True) -> bytearray:
        """Raises `RelayRefusal` or `SandboxError`."""
        while not answer.is_whole.wait(_CHECK_SECONDS):
            self._check()
            if cancellable:
                current_token().check()
        if answer.problem:
            raise RelayRefusal(answer.problem)
        return answer.data

    def wait_for_greeting(self) -> None:
        while not self._greeted.wait(_CHECK_SECONDS):
            self._check()
            current_token().check()

    def close(self) -> None:
        if os.getpid() != self._pid:
            self._transport.disown()
            return
        grace = 0 if self._failure else _CLOSE_SECONDS if self._greeted.is_set() else _ABANDON_SECONDS
        self._fail("The sandbox was closed while it was in use.")
        self._transport.close(grace)

    def _check(self) -> None:
        now = time.monotonic()
        if self._is_open:  # A gap between checks is not the far side's fault: this process may have slept.
            self._silence += min(now - self._checked, 2 * packets.BEAT_SECONDS)
        self._checked = now
        patience = self._patience if self._greeted.is_set() else self._transport.start_seconds
        if self._failure is None and self._silence > patience:
            option = " (connection_timeout)" if self._greeted.is_set() else ""
            self._lose(f"Nothing came from it for {patience:g} seconds{option}.")
        if self._failure is not None:
            raise SandboxError(self._failure)

    def _lose(self, cause: str) -> None:
        if self._failure is not None:
            return
        account = self._transport.account()
        if self._greeted.is_set():
            sequel = "Its variables are gone. A run that has a store can be carried on with resume."
            lines = ["The connection to the sandbox was lost.", cause, account, sequel]
        else:
            noise = self._noise.decode(errors="replace").strip()
            lines = ["The sandbox could not start.", cause, account, noise, self._transport.advice(account)]
        self._fail("\n".join(filter(None, lines)))

    def _fail(self, failure: str) -> None:
        if self._failure is None:
            self._failure = failure
            self._outbox.put(None)
            self._inbox.put(None)

    def _write_all(self) -> None:
        try:
            self._transport.write(bundle.opening(self._transport.is_text))
            for batch in self._batches():
                self._transport.write(batch)
        except Exception as error:
            self._reader.join(_ABANDON_SECONDS)  # It may be about to read the reason.
            self._lose("" if isinstance(error, BrokenPipeError) else str(error))
        finally:
            with contextlib.suppress(Exception):
                self._transport.end_input()

    def _batches(self) -> Iterator[bytes]:
        """What is waiting goes together, since a write may cost a round trip."""
        batch = bytearray()
        while (packed := self._outbox.get()) is not None and self._failure is None:
            for packet in packed:
                batch += packet
                if len(batch) >= _WRITE_BYTES:
                    yield bytes(batch)
                    batch.clear()
            if batch and self._outbox.empty():
                yield bytes(batch)
                batch.clear()

    def _read_all(self) -> None:
        try:
            self._transport.open()
        except Exception as error:
            self._fail(str(error))
            self._transport.close(0)
            return
        self._is_open = True
        threading.Thread(target=self._write_all, name="hutch-remote-out", daemon=True).start()
        stream, splitter = self._after_greeting(), packets.PacketSplitter(packets.CHUNK)
        try:
            for data in _from_text(stream) if self._transport.is_text else stream:
                for packet in splitter.feed(data):
                    self._deliver(*packet)
            self._lose("")
        except ValueError as error:
            self._lose(f"It sent damaged data: {error}.")
        except Exception as error:
            self._lose(str(error))
        self._transport.close(1)
        with contextlib.suppress(Exception):
            for _ in stream:  # To its end, which releases the pipe.
                pass

    def _after_greeting(self) -> Iterator[bytes]:
        while data := self._transport.read():
            if not self._greeted.is_set():
                noise, greeting, data = (self._noise + data).partition(packets.GREETING)
                self._noise = noise[-_MAX_NOISE:]
                if not greeting:
                    continue
                self._greeted.set()
            self._silence = 0.0
            yield data

    def _deliver(self, kind: int, number: int, body: bytes) -> None:
        if kind in (packets.CHANNEL, packets.OUTPUT, packets.NOTICE):
            self._arrived += len(body) + _PACKET_COST
            if self._arrived - self._taken > _MAX_BACKLOG:
                raise ValueError("far more than was asked for")
            self._inbox.put((kind, number, body))
        elif kind == packets.ECHO:
            self.transit.arrive(number)
        elif kind == packets.PART and (answer := self._answers.get(number)):
            if len(answer.data) + len(body) > answer.max_bytes:
                answer.problem = f"it is larger than {answer.max_bytes:,} bytes"
            elif not answer.problem:
                answer.data += body
        elif kind == packets.END and (answer := self._answers.pop(number, None)):
            answer.problem = answer.problem or body[:_MAX_NOISE].decode(errors="replace")
            answer.is_whole.set()
        elif kind != packets.BEAT:
            raise ValueError("a packet out of turn")


def _from_text(stream: Iterator[bytes]) -> Iterator[bytes]:
    """Lines of base64."""
    held = bytearray()
    for data in stream:
        held += data
        if len(held) > _MAX_LINE:
            raise ValueError("an endless line")
        if b"\n" in data:
            *lines, held = held.split(b"\n")
            yield b"".join(binascii.a2b_base64(line, strict_mode=True) for line in lines)
