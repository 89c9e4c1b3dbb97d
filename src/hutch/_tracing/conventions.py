"""Every name that a span carries. The GenAI conventions are not stable yet, so they are all here.

Each function gives a span's attributes. Those named `*_content` hold what users, models and tools wrote.
`input.value`, `output.value` and `openinference.*` are OpenInference's, which Phoenix and Langfuse display.
"""

from __future__ import annotations

import json
import re
from collections.abc import Sequence
from typing import Any

from hutch import events
from hutch._types.messages import ChatMessage, TokenUsage, ToolCall, text_of
from hutch._values.plain import is_instance_of, to_plain
from hutch._values.text import cut_middle

Attributes = dict[str, Any]

ERROR_TYPE = "error.type"
LONGEST_TEXT = 20_000
LONGEST_PROMPT = 100_000

_ROLES = {"tool-call": "assistant", "tool-response": "user"}
_SURROGATES = re.compile("[\ud800-\udfff]")


def agent(event: events.RunStarted, root_id: str) -> tuple[str, Attributes]:
    name = event.agent_name or event.agent_type
    return f"invoke_agent {name}", {
        "gen_ai.operation.name": "invoke_agent",
        "gen_ai.agent.name": name,
        "gen_ai.conversation.id": root_id,
        "hutch.run.id": event.run_id,
        "hutch.run.resumed": event.resumed,
    }


def agent_ending(event: events.RunFinished) -> Attributes:
    # With a model's name or `gen_ai.usage.cost` here, a collector could charge each call twice.
    return {"hutch.run.state": event.state, "hutch.run.cost": event.cost, **_usage(event.token_usage)}


def step(event: events.StepStarted) -> tuple[str, Attributes]:
    name = {"planning": "plan", "last_answer": "last answer"}.get(event.kind, f"step {event.step_number}")
    return name, {
        "openinference.span.kind": "CHAIN",
        "hutch.step.number": event.step_number,
        "hutch.step.kind": event.kind,
    }


def code_ending(event: events.CodeFinished) -> Attributes:
    return {"hutch.step.rolled_back": event.rolled_back}


def chat(model_id: str | None, provider: str | None) -> tuple[str, Attributes]:
    name = f"chat {model_id}" if model_id else "chat"
    return name, {
        "gen_ai.operation.name": "chat",
        "gen_ai.provider.name": provider,
        "gen_ai.request.model": model_id,
    }


def chat_ending(event: events.ModelReplied) -> Attributes:
    reason = event.message.finish_reason
    return {
        "gen_ai.response.finish_reasons": [reason] if reason else None,
        "gen_ai.usage.cost": event.cost,
        **_usage(event.message.token_usage),
    }


def tool(call: ToolCall) -> tuple[str, Attributes]:
    return f"execute_tool {call.name}", {
        "gen_ai.operation.name": "execute_tool",
        "gen_ai.tool.name": call.name,
        "gen_ai.tool.call.id": call.id,
        "gen_ai.tool.type": "function",
    }


def approval(event: events.ApprovalRequested | events.ApprovalAnswered) -> tuple[str, Attributes]:
    attributes: Attributes = {"gen_ai.tool.name": event.call.name, "gen_ai.tool.call.id": event.call.id}
    if isinstance(event, events.ApprovalAnswered):
        attributes["hutch.approved"] = event.approved
    return f"hutch.{event.type}", attributes


def input_content(value: Any) -> Attributes:
    return {"input.value": text(value)}


def output_content(value: Any) -> Attributes:
    return {"output.value": text(value)}


def arguments_content(call: ToolCall) -> Attributes:
    return {"gen_ai.tool.call.arguments": text(call.arguments)}


def result_content(result: Any) -> Attributes:
    return {"gen_ai.tool.call.result": text(result)}


def prompt_content(messages: Sequence[ChatMessage]) -> Attributes:
    """The system prompt, the task, and as many of the latest messages as fit."""
    listed = list(messages)
    first, latest, room = [_message(message) for message in listed[:2]], [], LONGEST_PROMPT
    for message in reversed(listed[2:]):
        encoded = _message(message)
        if (room := room - len(encoded)) < 0:
            break
        latest.append(encoded)
    return {
        "gen_ai.input.messages": f"[{', '.join([*first, *reversed(latest)])}]",
        "hutch.messages_left_out": len(listed) - len(first) - len(latest) or None,
    }


def reply_content(message: ChatMessage) -> Attributes:
    return {"gen_ai.output.messages": f"[{_message(message, finish_reason=message.finish_reason or 'stop')}]"}


def text(value: Any) -> str:
    """Text as it is and anything else as JSON, cut to a length that collectors take."""
    whole = value if isinstance(value, str) else json.dumps(to_plain(_abridged(value)), ensure_ascii=False)
    return encodable(cut_middle(str.__str__(whole), LONGEST_TEXT))


def encodable(text: str) -> str:
    """One lone surrogate would make the exporter drop its whole batch."""
    return _SURROGATES.sub("\ufffd", text)


def _abridged(value: Any) -> Any:
    """The part of a table or long list that could fit: converting the rest would only slow the run."""
    if type(value) is dict and len(value) <= 100:
        return {key: item if type(item) is dict else _abridged(item) for key, item in value.items()}
    if is_instance_of(value, "numpy", "ndarray") or is_instance_of(value, "pandas.core.generic", "NDFrame"):
        return value if value.size <= LONGEST_TEXT // 10 else str(value)
    return value[:LONGEST_TEXT] if type(value) in (list, tuple, bytes) else value


def _message(message: ChatMessage, **more: str) -> str:
    role = to_plain(message.role)
    parts: list[dict[str, Any]] = [
        {"type": kind, "content": text(content)}
        for kind, content in (("reasoning", getattr(message, "reasoning", None)), ("text", text_of(message)))
        if content
    ]
    for call in message.tool_calls or ():
        arguments = to_plain(call.function.arguments)
        parts.append({"type": "tool_call", "id": call.id, "name": call.function.name, "arguments": arguments})
    return encodable(json.dumps({"role": _ROLES.get(role, role), "parts": parts, **more}, ensure_ascii=False))


def _usage(usage: TokenUsage | None) -> Attributes:
    return {
        "gen_ai.usage.input_tokens": usage and usage.input_tokens,
        "gen_ai.usage.output_tokens": usage and usage.output_tokens,
        "gen_ai.usage.cache_read.input_tokens": (usage and usage.cache_read_tokens) or None,
        "gen_ai.usage.cache_creation.input_tokens": (usage and usage.cache_write_tokens) or None,
    }
