"""Writing a model's weights, quantised, in the runtime's UQFF layout.

The runtime can do this itself, but it holds the whole model as float32 meanwhile (18 GB for SmolLM3-3B),
and deadlocks at some amounts of free memory. This streams, and needs next to none.
"""

from __future__ import annotations

import json
import math
import os
import re
import shutil
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from hutch._models.local.blocks import Q4K, Q8_0, Array, BlockFormat
from hutch._types.errors import ModelError

_LAYER = re.compile(r"(.*\.(?:q|k|v|o|qkv|gate|up|gate_up|down)_proj|.*\.embed_tokens|lm_head)\.weight")
_FLOATS = {"BF16": "<u2", "F16": "<f2", "F32": "<f4"}
_UQFF_VERSION = {"major": 1, "minor": 2, "patch": 0}
_VALUES_AT_ONCE = 2**18  # Small enough to stay in the processor's cache.
_MAX_HEADER_BYTES = 10**8


@dataclass(frozen=True)
class _StoredTensor:
    """A tensor in a safetensors file."""

    path: Path
    dtype: str
    shape: list[int]
    start: int
    size: int

    def read(self, offset: int, size: int) -> bytes:
        with self.path.open("rb") as file:
            file.seek(self.start + offset)
            return file.read(min(size, self.size - offset))

    def floats(self, first: int, count: int) -> Array:
        kind = np.dtype(_FLOATS[self.dtype])
        values = np.frombuffer(self.read(first * kind.itemsize, count * kind.itemsize), kind)
        if self.dtype == "BF16":  # The upper half of a float32.
            return (values.astype(np.uint32) << 16).view(np.float32)
        return values.astype(np.float32)


@dataclass(frozen=True)
class _Output:
    dtype: str
    shape: list[int]
    size: int
    chunks: Iterable[bytes]


def can_quantise(folder: Path) -> bool:
    """True for dense models in floating point. The runtime lays out mixtures of experts its own way."""
    tensors = _tensors(folder)
    plain = all(tensor.dtype in _FLOATS and "expert" not in name for name, tensor in tensors.items())
    return plain and any(_LAYER.fullmatch(name) for name in tensors)


def quantise(folder: Path, target: Path, kind: str, progress: Callable[[float], None]) -> None:
    """Fill `target` with a model that the runtime loads. `progress` gets the fraction that is done."""
    tensors = _tensors(folder)
    layers = {"uqff.version." + part: _numbers("U32", number) for part, number in _UQFF_VERSION.items()}
    with ThreadPoolExecutor(min(os.cpu_count() or 1, 4)) as pool:
        for name, tensor in list(tensors.items()):
            if (form := _format_for(name, tensor, kind)) is None:
                continue
            del tensors[name]
            layers[name] = _quantised(tensor, form, pool)
            layers[f"{name}.format"] = _numbers("U8", 0)
            layers[f"{name}.dtype"] = _numbers("U32", form.code)
            layers[f"{name}.shape"] = _numbers("U32", tensor.shape)
            if (bias := name.removesuffix("weight") + "bias") in tensors:
                layers[bias] = _widened(tensors.pop(bias))
        _write(target / "weights-0.uqff", layers, progress)
    _write(target / "residual.safetensors", {name: _copied(t) for name, t in tensors.items()}, lambda _: None)
    for file in folder.iterdir():
        if file.suffix in (".json", ".jinja") and not file.name.endswith(".index.json"):
            shutil.copyfile(file, target / file.name)


def _format_for(name: str, tensor: _StoredTensor, kind: str) -> BlockFormat | None:
    if len(tensor.shape) != 2 or not _LAYER.fullmatch(name):
        return None
    # The layers that read and write tokens suffer most from four bits.
    choices = (Q4K, Q8_0) if kind == "Q4K" and name.endswith("_proj.weight") else (Q8_0,)
    return next((form for form in choices if tensor.shape[1] % form.block_values == 0), None)


def _quantised(tensor: _StoredTensor, form: BlockFormat, pool: ThreadPoolExecutor) -> _Output:
    count = math.prod(tensor.shape)

    def encode(first: int) -> bytes:
        return bytes(form.encode(tensor.floats(first, _VALUES_AT_ONCE)).tobytes())

    def chunks() -> Iterator[bytes]:
        yield from pool.map(encode, range(0, count, _VALUES_AT_ONCE))

    size = count // form.block_values * form.block_bytes
    return _Output("U8", [size], size, chunks())


def _copied(tensor: _StoredTensor) -> _Output:
    chunks = (tensor.read(offset, _VALUES_AT_ONCE) for offset in range(0, tensor.size, _VALUES_AT_ONCE))
    return _Output(tensor.dtype, tensor.shape, tensor.size, chunks)


def _widened(tensor: _StoredTensor) -> _Output:
    data = tensor.floats(0, math.prod(tensor.shape)).tobytes()
    return _Output("F32", tensor.shape, len(data), [data])


def _numbers(dtype: str, value: int | list[int]) -> _Output:
    array = np.array(value, {"U8": "u1", "U32": "<u4"}[dtype])
    return _Output(dtype, list(array.shape), array.nbytes, [array.tobytes()])


def _tensors(folder: Path) -> dict[str, _StoredTensor]:
    tensors = {}
    for path in sorted(folder.glob("*.safetensors")):
        damaged = ModelError(f"{path} is damaged or incomplete. Delete it, and download it again.")
        with path.open("rb") as file:
            length = int.from_bytes(file.read(8), "little")
            try:
                header = json.loads(file.read(min(length, _MAX_HEADER_BYTES)))
            except ValueError:
                raise damaged from None
        header.pop("__metadata__", None)
        for name, entry in header.items():
            first, last = entry["data_offsets"]
            if 8 + length + last > path.stat().st_size:
                raise damaged
            tensors[name] = _StoredTensor(
                path, entry["dtype"], entry["shape"], 8 + length + first, last - first
            )
    return tensors


def _write(path: Path, outputs: dict[str, _Output], progress: Callable[[float], None]) -> None:
    """A safetensors file, written as its tensors are made. The library wants them all in memory first."""
    ordered = sorted(outputs.items(), key=lambda item: item[1].dtype == "U8")  # Wider types stay aligned.
    header, total = {}, 0
    for name, output in ordered:
        header[name] = {
            "dtype": output.dtype,
            "shape": output.shape,
            "data_offsets": [total, total + output.size],
        }
        total += output.size
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)
    with path.open("wb") as file:
        start = file.write(len(text).to_bytes(8, "little") + text)
        for _, output in ordered:
            file.writelines(output.chunks)
            progress((file.tell() - start) / total)
        file.flush()
        os.fsync(file.fileno())
