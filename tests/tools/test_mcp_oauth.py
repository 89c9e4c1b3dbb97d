"""Signing in from a configuration file, against the official SDK's authorization server."""

import json
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import parse_qsl, urlsplit

import httpx2
import pytest
from support.needs import need_module
from support.recorded import eventually

from hutch._tools.mcp.config import load_mcp_config
from hutch._tools.mcp.server import McpServerConfig

need_module("mcp")

SECRET = "canary-secret-1234"


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@pytest.fixture(scope="module")
def ports():
    """The server's, and the one at which its known client is registered."""
    ports = free_port(), free_port()
    script = Path(__file__).parent / "fixtures" / "mcp_guarded.py"
    with subprocess.Popen([sys.executable, script, *map(str, ports)]) as server:
        try:
            eventually(lambda: is_listening(ports[0]))
            yield ports
        finally:
            server.kill()


@pytest.fixture(autouse=True)
def opened(monkeypatch, tmp_path):
    """The pages that the browser was sent to. It asks for an icon, then follows the page."""
    pages = []

    def browse(page):
        pages.append(page)
        httpx2.get(query(page)["redirect_uri"].replace("callback", "favicon.ico"), trust_env=False)
        httpx2.get(page, follow_redirects=True, trust_env=False)

    monkeypatch.setattr("webbrowser.open", browse)
    monkeypatch.setattr("platformdirs.user_data_path", lambda *args, **options: tmp_path)
    return pages


def query(page):
    return dict(parse_qsl(urlsplit(page).query))


@pytest.fixture
def connect(ports, tmp_path):
    @contextmanager
    def connected(oauth=True):
        entry = {"url": f"http://127.0.0.1:{ports[0]}/mcp", "oauth": oauth}
        (tmp_path / "mcp.json").write_text(json.dumps({"mcpServers": {"crm": entry}}))
        with load_mcp_config(tmp_path / "mcp.json") as tools:
            yield {tool.name: tool for tool in tools}

    return connected


def test_one_sign_in_lasts_through_expiries_and_later_runs(connect, opened, tmp_path, capsys):
    with connect() as tools:
        tools["expire"]()
        assert tools["scopes"]() == ["read"]
        with pytest.raises(RuntimeError, match=r"bad token \[hidden\]"):
            tools["blurt"]()
        tools["expire"]()
    with connect({}) as tools:
        assert tools["scopes"]() == ["read"]
    (page,) = opened
    assert f"To sign in to MCP server 'crm', open: {page}" in capsys.readouterr().err
    assert not is_listening(urlsplit(query(page)["redirect_uri"]).port)
    (file,) = (tmp_path / "mcp-tokens").iterdir()
    assert (file.stat().st_mode & 0o777, file.parent.stat().st_mode & 0o777) == (0o600, 0o700)


def test_calls_still_run_side_by_side(connect):
    with connect() as tools, ThreadPoolExecutor(2) as pool:
        tools["meet"].timeout = 12  # After 15 seconds the server's ping would free the first call's lock.
        assert set(pool.map(lambda _: tools["meet"](), range(2))) == {0, 1}


def test_lost_tokens_and_a_damaged_file_lead_to_a_new_sign_in(connect, opened, tmp_path):
    with connect():
        (file,) = (tmp_path / "mcp-tokens").iterdir()
    revoked = {**json.loads(file.read_text()), "tokens": {"access_token": "revoked"}}
    for content in (json.dumps(revoked), "{"):
        file.write_text(content)
        with connect() as tools:
            assert tools["scopes"]() == ["read"]
    first, second, third = (query(page)["client_id"] for page in opened)
    assert first == second != third


def test_a_client_that_was_registered_by_hand(connect, ports, monkeypatch, tmp_path):
    monkeypatch.setenv("CRM", SECRET)
    oauth = {
        "clientId": "known",
        "clientSecret": "${CRM}",
        "callbackPort": ports[1],
        "scopes": ["read", "write"],
    }
    taken = socket.create_server(("127.0.0.1", ports[1]))
    with taken, pytest.raises(ConnectionError, match=r"in use.*callbackPort"), connect(oauth):
        pass
    with connect(oauth) as tools:
        assert tools["scopes"]() == ["read", "write"]
    assert SECRET not in next((tmp_path / "mcp-tokens").iterdir()).read_text()


def test_a_refusal_and_an_absent_user_are_named(connect, monkeypatch):
    def refuse(page):
        asked = query(page)
        httpx2.get(f"{asked['redirect_uri']}?error=access_denied&state={asked['state']}", trust_env=False)

    monkeypatch.setattr("webbrowser.open", refuse)
    with pytest.raises(ConnectionError, match="refused: access_denied"), connect():
        pass
    monkeypatch.setattr("webbrowser.open", lambda page: False)
    monkeypatch.setattr("hutch._tools.mcp.oauth.SIGN_IN_SECONDS", 0.1)
    with pytest.raises(ConnectionError, match="nobody signed in"), connect():
        pass


def test_without_the_setting_the_error_names_it(connect, opened):
    with pytest.raises(ConnectionError, match=r"401.*'oauth' to true"), connect(False):
        pass
    assert not opened


@pytest.mark.parametrize(
    ("url", "oauth", "message"),
    [
        ("http://crm.invalid/mcp", True, "needs a 'url' with https"),
        ("http://127.0.0.1/mcp", "yes", "must be true, or an object"),
        ("http://127.0.0.1/mcp", {"clientID": 3, "port": 1}, r"Check \['client_id', 'port'\]"),
        ("http://127.0.0.1/mcp", {"callbackPort": 70_000}, "must be a port"),
        ("http://127.0.0.1/mcp", {"clientSecret": SECRET}, "needs its clientId"),
    ],
)
def test_bad_settings_are_refused_before_connecting(url, oauth, message):
    with pytest.raises(ValueError, match=message):
        McpServerConfig.parse({"url": url, "oauth": oauth})
