"""How much an agent says, and where."""

from __future__ import annotations

import json
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from hutch._console.formatting import ACCENT, ERROR, QUIET, block, code_lines, rule, styled
from hutch._console.safe_console import make_console
from hutch._types.logger import LogLevel
from hutch._types.messages import ChatMessage
from hutch._values.plain import to_plain
from hutch._values.text import safe_str

if TYPE_CHECKING:
    from rich.console import Console
    from rich.text import Text

__all__ = ["AgentLogger", "LogLevel"]


def _as_level(level: int | str) -> int:
    if not isinstance(level, str):
        return level
    if level.upper() not in LogLevel.__members__:
        raise ValueError(f"Unknown log level {level!r}. Choose from: {', '.join(LogLevel.__members__)}.")
    return LogLevel[level.upper()]


class AgentLogger:
    """Prints what is at or below `level` to a rich `console`, by default on standard output.

    `log` takes whatever `Console.print` does, markup included. The other methods treat their text as text,
    and print through `log`. A run calls the methods of a subclass as smolagents does.
    """

    level: int = LogLevel.INFO
    _console: Console | None = None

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
        if _as_level(level) <= self.level:
            self.console.print(*args, **kwargs)

    def log_error(self, error_message: str) -> None:
        self._log_lines([block(self.console, safe_str(error_message), ERROR)], LogLevel.ERROR)

    def log_markdown(
        self, content: str, title: str | None = None, level: int | str = LogLevel.INFO, style: str = ACCENT
    ) -> None:
        heading = [rule(self.console, title, style)] if title else []
        self._log_lines([*heading, block(self.console, safe_str(content))], level)

    def log_code(self, title: str, content: str, level: int | str = LogLevel.INFO) -> None:
        self._log_lines([rule(self.console, title), *code_lines(self.console, content.strip("\n"))], level)

    def log_rule(self, title: str, level: int | str = LogLevel.INFO) -> None:
        self._log_lines([rule(self.console, title)], level)

    def log_task(
        self, content: str, subtitle: str, title: str | None = None, level: int | str = LogLevel.INFO
    ) -> None:
        task = block(self.console, content, label=f"Task for {title}: " if title else "Task: ")
        self._log_lines([task, block(self.console, subtitle, QUIET)] if subtitle else [task], level)

    def log_messages(self, messages: Iterable[Any], level: int | str = LogLevel.DEBUG) -> None:
        self._log_lines([block(self.console, _message_text(message)) for message in messages], level)

    def visualize_agent_tree(self, agent: Any) -> None:
        """Print the agent, its tools and its managed agents, whatever the level."""
        from hutch._console.outline import agent_tree

        self.console.print(agent_tree(agent, self.console.encoding))

    def _log_lines(self, lines: list[Text], level: int | str) -> None:
        self.log(styled(self.console, "\n").join(lines), level=level)


def _message_text(message: Any) -> str:
    if isinstance(message, ChatMessage):
        return f"{to_plain(message.role)}: {message.render_as_markdown()}"
    data = message.dict() if hasattr(message, "dict") else message
    return json.dumps(to_plain(data), indent=2, ensure_ascii=False)
