"""An agent's memory, under the module path that smolagents uses."""

from hutch._memory.callbacks import CallbackRegistry
from hutch._memory.memory import AgentMemory
from hutch._types.messages import ChatMessage, MessageRole, Timing, TokenUsage, ToolCall
from hutch._types.steps import (
    ActionStep,
    FinalAnswerStep,
    MemoryStep,
    PlanningStep,
    SystemPromptStep,
    TaskStep,
)

__all__ = [
    "ActionStep",
    "AgentMemory",
    "CallbackRegistry",
    "ChatMessage",
    "FinalAnswerStep",
    "MemoryStep",
    "MessageRole",
    "PlanningStep",
    "SystemPromptStep",
    "TaskStep",
    "Timing",
    "TokenUsage",
    "ToolCall",
]
