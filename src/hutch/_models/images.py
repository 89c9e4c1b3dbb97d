"""Images, in the forms that providers take."""

from __future__ import annotations

import base64
import io
import os
import weakref
import zlib
from pathlib import Path
from typing import Any

from hutch._values.extras import require
from hutch._worker.png import encode_png

_SIGNATURES = {
    b"\x89PNG": "image/png",
    b"\xff\xd8": "image/jpeg",
    b"GIF8": "image/gif",
    b"RIFF": "image/webp",
}

# Every step sends the earlier images again, and a checksum costs a fiftieth of a PNG encoding.
_encoded: dict[int, tuple[object, str]] = {}


def image_url(image: Any) -> str:
    """A URL for a PIL image, an `AgentImage`, an array, a file's bytes or path, or a URL."""
    if isinstance(image, str) and image.startswith(("data:", "http://", "https://")):
        return image
    if hasattr(image, "to_raw"):
        image = image.to_raw()
    if isinstance(image, str | os.PathLike):
        image = Path(image).read_bytes()
    if isinstance(image, bytes):
        return _data_url(image)
    if hasattr(image, "save"):
        return _cached_png_url(image)
    if hasattr(image, "__array_interface__"):
        return _png_url(_pillow().fromarray(image))
    raise TypeError(f"An image must be a PIL image, an array, bytes or a path, not {type(image).__name__}.")


def split_data_url(url: str) -> tuple[str, str] | None:
    """The media type and base64 text of a data URL; None for any other URL."""
    if not url.startswith("data:"):
        return None
    header, _, data = url.partition(",")
    return header.removeprefix("data:").partition(";")[0], data


def open_data_url(url: str) -> Any:
    """The RGB picture that a data URL holds."""
    parts = split_data_url(url)
    if parts is None:
        raise ValueError(
            "A model that runs in this process does not fetch images. Pass the image, not its URL."
        )
    return _pillow().open(io.BytesIO(base64.b64decode(parts[1]))).convert("RGB")


def _pillow() -> Any:
    return require("PIL.Image", extra="vision", feature="Sending images to a model")


def _data_url(data: bytes) -> str:
    for signature, media_type in _SIGNATURES.items():
        if data.startswith(signature):
            return f"data:{media_type};base64,{base64.b64encode(data).decode()}"
    return _png_url(_pillow().open(io.BytesIO(data)))


def _png_url(image: Any) -> str:
    return _data_url(encode_png(image))


def _cached_png_url(image: Any) -> str:
    fingerprint = (image.size, image.mode, zlib.crc32(image.tobytes()), image.getpalette())
    known = _encoded.get(id(image))
    if known is None:
        weakref.finalize(image, _encoded.pop, id(image), None)
    if known is None or known[0] != fingerprint:
        known = _encoded[id(image)] = (fingerprint, _png_url(image))
    return known[1]
