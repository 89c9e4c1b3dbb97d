"""The worker's end of the connection."""

from __future__ import annotations

import dataclasses
import sys
import types
from typing import Any

from . import standins, typenames
from .codec import Codec
from .errors import RejectedValue
from .format import ANY, MAYBE_STR, Node, kind
from .markers import Repr, repr_of
from .proxies import Exposed, Handle, Method, UseObject
from .standard import is_instance_of, is_written_in_python
from .writer import Writer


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

    def _lower_own(self, value: Any, writer: Writer) -> Node | None:
        if issubclass(type(value), Handle):
            return Node("handle", (value._id, value._type_name))
        if description := standins.description_of(type(value)):
            return standins.lower_instance(value, description["key"])
        return None

    def _lower_unknown(self, value: Any, writer: Writer) -> Any:
        return _fields_of(value) or Repr(repr_of(value), type(value).__name__)


def _fields_of(value: Any) -> dict[str, Any] | None:
    cls = type(value)
    if isinstance(value, type | types.ModuleType | types.FunctionType | BaseException):
        return None
    if dataclasses.is_dataclass(cls):
        names = [field.name for field in dataclasses.fields(cls)]
    elif is_instance_of(value, "pydantic.main", "BaseModel"):
        return dict(value)
    elif hasattr(cls, "__attrs_attrs__"):
        names = [field.name for field in cls.__attrs_attrs__]
    elif cls is types.SimpleNamespace or not _is_from_library(cls):
        slots = [
            name
            for base in reversed(cls.__mro__)
            for name, member in vars(base).items()
            if isinstance(member, types.MemberDescriptorType)
        ]
        names = [name for name in (*slots, *getattr(value, "__dict__", ())) if not name.startswith("_")]
    else:
        return None
    return {name: getattr(value, name) for name in names if hasattr(value, name)}


def _is_from_library(cls: type) -> bool:
    """The attributes of a library's object are its workings; its `repr` says more."""
    if cls.__module__ == "builtins":  # Also what a class gets in a namespace with no `__name__`.
        return not is_written_in_python(cls)
    file = getattr(sys.modules.get(cls.__module__), "__file__", None) or ""
    return cls.__module__ != "__main__" and (
        cls.__module__.partition(".")[0] in sys.stdlib_module_names or "-packages" in file
    )
