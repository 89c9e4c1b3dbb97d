"""What an agent is generic in. Only type checkers read `typing_extensions`, which is slow to import."""

from typing import TYPE_CHECKING, Any, Literal

__all__ = ["ANY_ANSWER", "Full", "Output", "TypeForm"]

if TYPE_CHECKING:
    from typing_extensions import TypeForm, TypeVar

    Output = TypeVar("Output", default=Any)
    """The `output_type`."""
    Full = TypeVar("Full", Literal[True], bool, default=bool, covariant=True)
    """`Literal[True]` for an agent made with `return_full_result=True`. A bound would widen it to `bool`."""
else:
    from typing import TypeVar

    Output, Full, TypeForm = TypeVar("Output"), TypeVar("Full"), type

ANY_ANSWER: Any = None
"""The default `output_type`. From a plain None, checkers would infer that the answer is None."""
