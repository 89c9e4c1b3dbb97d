"""The one way that agents call a model, whoever wrote it."""

from __future__ import annotations

import contextlib
import inspect
import logging
import weakref
from collections.abc import Callable, Sequence
from typing import Any

from hutch._control.cancel import current_token
from hutch._control.threads import resolve
from hutch._models import failures
from hutch._models.deltas import agglomerate_stream_deltas
from hutch._models.foreign import as_delta, as_message
from hutch._models.history import has_images, without_images
from hutch._models.prices import Listing, find_listing
from hutch._models.usage import EstimatedUsage, UsageEstimator, reply_tokens
from hutch._types.errors import ContextOverflowError
from hutch._types.messages import ChatMessage, ChatMessageStreamDelta, TokenUsage
from hutch._values.text import safe_str

OnDelta = Callable[[ChatMessageStreamDelta], bool | None]

_BASE_MODULES = ("hutch._models.base", "smolagents.models")
_IN_PROCESS_CLASSES = frozenset({"LocalModel", "TransformersModel", "MLXModel", "VLLMModel"})

_logger = logging.getLogger("hutch.models")

# By identity, since a user's model need not be hashable.
_text_only_models: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()


class ModelCaller:
    """Calls our models, those of smolagents, any object with `generate(messages)`, or a function."""

    def __init__(self, model: Any) -> None:
        self.model = model
        self._generate = _Method(generate_method(model))
        self._stream = _Method(model.generate_stream) if _streams(model) else None
        self._estimator = UsageEstimator()
        self._text_only = False

    @property
    def model_id(self) -> str | None:
        return _text_attribute(self.model, "model_id")

    @property
    def can_stream(self) -> bool:
        return self._stream is not None

    @property
    def takes_images(self) -> bool:
        flattens = getattr(self.model, "flatten_messages_as_text", False) is True
        return not (flattens or self._text_only or id(self.model) in _text_only_models)

    @property
    def context_window(self) -> int | None:
        if isinstance(window := getattr(self.model, "context_window", None), int):
            return window
        listing = self._listing()
        return listing.context_window if listing else None

    @property
    def has_price(self) -> bool:
        return self._is_free() or self._listing() is not None

    def cost(self, usage: TokenUsage | None) -> float | None:
        """The price of one call in US dollars, or None if it is not known."""
        if self._is_free():
            return 0.0
        listing = self._listing()
        return listing.cost(usage) if listing and usage else None

    def reply(
        self,
        messages: Sequence[ChatMessage],
        *,
        on_delta: OnDelta | None = None,
        response_format: dict[str, Any] | None = None,
        tools: Sequence[Any] | None = None,
    ) -> ChatMessage:
        """The model's reply: text content, decoded tool calls with distinct ids, and usage.

        The usage is an `EstimatedUsage` if the model gave none. `on_delta` gets each piece if the model
        streams, and returns True to end the reply there. When a stream breaks off, the reply is fetched
        again whole, so the result can differ from the pieces.
        """
        options = {"response_format": response_format, "tools_to_call_from": list(tools) if tools else None}
        if not self.takes_images:
            return self._reply(without_images(messages), on_delta, options)
        try:
            return self._reply(messages, on_delta, options)
        except Exception as error:
            if not (failures.rejects_images(error) and has_images(messages)):
                raise
            takes_none = not failures.blames_one_image(error)
        reply = self._reply(without_images(messages), on_delta, options)
        _logger.warning("The model refused the images in its prompt, and has answered without them.")
        if takes_none:
            self._text_only = True
            with contextlib.suppress(TypeError):  # Not every object can be weakly referenced.
                _text_only_models[id(self.model)] = self.model
        return reply

    def _reply(
        self, messages: Sequence[ChatMessage], on_delta: OnDelta | None, options: dict[str, Any]
    ) -> ChatMessage:
        current_token().check()
        try:
            reply = self._streamed(messages, on_delta, options) if on_delta else None
            if reply is None:
                reply = as_message(resolve(self._generate(messages, options)))
        except Exception as error:
            if isinstance(error, ContextOverflowError) or not failures.is_overflow(error):
                raise
            raise ContextOverflowError(safe_str(error), failures.status_of(error)) from error
        usage = reply.token_usage
        if usage is None:
            reply.token_usage = self._estimator.estimate(messages, reply)
        elif not usage.output_tokens and reply.finish_reason == "stop" and (written := reply_tokens(reply)):
            reply.token_usage = _with_output(usage, written, self._estimator.prompt_tokens(messages))
        return reply

    def _streamed(
        self, messages: Sequence[ChatMessage], on_delta: OnDelta, options: dict[str, Any]
    ) -> ChatMessage | None:
        """The reply, or None if it has to be fetched whole."""
        if self._stream is None:
            return None
        token = current_token()
        deltas: list[ChatMessageStreamDelta] = []
        stream: Any = None
        try:
            stream = self._stream(messages, options)
            for piece in stream:
                token.check()
                deltas.append(delta := as_delta(piece))
                if on_delta(delta):
                    deltas.append(ChatMessageStreamDelta(finish_reason="stop"))
                    break
        except failures.StreamCutOffError:
            return None
        except NotImplementedError:
            if deltas:
                raise
            self._stream = None
            return None
        finally:
            if hasattr(stream, "close"):
                stream.close()
        return as_message(agglomerate_stream_deltas(deltas))

    def _is_free(self) -> bool:
        if any(cls.__name__ in _IN_PROCESS_CLASSES for cls in type(self.model).__mro__):
            return True
        name = self.model_id or ""
        on_ollama = name.startswith(("ollama/", "ollama_chat/")) or type(self.model).__name__ == "OllamaModel"
        return on_ollama and not name.endswith("cloud")

    def _listing(self) -> Listing | None:
        if not self.model_id or self._is_free():
            return None
        address, provider = (_text_attribute(self.model, name) for name in ("api_base", "provider"))
        return find_listing(self.model_id, address, provider)


