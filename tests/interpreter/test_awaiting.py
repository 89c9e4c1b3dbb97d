import pytest
from support.agents import coder

from hutch import tool
from hutch._worker.interpreter import Interpreter

FORMS = [
    "[await search('a'), await search('b')]",
    "first = search('a')\n[await first, await (lambda: search('b'))()]",
    "async def one(q):\n    return await search(q)\nawait asyncio.gather(one('a'), one('b'))",
    "async def both():\n    return [await search(q) for q in 'ab']\nasyncio.run(both())",
    "await asyncio.gather(*[search(q) for q in 'ab'])",
    "async def b():\n    return search('b')\nawait asyncio.gather(search('a'), b())",
    "from asyncio import gather, run\nrun(gather(search('a'), search('b')))",
    "[asyncio.run(search('a')), await asyncio.wait_for(search('b'), timeout=60)]",
    "[await asyncio.create_task(search('a')), await asyncio.to_thread(search, 'b')]",
    "sorted([await each for each in asyncio.as_completed([search('a'), search('b')])])",
    "done, _ = await asyncio.wait([search('a'), search('b')])\nsorted(task.result() for task in done)",
    "async with asyncio.TaskGroup() as group:\n    tasks = [group.create_task(search(q)) for q in 'ab']\n"
    "[task.result() for task in tasks]",
    "await parallel(search, 'ab')",
]


@pytest.mark.parametrize("form", FORMS)
def test_a_tool_may_be_awaited_and_is_called_once(python, calls, form):
    outcome = python.run(f"import asyncio\n{form}")
    assert (outcome.error, outcome.value) == (None, ["real a", "real b"])
    assert sorted(calls) == [("search", "a"), ("search", "b")]


def test_other_functions_of_the_same_names_are_left_alone(python):
    assert python.run("def gather(*items):\n    return items\ngather(1, 2)").value == (1, 2)


def test_without_tools_await_is_pythons_own():
    assert Interpreter().run("await 1").error_type == "TypeError"


@pytest.mark.parametrize("executor_type", ["local", "inprocess"])
def test_an_agents_sync_and_async_tools_may_be_awaited(executor_type):
    paid = []

    def pay(invoice: int) -> str:
        """Pay an invoice."""
        paid.append(invoice)
        return "receipt"

    @tool
    async def pay_later(invoice: int) -> str:
        """Pay an invoice."""
        return pay(invoice)

    step = "import asyncio\nfinal_answer([await pay(1), *await asyncio.gather(pay(2), pay_later(3))])"
    options = {"executor_type": executor_type, "additional_authorized_imports": ["asyncio"]}
    with coder(step, tools=[pay, pay_later], **options) as agent:
        assert agent.run("Pay.") == ["receipt"] * 3
    assert paid == [1, 2, 3]
