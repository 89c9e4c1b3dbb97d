"""What is run in `python_executor` outside a run reaches every later run, and has its effects once."""

import pytest
from support.agents import coder

from hutch import tool


@pytest.mark.parametrize("executor_type", ["local", "inprocess"])
@pytest.mark.parametrize("after_a_run", [False, True])
def test_its_calls_are_made_once(executor_type, after_a_run):
    paid = []
    pay = tool(lambda n: paid.append(n) or f"R-{n}", name="pay")
    steps = ["private = 1\nfinal_answer(0)"] * after_a_run
    steps += ["final_answer([receipts.pop(), last(), 'private' in dir()])"] * 3
    with coder(*steps, tools=[pay], executor_type=executor_type) as agent:
        if after_a_run:
            agent.run("go")
        agent.python_executor.send_tools({"pay": pay})
        agent.python_executor("receipts = [pay(n) for n in (1, 2)]\ndef last(): return receipts[-1]")
        answers = [agent.run("go"), agent.clone().run("go"), agent.run("go")]
    assert (answers, paid) == ([["R-2", "R-1", False]] * 3, [1, 2])


def test_it_writes_to_a_granted_folder_once(tmp_path):
    with coder(*["final_answer(size)"] * 2, executor_kwargs={"workspace": tmp_path}) as agent:
        agent.python_executor("with open('log', 'a') as log: size = log.write('tea')")
        assert [agent.run("go"), agent.run("go")] == [3, 3]
    assert (tmp_path / "log").read_text() == "tea"


def test_its_settings_and_random_values_are_the_same_in_every_run():
    with coder(*["final_answer([ticket, json.mark])"] * 2) as agent:
        ticket = agent.python_executor(
            "import json, uuid\njson.mark = 7\nticket = uuid.uuid4()\nticket"
        ).output
        assert [agent.run("go"), agent.run("go")] == [[ticket, 7]] * 2
