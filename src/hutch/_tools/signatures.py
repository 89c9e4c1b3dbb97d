"""Tools and types as the model reads them."""

from __future__ import annotations

import datetime
import decimal
import functools
import inspect
import textwrap
import types
from collections.abc import Iterable
from enum import Enum
from typing import Any, ForwardRef, Literal, Protocol, get_args, get_origin

from hutch._tools import hints
from hutch._tools.hints import Field
from hutch._tools.interface import Interface, ParameterKind
from hutch._tools.names import is_valid_name
from hutch._tools.type_names import TypeNames
from hutch._values.secrets import is_secret
from hutch._values.text import safe_repr

_INDENT = "    "
_MAX_DEFAULT = 80
_LITERALS = (str, bytes, int, float, types.NoneType)
_NAMED_LITERALS = (decimal.Decimal, datetime.date, datetime.datetime, datetime.timedelta)
_LIMIT_WORDS = (">", ">=", "<", "<=", "multiple of", "length >=", "length <=", "matches")


class DescribedTool(Protocol):
    name: str

    @property
    def description(self) -> str: ...
    @property
    def interface(self) -> Interface: ...
    @property
    def own_prompt(self) -> str | None: ...


def describe_tools(specs: Iterable[DescribedTool], names: TypeNames | None = None) -> str:
    """The tools of a prompt, then the types that they mention, each once.

    There is no `def`, because small models copy one into their code and invent its body.
    """
    specs = list(specs)
    writer = SignatureWriter(
        (hint for spec in specs if not spec.own_prompt for hint in spec.interface.annotations), names
    )
    entries = [spec.own_prompt or writer.entry(spec.name, spec.description, spec.interface) for spec in specs]
    if definitions := writer.definitions():
        entries.append(f"\nTypes (already defined):\n{definitions}")
    return "\n".join(entries)


def describe_type(annotation: Any, names: TypeNames | None = None) -> str:
    """A type as it is written on the first line, then the definitions that it needs."""
    writer = SignatureWriter([annotation], names)
    remarks = _remarks(Field("", annotation, description=hints.description_in(annotation)))
    return "\n".join(filter(None, [_commented(writer.type(annotation), remarks), writer.definitions()]))


def types_in(*annotations: Any) -> list[type]:
    """The enums, dataclasses and pydantic models that these annotations mention, nested ones too."""
    found = hints.definitions_in(annotations)
    return [cls for cls in found if not _is_plain_dict(cls) and not hints.is_named_tuple(cls)]


def _is_plain_dict(cls: type) -> bool:
    return hints.is_dict_type(cls) or hints.is_old_model(cls)


