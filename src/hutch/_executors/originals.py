"""Instances of the user's classes that were real before, and so come back with no validator run."""

from __future__ import annotations

import contextlib
import copy
import dataclasses
import itertools
import os
import threading
from collections import OrderedDict
from typing import Any

from hutch._executors.declared import fields_of, is_model
from hutch._executors.digests import digest
from hutch._worker.values import RejectedValue
from hutch._worker.values.classes import instance_state

_MAX_ORIGINALS = 50_000

_restored: OrderedDict[tuple[type, bytes], None] = OrderedDict()
"""The class and digest of the latest instances that were read from a store. Those fields were valid once."""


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

    def unchanged(self, number: int, cls: type, fields: dict[str, Any], given: list[str] | None) -> Any:
        """A copy of that instance if it has these very fields, else None."""
        original = self._records.get(number)
        if type(original) is not cls:  # It may have entered the sandbox before a resume.
            is_known = bool(_restored) and (cls, digest(fields)) in _restored
            return construct(cls, fields, given, None) if is_known else None
        if number not in self._digests:
            self._digests[number] = digest(fields_of(original))
        if (sent := self._digests.get(number)) is None or sent != digest(fields):
            return None
        return overwrite_fields(copy.copy(original), fields)


def runs_own_checks(cls: Any) -> bool:
    """Whether making an instance runs code of the user's, which may change or refuse its fields."""
    schema = repr(getattr(cls, "__pydantic_core_schema__", ""))
    return hasattr(cls, "__post_init__") or "'function-" in schema or "'post_init'" in schema


def overwrite_fields(record: Any, fields: dict[str, Any]) -> Any:
    """Set fields past every check, even on a frozen instance."""
    cls = type(record)
    if is_model(cls):
        vars(record).update({name: value for name, value in fields.items() if name in cls.model_fields})
    else:
        for name, value in fields.items():
            object.__setattr__(record, name, value)
    return record


def restore_record(
    cls: Any, fields: dict[str, Any], given: list[str] | None, state: dict[str, Any] | None
) -> Any:
    """An instance that our own store kept. It was real once, so no validator sees it again."""
    record = construct(cls, fields, given, state)
    if known := digest(fields):
        _restored[cls, known] = None
        if len(_restored) > _MAX_ORIGINALS:
            _restored.popitem(last=False)
    return record


def construct(cls: Any, fields: dict[str, Any], given: list[str] | None, state: dict[str, Any] | None) -> Any:
    """An instance with exactly these fields. `state` is its other attributes, or None if they are unknown."""
    fields = _with_new_defaults(cls, fields)
    record = object.__new__(cls)
    if is_model(cls):
        known = cls.model_fields.keys() | cls.model_computed_fields.keys()
        extra = {name: item for name, item in fields.items() if name not in known}
        record.__setstate__(
            {
                "__dict__": {name: fields[name] for name in cls.model_fields if name in fields},
                "__pydantic_fields_set__": set(given or ()),
                "__pydantic_extra__": extra if cls.model_config.get("extra") == "allow" else None,
                "__pydantic_private__": None,
            }
        )
    else:
        overwrite_fields(record, fields)
    state = _derived_state(record) if state is None else state
    if is_model(cls):
        object.__setattr__(record, "__pydantic_private__", state if cls.__private_attributes__ else None)
        return record
    return overwrite_fields(record, state)


def other_state(record: Any) -> dict[str, Any]:
    """The attributes that are no fields, such as those that `__post_init__` works out."""
    if is_model(type(record)):
        return dict(record.__pydantic_private__ or {})
    names = {field.name for field in dataclasses.fields(record)}
    return {
        name: item for name, item in instance_state(record).items() if name not in names and name[:2] != "__"
    }


def _derived_state(record: Any) -> dict[str, Any]:
    """What the class's hook makes, on a scratch copy: it may also change the fields, or refuse them."""
    cls = type(record)
    if not (cls.__private_attributes__ if is_model(cls) else hasattr(cls, "__post_init__")):
        return {}
    scratch = record
    with contextlib.suppress(Exception):
        scratch = copy.deepcopy(record)
        scratch.model_post_init(None) if is_model(cls) else scratch.__post_init__()
    return other_state(scratch)


def _with_new_defaults(cls: Any, fields: dict[str, Any]) -> dict[str, Any]:
    """The class may have gained or lost fields since."""
    fields = dict(fields)
    if is_model(cls):
        for name, info in cls.model_fields.items():
            if name not in fields and info.is_required():
                raise RejectedValue(f"{cls.__name__} now needs {name}.")
            if name not in fields:
                fields[name] = info.get_default(call_default_factory=True, validated_data=fields)
        return fields
    declared = {field.name: field for field in dataclasses.fields(cls)}
    if unknown := fields.keys() - declared.keys():
        raise RejectedValue(f"{cls.__name__} no longer has {min(unknown)}.")
    for name in declared.keys() - fields.keys():
        if (factory := declared[name].default_factory) is not dataclasses.MISSING:
            fields[name] = factory()
        elif declared[name].default is not dataclasses.MISSING:
            fields[name] = declared[name].default
        elif declared[name].init:
            raise RejectedValue(f"{cls.__name__} now needs {name}.")
    return fields
