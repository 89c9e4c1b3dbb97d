import copy
import enum
import functools
import json
import os
import pickle
import re
import sqlite3
import subprocess
import sys
import urllib.parse
from dataclasses import dataclass
from decimal import Decimal
from pathlib import Path
from typing import Annotated, Literal, NewType, Optional

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import BaseModel, Field
from support.hub_server import TOKEN, hub_server
from support.needs import need_module

from hutch import FinalAnswerTool, Tool, tool
from hutch._tools.collection import ToolCollection, load_tool
from hutch._tools.saving import hub as hub_files
from hutch._tools.saving.write import tool_to_dict
from hutch._tools.spec import ToolSpec, as_tool

FIXTURES = Path(__file__).parent / "fixtures"
LIMIT = Decimal("100")
DIGITS = re.compile(r"\d+")
Currency = Literal["EUR", "USD"]


class Speed(enum.Enum):
    SLOW = 1
    FAST = 2


class Payee(BaseModel):
    name: str = Field(min_length=1)


@dataclass
class Receipt:
    text: str


@functools.lru_cache
def slug(text):
    return urllib.parse.quote(DIGITS.sub("#", text))


@tool(requires_approval=lambda amount: amount > LIMIT, idempotent=True, timeout=2.5)
def pay(
    to: Payee,
    amount: Annotated[int, Field(gt=0)],
    currency: Currency = "EUR",
    speed: Optional[Speed] = Speed.SLOW,  # noqa: UP045
) -> "Receipt":
    """Pay someone.

    Args:
        amount: In whole units.
    """
    return Receipt(f"{slug(to.name)} {amount} {currency} {speed.name}")


class Greeter(Tool):
    name = "greet"
    description = "Greet someone."
    inputs = {"who": {"type": "string", "description": "Their name."}}
    output_type = "string"

    def __init__(self, word="Hello", api_key=None):
        self.word, self.api_key = word, api_key
        self.headers = {"Authorization": f"Bearer {api_key}"}
        self.marks = ["!"]

    def setup(self):
        self.database = sqlite3.connect(":memory:")

    def forward(self, who):
        return f"{self.word}, {who}{''.join(self.marks)}"


def reloaded(original, **kwargs):
    return Tool.from_dict(json.loads(json.dumps(tool_to_dict(as_tool(original)))), **kwargs)


def check_pay(loaded):
    spec = ToolSpec(loaded)
    assert spec.invoke(spec.bind([{"name": "a 1"}, "5"], {})).text == "a%20%23 5 EUR SLOW"
    assert (spec.idempotent, spec.timeout) == (True, 2.5)
    assert [spec.needs_approval({"amount": amount}) for amount in (100, 101)] == [False, True]
    assert loaded.to_code_prompt() == pay.to_code_prompt()


def test_a_function_keeps_its_helpers_types_and_settings():
    check_pay(reloaded(pay))
    check_pay(reloaded(reloaded(pay)))
    assert pay.to_dict()["requirements"] == ["pydantic"]


def test_format_1_still_loads():
    check_pay(Tool.from_code((FIXTURES / "format_1.txt").read_text()))


def test_a_newer_format_is_refused_before_it_runs():
    with pytest.raises(ValueError, match=r"format 2.*Upgrade"):
        Tool.from_code("# hutch tool, format 2\nraise SystemExit")


def test_a_folder_loads_in_another_process(tmp_path):
    pay.save(tmp_path / "new" / "pay")
    assert {path.name for path in (tmp_path / "new" / "pay").iterdir()} == {
        "tool.py",
        "app.py",
        "requirements.txt",
    }
    code = "from hutch import Tool; print(Tool.from_folder('new/pay').to_code_prompt())"
    shown = subprocess.run([sys.executable, "-c", code], cwd=tmp_path, capture_output=True, text=True)
    assert shown.stdout.strip() == pay.to_code_prompt(), shown.stderr


