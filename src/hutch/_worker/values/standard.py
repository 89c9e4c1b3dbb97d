"""The standard library's values, taken apart and put together."""

from __future__ import annotations

import array
import collections as c
import collections.abc as abc
import datetime as dt
import functools
import ipaddress
import pathlib
import re
import types
import zoneinfo
from collections.abc import Callable
from decimal import Decimal
from fractions import Fraction
from typing import Any
from uuid import UUID

from .classes import is_instance_of
from .errors import RejectedValue, require
from .format import ANY, MAYBE_INT, MAYBE_STR, Node, all_of, builds
from .losses import report_loss
from .markers import Repr, Unrestorable

_MAX_DIVIDED_BITS = 1 << 17  # Building a fraction or a range divides, which takes quadratic time.
_ZONE_KEY = re.compile(r"[A-Za-z][\w+-]{0,30}(/[A-Za-z][\w+-]{0,30}){0,3}", re.ASCII)
_FACTORIES: dict[str, Any] = {
    cls.__name__: cls
    for cls in (
        *(bool, int, float, complex, str, bytes, list, tuple, set, frozenset, dict),
        *(c.Counter, c.OrderedDict, c.defaultdict, c.deque, Decimal, Fraction, dt.timedelta),
    )
}
_PATHS: dict[str, Any] = {
    "native": pathlib.Path,
    "posix": pathlib.PurePosixPath,
    "windows": pathlib.PureWindowsPath,
}
_ADDRESSES: dict[str, Any] = {
    name: getattr(ipaddress, name)
    for name in (f"IPv{version}{what}" for version in (4, 6) for what in ("Address", "Network", "Interface"))
}
_PLAIN_SCALARS = frozenset(
    {bool, int, float, str, bytes, Decimal, UUID, dt.date, dt.datetime, dt.time, dt.timedelta}
)
_MAYBE_ZONE = (dt.timezone, zoneinfo.ZoneInfo, type(None))


def zone_key(zone: Any) -> str | None:
    """The IANA name of a `zoneinfo`, pytz or dateutil time zone."""
    key = getattr(zone, "key", None) or getattr(zone, "zone", None)
    if key is None and isinstance(filename := getattr(zone, "_filename", None), str):
        key = filename.rpartition("zoneinfo/")[2]
    return key if isinstance(key, str) and _ZONE_KEY.fullmatch(key) else None


def lower_zone(zone: dt.tzinfo | None, moment: dt.datetime | None = None) -> Node | None:
    """A zone's name, with its offset at `moment` for a receiver that has no time zone database."""
    if zone is None:
        return None
    offset = zone.utcoffset(moment)
    if key := zone_key(zone):
        return Node("zone", (key, offset))
    if offset is None:
        report_loss(f"A time zone of class {type(zone).__name__} has no name or offset, and was left out.")
        return None
    if zone.utcoffset(None) is None:
        report_loss(
            f"A time zone of class {type(zone).__name__} has no IANA name, and arrived as a fixed offset."
        )
    name = zone.tzname(moment)
    return Node("offset", (offset, None if name == dt.timezone(offset).tzname(None) else name))


@builds("zone", str, (dt.timedelta, type(None)))
def _zone(key: str, offset: dt.timedelta | None) -> dt.tzinfo:
    require(_ZONE_KEY.fullmatch(key), "it has a malformed time zone")
    try:
        return zoneinfo.ZoneInfo(key)
    except (LookupError, OSError, ValueError):
        if offset is None:
            raise RejectedValue(f"The time zone {key} is unknown here. Install tzdata.") from None
        report_loss(f"The time zone {key} arrived as a fixed offset, because tzdata is not installed.")
        return dt.timezone(offset, key)


@builds("offset", dt.timedelta, MAYBE_STR)
def _offset(offset: dt.timedelta, name: str | None) -> dt.timezone:
    return dt.timezone(offset) if name is None else dt.timezone(offset, name)


