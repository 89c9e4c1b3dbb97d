"""A short cut for the commonest traffic: calls and results that hold only a few scalars.

They go as JSON, whose C implementation takes a quarter of the codec's time. `MARK` starts no codec frame.
"""

import json.encoder
import json.scanner
from typing import Any

from .frames import Payload
from .values import DamagedFrame

MARK = b"\xff"
_MAX_BYTES = 4096
_SCALARS = frozenset({str, int, float, bool, type(None)})

_encoder: Any = json.encoder
_write = _encoder.c_make_encoder(None, None, _encoder.encode_basestring, None, ":", ",", False, False, True)
_scanner: Any = json.scanner
_scan = _scanner.make_scanner(json.JSONDecoder())


def encode(message: Any, scalars: tuple[Any, ...]) -> list[bytes | memoryview] | None:
    """`message`, whose only values are `scalars`; or None, if it is one for the codec."""
    for value in scalars:
        kind = type(value)
        if kind not in _SCALARS or (kind is str and len(value) > _MAX_BYTES):
            return None
        if kind is int and value.bit_length() > 64:
            return None
    data = MARK + "".join(_write(message, 0)).encode("utf-8", "surrogatepass")
    return [data] if len(data) <= _MAX_BYTES else None


def decode(payload: Payload) -> Any:
    try:
        if len(payload) <= _MAX_BYTES:
            return _scan(str(payload[1:], "utf-8", "surrogatepass"), 0)[0]
    except (ValueError, StopIteration, RecursionError):
        pass
    raise DamagedFrame("Damaged frame: it is not a short piece of JSON.")
