"""`await` on a tool.

A tool's call is over when it returns, so its result has to pass wherever a coroutine is expected. A
`TypeError` there would come after the call's effect, and the mended code would have that effect again.
"""

from __future__ import annotations

from collections.abc import Callable
from types import FunctionType, MethodType
from typing import Any

_RUNS = ("run", "run_until_complete")
_TAKES_MANY = ("wait", "as_completed")
ASYNCIO_CALLS = frozenset(
    {*_RUNS, *_TAKES_MANY, "gather", "create_task", "ensure_future", "shield", "wait_for"}
)


def awaitable(value: Any) -> Any:
    return value if _is_awaitable(value) else _finished(value)


def accepting_results(function: Any) -> Any:
    """One of asyncio's `ASYNCIO_CALLS`, made to take results too. Any other function stays as it is."""
    if type(function) not in (FunctionType, MethodType):
        return function
    if not str(function.__module__).startswith("asyncio.") or function.__name__ not in ASYNCIO_CALLS:
        return function
    return lambda *args, **kwargs: _call(function, args, kwargs) if args else function(**kwargs)


def _call(function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    import asyncio

    name, (first, *rest) = function.__name__, args
    if name == "gather":
        if not any(map(_is_awaitable, args)):  # This needs no running loop.
            return _finished(list(args))
        return function(*map(awaitable, args), **kwargs)
    if name in _RUNS and not _is_awaitable(first):
        return first
    if name in _TAKES_MANY:
        tasks = [item if _is_awaitable(item) else asyncio.ensure_future(_finished(item)) for item in first]
        return function(tasks, *rest, **kwargs)
    return function(awaitable(first), *rest, **kwargs)


def _is_awaitable(value: Any) -> bool:
    import inspect

    return inspect.isawaitable(value)


async def _finished(value: Any) -> Any:
    return value
