"""Runs the model's code in real CPython. It starts no process and captures no output."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from .policy import DEFAULT_IMPORTS

if TYPE_CHECKING:
    from .core import CodeResult, Interpreter

__all__ = ["DEFAULT_IMPORTS", "CodeResult", "Interpreter"]


def __getattr__(name: str) -> Any:
    # The host reads `policy` for its prompt, and should not pay for the rest.
    if name in __all__:
        from . import core

        return getattr(core, name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
