"""What an agent asks of its logger."""

from __future__ import annotations

from enum import IntEnum
from typing import Any, Protocol


class LogLevel(IntEnum):
    """Each level shows what the lower ones do: errors, then the run, then the model's raw replies."""

    OFF = -1
    ERROR = 0
    INFO = 1
    DEBUG = 2


class Logger(Protocol):
    """`AgentLogger` is one, and so is smolagents' class of that name."""

    def log(self, *args: Any, level: LogLevel = ...) -> None: ...
    def log_error(self, error_message: str) -> None: ...
    def log_markdown(self, content: str, title: str | None = None, level: LogLevel = ...) -> None: ...
    def log_code(self, title: str, content: str, level: LogLevel = ...) -> None: ...
    def log_rule(self, title: str, level: LogLevel = ...) -> None: ...
    def log_messages(self, messages: list[Any], level: LogLevel = ...) -> None: ...
    def log_task(
        self, content: str, subtitle: str, title: str | None = None, level: LogLevel = ...
    ) -> None: ...
