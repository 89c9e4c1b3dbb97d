"""What a type's name in a tool's signature means in the sandbox, which may lack the host's class."""

from __future__ import annotations

import collections
import importlib
import operator
import sys
from typing import Any

from .proxies import Handle

_PACKAGES = (
    "numpy",
    "pandas",
    "polars",
    "pyarrow",
    "scipy",
    "torch",
    "xarray",
    "plotly",
    "matplotlib",
    "PIL",
)


class TypeName(type):
    """Stands for a class. One from a data package is imported at its first use, as that takes long."""

    _module: str
    _qualname: str

    def _real(cls) -> Any:
        if cls._module.partition(".")[0] not in _PACKAGES:
            raise TypeError(
                f"The code cannot make a {cls.__name__}. Get one from a tool, or pass plain data."
            )
        return _imported(cls._module, cls._qualname)

    def __call__(cls, /, *args: Any, **kwargs: Any) -> Any:
        return cls._real()(*args, **kwargs)

    def __getattr__(cls, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(cls._real(), name)

    def __getitem__(cls, arguments: Any) -> TypeName:
        return cls

    def __instancecheck__(cls, value: Any) -> bool:
        if isinstance(value, Handle):
            return value._type_name == cls._qualname.rpartition(".")[2]
        is_imported = cls._module.partition(".")[0] in _PACKAGES and cls._module in sys.modules
        return is_imported and isinstance(value, cls._real())


def _imported(module: str, qualname: str) -> Any:
    return operator.attrgetter(qualname)(importlib.import_module(module))


def build_type(module: str, qualname: str) -> Any:
    if module.partition(".")[0] in sys.stdlib_module_names and module not in ("sqlite3", "types"):
        try:
            return _imported(module, qualname)
        except (ImportError, AttributeError):  # Another version of Python.
            pass
    body = {"_module": module, "_qualname": qualname, "__module__": "__main__"}
    return TypeName(qualname.rpartition(".")[2], (), body)


def build_named_tuple(name: str, fields: tuple[str, ...], defaults: list[Any]) -> Any:
    make: Any = collections.namedtuple
    return make(name, fields, defaults=defaults, rename=True, module="__main__")
