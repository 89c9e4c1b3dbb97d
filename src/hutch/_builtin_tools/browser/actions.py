"""What the browser's tools do. `tools.py` declares them to the model."""

from __future__ import annotations

import re
from contextlib import suppress
from typing import Literal

from playwright.async_api import Error, Locator, Page

from hutch._builtin_tools.browser import targets
from hutch._builtin_tools.browser.chromium import BrowserError
from hutch._builtin_tools.browser.session import BrowserSession
from hutch._builtin_tools.checks import check_choice, check_count, check_positive, check_text
from hutch._builtin_tools.web.urls import web_url
from hutch._builtin_tools.web.visit import page_of
from hutch._values.text import cut_middle

_PAGE_LENGTH = 20_000
_MAX_POPUPS = 5
_POPUP_MILLISECONDS = 3_000
_POPUPS = (
    "dialog[open], [popover]:popover-open, [role=dialog], [role=alertdialog], [aria-modal=true], "
    + ", ".join(
        f":is(div, section, aside)[{attribute}*={word} i]"
        for attribute in ("class", "id")
        for word in ("modal", "popup", "overlay", "cookie", "consent")
    )
)
# Never "Accept" or "OK": closing a pop-up must not agree to anything.
_CLOSES = re.compile(
    r"^\s*([x\u00d7\u2715\u2716]|(close|dismiss)( (this|the))?( (dialog|modal|pop-?up|banner|window|ad))?"
    r"|no,? thank(s| you)|not now|maybe later|(reject|decline)( all)?( cookies)?|(only )?necessary( only)?"
    r")[\s.!]*$",
    re.IGNORECASE,
)
_FLOATS = """element => {
    for (let e = element; e; e = e.parentElement)
        if (e.matches('dialog, [role$=dialog]')
            || /fixed|sticky/.test(getComputedStyle(e).position)) return true;
    return false;
}"""
_SCROLL = """screens => {
    const scrolls = e => e.scrollHeight > e.clientHeight + 1
        && /auto|scroll/.test(getComputedStyle(e).overflowY);
    const root = document.scrollingElement ?? document.documentElement;
    const panes = [];
    for (let e = document.elementFromPoint(innerWidth / 2, innerHeight / 2); e; e = e.parentElement)
        if (scrolls(e)) panes.push(e);
    for (const pane of [...panes, root]) {
        const before = pane.scrollTop;
        pane.scrollBy({top: screens * 0.9 * Math.min(pane.clientHeight, innerHeight), behavior: 'instant'});
        if (pane.scrollTop !== before) return 100 * pane.scrollTop / (pane.scrollHeight - pane.clientHeight);
    }
    return null;
}"""


async def go_to(session: BrowserSession, url: str) -> str:
    address = str(web_url(url))
    if not session.has_page:
        await session.open_tab()
    async with session.acting():
        await session.page.goto(address, wait_until="domcontentloaded")
    return await _report(session)


async def go_back(session: BrowserSession) -> str:
    page = session.page
    history = await session.devtools.send("Page.getNavigationHistory")
    if any(entry["url"] != "about:blank" for entry in history["entries"][: history["currentIndex"]]):
        async with session.acting():
            await page.go_back(wait_until="domcontentloaded")
    elif len(session.tabs) > 1:
        await page.close()
    else:
        raise BrowserError("There is no earlier page.")
    return await _report(session)


async def click(session: BrowserSession, target: str, accept_dialog: bool = False) -> str:
    element = await targets.locate(session.page, target, targets.controls, targets.texts)
    async with session.acting(opens_tabs=True, accept_dialog=accept_dialog):
        await element.click()
    return await _report(session)


async def type_text(session: BrowserSession, target: str, text: str, submit: bool = False) -> str:
    element = await targets.locate(session.page, target, targets.fields)
    async with session.acting(opens_tabs=submit):
        await element.fill(text)
        if submit:
            await element.press("Enter")
    return await _report(session)


async def select_option(session: BrowserSession, target: str, option: str | list[str]) -> str:
    element = await targets.locate(session.page, target, targets.fields)
    offered = await element.evaluate("e => e.options && [...e.options].map(o => [o.label, o.value])")
    if offered is None:
        raise BrowserError(f"{target!r} is not a plain list. Click it, and then click the option.")
    positions = [_position(wanted, offered) for wanted in ([option] if isinstance(option, str) else option)]
    if len(positions) > 1 and await element.get_attribute("multiple") is None:
        raise BrowserError(f"{target!r} takes only one option.")
    async with session.acting():
        await element.select_option(index=positions)
    return await _report(session)


