"""The browser's tools in real Chromium."""

import gc
import re
import socket
from contextlib import contextmanager
from types import SimpleNamespace

import pytest
from support.browser_site import open_shop
from support.chromium import chromium_path
from support.web_stand_ins import assert_cancellable, eventually, tunnel

from hutch._builtin_tools.browser import browser as browser_module
from hutch._builtin_tools.browser.browser import Browser
from hutch._control.threads import schedule, shared_loop
from hutch._memory.memory import AgentMemory
from hutch._types.steps import ActionStep


@pytest.fixture
def shop(site):
    return open_shop(site)


def conversation(browser, monkeypatch):
    """The tools as attributes, and `look()` for what the model would be shown after a step."""
    memory = AgentMemory("")
    monkeypatch.setattr(browser_module, "current_memory", lambda: memory)

    def look():
        memory.steps.append(step := ActionStep(len(memory.steps) + 1))
        browser.tools[0].observe_step(step, memory)
        return step.observations

    return SimpleNamespace(**{tool.name: tool for tool in browser.tools}, look=look, memory=memory)


@pytest.fixture
def web(browser, monkeypatch):
    web = conversation(browser, monkeypatch)
    yield web
    web.go_to.release_memory(web.memory)


def refs(view, role_and_name):
    return re.findall(rf"{role_and_name}.*?\[ref=(\w+)\]", view)


def test_filling_in_a_form(web, shop):
    assert web.look() is None
    with pytest.raises(RuntimeError, match="Call go_to"):
        web.click("Order form")
    assert web.go_to(shop.url) == f"Now at {shop.url}/ ('Burrow Supplies')."
    web.click("order")
    web.type_text("Name", "Hazel <b>")
    web.type_text("Any note", "né")
    web.press_key("!")
    with pytest.raises(RuntimeError, match=r"Choose from: \['Hay', 'Clover'\]"):
        web.select_option("Feed", "Oats")
    web.select_option("Feed", "clover")
    web.click("Gift wrap")
    assert "('Thanks')" in web.click("css=form button")
    assert web.read_page() == "Received name=Hazel <b> note=né! feed=c gift=on"
    assert "('Order')" in web.go_back()
    assert "('Thanks')" in web.type_text("Name", "Fiver", submit=True)


def test_targets(web, shop):
    web.go_to(shop.url)
    with pytest.raises(RuntimeError, match="2 elements match 'Add'"):
        web.click("Add")
    second = refs(web.look(), 'button "Add"')[1]
    web.click(second)
    web.click("Stock")
    assert re.search(r"12 bales left\s+Add second added", web.read_page())
    assert "('Catalogue')" in web.click("Catalogue")
    for gone in (second, "Checkout"):
        with pytest.raises(RuntimeError, match="Nothing on the page matches"):
            web.click(gone)


def test_frames(web, shop):
    web.go_to(f"{shop.url}/framed")
    web.type_text(refs(web.look(), 'textbox "Name"')[0], "Bigwig")
    web.click("Send order")
    assert web.find_text("received") == "Match 1 of 1: Received name=Bigwig feed=h"


def test_a_page_is_shown_before_its_fonts_and_frames_load(web, shop):
    shop.hang("/slow")
    style = "<style>@font-face {font-family: slow; src: url(/slow)} p {font-family: slow}</style>"
    web.go_to(shop.add("/partial", f'{style}<p>Ready</p><iframe src="/slow"></iframe>'))
    assert "Ready" in web.look()
    assert web.memory.steps[-1].observations_images[0].size == (800, 600)
    assert web.read_page() == "Ready"


def test_the_view_follows_scrolling_and_finding(web, shop):
    web.go_to(f"{shop.url}/catalogue")
    view = web.look()
    assert "Item 1 costs" in view and "Item 200 " not in view and "scroll down" in view
    assert len(view) < 2300
    assert 'button "Basket"' in view  # Last in the document, but on the screen.
    assert web.scroll("up") == "Already at the top."
    assert web.find_text("ITEM 200") == "Match 1 of 1: Item 200 costs 600 coins"
    view = web.look()
    assert "Item 200 costs" in view and "Item 1 costs" not in view and "scroll up" in view
    assert web.find_text("Item 29", nth_result=2).startswith("Match 2 of 11: Item 290")
    assert web.find_text("carrots").startswith("No match")
    assert "100%" in web.scroll(screens=50)
    assert web.scroll() == "Already at the bottom."


