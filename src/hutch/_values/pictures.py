"""Telling the images among values."""

from typing import Any

from hutch._values.plain import is_instance_of
from hutch._worker.png import SIGNATURE, encode_png


def is_picture(value: Any) -> bool:
    if isinstance(value, bytes):
        return value.startswith(SIGNATURE)
    return is_instance_of(value, "PIL.Image", "Image") and 0 not in value.size


def as_png(value: Any) -> bytes | None:
    """None for anything that is not an image."""
    if not is_picture(value):
        return None
    return value if isinstance(value, bytes) else encode_png(value)