def _position(wanted: str, offered: list[list[str]]) -> int:
    labels, values = [label for label, _ in offered], [value for _, value in offered]
    folded = [label.casefold() for label in labels]
    for names, name in ((labels, wanted), (values, wanted), (folded, wanted.strip().casefold())):
        if name in names:
            return names.index(name)
    raise BrowserError(f"There is no option {wanted!r}. Choose from: {cut_middle(repr(labels), 2_000)}")


async def press_key(session: BrowserSession, key: str) -> str:
    async with session.acting(opens_tabs=True):
        await session.page.keyboard.press(key)
    return await _report(session)


async def scroll(
    session: BrowserSession, direction: Literal["down", "up"] = "down", screens: float = 1
) -> str:
    check_choice("direction", direction, ("down", "up"))
    check_positive("screens", screens)
    async with session.acting():
        percent = await session.page.evaluate(_SCROLL, screens if direction == "down" else -screens)
    if percent is None:
        return f"Already at the {'bottom' if direction == 'down' else 'top'}."
    return f"Scrolled to {percent:.0f}% of the way down."


async def find_text(session: BrowserSession, text: str, nth_result: int = 1) -> str:
    check_text("text", text)
    check_count("nth_result", nth_result)
    found = await targets.visible([frame.get_by_text(text) for frame in targets.frames_of(session.page)])
    if not found:
        return f"No match for {text!r} on this page."
    if nth_result > len(found):
        raise BrowserError(f"There is no match {nth_result} for {text!r}: the page has {len(found)}.")
    match = found[nth_result - 1]
    await match.evaluate("e => e.scrollIntoView({block: 'center', behavior: 'instant'})")
    around = " ".join((await match.evaluate("e => e.innerText || e.value || e.textContent")).split())
    start = max(0, around.lower().find(" ".join(text.lower().split())) - 200)
    return f"Match {nth_result} of {len(found)}: {around[start : start + 400 + len(text)]}"


async def read_page(session: BrowserSession, page: int = 1) -> str:
    check_count("page", page)
    texts = []
    for frame in targets.frames_of(session.page):
        with suppress(Error):
            texts.append(await frame.evaluate("document.documentElement.innerText ?? ''"))
    return page_of("\n\n".join(filter(None, texts)), page, _PAGE_LENGTH)


async def close_popups(session: BrowserSession) -> str:
    page, windows = session.page, session.popups
    for window in windows:
        await window.close()
    closed = len(windows)
    async with session.acting():
        for _ in range(_MAX_POPUPS):
            if not (await _click_a_close_button(page) or await _escape_a_dialog(page)):
                break
            closed += 1
    advice = " One is still open: click one of its buttons." if await _open_dialogs(page) else ""
    return f"Closed {closed} pop-up{'' if closed == 1 else 's'}.{advice}"


async def _click_a_close_button(page: Page) -> bool:
    popups = page.locator(_POPUPS)
    buttons = popups.get_by_role("button", name=_CLOSES).or_(popups.get_by_text(_CLOSES))
    for button in reversed(await targets.visible([buttons])):  # The last is most likely on top.
        with suppress(Error):
            # A "Decline" in the page's own content may be about something else altogether.
            if await button.evaluate(_FLOATS, timeout=_POPUP_MILLISECONDS):
                handle = await button.element_handle(timeout=_POPUP_MILLISECONDS)
                await handle.click(timeout=_POPUP_MILLISECONDS)
                await handle.wait_for_element_state("hidden", timeout=_POPUP_MILLISECONDS)
                return True
    return False


async def _escape_a_dialog(page: Page) -> bool:
    before = len(await _open_dialogs(page))
    await page.keyboard.press("Escape")
    return len(await _open_dialogs(page)) < before


async def _open_dialogs(page: Page) -> list[Locator]:
    return await targets.visible([page.get_by_role("dialog").or_(page.get_by_role("alertdialog"))])


async def _report(session: BrowserSession) -> str:
    if not session.has_page:
        return "The page closed itself."
    return "\n".join([await whereabouts(session.page), *session.take_notes()])


async def whereabouts(page: Page) -> str:
    return f"Now at {cut_middle(page.url, 500)} ({cut_middle(await page.title(), 200)!r})."
