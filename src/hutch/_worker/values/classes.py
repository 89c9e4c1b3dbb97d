"""Questions about classes and instances, answered without running their code."""

import contextlib
import sys
import types
from typing import Any


def is_instance_of(value: object, module: str, name: str) -> bool:
    """`isinstance` against a class of an optional package, without importing it."""
    cls = getattr(sys.modules.get(module), name, None)
    return isinstance(cls, type) and issubclass(type(value), cls)


def is_written_in_python(cls: type) -> bool:
    heap_type, immutable_type = 1 << 9, 1 << 8
    return cls.__flags__ & (heap_type | immutable_type) == heap_type


def is_from_library(cls: type) -> bool:
    if cls.__module__ == "builtins":  # Also what a class gets in a namespace with no `__name__`.
        return not is_written_in_python(cls)
    file = getattr(sys.modules.get(cls.__module__), "__file__", None) or ""
    return cls.__module__ != "__main__" and (
        cls.__module__.partition(".")[0] in sys.stdlib_module_names or "-packages" in file
    )


def instance_state(value: Any) -> dict[str, Any]:
    """What is in its slots and its `__dict__`. No property or `__getattr__` is asked."""
    state = {}
    for base in reversed(type(value).__mro__):
        for name, member in vars(base).items():
            if type(member) is types.MemberDescriptorType and not name.startswith("__"):
                with contextlib.suppress(AttributeError):
                    state[name] = member.__get__(value)
    with contextlib.suppress(AttributeError):
        state |= object.__getattribute__(value, "__dict__")
    return {name: item for name, item in state.items() if isinstance(name, str)}
