"""Tools run on the host."""

import contextvars
import sqlite3
import threading
import time

import pytest

from hutch import ExecutionTimeoutError, InterpreterError
from hutch._control.cancel import Stop


def test_tools_keep_their_connections_and_context(make):
    connection, user = sqlite3.connect(":memory:"), contextvars.ContextVar("user")
    user.set("ada")
    sandbox = make(additional_functions={"who": lambda _=None: user.get()})
    sandbox.send_tools({"query": lambda sql: connection.execute(sql).fetchone()})
    assert sandbox("query(sql='select 1, 2'), who(), parallel(who, [1])").output == ((1, 2), "ada", ["ada"])
    connection.close()


def test_tools_can_be_replaced_and_have_help(make):
    def lookup():
        """Finds things."""

    sandbox = make()
    sandbox.send_tools({"lookup": lookup})
    assert sandbox("help(lookup)").logs == "Finds things.\n"
    sandbox.send_tools({})
    with pytest.raises(InterpreterError, match="NameError"):
        sandbox("lookup()")


def test_an_async_tool_is_a_plain_function_inside(make):
    async def double(n):
        return 2 * n

    assert make(additional_functions={"double": double})("double(4)").output == 8


def test_a_tools_exception_can_be_caught(make):
    sandbox = make()
    sandbox.send_tools({"find": {}.__getitem__})
    assert sandbox("try:\n    find('k')\nexcept KeyError as e:\n    got = e.args\ngot").output == ("k",)


def test_the_answer_is_what_the_final_answer_tool_returned(make):
    answer, calls = object(), []
    sandbox = make()
    sandbox.send_tools({"final_answer": lambda value: answer, "pay": calls.append})
    result = sandbox("try:\n    final_answer(1)\nexcept BaseException:\n    pay(1)\nfinally:\n    pay(2)")
    assert (result.output, result.is_final_answer, calls) == (answer, True, [])


def test_final_answer_works_with_no_tool(make):
    result = make()("final_answer({'a': (1, 2)})")
    assert (result.output, result.is_final_answer) == ({"a": (1, 2)}, True)


@pytest.mark.parametrize(
    "code",
    [
        "parallel(meet, range(20))",
        "from concurrent.futures import *\nlist(ThreadPoolExecutor(20).map(meet, range(20)))",
        "import asyncio\nawait asyncio.gather(*[asyncio.to_thread(meet, n) for n in range(20)])",
    ],
    ids=["parallel", "threads", "asyncio"],
)
def test_twenty_calls_overlap(make, code):
    barrier = threading.Barrier(20, timeout=30)
    sandbox = make(["*"])
    sandbox.send_tools({"meet": lambda n: (barrier.wait(), n)[1]})
    assert sandbox(code).output == list(range(20))


def test_a_thread_is_served_while_the_main_threads_tool_runs(make):
    entered, released = threading.Event(), threading.Event()

    def hold():
        entered.set()
        return released.wait(30), threading.get_ident()

    sandbox = make(["threading"])
    sandbox.send_tools({"hold": hold, "entered": entered.is_set, "release": released.set})
    code = """
import threading
def other():
    while not entered():
        pass
    release()
threading.Thread(target=other).start()
hold(), hold()
"""
    assert sandbox(code).output == ((True, threading.get_ident()),) * 2


def test_many_threads_get_their_own_results(make):
    sandbox = make()
    sandbox.send_tools({"echo": lambda value: value})
    code = "all(parallel(lambda n: echo([n, b'x' * 997 * n]) == [n, b'x' * 997 * n], range(400)))"
    assert sandbox(code).output is True


def test_time_in_tools_is_not_charged(make):
    sandbox = make(timeout_seconds=1)
    sandbox.send_tools({"nap": time.sleep})
    assert sandbox("nap(1.1)\nparallel(nap, [1.1, 0.1])\n'done'").output == "done"


def test_spinning_beside_a_tool_is_stopped_and_its_result_goes_nowhere(make):
    released = threading.Event()
    sandbox = make(["threading"], timeout_seconds=0.5)
    sandbox.send_tools({"slow": lambda: released.wait(60) and "stale", "fresh": lambda: "fresh"})
    with pytest.raises(ExecutionTimeoutError, match=r"slow\(\): still running"):
        sandbox("import threading\nthreading.Thread(target=slow).start()\nwhile True: pass")
    released.set()
    assert sandbox("{fresh() for _ in range(50)}").output == {"fresh"}


def test_no_call_is_served_between_steps(make):
    calls = []
    sandbox = make(["threading"])
    sandbox.send_tools({"pay": calls.append})
    sandbox("import threading\nlate = threading.Timer(0.3, pay, [1])\nlate.start()")
    time.sleep(0.8)
    assert "only while a step runs" in sandbox("late.join()\npay(2)").logs
    assert calls == [2]


@pytest.mark.parametrize("call", ["halt(0)", "parallel(halt, [0])"])
def test_a_stop_from_a_tool_rolls_back_and_is_raised(make, call):
    def halt(_):
        raise Stop

    sandbox = make()
    sandbox.send_tools({"halt": halt})
    sandbox("x = 1")
    with pytest.raises(Stop):
        sandbox(f"x = 2\ntry:\n    {call}\nexcept BaseException:\n    pass")
    assert sandbox("x").output == 1


@pytest.mark.parametrize("call", ["again(0)", "parallel(again, [0])"])
def test_a_tool_cannot_run_code_in_its_executor(make, call):
    sandbox = make()
    sandbox.send_tools({"again": lambda _: sandbox("1")})
    with pytest.raises(InterpreterError, match="middle of a step"):
        sandbox(call)


def test_a_tool_can_read_and_set_variables(make):
    sandbox = make(["os"])

    def copy(name):
        sandbox.state[f"{name}_copy"] = sandbox.state[name]

    sandbox.send_tools({"copy": copy})
    code = "a, b, c = 1, b'x' * 10**6, 3\ncopy('a')\nparallel(copy, 'bc')\na_copy, len(b_copy), c_copy"
    assert sandbox(code).output == (1, 10**6, 3)
    with pytest.raises(InterpreterError, match="KeyError"):
        sandbox("copy('nothing')")
    with pytest.raises(InterpreterError, match="exactly as they were"):
        sandbox("a = 2\ncopy('a')\nimport os\nos._exit(1)")
    assert sandbox.state["a_copy"] == 1
