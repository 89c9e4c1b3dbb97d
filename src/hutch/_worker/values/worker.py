"""The worker's end of the connection."""

from __future__ import annotations

import dataclasses
import functools
import numbers
import types
import weakref
from fractions import Fraction
from typing import Any

from . import standins, typenames
from .classes import instance_state, is_from_library, is_instance_of
from .codec import Codec
from .errors import RejectedValue, UnsendableValue
from .format import ANY, MAYBE_STR, Node, kind
from .losses import report_loss
from .markers import Repr, repr_of
from .proxies import Exposed, Handle, Method, UseObject
from .views import RecordView, build_view, lower_view
from .writer import FrameWriter


def _no_host(*request: Any) -> Any:
    raise RuntimeError("This sandbox has no connection to the object's host.")


class WorkerValues(Codec):
    """Encodes what the code sends out, and decodes what the host sends in.

    `use_object(handle_id, operation, name, args, kwargs)` must have the host call `HostValues.use` with
    those arguments, and return its result or raise its error.
    """

    place = "in the sandbox"

    def __init__(self, use_object: UseObject = _no_host) -> None:
        super().__init__()
        self._use_object = use_object
        self._stand_ins: dict[str, type] = {}
        self._kinds |= {
            "handle": kind(Handle, int, str),
            "view": kind(
                functools.partial(build_view, weakref.WeakValueDictionary()), int, str, (tuple, type(None))
            ),
            "exposed": kind(self._exposed, int, str, dict, list),
            "method": kind(Method, Exposed, str),
            "class": kind(self.stand_in, (dict, str)),
            "type": kind(typenames.build_type, str, str),
            "namedtuple class": kind(self._named_tuple_class, str, tuple, list),
            "member": kind(standins.build_member, ANY, MAYBE_STR, ANY),
            "record": kind(standins.build_record, type, dict, (list, type(None))),
            "copy": kind(standins.build_record, type, dict, (list, type(None)), int),
        }

    def stand_in(self, description: dict[str, Any] | str) -> type:
        """The one class for a description, or for the key of one that came earlier."""
        key = description if isinstance(description, str) else description["key"]
        if key not in self._stand_ins:
            if isinstance(description, str):
                raise RejectedValue(f"The class {key} has itself among its defaults, so it cannot cross.")
            try:
                self._stand_ins.setdefault(key, standins.make_stand_in(description))
            except (TypeError, ValueError, SyntaxError) as error:
                raise RejectedValue(f"The class {description['name']} cannot cross: {error}") from None
        return self._stand_ins[key]

    def _named_tuple_class(self, name: str, fields: tuple[str, ...], defaults: list[Any]) -> Any:
        """Tools' results of this type are instances of it too."""
        cls = typenames.build_named_tuple(name, fields, defaults)
        return self._namedtuples.setdefault((name, fields), cls)

    def _exposed(self, handle_id: int, type_name: str, methods: dict[str, str], names: list[str]) -> Exposed:
        return Exposed(handle_id, type_name, methods, names, self._use_object)

    def _lower_own(self, value: Any, writer: FrameWriter) -> Node | None:
        if issubclass(type(value), RecordView):
            return lower_view(value)
        if issubclass(type(value), Handle):
            return Node("handle", (value._id, value._type_name))
        if description := standins.description_of(type(value)):
            return standins.lower_instance(value, description["key"])
        return None

    def _lower_unknown(self, value: Any, writer: FrameWriter) -> Any:
        """Only what is merely looked at may leave as its `repr`."""
        if isinstance(value, numbers.Rational):  # Such as sympy's.
            numerator, denominator = int(value.numerator), int(value.denominator)
            return numerator if isinstance(value, numbers.Integral) else Fraction(numerator, denominator)
        if (fields := _fields_of(value)) is not None:
            return fields
        if not writer.drain:
            return Repr(repr_of(value), type(value).__name__)
        if is_instance_of(value, "polars", "LazyFrame"):
            return Node("polars.lazy", (value.collect(),))
        raise UnsendableValue(
            f"A {type(value).__name__} cannot leave the sandbox. Send what matters of it as text, numbers, "
            "lists, dicts, arrays, tables or images, or save it to a file and give the file's name."
        )


def _fields_of(value: Any) -> dict[str, Any] | None:
    cls = type(value)
    if isinstance(value, type | types.ModuleType | types.FunctionType | BaseException):
        return None
    if is_instance_of(value, "pydantic.main", "BaseModel"):
        return dict(value)
    if dataclasses.is_dataclass(cls):
        return {
            one.name: getattr(value, one.name) for one in dataclasses.fields(cls) if hasattr(value, one.name)
        }
    if cls is types.SimpleNamespace or hasattr(cls, "__attrs_attrs__"):
        return instance_state(value)
    # The attributes of a library's object are its workings.
    if any(is_from_library(base) and base.__module__ not in ("abc", "typing") for base in cls.__mro__[:-1]):
        return None
    state = instance_state(value)
    public = {name: item for name, item in state.items() if not name.startswith("_")}
    if public and len(public) < len(state):
        report_loss(f"A {cls.__name__} arrived as a dict of its public fields, without the private ones.")
    return public or None
