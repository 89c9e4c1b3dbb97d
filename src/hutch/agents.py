"""The agents, under the module path that smolagents uses."""
# ruff: noqa: F401, F403, F405  (every public name is here, and is imported on first use)

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from hutch import *
else:
    from hutch import __getattr__

__all__ = [
    "EMPTY_PROMPT_TEMPLATES",
    "ActionOutput",
    "ActionStep",
    "AgentError",
    "AgentExecutionError",
    "AgentGenerationError",
    "AgentMaxStepsError",
    "AgentMemory",
    "AgentParsingError",
    "AgentToolCallError",
    "AgentToolExecutionError",
    "CodeAgent",
    "FinalAnswerPromptTemplate",
    "FinalAnswerStep",
    "LogLevel",
    "ManagedAgentPromptTemplate",
    "MultiStepAgent",
    "PlanningPromptTemplate",
    "PlanningStep",
    "PromptTemplates",
    "RunResult",
    "TaskStep",
    "ToolCall",
    "ToolCallingAgent",
    "ToolOutput",
]
