"""Which view shows a run to an agent's logger."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from hutch._console.logger import AgentLogger
from hutch._types.logger import LogLevel
from hutch.events import Event

_STOCK_METHODS = {
    name: getattr(AgentLogger, name)
    for name in ("log", "log_task", "log_rule", "log_markdown", "log_code", "log_error")
}


def check_logger(logger: Any) -> None:
    if lacks := [name for name in ("log", "log_task", "log_error") if not hasattr(logger, name)]:
        raise TypeError(
            f"logger must be a hutch.AgentLogger or act as one. This {type(logger).__name__} "
            f"has no {', '.join(lacks)}."
        )


def listener_for(logger: Any, model: Any) -> Callable[[Event], None] | None:
    """A logger with a method of the user's own gets calls. A stock one lends its console to our view."""
    if any(
        getattr(getattr(logger, name, None), "__func__", None) is not one
        for name, one in _STOCK_METHODS.items()
    ):
        from hutch._console.custom_logger import CustomLoggerView

        return CustomLoggerView(logger, model)
    if logger.level <= LogLevel.OFF:
        return None
    from hutch._console.view import ConsoleView

    return ConsoleView(logger)
