"""Calling a tool to the end: awaited, drained, and within its timeout."""

from __future__ import annotations

import threading
from collections.abc import AsyncGenerator, Generator
from concurrent import futures
from contextlib import aclosing
from itertools import islice
from typing import Any

from hutch._control.cancel import nested_token
from hutch._control.threads import resolve, spawn
from hutch._tools.spec import ToolSpec

_LAZY = (Generator, map, filter, zip, enumerate)
_MAX_ITEMS = 1_000_000


def invoke(spec: ToolSpec, arguments: dict[str, Any]) -> Any:
    def call() -> Any:
        result = spec.invoke(arguments)
        if isinstance(result, AsyncGenerator):
            result = _gathered(result)
        result = resolve(result)
        # A generator's work is the tool's work, so it is done, and recorded, here.
        return _bounded(list(islice(result, _MAX_ITEMS + 1))) if isinstance(result, _LAZY) else result

    if spec.timeout is None:
        return call()
    with nested_token():  # Its end cancels an async tool; a blocking one can only be abandoned.
        # A stop does not end this wait: a blocking tool goes on, and its result must be kept.
        if futures.wait([future := spawn(call)], min(spec.timeout, threading.TIMEOUT_MAX)).done:
            return future.result()
    raise TimeoutError(f"{spec.name} gave no result in {spec.timeout:g} seconds. It may still take effect.")


async def _gathered(items: AsyncGenerator[Any, None]) -> list[Any]:
    gathered = []
    async with aclosing(items):
        async for item in items:
            gathered.append(item)
            _bounded(gathered)
    return gathered


def _bounded(items: list[Any]) -> list[Any]:
    if len(items) > _MAX_ITEMS:
        raise ValueError(f"The tool yields over {_MAX_ITEMS:,} items. Have it return fewer at a time.")
    return items
