"""JSON Schema, a tool's `inputs`, and Python annotations, each in terms of the others."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Annotated, Any, Literal
from urllib.parse import unquote

from hutch._tools.hints import REQUIRED, Field, Remark, SchemaObject, Shown, unchecked, union

AUTHORIZED_TYPES = [
    "string", "boolean", "integer", "number", "image", "audio", "array", "object", "any", "null",
]  # fmt: skip

SCALARS: dict[str, type] = {"string": str, "boolean": bool, "integer": int, "number": float}

_MAX_DEPTH = 32  # What lies deeper is shown as `Any`, and left to the tool to check.
_REMARKS = {
    "minimum": ">=",
    "exclusiveMinimum": ">",
    "maximum": "<=",
    "exclusiveMaximum": "<",
    "multipleOf": "multiple of",
    "minLength": "length >=",
    "maxLength": "length <=",
    "minItems": "length >=",
    "maxItems": "length <=",
    "pattern": "matches",
    "format": "format",
}
_SAFE_INTEGER = 2**53 - 1  # JavaScript servers put this bound on every integer.

Schema = dict[str, Any]


def kinds_of(schema: Mapping[str, Any]) -> list[str]:
    kind = schema.get("type", "any")
    return [str(name) for name in kind] if isinstance(kind, list) else [str(kind)]


def as_input(schema: Any, root: Mapping[str, Any], *, required: bool, keep_null: bool = False) -> Schema:
    """One property of the JSON Schema `root`, as an entry of `inputs` that stands on its own.

    "Optional, or null" becomes just `nullable`, unless `keep_null` says that the two may differ.
    """
    entry = _flatten(schema, root)
    options = [_flatten(option, root) for option in entry.get("anyOf", ())]
    others = [option for option in options if option.get("type") != "null"]
    keep_null = required or (keep_null and entry.get("default", ...) is not None)
    if not keep_null and len(others) == 1:
        entry = {**others[0], **{key: value for key, value in entry.items() if key != "anyOf"}}
    elif options and all(option.keys() == {"type"} for option in options):
        del entry["anyOf"]
        entry["type"] = sorted({kind for option in options for kind in kinds_of(option)})
    if "properties" not in entry:
        entry.pop("title", None)
    if "type" not in entry or not set(kinds_of(entry)) <= set(AUTHORIZED_TYPES):
        entry["type"] = "object" if "properties" in entry else "any"
    if entry.pop("nullable", False) and keep_null and entry["type"] != "any":
        entry["type"] = sorted({*kinds_of(entry), "null"})
    entry["description"] = str(entry.get("description") or "")
    return self_contained(entry if required else {**entry, "nullable": True}, root)


def self_contained(schema: Mapping[str, Any], root: Mapping[str, Any]) -> Schema:
    """A copy of `schema` that holds, in its own `$defs`, whatever it refers to in `root`."""
    names: dict[str, str] = {}
    pending: list[str] = []

    def copy(node: Any, depth: int = 0) -> Any:
        if depth > 3 * _MAX_DEPTH:
            return {}
        if isinstance(node, list):
            return [copy(item, depth + 1) for item in node]
        if not isinstance(node, Mapping):
            return node
        result = {key: copy(value, depth + 1) for key, value in node.items() if key != "$defs"}
        if isinstance(reference := node.get("$ref"), str):
            if reference not in names:
                name = _class_name(reference.rpartition("/")[2])
                names[reference] = f"{name}{len(names)}" if name in names.values() else name
                pending.append(reference)
            result["$ref"] = f"#/$defs/{names[reference]}"
        return result

    result: Schema = copy(schema)
    while pending:
        reference = pending.pop()
        result.setdefault("$defs", {})[names[reference]] = copy(_follow(reference, root))
    return result


def _follow(reference: str, root: Any) -> Schema:
    """What a `$ref` points to. One that leaves the document, or dangles, allows anything."""
    if not reference.startswith("#"):
        return {}
    for part in reference.split("/")[1:]:
        key = unquote(part).replace("~1", "/").replace("~0", "~")
        try:
            root = root[int(key) if isinstance(root, list) else key]
        except (LookupError, TypeError, ValueError):
            return {}
    return dict(root) if isinstance(root, Mapping) else {}


def _flatten(schema: Any, root: Mapping[str, Any], depth: int = 0) -> Schema:
    """`schema` with its own `$ref` and `allOf` merged in, and `oneOf` spelled `anyOf`."""
    if not isinstance(schema, Mapping) or depth > 4:
        return {}
    own = dict(schema)
    parts = list(own.pop("allOf", None) or ())
    if isinstance(reference := own.pop("$ref", None), str):
        parts.append({"title": reference.rpartition("/")[2], **_follow(reference, root)})
    if "oneOf" in own:
        own["anyOf"] = own.pop("oneOf")
    merged: Schema = {}
    for part in [*(_flatten(part, root, depth + 1) for part in parts), own]:
        for key, value in part.items():
            if key == "properties" and isinstance(value, Mapping):
                merged[key] = {**merged.get(key, {}), **value}
            elif key == "required" and isinstance(value, list):
                merged[key] = [*merged.get(key, ()), *value]
            elif key not in ("properties", "required") and (key != "anyOf" or isinstance(value, list)):
                merged[key] = value
    return merged


def properties_of(schema: Mapping[str, Any]) -> dict[str, Schema]:
    """The `inputs` of a tool whose arguments, taken together, have this JSON Schema."""
    flat = _flatten(schema, schema)
    properties, required = flat.get("properties", {}), flat.get("required", [])
    for option in flat.get("anyOf", ()):  # Alternative sets of arguments: each is optional.
        properties = {**_flatten(option, schema).get("properties", {}), **properties}
    names = dict.fromkeys([*properties, *required])
    return {
        name: as_input(properties.get(name), schema, required=name in required, keep_null=True)
        for name in names
    }


def parameters_schema(inputs: Mapping[str, Schema], required: list[str]) -> Schema:
    """Standard JSON Schema for a tool's arguments."""
    properties = {name: _standard(entry) for name, entry in inputs.items()}
    definitions = {
        key: value for entry in properties.values() for key, value in entry.pop("$defs", {}).items()
    }
    schema = {"type": "object", "properties": properties, "required": required}
    return {**schema, "$defs": definitions} if definitions else schema