def _lower_datetime(value: dt.datetime) -> Node:
    fold = value.fold
    if hasattr(value.tzinfo, "localize") and (key := zone_key(value.tzinfo)):
        # pytz tells the two 01:30s of an autumn night apart by the tzinfo object, not by `fold`.
        fold = int(value.replace(tzinfo=_zone(key, value.utcoffset())).utcoffset() != value.utcoffset())
    naive = dt.datetime.combine(value.date(), value.time())
    return Node("datetime", (naive.isoformat(), lower_zone(value.tzinfo, value), fold))


@builds("datetime", str, _MAYBE_ZONE, int)
def _datetime(text: str, zone: dt.tzinfo | None, fold: int) -> dt.datetime:
    return dt.datetime.fromisoformat(text).replace(tzinfo=zone, fold=fold)


def _lower_time(value: dt.time) -> Node:
    return Node("time", (value.replace(tzinfo=None).isoformat(), lower_zone(value.tzinfo), value.fold))


@builds("time", str, _MAYBE_ZONE, int)
def _time(text: str, zone: dt.tzinfo | None, fold: int) -> dt.time:
    return dt.time.fromisoformat(text).replace(tzinfo=zone, fold=fold)


def _dividing(cls: Callable[..., Any]) -> Callable[..., Any]:
    def build(*numbers: int) -> Any:
        if max(map(int.bit_length, numbers)) > _MAX_DIVIDED_BITS:
            raise RejectedValue(
                f"A {cls.__name__} crosses only with parts of up to {_MAX_DIVIDED_BITS:,} bits. "
                "Send its integers instead."
            )
        return cls(*numbers)

    return build


def _lower_path(value: pathlib.PurePath) -> Node:
    pure = "windows" if isinstance(value, pathlib.PureWindowsPath) else "posix"
    if isinstance(value, pathlib.Path):
        return Node("path", ("native", value.as_posix()))
    return Node("path", (pure, str(value)))


def _lower_defaultdict(value: c.defaultdict[Any, Any]) -> Node:
    factory = next((name for name, cls in _FACTORIES.items() if cls is value.default_factory), None)
    if factory is None and value.default_factory is not None:
        report_loss("A defaultdict arrived without its default_factory, so a missing key is a KeyError.")
    return Node("defaultdict", (factory, dict(value)))


@builds("defaultdict", MAYBE_STR, dict)
def _defaultdict(factory: str | None, items: dict[Any, Any]) -> Any:
    return c.defaultdict(None if factory is None else _FACTORIES[factory], items)


@builds("ChainMap", list)
def _chain_map(maps: list[Any]) -> Any:
    require(all_of(maps, dict), "it has a malformed ChainMap")
    return c.ChainMap(*maps)


def _lower_address(name: str, value: Any) -> Node:
    return Node("address", (name, str(value)))


def _lower_memoryview(value: memoryview) -> bytes:
    if value.format != "B" or value.ndim != 1:
        report_loss("A memoryview arrived as bytes, without its format and shape.")
    return bytes(value)


@builds("array", str, memoryview)
def _array(code: str, data: memoryview) -> Any:
    items = array.array(code, bytes(data))
    if code in "uw":
        items.tounicode()  # It refuses a code point beyond Unicode's last.
    return items


builds("address", str, str)(lambda name, text: _ADDRESSES[name](text))
builds("same", ANY)(lambda value: value)
builds("complex", float, float)(complex)
builds("bytearray", memoryview)(bytearray)
builds("range", int, int, int)(_dividing(range))
builds("slice", ANY, ANY, ANY)(slice)
builds("ellipsis")(lambda: ...)
builds("date", int)(dt.date.fromordinal)
builds("timedelta", int, int, int)(dt.timedelta)
builds("Decimal", str)(Decimal)
builds("Fraction", int, int)(_dividing(Fraction))
builds("UUID", bytes)(lambda data: UUID(bytes=data))
builds("path", str, str)(lambda flavour, text: _PATHS[flavour](text))
builds("deque", list, MAYBE_INT)(c.deque)
builds("Counter", dict)(c.Counter)
builds("OrderedDict", dict)(c.OrderedDict)
builds("UserDict", dict)(c.UserDict)
builds("UserList", list)(c.UserList)
builds("UserString", str)(c.UserString)
builds("Repr", str, str)(Repr)
builds("Unrestorable", str, str)(Unrestorable)

