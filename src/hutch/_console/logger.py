"""How much an agent says, and where."""

from __future__ import annotations

import json
from collections.abc import Iterable
from enum import IntEnum
from typing import TYPE_CHECKING, Any

from hutch._console.pen import ACCENT, ERROR, QUIET, Page, Pen
from hutch._console.stream import make_console
from hutch._values.plain import to_plain
from hutch._values.text import safe_str

if TYPE_CHECKING:
    from rich.console import Console

    from hutch._memory.memory import AgentMemory


class LogLevel(IntEnum):
    """Each level shows what the lower ones do: errors, then the run, then the model's raw replies."""

    OFF = -1
    ERROR = 0
    INFO = 1
    DEBUG = 2


def _as_level(level: int | str) -> int:
    if not isinstance(level, str):
        return level
    if level.upper() not in LogLevel.__members__:
        raise ValueError(f"Unknown log level {level!r}. Choose from: {', '.join(LogLevel.__members__)}.")
    return LogLevel[level.upper()]


class AgentLogger:
    """Prints what is at or below `level` to a rich `console`, by default on standard output.

    `log` takes whatever `Console.print` does, markup included. The other methods treat their text as text.
    """

    def __init__(self, level: int | str = LogLevel.INFO, console: Console | None = None) -> None:
        self.level = _as_level(level)
        self._console = console

    @property
    def console(self) -> Console:
        if self._console is None:
            self._console = make_console()
        return self._console

    @console.setter
    def console(self, console: Console) -> None:
        self._console = console

    def log(self, *args: Any, level: int | str = LogLevel.INFO, **kwargs: Any) -> None:
        if self._shows(level):
            self.console.print(*args, **kwargs)

    def log_error(self, error_message: str) -> None:
        if self._shows(LogLevel.ERROR):
            self._pen().block(safe_str(error_message), ERROR)

    def log_markdown(
        self, content: str, title: str | None = None, level: int | str = LogLevel.INFO, style: str = ACCENT
    ) -> None:
        if self._shows(level):
            if title:
                self._pen().rule(title, style)
            self._pen().block(safe_str(content))

    def log_code(self, title: str, content: str, level: int | str = LogLevel.INFO) -> None:
        if self._shows(level):
            self._pen().rule(title)
            self._pen().code(content.strip("\n"))

    def log_rule(self, title: str, level: int | str = LogLevel.INFO) -> None:
        if self._shows(level):
            self._pen().rule(title)

    def log_task(
        self, content: str, subtitle: str, title: str | None = None, level: int | str = LogLevel.INFO
    ) -> None:
        if self._shows(level):
            self._pen().block(content, label=f"Task for {title}: " if title else "Task: ")
            self._pen().block(subtitle, QUIET)

    def log_messages(self, messages: Iterable[Any], level: int | str = LogLevel.DEBUG) -> None:
        if self._shows(level):
            for message in messages:
                data = message.dict() if hasattr(message, "dict") else message
                self._pen().block(json.dumps(to_plain(data), indent=2, ensure_ascii=False))

    def visualize_agent_tree(self, agent: Any) -> None:
        """Print the agent, its tools and its managed agents, whatever the level."""
        from hutch._console.outline import agent_tree

        self.console.print(agent_tree(agent, self.console.encoding))

    def _replay(self, memory: AgentMemory, detailed: bool = False) -> None:
        from hutch._console.replay import replay

        replay(self._pen(), memory, detailed)

    def _shows(self, level: int | str) -> bool:
        return _as_level(level) <= self.level

    def _pen(self) -> Pen:
        return Pen(Page(self))
