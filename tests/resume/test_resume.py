"""Each run here is stopped at a chosen moment, and resumed by a new agent with a new sandbox."""

import sqlite3
import threading
from dataclasses import dataclass
from decimal import Decimal

import pandas as pd
import pytest
from pydantic import BaseModel
from support.agents import by_turn, code, coder, last_prompt

from hutch import (
    AgentGenerationError,
    Budget,
    BudgetExceeded,
    RunBusyError,
    StoreError,
    tool,
)
from hutch.testing import ScriptedModel

OUTAGE = ConnectionError("down")


@pytest.fixture
def store(tmp_path):
    return tmp_path / "runs.db"


@pytest.fixture(params=["local", "inprocess"])
def executor_type(request):
    """The one can save its variables. The other can only replay the steps that are repeatable."""
    return request.param


def run_until_outage(*steps, run=None, **options):
    agent = coder(model=ScriptedModel([*map(code, steps), OUTAGE]), **options)
    with pytest.raises(AgentGenerationError):
        agent.run("go", run_id="job", **(run or {}))
    agent.cleanup()
    return agent


def test_memory_variables_and_functions_come_back(store, executor_type):
    calls = []

    def rate(name: str) -> Decimal:
        calls.append(name)
        if name == "bad":
            raise KeyError(name)
        return Decimal("1.5")

    options = {"tools": [rate], "store": store, "executor_type": executor_type}
    first = run_until_outage(
        "r = rate('eur')\nclass Box:\n    def get(self): return r * n\nbox = Box()",
        "try: rate('bad')\nexcept KeyError: caught = True\nshared = [1]\nalias = shared\n1 / 0",
        run={"additional_args": {"n": 2}},
        **options,
    )
    second = coder("alias.append(2)\nfinal_answer([box.get(), caught, shared])", **options)
    result = second.resume("job", return_full_result=True)
    assert result.output == [Decimal(3), True, [1, 2]]
    assert calls == ["eur", "bad"]
    assert last_prompt(second) == last_prompt(first)
    assert result.token_usage == second.monitor.get_total_token_counts()


def test_random_values_and_files_come_back_exactly(store, tmp_path):
    (given := tmp_path / "in.txt").write_text("given")
    step = "import random\nx = random.random()\nprint(x)\nwith open('log.txt', 'a') as f: f.write(repr(x))"
    first = run_until_outage(step, store=store, run={"files": [given]})
    second = coder("final_answer([repr(x), open('log.txt').read(), open('in.txt').read()])", store=store)
    result = second.resume("job", return_full_result=True)
    x = first.memory.steps[1].observations.split()[0]
    assert result.output == [x, x, "given"]
    assert [path.name for path in result.files] == ["log.txt"]
    again = coder(store=store).resume("job", return_full_result=True)
    assert [path.read_text() for path in again.files] == [x]


def test_what_cannot_come_back_is_named(store):
    database = sqlite3.connect(":memory:")
    run_until_outage(
        "import random\nnumbers = (random.random() for n in range(3))\nfine = 1",
        store=store,
        run={"additional_args": {"db": database}},
    )
    second = coder("final_answer(fine)", store=store)
    assert second.resume("job") == 1
    told = last_prompt(second).partition("could not be restored")[2]
    assert ("- numbers:" in told, "- db:" in told, "- fine" in told) == (True, True, False)
    database.close()


def test_live_objects_can_be_given_again(store):
    class Shelf:
        def count(self):
            return 3

    run_until_outage("x = shelf.count()", store=store, run={"additional_args": {"shelf": Shelf()}})
    second = coder("final_answer(x + shelf.count())", store=store)
    assert second.resume("job", additional_args={"shelf": Shelf()}) == 6
    assert "could not be restored" not in last_prompt(second)


def test_an_executor_that_cannot_save_says_what_is_lost_and_runs_nothing_again(store):
    calls = []
    options = {
        "tools": [tool(lambda x: calls.append(x), name="send")],
        "store": store,
        "executor_type": "inprocess",
    }
    run_until_outage("import time\nstamp = time.time()\nsend(stamp)", **options)
    second = coder("final_answer(0)", **options)
    second.resume("job")
    assert len(calls) == 1
    assert "What step 1 left in it was not saved" in last_prompt(second)
    assert "before it: stamp, time." in last_prompt(second)


def interrupted_in_third_call(store, source, *later_steps, idempotent=False, **options):
    calls = []

    @tool(idempotent=idempotent)
    def pay(n: int) -> int:
        calls.append(n)
        if len(calls) == 3:
            raise KeyboardInterrupt
        return n

    with pytest.raises(KeyboardInterrupt):
        coder(source, tools=[pay], store=store, **options).run("go", run_id="job")
    second = coder(*later_steps, tools=[pay], store=store, **options)
    return second, second.resume("job"), calls