LOWERINGS: dict[type, Callable[[Any], Any]] = {
    # A subclass crosses as the nearest of its bases that is listed here.
    str: str.__str__,
    int: int.__int__,
    float: float.__float__,
    bytes: lambda value: bytes(memoryview(value)),
    list: list,
    tuple: tuple,
    set: set,
    frozenset: frozenset,
    dict: lambda value: dict(value.items()),
    types.MappingProxyType: dict,
    memoryview: _lower_memoryview,
    array.array: lambda value: Node("array", (value.typecode,), [value.tobytes()]),
    **{cls: functools.partial(_lower_address, name) for name, cls in _ADDRESSES.items()},
    complex: lambda value: Node("complex", (value.real, value.imag)),
    bytearray: lambda value: Node("bytearray", raw=[bytes(value)]),
    range: lambda value: Node("range", (value.start, value.stop, value.step)),
    slice: lambda value: Node("slice", (value.start, value.stop, value.step)),
    types.EllipsisType: lambda value: Node("ellipsis"),
    dt.datetime: _lower_datetime,
    dt.date: lambda value: Node("date", (value.toordinal(),)),
    dt.time: _lower_time,
    dt.timedelta: lambda value: Node("timedelta", (value.days, value.seconds, value.microseconds)),
    dt.timezone: lower_zone,
    zoneinfo.ZoneInfo: lower_zone,
    Decimal: lambda value: Node("Decimal", (Decimal.__str__(value),)),
    Fraction: lambda value: Node("Fraction", (int(value.numerator), int(value.denominator))),
    UUID: lambda value: Node("UUID", (value.bytes,)),
    pathlib.PurePath: _lower_path,
    c.deque: lambda value: Node("deque", (list(value), value.maxlen)),
    c.Counter: lambda value: Node("Counter", (dict(value),)),
    c.OrderedDict: lambda value: Node("OrderedDict", (dict(value.items()),)),
    c.defaultdict: _lower_defaultdict,
    c.ChainMap: lambda value: Node("ChainMap", ([dict(layer) for layer in value.maps],)),
    c.UserDict: lambda value: Node("UserDict", (dict(value),)),
    c.UserList: lambda value: Node("UserList", (list(value),)),
    c.UserString: lambda value: Node("UserString", (str(value),)),
    Repr: lambda value: Node("Repr", (str.__str__(value), value.type_name)),
    Unrestorable: lambda value: Node("Unrestorable", (value.type_name, value.repr)),
    type({}.keys()): list,
    type({}.values()): list,
    type({}.items()): list,
    abc.KeysView: list,
    abc.ValuesView: list,
    abc.ItemsView: list,
}


def is_plain(value: Any) -> bool:
    """Whether `value` is scalars of the standard library, perhaps in lists, tuples and dicts."""
    if type(value) in (list, tuple, dict):
        return all(map(is_plain, value.items() if type(value) is dict else value))
    return value is None or type(value) in _PLAIN_SCALARS


def require_plain(items: Any) -> None:
    """A library would unroll a `range`, or a host object, that stood where a list should."""
    for item in items:
        if type(item) in (list, tuple, dict):
            require_plain(item.values() if type(item) is dict else item)
        elif is_instance_of(item, "numpy", "ndarray"):
            require_plain(item.ravel() if item.dtype.kind == "O" else ())
        elif not (
            is_plain(item)
            or type(item).__module__.partition(".")[0] == "numpy"
            or isinstance(item, dt.date | dt.timedelta)
        ):
            raise TypeError(f"it holds a {type(item).__name__}")
