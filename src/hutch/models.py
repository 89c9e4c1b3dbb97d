"""The models and their messages, under the module path that smolagents uses."""
# ruff: noqa: F401, F403, F405  (every public name is here, and is imported on first use)

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from hutch import *
else:
    from hutch import __getattr__

__all__ = [
    "REMOVE_PARAMETER",
    "AnthropicModel",
    "ApiModel",
    "AzureOpenAIModel",
    "AzureOpenAIServerModel",
    "ChatMessage",
    "ChatMessageStreamDelta",
    "ChatMessageToolCall",
    "ChatMessageToolCallFunction",
    "ChatMessageToolCallStreamDelta",
    "HfApiModel",
    "InferenceClientModel",
    "LiteLLMModel",
    "LocalModel",
    "MessageRole",
    "Model",
    "OpenAIModel",
    "OpenAIServerModel",
    "TokenUsage",
    "TransformersModel",
    "agglomerate_stream_deltas",
    "get_clean_message_list",
    "tool_role_conversions",
]
