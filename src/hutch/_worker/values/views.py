"""Host records as the code sees them: their data can be read, and a tool gets the original."""

from __future__ import annotations

import contextlib
import copy
import reprlib
from collections.abc import Iterator, Mapping, MutableMapping, Sequence
from typing import Any, NamedTuple

from .errors import UnsendableValue
from .format import Node
from .proxies import Handle
from .standard import is_plain

MUTABLE_FORM = "object"


class RecordContent(NamedTuple):
    """`form` is "object", "url", "sqlite3.Row", "row" or "mapping". Only an object can ever change."""

    form: str
    names: tuple[Any, ...]
    values: tuple[Any, ...]
    withheld: tuple[str, ...] = ()
    """The fields that stayed behind because they may hold a secret."""


class RecordView(Handle):
    __slots__ = ("__weakref__", "_as_read", "_content")
    _content: RecordContent
    _as_read: dict[int, Any]
    """A copy of each list, dict or set that the code has read, by its place among the values."""

    def __init__(self, handle_id: int, type_name: str) -> None:
        super().__init__(handle_id, type_name)
        self.__setstate__((RecordContent(MUTABLE_FORM, (), ()), {}))

    def __reduce_ex__(self, protocol: object) -> Any:
        return type(self), (self._id, self._type_name), (tuple(self._content), self._as_read)

    def __setstate__(self, state: tuple[Any, dict[int, Any]]) -> None:
        object.__setattr__(self, "_content", RecordContent(*state[0]))
        object.__setattr__(self, "_as_read", state[1])

    def _at(self, place: int) -> Any:
        value = self._content.values[place]
        if type(value) in (list, dict, set) and place not in self._as_read:
            self._as_read[place] = copy.deepcopy(value)
        return value

    def _asdict(self) -> dict[Any, Any]:
        return {name: self._at(place) for place, name in enumerate(self._content.names)}

    __dict__ = property(_asdict)

    def __dir__(self) -> list[str]:
        return [name for name in self._content.names if isinstance(name, str)]

    def __getattr__(self, name: str) -> Any:
        if name in self._content.names:
            return self._at(self._content.names.index(name))
        if name in self._content.withheld:
            raise AttributeError(
                f"{self._type_name}.{name} may hold a secret, so it stays outside the sandbox."
            )
        return super().__getattr__(name)

    @reprlib.recursive_repr()
    def __repr__(self) -> str:
        shown = (
            f"{name}={value._type_name}(...)" if type(value) is RecordView else f"{name}={value!r}"
            for name, value in zip(*self._content[1:3], strict=True)
        )
        return f"{self._type_name}({', '.join(shown)})"

    def _refusal(self, action: str) -> str:
        return (
            f"Cannot {action} this {self._type_name}: it lives outside the sandbox. The code can read its "
            f"fields ({', '.join(dir(self)[:30])}) and pass it to a tool. For its methods and properties, or "
            "to change it, the tool's author can wrap it in hutch.expose()."
        )


class UrlView(RecordView):
    """Its first value is its text."""

    __slots__ = ()

    def __str__(self) -> str:
        return str(self._content.values[0])

    def __repr__(self) -> str:
        return f"{self._type_name}({str(self)!r})"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, UrlView) and str(self) == str(other)

    def __hash__(self) -> int:
        return hash(str(self))


class RowView(Sequence[Any], RecordView):
    __slots__ = ()
    _mapping = property(RecordView._asdict)
    _fields = property(lambda self: self._content.names)

    def keys(self) -> list[Any]:
        return list(self._content.names)

    def __len__(self) -> int:
        return len(self._content.values)

    def __getitem__(self, key: Any) -> Any:
        if isinstance(key, str):
            names = self._content.names
            alike = (place for place, name in enumerate(names) if str(name).lower() == key.lower())
            if (place := names.index(key) if key in names else next(alike, None)) is None:
                raise IndexError(f"This row has no column {key!r}. Its columns: {self.keys()}")
            return self._at(place)
        places = range(len(self))[key]
        return tuple(map(self._at, places)) if isinstance(key, slice) else self._at(places)

    def __getattribute__(self, name: str) -> Any:
        if name in ("count", "index") and name in self._content.names:  # A column, not the sequence's method.
            return self[name]
        return super().__getattribute__(name)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, RowView | tuple) and tuple(self) == tuple(other)

    def __lt__(self, other: Any) -> bool:
        return tuple(self) < tuple(other)

    def __hash__(self) -> int:
        return hash(self._content.values)


class MappingView(Mapping[Any, Any], RecordView):
    __slots__ = ()

    def __len__(self) -> int:
        return len(self._content.names)

    def __iter__(self) -> Iterator[Any]:
        return iter(self._content.names)

    def __getitem__(self, key: Any) -> Any:
        if key not in self._content.names:
            raise KeyError(key)
        return self._at(self._content.names.index(key))


_VIEWS = {MUTABLE_FORM: RecordView, "url": UrlView, "mapping": MappingView}


def build_view(
    known: MutableMapping[int, RecordView], handle_id: int, type_name: str, content: tuple[Any, ...] | None
) -> RecordView:
    """A frame has an object's `content` only once. Where it comes up again, or within itself, it has None."""
    cls = _VIEWS.get(content[0] if content else MUTABLE_FORM, RowView)
    view = cls(handle_id, type_name)
    if cls is RecordView:
        view = known.setdefault(handle_id, view)
    if content:
        view.__setstate__((content, {}))
    return view


def lower_view(view: RecordView) -> Node:
    """Its plain values go along: they identify it in a recorded call, and rebuild a row after a resume."""
    form, names, values, _ = view._content
    for place, as_read in view._as_read.items():
        is_changed = False
        with contextlib.suppress(ValueError, RuntimeError):  # Arrays have no single answer.
            is_changed = bool(as_read != values[place])
        if is_changed:
            raise UnsendableValue(
                f"The code changed its copy of {view._type_name}.{names[place]}, and the original is as it "
                "was. Send the new values themselves, or get the record again."
            )
    plain = {place: value for place, value in enumerate(values) if is_plain(value)}
    return Node("view", (view._id, view._type_name, form, names, plain))