class _Method:
    """A model's method, which gets the messages by position and only the keywords that it accepts."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function
        try:
            parameters = list(inspect.signature(function).parameters.values())[1:]
        except (TypeError, ValueError):
            parameters = []
        named = [p for p in parameters if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY)]
        self._names = {p.name for p in named}
        self._takes_any = _takes_any_keyword(function)
        self._required = {p.name for p in named if p.default is p.empty}

    def __call__(self, messages: Sequence[ChatMessage], options: dict[str, Any]) -> Any:
        keywords = {
            name: value
            for name, value in options.items()
            if name in self._required or (value is not None and (self._takes_any or name in self._names))
        }
        if "stop_sequences" in self._required:
            keywords["stop_sequences"] = []
        return self._function(list(messages), **keywords)


def generate_method(model: Any) -> Callable[..., Any]:
    """What to call for a reply. Raises `TypeError` if `model` is no model."""
    if isinstance(model, type):
        raise TypeError(f"model must be an instance: write {model.__name__}(...), not {model.__name__}.")
    generate: Callable[..., Any] | None = getattr(model, "generate", None)
    if callable(generate) and not _is_inherited_stub(generate):
        return generate
    if callable(model) and not _is_inherited_stub(type(model).__call__):
        function: Callable[..., Any] = model
        return function
    raise TypeError(
        f"{type(model).__name__} is not a model: it has no generate(messages) method. "
        'Pass an object that has one, or a string such as "openai:MODEL_ID".'
    )


def _is_inherited_stub(method: Any) -> bool:
    in_base = getattr(method, "__module__", None) in _BASE_MODULES
    return in_base and getattr(method, "__qualname__", "").startswith("Model.")


def _takes_any_keyword(function: Callable[..., Any]) -> bool:
    try:
        return any(p.kind is p.VAR_KEYWORD for p in inspect.signature(function).parameters.values())
    except (TypeError, ValueError):
        return False


def _streams(model: Any) -> bool:
    """False where a subclass or a patch replaced `generate` alone, since streaming would bypass it."""
    for holder in (model, *type(model).__mro__):
        members = getattr(holder, "__dict__", {})
        if "generate_stream" in members:
            method = model.generate_stream
            return callable(method) and not inspect.isasyncgenfunction(method)
        if "generate" in members:
            return False
    return False


def _text_attribute(model: Any, name: str) -> str | None:
    value = getattr(model, name, None)
    return value if isinstance(value, str) else None


def _with_output(usage: TokenUsage, output_tokens: int, prompt_tokens: int) -> TokenUsage:
    """A stream that was ended early may have told the prompt's size, but not the reply's."""
    return EstimatedUsage(
        usage.input_tokens or prompt_tokens,
        output_tokens,
        cache_read_tokens=usage.cache_read_tokens,
        cache_write_tokens=usage.cache_write_tokens,
    )
