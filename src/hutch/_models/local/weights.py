"""Loading a model into the runtime, by way of a cache of quantised weights."""

from __future__ import annotations

import hashlib
import importlib.metadata
import re
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from hutch._models.cache_folder import cache_folder
from hutch._models.local import resources, sources
from hutch._models.local.prompt import read_template
from hutch._models.local.sources import ModelFiles, Report
from hutch._types.errors import ModelError

_SMALL_MODEL_BYTES = 2e9  # Below a billion parameters, four bits lose too much and save little.
_CACHED_PROMPTS = 8  # The runtime keeps to this only on a GPU.

# Measured on SmolLM3-3B, as multiples of the size of the files that are read.
_MEMORY_QUANTISED = 2.5
_MEMORY_UNQUANTISED = 2.2
_QUANTISED_SHARE = {"Q4K": 0.31, "Q8_0": 0.54}


@dataclass
class ModelConfig:
    model_id: str
    revision: str | None
    quantization: str | None
    cache_dir: str | None
    check_resources: bool


@dataclass
class LoadedModel:
    runner: Any
    template: str


def load(config: ModelConfig, report: Report) -> LoadedModel:
    source = sources.on_disk(config.model_id)
    if source and config.revision:
        raise ModelError(f"revision applies to models on the Hub, and {config.model_id} is a path.")
    is_gguf = sources.is_gguf(source.path if source else config.model_id)
    if is_gguf and config.quantization not in ("auto", None):
        raise ModelError("A GGUF file is used as it is. Leave quantization out.")
    if is_gguf or config.quantization is None:
        source = source or sources.on_hub(config.model_id, config.revision)
        memory = source.weight_bytes * (_MEMORY_QUANTISED if is_gguf else _MEMORY_UNQUANTISED)
        _fetch(config, source, report, memory, {})
        return _run(config, source.path, report)
    folder = _cache_folder(config, source)
    if not folder.exists():
        source = source or sources.on_hub(config.model_id, config.revision)
        if not _fill_cache(config, source, folder, report):
            if config.check_resources:
                resources.check_memory(config.model_id, source.weight_bytes * _MEMORY_UNQUANTISED)
            return _run(config, source.path, report, _kind(config, source))
    if config.check_resources:
        size = sum(file.stat().st_size for file in folder.iterdir())
        resources.check_memory(config.model_id, size * _MEMORY_QUANTISED)
    try:
        return _run(config, folder, report)
    except Exception as error:
        raise ModelError(
            f"The runtime could not load {config.model_id} ({one_line(error)}). Choose a model that "
            f"mistral.rs supports, or if this one has worked before, delete {folder}."
        ) from None


def one_line(error: Exception) -> str:
    return " ".join(str(error).split())[:400]


def _cache_folder(config: ModelConfig, source: ModelFiles | None) -> Path:
    """Named without asking the Hub, so that a cached model loads with no network."""
    root = config.cache_dir or cache_folder()
    files = sorted(file for file in source.path.iterdir() if file.is_file()) if source else []
    identity = (
        str(source.path) if source else config.model_id,
        [(file.name, file.stat().st_size, file.stat().st_mtime_ns) for file in files],
        config.revision,
        config.quantization,
        importlib.metadata.version("mistralrs").split(".")[:2],
    )
    name = re.sub(r"[^\w.-]", "_", Path(config.model_id).name)[:80]
    digest = hashlib.sha256(ascii(identity).encode()).hexdigest()[:12]
    return Path(root).expanduser().absolute() / "models" / f"{name}-{digest}"


def _fetch(
    config: ModelConfig, source: ModelFiles, report: Report, memory: float, disk: dict[Path, float]
) -> None:
    if config.check_resources:
        resources.check_memory(config.model_id, memory)
        resources.check_disk(config.model_id, {source.path: source.missing_bytes, **disk})
    if source.missing:
        source.download(report)
    if not read_template(source.path):
        raise ModelError(f"{config.model_id} has no chat template. Choose a chat or instruct model.")


def _fill_cache(config: ModelConfig, source: ModelFiles, folder: Path, report: Report) -> bool:
    """False if the model is of a kind that only the runtime can quantise."""
    from hutch._models.local.quantise import can_quantise, quantise

    kind = _kind(config, source)
    size = source.weight_bytes * _QUANTISED_SHARE[kind]
    with _locked(folder, lambda: report(f"Waiting for another process to prepare {config.model_id}", "")):
        if folder.exists():
            return True
        partial = Path(f"{folder}.partial")
        shutil.rmtree(partial, ignore_errors=True)
        _fetch(config, source, report, size * _MEMORY_QUANTISED, {folder: size})
        if not can_quantise(source.path):
            return False
        partial.mkdir()
        stage = f"Quantising {config.model_id} (first use only)"
        quantise(source.path, partial, kind, lambda done: report(stage, f"{done:.0%}"))
        partial.rename(folder)
    return True


@contextmanager
def _locked(folder: Path, before_waiting: Callable[[], None]) -> Iterator[None]:
    import filelock

    folder.parent.mkdir(parents=True, exist_ok=True)
    lock = filelock.FileLock(f"{folder}.lock")
    try:
        lock.acquire(timeout=0)
    except filelock.Timeout:
        before_waiting()
        lock.acquire()
    try:
        yield
    finally:
        lock.release()


def _kind(config: ModelConfig, source: ModelFiles) -> str:
    if config.quantization == "auto":
        return "Q8_0" if source.weight_bytes < _SMALL_MODEL_BYTES else "Q4K"
    return str(config.quantization)


def _run(config: ModelConfig, path: Path, report: Report, quantise_to: str | None = None) -> LoadedModel:
    import mistralrs

    runtime: Any = mistralrs  # Its stubs declare the variants of `Which` as unrelated classes.
    report(f"Loading {config.model_id}", "")
    if path.is_file():
        which = runtime.Which.GGUF(quantized_model_id=str(path.parent), quantized_filename=path.name)
    else:
        shards = sorted(str(shard) for shard in path.glob("*.uqff"))
        which = runtime.Which.Plain(model_id=str(path), from_uqff=shards or None)
    runner = runtime.Runner(
        which, in_situ_quant=quantise_to, token_source="none", prefix_cache_n=_CACHED_PROMPTS
    )
    return LoadedModel(runner, read_template(path))
