"""Instances of the user's classes, made again from their fields."""

from __future__ import annotations

import copy
import dataclasses
import enum
import functools
import hashlib
import inspect
import itertools
import os
import threading
from collections import OrderedDict
from collections.abc import Callable
from typing import Any

from hutch._executors.declared import fields_of, hints_of, is_declarable, is_model, model_default
from hutch._values.exact import validate_exactly
from hutch._values.text import cut_middle, safe_str
from hutch._worker.values import RejectedValue, UnsendableValue
from hutch._worker.values.codec import Codec
from hutch._worker.values.format import Node, all_of
from hutch._worker.values.writer import Writer

_MAX_PROBLEM_CHARS = 2000
_MAX_ORIGINALS = 50_000


class Originals:
    """The latest instances that went into a sandbox, so that one that returns unchanged is taken as it is.

    Validating it could refuse it, since a dataclass need not obey its annotations, or alter it, since a
    `__post_init__` or a validator need not be safe to run twice.
    """

    def __init__(self) -> None:
        self._records: OrderedDict[int, Any] = OrderedDict()
        self._digests: dict[int, bytes | None] = {}
        self._numbers = itertools.count(int.from_bytes(os.urandom(7)))
        self._lock = threading.Lock()
        self._fingerprints = _Fingerprints()

    def clear(self) -> None:
        with self._lock:
            self._records.clear()
            self._digests.clear()

    def remember(self, record: Any) -> int:
        with self._lock:
            number = next(self._numbers)
            self._records[number] = record
            if len(self._records) > _MAX_ORIGINALS:
                self._digests.pop(self._records.popitem(last=False)[0], None)
        return number

    def unchanged(self, number: int, cls: type, fields: dict[str, Any]) -> Any:
        """A copy of that instance if it has these very fields, else None."""
        original = self._records.get(number)
        if type(original) is not cls:
            return None
        if number not in self._digests:
            self._digests[number] = self._fingerprints.of(fields_of(original))
        digest = self._digests.get(number)
        if digest is None or digest != self._fingerprints.of(fields):
            return None
        return overwrite_fields(copy.copy(original), fields)


class _Fingerprints(Codec):
    def of(self, value: Any) -> bytes | None:
        writer = Writer(self._lower)
        writer.drain, writer.sort_sets = False, True
        digest = hashlib.blake2b()
        try:
            for piece in writer.frame(value):
                digest.update(piece)
        except UnsendableValue:
            return None
        return digest.digest()

    def _lower_own(self, value: Any, writer: Writer) -> Node | None:
        if isinstance(value, enum.Enum):
            return Node("member", (id(type(value)), value.value))
        return Node("record", (id(type(value)), fields_of(value))) if is_declarable(type(value)) else None

    def _lower_unknown(self, value: Any, writer: Writer) -> Node:
        return Node("object", (id(value),))


def overwrite_fields(record: Any, fields: dict[str, Any]) -> Any:
    """Set fields past every check, even on a frozen instance."""
    cls = type(record)
    if is_model(cls):
        vars(record).update({name: value for name, value in fields.items() if name in cls.model_fields})
    else:
        for name, value in fields.items():
            object.__setattr__(record, name, value)
    return record


def restore_record(cls: Any, fields: dict[str, Any], given: list[str] | None) -> Any:
    """An instance that our own store kept. It was real once, so its fields are as they should be."""
    try:
        record = rebuild_record(cls, fields, given)
    except RejectedValue:
        if is_model(cls) or fields.keys() != {field.name for field in dataclasses.fields(cls)}:
            raise
        return overwrite_fields(object.__new__(cls), fields)
    # Where the type differs, validation has restored a class that the store could not.
    same = {name: item for name, item in fields.items() if type(item) is type(getattr(record, name, None))}
    return overwrite_fields(
        record, {name: item for name, item in same.items() if not _may_hide_records(item)}
    )


def _may_hide_records(value: Any) -> bool:
    return isinstance(value, dict) or (isinstance(value, list | tuple) and any(map(_may_hide_records, value)))


def rebuild_member(cls: Any, name: str | None, value: Any) -> Any:
    if name in cls.__members__:
        return cls[name]
    try:
        if issubclass(cls, enum.Flag) and type(value) is int and value.bit_length() <= 1024:
            return cls(value)
    except ValueError:
        pass
    raise RejectedValue(f"{cls.__name__} has no such member. Its members: {', '.join(cls.__members__)}")


