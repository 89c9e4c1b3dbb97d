"""Images as PNG files, for the worker and the host alike."""

import io
from typing import Any

SIGNATURE = b"\x89PNG\r\n\x1a\n"
ORIENTATION = 0x0112
_STORABLE_MODES = ("1", "L", "LA", "I;16", "P", "RGB", "RGBA")


def encode_png(image: Any) -> bytes:
    """Of the EXIF data, only which way is up is kept."""
    from PIL import Image

    image.load()
    exif = Image.Exif()
    if (orientation := image.getexif().get(ORIENTATION)) in range(2, 9):
        exif[ORIENTATION] = orientation
    if image.mode not in _STORABLE_MODES:
        image = image.convert({"La": "LA", "PA": "RGBA", "RGBa": "RGBA"}.get(image.mode, "RGB"))
    file = io.BytesIO()
    image.save(file, "PNG", exif=exif or None)
    return file.getvalue()


def open_png(png: bytes) -> Any:
    from PIL import Image

    return Image.open(io.BytesIO(png))
