"""Values as they are shown: a table, a picture or text, and never large."""

from __future__ import annotations

import json
from collections.abc import Mapping
from typing import Any

from hutch._server.tables import table_preview
from hutch._values.pictures import is_picture
from hutch._values.plain import is_instance_of, to_plain
from hutch._values.text import cut_middle, safe_str

LONGEST_TEXT = 20_000
_MOST_ITEMS, _DEEPEST = 500, 8


def is_table(value: Any) -> bool:
    return is_instance_of(value, "pandas", "DataFrame") or is_instance_of(value, "pandas", "Series")


def preview(value: Any, image_url: str) -> dict[str, Any]:
    if is_picture(value):
        return {"kind": "image", "url": image_url}
    if is_table(value):
        return table_preview(value)
    if isinstance(value, str):
        return {"kind": "text", "text": cut_middle(str.__str__(value), LONGEST_TEXT)}
    plain = abridged(value)
    if isinstance(plain, str):
        return {"kind": "value", "text": plain}
    text = json.dumps(plain, ensure_ascii=False)
    if len(text) > 100:
        text = json.dumps(plain, ensure_ascii=False, indent=2)
    return {"kind": "value", "text": cut_middle(text, LONGEST_TEXT)}


def abridged(value: Any) -> Any:
    """`to_plain`, but with "..." for what is past a few hundred items. Quick, however large the value."""
    room = iter(range(_MOST_ITEMS))

    def walk(item: Any, depth: int) -> Any:
        if is_table(item) or is_instance_of(item, "numpy", "ndarray"):
            return cut_middle(safe_str(item), LONGEST_TEXT)
        if isinstance(item, bytes | bytearray):
            return f"<{len(item):,} bytes>"
        if not isinstance(item, Mapping | list | tuple | set | frozenset):
            item = to_plain(item)
            if not isinstance(item, dict | list):
                return cut_middle(item, LONGEST_TEXT) if isinstance(item, str) else item
        keys = item if depth < _DEEPEST else ()
        if isinstance(item, Mapping):
            kept = {safe_str(key): walk(item[key], depth + 1) for key, _ in zip(keys, room, strict=False)}
            return kept if len(kept) == len(item) else {**kept, "...": "..."}
        items = [walk(member, depth + 1) for member, _ in zip(keys, room, strict=False)]
        return items if len(items) == len(item) else [*items, "..."]

    return walk(value, 0)


def answer_text(output: Any) -> str:
    """The whole answer, for a client that takes only text. Structured values are JSON."""
    if is_table(output):
        return f"```\n{output.to_string()}\n```"
    plain = to_plain(output)
    return plain if isinstance(plain, str) else json.dumps(plain, ensure_ascii=False)
