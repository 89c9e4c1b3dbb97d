"""An executor, by the name of its kind. Each kind is imported only when it is asked for."""

from __future__ import annotations

import importlib
from collections.abc import Mapping, Sequence
from typing import Any, Literal

from hutch._worker.interpreter.policy import DEFAULT_IMPORTS

ExecutorType = Literal["local", "inprocess", "docker", "e2b"]

_CLASSES = {
    "local": ("local", "LocalPythonExecutor"),
    "inprocess": ("inprocess", "InProcessExecutor"),
    "docker": ("remote", "DockerExecutor"),
    "e2b": ("remote", "E2BExecutor"),
}


def make_executor(executor_type: str, imports: Sequence[str], options: Mapping[str, Any]) -> Any:
    if executor_type not in _CLASSES:
        raise ValueError(
            f"Unsupported executor type {executor_type!r}. Choose from {', '.join(_CLASSES)}, "
            "or pass an executor as executor=."
        )
    module, name = _CLASSES[executor_type]
    return getattr(importlib.import_module(f"{__package__}.{module}"), name)(imports, **options)


def check_ready_made(executor: Any, executor_type: str, options: Mapping[str, Any]) -> None:
    """An executor that is given brings its own settings, so no others may be."""
    if not callable(executor):
        raise TypeError(f"executor must be an executor, or a function that makes one, not {executor!r}.")
    if options or executor_type != "local":
        raise ValueError(
            "executor= is ready-made, so executor_type and executor_kwargs cannot apply to it. "
            "Give the options to the executor itself."
        )


def extra_imports_of(executor: Any) -> list[str]:
    return list(getattr(executor, "additional_authorized_imports", None) or ())


def check_imports(executor: Any, wanted: Sequence[str]) -> None:
    if not wanted or getattr(executor, "additional_authorized_imports", None) is None:
        return
    allowed = extra_imports_of(executor)
    if "*" not in allowed and (missing := set(wanted) - {*allowed, *DEFAULT_IMPORTS}):
        raise ValueError(
            f"The executor was made without the imports {sorted(missing)}. Authorise them on it."
        )