def test_an_idempotent_call_in_flight_is_made_again(store, executor_type):
    source = "final_answer([pay(n) for n in range(5)])"
    _, answer, calls = interrupted_in_third_call(store, source, idempotent=True, executor_type=executor_type)
    assert (answer, calls) == ([0, 1, 2, 3, 4], [0, 1, 2, 2, 3, 4])


def test_any_other_call_in_flight_has_an_unknown_outcome(store, executor_type):
    source = "done = []\nfor n in range(5): done.append(pay(n))"
    agent, answer, calls = interrupted_in_third_call(
        store, source, "final_answer(done)", executor_type=executor_type
    )
    assert (answer, calls) == ([0, 1], [0, 1, 2])
    assert "outcome is unknown" in last_prompt(agent)
    assert "- pay(n=2)" in last_prompt(agent)


def test_a_retry_loop_neither_repeats_an_unknown_call_nor_hides_it(store):
    source = (
        "for n in range(4):\n    for attempt in range(3):\n        try: pay(n); break\n"
        "        except Exception: pass\nfinal_answer('all paid')"
    )
    agent, answer, calls = interrupted_in_third_call(store, source, "final_answer('check 2')")
    assert (answer, calls) == ("check 2", [0, 1, 2])
    unknown, _, refused = last_prompt(agent).partition("later calls were not made")
    assert ("- pay(n=2)" in unknown, "- pay(n=3)" in refused) == (True, True)


def pay_and_look_up(paid, interrupting):
    """The first call of either tool with each number in `interrupting` stops the run."""

    def pay(n: int) -> int:
        paid.append(n)
        return look_up(n)

    def look_up(n: int) -> int:
        if n in interrupting:
            interrupting.remove(n)
            raise KeyboardInterrupt
        return n

    return [pay, tool(look_up, idempotent=True)]


PAY_ALL = """
failures = []
for n in range(4):
    try: pay(n)
    except Exception as error: failures.append(str(error))
print(failures, look_up(10), look_up(11))
"""


def test_calls_that_one_resume_held_back_are_no_divergence_for_the_next(store):
    paid = []
    options = {"tools": pay_and_look_up(paid, {1}), "store": store}
    with pytest.raises(KeyboardInterrupt):
        coder(PAY_ALL, **options).run("go", run_id="job")
    with pytest.raises(AgentGenerationError):
        coder(model=ScriptedModel([OUTAGE]), **options).resume("job")
    third = coder("final_answer(len(failures))", **options)
    assert (third.resume("job"), paid) == (3, [0, 1])
    assert "diverged" not in last_prompt(third)


def test_a_step_that_is_interrupted_twice_holds_back_the_same_calls(store, executor_type):
    paid = []
    options = {"tools": pay_and_look_up(paid, {1, 11}), "store": store, "executor_type": executor_type}
    with pytest.raises(KeyboardInterrupt):
        coder(PAY_ALL, **options).run("go", run_id="job")
    with pytest.raises(KeyboardInterrupt):
        coder(**options).resume("job")
    third = coder("final_answer(len(failures))", **options)
    assert (third.resume("job"), paid) == (3, [0, 1])
    assert "- pay(n=2)\n- pay(n=3)" in last_prompt(third)
    assert "diverged" not in last_prompt(third)


class Report(BaseModel):
    total: int


def test_a_finished_run_gives_its_answer_and_can_be_continued(store):
    coder("x = 4", "y = 5\nfinal_answer({'total': x})", store=store, output_type=Report).run(
        "go", run_id="job"
    )
    second = coder("final_answer({'total': x + y})", store=store, output_type=Report)
    assert second.resume("job") == Report(total=4)
    assert second.model.calls == []
    assert second.run("more", reset=False) == Report(total=9)


def test_a_later_turn_of_a_conversation_resumes_with_the_earlier_ones(store):
    first = coder(model=ScriptedModel([code("x = frame.a.sum()\nfinal_answer(0)"), OUTAGE]), store=store)
    first.run("the first task", additional_args={"frame": pd.DataFrame({"a": [1, 2]})})
    with pytest.raises(AgentGenerationError):
        first.run("the second task", reset=False, run_id="job", additional_args={"k": 1})
    second = coder("final_answer(int(x) + len(frame) + k)", store=store)
    assert second.resume("job") == 6
    assert last_prompt(second) == last_prompt(first)


def test_a_run_that_reached_its_budget_goes_on_with_a_larger_one(store):
    agent = coder(
        model=by_turn("plan", code("x = 1"), code("final_answer(x)")), store=store, planning_interval=5
    )
    agent.budget = Budget(tokens=1)
    for action in (lambda: agent.run("go", run_id="job"), lambda: agent.resume("job")):
        with pytest.raises(BudgetExceeded):
            action()
    agent.budget = None
    assert (agent.resume("job"), len(agent.model.calls)) == (1, 3)


