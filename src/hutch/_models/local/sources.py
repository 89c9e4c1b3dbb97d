"""Where a local model's files come from: a path, or the Hugging Face Hub."""

from __future__ import annotations

import io
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from hutch._models.failures import status_of
from hutch._models.local.resources import gigabytes
from hutch._types.errors import ModelError

Report = Callable[[str, str], None]

_HUB_ID = re.compile(r"(\w[\w.-]*/\w[\w.-]*)(?:/(.+\.gguf))?", re.IGNORECASE)
_MODEL_FILES = ["*.safetensors", "*.json", "*.jinja"]
_NOT_MODEL_FILES = ["*/*", "consolidated*"]  # Other runtimes' copies of the same weights.


@dataclass
class ModelFiles:
    """`path` is a folder or a GGUF file. It is complete once the `missing` files are downloaded."""

    path: Path
    weight_bytes: int
    repo: str = ""
    missing: list[Any] = field(default_factory=list)

    @property
    def missing_bytes(self) -> int:
        return sum(file.file_size or 0 for file in self.missing)

    def download(self, report: Report) -> None:
        import huggingface_hub
        from tqdm import tqdm  # type: ignore[import-untyped, unused-ignore]

        finished, total, stage = 0, self.missing_bytes, f"Downloading {self.repo}"

        class Bar(tqdm):  # type: ignore[misc, type-arg, unused-ignore]
            def __init__(self, *args: Any, **kwargs: Any) -> None:
                kwargs.pop("name", None)
                super().__init__(
                    *args, **kwargs | {"disable": False, "file": io.StringIO(), "mininterval": 0.3}
                )

            def display(self, *_: Any, **__: Any) -> None:
                done = min(finished + self.n, total)
                report(stage, f"{done / max(total, 1):.0%} of {gigabytes(total)}")

        for file in self.missing:
            try:
                huggingface_hub.hf_hub_download(
                    self.repo, file.filename, revision=file.commit_hash, tqdm_class=Bar
                )
            except Exception as error:
                raise _hub_error(self.repo, error) from None
            finished += file.file_size or 0


def is_gguf(model_id: str | Path) -> bool:
    return str(model_id).lower().endswith(".gguf")


def on_disk(model_id: str) -> ModelFiles | None:
    """The folder or file that `model_id` names; None if it is an id on the Hub."""
    path = Path(model_id).expanduser().absolute()
    if not path.exists():
        if _HUB_ID.fullmatch(model_id) and not is_gguf(model_id.split("/")[1]):
            return None
        raise ModelError(f"There is no file or folder {model_id}, and it is no Hugging Face id (OWNER/NAME).")
    if path.is_dir():
        if tensors := list(path.glob("*.safetensors")):
            return ModelFiles(path, sum(file.stat().st_size for file in tensors))
        files = [file for file in path.iterdir() if is_gguf(file)]
        if len(files) != 1:
            raise ModelError(f"{path} must hold .safetensors files, or one .gguf file. Name the file to use.")
        path = files[0]
    with path.open("rb") as file:
        if not is_gguf(path) or file.read(4) != b"GGUF":
            raise ModelError(f"{path} is not a GGUF file. Name one, or the folder that holds the model.")
    return ModelFiles(path, path.stat().st_size)


def on_hub(model_id: str, revision: str | None) -> ModelFiles:
    """What the Hub has of a model, and which of it is here already. Downloads nothing."""
    import huggingface_hub

    match = _HUB_ID.fullmatch(model_id)
    assert match is not None
    repo, gguf = match.groups()
    wanted: dict[str, Any] = {"revision": revision, "allow_patterns": [gguf] if gguf else _MODEL_FILES}
    wanted["ignore_patterns"] = None if gguf else _NOT_MODEL_FILES
    try:
        files = huggingface_hub.snapshot_download(repo, dry_run=True, **wanted)
    except Exception as error:
        try:
            folder = huggingface_hub.snapshot_download(repo, local_files_only=True, **wanted)
            if cached := on_disk(str(Path(folder, gguf or ""))):
                return cached
        except (OSError, ModelError):
            pass
        raise _hub_error(repo, error) from None
    tensors = [file for file in files if file.filename.endswith(gguf or ".safetensors")]
    if not tensors:
        raise ModelError(
            f"{repo} has no {gguf or '.safetensors files'}. Name a GGUF file as {repo}/FILE.gguf."
        )
    path = Path(tensors[0].local_path)
    size = sum(file.file_size or 0 for file in tensors)
    return ModelFiles(
        path if gguf else path.parent, size, repo, [f for f in files if not Path(f.local_path).exists()]
    )


def _hub_error(repo: str, error: BaseException) -> ModelError:
    while error.__cause__ is not None and status_of(error) is None:
        error = error.__cause__
    if (status := status_of(error)) in (401, 403, 404):
        return ModelError(
            f"The Hugging Face Hub has no model {repo} that you may download (HTTP {status}). "
            "Check its name and revision; for a gated or private model, set HF_TOKEN."
        )
    cause = str(error).strip().partition("\n")[0]
    return ModelError(f"{repo} could not be downloaded ({cause}). Check the connection, or name a folder.")
