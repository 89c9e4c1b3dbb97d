"""The tracer provider of a program that set up none itself."""

from __future__ import annotations

import atexit
import os
import threading
from importlib.metadata import entry_points
from typing import Any

from opentelemetry import trace

from hutch._values.extras import MissingExtraError, require

_EXIT_SECONDS = 3
_OTLP_EXPORTERS = {"http/protobuf": "otlp_proto_http", "grpc": "otlp_proto_grpc"}


def default_provider() -> Any:
    current = trace.get_tracer_provider()
    if not isinstance(current, trace.ProxyTracerProvider):
        return current
    require("opentelemetry.sdk.trace", extra="otel", feature="Tracing")
    from opentelemetry.sdk.resources import Resource
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import BatchSpanProcessor

    names = (os.environ.get("OTEL_TRACES_EXPORTER", "").strip() or "otlp").lower().split(",")
    exporters = [_exporter(name) for name in map(str.strip, names) if name not in ("", "none")]
    resource = Resource.create()
    if str(resource.attributes.get("service.name")).startswith("unknown_service"):
        resource = resource.merge(Resource({"service.name": "hutch"}))
    provider = TracerProvider(resource=resource, shutdown_on_exit=False)
    for exporter in exporters:
        provider.add_span_processor(BatchSpanProcessor(exporter))
    trace.set_tracer_provider(provider)  # So that the spans of tools and libraries are sent too.
    _shut_down_at_exit(provider)
    return provider


def _exporter(name: str) -> Any:
    if name == "otlp":
        variables = ("OTEL_EXPORTER_OTLP_TRACES_PROTOCOL", "OTEL_EXPORTER_OTLP_PROTOCOL")
        protocol = next(filter(None, map(os.environ.get, variables)), "http/protobuf").strip().lower()
        if protocol not in _OTLP_EXPORTERS:
            raise ValueError(f"The OTLP protocol must be http/protobuf or grpc, not {protocol!r}.")
        name = _OTLP_EXPORTERS[protocol]
    for entry in entry_points(group="opentelemetry_traces_exporter", name=name):
        return entry.load()()
    raise MissingExtraError(
        f"No trace exporter called {name!r} is installed. Check OTEL_TRACES_EXPORTER, or run: "
        f"pip install opentelemetry-exporter-{name.replace('_', '-')}"
    )


def _shut_down_at_exit(provider: Any) -> None:
    """Send what is left, but let no dead collector hold the process for the exporter's many retries."""
    exiting = threading.Event()
    threads: list[threading.Thread] = []

    def shut_down() -> None:
        exiting.wait()
        provider.shutdown()

    def start() -> None:  # In advance, since no thread can start once Python is exiting.
        threads[:] = [threading.Thread(target=shut_down, name="hutch-traces", daemon=True)]
        threads[0].start()

    def finish() -> None:
        exiting.set()
        threads[0].join(_EXIT_SECONDS)

    start()
    atexit.register(finish)
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=start)