def test_one_driver_at_a_time(store):
    errors = []

    def intrude() -> None:
        def resume():
            with pytest.raises(RunBusyError) as caught:
                coder(store=store).resume("job")
            errors.append(caught.value)

        (thread := threading.Thread(target=resume)).start()
        thread.join()

    assert coder("intrude()\nfinal_answer(1)", tools=[intrude], store=store).run("go", run_id="job") == 1
    assert len(errors) == 1


def test_wrong_ids_get_clear_errors(store):
    agent = coder("final_answer(1)", store=store)
    agent.run("go", run_id="job")
    with pytest.raises(StoreError, match="already has a run"):
        agent.run("other", run_id="job")
    with pytest.raises(StoreError, match="no run 'nope'"):
        agent.resume("nope")
    with pytest.raises(ValueError, match="store="):
        coder().resume("job")
    assert agent.memory.steps[0].task == "go"


@dataclass
class Quote:
    price: int


def test_a_result_of_an_undeclared_class_is_replayed_with_its_attributes(store):
    def quote():
        return Quote(7)

    @tool(requires_approval=True)
    def buy(offer):
        return offer.price

    source = "q = quote()\nfinal_answer([q.price, buy(q)])"
    paused = coder(source, tools=[quote, buy], store=store).run("go", return_full_result=True)
    again = coder(tools=[quote, buy], store=store)
    assert again.resume(paused.run_id, {paused.calls[0].id: True}) == [7, 7]


def paused_then_resumed(store, earlier, in_flight, *later):
    """`wait` pauses the run in its second step. Returns the second agent, its answer, and what was paid."""
    paid = []
    tools = [tool(lambda n: paid.append(n), name="pay"), tool(lambda: 0, name="wait", requires_approval=True)]
    paused = coder(earlier, in_flight, tools=tools, store=store).run("go", return_full_result=True)
    agent = coder(*later, tools=tools, store=store)
    return agent, agent.resume(paused.run_id, {paused.calls[0].id: True}), paid


def test_code_that_needs_a_lost_variable_pays_nothing_until_the_model_is_told(store):
    earlier = "import time\nrates = [20, (time.time() for n in [])]\n"
    earlier += "def rate():\n    try: return rates[0]\n    except NameError: return 10"
    agent, answer, paid = paused_then_resumed(store, earlier, "wait()\npay(rate())", "final_answer('told')")
    assert (answer, paid) == ("told", [])
    assert "- rates:" in last_prompt(agent)


def test_a_call_made_before_is_not_asked_for_again_when_its_arguments_come_out_differently(store):
    earlier = "import time\nrates = [20, (time.time() for n in [])]"
    in_flight = "pay(rates[0] if 'rates' in globals() else 10)\nwait()"
    agent, answer, paid = paused_then_resumed(store, earlier, in_flight, "final_answer('told')")
    assert (answer, paid) == ("told", [20])
    assert "do not repeat them:\n- pay(n=20)" in last_prompt(agent)
    assert "still needed" not in last_prompt(agent)


def test_a_lost_variable_that_the_step_does_not_need_costs_nothing(store):
    earlier = "with open('a', 'w') as f: size = f.write('abc')"
    in_flight = "wait()\nwith open('a') as f: pay(f.read())\nfinal_answer(size)"
    assert paused_then_resumed(store, earlier, in_flight)[1:] == (3, ["abc"])


def test_a_generator_tools_items_are_recorded(store):
    made = []

    def pages():
        for n in range(3):
            made.append(n)
            yield n

    options = {"tools": [pages], "store": store, "executor_type": "inprocess"}
    run_until_outage("total = sum(pages())", **options)
    assert (coder("final_answer(total)", **options).resume("job"), made) == (3, [0, 1, 2])


def test_the_working_folder_comes_back(store):
    options = {"store": store, "additional_authorized_imports": ["os"]}
    run_until_outage("import os\nos.makedirs('a/b')\nos.chdir('a/b')", **options)
    result = coder("open('f', 'w').close()\nfinal_answer(0)", **options).resume(
        "job", return_full_result=True
    )
    assert [path.parts[-3:] for path in result.files] == [("a", "b", "f")]


def test_a_set_has_the_same_order_in_every_sandbox():
    orders = []
    for server in ("one", "another"):  # Each environment gets a fork server of its own.
        with coder("final_answer(list(set('abcdefghijk')))", executor_kwargs={"env": {"A": server}}) as agent:
            orders.append(agent.run("go"))
    assert orders[0] == orders[1]
