"""Classes that stand in for the host's enums, dataclasses and pydantic models.

They hold data and check nothing: the real class validates a value when it reaches the host.
"""

from __future__ import annotations

import copy
import dataclasses
import datetime
import enum
import functools
import json
from collections.abc import Collection
from typing import Any, Self

from .format import Node

DESCRIPTION = "__hutch_description__"
"""The class attribute that holds what a stand-in was made from."""


class _HostDefault(enum.Enum):
    """The value of a field whose default only the host can compute, such as a new id."""

    HOST_DEFAULT = enum.auto()

    def __repr__(self) -> str:
        return "<filled in by the host>"

    __str__ = __repr__


HOST_DEFAULT = _HostDefault.HOST_DEFAULT
_ENUM_MIXINS = {"int": int, "str": str, "float": float}


def description_of(cls: type) -> dict[str, Any] | None:
    """What `cls` was made from, if it is a stand-in or derives from one."""
    description: dict[str, Any] | None = getattr(cls, DESCRIPTION, None)
    return description


def make_stand_in(description: dict[str, Any]) -> type:
    cls = _make_enum(description) if description["form"] == "enum" else _make_record(description)
    cls.__module__ = "__main__"
    cls.__doc__ = description["doc"] or cls.__doc__
    setattr(cls, DESCRIPTION, description)
    return cls


def _make_enum(description: dict[str, Any]) -> type:
    base: Any = getattr(enum, description["base"])
    mixin = _ENUM_MIXINS.get(description["mixin"]) if base in (enum.Enum, enum.Flag) else None
    cls: type = base(description["name"], list(description["members"].items()), type=mixin)
    return cls


def _make_record(description: dict[str, Any]) -> type:
    is_model = description["form"] == "model"
    fields = [(spec["name"], spec["annotation"], _field(spec)) for spec in description["fields"]]
    cls: Any = dataclasses.dataclass(
        type(
            description["name"],
            (Model if is_model else Record,),
            {
                "__annotations__": {name: annotation for name, annotation, _ in fields},
                "__hash__": Record.__hash__,
                **{name: field for name, _, field in fields},
            },
        ),
        init=not is_model,
        repr=not is_model,
        eq=not is_model,
        frozen=description["frozen"],
        order=description["order"],
    )
    if is_model:
        cls.model_fields = {field.name: field for field in dataclasses.fields(cls)}
    return cls  # type: ignore[no-any-return]


def _field(spec: dict[str, Any]) -> Any:
    options = {option: spec[option] for option in ("init", "repr", "compare", "kw_only")}
    if "factory" in spec:
        return dataclasses.field(default_factory=spec["factory"], **options)
    if spec["required"]:
        return dataclasses.field(**options)
    default = spec.get("default", HOST_DEFAULT)
    if default is None or isinstance(default, str | int | float | enum.Enum):
        return dataclasses.field(default=default, **options)
    return dataclasses.field(default_factory=functools.partial(copy.deepcopy, default), **options)


class Record:
    """The base of the stand-ins that have fields."""

    # Slots keep these out of `vars`, which holds only the fields.
    __slots__ = ("__dict__", "__weakref__", "_origin", "model_fields_set")
    _origin: int
    """The host's number for the instance that this one is a copy of."""
    model_fields_set: set[str]

    def __class_getitem__(cls, arguments: Any) -> type:
        return cls

    def __setstate__(self, state: Any) -> None:
        fields, slots = state if isinstance(state, tuple) else (state, {})
        vars(self).update(fields or {})
        for name, value in slots.items():
            object.__setattr__(self, name, copy.copy(value))

    def __hash__(self) -> int:
        fields = dataclasses.fields(self)  # type: ignore[arg-type]
        return hash(tuple(_hashable(getattr(self, field.name)) for field in fields if field.compare))

    def __getattr__(self, name: str) -> Any:
        message = f"{type(self).__name__!r} object has no attribute {name!r}"
        if name in getattr(type(self), DESCRIPTION)["left_behind"]:
            message += (
                ": only its fields enter the sandbox. For its methods and properties, the tool's author "
                "can wrap it in hutch.expose()."
            )
        raise AttributeError(message)


def _hashable(value: Any) -> Any:
    try:
        return hash(frozenset(value) if isinstance(value, set) else value)
    except TypeError:
        return None


