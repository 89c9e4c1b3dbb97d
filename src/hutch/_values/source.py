"""Values as Python source. Whatever a value holds stays inside a literal."""

from __future__ import annotations

import collections
import datetime
import decimal
import fractions
import math
import uuid
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping
from typing import Any

MAX_DEPTH = 40  # The parser takes 200 brackets.

_DATES = (datetime.date, datetime.time, datetime.datetime)
_ARGUMENTS_OF: dict[type, Callable[[Any], list[Any]]] = {
    **dict.fromkeys((decimal.Decimal, fractions.Fraction, uuid.UUID), lambda value: [str(value)]),
    **dict.fromkeys((collections.OrderedDict, collections.Counter), lambda value: [dict(value)]),
    collections.deque: lambda value: [list(value), value.maxlen],
    datetime.timedelta: lambda value: [value.days, value.seconds, value.microseconds],
}
"""For the classes whose constructor remakes a value from positional arguments."""


class SourceWriter(ABC):
    """Writes the standard types, and leaves the rest to a subclass. `where` names a value for an error."""

    @abstractmethod
    def _other(self, value: Any, where: str, depth: int) -> str:
        """A class, any value of another type, and whatever lies deeper than `MAX_DEPTH`."""

    def expression(self, value: Any, where: str = "", depth: int = 0) -> str:
        cls = type(value)
        if cls is float and not math.isfinite(value):
            return f"float('{value}')"
        if cls is int and value.bit_length() >= 4096:
            return hex(value)  # Python limits the digits of a decimal number.
        if value is None or value is ... or cls in (bool, int, float, str, bytes, range):
            return repr(value)
        if depth < MAX_DEPTH:
            if cls in (dict, list, tuple, set, frozenset):
                return self._container(value, where, depth + 1)
            if cls in _ARGUMENTS_OF:
                return self._call(cls, _ARGUMENTS_OF[cls](value), {}, where, depth + 1)
            if cls in _DATES and not getattr(value, "tzinfo", None) and not getattr(value, "fold", 0):
                return self._from_isoformat(value, where)
        return self._other(value, where, depth)

    def named(self, name: object, value: Any, where: str, depth: int = 0) -> str:
        """`expression`, for the value of a dict's key or of an argument."""
        return self.expression(value, where, depth)

    def _container(self, value: Any, where: str, depth: int) -> str:
        if isinstance(value, dict):
            pairs = (
                f"{source}: {self.named(key, item, f'{where}[{source}]', depth)}"
                for key, item in value.items()
                for source in [self.expression(key, where, depth)]
            )
            return f"{{{', '.join(pairs)}}}"
        items = [self.expression(item, f"{where}[{index}]", depth) for index, item in enumerate(value)]
        if isinstance(value, set | frozenset):
            return f"{type(value).__name__}([{', '.join(sorted(items))}])"
        listed = ", ".join(items)
        return f"[{listed}]" if isinstance(value, list) else f"({listed}{',' * (len(items) == 1)})"

    def _call(
        self, function: Any, args: Iterable[Any], kwargs: Mapping[str, Any], where: str, depth: int
    ) -> str:
        parts = [self.expression(argument, where, depth) for argument in args]
        parts += [
            f"{name}={self.named(name, item, f'`{name}` of {where}', depth)}" for name, item in kwargs.items()
        ]
        return f"{self.expression(function, where, depth)}({', '.join(parts)})"

    def _from_isoformat(self, value: Any, where: str) -> str:
        return f"{self.expression(type(value), where)}.fromisoformat({value.isoformat()!r})"
