"""What a step prints, in bounded memory."""

from __future__ import annotations

import codecs
import threading
from collections.abc import Callable

_Decoder = codecs.getincrementaldecoder("utf-8")


class OutputBuffer:
    """Keeps the first and last `limit / 2` characters. Only the first `limit` are passed on live."""

    def __init__(self, limit: int, on_print: Callable[[str], object] | None = None) -> None:
        self.bytes = 0
        self._limit = limit
        self._on_print = on_print
        self._decoder = _Decoder("replace")
        self._lock = threading.Lock()
        self._head: list[str] = []
        self._tail = ""
        self._length = self._passed_on = 0

    def stream_to(self, on_print: Callable[[str], object] | None) -> None:
        self._on_print = on_print
        self.write("")

    def add(self, data: bytes) -> None:
        self.bytes += len(data)
        self.write(self._decoder.decode(data))

    def write(self, text: str) -> None:
        with self._lock:
            room = max(self._limit - self._length, 0)
            self._length += len(text)
            if text and room:
                self._head.append(text[:room])
            self._tail += text[room:][-self._limit :]
            if len(self._tail) > 2 * self._limit:
                self._tail = self._tail[-self._limit :]
            if (on_print := self._on_print) is None:
                return
            new, self._passed_on = "".join(self._head[self._passed_on :]), len(self._head)
        if new:
            on_print(new)

    @property
    def text(self) -> str:
        with self._lock:
            kept, missing = "".join(self._head) + self._tail, self._length - self._limit
        if missing <= 0:
            return kept
        half = self._limit // 2
        return f"{kept[:half]}\n[... {missing:,} characters cut ...]\n{kept[half - self._limit :]}"
