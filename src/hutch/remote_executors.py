"""Running code elsewhere, under the module path that smolagents uses."""
# ruff: noqa: F401, F403, F405  (every public name is here, and is imported on first use)

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from hutch import *
else:
    from hutch import __getattr__

__all__ = ["CommandExecutor", "DockerExecutor", "E2BExecutor"]
