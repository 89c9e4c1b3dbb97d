"""The base of the media that an agent returns, and the raw values behind them."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from hutch._values.extras import require
from hutch._values.plain import is_instance_of

if TYPE_CHECKING:
    from PIL.Image import Image


class AgentType:
    """A result that behaves as the value it wraps. `to_raw` gives that value, `to_string` text or a path."""

    def to_raw(self) -> Any:
        raise NotImplementedError

    def to_string(self) -> str:
        raise NotImplementedError

    def __str__(self) -> str:
        return self.to_string()


def temporary_file(content: bytes, suffix: str) -> str:
    """A file that outlives the process, since its path may be the answer that was printed."""
    import tempfile

    with tempfile.NamedTemporaryFile(prefix="hutch-", suffix=suffix, delete=False) as file:
        file.write(content)
    return file.name


def is_array(value: Any) -> bool:
    return is_instance_of(value, "numpy", "ndarray") or is_instance_of(value, "torch", "Tensor")


def as_array(value: Any) -> Any:
    numpy = require("numpy", extra="audio", feature="Reading samples or pixels")
    return numpy.asarray(value.detach().cpu() if is_instance_of(value, "torch", "Tensor") else value)


def as_raw(value: Any) -> Any:
    """The value inside an agent type, smolagents' too; anything else as it is."""
    is_wrapped = isinstance(value, AgentType) or is_instance_of(value, "smolagents.agent_types", "AgentType")
    return value.to_raw() if is_wrapped else value


def as_image(value: Any) -> Image | None:
    """`value` as a plain PIL image, if it is an image."""
    return as_raw(value) if is_instance_of(value, "PIL.Image", "Image") else None
