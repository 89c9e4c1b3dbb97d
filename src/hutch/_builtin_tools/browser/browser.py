"""A browser for agents: the blocking front that tools call from any thread."""

from __future__ import annotations

import atexit
import os
import shutil
import threading
import weakref
from collections.abc import Mapping
from concurrent.futures import Future
from contextlib import suppress
from typing import TYPE_CHECKING, Any, Self

from hutch._builtin_tools.browser.snapshot import drop_views, show_view
from hutch._builtin_tools.browser.tools import TOOLS
from hutch._builtin_tools.checks import check_count, check_positive
from hutch._builtin_tools.web.addresses import AddressRule, AllowPrivate
from hutch._control.cancel import current_token
from hutch._control.threads import schedule, shared_loop, wait
from hutch._memory.state import current_memory
from hutch._tools.tool import Tool
from hutch._values.extras import require

if TYPE_CHECKING:
    import asyncio

    from hutch._builtin_tools.browser.driver import BrowserDriver
    from hutch._memory.memory import AgentMemory
    from hutch._types.steps import ActionStep

_CLOSE_SECONDS = 30


class Browser:
    """Chromium as tools. After each step the agent sees a screenshot and an accessibility snapshot.

    Chromium starts at the first `go_to`. Each conversation has its own tabs and cookies.

    Args:
        allow_private: True, or a list of addresses and networks, to allow those that are not public.
        headless: False shows the window.
        executable_path: The Chromium to run. By default Playwright's own, or else the system's.
        screenshots: False shows only the snapshot, for a model that reads no images.
        max_snapshot_length: Characters of the snapshot that the model is shown.
        timeout_seconds: How long to wait for a page to load, or for an element to be usable.
        context_options: Options of Playwright's `new_context`, such as `viewport` or `storage_state`.
        chromium_sandbox: Whether Chromium confines its pages. By default it does where it can.

    Attributes:
        tools: What to give an agent.
    """

    def __init__(
        self,
        allow_private: AllowPrivate = False,
        headless: bool = True,
        executable_path: str | os.PathLike[str] | None = None,
        *,
        screenshots: bool = True,
        max_snapshot_length: int = 8_000,
        timeout_seconds: float = 15,
        context_options: Mapping[str, Any] | None = None,
        chromium_sandbox: bool | None = None,
    ) -> None:
        check_count("max_snapshot_length", max_snapshot_length)
        check_positive("timeout_seconds", timeout_seconds)
        rule = AddressRule(allow_private)
        require("playwright.async_api", extra="browser", feature="Browser")
        require("PIL", extra="browser", feature="Browser")
        from hutch._builtin_tools.browser.chromium import Chromium
        from hutch._builtin_tools.browser.driver import BrowserDriver
        from hutch._builtin_tools.browser.session import BrowserSession

        options = _checked_context_options(context_options or {})
        chromium = Chromium(headless, _checked_program(executable_path), chromium_sandbox)
        self._driver = BrowserDriver(
            chromium, lambda: BrowserSession(chromium, rule, options, timeout_seconds)
        )
        self._settings: dict[str, Any] = {
            "allow_private": allow_private,
            "headless": headless,
            "executable_path": executable_path,
            "screenshots": screenshots,
            "max_snapshot_length": max_snapshot_length,
            "timeout_seconds": timeout_seconds,
            "context_options": options,
            "chromium_sandbox": chromium_sandbox,
        }
        self._screenshots = screenshots
        self._length = max_snapshot_length
        self._conversations = _SessionKeys(self._driver)
        weakref.finalize(self, self._conversations.close).atexit = False
        self.tools: list[Tool] = [tool_class(self) for tool_class in TOOLS]

    def close(self) -> None:
        """End Chromium. A later `go_to` starts it again."""
        if closing := self._conversations.close():
            closing.result(_CLOSE_SECONDS)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.close()

    def _act(self, name: str, *args: Any) -> str:
        current_token().check()
        key = self._conversations.key_for(current_memory())
        return wait(schedule(self._driver.act(key, name, *args), shared_loop()))

    def _observe_step(self, step: ActionStep, memory: AgentMemory) -> None:
        drop_views(earlier for earlier in memory.steps if earlier is not step)
        current_token().check()
        looking = self._driver.look(self._conversations.key_for(memory), self._length, self._screenshots)
        if view := wait(schedule(looking, shared_loop())):
            show_view(step, *view)

    def _release_memory(self, memory: AgentMemory) -> None:
        self._conversations.release(memory)


class _SessionKeys:
    """Gives each memory a key to its session, and ends the session when the memory is released or gone."""

    def __init__(self, driver: BrowserDriver) -> None:
        self._driver = driver
        self._loop: asyncio.AbstractEventLoop | None = None
        self._process: int | None = None
        self._keys: weakref.WeakKeyDictionary[AgentMemory, object] = weakref.WeakKeyDictionary()
        self._lock = threading.Lock()

    def key_for(self, memory: AgentMemory | None) -> object:
        with self._lock:
            if self._loop is None:
                self._loop, self._process = shared_loop(), os.getpid()
                _in_use.add(self)
            if self._process != os.getpid():
                raise RuntimeError("This Browser was in use before the process forked. Make a new one.")
            if memory is None:
                return None
            if memory not in self._keys:
                self._keys[memory] = object()
                weakref.finalize(memory, self._end, self._keys[memory]).atexit = False
            return self._keys[memory]

    def release(self, memory: AgentMemory) -> None:
        if key := self._keys.pop(memory, None):
            self._end(key)

    def close(self) -> Future[None] | None:
        if self._loop is None or self._process != os.getpid():
            return None
        return schedule(self._driver.close(), self._loop)

    def _end(self, key: object) -> None:
        if self._loop:  # No waiting: the collector may call from any thread.
            schedule(self._driver.release(key), self._loop)


_in_use: weakref.WeakSet[_SessionKeys] = weakref.WeakSet()


@atexit.register
def _close_all() -> None:
    for closing in filter(None, [conversations.close() for conversations in _in_use]):
        with suppress(Exception):
            closing.result(_CLOSE_SECONDS)


def _checked_program(path: str | os.PathLike[str] | None) -> str | None:
    if path is None:
        return None
    if found := shutil.which(os.path.expanduser(path)):
        return found
    raise FileNotFoundError(f"executable_path must name a Chromium program, but {os.fspath(path)} is none.")


def _checked_context_options(options: Mapping[str, Any]) -> dict[str, Any]:
    import inspect

    from playwright.async_api import Browser as PlaywrightBrowser

    if {"proxy", "client_certificates"} & options.keys():  # Playwright serves certificates by a proxy.
        raise ValueError(
            "context_options cannot hold proxy or client_certificates, which would take pages around the "
            "address rule. For a proxy, set HTTPS_PROXY."
        )
    if unknown := options.keys() - inspect.signature(PlaywrightBrowser.new_context).parameters.keys():
        raise TypeError(f"context_options holds what Playwright's new_context lacks: {sorted(unknown)}.")
    return dict(options)
