"""The browser's tools, as the model reads them. `actions.py` has a function of the same name for each."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Literal, Protocol

from hutch._tools.saving.source import Unsavable
from hutch._tools.tool import Tool

if TYPE_CHECKING:
    from hutch._memory.memory import AgentMemory
    from hutch._tools.saving.module_writer import ModuleWriter
    from hutch._types.steps import ActionStep


def _input(kind: str | list[str], description: str, **more: Any) -> dict[str, Any]:
    return {"type": kind, "description": description, **more}


_TARGET = _input("string", "Its ref in the latest snapshot, such as 'e12'; its text or label; or 'css=...'.")


class _Owner(Protocol):
    """What a tool uses of its `Browser`."""

    _settings: dict[str, Any]

    def _act(self, name: str, *args: Any) -> str: ...
    def _observe_step(self, step: ActionStep, memory: AgentMemory) -> None: ...
    def _release_memory(self, memory: AgentMemory) -> None: ...


class BrowserTool(Tool):
    output_type = "string"

    def __init__(self, browser: _Owner) -> None:
        self._browser = browser
        # The same functions for all of a browser's tools, so that an agent calls each once.
        self.observe_step = browser._observe_step
        self.release_memory = browser._release_memory
        super().__init__()

    def _source_in(self, script: ModuleWriter) -> str:
        """For saving: the source of a dict of this browser's tools by name."""
        settings = self._browser._settings
        if isinstance(settings["context_options"].get("storage_state"), Mapping):
            raise Unsavable("its browser's storage_state holds cookies. Give it as the path of a file.")
        return f"{{one.name: one for one in {script.shared(self._browser, 'browser', settings)}.tools}}"

    def _act(self, *args: Any) -> str:
        return self._browser._act(self.name, *args)


class GoTo(BrowserTool):
    name = "go_to"
    description = (
        "Opens a URL in the browser. After each step you are shown the page, with a ref for each element."
    )
    inputs = {"url": _input("string", "The address of the page.")}
    idempotent = True

    def forward(self, url: str) -> str:
        return self._act(url)


class GoBack(BrowserTool):
    name = "go_back"
    description = "Goes back to the browser's previous page."
    inputs = {}

    def forward(self) -> str:
        return self._act()


class Click(BrowserTool):
    name = "click"
    description = "Clicks an element of the page, such as a link, a button or a checkbox."
    inputs = {
        "target": _TARGET,
        "accept_dialog": _input("boolean", "Whether to agree if the page asks to confirm.", nullable=True),
    }

    def forward(self, target: str, accept_dialog: bool = False) -> str:
        return self._act(target, bool(accept_dialog))


class TypeText(BrowserTool):
    name = "type_text"
    description = "Types into a field of the page, in place of what it holds."
    inputs = {
        "target": _TARGET,
        "text": _input("string", "What to type."),
        "submit": _input("boolean", "Whether to press Enter afterwards.", nullable=True),
    }

    def forward(self, target: str, text: str, submit: bool = False) -> str:
        return self._act(target, text, bool(submit))


class SelectOption(BrowserTool):
    name = "select_option"
    description = "Chooses from a drop-down list of the page."
    inputs = {
        "target": _TARGET,
        "option": _input(["string", "array"], "The option's text, or several.", items={"type": "string"}),
    }

    def forward(self, target: str, option: str | list[str]) -> str:
        return self._act(target, option)


class PressKey(BrowserTool):
    name = "press_key"
    description = "Presses a key in the page."
    inputs = {"key": _input("string", "Such as 'Enter', 'Escape', 'ArrowDown' or 'Shift+Tab'.")}

    def forward(self, key: str) -> str:
        return self._act(key)


class Scroll(BrowserTool):
    name = "scroll"
    description = "Scrolls the page."
    inputs = {
        "direction": _input("string", "Which way.", enum=["down", "up"], nullable=True),
        "screens": _input("number", "How far, in heights of the screen.", nullable=True),
    }

    def forward(self, direction: Literal["down", "up"] | None = "down", screens: float | None = 1) -> str:
        return self._act(direction or "down", 1 if screens is None else screens)


class FindText(BrowserTool):
    name = "find_text"
    description = "Finds text in the page, scrolls to it, and returns the words around it."
    inputs = {
        "text": _input("string", "What to find, in any letter case."),
        "nth_result": _input("integer", "Which match to go to, counting from 1.", nullable=True),
    }
    idempotent = True

    def forward(self, text: str, nth_result: int | None = 1) -> str:
        return self._act(text, 1 if nth_result is None else nth_result)


class ReadPage(BrowserTool):
    name = "read_page"
    description = "Returns the text of the browser's page."
    inputs = {"page": _input("integer", "Which part of a long text, counting from 1.", nullable=True)}
    idempotent = True

    def forward(self, page: int | None = 1) -> str:
        return self._act(1 if page is None else page)


class ClosePopups(BrowserTool):
    name = "close_popups"
    description = "Closes pop-up windows, dialogs and cookie banners, without agreeing to anything."
    inputs = {}

    def forward(self) -> str:
        return self._act()


TOOLS = (GoTo, GoBack, Click, TypeText, SelectOption, PressKey, Scroll, FindText, ReadPage, ClosePopups)
