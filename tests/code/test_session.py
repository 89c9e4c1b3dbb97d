import asyncio
import inspect
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import pytest

from hutch import CodeOutput, CodeSession, CommandExecutor, LocalPythonExecutor, MCPClient, tool


@dataclass
class Item:
    name: str
    cents: int


def lookup(number: int) -> Item:
    """The item with this number."""
    return Item("tea", 100 * number)


class PlainExecutor:
    """The least that an executor can be. It runs the code on a thread of its own."""

    def __init__(self):
        self.names = {}

    def send_tools(self, tools):
        self.names |= tools

    send_variables = send_tools

    def __call__(self, code):
        *before, last = code.splitlines()
        with ThreadPoolExecutor() as pool:
            pool.submit(exec, "\n".join(before), self.names).result()
            return CodeOutput(pool.submit(eval, last, self.names).result(), "", False)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"executor_type": "inprocess"},
        {"executor": LocalPythonExecutor},
        {"executor": lambda: CommandExecutor([sys.executable])},
        {"executor": PlainExecutor},
    ],
    ids=["local", "inprocess", "factory", "command", "own"],
)
def test_a_step_has_its_value_and_calls_on_every_executor(options):
    with CodeSession([lookup], variables={"n": 3}, **options) as session:
        step = session.run("x = lookup(n)\nx")
        assert (step.output, step.error) == (Item("tea", 300), None)
        assert [(call.name, call.arguments) for call in step.calls] == [("lookup", {"number": 3})]
        assert (later := session.run("x.cents")).output == 300
        assert (later.calls, str(later)) == ([], "Value of the last expression: 300")
        assert "number" in session.run("lookup('three')").error


def test_mistakes_are_the_steps_error():
    with CodeSession([lookup], timeout_seconds=0.5) as session:
        failed = session.run("x = 1\nprint('before')\n1 / 0")
        assert (failed.logs, failed.output, failed.rolled_back) == ("before\n", None, False)
        assert str(failed).startswith("before\nError:") and "ZeroDivisionError" in failed.error
        assert "SyntaxError" in session.run("def").error
        assert "os" in session.run("import os").error
        killed = session.run("x = 2\nlookup(1)\nwhile True: pass")
        assert (killed.rolled_back, len(killed.calls), "lookup(1)" in str(killed)) == (True, 1, True)
        assert session.run("x").output == 1
        assert str(session.run("")) == "(nothing was printed)"


def test_instructions_hold_the_tools_imports_and_inputs(tmp_path):
    (given := tmp_path / "in.csv").write_text("a,b\n")
    with CodeSession([lookup], imports=["pandas.*"], variables={"rate": 2}, files=[given]) as session:
        for shown in ("lookup(number: int) -> Item", "class Item", "pandas", "rate", "in.csv"):
            assert shown in session.instructions
        assert "final_answer" not in session.instructions
        session.run("open('out.txt', 'w').write(open('in.csv').read() * rate)")
        (written,) = session.files
        assert written.parent == session.workspace
    assert written.read_text() == "a,b\na,b\n"


def test_what_is_written_to_a_file_left_open_is_kept():
    with CodeSession() as session:
        session.run("with open('a', 'w') as closed: closed.write('x')")
        assert (
            session.run("f, g = open('b', 'a'), open('c', 'w+b')\nf.write('x'), g.write(b'x')").error is None
        )
        written = session.files
    assert [file.read_text() for file in written] == ["x"] * 3


