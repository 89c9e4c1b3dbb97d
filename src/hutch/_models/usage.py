"""Token counts for replies that came with none."""

from __future__ import annotations

import operator
from collections.abc import Sequence

from hutch._models.history import Message, is_image, parts_of
from hutch._types.messages import ChatMessage, TokenUsage
from hutch._values.text import safe_str

_CHARACTERS_PER_TOKEN = 4
_TOKENS_PER_MESSAGE = 4
_TOKENS_PER_IMAGE = 800


class UsageEstimator:
    """Counts only the messages that were added since the last call, so a long run stays linear."""

    def __init__(self) -> None:
        self._counted: tuple[Sequence[Message], int] = ((), 0)

    def prompt_tokens(self, messages: Sequence[Message]) -> int:
        known, total = self._counted
        if len(known) > len(messages) or not all(map(operator.is_, known, messages)):
            known, total = (), 0
        total += sum(_TOKENS_PER_MESSAGE + _content_tokens(message) for message in messages[len(known) :])
        self._counted = (tuple(messages), total)
        return total

    def estimate(self, messages: Sequence[Message], reply: ChatMessage) -> TokenUsage | None:
        """The reply's usage with its gaps filled from the length of the text, or None if it has no gap."""
        usage = reply.token_usage
        if usage is None:
            return TokenUsage(self.prompt_tokens(messages), reply_tokens(reply))
        if usage.output_tokens or reply.finish_reason != "stop" or not (written := reply_tokens(reply)):
            return None
        # A stream that was ended early may have told the prompt's size, but not the reply's.
        return usage + TokenUsage(0 if usage.input_tokens else self.prompt_tokens(messages), written)


def reply_tokens(reply: ChatMessage) -> int:
    calls = "".join(safe_str(call) for call in reply.tool_calls or ())
    return _content_tokens(reply) + _text_tokens(calls + (reply.reasoning or ""))


def _content_tokens(message: Message) -> int:
    return sum(
        _TOKENS_PER_IMAGE if is_image(part) else _text_tokens(part.get("text") or "")
        for part in parts_of(message)
    )


def _text_tokens(text: str) -> int:
    size = len(text) if text.isascii() else len(text.encode(errors="replace"))
    return -(-size // _CHARACTERS_PER_TOKEN)