class SignatureWriter:
    """Writes signatures that share one set of type definitions."""

    def __init__(self, annotations: Iterable[Any] = (), names: TypeNames | None = None) -> None:
        self._names = names or TypeNames()
        self._defined: dict[str, type] = {}
        definition = functools.cache(lambda cls: SignatureWriter()._definition(cls))
        for cls in hints.definitions_in(annotations):
            if _fits_inline(cls):
                continue
            # Tools with schemas each make their own dict types: equal ones merge.
            parts = hints.definitions_in([cls]) if _is_plain_dict(cls) else ()
            text = "\n".join(dict.fromkeys(map(definition, parts)))
            self._defined.setdefault(self._names.name_of(cls, text), cls)

    def entry(self, name: str, description: str, interface: Interface) -> str:
        body = textwrap.indent(_documentation(description, interface), _INDENT)
        return f"{self.signature(name, interface)}\n{body}".rstrip()

    def stub(self, name: str, description: str, interface: Interface) -> str:
        """The tool as a `def` with a docstring, after the types that it needs."""
        text = _documentation(description, interface).replace('"""', "'''")
        body = textwrap.indent(f'"""{text}\n"""' if text else "...", _INDENT)
        return f"{self.definitions()}\n\ndef {self.signature(name, interface)}:\n{body}".lstrip()

    def signature(self, name: str, interface: Interface) -> str:
        parts = []
        previous = None
        for parameter in interface.parameters:
            kind = parameter.kind
            if previous is ParameterKind.POSITIONAL_ONLY and kind is not previous:
                parts.append("/")
            if kind is ParameterKind.KEYWORD_ONLY and previous not in (kind, ParameterKind.VAR_POSITIONAL):
                parts.append("*")
            stars = (
                "*"
                if kind is ParameterKind.VAR_POSITIONAL
                else "**"
                if kind is ParameterKind.VAR_KEYWORD
                else ""
            )
            parts.append(stars + self._field(parameter))
            previous = kind
        if previous is ParameterKind.POSITIONAL_ONLY:
            parts.append("/")
        return f"{name}({', '.join(parts)}) -> {self.type(interface.result)}"

    def definitions(self) -> str:
        return "\n".join(map(self._definition, self._defined.values()))

    def type(self, annotation: Any, aliases: tuple[Any, ...] = ()) -> str:
        hint, marks = hints.split(annotation)
        origin, arguments = get_origin(hint), get_args(hint)
        if shown := [mark.text for mark in marks if isinstance(mark, hints.Shown)]:
            return self._names.as_written(shown[0])
        if origin is Literal:
            return f"{self._name(Literal)}[{', '.join(self._value(choice) or '...' for choice in arguments)}]"
        if hints.is_alias(hint) and hint not in aliases:
            return self.type(hint.__value__, (*aliases, hint))
        if _fits_inline(hint):
            return f"{{{', '.join(f'{one.name!r}: {self.type(one.annotation)}' for one in hint.fields)}}}"
        if isinstance(hint, list):
            return f"[{', '.join(self.type(item, aliases) for item in hint)}]"
        inner = [self.type(argument, aliases) for argument in arguments]
        if hints.is_union(hint):
            return " | ".join(dict.fromkeys(inner))
        name = self._name(origin or hint)
        return f"{name}[{', '.join(inner)}]" if inner and name != "ndarray" else name

    def _name(self, hint: Any) -> str:
        if hint is types.NoneType or hint is ...:
            return "..." if hint is ... else "None"
        if isinstance(hint, str | ForwardRef):
            return self._names.as_written(getattr(hint, "__forward_arg__", str(hint)))
        if _is_plain_dict(hint):  # Where no definition tells namesakes apart, they share the name.
            return self._names.name_of(hint, hint.__name__)
        return self._names.name_of(hint if hasattr(hint, "__name__") else Any)

    def _field(self, field: Field) -> str:
        text = f"{field.name}: {self.type(field.annotation)}"
        return text if field.default is hints.REQUIRED else f"{text} = {self._shown_default(field) or '...'}"

    def _definition(self, cls: Any) -> str:
        name, summary = self._name(cls), _summary(cls)
        if hints.is_enum(cls):
            head = f"class {name}({self._name(Enum)}):"
            lines = ["; ".join(f"{member.name} = {self._value(member.value) or '...'}" for member in cls)]
        elif _is_plain_dict(cls) or hints.is_named_tuple(cls):
            head = f"{name} is a plain {'dict' if _is_plain_dict(cls) else 'tuple'} of:"
            lines = [self._key(field) for field in hints.fields_of(cls)]
        else:
            head = f"class {name}:"
            lines = [_commented(self._field(field), _remarks(field)) for field in hints.fields_of(cls)]
        return f"\n{_INDENT}".join([_commented(head, summary), *(lines or ["pass"])])

    def _key(self, field: Field) -> str:
        name = field.name if is_valid_name(field.name) else repr(field.name)
        default = None if field.required or field.default is None else self._shown_default(field)
        status = "" if field.required else f" (default {default})" if default else " (optional)"
        return _commented(f"{name}: {self.type(field.annotation)}{status}", _remarks(field))

    def _shown_default(self, field: Field) -> str | None:
        """A default as source code, unless it is long, no literal, or likely to be a key."""
        text = None if is_secret(field.name, field.default) else self._value(field.default)
        return text if text and len(text) <= _MAX_DEFAULT else None

    def _value(self, value: Any) -> str | None:
        if isinstance(value, Enum):
            name = self._name(type(value))
            return f"{name}.{value.name}" if is_valid_name(value.name) else f"{name}({value.value!r})"
        if type(value) in _NAMED_LITERALS and _is_literal(value):
            return self._name(type(value)) + "".join(repr(value).partition("(")[1:])
        return safe_repr(value) if _is_literal(value) else None


def _fits_inline(hint: Any) -> bool:
    """Whether this is an object from a schema that is too small to need a name."""
    if not hints.is_class(hint) or not issubclass(hint, hints.SchemaObject) or len(hint.fields) > 3:
        return False
    return all(
        one.required and one.annotation in (str, int, bool) and not one.description for one in hint.fields
    )


def _is_literal(value: Any, depth: int = 0) -> bool:
    """Whether its `repr` is source code that needs no import."""
    if type(value) is dict:
        has_key = any(is_secret(name, item) for name, item in value.items())
        return not has_key and _is_literal(list(value.items()), depth)
    if type(value) in (list, tuple, set, frozenset):
        return depth < 4 and all(_is_literal(item, depth + 1) for item in value)
    if type(value) in _NAMED_LITERALS:
        return not depth and getattr(value, "tzinfo", None) is None
    return isinstance(value, _LITERALS)


def _documentation(description: str, interface: Interface) -> str:
    parameters = [f"{one.name}: {text}" for one in interface.parameters if (text := _remarks(one))]
    lines = "\n".join([inspect.cleandoc(description), *parameters, interface.notes]).splitlines()
    return "\n".join(line.rstrip() for line in lines if line.strip())


def _remarks(field: Field) -> str:
    """A field's description and constraints, on one line."""
    attribute = [f"read as .{field.attribute}"] if field.attribute not in ("", field.name) else []
    limits = ", ".join(dict.fromkeys([*_limits(field.annotation), *attribute]))
    text = " ".join(field.description.split())
    return f"{text} ({limits})" if text and limits else text or limits


def _limits(annotation: Any, prefix: str = "") -> list[str]:
    hint, marks = hints.split(annotation)
    found = [prefix + mark.text for mark in marks if isinstance(mark, hints.Remark)]
    for mark in marks:
        for name, words in zip(hints.LIMITS, _LIMIT_WORDS, strict=True):
            if (limit := getattr(mark, name, None)) is not None:
                found.append(f"{prefix}{words} {getattr(limit, 'pattern', limit)}")
    if get_origin(hint) is not Literal:
        for argument in get_args(hint):
            found += _limits(argument, prefix if hints.is_union(hint) else "each ")
    return found


def _summary(cls: type) -> str:
    doc = vars(cls).get("__doc__") or ""
    is_generated = doc.startswith(f"{cls.__name__}(") or doc == "An enumeration."
    return "" if is_generated else " ".join(doc.split())


def _commented(text: str, comment: str) -> str:
    return f"{text}  # {comment}" if comment else text
