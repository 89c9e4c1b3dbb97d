"""An agent's messages, as the plain dicts that chat APIs and chat templates take."""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from hutch._models.images import image_url, split_data_url
from hutch._types.messages import ChatMessage, MessageRole

Message = ChatMessage | Mapping[str, Any]
Part = dict[str, Any]

tool_role_conversions: dict[Any, Any] = {
    MessageRole.TOOL_CALL: MessageRole.ASSISTANT,
    MessageRole.TOOL_RESPONSE: MessageRole.USER,
}

_ROLES = frozenset(MessageRole.roles())
_IMAGE_TYPES = ("image", "image_url")
_IMAGE_LEFT_OUT: Part = {"type": "text", "text": "[An image is left out here: this model reads text only.]"}


def get_clean_message_list(
    message_list: Sequence[Message],
    role_conversions: Mapping[Any, Any] | None = None,
    convert_images_to_image_urls: bool = False,
    flatten_messages_as_text: bool = False,
) -> list[dict[str, Any]]:
    """Convert roles, join neighbours of one role, and encode images. The input is left as it is."""
    cleaned = []
    for role, parts in turns(message_list, role_conversions or {}):
        content: str | list[Part]
        if flatten_messages_as_text:
            content = _flatten(parts)
        else:
            content = [_encode(part, convert_images_to_image_urls) for part in _join_texts(parts)]
        cleaned.append({"role": role, "content": content})
    return cleaned


def turns(messages: Iterable[Message], role_conversions: Mapping[Any, Any]) -> list[tuple[str, list[Part]]]:
    """Each run of messages of one role, as that role and the parts of them all."""
    conversions = {_role_name(old): _role_name(new) for old, new in role_conversions.items()}
    merged: list[tuple[str, list[Part]]] = []
    for message in messages:
        role = _role_name(message["role"] if isinstance(message, Mapping) else message.role)
        if role not in _ROLES:
            raise ValueError(f"A message has the role {role!r}. Use one of {MessageRole.roles()}.")
        role = conversions.get(role, role)
        if not merged or merged[-1][0] != role:
            merged.append((role, []))
        merged[-1][1].extend(parts_of(message))
    return merged


def parts_of(message: Message) -> list[Part]:
    content = message.get("content") if isinstance(message, Mapping) else message.content
    if isinstance(content, str):
        return [{"type": "text", "text": content}]
    return content or []


def is_image(part: Part) -> bool:
    return part.get("type") in _IMAGE_TYPES


def url_of(part: Part) -> str:
    """The URL of an image part of either form."""
    if part["type"] == "image":
        return image_url(part["image"])
    url = part["image_url"]
    return str(url["url"] if isinstance(url, Mapping) else url)


def has_images(messages: Iterable[Message]) -> bool:
    return any(is_image(part) for message in messages for part in parts_of(message))


def without_images(messages: Iterable[ChatMessage]) -> list[ChatMessage]:
    """The messages with a note in place of each image. Those with no image are the same objects."""
    return [_without_images(message) for message in messages]


def plain_text_where_possible(messages: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Text-only content as a string: many servers take a list of parts from the user alone, or never."""
    for message in messages:
        content = message["content"]
        if isinstance(content, list) and all(_is_bare_text(part) for part in content):
            message["content"] = _flatten(content)
    return messages


def _without_images(message: ChatMessage) -> ChatMessage:
    if not isinstance(message.content, list) or not any(map(is_image, message.content)):
        return message
    parts = [dict(_IMAGE_LEFT_OUT) if is_image(part) else part for part in message.content]
    return dataclasses.replace(message, content=parts)


def _role_name(role: Any) -> str:
    return str(getattr(role, "value", role))


def _is_bare_text(part: Part) -> bool:
    return part.get("type") == "text" and len(part) == 2


def _flatten(parts: list[Part]) -> str:
    if any(part.get("type") != "text" for part in parts):
        raise ValueError(
            "This model takes text only (flatten_messages_as_text=True), but was given an image."
        )
    return "\n".join(part["text"] for part in parts)


def _join_texts(parts: list[Part]) -> Iterator[Part]:
    for is_text, run in itertools.groupby(parts, _is_bare_text):
        if is_text:
            yield {"type": "text", "text": "\n".join(part["text"] for part in run)}
        else:
            yield from run


def _encode(part: Part, as_url: bool) -> Part:
    if part.get("type") != "image":
        return dict(part)
    url = url_of(part)
    if not as_url and (inline := split_data_url(url)):
        return {**part, "image": inline[1]}
    return {"type": "image_url", "image_url": {"url": url}}
