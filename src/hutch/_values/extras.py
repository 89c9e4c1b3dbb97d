"""Imports of optional dependencies, with an error that gives the install command."""

import importlib
from typing import Any


class MissingExtraError(ModuleNotFoundError):
    """A feature needs a package that is not installed."""


def require(module: str, *, extra: str, feature: str) -> Any:
    """Import `module`, which the extra named `extra` provides for `feature`."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise MissingExtraError(
            f"{feature} needs the '{error.name}' package. "
            f'Install it from the hutch checkout with: pip install ".[{extra}]"',
            name=error.name,
        ) from error