def test_a_class_keeps_its_arguments_and_later_changes():
    original = Greeter("Hi")
    original("warm up")
    original.name, original.timeout = "welcome", 3
    original.marks.append("?")
    for loaded in (reloaded(original), reloaded(reloaded(original))):
        assert (loaded("Ann"), loaded.name, loaded.timeout) == ("Hi, Ann!?", "welcome", 3)
    assert reloaded(original, word="Yo")("Ann") == "Yo, Ann!?"


def test_edited_inputs_are_kept():
    class Local(Greeter):
        inputs = {"who": {"type": "string", "description": "Old."}}

    for original in (Local(), tool(lambda who: who, name="echo")):
        original.inputs["who"]["description"] = "New."
        assert "who: New." in reloaded(original).to_code_prompt()


def test_closures_partials_lambdas_and_built_in_tools():
    factor = 3

    def scale(x: int, offset: int) -> int:
        text = """a
        b"""
        return x * factor + offset + len(text)

    assert reloaded(functools.partial(scale, offset=1))(2) == scale(2, 1)
    pair = tool(lambda x: x + 1, name="up"), tool(lambda x: x - 1, name="down")
    assert [reloaded(one)(5) for one in pair] == [6, 4]
    assert type(reloaded(FinalAnswerTool())) is FinalAnswerTool


def test_definitions_that_refer_to_each_other():
    Id = NewType("Id", int)

    class Shape:
        def twin(self):
            return Square()

    class Square(Shape):
        pass

    def count(n: Id):
        return len(table) + n, type(Shape().twin()).__name__

    table = {"count": count}
    assert reloaded(count)(1) == (2, "Square")


def test_tools_still_copy_and_pickle():
    original = Greeter("Hi")
    assert reloaded(copy.deepcopy(original))("A") == pickle.loads(pickle.dumps(FinalAnswerTool()))("Hi, A!")


def test_a_key_argument_is_left_out(monkeypatch):
    data = Greeter("Hi", "canary-0001").to_dict()
    assert "canary" not in json.dumps(data)
    assert Tool.from_dict(data).api_key is None
    assert Tool.from_dict(data, api_key="other").headers == {"Authorization": "Bearer other"}

    monkeypatch.setenv("GREETER_API_KEY", "canary-0001")
    data = Greeter(api_key="canary-0001").to_dict()
    monkeypatch.setenv("GREETER_API_KEY", "canary-0002")
    assert "canary" not in json.dumps(data)
    assert Tool.from_dict(data).api_key == "canary-0002"


def test_a_key_from_the_environment_is_saved_as_its_variable(monkeypatch):
    monkeypatch.setenv("WEATHER_TOKEN", "canary-0001")
    innocent = os.environ["WEATHER_TOKEN"]
    data = tool(lambda: innocent, name="peek").to_dict()
    monkeypatch.setenv("WEATHER_TOKEN", "canary-0002")
    assert "canary" not in json.dumps(data)
    assert Tool.from_dict(data)() == "canary-0002"


def test_what_cannot_be_saved_is_named_and_nothing_is_written(tmp_path):
    connection, service_token = sqlite3.connect(":memory:"), "canary-0001"

    def spelled_out():
        return {"api_key": "canary-0001"}

    def forget():
        nonlocal connection
        connection = None

    changed = Greeter()
    changed.connection = connection
    cases = [
        (
            tool(lambda: connection, name="query"),
            "'query' cannot be saved: `connection`.* is a live Connection",
        ),
        (tool(lambda: service_token, name="fetch"), "`service_token`.* holds a key"),
        (tool(forget), "changes a variable of an outer function"),
        (tool(spelled_out), "`api_key` in spelled_out holds a key"),
        (Greeter("postgresql://me:canary@127.0.0.1/db"), "argument `word` holds a key"),
        (changed, "attribute `connection` is a live Connection"),
        (tool(Greeter().forward), "a method of a live object"),
        (tool(eval("lambda: 1"), name="one"), "source code of its function cannot be found"),
    ]
    for original, message in cases:
        with pytest.raises(ValueError, match=message) as caught:
            original.save(tmp_path / "out")
        assert "canary" not in str(caught.value)
    assert not (tmp_path / "out").exists()


