"""Switching tracing on and off."""

from __future__ import annotations

import os
import threading
from typing import Any

from hutch._tracing.observers import Listener, observers
from hutch._values.extras import require

_CAPTURE_VARIABLE = "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"
_CAPTURING = ("", "true", "1", "span_only", "span_and_event")
_guard = threading.Lock()


class Instrumentation:
    """What `instrument` returns."""

    def __init__(self, tracer_provider: Any, capture_content: bool) -> None:
        self.tracer_provider = tracer_provider
        self._tracer = tracer_provider.get_tracer("hutch")
        self._capture_content = capture_content

    def uninstrument(self) -> None:
        """Trace no more runs. Those under way are traced to their end."""
        with _guard:
            observers[:] = [observer for observer in observers if observer != self._listener]

    def _listener(self) -> Listener:
        from hutch._tracing.spans import RunTracer

        return RunTracer(self._tracer, self._capture_content)


def instrument(tracer_provider: Any = None, *, capture_content: bool | None = None) -> Instrumentation:
    """Trace every run that starts from now on. A second call replaces the first.

    Args:
        tracer_provider: Where spans go. By default the global provider; if none is set, one is made from
            the `OTEL_*` variables and becomes it.
        capture_content: Whether spans hold tasks, prompts, code, arguments, results and error messages.
            By default they do, unless `OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT` is `false`.
    """
    require("opentelemetry.trace", extra="otel", feature="Tracing")
    if tracer_provider is not None and not hasattr(tracer_provider, "get_tracer"):
        raise TypeError(f"tracer_provider must be a TracerProvider, not {type(tracer_provider).__name__}.")
    if capture_content is None:
        capture_content = os.environ.get(_CAPTURE_VARIABLE, "").strip().lower() in _CAPTURING
    elif not isinstance(capture_content, bool):
        raise TypeError(f"capture_content must be True, False or None, not {capture_content!r}.")
    from hutch._tracing.provider import default_provider

    with _guard:
        instrumentation = Instrumentation(tracer_provider or default_provider(), capture_content)
        others = [one for one in observers if not isinstance(getattr(one, "__self__", None), Instrumentation)]
        observers[:] = [*others, instrumentation._listener]
    return instrumentation
