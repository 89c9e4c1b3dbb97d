"""Test your own agents without a language model."""

from __future__ import annotations

import dataclasses
import re
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from hutch._control.threads import resolve
from hutch._models.base import Model
from hutch._models.conversion import as_message
from hutch._models.deltas import call_deltas
from hutch._models.history import Message, parts_of
from hutch._models.usage import UsageEstimator, reply_tokens
from hutch._types.messages import ChatMessage, ChatMessageStreamDelta, MessageRole, TokenUsage, text_of
from hutch._values.text import cut_middle

__all__ = ["ModelCall", "ScriptedModel", "UnexpectedCallError"]

Reply = str | ChatMessage | BaseException | type[BaseException] | Callable[[Any], Any]

_PIECE = re.compile(r"\s*\S+|\s+")
_MAX_PIECES = 1_000
_NOTHING_LEFT: Any = object()
_lock = threading.RLock()  # Not the model's own, so that a model can be copied and pickled.


class UnexpectedCallError(AssertionError):
    """A `ScriptedModel` was called after its last reply."""


@dataclass(frozen=True)
class ModelCall:
    """What a `ScriptedModel` was asked. `kwargs` holds any other keyword arguments."""

    messages: Sequence[Any]
    response_format: dict[str, Any] | None = None
    tools: Sequence[Any] | None = None
    kwargs: dict[str, Any] = field(default_factory=dict)

    @property
    def text(self) -> str:
        """The text of all the messages, for `assert "..." in call.text`."""
        return "\n".join(map(_text, self.messages))


class ScriptedModel(Model):
    """Gives `replies` in order, and fails on a call beyond them. `calls` records what it was asked.

    A reply is a string, a `ChatMessage`, an exception to raise, or a function that takes the messages
    and returns one of these. `replies` may be endless, as `itertools.repeat(function)` is.
    With the `model_id` of a real model, runs are priced as that model's would be.
    """

    def __init__(
        self, replies: Iterable[Reply], *, model_id: str | None = None, context_window: int | None = None
    ) -> None:
        if isinstance(replies, str) or not isinstance(replies, Iterable):
            raise TypeError("ScriptedModel takes a list of replies. Write ScriptedModel([reply]) for one.")
        super().__init__(model_id=model_id, context_window=context_window)
        self.calls: list[ModelCall] = []
        self._replies = iter(replies)
        self._given = 0
        self._estimator = UsageEstimator()

    def generate(
        self,
        messages: Sequence[Message],
        stop_sequences: list[str] | None = None,
        response_format: dict[str, Any] | None = None,
        tools_to_call_from: Sequence[Any] | None = None,
        **kwargs: Any,
    ) -> ChatMessage:
        if stop_sequences is not None:
            kwargs["stop_sequences"] = stop_sequences
        reply: Any = self._next_reply(ModelCall(list(messages), response_format, tools_to_call_from, kwargs))
        if callable(reply) and not isinstance(reply, type):
            reply = resolve(reply(messages))
        if isinstance(reply, BaseException | type):
            raise reply
        message = dataclasses.replace(reply) if isinstance(reply, ChatMessage) else as_message(reply)
        message.role = MessageRole.ASSISTANT
        if message.token_usage is None:
            message.token_usage = TokenUsage(self._estimator.prompt_tokens(messages), reply_tokens(message))
        return message

    def generate_stream(
        self, messages: Sequence[Message], *args: Any, **kwargs: Any
    ) -> Iterator[ChatMessageStreamDelta]:
        """The next reply, a word at a time."""
        message = self.generate(messages, *args, **kwargs)
        words = _PIECE.findall(text_of(message))
        size = len(words) // _MAX_PIECES + 1
        deltas = [ChatMessageStreamDelta(reasoning=message.reasoning)] if message.reasoning else []
        deltas += [ChatMessageStreamDelta("".join(words[i : i + size])) for i in range(0, len(words), size)]
        if message.tool_calls or not deltas:
            deltas.append(ChatMessageStreamDelta(tool_calls=call_deltas(message.tool_calls or ()) or None))
        deltas[0].token_usage = message.token_usage  # First, so that a stream ended early still has it.
        deltas[-1].finish_reason = message.finish_reason
        yield from deltas

    def _next_reply(self, call: ModelCall) -> Reply:
        with _lock:
            self.calls.append(call)
            reply: Reply = next(self._replies, _NOTHING_LEFT)
            if reply is not _NOTHING_LEFT:
                self._given += 1
                return reply
        last = cut_middle(_text(call.messages[-1]), 1_000) if call.messages else ""
        raise UnexpectedCallError(
            f"ScriptedModel did not expect call {len(self.calls)}: it has no reply left after {self._given}. "
            f"The last message was:\n{last}"
        )


def _text(message: Message) -> str:
    return "\n".join(part["text"] for part in parts_of(message) if part.get("type") == "text")
