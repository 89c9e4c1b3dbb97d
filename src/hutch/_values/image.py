"""`AgentImage`, apart from the other media because defining it imports Pillow."""

from __future__ import annotations

import io
import os
import zlib
from typing import TYPE_CHECKING, Any

from hutch._values.agent_type import AgentType, as_array, as_image, is_array, temporary_file
from hutch._values.extras import require
from hutch._worker.png import encode_png

if TYPE_CHECKING:
    from PIL.Image import Image
else:
    try:
        from PIL.Image import Image
    except ModuleNotFoundError:
        Image = object  # The name still imports, and making one says what to install.


class AgentImage(AgentType, Image):
    """A PIL image. `value` is an image, a path, the bytes of an image file, or an array of pixels."""

    def __init__(self, value: Any) -> None:
        raw = _open(value)
        Image.__init__(self)
        # Become the image, sharing its pixels, so that every method of Pillow works.
        vars(self).update(vars(raw._new(raw.im)))
        self.format = raw.format
        self.readonly = 1  # Pillow then copies the pixels before it first changes them.
        self._source = raw
        self._path = os.fspath(value) if isinstance(value, str | os.PathLike) else None

    def _is_unchanged(self) -> bool:
        return hasattr(self, "_source") and self.im is self._source.im

    def to_raw(self) -> Image:
        """The plain PIL image."""
        return self._source if self._is_unchanged() else self.copy()

    def to_string(self) -> str:
        """The path of a file that holds the image."""
        if not self._is_unchanged():
            self._source, self._path = self.copy(), None
        if self._path is None:
            self._path = temporary_file(encode_png(self), ".png")
            self.im, self.readonly = self._source.im, 1
        return self._path

    def __eq__(self, other: object) -> bool:
        image = as_image(other)
        return image is not None and self.copy() == image.copy()

    def __reduce__(self) -> tuple[Any, ...]:
        return AgentImage, (self.copy(),)


def _open(value: Any) -> Image:
    pillow = require("PIL.Image", extra="vision", feature="AgentImage")
    image = as_image(value)
    if image is None and isinstance(value, bytes | str | os.PathLike):
        image = pillow.open(io.BytesIO(_without_damaged_notes(value)) if isinstance(value, bytes) else value)
    elif image is None and is_array(value):
        pixels = as_array(value)
        if pixels.dtype.kind == "f" and pixels.max(initial=0) <= 1:
            pixels = (pixels * 255).round()
        image = pillow.fromarray(pixels if pixels.dtype.kind == "b" else pixels.clip(0, 255).astype("uint8"))
    if image is None:
        raise TypeError(f"AgentImage takes an image, a path, bytes or an array, not {type(value).__name__}.")
    image.load()
    return image


def _without_damaged_notes(content: bytes) -> bytes:
    """A PNG without the optional chunks that fail their checksum. Browsers skip those; Pillow gives up."""
    if not content.startswith(b"\x89PNG"):
        return content
    kept, start = [content[:8]], 8
    while start < len(content):
        end = start + 12 + int.from_bytes(content[start : start + 4])
        chunk = content[start:end]
        if not chunk[4:5].islower() or zlib.crc32(chunk[4:-4]) == int.from_bytes(chunk[-4:]):
            kept.append(chunk)
        start = end
    return b"".join(kept)