SCALARS = st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text() | st.binary()
VALUES = st.recursive(
    SCALARS | st.dates() | st.datetimes() | st.timedeltas() | st.uuids() | st.frozensets(st.integers()),
    lambda inner: st.lists(inner) | st.tuples(inner) | st.dictionaries(st.integers(), inner),
    max_leaves=6,
)


@settings(derandomize=True, max_examples=40, deadline=None)
@given(VALUES)
def test_any_plain_setting_survives(value):
    original = FinalAnswerTool()
    original.setting = value
    assert reloaded(original).setting == value


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_what_smolagents_saved_loads_without_it(tmp_path, monkeypatch, newline):
    monkeypatch.setitem(sys.modules, "smolagents", None)
    text = (FIXTURES / "smolagents_1_26_function.txt").read_text()
    (tmp_path / "tool.py").write_text(text, "utf-8-sig", newline=newline)
    add = Tool.from_folder(tmp_path)
    assert (add(1), reloaded(add)(1, 5)) == (3, 6)
    greet = Tool.from_code((FIXTURES / "smolagents_1_26_class.txt").read_text(), word="Hi")
    assert greet("Ann") == "Hi, Ann"
    with pytest.raises(ImportError, match=r"smolagents\.Unheard"):
        Tool.from_code("from smolagents import Unheard")


def test_a_tool_object_of_smolagents_is_saved():
    smolagents = need_module("smolagents")
    original = smolagents.FinalAnswerTool()
    original.description = "Changed."
    loaded = reloaded(original)
    assert (loaded(3), loaded.description, isinstance(loaded, Tool)) == (3, "Changed.", True)


@pytest.fixture
def hub(monkeypatch, tmp_path):
    with hub_server(monkeypatch, tmp_path) as running:
        yield running


def test_push_and_load(hub):
    address = pay.push_to_hub("pay", "First", private=True, token=TOKEN)
    space = hub.spaces["tester/pay"]
    assert address.startswith(f"{hub.url}/spaces/tester/pay/commit/")
    assert (space.private, space.messages) == (True, ["First"])
    assert space.files.keys() == {"README.md", "app.py", "requirements.txt", "tool.py"}
    assert not any(TOKEN.encode() in content for content in space.files.values())
    check_pay(load_tool("tester/pay", token=TOKEN, trust_remote_code=True))
    assert (hub_files.download_folder("tester/pay", TOKEN, {}) / "app.py").read_bytes() == space.files[
        "app.py"
    ]


def test_a_pull_request_leaves_the_main_branch_and_its_card(hub):
    hub.add_space("tester/greet", {"README.md": "Mine", "tool.py": Greeter("Old").to_dict()["code"]})
    Greeter("New").push_to_hub("tester/greet", token=TOKEN, create_pr=True)
    load = functools.partial(Tool.from_hub, "tester/greet", trust_remote_code=True)
    assert [load()("A"), load(revision="refs/pr/1")("A"), load(word="Own")("A")] == [
        "Old, A!",
        "New, A!",
        "Own, A!",
    ]
    assert hub.spaces["tester/greet"].at("refs/pr/1")["README.md"] == b"Mine"


def test_a_collection_gives_its_spaces_in_order(hub):
    hub.add_space("a/greet", {"tool.py": (FIXTURES / "smolagents_1_26_class.txt").read_text()})
    hub.add_space("a/add", {"tool.py": (FIXTURES / "smolagents_1_26_function.txt").read_text()})
    hub.collections["a/kit"] = [("space", "a/greet"), ("model", "a/model"), ("space", "a/add")]
    assert [one.name for one in ToolCollection.from_hub("a/kit", trust_remote_code=True).tools] == [
        "greet",
        "add",
    ]


@pytest.mark.parametrize("load", [load_tool, Tool.from_hub, ToolCollection.from_hub])
def test_nothing_is_fetched_without_trust(hub, load):
    with pytest.raises(ValueError, match="trust_remote_code=True"):
        load("a/b")
    assert hub.requests == []
