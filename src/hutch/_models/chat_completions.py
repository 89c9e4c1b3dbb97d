"""The Chat Completions protocol, as OpenAI and its many imitators speak it."""

from __future__ import annotations

import json
from collections.abc import Iterator, Sequence
from typing import Any

from hutch._models.conversion import call_pieces, finish_reason, member, reasoning_in, text_in, token_count
from hutch._models.explain import FailureKind, RequestFailure, as_failure, failure_in
from hutch._models.history import Message, plain_text_where_possible
from hutch._models.remote import RemoteModel
from hutch._models.streaming import WholeReply
from hutch._types.messages import ChatMessageStreamDelta, TokenUsage


class ChatCompletionsModel(RemoteModel):
    def _request(self, messages: Sequence[Message], options: dict[str, Any], stream: bool) -> dict[str, Any]:
        if stream:
            options = {"stream": True, "stream_options": {"include_usage": True}, **options}
        request = self._prepare_completion_kwargs(
            messages,
            custom_role_conversions=self.custom_role_conversions,
            convert_images_to_image_urls=True,
            **{"model": self.model_id, **options},
        )
        if not stream:
            request.pop("stream_options", None)
        plain_text_where_possible(request["messages"])
        return request

    def _read(self, events: Iterator[Any]) -> Iterator[ChatMessageStreamDelta]:
        stream = _StreamReader()
        try:
            for event in events:
                choice = _first_choice(event)
                if fault := failure_in(event) or failure_in(choice):
                    raise fault
                if member(choice, "delta") is None and member(choice, "message") is not None:
                    yield _whole(event, choice)
                    return
                yield from stream.read(event, choice)
        except Exception as error:
            fault = as_failure(error)
            if not (
                stream.ending and fault and fault.kind is FailureKind.CUT_OFF
            ):  # Else only the usage is lost.
                raise
        yield stream.last_delta()


class _StreamReader:
    def __init__(self) -> None:
        self.ending: str | None = None
        self._usage: TokenUsage | None = None
        self._had_choice = self._refused = False

    def read(self, event: Any, choice: Any) -> Iterator[ChatMessageStreamDelta]:
        self._usage = _usage(event) or self._usage  # Some servers send a running total with every chunk.
        self._had_choice |= choice is not None
        self.ending = _ending(choice) or self.ending
        piece = member(choice, "delta")
        self._refused |= bool(member(piece, "refusal"))
        delta = ChatMessageStreamDelta(
            _text(piece) or None, call_pieces(piece), reasoning=reasoning_in(piece)
        )
        if delta.content or delta.tool_calls or delta.reasoning:
            yield delta

    def last_delta(self) -> ChatMessageStreamDelta:
        if not self._had_choice:
            raise RequestFailure(FailureKind.UNREADABLE, "no choices")
        if self.ending is None:
            raise RequestFailure(FailureKind.CUT_OFF)
        return ChatMessageStreamDelta(
            token_usage=self._usage, finish_reason="refusal" if self._refused else self.ending
        )


def _whole(event: Any, choice: Any) -> WholeReply:
    message = member(choice, "message")
    calls = call_pieces(message)
    for index, call in enumerate(calls or ()):
        call.index = index
    ending = "refusal" if member(message, "refusal") else _ending(choice)
    return WholeReply(
        _text(message), calls, _usage(event), event, reasoning=reasoning_in(message), finish_reason=ending
    )


def _first_choice(event: Any) -> Any:
    choices = member(event, "choices")
    if not isinstance(choices, list):
        return None
    return next((choice for choice in choices if not member(choice, "index")), None)


def _text(message: Any) -> str:
    return text_in(member(message, "content")) or text_in(member(message, "refusal"))


def _ending(choice: Any) -> str | None:
    reason = member(choice, "finish_reason")
    if reason == "error":
        raise RequestFailure(FailureKind.REFUSED, json.dumps({"error": "generation failed"}))
    return finish_reason(reason)


def _usage(event: Any) -> TokenUsage | None:
    usage = member(event, "usage")
    read, written = (token_count(member(usage, name)) for name in ("prompt_tokens", "completion_tokens"))
    if not (read or written):
        return None
    cached = member(usage, "prompt_tokens_details", "cached_tokens") or member(
        usage, "prompt_cache_hit_tokens"
    )
    return TokenUsage(
        read,
        written,
        cache_read_tokens=token_count(cached),
        cache_write_tokens=token_count(member(usage, "cache_creation_input_tokens")),
    )
