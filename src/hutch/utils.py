"""Errors and helpers, under the module path that smolagents uses."""

from hutch._executors.builtin_modules import BASE_BUILTIN_MODULES
from hutch._types.errors import (
    AgentError,
    AgentExecutionError,
    AgentGenerationError,
    AgentMaxStepsError,
    AgentParsingError,
    AgentToolCallError,
    AgentToolExecutionError,
)
from hutch._values.text import truncate_content

__all__ = [
    "BASE_BUILTIN_MODULES",
    "AgentError",
    "AgentExecutionError",
    "AgentGenerationError",
    "AgentMaxStepsError",
    "AgentParsingError",
    "AgentToolCallError",
    "AgentToolExecutionError",
    "truncate_content",
]
