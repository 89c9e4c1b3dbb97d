"""The replies of an agent that acts in Python: the format asked for, and what one means."""

from __future__ import annotations

import ast
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from hutch._parsing.code import CodeAction, has_open_block, invented_from, read_code
from hutch._parsing.last_reply import answer_expression
from hutch._parsing.reasoning import strip_reasoning
from hutch._types.errors import AgentParsingError
from hutch._types.messages import ChatMessage, text_of

MARKDOWN_TAGS = ("```python", "```")

_STRUCTURED = {
    "type": "json_schema",
    "json_schema": {
        "name": "thought_and_code",
        "strict": True,
        "schema": {
            "type": "object",
            "properties": {"thought": {"type": "string"}, "code": {"type": "string"}},
            "required": ["thought", "code"],
            "additionalProperties": False,
        },
    },
}


@dataclass(frozen=True)
class CodeReplies:
    tags: tuple[str, str] = MARKDOWN_TAGS
    structured: bool = False

    def describe_format(self) -> str:
        rule = (
            "Each reply is one JSON object, with the Python to run."
            if self.structured
            else "In each reply, think briefly, then write one code block and stop."
        )
        return f"{rule} For example:\n{self._example()}"

    def request_options(self) -> dict[str, Any]:
        return {"response_format": _STRUCTURED} if self.structured else {}

    def is_inventing(self, reply_so_far: str) -> bool:
        """Whether a reply that is streaming has gone on to make up its own observation."""
        return not self.structured and invented_from(reply_so_far, self.tags) is not None

    def read(self, reply: ChatMessage) -> CodeAction:
        """Raises `AgentParsingError`, worded for the model, if there is nothing to run."""
        text, is_cut = text_of(reply), reply.finish_reason == "length"
        is_bare = not any(mark in text for mark in ("```", "~~~", "</", self.tags[1]))
        if is_cut and (is_bare or has_open_block(text, self.tags)):
            raise self._cut_off()
        try:
            action = read_code(text, self.tags)
        except AgentParsingError as error:
            raise AgentParsingError(f"{error}\n{self.describe_format()}") from None
        if is_cut and action.has_repeats:  # A loop: its effects would happen once for each turn.
            raise self._cut_off()
        return action

    def best_guess(self, reply: ChatMessage, value_of: Callable[[str], Any]) -> Any:
        """Models answer in code out of habit. `final_answer` of a literal or a variable is read, not run."""
        text = text_of(reply)
        try:
            answer = answer_expression(read_code(text, self.tags).code)
            if isinstance(answer, ast.Name):
                return value_of(answer.id)
            if answer is not None:
                return ast.literal_eval(answer)
        except (AgentParsingError, SyntaxError, ValueError, TypeError, RecursionError, MemoryError):
            pass
        return strip_reasoning(text).strip()

    def _example(self) -> str:
        if self.structured:
            return '{"thought": "brief reasoning", "code": "answer = ...\\nfinal_answer(answer)"}'
        return f"{self.tags[0]}\nanswer = ...\nfinal_answer(answer)\n{self.tags[1]}"

    def _cut_off(self) -> AgentParsingError:
        return AgentParsingError(
            "The reply was cut off by the token limit, so nothing ran. Start again, with short code "
            f"and no explanation or comments:\n{self._example()}"
        )
