"""Checking and converting one value against one annotation. pydantic is imported only if it is needed."""

from __future__ import annotations

import collections.abc
import contextlib
import json
import types
from collections.abc import Callable
from functools import cached_property
from typing import Annotated, Any, Literal, NotRequired, TypeVar, Union, get_args, get_origin

from hutch._tools import hints
from hutch._tools.schema import SCALARS, Schema
from hutch._values.exact import InexactConversion, is_unconverted, validate_exactly
from hutch._values.media import AgentType
from hutch._values.text import brief

_KINDS: dict[Any, str] = {
    **{cls: kind for kind, cls in SCALARS.items()},
    list: "array",
    dict: "object",
    types.NoneType: "null",
}
_MEDIA = {"Image": "image", "AgentImage": "image", "AgentAudio": "audio", "Tensor": "audio"}
_MAX_PROBLEMS = 3


class Mismatch(ValueError):
    """A value does not fit. Each of `problems` is a place within the value, and what is wrong there."""

    def __init__(self, problems: list[tuple[str, str]]) -> None:
        super().__init__("; ".join(f"{place} {text}".strip() for place, text in problems))
        self.problems = problems


class Converter:
    def __init__(self, annotation: Any) -> None:
        self._annotation = annotation
        self._bare, marks = hints.split(annotation)
        is_plain = all(isinstance(mark, str | hints.Shown | hints.Remark) for mark in marks)
        members = get_args(self._bare) if hints.is_union(self._bare) else [self._bare]
        self._takes_anything = is_plain and any(hints.split(one)[0] in (Any, object) for one in members)
        self._exact = {member for member in members if is_plain and hints.is_class(member)}

    def __call__(self, value: Any) -> Any:
        if self._takes_anything or type(value) in self._exact:
            return value
        from pydantic import ValidationError

        try:
            return self._validate(value)
        except ValidationError as error:
            if isinstance(value, str) and value.lstrip().startswith(("[", "{")):
                # Models that call tools in JSON often encode a nested value twice.
                with contextlib.suppress(ValueError, RecursionError):
                    return self._validate(json.loads(value))
            raise Mismatch(_problems(error, value)) from None

    def _validate(self, value: Any) -> Any:
        try:
            result = validate_exactly(self._adapter.validate_python, value)
        except InexactConversion as error:
            raise Mismatch([("", str(error))]) from None
        return value if is_unconverted(value, result) else result  # A tool may change it in place.

    def json_schema(self) -> Schema:
        """The annotation as JSON Schema, where images and audio have the types that `inputs` gives them."""
        if hints.is_class(self._annotation) and self._annotation in _KINDS:
            return {"type": _KINDS[self._annotation]}
        if self._takes_anything:
            return {}
        from pydantic.json_schema import GenerateJsonSchema

        class Generator(GenerateJsonSchema):
            ignored_warning_kinds = {"skipped-choice", "non-serializable-default"}

            def handle_invalid_for_json_schema(self, schema: Any, error_info: str) -> Schema:
                return {"type": _MEDIA.get(getattr(schema.get("cls"), "__name__", ""), "object")}

            def field_title_should_be_set(self, schema: Any) -> bool:
                return False

        schema: Schema = self._adapter.json_schema(schema_generator=Generator)
        return schema

    @cached_property
    def _adapter(self) -> Any:
        from pydantic import ConfigDict, PydanticUserError, TypeAdapter

        checkable = _checkable(self._annotation, ())
        has_own_config = hints.has_fields(hints.split(checkable)[0]) and not hints.is_named_tuple(self._bare)
        try:
            config = None if has_own_config else ConfigDict(arbitrary_types_allowed=True)
            return TypeAdapter(checkable, config=config)
        except PydanticUserError:
            return TypeAdapter(Any)  # An annotation that is no type at all, such as a number.


def kind_of(annotation: Any) -> str:
    """The `output_type` of a function that returns `annotation`."""
    members = [member for member in hints.members_of(annotation) if member is not types.NoneType]
    kinds = {_kind_of_member(member) for member in members} or {"null"}
    return kinds.pop() if len(kinds) == 1 else "any"


def _kind_of_member(hint: Any) -> str:
    if get_origin(hint) is Literal:
        return kind_of(hints.union(map(type, get_args(hint))))
    cls = get_origin(hint) or hint
    if cls in (Any, object) or not isinstance(cls, type):
        return "any"
    if cls.__name__ in _MEDIA:
        return _MEDIA[cls.__name__]
    if issubclass(cls, tuple | set | frozenset) or cls is collections.abc.Sequence:
        return "array"
    return next((_KINDS[base] for base in cls.__mro__ if base in _KINDS), "object")


