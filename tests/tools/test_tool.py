"""Making tools, and the programmer's mistakes."""

import asyncio
import functools
import inspect
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Literal

import pytest
from support.needs import need_module

from hutch import AgentText, FinalAnswerTool, Tool, tool
from hutch._control.threads import resolve
from hutch._tools.spec import ToolArgumentError, ToolSpec, as_tool


class Echo(Tool):
    name = "echo"
    description = "Say it back."
    inputs = {
        "text": {"type": "string", "description": "What to say."},
        "times": {"type": "integer", "description": "How often.", "nullable": True},
    }
    output_type = "string"

    def forward(self, text, times=1):
        return text * times


def call(candidate, /, *args, **kwargs):
    spec = ToolSpec(candidate)
    return resolve(spec.invoke(spec.bind(args, kwargs)))


def test_a_decorated_function_is_a_tool_and_still_a_function():
    @tool
    def convert(degrees: float, unit: Literal["c", "f"] | None = None) -> list[str]:
        """Convert.

        Args:
            degrees: How warm.
        """
        return [degrees, unit]

    assert isinstance(convert, Tool)
    assert (convert.name, convert.description, convert.output_type) == ("convert", "Convert.", "array")
    assert convert.inputs == {
        "degrees": {"type": "number", "description": "How warm."},
        "unit": {"type": "string", "enum": ["c", "f"], "description": "", "nullable": True},
    }
    assert convert(1, unit="c") == convert.forward(1, "c") == convert({"degrees": 1, "unit": "c"}) == [1, "c"]
    assert list(inspect.signature(convert).parameters) == ["degrees", "unit"]


def test_options_and_async():
    @tool(idempotent=True, timeout=2, name="twice", description="Doubles.")
    async def double(x: int) -> int:
        return 2 * x

    spec = ToolSpec(double)
    assert (spec.name, spec.description, spec.idempotent, spec.timeout) == ("twice", "Doubles.", True, 2)
    assert asyncio.run(double(2)) == call(double, "2") == 4
    assert tool()(len).name == "len"


def test_every_kind_of_callable():
    class WordCounter:
        """Counts."""

        factor = 2

        def __call__(self, text: str) -> int:
            return len(text.split())

        def scale(self, x: int) -> int:
            return x * self.factor

        @tool(idempotent=True)
        def halve(self, x: int) -> float:
            return x / self.factor

    counter = WordCounter()
    assert ToolSpec(counter).signature == "word_counter(text: str) -> int"
    assert (call(counter, "a b"), call(counter.scale, "3"), call(counter.halve, 3)) == (2, 6, 1.5)
    assert counter.halve.idempotent
    assert ToolSpec(lambda x: x, "same").signature == "same(x: Any) -> Any"


def test_what_a_partial_has_set_is_hidden_and_fixed():
    def fetch(path: str, tenant: str, **options: str) -> str:
        """Fetch.

        Args:
            tenant: Whose data.
        """
        return f"{tenant}/{path}"

    mine = functools.partial(fetch, tenant="canary")
    assert "tenant" not in ToolSpec(mine).to_code_prompt()
    assert call(mine, "a") == "canary/a"
    with pytest.raises(ToolArgumentError, match="no parameter 'tenant'"):
        call(mine, "a", tenant="theirs")


@pytest.mark.parametrize(
    ("candidate", "message"),
    [(Echo, r"Echo\(\)"), ("echo", "not str"), ([Echo()], r"with \*"), (lambda: 1, "lambda has no name")],
)
def test_what_is_no_tool(candidate, message):
    with pytest.raises(TypeError, match=message):
        as_tool(candidate)


def test_a_subclass():
    echo = Echo()
    assert as_tool(echo) is echo
    assert (echo("a"), call(echo, "a", "2"), call(echo, "a", None)) == ("a", "aa", "a")
    assert type(echo("a", sanitize_inputs_outputs=True)) is AgentText
    assert ToolSpec(echo, "say").signature == "say(text: str, times: int = 1) -> str"
    assert "What to say." in echo.to_tool_calling_prompt()


def test_subclasses_that_set_attributes_late():
    class Base(Tool):
        def __init__(self):
            self.output_type = "any"

    class Child(Base):
        def __init__(self):
            super().__init__()
            self.name, self.description, self.inputs = "child", "", {}

        def forward(self):
            return 1

    @dataclass
    class Data(Echo):
        timeout: tuple = (3, 10)  # Its own, for an HTTP client.

    assert (call(Child()), call(Data(), "a"), ToolSpec(Data()).timeout) == (1, "a", None)


