import dataclasses
import datetime
import enum
import itertools
import json
import runpy
from decimal import Decimal

import pydantic
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.exported import code_agent
from support.needs import need_module

from hutch import ToolCallingAgent, tool
from hutch._executors.declared import reference
from hutch._export.export import export_run
from hutch._export.step_source import comment
from hutch._export.value_source import RecordedValueWriter
from hutch.playback import Playback
from hutch.testing import ScriptedModel

REAL_TOOLS = '''
from hutch import tool

async def price(item: str, currency: str = "EUR") -> int:
    """The price of an item."""
    return 1000

@tool(requires_approval=True)
def pay(amount: int) -> str:
    """Pay."""
    print("really paid", amount)
    return "paid"
'''


def price(item: str, currency: str = "EUR") -> int:
    """The price of an item."""
    return {"tea": 3, "cake": 5, "jam": 7}[item]


@tool(requires_approval=True)
def pay(amount: int) -> str:
    """Pay."""
    return "paid"


@pytest.fixture
def real_tools(tmp_path):
    (tmp_path / "shop.py").write_text(REAL_TOOLS)
    return str(tmp_path / "shop.py")


def test_recorded_results_errors_and_parallel_calls(record, play):
    counter = itertools.count()

    def ticket() -> int:
        """The next number."""
        return next(counter)

    record(
        "print(ticket(), ticket(), price('tea'), price(currency='USD', item='jam'), sqrt(4))",
        "try:\n    price('gold')\nexcept KeyError as error:\n    print('no', error)",
        "print(parallel(price, ['jam', 'tea', 'cake'] * 3), ticket())\nfinal_answer(price('cake') * rate)",
        tools=[price, ticket],
        variables={"rate": Decimal("1.5")},
    )
    done = play()
    assert done.stdout == "0 1 3 7 2.0\nno 'gold'\n[7, 3, 5, 7, 3, 5, 7, 3, 5] 2\nFinal answer: 7.5\n"
    assert done.stderr == ""


def test_failed_refused_and_rolled_back_steps_do_what_they_did(record, play, tmp_path):
    victim = tmp_path / "victim"
    victim.write_text("whole")
    result = record(
        "seen = ['start']",
        "seen.append('kept')\nfor n in (1, 0):\n    seen.append('''a\n b''' * (1 // n))\n"
        "seen.append('never')",
        "seen.append('syntax'",
        f"seen.append('import')\nimport os\nos.remove({str(victim)!r})",
        f"seen.append('before')\nopen({str(victim)!r}, 'w').write('spoilt')\nseen.append('after')",
        "seen.append('killed')\nwhile True:\n    pass",
        "seen.append('exit'); raise SystemExit",
        "from __future__ import annotations\nasync def late() -> Unknown:\n    return 'late'\n"
        "seen.append(await late())",
        "if seen:\n    final_answer(seen)\nprint('not reached')",
        executor_kwargs={"timeout_seconds": 2},
    )
    assert result.output == ["start", "kept", "a\n b", "before", "exit", "late"]
    assert play().stdout == f"Final answer: {result.output}\n"
    assert victim.read_text() == "whole"


def test_a_rejected_answer_does_not_end_the_script(record, play):
    record("n = 1\nfinal_answer(n)\nn = 100", "final_answer(n + 1)", final_answer_checks=[lambda n: n > 1])
    assert play().stdout == "Final answer: 2\n"


def test_names_that_hide_a_tool_do_not_hide_it_from_the_script(record, play):
    result = record(
        "é = 1; price = price('tea')\nfinal_answer = price + price('jam')",
        "final_answer(f'{final_answer} {price(\"cake\")}')",
        tools=[price],
    )
    assert play().stdout == f"Final answer: {result.output}\n" == "Final answer: 10 5\n"


def test_a_tool_that_the_model_redefined_is_still_the_real_one(record, play):
    record(
        "def price(item):\n    return -1\nfinal_answer(parallel(price, ['tea']) + [price('jam')])",
        tools=[price],
    )
    assert play().stdout == "Final answer: [3, 7]\n"


class Size(enum.Enum):
    SMALL = "s"
    LARGE = "l"


@dataclasses.dataclass
class Cup:
    size: Size
    extras: list[str] = dataclasses.field(default_factory=list)


class Order(pydantic.BaseModel):
    cups: list[Cup]
    day: datetime.date = datetime.date(2026, 1, 2)


