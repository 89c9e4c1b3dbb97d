"""Any value as strict JSON data, for reading. The conversion is lossy and never fails."""

import base64
import dataclasses
import datetime
import math
import sys
from collections import deque
from collections.abc import Mapping
from enum import Enum
from typing import Any

from hutch._values.text import safe_str

_EXPORTS = {
    "array": "tolist",
    "pandas": "tolist",
    "polars": "to_list",
    "pyarrow": "to_pylist",
    "torch": "tolist",
    "xarray": "to_dict",
}
"""By package, the method that gives all of a container, of which `str` shows only the ends."""
_MAX_DEPTH = 64
_MAX_INT_BITS = 14_000  # Python refuses to print an integer of over 4,300 digits.


def is_instance_of(value: object, module: str, name: str) -> bool:
    """`isinstance` against a class of an optional package, without importing it."""
    cls = getattr(sys.modules.get(module), name, None)
    return isinstance(cls, type) and isinstance(value, cls)


def to_plain(value: Any, _parents: tuple[int, ...] = ()) -> Any:
    """`value` as `None`, booleans, finite numbers, text, lists, and dicts with text keys."""
    if value is None or type(value) in (str, bool):
        return value
    if isinstance(value, Enum):
        return to_plain(value.value, _parents)
    if isinstance(value, int):
        return int(value) if value.bit_length() < _MAX_INT_BITS else hex(value)
    if isinstance(value, float):
        return float(value) if math.isfinite(value) else str(value)
    if id(value) in _parents or len(_parents) >= _MAX_DEPTH:
        return "..."
    try:
        simpler = _simplify(value)
    except Exception:
        return safe_str(value)
    parents = (*_parents, id(value))
    if isinstance(simpler, dict):
        return {_key(key): to_plain(item, parents) for key, item in simpler.items()}
    if isinstance(simpler, list):
        return [to_plain(item, parents) for item in simpler]
    return to_plain(simpler, parents)


def _key(key: Any) -> str:
    return safe_str(key if isinstance(key, tuple) else to_plain(key))


def _simplify(value: Any) -> Any:
    """One level of `value`, as a dict, a list or a scalar."""
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, list | tuple | set | frozenset | deque):
        return list(value)
    if isinstance(value, bytes | bytearray):
        return base64.b64encode(value).decode()
    if isinstance(value, datetime.date | datetime.time):
        return value.isoformat()
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    return _simplify_third_party(value)


def _simplify_third_party(value: Any) -> Any:
    if is_instance_of(value, "pydantic.main", "BaseModel"):
        return value.model_dump()
    if is_instance_of(value, "pandas", "DataFrame"):
        has_labels = not is_instance_of(value.index, "pandas", "RangeIndex")
        return (value.reset_index() if has_labels else value).to_dict("records")
    if is_instance_of(value, "pandas", "Series"):
        return value.to_dict() if value.index.is_unique else list(value.items())
    if is_instance_of(value, "polars", "DataFrame"):
        return value.to_dicts()
    if is_instance_of(value, "plotly.basedatatypes", "BaseFigure"):
        return value.to_dict()
    if is_instance_of(value, "sqlite3", "Row"):
        return dict(value)
    if is_instance_of(value, "numpy", "ndarray") or is_instance_of(value, "numpy", "generic"):
        is_nanoseconds = value.dtype.kind in "mM" and value.dtype.name.endswith("[ns]")  # Or bare integers.
        return (value.astype(str) if is_nanoseconds else value).tolist()
    if is_instance_of(value, "scipy.sparse", "sparray") or is_instance_of(value, "scipy.sparse", "spmatrix"):
        return {"shape": value.shape, "entries": [[*place, item] for place, item in value.todok().items()]}
    package = type(value).__module__.partition(".")[0]
    if (export := _EXPORTS.get(package)) and hasattr(value, export):
        return getattr(value, export)()
    if is_instance_of(value, "PIL.Image", "Image"):
        return f"<image {value.width}x{value.height}>"
    return "".join(safe_str(value))  # A plain `str`, even where `__str__` returns a subclass.
