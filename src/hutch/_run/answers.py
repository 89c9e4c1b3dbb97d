"""Deciding whether a final answer will do."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from decimal import Decimal
from enum import Enum
from typing import Any

from hutch._executors.declared import is_declarable, is_model
from hutch._memory.callbacks import call_with_optional
from hutch._tools.signatures import describe_type, types_in
from hutch._tools.type_names import TypeNames
from hutch._values.exact import InexactConversion, check_exact, validate_exactly
from hutch._values.media import as_agent_type
from hutch._values.plain import to_plain
from hutch._values.secrets import redact
from hutch._values.text import cut_middle, error_text, safe_repr, safe_str

_FENCE = re.compile(r"\A```\w*\s*|\s*```\Z")
_MAX_ERRORS = 10
_VALIDATORS_ERRORS = ("value_error", "assertion_error", "json_type")


class AnswerRejected(Exception):
    """The message is for the model."""


class AnswerChecker:
    def __init__(self, output_type: Any) -> None:
        self.output_type = output_type
        self._adapter = None if output_type is None else _adapter(output_type)
        self.types = [] if output_type is None else types_in(output_type)

    def format(self, *, as_json: bool, names: TypeNames | None = None) -> str:
        """What the prompt says of the answer's type. `names` are those of the tools beside it, and grow."""
        if self._adapter is None:
            return ""
        how = "Give objects as JSON. " if as_json and self.types else ""
        return f"{how}The final answer must be of this type: {describe_type(self.output_type, names)}"

    def declaration(self, names: TypeNames) -> list[tuple[str, Any]]:
        """For `_declare_types`: the tools' `names`, with those that `format` shows beside them."""
        self.format(as_json=False, names=names)
        return list(names.meanings.items())

    def typed(self, answer: Any) -> Any:
        """The answer as `output_type`. Text that is the JSON of such a value counts."""
        if self._adapter is None:
            return answer
        from pydantic import ValidationError

        try:
            return self._adapter.validate_python(answer)
        except ValidationError as error:
            problems = [_problem(one) for one in error.errors()[:_MAX_ERRORS]]
        except InexactConversion as error:
            raise AnswerRejected(f"The answer {error}.") from None
        except Exception as error:  # The user's own validator.
            problems = [f"- {error_text(error)}"]
        try:
            # Strict types take their JSON forms only in JSON mode.
            text = (
                _FENCE.sub("", answer.strip())
                if isinstance(answer, str)
                else json.dumps(answer, default=_fields)
            )
            return self._adapter.validate_json(text)
        except InexactConversion as error:
            raise AnswerRejected(f"The answer {error}.") from None
        except Exception:
            name = describe_type(self.output_type).partition("\n")[0]
            raise AnswerRejected(
                redact("\n".join([f"The answer is not a valid {name}:", *problems]))
            ) from None

    def checked(self, answer: Any, agent: Any) -> Any:
        """The typed answer, once every one of `final_answer_checks` has passed it."""
        answer = self.typed(answer)
        for check in agent.final_answer_checks:
            name = getattr(check, "__name__", type(check).__name__)
            try:
                passed = bool(call_with_optional(check, answer, memory=agent.memory, agent=agent))
            except Exception as error:
                raise AnswerRejected(
                    f"The answer failed the check {name}: {redact(safe_str(error))}"
                ) from None
            if not passed:
                raise AnswerRejected(f"The answer failed the check {name}.")
        return answer

    def presented(self, answer: Any, output_type: str) -> Any:
        """Untyped text, images and audio are returned as agent types."""
        if self._adapter is not None:
            return answer
        return as_agent_type(answer, output_type)


def _adapter(output_type: Any) -> Any:
    from pydantic import ConfigDict, PydanticUserError, TypeAdapter

    if isinstance(output_type, str) or not (callable(output_type) or hasattr(output_type, "__or__")):
        raise TypeError(f"output_type must be a type, such as int or a pydantic model, not {output_type!r}.")
    config = ConfigDict(arbitrary_types_allowed=True, revalidate_instances="always")
    try:
        # Inside a tuple, even a class that may not be given a config of its own takes this one.
        return _AnswerValidator(TypeAdapter(tuple[output_type], config=config))
    except (PydanticUserError, TypeError) as error:
        raise TypeError(f"pydantic cannot validate the output_type {output_type!r}: {error}") from error


class _AnswerValidator:
    """Validates one value, with an adapter for a tuple of one."""

    def __init__(self, adapter: Any) -> None:
        self._adapter = adapter

    def validate_python(self, value: Any) -> Any:
        for instance in _models_in(value):
            _check_fields(instance)
        return validate_exactly(lambda exact: _only(self._adapter.validate_python((exact,))), value)

    def validate_json(self, text: str) -> Any:
        result = _only(self._adapter.validate_json(f"[{text}]"))
        check_exact(json.loads(text, parse_float=_json_number), result)
        return result


def _only(results: tuple[Any]) -> Any:
    is_lazy = type(results[0]).__name__ == "ValidatorIterator"  # It would fail later, in the user's hands.
    return list(results[0]) if is_lazy else results[0]


def _json_number(text: str) -> Decimal | float:
    """A whole number written with a point must not be rounded on its way to an int."""
    number = Decimal(text)
    return number if number.adjusted() < 400 and number == number.to_integral_value() else float(text)


def _models_in(value: Any) -> Iterator[Any]:
    pending, seen = [value], set()
    while pending:
        if id(item := pending.pop()) in seen:
            continue
        seen.add(id(item))
        if is_model(type(item)):
            yield item
        if isinstance(item, dict):
            pending += item.values()
        elif isinstance(item, list | tuple | set | frozenset):
            pending += item
        elif is_declarable(type(item)) and not isinstance(item, Enum):
            pending += getattr(item, "__dict__", {}).values()


def _check_fields(instance: Any) -> None:
    """pydantic trusts an instance, though its fields may have been set since it was made."""
    from pydantic import RootModel, ValidationError

    try:
        data = instance.root if isinstance(instance, RootModel) else dict(instance)
        type(instance).model_validate(data, by_name=True)
    except ValidationError as error:
        # The user's own validators may not take their own output, so only types and constraints count.
        if not all(one["type"] in _VALIDATORS_ERRORS for one in error.errors()):
            raise
    except Exception:
        return


def _fields(value: Any) -> Any:
    """A record of another class may still have the right fields."""
    if is_declarable(type(value)):
        return to_plain(value)
    raise TypeError


def _problem(error: Any) -> str:
    place = ".".join(map(str, error["loc"][error["loc"][:1] == (0,) :]))
    got = "" if error["type"] == "missing" else f" (got {cut_middle(safe_repr(error['input']), 200)})"
    return f"- {place + ': ' if place else ''}{error['msg']}{got}"