def test_approval():
    paid = []
    pay = tool(lambda amount: paid.append(amount), name="pay", requires_approval=True)

    async def approve(call):
        return 1 / call.arguments["amount"] > 0.01

    with CodeSession([pay], approve=approve) as session:
        step = session.run("pay(5)\npay(500)")
        assert (len(step.calls), "denied" in step.error) == (1, True)
        with pytest.raises(ZeroDivisionError):
            session.run("try: pay(0)\nexcept Exception: pay(6)")
        assert session.run("pay(7)").error is None
    assert paid == [5, 7]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"tools": [tool(lookup, requires_approval=True)]}, "Pass approve="),
        ({"tools": [lookup, lookup]}, "unique name"),
        ({"tools": lookup}, "must be a list"),
        ({"imports": "pandas"}, "must be a list"),
        ({"tools": [lookup], "variables": {"lookup": 1}}, "would hide"),
        ({"timeout": 5}, "timeout"),
        ({"executor": LocalPythonExecutor, "timeout_seconds": 5}, "ready-made"),
        ({"executor": LocalPythonExecutor, "imports": ["pandas"]}, "without the imports"),
        ({"executor_type": "cloud"}, "Choose from"),
    ],
)
def test_the_programmers_mistakes_raise_at_once(options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        CodeSession(**options)


def test_a_closed_session_says_so():
    with CodeSession() as session:
        run_python = session.as_function()
    with pytest.raises(RuntimeError, match="closed"):
        run_python("1")
    with pytest.raises(RuntimeError, match="closed"):
        _ = session.files


@pytest.mark.parametrize("kind", ["local", "inprocess"])
def test_messages_name_only_what_a_session_has(kind):
    with CodeSession([lookup], executor_type=kind) as session:
        assert session.run("exit(2)").error.endswith("SystemExit: 2")
        assert session.run("help()").logs.startswith("Tools: lookup.")
        assert "(imports= lacks 'socket')" in session.run("import socket").error
    with CodeSession(executor=LocalPythonExecutor) as session:
        assert "additional_authorized_imports lacks" in session.run("import socket").error


def test_as_function():
    with CodeSession([lookup]) as session:
        for function in (session.as_function(), session.as_async_function()):
            assert (function.__name__, function.__doc__) == ("run_python", session.instructions)
            assert str(inspect.signature(function)) == "(code: str) -> str"
        assert session.as_function()("print(lookup(1).name)") == "tea"
        assert asyncio.run(session.as_async_function()("print(lookup(2).cents)")) == "200"


def test_threads_take_turns_and_a_sync_tool_keeps_to_its_callers():
    with CodeSession([tool(threading.get_ident, name="thread")]) as session, ThreadPoolExecutor(8) as pool:
        session.run("count = 0")
        same = pool.map(
            lambda _: session.run("count += 1\nthread()").output == threading.get_ident(), range(32)
        )
        assert (all(same), session.run("count").output) == (True, 32)


def test_a_tool_cannot_run_code_in_its_own_session():
    with CodeSession([tool(lambda: session.run("1"), name="again")]) as session:
        assert "middle of a step" in session.run("again()").error


def test_arun_awaits_tools_on_the_callers_loop_and_cancelling_rolls_back():
    async def main():
        called = asyncio.Event()

        async def ring() -> None:
            called.set()

        async with CodeSession([ring]) as session:
            await session.arun("x = 1")
            task = asyncio.create_task(session.arun("x = 2\nring()\nwhile True: pass"))
            await called.wait()
            task.cancel()
            with pytest.raises(asyncio.CancelledError):
                await task
            return (await session.arun("x")).output

    assert asyncio.run(main()) == 1


def test_mcp_tools():
    server = {"command": sys.executable, "args": ["-m", "mcp_server_time", "--local-timezone", "UTC"]}
    with MCPClient(server) as tools, CodeSession(tools) as session:
        assert "get_current_time(" in session.instructions
        step = session.run("get_current_time('Europe/Oslo')")
        assert ("Europe/Oslo" in str(step), step.calls[0].name) == (True, "get_current_time")


def test_overlapping_calls_keep_their_order_on_one_loop_after_another():
    async def append_all(session):
        await asyncio.gather(*(session.arun(f"seen.append({n})") for n in range(20)))

    with CodeSession(variables={"seen": []}) as session:
        for _ in range(2):
            asyncio.run(append_all(session))
        assert session.run("seen").output == [*range(20)] * 2


def test_an_async_tool_cannot_wait_for_a_turn_in_its_own_session():
    async def again() -> None:
        await session.arun("1")

    with CodeSession([again]) as session:
        assert "in the middle of a step" in asyncio.run(session.arun("again()")).error


def test_an_unknown_option_is_refused_with_the_right_name():
    with pytest.raises(
        TypeError, match=r"CodeSession has no option called timeout\. .* imports, .*timeout_seconds"
    ):
        CodeSession(timeout=1)
    with pytest.raises(TypeError, match="as imports="):
        CodeSession(executor_kwargs={"additional_authorized_imports": ["numpy"]})


@pytest.mark.parametrize("code", ["```python\n'`' * 3\n```", "\n```\r\n'```'\r\n```\n"])
def test_a_fence_around_the_code_is_dropped(code):
    with CodeSession() as session:
        assert session.run(code).output == "```"