def test_new_tabs_and_questions(web, shop):
    web.go_to(shop.url)
    assert "new tab" in web.click("Help")
    assert web.read_page() == "We deliver on Tuesdays."
    assert "('Burrow Supplies')" in web.go_back()
    with pytest.raises(RuntimeError, match="no earlier page"):
        web.go_back()
    assert "'Empty the basket?' Declined" in web.click("Empty")
    web.click("Kept", accept_dialog=True)
    assert "Emptied" in web.read_page()


def test_closing_popups_agrees_to_nothing(web, shop):
    web.go_to(f"{shop.url}/popups")
    eventually(lambda: "behind this page: 1" in web.look())
    assert web.close_popups() == "Closed 3 pop-ups."
    assert web.read_page().startswith("log: rejected\n")
    assert "('Help')" in web.click("Help")


def test_pages_that_do_not_load(web, shop):
    assert "answered 404" in web.go_to(f"{shop.url}/missing")
    with pytest.raises(RuntimeError, match="could not be looked up"):
        web.go_to("http://unknown.test/")
    with pytest.raises(RuntimeError, match=r"(?i)download"):
        web.go_to(shop.add("/file", b"PK", "application/zip"))
    assert "('Help')" in web.go_to(f"{shop.url}/help")


def test_cancelling_ends_the_wait_and_the_browser_goes_on(web, shop):
    url = shop.hang("/slow")
    assert_cancellable(lambda: web.go_to(url), lambda: any(seen.path == "/slow" for seen in shop.seen))
    assert "('Help')" in web.go_to(f"{shop.url}/help")


def test_a_forgotten_conversation_loses_its_context(browser, shop):
    with pytest.MonkeyPatch.context() as patch:
        conversation(browser, patch).go_to(shop.url)
    chromium = browser._driver._chromium._browser
    context = chromium.contexts[-1]
    gc.collect()
    eventually(lambda: context not in chromium.contexts)


def test_the_rule_covers_navigation(web, shop, inner, fence):
    fence.names["inner.test"] = [inner.host]
    for url in (inner.url, f"http://inner.test:{inner.port}", shop.redirect("/away", inner.url)):
        with pytest.raises(PermissionError, match="allow_private=True"):
            web.go_to(url)
    web.go_to(shop.add("/link", f'<a href="http://0x7f000002:{inner.port}/">Inside</a>'))
    with pytest.raises(PermissionError):
        web.click("Inside")
    assert inner.connections == 0


def test_files_are_refused(web, shop, tmp_path):
    (tmp_path / "note.txt").write_text("private words")
    uri = (tmp_path / "note.txt").as_uri()
    for url in (uri, f"view-source:{uri}", "chrome://version", "javascript:void(0)"):
        with pytest.raises(PermissionError, match="Only http and https"):
            web.go_to(url)
    with pytest.raises(RuntimeError, match="did not load"):
        web.go_to(shop.redirect("/away", uri))
    web.go_to(shop.add("/link", f'<a href="{uri}">Note</a><iframe src="{uri}"></iframe>'))
    web.click("Note")
    assert web.read_page() == "Note"
    assert "iframe" in (view := web.look()) and "private words" not in view


EVERY_KIND_OF_REQUEST = """<body><script>
const at = path => `http://HOST/${path}`;
const loaded = (tag, path) => new Promise(done => document.body.append(
    Object.assign(document.createElement(tag), {src: at(path), onload: done, onerror: done})));
const worker = `fetch('${at('worker')}').finally(() => postMessage(1))`;
Promise.allSettled([
    loaded('img', 'img'), loaded('script', 'script'), loaded('iframe', 'iframe'),
    fetch(at('fetch')), fetch('/bounce'),
    new Promise(done => new WebSocket('ws://HOST/socket').onclose = done),
    new Promise(done => new Worker(URL.createObjectURL(new Blob([worker]))).onmessage = done),
]).then(() => document.body.append('finished'));
</script>"""


