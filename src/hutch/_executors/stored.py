"""Values as a run store keeps them: a version byte, then a frame of the sandbox's codec. No pickle."""

from __future__ import annotations

import contextlib
import enum
import functools
from collections.abc import Iterable
from typing import Any, NamedTuple, NoReturn

from hutch._executors import declared, originals, rebuilding, records
from hutch._executors.exposure import Exposure
from hutch._values.secrets import redact
from hutch._worker.values import DamagedFrame, RejectedValue, Unrestorable, UnsendableValue, standins
from hutch._worker.values.classes import instance_state
from hutch._worker.values.codec import Codec
from hutch._worker.values.format import ANY, MAYBE_STR, Node, kind
from hutch._worker.values.markers import repr_of
from hutch._worker.values.standard import is_plain
from hutch._worker.values.views import MUTABLE_FORM, RecordView, build_view
from hutch._worker.values.writer import FrameWriter

__all__ = [
    "NEVER_STORED",
    "StoredClass",
    "Unrestorable",
    "from_stored",
    "holds_unrestorable",
    "is_replayable",
    "to_stored",
]

NEVER_STORED = {
    "ChatMessage": "raw",
    "ActionStep": "model_input_messages",
    "PlanningStep": "model_input_messages",
}
"""A provider's raw reply can hold the request, with its key. Prompts would make the size quadratic."""

_VERSION = 2
"""2 added kinds of value, so it reads 1 as it is."""
_STATE = "__state__"
"""Among a record's fields: its other attributes. It is absent if some of them could not be kept."""
_SECRETS = ("SecretStr", "SecretBytes")
_MAX_REPR_CHARS = 500


def to_stored(value: Any, *, sort_keys: bool = False) -> bytes:
    """`value` as bytes. It never fails and uses up no generator: what cannot be kept becomes `Unrestorable`.

    Plain values that are equal, with the same types and dict order, give the same bytes in any process.
    `sort_keys` gives up the order of dicts, for bytes that serve to compare values.
    """
    try:
        return _StoringCodec().dump(value, sort_keys)
    except UnsendableValue:
        return _StoringCodec().dump(_salvaged(value), sort_keys)


def from_stored(data: bytes | memoryview, types: Iterable[Any] = (), *, stand_ins: bool = False) -> Any:
    """The value that `to_stored` kept. Raises `DamagedFrame` for damage or an unknown version.

    An instance of one of `types`, or of a class nested in them, comes back as that class. Any other comes
    back as a dict of its fields, or an enum's value. With `stand_ins` it comes back as a stand-in instead,
    which enters a sandbox just as the original did: use that to replay a tool's result.
    """
    if not len(data):
        raise DamagedFrame("The stored value is empty.")
    if not 1 <= data[0] <= _VERSION:
        raise DamagedFrame(
            f"The stored value has format {data[0]}, and this hutch reads up to {_VERSION}. Upgrade hutch."
        )
    try:
        return _LoadingCodec(types, stand_ins).decode(memoryview(data).toreadonly()[1:])
    except RejectedValue as error:
        return error.partial


def holds_unrestorable(value: Any) -> bool:
    """Whether the store would give back less than `value`, or has: some part is a live object or a secret."""
    return _storage_loss(value) > _StorageLoss.NONE


def is_replayable(value: Any) -> bool:
    """Whether code could not tell the stored `value` from the original, though a tool might."""
    return _storage_loss(value) < _StorageLoss.UNRESTORABLE


class _StorageLoss(enum.IntEnum):
    NONE = 0
    ONLY_FOR_TOOLS = 1
    """A secret without its text, or an object's fields without the object."""
    UNRESTORABLE = 2


def _storage_loss(value: Any) -> _StorageLoss:
    storing = _StoringCodec()
    try:
        storing.encode(value, drain=False)
    except UnsendableValue:
        return _StorageLoss.UNRESTORABLE
    return storing.loss


@functools.cache
def _lost_secret(type_name: str) -> Any:
    """It passes for the secret until a tool opens it."""
    import pydantic

    def refuse(self: Any) -> NoReturn:
        raise ValueError(f"This {type_name} was not stored, and is lost since the resume. Get it again.")

    body = {"get_secret_value": refuse, "_display": lambda _: "**********", "__len__": lambda _: 10}
    same = {"__eq__": object.__eq__, "__hash__": object.__hash__}
    return type(type_name, (getattr(pydantic, type_name),), body | same)("")


def _placeholder(value: Any) -> Unrestorable:
    target = value.target if isinstance(value, Exposure) else value
    name = type(target).__name__
    is_private = not callable(target) and records.holds_secret(instance_state(target))
    return Unrestorable(name, f"<{name}>" if is_private else redact(repr_of(value, _MAX_REPR_CHARS)))


def _salvaged(value: Any) -> Any:
    """Keep a call's other arguments when one of them contains itself."""

    def kept(item: Any) -> Any:
        try:
            _StoringCodec().encode([item], drain=False)
        except UnsendableValue:
            return _placeholder(item)
        return item

    if type(value) is dict and all(type(key) is str for key in value):
        salvaged = {key: kept(item) for key, item in value.items()}
        if kept(salvaged) is salvaged:
            return salvaged
    return _placeholder(value)


