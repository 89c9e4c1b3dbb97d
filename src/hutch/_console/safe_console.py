"""A rich console that cannot fail a run."""

from __future__ import annotations

import sys
from contextlib import suppress
from typing import IO, TYPE_CHECKING, Any, Literal, cast

if TYPE_CHECKING:
    from rich.console import Console


def encodable(text: str, encoding: str | None) -> str:
    """`text` with whatever the encoding lacks spelled out as an escape."""
    encoding = encoding or "utf-8"
    return text.encode(encoding, "backslashreplace").decode(encoding)


class _TolerantStream:
    """Whatever `sys.stdout` or `sys.stderr` is at the moment. What it cannot take is escaped or dropped.

    Left to itself, rich exits the process on a closed pipe, and prints nothing more after one character
    that it cannot encode.
    """

    def __init__(self, name: str) -> None:
        self._name = name

    def __getattr__(self, attribute: str) -> Any:
        return getattr(getattr(sys, self._name), attribute)

    def write(self, text: str) -> int:
        with suppress(OSError, ValueError, AttributeError):
            stream = getattr(sys, self._name)
            stream.write(encodable(text, getattr(stream, "encoding", None)))
        return len(text)

    def flush(self) -> None:
        with suppress(OSError, ValueError, AttributeError):
            getattr(sys, self._name).flush()


def make_console(stream: Literal["stdout", "stderr"] = "stdout") -> Console:
    from rich.console import Console

    # In a notebook rich would make a new output cell of every streamed word.
    return Console(file=cast(IO[str], _TolerantStream(stream)), highlight=False, force_jupyter=False)