def test_typed_values_frames_and_live_objects(record, play):
    pandas = need_module("pandas")

    def order(size: Size) -> Order:
        """Order a cup."""
        return Order(cups=[Cup(size)])

    def sales():
        """The sales."""
        return pandas.DataFrame({"n": [1, 2]})

    class Shelf:
        label = "top"

        def count(self, kind):
            return 42

        def __iter__(self):
            yield from (1, 2)

    result = record(
        "first = order('l')\nprint(first.cups[0].size is Size.LARGE, first.day, Cup(Size.SMALL).extras)",
        "print(sales()['n'].sum(), shelf.count('cups'), shelf.label)",
        "print([row for row in shelf])\nfinal_answer(first.model_dump()['day'])",
        tools=[order, sales],
        variables={"shelf": Shelf()},
        additional_authorized_imports=["pandas"],
    )
    assert result.state == "success"
    done = play()
    assert done.stdout == "True 2026-01-02 []\n3 42 top\n[1, 2]\nFinal answer: 2026-01-02\n"
    assert done.stderr == ""


def test_classes_that_only_the_code_made_instances_of(record, play):
    def serve(order: Order) -> int:
        """Serve an order."""
        return len(order.cups)

    class Bill(pydantic.BaseModel):
        cups: int

    record("final_answer(Bill(cups=serve(Order(cups=[Cup(Size.SMALL)]))))", tools=[serve], output_type=Bill)
    done = play()
    assert "cups=1" in done.stdout
    assert done.stderr == ""


def test_tools_and_classes_that_were_offered_and_never_crossed(record, play, store, real_tools):
    def brew(size: Size) -> None:
        """Brew."""

    record("menu = {'brew': brew}\nfinal_answer([Size.LARGE.value, *menu])", tools=[brew])
    offered = {"tools": ["brew", "final_answer"], "types": [reference(Size)]}
    store.put("run", "run/inputs", store.get("run", "run/inputs") | offered)
    assert play().stdout == play(tools=real_tools).stdout == "Final answer: ['l', 'brew']\n"


def test_a_generator_argument_is_used_up_as_it_was(record, play):
    def total(*lists: list[int]) -> int:
        """The sum."""
        return sum(map(sum, lists))

    record(
        "seen = []\nn = total(seen.append(i) or i for i in range(3))\nfinal_answer([n, seen])", tools=[total]
    )
    done = play()
    assert (done.stdout, done.stderr) == ("Final answer: [3, [0, 1, 2]]\n", "")


def test_a_refused_call_does_not_use_up_the_result_of_another(record, play):
    record("try:\n    price()\nexcept TypeError:\n    pass\nfinal_answer(price('tea'))", tools=[price])
    assert play().stdout == "Final answer: 3\n"


def test_functions_within_a_variable(record, play, real_tools):
    def triple(n):
        return 3 * n

    variables = {"rules": {"a": triple, "b": lambda n: -n, "c": [].__len__}}
    record("final_answer([rules['a'](1), rules['b'](1), rules['c']()])", variables=variables)
    assert play().stdout == play(tools=real_tools).stdout == "Final answer: [3, -1, 0]\n"


def test_the_names_of_the_code_do_not_hide_those_of_the_script(store, play):
    codes = [
        "from datetime import datetime\ndef _run():\n    return 1\nfinal_answer(1)",
        "final_answer(day.day)",
    ]
    with code_agent(*codes, store=store.name) as agent:
        agent.run("first")
        agent.run("second", reset=False, run_id="run", additional_args={"day": datetime.date(2026, 1, 2)})
    assert play().stdout == "Final answer: 2\n"


def test_a_sub_agent_gives_its_result_and_shows_its_code(record, play, store):
    helper = code_agent("final_answer(price('jam') * 2)", tools=[price], name="helper", description="Helps.")
    record("final_answer(helper('double the jam') + 1)", managed_agents=[helper])
    assert play().stdout == "Final answer: 15\n"
    assert "#     final_answer(price('jam') * 2)" in export_run(store, "run", "py")


def test_a_continued_conversation_includes_its_earlier_runs(store, play):
    codes = [
        "total = base + price('tea')\nbase = 0\nfinal_answer(total)",
        "final_answer(total + base + price('jam'))",
    ]
    with code_agent(*codes, tools=[price], store=store.name) as agent:
        agent.run("first", additional_args={"base": 100})
        assert agent.run("second", reset=False, run_id="run") == 110
    assert play().stdout == "Final answer: 110\n"


