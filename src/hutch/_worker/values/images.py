"""PIL images, as bare pixels: the receiver runs no file parser and no decompressor."""

from __future__ import annotations

import io
from typing import Any

from .classes import is_instance_of
from .errors import UnsendableValue, require
from .format import MAYBE_STR, Node, all_of, builds
from .losses import report_loss

_BITS_PER_PIXEL = {
    "1": 1,
    **dict.fromkeys(("L", "P"), 8),
    **dict.fromkeys(("LA", "La", "PA", "I;16", "I;16L", "I;16B", "I;16N"), 16),
    **dict.fromkeys(("RGB", "YCbCr", "LAB", "HSV"), 24),
    **dict.fromkeys(("RGBA", "RGBa", "RGBX", "CMYK", "I", "F"), 32),
}
_MAX_EMPTY_EXTENT = 1 << 16


def lower(value: Any) -> Node | None:
    if is_instance_of(value, "matplotlib.figure", "Figure"):
        value = figure_to_image(value)
    elif not is_instance_of(value, "PIL.Image", "Image"):
        return None
    pixels = value.tobytes()  # First, because loading a file can change the mode and the palette.
    if value.mode not in _BITS_PER_PIXEL:
        raise UnsendableValue(f"An image of mode {value.mode} cannot be sent. Convert it to RGB.")
    if getattr(value, "is_animated", False):
        report_loss("Of an image with several frames, only the current one arrived. Send its file's bytes.")
    palette = None
    if value.mode in ("P", "PA") and value.palette is not None:
        mode = "RGBA" if value.palette.mode == "RGBA" else "RGB"
        palette = (mode, bytes(value.getpalette(mode)))
    info = {key: item for key, item in value.info.items() if type(key) is str and _is_simple(item)}
    return Node("PIL.image", (value.mode, *value.size, palette, value.format, info), [pixels])


def figure_to_image(figure: Any) -> Any:
    from PIL import Image

    file = io.BytesIO()
    figure.savefig(file, format="png", bbox_inches="tight", pil_kwargs={"compress_level": 0})
    return Image.open(file)


def _is_simple(item: Any) -> bool:
    return all_of(item if type(item) is tuple else (item,), bool, int, float, str, bytes)


@builds("PIL.image", str, int, int, (tuple, type(None)), MAYBE_STR, dict, memoryview)
def _image(
    mode: str,
    width: int,
    height: int,
    palette: tuple[str, bytes] | None,
    file_format: str | None,
    info: dict[Any, Any],
    pixels: memoryview,
) -> Any:
    require(
        mode in _BITS_PER_PIXEL and 0 <= width < 2**31 and 0 <= height < 2**31, "it has a malformed image"
    )
    row_bytes = (width * _BITS_PER_PIXEL[mode] + 7) // 8
    require(row_bytes * height == len(pixels), "an image's size does not match its pixels")
    require(pixels or max(width, height) <= _MAX_EMPTY_EXTENT, "it has a huge empty image")
    require(all(map(_is_simple, info.values())), "it has a malformed image")
    from PIL import Image

    image = Image.frombytes(mode, (width, height), bytes(pixels))
    if palette is not None:
        require(tuple(map(type, palette)) == (str, bytes), "it has a malformed palette")
        require(palette[0] in ("RGB", "RGBA"), "it has a malformed palette")
        image.putpalette(palette[1], palette[0])
    image.format = file_format
    image.info.update(info)
    return image