def rebuild_record(cls: Any, fields: dict[str, Any], given: list[str] | None) -> Any:
    try:
        if not all_of(list(fields), str) or not all_of(given or (), str):
            raise TypeError("the names of its fields must be text")
        return _rebuild_model(cls, fields, given) if is_model(cls) else _rebuild_dataclass(cls, fields)
    except Exception as error:
        problem = cut_middle(_problem(error), _MAX_PROBLEM_CHARS)
        raise RejectedValue(f"Invalid {cls.__name__}: {problem}") from None


def _rebuild_model(cls: Any, fields: dict[str, Any], given: list[str] | None) -> Any:
    if cls.__pydantic_root_model__:
        return validate_exactly(cls.model_validate, fields["root"])
    data = {
        name: value
        for name, value in fields.items()
        if name not in cls.model_computed_fields and not _is_untouched_default(cls, name, value, given)
    }
    return validate_exactly(functools.partial(cls.model_validate, by_alias=False, by_name=True), data)


def _is_untouched_default(cls: Any, name: str, value: Any, given: list[str] | None) -> bool:
    """pydantic does not validate defaults, and remembers which fields were left to them."""
    field = cls.model_fields.get(name)
    if field is None or given is None or name in given or field.is_required():
        return False
    default = model_default(field)
    return "default" in default and _same(value, default["default"])


def _same(value: Any, default: Any) -> bool:
    try:
        return value is default or (type(value) is type(default) and bool(value == default))
    except (TypeError, ValueError):  # Arrays have no single answer.
        return False


def _rebuild_dataclass(cls: Any, sent: dict[str, Any]) -> Any:
    fields = {field.name: field for field in dataclasses.fields(cls)}
    if unknown := sent.keys() - fields.keys():
        raise TypeError(f"it has no field {min(unknown)!r}. Its fields: {', '.join(fields)}")
    values = {}
    for name, value in sent.items():
        validate = None if _same(value, fields[name].default) else _validators(cls).get(name)
        try:
            values[name] = value if validate is None else validate(value)
        except ValueError as error:
            raise ValueError(_problem(error, name)) from None
    arguments = {name: value for name, value in values.items() if fields[name].init}
    try:
        inspect.signature(cls).bind(**arguments)
    except TypeError:
        if values.keys() != fields.keys():
            raise
        # Its constructor wants something that instances do not keep, such as an `InitVar`.
        record, arguments = object.__new__(cls), {}
    else:
        record = cls(**arguments)
    for name in values.keys() - arguments.keys():
        object.__setattr__(record, name, values[name])
    return record


@functools.lru_cache(maxsize=256)
def _validators(cls: type) -> dict[str, Callable[[Any], Any]]:
    """A validator for each field whose annotation pydantic understands."""
    from pydantic import ConfigDict, TypeAdapter

    validators: dict[str, Callable[[Any], Any]] = {}
    names = {field.name for field in dataclasses.fields(cls)}
    for name, hint in hints_of(cls).items():
        if name not in names:
            continue
        try:
            # Wrapped in a tuple, since a bare model or dataclass refuses a config.
            adapter = TypeAdapter(tuple[hint], config=ConfigDict(arbitrary_types_allowed=True))  # type: ignore[valid-type]
        except Exception:
            continue
        if adapter.pydantic_complete:
            validators[name] = functools.partial(_validate_one, adapter)
    return validators


def _validate_one(adapter: Any, value: Any) -> Any:
    return validate_exactly(adapter.validate_python, (value,))[0]


def _problem(error: Exception, field: str | None = None) -> str:
    """What is wrong, without pydantic's echo of the input, which may be a host object's `repr`."""
    if type(error).__name__ != "ValidationError" or not hasattr(error, "errors"):
        return safe_str(error) if field is None else f"{field}: {safe_str(error)}"
    problems = []
    for entry in error.errors(include_url=False, include_input=False)[:20]:
        place = ".".join(map(str, entry["loc"] if field is None else (field, *entry["loc"][1:])))
        problems.append(f"{place}: {entry['msg']}" if place else entry["msg"])
    return "; ".join(problems)
