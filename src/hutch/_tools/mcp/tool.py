"""One tool of an MCP server: its signature, and its results as Python values."""

from __future__ import annotations

import base64
import contextlib
import json
from collections.abc import Callable
from typing import Any

from hutch._tools.adapters.base import SchemaTool
from hutch._tools.schema import AUTHORIZED_TYPES, Schema, self_contained
from hutch._values import media
from hutch._values.plain import to_plain
from hutch._worker.png import encode_png

Call = Callable[[str, dict[str, Any], float | None], Any]


class MCPTool(SchemaTool):
    _source = "an MCP server"

    def __init__(self, name: str, declared: Any, call: Call, structured: bool) -> None:
        super().__init__(name, declared.description or declared.title, declared.input_schema)
        self._remote_name: str = declared.name
        self._call = call
        self._structured = structured
        hints = declared.annotations
        self.idempotent = bool(hints and (hints.read_only_hint or hints.idempotent_hint))
        schema: Schema = (declared.output_schema or {}) if structured else {}
        # A structured result must be an object, so servers put any other value under "result".
        self._is_wrapped = list(schema.get("properties") or ()) == ["result"]
        inner = schema["properties"]["result"] if self._is_wrapped else schema
        # Where the schema spells out an image or a sound, the caller gets the thing itself.
        if inner and isinstance(inner, dict) and "'mimeType'" not in str(inner):
            self.output_schema = self_contained(inner, schema)
            self.output_type = inner["type"] if inner.get("type") in AUTHORIZED_TYPES else "any"

    def _send(self, arguments: dict[str, Any]) -> Any:
        result = self._call(self._remote_name, to_plain(_with_encoded_images(arguments)), self.timeout)
        parts = [_as_value(block) for block in result.content]
        is_text = all(type(part) is str for part in parts)
        if result.is_error:
            raise RuntimeError(
                "\n".join(part for part in parts if type(part) is str) or f"{self.name} failed."
            )
        structured = result.structured_content
        if self._structured and structured is not None and (is_text or self._is_wrapped):
            is_wrapped = self._is_wrapped and isinstance(structured, dict) and "result" in structured
            return structured["result"] if is_wrapped else structured
        if self._structured:
            parts = [_parsed(part) if type(part) is str else part for part in parts]
        if len(parts) > 1:
            return "\n".join(parts) if all(type(part) is str for part in parts) else parts
        return parts[0] if parts else None


def _with_encoded_images(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _with_encoded_images(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_with_encoded_images(item) for item in value]
    return value if (image := media.as_image(value)) is None else encode_png(image)


def _parsed(text: str) -> Any:
    """A JSON object or array as its value. Other text stays text, even `42`."""
    if text.lstrip().startswith(("{", "[")):
        with contextlib.suppress(ValueError, RecursionError):
            return json.loads(text)
    return text


def _as_value(block: Any) -> Any:
    source = block.resource if block.type == "resource" else block
    if hasattr(source, "text"):
        return source.text
    encoded = getattr(source, "data", None) or getattr(source, "blob", None)
    if encoded is None:
        return block.model_dump(mode="json", exclude_none=True)  # A link to a resource.
    content, kind = base64.b64decode(encoded), (source.mime_type or "").partition("/")[0]
    try:
        return media.as_agent_type(content, kind)
    except OSError:  # Such as SVG, which Pillow does not read.
        return content
