"""`hutch mcp`, with the official client."""

import asyncio
import base64
import json
import signal
import threading

import pytest
from support.command import HUTCH, PATIENCE, code, descendants, is_gone, wait_until
from support.model_server import Reply
from support.needs import need_module

mcp = need_module("mcp")

TOOLS = """
    from hutch import tool
    print("noise on import")

    async def double(n: int) -> int:
        "Twice the number."
        print("noise in a call")
        return 2 * n

    @tool(requires_approval=True)
    def pay() -> str:
        return "paid"
"""


def talk(hutch, flags, conversation):
    async def main():
        arguments = [*HUTCH[1:], "mcp", *flags]
        server = mcp.StdioServerParameters(command=HUTCH[0], args=arguments, env=hutch.env, cwd=hutch.folder)
        async with mcp.Client(server, read_timeout_seconds=PATIENCE) as client:
            await conversation(client)

    hutch.write("tools.py", TOOLS)
    asyncio.run(main())


def text(result):
    return result.content[0].text


def test_the_sandbox_is_a_python_tool_that_keeps_its_variables(hutch):
    canary = hutch.write("canary.txt", "private")
    hutch.write("data.txt", "given")

    async def conversation(client):
        async def python(source):
            return await client.call_tool("python", {"code": source})

        (listed,) = (await client.list_tools()).tools
        assert "double(n: int)" in listed.description
        assert text(await python("x = double('21')\nprint(open('data.txt').read())\nx")) == "given\n42"
        denied = await python(f"open({str(canary)!r}).read()")
        assert denied.is_error
        assert "PermissionError" in text(denied)

        with pytest.raises(TimeoutError):
            await asyncio.wait_for(python("x = 0\nwhile True: pass"), 1)
        assert text(await python("x")) == "42"

        assert "out/made.txt" in text(await python("with open('made.txt', 'w') as f: f.write('m')"))
        assert (await client.call_tool("python", {"source": "1"})).is_error
        assert (await client.call_tool("other", {"code": "1"})).is_error

    flags = ["--tools", "tools.py:double", "--file", "data.txt", "--output-dir", "out", "--timeout", "600"]
    talk(hutch, ["--sandbox", *flags], conversation)
    assert (hutch.folder / "out/made.txt").read_text() == "m"


def test_figures_arrive_as_images(hutch):
    need_module("matplotlib")

    async def conversation(client):
        source = "import matplotlib.pyplot as plt\nplt.plot([1, 2])\nplt.show()"
        result = await client.call_tool("python", {"code": source})
        assert base64.b64decode(result.content[1].data).startswith(b"\x89PNG")

    talk(hutch, ["--sandbox", "--imports", "matplotlib.*"], conversation)


def test_the_agent_is_a_tool_whose_calls_overlap(hutch):
    both = threading.Barrier(2)

    def reply(request):
        both.wait(PATIENCE)
        return code(f"final_answer(double({request.text[-1]}))")

    async def conversation(client):
        progress = []

        async def on_progress(count, total, message):
            progress.append(message)

        calls = [
            client.call_tool("run_agent", {"task": f"Double {n}"}, progress_callback=on_progress)
            for n in (3, 4)
        ]
        results = await asyncio.gather(*calls)
        assert [text(result) for result in results] == ["6", "8"]
        assert [result.structured_content["output"] for result in results] == [6, 8]
        assert progress == ["Step 1", "Step 1"]

        waiting = await client.call_tool("run_agent", {"task": "Pay."})
        assert waiting.is_error
        approve = text(waiting).rpartition(": hutch ")[2].split()
        assert (await asyncio.to_thread(hutch, *approve)).out == "paid\n"

        call = asyncio.create_task(client.call_tool("run_agent", {"task": "Hang."}))
        request = await asyncio.to_thread(hutch.server.wait_for_request, 4)
        call.cancel()
        assert await asyncio.to_thread(request.hung_up.wait, PATIENCE)

    model = hutch.model(reply, reply, code("final_answer(pay())"), Reply(stall="body"))
    talk(hutch, [*model, "--tools", "tools.py:double", "tools.py:pay"], conversation)


@pytest.mark.parametrize("ending", ["end of input", "signal"])
def test_the_server_leaves_nothing_behind_in_mid_call(hutch, ending):
    process = hutch.start("mcp", "--sandbox", "--workspace", ".", "--timeout", "600")
    hello = {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": {"name": "t", "version": "1"}}
    spin = {"name": "python", "arguments": {"code": "open('began', 'w').close()\nwhile True: pass"}}
    for message in (
        {"id": 1, "method": "initialize", "params": hello},
        {"method": "notifications/initialized"},
        {"id": 2, "method": "tools/call", "params": spin},
    ):
        process.stdin.write(json.dumps({"jsonrpc": "2.0", **message}).encode() + b"\n")
    process.stdin.flush()
    wait_until((hutch.folder / "began").exists)
    family = descendants(process.pid)
    process.terminate() if ending == "signal" else process.stdin.close()
    assert process.wait(PATIENCE) == (128 + signal.SIGTERM if ending == "signal" else 0)
    assert b"Traceback" not in process.stderr.read()
    wait_until(lambda: all(map(is_gone, family)))


@pytest.mark.parametrize(
    ("flags", "expected"),
    [(["--model", "local"], "--model cannot"), (["--tools", "tools.py:pay"], "approval")],
)
def test_what_the_sandbox_cannot_honour_is_refused(hutch, flags, expected):
    hutch.write("tools.py", TOOLS)
    done = hutch("mcp", "--sandbox", *flags)
    assert (done.status, done.out) == (2, "")
    assert expected in done.message
