"""The lines of a task file."""

from __future__ import annotations

import io
import re
from collections.abc import Iterator
from functools import partial
from typing import BinaryIO

from hutch._batch.errors import BatchInputError
from hutch._values.decoding import DecodingError, encoding_of

LONGEST_LINE = 4 << 20

_ADVICE = "Save the file as UTF-8, or name its encoding with --encoding (encoding= in Python)."
_UNDECODED = re.compile("[\0\udc80-\udcff]")


class TextFile:
    """The lines of a seekable file, as often as they are wanted. Every kind of line end becomes `\\n`."""

    def __init__(self, file: BinaryIO, name: str, encoding: str | None = None) -> None:
        self.name = name
        self._file = file
        file.seek(0)
        try:
            self._encoding = _known(encoding) if encoding else encoding_of(file)
        except DecodingError as error:
            raise BatchInputError(f"{name} cannot be read: {error}. {_ADVICE}") from None

    def problem(self, line: int, text: str) -> BatchInputError:
        return BatchInputError(f"{self.name}, line {line}: {text}")

    def lines(self) -> Iterator[str]:
        self._file.seek(0)
        text = io.TextIOWrapper(self._file, self._encoding, "surrogateescape")
        try:
            for number, line in enumerate(iter(partial(text.readline, LONGEST_LINE + 1), ""), 1):
                if len(line) > LONGEST_LINE:
                    raise self.problem(number, f"a line may have at most {LONGEST_LINE:,} characters.")
                if _UNDECODED.search(line):
                    raise self.problem(number, f"this is not {self._encoding} text. {_ADVICE}")
                yield line.lstrip("\ufeff")  # Files that were joined have a mark at each joint.
        except UnicodeError:
            raise BatchInputError(
                f"{self.name} is not {self._encoding} text, or is cut off. {_ADVICE}"
            ) from None
        finally:
            if not self._file.closed:
                text.detach()


def _known(encoding: str) -> str:
    try:
        io.TextIOWrapper(io.BytesIO(), encoding)
    except LookupError:
        raise BatchInputError(f"There is no text encoding {encoding!r}. Try cp1251 or shift_jis.") from None
    return encoding
