"""Runs that a follow-up closed, and runs whose calls finished after they had stopped."""

import json
import threading

import pytest
from support.agents import wait_until
from support.exported import code_agent

from hutch import AgentError, tool
from hutch._export.export import export_run


@tool(requires_approval=True)
def pay(amount: int) -> str:
    """Pay."""
    return "paid"


def price(item: str) -> int:
    """The price of an item."""
    return len(item)


def calls_of(store, run_id):
    data = json.loads(export_run(store, run_id, "json"))
    calls = [(call["state"], call["result"]) for step in data["steps"] for call in step["calls"]]
    return data["state"], calls


def test_a_closed_run_and_its_follow_up(store, play):
    codes = ["total = price('tea')", "price('jam')\npay(total)", "final_answer(total + price('cake'))"]
    with code_agent(*codes, tools=[price, pay], store=store.name) as agent:
        agent.run("pay", run_id="first", return_full_result=True)
        agent.run("do not pay", run_id="run", reset=False)
    assert calls_of(store, "first") == ("superseded", [("returned", 3), ("returned", 3), ("lapsed", None)])
    page = export_run(store, "first", "html")
    assert "went on without it, in run run" in page and ">waiting<" not in page
    assert "superseded" in export_run(store, "first", "py")
    assert play().stdout == "Final answer: 7\n"


def test_results_that_came_after_the_stop(store, play):
    started, go = threading.Barrier(2, action=lambda: agent.interrupt()), threading.Event()

    def slow(n: int) -> int:
        """Double."""
        started.wait(60)
        go.wait(60)
        return n * 2

    with code_agent("final_answer(parallel(slow, [1, 2]))", tools=[slow], store=store.name) as agent:
        with pytest.raises(AgentError):
            agent.run("double", run_id="run")
        assert calls_of(store, "run") == ("cancelled", [("unknown", None)] * 2)
        go.set()
        wait_until(lambda: set(calls_of(store, "run")[1]) == {("returned", 2), ("returned", 4)})
        assert calls_of(store, "run")[0] == "cancelled"
        assert ">unknown<" not in export_run(store, "run", "html")
        assert play().stdout == ""
        agent.resume("run")
    assert play().stdout == "Final answer: [2, 4]\n"
