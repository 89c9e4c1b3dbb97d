"""The MCP client, against the reference servers and one made with the official SDK."""

import asyncio
import json
import os
import socket
import subprocess
import sys
import threading
import time
from argparse import Namespace
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import psutil
import pytest
from support.needs import need_module, need_program

from hutch._cli.exit_status import UsageError
from hutch._cli.tools import load_tools
from hutch._control.cancel import Cancelled, CancelToken, using_token
from hutch._control.threads import resolve
from hutch._tools.collection import ToolCollection
from hutch._tools.mcp.client import MCPClient
from hutch._tools.mcp.config import load_mcp_config
from hutch._tools.signatures import describe_tools
from hutch._tools.spec import ToolArgumentError, ToolSpec

mcp = need_module("mcp")
Image = need_module("PIL.Image")

KEY = "canary-key-1234"
AWKWARD = {
    "command": sys.executable,
    "args": [str(Path(__file__).parent / "fixtures" / "mcp_server.py")],
    "env": {"SERVICE_TOKEN": KEY},
}

# The reference server listens on every address, so it is made to take loopback.
ON_LOOPBACK = """
const { Server } = require("net"), listen = Server.prototype.listen;
Server.prototype.listen = function (port, ...rest) {
  return listen.call(this, Number(port), "127.0.0.1", ...rest);
};
"""


