"""The agents, under the module path that smolagents uses."""

from hutch._agent.base import MultiStepAgent
from hutch._agent.code_agent import CodeAgent
from hutch._agent.tool_calling_agent import ToolCallingAgent
from hutch._console.logger import LogLevel
from hutch._loop.actions import ActionOutput, ToolOutput
from hutch._memory.memory import AgentMemory
from hutch._prompts.templates import (
    EMPTY_PROMPT_TEMPLATES,
    FinalAnswerPromptTemplate,
    ManagedAgentPromptTemplate,
    PlanningPromptTemplate,
    PromptTemplates,
)
from hutch._types.errors import (
    AgentError,
    AgentExecutionError,
    AgentGenerationError,
    AgentMaxStepsError,
    AgentParsingError,
    AgentToolCallError,
    AgentToolExecutionError,
)
from hutch._types.messages import ToolCall
from hutch._types.result import RunResult
from hutch._types.steps import ActionStep, FinalAnswerStep, PlanningStep, TaskStep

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
