"""Recorded images as PNG files."""

import io
from typing import Any

from hutch._values.plain import is_instance_of


def as_png(value: Any) -> bytes | None:
    """None for anything that is not an image."""
    if isinstance(value, bytes):
        return value if value.startswith(b"\x89PNG\r\n\x1a\n") else None
    if not is_instance_of(value, "PIL.Image", "Image") or 0 in value.size:
        return None
    buffer = io.BytesIO()
    (value if value.mode in ("1", "L", "LA", "P", "RGB") else value.convert("RGBA")).save(buffer, "PNG")
    return buffer.getvalue()
