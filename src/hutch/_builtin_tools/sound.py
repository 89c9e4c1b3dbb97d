"""Audio in any form that a tool is given, as mono samples at one rate."""

from __future__ import annotations

import io
import os
from typing import Any, BinaryIO

from hutch._builtin_tools.web.addresses import AddressRule
from hutch._builtin_tools.web.fetch import Fetcher, FetchError
from hutch._builtin_tools.web.urls import web_url
from hutch._values.extras import require
from hutch._values.file_access import FileAccess, open_readable
from hutch._values.media import as_array, is_array
from hutch._values.plain import is_instance_of

MAX_SECONDS = 2 * 60 * 60
_MAX_DOWNLOAD_BYTES = 200_000_000
_DOWNLOAD_SECONDS = 120
_BLOCK_FRAMES = 1 << 18


def need(module: str) -> Any:
    return require(module, extra="speech", feature="SpeechToTextTool")


def mono_samples(audio: Any, rate: int, rule: AddressRule, readable: FileAccess) -> Any:
    """`audio` is a path, a URL, a file's bytes, `(samplerate, samples)`, or samples already at `rate`."""
    if is_instance_of(audio, "smolagents.agent_types", "AgentAudio"):
        audio = audio.to_string()
    if isinstance(audio, str | os.PathLike | bytes):
        with _open(audio, rule, readable) as file:
            source_rate, samples = _decode(file)
    else:
        is_pair = isinstance(audio, tuple | list) and len(audio) == 2 and isinstance(audio[0], int)
        source_rate, samples = audio if is_pair else (rate, audio)
        samples = _from_array(samples)
        _check_length(len(samples), source_rate)
    if not len(samples):
        raise ValueError("The audio is empty.")
    return samples if source_rate == rate else need("soxr").resample(samples, source_rate, rate)


def _open(source: str | os.PathLike[str] | bytes, rule: AddressRule, readable: FileAccess) -> BinaryIO:
    if isinstance(source, bytes):
        return io.BytesIO(source)
    name = os.fspath(source)
    if "://" in name:
        reply = Fetcher(rule, _DOWNLOAD_SECONDS, _MAX_DOWNLOAD_BYTES).fetch(web_url(name))
        if reply.status != 200:
            raise FetchError(f"{reply.url} answered {reply.status} {reply.reason}.")
        return io.BytesIO(reply.body)
    try:
        return open_readable(name, readable)
    except (FileNotFoundError, IsADirectoryError):
        raise FileNotFoundError(
            f"There is no audio file at {name}. Pass its full path, or its bytes."
        ) from None


def _decode(source: BinaryIO) -> tuple[int, Any]:
    soundfile, numpy = need("soundfile"), need("numpy")
    try:
        with soundfile.SoundFile(source) as file:
            _check_length(file.frames, file.samplerate)
            blocks = [numpy.zeros(0, "float32")]
            while len(block := file.read(_BLOCK_FRAMES, dtype="float32", always_2d=True)):
                blocks.append(block.mean(axis=1))
            return file.samplerate, numpy.concatenate(blocks)
    except soundfile.SoundFileError:
        raise ValueError("The audio cannot be decoded. Convert it to WAV, FLAC, Ogg or MP3.") from None


def _from_array(samples: Any) -> Any:
    array = as_array(samples) if is_array(samples) or isinstance(samples, list | tuple) else None
    if array is None or array.ndim not in (1, 2) or array.dtype.kind not in "fiu":
        raise TypeError(f"audio must be a path, a URL, bytes or samples, not this {type(samples).__name__}.")
    if array.dtype.kind != "f":
        full_scale = 2.0 ** (15 if array.itemsize == 8 else array.itemsize * 8 - 1)  # Python's ints: 16 bits.
        array = array / full_scale - (array.dtype.kind == "u")
    if array.ndim == 2:
        array = array.mean(axis=int(array.shape[1] < array.shape[0]))  # The shorter axis is the channels.
    return array.astype("float32")


def _check_length(frames: int, rate: int) -> None:
    if rate <= 0:
        raise ValueError(f"The sample rate must be above 0, not {rate}.")
    if frames / rate > MAX_SECONDS:
        raise ValueError(f"The audio is longer than the limit of {MAX_SECONDS // 60} minutes. Split it.")