@pytest.mark.parametrize(
    ("attributes", "message"),
    [
        ({"name": None}, "must set the attribute `name`"),
        ({"name": "my-tool"}, "such as 'my_tool'"),
        ({"name": "class"}, "no keyword"),
        ({"description": 3}, "must be a str"),
        ({"output_type": "str"}, "output_type 'str'"),
        ({"output_schema": "{}"}, "output_schema"),
        ({"inputs": {"text": {"type": "string"}}}, "'type' and 'description'"),
        ({"inputs": {"text": {"type": "text", "description": ""}}}, "the type 'text'"),
        ({"inputs": {"text": {"type": str, "description": ""}}}, "must be a string"),
        ({"forward": lambda self, words, times=1: 0}, "Make them the same"),
        ({"forward": lambda self, text, times: 0}, "give it a default"),
        ({"forward": Tool.forward}, r"needs a method forward\(self, text, times\)"),
        ({"timeout": 0}, "above 0"),
        ({"idempotent": "yes"}, "True or False"),
        ({"requires_approval": "always"}, "or a function"),
        ({"requires_approval": lambda amount: True}, "it takes 'amount'"),
    ],
)
def test_mistakes_raise_at_construction(attributes, message):
    with pytest.raises((TypeError, ValueError), match=message):
        type("Wrong", (Echo,), attributes)()


def test_setup_runs_once_and_callers_wait_for_it():
    started, release, setups = threading.Event(), threading.Event(), []

    class Slow(Echo):
        def __init__(self):
            pass

        def setup(self):
            super().setup()
            started.set()
            release.wait()
            setups.append(1)

        def forward(self, text, times=1):
            return len(setups)

    slow = Slow()
    assert not started.is_set()
    with ThreadPoolExecutor(8) as pool:
        first = pool.submit(slow, "a")
        started.wait()
        others = [pool.submit(call, slow, "a") for _ in range(7)]
        threading.Timer(0.05, release.set).start()
    assert [future.result() for future in (first, *others)] == [1] * 8


def test_a_failed_setup_is_tried_again():
    failures = [OSError("not yet")]

    class Flaky(Echo):
        async def setup(self):
            if failures:
                raise failures.pop()

    flaky = Flaky()
    with pytest.raises(OSError, match="not yet"):
        flaky("a")
    assert flaky("a") == "a"


def test_an_async_tool_is_set_up_on_the_loop_that_awaits_it():
    class Bound(Echo):
        async def setup(self):
            self.loop = asyncio.get_running_loop()

        async def forward(self, text, times=1):
            return self.loop is asyncio.get_running_loop()

    async def ask():
        return await Bound()("a")

    assert asyncio.run(ask()) is resolve(ask()) is call(Bound(), "a") is True


async def later(times):
    return times > 1


@pytest.mark.parametrize(
    "rule", [lambda times: times > 1, lambda self, times: times > 1, lambda **all: all["times"] > 1, later]
)
def test_an_approval_rule_gets_what_it_names_with_defaults(rule):
    spec = ToolSpec(type("Guarded", (Echo,), {"requires_approval": rule})())
    assert spec.may_need_approval
    assert [spec.needs_approval(spec.bind(args, {})) for args in (["a"], ["a", 2])] == [False, True]


def test_final_answers():
    class Sourced(FinalAnswerTool):
        inputs = {**FinalAnswerTool.inputs, "sources": {"type": "array", "description": "Where from."}}

        def forward(self, answer, sources):
            return answer, sources

    for answer in ({}, {"answer": 1}, None):
        assert call(FinalAnswerTool(), answer) is FinalAnswerTool()(answer) is answer
    assert (
        call(Sourced(), 1, sources=("a",)) == call(Sourced(), {"answer": 1, "sources": ["a"]}) == (1, ["a"])
    )


def test_simple_tools_import_nothing_heavy():
    code = """
import sys, hutch._values.media
from hutch import FinalAnswerTool
from hutch._tools.spec import ToolSpec
def add(a: int, b: str = "") -> int: ...
for spec in map(ToolSpec, [FinalAnswerTool(), add]):
    spec.to_code_prompt(), spec.types, spec.parameters_schema, spec.invoke(spec.bind([1], {}))
print({"pydantic", "PIL", "numpy", "asyncio"} & sys.modules.keys())
"""
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


def test_tool_objects_of_smolagents():
    smolagents = need_module("smolagents")

    tool = smolagents.tool

    @tool
    def pick(items: list[int], index: int = 0) -> int:
        """Pick one.

        Args:
            items: The choices.
            index: Which.
        """
        return items[index]

    assert as_tool(pick) is pick
    assert ToolSpec(pick).to_code_prompt().startswith("def pick(items: list[int], index: int = 0) -> int:")
    assert call(pick, ["4", 5]) == 4
    assert call(smolagents.FinalAnswerTool(), 3) == 3