@pytest.mark.parametrize("allowed", [True, False])
def test_the_rule_covers_every_request_of_a_page(web, shop, inner, allowed):
    target = shop if allowed else inner
    shop.redirect("/bounce", f"{target.url}/redirected")
    web.go_to(shop.add("/busy", EVERY_KIND_OF_REQUEST.replace("HOST", f"{target.host}:{target.port}")))
    eventually(lambda: "finished" in web.read_page())
    kinds = {"/img", "/script", "/iframe", "/fetch", "/redirected", "/socket", "/worker"}
    assert kinds & {seen.path for seen in target.seen} == (kinds if allowed else set())
    assert inner.connections == 0


def test_webrtc_sends_nothing_around_the_rule(web, shop, inner):
    with socket.socket(type=socket.SOCK_DGRAM) as listener:
        listener.bind((inner.host, 0))
        listener.settimeout(1.5)
        page = """<body><script>
            const call = new RTCPeerConnection({iceServers: [{urls: 'stun:%s:%d'}]});
            call.createDataChannel('x');
            call.setLocalDescription().then(() => document.body.append('calling'));</script>"""
        web.go_to(shop.add("/call", page % listener.getsockname()))
        eventually(lambda: "calling" in web.read_page())
        with pytest.raises(TimeoutError):
            listener.recv(100)


def test_a_proxy_is_asked_for_the_checked_address(web, shop, inner, fence, monkeypatch):
    fence.names |= {"shop.test": [shop.host], "inner.test": [inner.host]}
    inner.routes["CONNECT"] = tunnel
    monkeypatch.setenv("HTTPS_PROXY", f"http://me:pw@{inner.host}:{inner.port}")
    with pytest.raises(PermissionError):
        web.go_to(f"http://inner.test:{inner.port}/")
    assert "('Help')" in web.go_to(f"http://shop.test:{shop.port}/help")
    assert {seen.target for seen in inner.seen} == {f"{shop.host}:{shop.port}"}
    assert inner.seen[0].headers["Proxy-Authorization"] == "Basic bWU6cHc="


def test_defaults_refuse_loopback(shop, lean_chromium):
    with Browser(executable_path=lean_chromium) as browser:
        for host in ("127.0.0.1", "localhost", "[::ffff:127.0.0.1]"):
            with pytest.raises(PermissionError):
                browser.tools[0](f"http://{host}:{shop.port}/")
    assert shop.connections == 0


@contextmanager
def waiting_only(seconds, browser, web):
    """Shortens the waits that are meant to run out, and no others, which a busy machine may need."""
    session = browser._driver._sessions[browser._conversations.key_for(web.memory)]

    async def limit(seconds):
        session.timeout_seconds = seconds
        session._context.set_default_timeout(seconds * 1000)

    usual = session.timeout_seconds
    schedule(limit(seconds), shared_loop()).result(30)
    yield
    schedule(limit(usual), shared_loop()).result(30)


def test_a_frozen_page_and_a_silent_server_are_left_behind(browser, web, shop):
    web.go_to(shop.add("/freeze", '<body onkeydown="for (;;);">Freeze'))
    with waiting_only(0.7, browser, web), pytest.raises(RuntimeError, match="stopped responding"):
        web.press_key("a")
    assert "('Help')" in web.go_to(f"{shop.url}/help")
    with waiting_only(2, browser, web), pytest.raises(RuntimeError, match="Timeout"):
        web.go_to(shop.hang("/slow"))
    assert "We deliver" in web.look()


def test_bad_settings():
    chromium_path()
    with pytest.raises(FileNotFoundError, match="executable_path"):
        Browser(executable_path="no/such/chromium")
    with pytest.raises(ValueError, match="address rule"):
        Browser(context_options={"proxy": {"server": "direct://"}})
    with pytest.raises(TypeError, match="viewpoint"):
        Browser(context_options={"viewpoint": None})