def by_name(tools):
    return {tool.name: tool for tool in tools}


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@contextmanager
def everything_on(port, mode, folder):
    (folder / "loopback.cjs").write_text(ON_LOOPBACK)
    env = {"PATH": os.environ["PATH"], "PORT": str(port), "NODE_OPTIONS": f"-r {folder / 'loopback.cjs'}"}
    command = [need_program("mcp-server-everything"), mode]
    with subprocess.Popen(command, env=env, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        try:
            wait_until(lambda: is_listening(port))
            yield process
        finally:
            process.kill()


@pytest.fixture(scope="module")
def awkward():
    with MCPClient(AWKWARD) as tools:
        yield by_name(tools)


@pytest.fixture(scope="module")
def everything():
    with MCPClient(mcp.StdioServerParameters(command=need_program("mcp-server-everything"))) as tools:
        yield by_name(tools)


def test_names_become_distinct_identifiers(awkward):
    assert isinstance(awkward["get_pid"](), int)
    assert awkward["get_pid_2"]() == "hyphenated"
    assert {"import_", "final_answer_2", "list_2"} <= awkward.keys()


def test_signatures_are_honest(awkward):
    spec = ToolSpec(awkward["import_"])
    assert spec.signature.startswith(
        "import_(value: int | str, unit: Literal['c', 'f'] = 'c', note: str | None = None, extra: "
    )
    assert spec.signature.endswith(") -> list[str]")
    assert spec.invoke(spec.bind([1], {"note": None})) == ["1", "'c'", "None", "None"]
    with pytest.raises(ToolArgumentError, match="unit should be 'c' or 'f'"):
        spec.bind([1, "k"], {})


def test_a_recursive_reference_is_shown_and_checked(awkward):
    grow = awkward["final_answer_2"]
    assert "children: list[Node]" in grow.to_code_prompt()
    assert grow({"label": "leaf"}) == {"label": "root", "children": [{"label": "leaf", "children": []}]}
    with pytest.raises(ToolArgumentError, match=r"tree\['children'\]\[0\]"):
        grow({"label": "a", "children": [{}]})


def test_a_tools_error_is_raised_without_the_key(awkward):
    with pytest.raises(RuntimeError, match=r"no access with \[hidden\]"):
        awkward["refuse"]()


def test_a_server_that_dies_in_a_call_is_restarted(awkward):
    before = awkward["get_pid"]()
    with pytest.raises(ConnectionError, match=r"(?s)lost during the call.*out of fuel"):
        awkward["die"]()
    assert awkward["get_pid"]() != before


def test_a_frozen_server_times_out_and_is_replaced(awkward):
    before = awkward["get_pid"]()
    awkward["freeze"].timeout = 0.3
    with pytest.raises(TimeoutError, match=r"no answer to freeze within 0\.3 seconds"):
        awkward["freeze"]()
    assert awkward["get_pid"]() != before
    assert not psutil.pid_exists(before)


def test_a_cancelled_call_stops_and_the_server_keeps_its_state(awkward):
    before, token = awkward["get_pid"](), CancelToken()
    threading.Timer(0.1, token.cancel).start()
    with using_token(token), pytest.raises(Cancelled):
        awkward["nap"](600)
    assert awkward["get_pid"]() == before


def test_many_threads_share_a_connection(awkward):
    with ThreadPoolExecutor(40) as pool:
        assert list(pool.map(awkward["nap"], [0.2] * 40)) == ["awake"] * 40


def test_coroutines_may_call_a_tool(awkward):
    async def ask():
        return awkward["nap"](0)

    assert asyncio.run(ask()) == resolve(ask()) == "awake"


def test_results_are_python_values(everything):
    assert everything["get_sum"](2, b=3) == "The sum of 2 and 3 is 5."
    weather = everything["get_structured_content"]("Chicago")
    assert weather.keys() == {"temperature", "conditions", "humidity"}
    (image,) = [part for part in everything["get_tiny_image"]() if isinstance(part, Image.Image)]
    assert image.convert("RGB").size == (20, 20)
    assert everything["get_resource_links"](1)[1]["uri"].startswith("demo://")


def test_every_schema_renders_and_is_valid(everything):
    jsonschema = need_module("jsonschema")
    specs = [ToolSpec(tool) for tool in everything.values()]
    for spec in specs:
        jsonschema.Draft202012Validator.check_schema(spec.parameters_schema)
        compile(f"def {spec.signature}: ...", "<signature>", "exec")
    assert "humidity: float  # Humidity percentage" in describe_tools(specs)


def test_the_time_server_and_its_life_cycle():
    children = set(psutil.Process().children())
    client = MCPClient({"command": need_program("mcp-server-time")}, structured_output=False)
    convert = by_name(client.get_tools())["convert_time"]
    assert json.loads(convert("UTC", "12:00", "Asia/Tokyo"))["time_difference"] == "+9.0h"
    assert ToolSpec(convert).idempotent
    with pytest.raises(ValueError, match="'convert_time' cannot be saved: it stands for an MCP server"):
        convert.to_dict()

    (server,) = set(psutil.Process().children()) - children
    server.kill()
    wait_until(lambda: not server.is_running())
    assert "+9.0h" in convert("UTC", "12:00", "Asia/Tokyo")

    client.disconnect()
    assert set(psutil.Process().children()) <= children
    with pytest.raises(ConnectionError, match="disconnected"):
        convert("UTC", "12:00", "Asia/Tokyo")
    with client:
        assert "+9.0h" in convert("UTC", "12:00", "Asia/Tokyo")


def test_a_configuration_file_with_clashing_servers(tmp_path):
    files = need_program("mcp-server-filesystem")
    servers = {"time": {"command": need_program("mcp-server-time")}}
    for name in ("home", "work-files"):
        (tmp_path / name).mkdir()
        (tmp_path / name / "note.txt").write_text(f"at {name}")
        servers[name] = {"command": files, "args": [str(tmp_path / name)]}
    Image.new("RGB", (4, 3), "red").save(tmp_path / "home" / "red.png")
    (tmp_path / "mcp.json").write_text(json.dumps({"mcpServers": servers}))
    with load_mcp_config(tmp_path / "mcp.json") as listed:
        tools = by_name(listed)
        note = tmp_path / "home" / "note.txt"
        assert tools["convert_time"]("UTC", "12:00", "Asia/Tokyo")["time_difference"] == "+9.0h"
        assert tools["work_files_read_text_file"](str(tmp_path / "work-files" / "note.txt")) == {
            "content": "at work-files"
        }
        tools["edit_file"](str(note), [{"oldText": "home", "newText": "sea"}])
        assert note.read_text() == "at sea"
        assert tools["read_media_file"](str(tmp_path / "home" / "red.png")).getpixel((0, 0)) == (255, 0, 0)


@pytest.mark.parametrize(
    ("mode", "path", "transport"), [("streamableHttp", "mcp", "streamable-http"), ("sse", "sse", "sse")]
)
def test_http_servers_are_reconnected(tmp_path, mode, path, transport):
    port = free_port()
    parameters = {"url": f"http://127.0.0.1:{port}/{path}", "transport": transport}
    with (
        everything_on(port, mode, tmp_path) as first,
        ToolCollection.from_mcp(parameters, trust_remote_code=True) as collection,
    ):
        tools = by_name(collection.tools)
        assert tools["echo"]("x" * 1_500_000) == "Echo: " + "x" * 1_500_000
        first.kill()
        first.wait()
        with everything_on(port, mode, tmp_path) as second:
            assert tools["echo"]("again") == "Echo: again"
            threading.Timer(0.5, second.kill).start()
            with pytest.raises(ConnectionError):
                tools["trigger_long_running_operation"](duration=30, steps=1)
        with pytest.raises(ConnectionError, match="cannot be reached"):
            tools["echo"]("anyone?")


def test_a_refused_key_is_named_but_not_shown():
    seen = []

    class Refuser(BaseHTTPRequestHandler):
        def do_POST(self):
            seen.append(self.headers["Authorization"])
            self.rfile.read(int(self.headers["Content-Length"]))
            self.send_error(401)

    with HTTPServer(("127.0.0.1", 0), Refuser) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}/mcp?api_key={KEY}"
        with pytest.raises(ConnectionError, match="401") as caught:
            MCPClient({"url": url, "headers": {"Authorization": f"Bearer {KEY}"}})
        server.shutdown()
    assert seen[0] == f"Bearer {KEY}"
    assert KEY not in str(caught.value)


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"command": "no-such-mcp-server"}, "Install the program"),
        ({"command": sys.executable, "args": ["-c", "exit('no licence')"]}, "It last wrote: no licence"),
    ],
)
def test_a_server_that_cannot_start(parameters, message):
    with pytest.raises(ConnectionError, match=message):
        MCPClient(parameters)


