"""Logging and totals, under the module path that smolagents uses."""

from hutch._console.logger import AgentLogger, LogLevel
from hutch._memory.monitor import Monitor
from hutch._types.messages import Timing, TokenUsage

__all__ = ["AgentLogger", "LogLevel", "Monitor", "Timing", "TokenUsage"]
