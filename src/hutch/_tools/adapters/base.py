"""Tools that something else declares with a JSON Schema."""

from __future__ import annotations

import types
from abc import abstractmethod
from collections.abc import Mapping
from functools import cached_property
from typing import Any

import hutch
from hutch._tools import hints
from hutch._tools.binding import Binder
from hutch._tools.names import identifiers
from hutch._tools.schema import annotation_for, properties_of
from hutch._tools.signatures import SignatureWriter


class SchemaTool(hutch.Tool):  # By its public name, since `Tool.from_space` and the like import this.
    """Takes Python's names and calling rules, and hands `_send` the arguments under the schema's names."""

    output_type = "any"
    skip_forward_signature_validation = True
    is_initialized = True

    _source: str
    """What the tool stands for, such as "an MCP server", in the message that refuses to save it."""

    def __init__(self, name: str, description: str | None, schema: Mapping[str, Any]) -> None:
        self.name = name
        self.description = description or ""
        declared = properties_of(schema)
        self._original_names = {new: original for original, new in identifiers(declared).items()}
        self.inputs = {new: declared[original] for new, original in self._original_names.items()}
        is_open = schema.get("additionalProperties", False) is not False
        self._takes_other_arguments = is_open or bool(schema.get("patternProperties"))

    @abstractmethod
    def _send(self, arguments: dict[str, Any]) -> Any: ...

    def forward(self, /, *args: Any, **kwargs: Any) -> Any:
        arguments = self._binder.bind(args, kwargs)
        return self._send(
            {
                self._original_names.get(name, name): value
                for name, value in arguments.items()
                if value is not None or self._takes_null(name)
            }
        )

    @cached_property
    def _binder(self) -> Binder:
        interface = self._interface()
        return Binder(self.name, interface, lambda: SignatureWriter().signature(self.name, interface))

    def _takes_null(self, name: str) -> bool:
        """Whether None is a value to send. Otherwise it stands for an argument left out."""
        entry = self.inputs.get(name, {})
        return not entry.get("nullable") or types.NoneType in hints.members_of(annotation_for(entry, name))

    def __repr__(self) -> str:
        return f"<tool {self.name} from {self._source}>"
