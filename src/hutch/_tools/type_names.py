"""The names that a prompt gives to types, and what each must mean in the code."""

from __future__ import annotations

import builtins
import itertools
import re
import typing
from collections.abc import Iterable
from typing import Any

from hutch._tools import hints
from hutch._tools.names import identifier


class TypeNames:
    """Each type has one name, and each name one meaning. A later namesake gets a number."""

    def __init__(self, taken: Iterable[str] = ()) -> None:
        self.meanings: dict[str, Any] = {}
        self._taken = set(taken)
        self._names: dict[Any, str] = {}

    def name_of(self, hint: Any, definition: str = "") -> str:
        """Types with the same `definition`, if they have one, share a name."""
        wanted: str = hint.__name__
        if getattr(builtins, wanted, None) is hint:
            return wanted
        if hint not in self._names:
            name = self._names.get(definition) or self._unused(wanted)
            self._names[hint] = self._names[definition or hint] = name
            self.meanings[name] = _meaning(hint)
        return self._names[hint]

    def as_written(self, text: str) -> str:
        """An annotation that is only text. Its names serve in the code's annotations, at least."""
        for name in re.findall(r"(?<![\w.])[A-Z]\w*", text):
            if name not in self._taken and not hasattr(builtins, name):
                self.meanings.setdefault(name, getattr(typing, name, object))
        return text

    def _unused(self, wanted: str) -> str:
        plain = identifier(wanted.replace("]", "").replace(" ", ""))  # As in pydantic's `Page[Item]`.
        numbered = (f"{plain}{number}" for number in itertools.count(2))
        name = next(one for one in itertools.chain([plain], numbered) if one not in self._taken)
        self._taken.add(name)
        return name


def _meaning(hint: Any) -> Any:
    if hints.is_dict_type(hint) or hints.is_old_model(hint):
        return dict
    return hint if isinstance(hint, type) or hint is typing.Literal else object