class _StoringCodec(Codec):
    loss = _StorageLoss.NONE

    def __init__(self) -> None:
        super().__init__()
        self._types = declared.DeclaredTypes()

    def dump(self, value: Any, sort_keys: bool) -> bytes:
        writer = FrameWriter(self._lower)
        writer.drain, writer.sort_sets, writer.sort_keys = False, True, sort_keys
        return b"".join((bytes([_VERSION]), *writer.frame(value)))

    def _lower(self, value: Any, writer: FrameWriter) -> Any:
        if type(value) is Unrestorable:
            self.loss = max(
                self.loss,
                _StorageLoss.ONLY_FOR_TOOLS if value.type_name in _SECRETS else _StorageLoss.UNRESTORABLE,
            )
        try:
            return super()._lower(value, writer)
        except UnsendableValue:
            return _placeholder(value)

    def _lower_own(self, value: Any, writer: FrameWriter) -> Node | None:
        node = self._types.lower(value, writer)
        if node is not None and node.kind == "record":
            fields = node.args[1]
            for cls in type(value).__mro__:
                is_ours = cls.__module__.startswith(("hutch.", "smolagents."))
                if is_ours and (name := NEVER_STORED.get(cls.__name__)) in fields:
                    fields[name] = None
            if not standins.description_of(type(value)):
                state = originals.other_state(value)
                if is_plain(state) and not records.holds_secret(state):
                    fields[_STATE] = state
        return node

    def _lower_unknown(self, value: Any, writer: FrameWriter) -> Any:
        node = records.lower_record(value, writer, lambda: len(writer.records))
        if id(value) in writer.records:
            self.loss = max(self.loss, _StorageLoss.ONLY_FOR_TOOLS)
        return node or _placeholder(value)


class StoredClass(NamedTuple):
    """What a `declared.reference` comes back as."""

    real: type | None
    stand_in: type | None


def _with_subclasses(types: Iterable[Any]) -> list[type]:
    """A field may hold an instance of a subclass of what it declares."""
    known = declared.classes_within(types)
    for cls in known:  # It grows meanwhile.
        if cls.__module__.partition(".")[0] not in ("pydantic", "enum"):
            known += [one for one in declared.classes_within(cls.__subclasses__()) if one not in known]
    return known


class _LoadingCodec(Codec):
    def __init__(self, types: Iterable[Any], stand_ins: bool) -> None:
        super().__init__()
        self._known = _with_subclasses(types)
        self._views: dict[int, RecordView] = {}
        self._met_unrestorable = False
        self._makes_stand_ins = stand_ins
        self._classes: dict[str, StoredClass] = {}
        self._kinds |= {
            "class": kind(self._class, (dict, str)),
            "Unrestorable": kind(self._unrestorable, str, str),
            "view": kind(self._view, int, str, (tuple, type(None))),
            "member": kind(self._member, StoredClass, MAYBE_STR, ANY),
            "record": kind(self._record, StoredClass, dict, (list, type(None))),
        }

    def _unrestorable(self, type_name: str, text: str) -> Any:
        if type_name in _SECRETS and (self._known or self._makes_stand_ins):
            return _lost_secret(type_name)
        self._met_unrestorable = True
        return Unrestorable(type_name, text)

    def _view(self, number: int, type_name: str, content: tuple[Any, ...] | None) -> Any:
        if content and content[0] != MUTABLE_FORM:
            with contextlib.suppress(RejectedValue):
                return records.rebuild_immutable(type_name, *content[:3])
        view = build_view(self._views, number, type_name, content)
        object.__setattr__(view, "_id", id(view))  # Those of other stored values have the same numbers.
        return view

    def _class(self, description: dict[str, Any] | str) -> StoredClass:
        if isinstance(description, str):
            return self._classes[description]
        key, is_enum = description["key"], description["form"] == "enum"
        namesakes = [
            cls
            for cls in self._known
            if cls.__name__ == description["name"] and issubclass(cls, enum.Enum) == is_enum
        ]
        same = (cls for cls in namesakes if key.startswith(f"{cls.__module__}.{cls.__qualname__}:"))
        real = next(same, namesakes[0] if namesakes else None)
        stand_in = None
        if self._makes_stand_ins and real is None:
            for field in description.get("fields", ()):
                if factory := field.pop("factory", None):
                    field["factory"] = declared.reference(factory.real or factory.stand_in)
            stand_in = standins.make_stand_in(description)
        self._classes[key] = StoredClass(real, stand_in)
        return self._classes[key]

    def _member(self, cls: StoredClass, name: str | None, value: Any) -> Any:
        if cls.real is not None:
            try:
                return rebuilding.rebuild_member(cls.real, name, value)
            except RejectedValue:
                return Unrestorable(cls.real.__name__, f"{cls.real.__name__}.{name}")
        return value if cls.stand_in is None else standins.build_member(cls.stand_in, name, value)

    def _record(self, cls: StoredClass, fields: dict[str, Any], given: list[str] | None) -> Any:
        state = fields.pop(_STATE, None)
        if cls.real is not None:
            if not self._met_unrestorable or is_replayable(fields):
                with contextlib.suppress(RejectedValue):  # The class has changed since.
                    return originals.restore_record(cls.real, fields, given, state)
            return Unrestorable(cls.real.__name__, repr_of(fields, _MAX_REPR_CHARS))
        return fields if cls.stand_in is None else standins.build_record(cls.stand_in, fields, given)