def test_json_actions_become_calls(store, play):
    calls = [("price", {"item": "tea"}), ("price", {"item": "gold"}), ("final_answer", {"answer": "3"})]
    model = ScriptedModel([json.dumps({"name": name, "arguments": given}) for name, given in calls])
    ToolCallingAgent([price], model, store=store.name, verbosity_level=-1).run("ask", run_id="run")
    assert play().stdout == "3\nFinal answer: 3\n"


def test_an_answer_given_out_of_steps(store, play):
    with code_agent(store=store.name, max_steps=1) as agent:
        agent.model = ScriptedModel(["```python\nprint(1)\n```", "It is probably two."])
        agent.run("guess", run_id="run")
    assert play().stdout == "1\nFinal answer: It is probably two.\n"


def test_a_paused_step_is_left_out_and_appears_once_when_resumed(store, play):
    with code_agent("print('a')", "print('b')\nfinal_answer(pay(5))", tools=[pay], store=store.name) as agent:
        (call,) = agent.run("pay", run_id="run", return_full_result=True).calls
        assert play().stdout == "a\n"
        agent.resume("run", approvals={call.id: True})
    assert play().stdout == "a\nb\nFinal answer: paid\n"


def test_real_tools_by_either_flag(record, play, real_tools):
    record("final_answer(price('tea'))", tools=[price])
    assert play("--tools", real_tools).stdout == play(tools=real_tools).stdout == "Final answer: 1000\n"
    assert "tool price" in play("--tools", "json", status=1).stderr


def test_a_real_tool_that_needs_approval_asks_again(record, play, real_tools):
    code = "try:\n    final_answer(pay(5))\nexcept PermissionError:\n    final_answer('denied')"
    record(code, tools=[pay], approve=lambda call: False)
    assert play().stdout == "Final answer: denied\n"
    assert "really paid" not in play(tools=real_tools).stdout
    assert "really paid 5" in play(tools=real_tools, typed="y\n").stdout


def test_real_tools_pass_the_gate(record, play, tmp_path):
    source = """
import threading
from hutch import CodeAgent, tool
from hutch.testing import ScriptedModel

@tool(timeout=0.05)
def price(item: str) -> int:
    "Never answers."
    threading.Event().wait(60)

def pay(amount: int):
    print("really paid", amount)

model = ScriptedModel(["final_answer(n + 1)"])
helper = CodeAgent([], model, name="helper", description="Helps.", verbosity_level=-1)
"""
    (tmp_path / "slow.py").write_text(source)
    code = """print(helper('Add one', {'n': 1}))
for call in (lambda: price('tea'), lambda: pay(5)):
    try:
        call()
    except OSError as error:
        print(type(error).__name__)
final_answer(0)"""
    helper = code_agent("final_answer(9)", name="helper", description="Helps.")
    record(code, tools=[price, pay], managed_agents=[helper], approve=lambda call: True)
    asked = "2\nTimeoutError\npay(amount=5)\nAllow this call? [y/N] PermissionError\nFinal answer: 0\n"
    assert play(tools=str(tmp_path / "slow.py")).stdout == asked


def test_text_stays_text(record, store, tmp_path, capsys):
    nasty = "coding: rot13 \rprint('out')\x0c\nprint('out') '''\"\"\"\\\0\ud800"

    def read() -> str:
        """Read."""
        return nasty

    record("final_answer(len(read()))", tools=[read], task=nasty)
    (tmp_path / "script.py").write_bytes(export_run(store, "run", "py").encode())
    runpy.run_path(str(tmp_path / "script.py"))
    assert capsys.readouterr().out == f"Final answer: {len(nasty)}\n"


@settings(max_examples=100, derandomize=True, deadline=None, database=None)
@given(
    st.recursive(
        st.one_of(
            *(st.none(), st.integers(), st.floats(), st.text(), st.binary(), st.datetimes(), st.decimals()),
            *(st.fractions(), st.uuids(), st.complex_numbers(allow_nan=False), st.sets(st.booleans())),
        ),
        lambda inner: st.lists(inner) | st.tuples(inner) | st.dictionaries(st.text(), inner),
        max_leaves=8,
    ),
    st.text(st.characters(codec=None)),
)
def test_literals_give_the_value_back_and_comments_do_nothing(value, text):
    literals, namespace = RecordedValueWriter(), {"_hutch": Playback({})}
    source = literals.expression(value)
    exec("\n".join([*literals.imports, "", "", comment(text), f"value = {source}"]).encode(), namespace)
    assert repr(namespace["value"]) == repr(value)