class Model(Record):
    """The part of pydantic's `BaseModel` that code commonly uses."""

    def __init__(self, /, *args: Any, **given: Any) -> None:
        name, description = type(self).__name__, getattr(self, DESCRIPTION)
        if description["is_root"] and len(args) == 1:
            given["root"] = args[0]
        elif args:
            raise TypeError(f"{name}() takes its fields by keyword: {', '.join(self._names())}")
        aliases = {
            spec.get(key): spec["name"]
            for spec in description["fields"]
            for key in ("alias", "validation_alias")
        }
        given = {aliases.get(key, key): value for key, value in given.items()}
        if not description["allows_extra"] and (unknown := sorted(given.keys() - self._names())):
            raise TypeError(f"{name} has no field {unknown[0]!r}. Its fields: {', '.join(self._names())}")
        object.__setattr__(self, "model_fields_set", set(given))
        for field in dataclasses.fields(self):  # type: ignore[arg-type]
            if field.name in given:
                vars(self)[field.name] = given.pop(field.name)
            elif field.default_factory is not dataclasses.MISSING:
                vars(self)[field.name] = field.default_factory()
            elif field.default is not dataclasses.MISSING:
                vars(self)[field.name] = field.default
            else:
                raise TypeError(f"{name}() is missing the required field {field.name!r}")
        vars(self).update(given)

    def __setattr__(self, name: str, value: Any) -> None:
        description = getattr(self, DESCRIPTION)
        if name not in self._names() and not description["allows_extra"]:
            raise AttributeError(f"{type(self).__name__} has no field {name!r}")
        vars(self)[name] = value
        self.model_fields_set.add(name)

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and self._stored() == other._stored()

    __hash__ = Record.__hash__

    def __iter__(self) -> Any:
        return iter(self._stored().items())

    def __repr__(self) -> str:
        hidden = {spec["name"] for spec in getattr(self, DESCRIPTION)["fields"] if not spec["repr"]}
        shown = ", ".join(f"{name}={value!r}" for name, value in vars(self).items() if name not in hidden)
        return f"{type(self).__name__}({shown})"

    def _names(self) -> list[str]:
        return [spec["name"] for spec in getattr(self, DESCRIPTION)["fields"]]

    def _stored(self) -> dict[str, Any]:
        computed = getattr(self, DESCRIPTION)["computed"]
        return {name: value for name, value in vars(self).items() if name not in computed}

    @classmethod
    def model_validate(cls, data: Any) -> Self:
        if isinstance(data, cls):
            return data
        return cls(data) if getattr(cls, DESCRIPTION)["is_root"] else cls(**data)

    @classmethod
    def model_validate_json(cls, text: str | bytes) -> Self:
        return cls.model_validate(json.loads(text))

    def model_copy(self, *, update: dict[str, Any] | None = None, deep: bool = False) -> Self:
        twin = copy.deepcopy(self) if deep else copy.copy(self)
        vars(twin).update(update or {})
        twin.model_fields_set.update(update or ())
        return twin

    def model_dump(
        self,
        *,
        mode: str = "python",
        include: Collection[str] | None = None,
        exclude: Collection[str] = (),
        by_alias: bool = False,
        exclude_none: bool = False,
        exclude_unset: bool = False,
    ) -> Any:
        if isinstance(include, dict) or isinstance(exclude, dict):
            raise TypeError("In the sandbox, include and exclude take a set of field names.")
        description = getattr(self, DESCRIPTION)
        specs = {spec["name"]: spec for spec in description["fields"]}
        options = {"by_alias": by_alias, "exclude_none": exclude_none, "exclude_unset": exclude_unset}
        data = {
            (by_alias and specs.get(name, {}).get("alias")) or name: _dumped(value, options)
            for name, value in vars(self).items()
            if (include is None or name in include)
            and name not in (exclude or ())
            and not specs.get(name, {}).get("excluded")
            and not (exclude_none and value is None)
            and not (exclude_unset and name in specs and name not in self.model_fields_set)
            and value is not HOST_DEFAULT
        }
        result = data["root"] if description["is_root"] else data
        return json.loads(json.dumps(result, default=_as_json)) if mode == "json" else result

    def model_dump_json(self, *, indent: int | None = None, **options: Any) -> str:
        separators = (",", ":") if indent is None else None
        data = self.model_dump(mode="json", **options)
        return json.dumps(data, indent=indent, separators=separators, ensure_ascii=False)


def _dumped(value: Any, options: dict[str, Any]) -> Any:
    if isinstance(value, Model):
        return value.model_dump(**options)
    if isinstance(value, Record):
        return _dumped(vars(value), options)
    if type(value) is dict:
        return {key: _dumped(item, options) for key, item in value.items()}
    if type(value) in (list, tuple):
        return type(value)(_dumped(item, options) for item in value)
    return value


def _as_json(value: Any) -> Any:
    if isinstance(value, enum.Enum):
        return value.value
    if isinstance(value, datetime.date | datetime.time):
        return value.isoformat().replace("+00:00", "Z")
    if isinstance(value, bytes):
        return value.decode()
    return list(value) if isinstance(value, set | frozenset) else str(value)


def lower_instance(value: Any, cls: Any) -> Node:
    """A stand-in's instance. `cls` is how the frame refers to its class."""
    if isinstance(value, enum.Enum):
        return Node("member", (cls, value.name, value.value))
    fields = {name: item for name, item in vars(value).items() if item is not HOST_DEFAULT}
    given = sorted(value.model_fields_set) if isinstance(value, Model) else None
    if (origin := getattr(value, "_origin", None)) is not None:
        return Node("copy", (cls, fields, given, origin))
    return Node("record", (cls, fields, given), exposing=False)


def build_member(cls: Any, name: str | None, value: Any) -> Any:
    return cls[name] if name in cls.__members__ else cls(value)


def build_record(
    cls: type, fields: dict[str, Any], given: list[str] | None, origin: int | None = None
) -> Any:
    record: Any = object.__new__(cls)
    vars(record).update(fields)
    if origin is not None:
        object.__setattr__(record, "_origin", origin)
    if issubclass(cls, Model):
        object.__setattr__(record, "model_fields_set", set(given or ()))
    return record
