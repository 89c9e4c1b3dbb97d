"""Text, images and audio as an agent returns them. Pillow is imported only once `AgentImage` is asked for."""

from __future__ import annotations

import functools
import io
import os
import wave
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from hutch._values.agent_type import AgentType, as_array, as_image, as_raw, is_array, temporary_file
from hutch._values.extras import require
from hutch._values.plain import is_instance_of

if TYPE_CHECKING:
    from PIL.Image import Image

    from hutch._values.image import AgentImage

__all__ = [
    "AgentAudio",
    "AgentImage",
    "AgentText",
    "AgentType",
    "as_agent_type",
    "as_array",
    "as_image",
    "as_raw",
    "images_in",
    "is_array",
]


def __getattr__(name: str) -> Any:
    if name == "AgentImage":
        from hutch._values.image import AgentImage

        return AgentImage
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


class AgentText(AgentType, str):
    """A `str`."""

    def __new__(cls, value: object) -> Self:
        return super().__new__(cls, value)

    def to_raw(self) -> str:
        return str.__str__(self)

    def to_string(self) -> str:
        return self.to_raw()


class AgentAudio(AgentType, str):
    """Sound, as a `str` that is the path of its file.

    `value` is a path, the bytes of a sound file, samples from -1 to 1, or `(samplerate, samples)`.
    """

    samplerate: int
    _samples: Any

    def __new__(cls, value: Any, samplerate: int = 16_000) -> Self:
        samples = None
        if isinstance(value, AgentAudio):
            path, samplerate, samples = value.to_string(), value.samplerate, value._samples
        elif isinstance(value, str | os.PathLike):
            path = os.fspath(value)
        elif isinstance(value, bytes):
            path = temporary_file(value, _SOUND_SUFFIXES.get(value[:4], ".mp3"))
        elif _is_samples(value):
            samplerate, samples = value if isinstance(value, tuple) else (samplerate, value)
            path = temporary_file(_as_wav(samples, samplerate), ".wav")
        else:
            raise TypeError(f"AgentAudio takes a path, bytes or samples, not {type(value).__name__}.")
        audio = super().__new__(cls, path)
        audio.samplerate, audio._samples = samplerate, samples
        return audio

    def to_raw(self) -> Any:
        """The samples: as they were given, or read from the file into a numpy array."""
        if self._samples is None:
            self._samples, self.samplerate = _read_sound(self.to_string())
        return self._samples

    def to_string(self) -> str:
        return str.__str__(self)

    def _ipython_display_(self) -> None:
        display = require("IPython.display", extra="audio", feature="Playing audio in a notebook")
        display.display(display.Audio(self.to_string()))


_MAX_MIXED_ITEMS = 16
_SOUND_SUFFIXES = {b"RIFF": ".wav", b"fLaC": ".flac", b"OggS": ".ogg"}


def _is_samples(value: Any) -> bool:
    if isinstance(value, tuple):
        return len(value) == 2 and isinstance(value[0], int) and _is_samples(value[1])
    return is_array(value) or (isinstance(value, list) and all(isinstance(x, int | float) for x in value))


def _as_wav(samples: Any, samplerate: int) -> bytes:
    array = as_array(samples)
    if array.ndim not in (1, 2):
        raise TypeError(f"Audio samples have one or two dimensions, not {array.ndim}.")
    if array.ndim == 2 and array.shape[0] < array.shape[1]:
        array = array.T  # Channels first, as torch has them.
    if array.dtype.name == "int32":
        array = array >> 16
    elif array.dtype.kind == "f":
        array = (array.clip(-1, 1) * 32767).round()
    buffer = io.BytesIO()
    with wave.open(buffer, "wb") as file:
        file.setnchannels(1 if array.ndim == 1 else array.shape[1])
        file.setsampwidth(2)
        file.setframerate(samplerate)
        file.writeframes(array.astype("<i2").tobytes())
    return buffer.getvalue()


def _read_sound(path: str) -> tuple[Any, int]:
    need = functools.partial(require, extra="audio", feature="Reading a sound file")
    if "://" in path:
        raise ValueError(f"AgentAudio reads files, not URLs. Download {path} and pass its path or bytes.")
    content = Path(path).read_bytes()
    try:
        with wave.open(io.BytesIO(content)) as file:
            if file.getsampwidth() == 2:
                samples = need("numpy").frombuffer(file.readframes(file.getnframes()), "<i2") / 32768
                channels = file.getnchannels()
                return samples if channels == 1 else samples.reshape(-1, channels), file.getframerate()
    except (wave.Error, EOFError):
        pass  # Another format, which soundfile may know.
    return need("soundfile").read(io.BytesIO(content))  # type: ignore[no-any-return]


def images_in(value: Any) -> list[Image]:
    """`value` if it is an image, or the images in a short list, such as an MCP tool's mixed result."""
    items = value if isinstance(value, list | tuple) and len(value) <= _MAX_MIXED_ITEMS else [value]
    return [image for item in items if (image := as_image(item)) is not None]


def as_agent_type(value: Any, output_type: str | None = None) -> Any:
    """Text, an image or audio as its agent type; anything else, or what belies `output_type`, as it is."""
    if isinstance(value, AgentType):
        return value
    if is_instance_of(value, "smolagents.agent_types", "AgentAudio"):
        return AgentAudio(value.to_string(), value.samplerate)
    is_file = output_type in ("image", "audio") and _is_file(value)
    if as_image(value) is not None or (output_type == "image" and (is_file or is_array(value))):
        return __getattr__("AgentImage")(value)
    if output_type == "audio" and (is_file or _is_samples(value)):
        return AgentAudio(value)
    # A subclass, such as a member of a `StrEnum`, would lose its type.
    return AgentText(value) if type(value) is str else value


def _is_file(value: Any) -> bool:
    return isinstance(value, bytes) or (isinstance(value, str | os.PathLike) and os.path.isfile(value))
