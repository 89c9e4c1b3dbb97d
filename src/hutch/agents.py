"""The agents, under the module path that smolagents uses."""
# ruff: noqa: F401, F403, F405  (every public name is here, and is imported on first use)

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from hutch import *
else:
    from hutch import __getattr__

__all__ = [
    "BASE_BUILTIN_MODULES",
    "EMPTY_PROMPT_TEMPLATES",
    "TOOL_MAPPING",
    "ActionOutput",
    "ActionStep",
    "AgentAudio",
    "AgentError",
    "AgentExecutionError",
    "AgentGenerationError",
    "AgentImage",
    "AgentLogger",
    "AgentMaxStepsError",
    "AgentMemory",
    "AgentParsingError",
    "AgentToolCallError",
    "AgentToolExecutionError",
    "CallbackRegistry",
    "ChatMessage",
    "ChatMessageStreamDelta",
    "ChatMessageToolCall",
    "CodeAgent",
    "DockerExecutor",
    "E2BExecutor",
    "FinalAnswerPromptTemplate",
    "FinalAnswerStep",
    "FinalAnswerTool",
    "LocalPythonExecutor",
    "LogLevel",
    "ManagedAgentPromptTemplate",
    "MemoryStep",
    "MessageRole",
    "Model",
    "Monitor",
    "MultiStepAgent",
    "PlanningPromptTemplate",
    "PlanningStep",
    "PromptTemplates",
    "PythonExecutor",
    "RunResult",
    "SystemPromptStep",
    "TaskStep",
    "Timing",
    "TokenUsage",
    "Tool",
    "ToolCall",
    "ToolCallingAgent",
    "ToolOutput",
    "agglomerate_stream_deltas",
    "handle_agent_output_types",
    "parse_json_if_needed",
    "populate_template",
    "truncate_content",
]