def _checkable(hint: Any, parents: tuple[type, ...]) -> Any:
    """`hint`, with the parts that pydantic refuses or checks only lazily replaced."""
    origin, arguments = get_origin(hint), get_args(hint)
    if origin is Annotated:
        return Annotated[(_checkable(arguments[0], parents), *arguments[1:])]
    if (wrapped := hints.wrapped_in(hint)) is not hint:
        return _checkable(wrapped, parents)
    cls = origin or hint
    if _is_uncheckable(cls):
        return Any
    if hints.is_class(hint) and AgentType in hint.__bases__:
        return _checkable_media(hint)
    if hints.is_old_model(hint):
        from pydantic import PlainValidator

        return Annotated[Any, PlainValidator(lambda value: hint.validate(value), json_schema_input_type=dict)]
    if hints.is_dict_type(cls) or (hints.is_dataclass(cls) and not hasattr(cls, "__pydantic_fields__")):
        return _checkable_fields(cls, parents)
    if origin in (None, Literal, type, collections.abc.Callable) or not arguments:
        return hint
    inner = tuple(_checkable(argument, parents) for argument in arguments)
    if hints.is_union(hint):
        return hints.union(inner)
    if origin in (collections.abc.Iterable, collections.abc.Collection):
        return types.GenericAlias(list, inner)
    return hint if inner == arguments else types.GenericAlias(origin, inner)


def _is_uncheckable(cls: Any) -> bool:
    if not isinstance(cls, type):  # Such as an unresolved string, or `any` written for `Any`.
        return not (cls in (None, ..., Literal, Union) or isinstance(cls, TypeVar) or hints.is_alias(cls))
    is_protocol = getattr(cls, "_is_protocol", False) and not getattr(cls, "_is_runtime_protocol", False)
    return is_protocol or cls.__name__ in ("IO", "TextIO", "BinaryIO")


def _checkable_media(cls: type) -> Any:
    """An agent type takes the plain value, which is how text and images leave the sandbox."""
    from pydantic import AfterValidator

    return Annotated[next(base for base in cls.__bases__ if base is not AgentType), AfterValidator(cls)]


def _checkable_fields(cls: Any, parents: tuple[type, ...]) -> Any:
    """A dataclass or dict type, as pydantic's kind of `TypedDict`, which refuses a misspelt key."""
    from pydantic import ConfigDict, Field, PlainValidator, WrapValidator
    from typing_extensions import TypedDict

    # Schemas can refer to each other in every order, so theirs are built only as values reach them.
    if cls in parents or (parents and issubclass(cls, hints.SchemaObject)):
        return Annotated[Any, PlainValidator(Converter(cls).__call__, json_schema_input_type=dict)]
    keys = {}
    for field in hints.fields_of(cls):
        hint = _checkable(field.annotation, (*parents, cls))
        hint = Annotated[hint, Field(description=field.description or None)]
        keys[field.name] = hint if field.required else NotRequired[hint]
    shadow = TypedDict(cls.__name__, keys)  # type: ignore[misc]
    extra: Any = "forbid" if getattr(cls, "is_closed", True) else "allow"
    shadow.__pydantic_config__ = ConfigDict(arbitrary_types_allowed=True, extra=extra)  # type: ignore[attr-defined]
    if hints.is_dict_type(cls):
        return shadow

    def build(value: Any, check: Callable[[Any], Any]) -> Any:
        return value if isinstance(value, cls) else cls(**check(value))

    return Annotated[shadow, WrapValidator(build)]


def _problems(error: Any, value: Any) -> list[tuple[str, str]]:
    found: dict[tuple[str, str], None] = {}
    for problem in error.errors(include_url=False)[:_MAX_PROBLEMS]:
        text = problem["msg"].removeprefix("Input ").removeprefix("Value error, ")
        if isinstance(inner := problem.get("ctx", {}).get("error"), Mismatch):
            found[_place(problem, value) + inner.problems[0][0], inner.problems[0][1]] = None
            continue
        if problem["type"] == "missing":
            text = "is missing"
        elif problem["type"] == "extra_forbidden":
            text = "is not a known key"
        else:
            text = f"{text[:1].lower()}{text[1:200]}, got {preview(problem['input'])}"
        found[_place(problem, value), text] = None
    return list(found)


def _place(problem: Any, value: Any) -> str:
    """The subscripts that lead to a problem, without the union branches that pydantic lists among them."""
    place = ""
    for index, part in enumerate(problem["loc"], 1):
        if isinstance(part, int):
            value = value[part] if isinstance(value, list | tuple) and part < len(value) else None
        elif isinstance(value, dict) and part in value:
            value = value[part]
        elif problem["type"] != "missing" or index < len(problem["loc"]):
            continue
        place += f"[{preview(part)}]"
    return place


def preview(value: Any) -> str:
    """A scalar in a few characters, and of anything else its type."""
    return brief(value) if value is None or isinstance(value, str | int | float) else type(value).__name__