def _standard(schema: Any) -> Any:
    """`schema` without the types and the `nullable` that only `inputs` knows."""
    if isinstance(schema, list):
        return [_standard(item) for item in schema]
    if not isinstance(schema, Mapping):
        return schema
    result = {key: value for key, value in schema.items() if key != "nullable" and value != ""}
    for key in result.keys() & {"items", "prefixItems", "anyOf", "additionalProperties"}:
        result[key] = _standard(result[key])
    if isinstance(result.get("properties"), Mapping):
        result["properties"] = {name: _standard(value) for name, value in result["properties"].items()}
    kinds = list(dict.fromkeys("string" if kind in ("image", "audio") else kind for kind in kinds_of(schema)))
    if "any" in kinds:
        result.pop("type", None)
    else:
        result["type"] = kinds[0] if len(kinds) == 1 else kinds
    if "array" in kinds:
        result.setdefault("items", {})  # Some providers refuse an array without it.
    return result


def _class_name(text: str) -> str:
    name = "".join(word[0].upper() + word[1:] for word in re.findall(r"[A-Za-z0-9]+", text))
    return name if name[:1].isalpha() else f"Item{name}"


def annotation_for(schema: Mapping[str, Any], name: str) -> Any:
    """The Python type that a self-contained schema describes. An untitled object is named after `name`."""
    return _SchemaReader(schema).read(
        {key: value for key, value in schema.items() if key != "nullable"}, name, 0
    )


class _SchemaReader:
    def __init__(self, root: Mapping[str, Any]) -> None:
        self._root = root
        self._references: dict[str, Any] = {}

    def read(self, schema: Any, name: str, depth: int) -> Any:
        if not isinstance(schema, Mapping) or depth > _MAX_DEPTH:
            return Any
        reference = schema.get("$ref") if isinstance(schema.get("$ref"), str) else None
        if reference in self._references:
            return self._references[reference]
        if reference:
            self._references[reference] = Any  # What a cycle meets, unless it runs through a record.
        flat = _flatten(schema, self._root)
        hint = self._shape(flat, name, depth + 1, reference)
        if flat.get("nullable") is True and hint is not Any:
            hint = union([hint, None])
        remarks = [
            Remark(f"{words} {flat[key]}")
            for key, words in _REMARKS.items()
            if key in flat and flat[key] not in (_SAFE_INTEGER, -_SAFE_INTEGER)
            if not isinstance(flat[key], bool)  # Old drafts make `exclusiveMinimum` a flag.
        ]
        hint = Annotated[(hint, *remarks)] if remarks else hint
        if reference:
            self._references[reference] = hint
        return hint

    def _shape(self, schema: Schema, name: str, depth: int, reference: str | None) -> Any:
        choices = [schema["const"]] if "const" in schema else schema.get("enum")
        if isinstance(choices, list) and choices and not any(isinstance(c, list | dict) for c in choices):
            return Literal[tuple(choices)]
        if "properties" not in schema and schema.get("anyOf"):
            options = [self.read(option, name, depth) for option in schema["anyOf"]]
        else:
            kinds = ["object"] if "type" not in schema and "properties" in schema else kinds_of(schema)
            options = [self._kind(kind, schema, name, depth, reference) for kind in kinds]
        return Any if not options or Any in options else union(options)

    def _kind(self, kind: str, schema: Schema, name: str, depth: int, reference: str | None) -> Any:
        if kind == "array":
            return self._array(schema, name, depth)
        if kind == "object" and schema.get("properties"):
            return self._record(schema, name, depth, reference)
        if kind == "object":
            values = self.read(schema.get("additionalProperties"), name, depth)
            return dict if values is Any else dict[str, values]  # type: ignore[valid-type]
        if kind in ("image", "audio"):
            return unchecked(kind.capitalize())
        if kind == "number":  # An integer stays one: it may be a count, or an id too long for a float.
            return Annotated[int | float, Shown("float")]
        return None if kind == "null" else SCALARS.get(kind, Any)

    def _array(self, schema: Schema, name: str, depth: int) -> Any:
        items = schema.get("prefixItems") or schema.get("items")
        if isinstance(items, list) and items:
            return tuple[tuple(self.read(item, name, depth) for item in items)]  # type: ignore[misc]
        item = self.read(items, f"{name} item", depth)
        return list if item is Any else list[item]  # type: ignore[valid-type]

    def _record(self, schema: Schema, name: str, depth: int, reference: str | None) -> type:
        record: Any = type(_class_name(str(schema.get("title") or name)), (SchemaObject,), {})
        record.is_closed = schema.get("additionalProperties") is False
        if reference:
            self._references[reference] = record
        record.fields = []
        for key, value in schema["properties"].items():
            details = value if isinstance(value, Mapping) else {}
            default = REQUIRED if key in schema.get("required", ()) else details.get("default", ...)
            description = str(details.get("description") or "")
            record.fields.append(Field(key, self.read(value, key, depth), default, description))
        return record  # type: ignore[no-any-return]
