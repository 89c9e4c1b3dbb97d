"""The functions of smolagents that custom models, prompts and pages import."""

from __future__ import annotations

import base64
from collections.abc import Iterable, Mapping
from typing import Any

from hutch._models.deltas import cut_at_stop
from hutch._models.tool_calls import call_in_text, parse_arguments
from hutch._prompts.templates import render
from hutch._types.messages import ChatMessageToolCall
from hutch._values.media import as_agent_type
from hutch._worker.png import encode_png


def populate_template(template: str, variables: Mapping[str, Any]) -> str:
    """Fill in a Jinja template, as an agent does with its prompts."""
    return render(template, variables)


def parse_json_if_needed(arguments: Any) -> Any:
    """JSON text as data, and anything else as it is."""
    return parse_arguments(arguments) if arguments else arguments


def get_tool_call_from_text(text: str, tool_name_key: str, tool_arguments_key: str) -> ChatMessageToolCall:
    """The call that `text` holds as a JSON object with these keys. Raises `ValueError` if it holds none."""
    call = call_in_text(text, tool_name_key, tool_arguments_key)
    call.function.arguments = parse_json_if_needed(call.function.arguments)
    return call


def remove_content_after_stop_sequences(
    content: str | None, stop_sequences: Iterable[str] | None
) -> str | None:
    """`content` up to the first of the stop sequences."""
    return content and cut_at_stop(content, stop_sequences or ())


def encode_image_base64(image: Any) -> str:
    """A PIL image as a PNG file, in base64."""
    return base64.b64encode(encode_png(image)).decode()


def make_image_url(base64_image: str) -> str:
    """The data URL of what `encode_image_base64` gave."""
    return "data:image/png;base64," + base64_image


def handle_agent_output_types(output: Any, output_type: str | None = None) -> Any:
    """Text, an image or audio as `AgentText`, `AgentImage` or `AgentAudio`, and anything else as it is."""
    return as_agent_type(output, output_type)
