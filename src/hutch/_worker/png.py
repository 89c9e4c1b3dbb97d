"""Images as PNG files, for the worker and the host alike."""

import io
from typing import Any

SIGNATURE = b"\x89PNG\r\n\x1a\n"
_STORABLE_MODES = ("1", "L", "LA", "I;16", "P", "RGB", "RGBA")


def encode_png(image: Any) -> bytes:
    if image.mode not in _STORABLE_MODES:
        image = image.convert({"La": "LA", "PA": "RGBA", "RGBa": "RGBA"}.get(image.mode, "RGB"))
    file = io.BytesIO()
    image.save(file, "PNG")
    return file.getvalue()


def open_png(png: bytes) -> Any:
    from PIL import Image

    return Image.open(io.BytesIO(png))