def test_a_silent_program_is_given_up_and_ended():
    children = set(psutil.Process().children())
    silent = {"command": sys.executable, "args": ["-c", "import sys; sys.stdin.read()"]}
    with pytest.raises(ConnectionError, match=r"did not answer within 0\.3 seconds"):
        MCPClient(silent, {"connect_timeout": 0.3})
    assert set(psutil.Process().children()) <= children


def test_mistakes_are_refused_before_anything_starts():
    with pytest.raises(ValueError, match="trust_remote_code=True"), ToolCollection.from_mcp(AWKWARD):
        pass
    with pytest.raises(ValueError, match="Unsupported transport 'pigeon'"):
        MCPClient({"url": "http://127.0.0.1/", "transport": "pigeon"})
    with pytest.raises(ValueError, match=r"not \['arg'\]"):
        MCPClient({"command": "x", "arg": []})
    with pytest.raises(TypeError, match=r"not \['retries'\]"):
        MCPClient(AWKWARD, {"retries": 1})


def test_a_server_that_cannot_start_is_the_command_line_s_fault(tmp_path):
    path = tmp_path / "mcp.json"
    for command, problem in [("no-such-program", "Install"), (f"{sys.executable} server.py", "in 'args'")]:
        path.write_text(json.dumps({"mcpServers": {"mine": {"command": command}}}))
        with pytest.raises(UsageError, match=problem), ExitStack() as held:
            load_tools(Namespace(tools=None, mcp=[str(path)]), held)
