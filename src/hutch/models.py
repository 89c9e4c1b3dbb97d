"""The models and their messages, under the module path that smolagents uses."""

from hutch._models.anthropic import AnthropicModel
from hutch._models.base import REMOVE_PARAMETER, ApiModel, Model
from hutch._models.deltas import agglomerate_stream_deltas
from hutch._models.history import get_clean_message_list, tool_role_conversions
from hutch._models.inference_client import HfApiModel, InferenceClientModel
from hutch._models.litellm import LiteLLMModel
from hutch._models.local.model import LocalModel
from hutch._models.openai import AzureOpenAIModel, AzureOpenAIServerModel, OpenAIModel, OpenAIServerModel
from hutch._models.transformers import TransformersModel
from hutch._types.messages import (
    ChatMessage,
    ChatMessageStreamDelta,
    ChatMessageToolCall,
    ChatMessageToolCallFunction,
    ChatMessageToolCallStreamDelta,
    MessageRole,
    TokenUsage,
)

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
