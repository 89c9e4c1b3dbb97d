"""The user's enums, dataclasses and pydantic models, in the sandbox and in a store."""

import base64
import copy
import dataclasses
import datetime as dt
import enum
import subprocess
import sys
import threading
import uuid
from decimal import Decimal
from pathlib import Path

import pydantic
import pytest
from hypothesis import given, settings
from support.needs import need_module
from support.values import Link, carry, plain_values, spelled

from hutch import expose
from hutch._executors.stored import Unrestorable, from_stored, holds_unrestorable, to_stored
from hutch._worker.values import DamagedFrame, RejectedValue, WorkerValues


class Status(str, enum.Enum):  # noqa: UP042
    OPEN = "open"
    PAID = "paid"


class Access(enum.Flag):
    READ = 1
    WRITE = 2


@dataclasses.dataclass(order=True)
class Line:
    sku: str
    count: int = 1
    tags: list[str] = dataclasses.field(default_factory=list)

    def __post_init__(self):
        if self.count < 0:
            raise ValueError("count is negative")

    def shout(self):
        return self.sku.upper()


class Address(pydantic.BaseModel):
    city: str = "Oslo"


class Order(pydantic.BaseModel):
    id: uuid.UUID = pydantic.Field(default_factory=uuid.uuid4)
    total: Decimal = pydantic.Field(gt=0, alias="Total")
    lines: list[Line] = []
    status: Status = Status.OPEN
    address: Address = pydantic.Field(default_factory=Address)
    day: dt.date | None = None
    parent: "Order | None" = None


ORDER = Order(id=uuid.UUID(int=1), Total=5, lines=[Line("a")], day=dt.date(2024, 1, 2))


@pytest.fixture
def link():
    return Link()


def test_nested_classes_are_declared_too(link):
    assert link.declare(list[Order] | None, int).keys() == {"Order", "Line", "Status", "Address"}


def test_the_code_constructs_by_name_and_the_host_gets_the_real_class(link):
    names = link.declare(Order)
    made = eval("Order(total='2.5', lines=[Line('a', '2'), {'sku': 'b'}], status=Status.PAID)", names)
    assert made.address.city == "Oslo"
    order = link.outward(made)
    assert order == Order(id=order.id, Total="2.5", lines=[Line("a", 2), Line("b")], status=Status.PAID)
    assert order.id != link.outward(made).id


def test_a_stand_in_behaves_like_the_original(link):
    order = link.inward(ORDER)
    assert repr(order) == repr(ORDER) and order.status == "open"
    assert order.model_dump() == ORDER.model_dump()
    assert order.model_dump_json(by_alias=True) == ORDER.model_dump_json(by_alias=True)
    assert order.model_dump(exclude_unset=True) == ORDER.model_dump(exclude_unset=True)
    assert len({order, link.inward(ORDER), copy.deepcopy(order), order.model_copy(update={"total": 1})}) == 2
    line = order.lines[0]
    assert dataclasses.asdict(line) == dataclasses.asdict(Line("a")) and line < dataclasses.replace(
        line, sku="b"
    )
    with pytest.raises(AttributeError, match="expose"):
        line.shout()


@pytest.mark.parametrize(
    "value", [ORDER, Line("a"), Status.PAID, Access.READ | Access.WRITE, Access(0)], ids=str
)
def test_what_the_host_sends_comes_back_typed(link, value):
    back = link.there_and_back(value)
    assert back == value and type(back) is type(value)


def test_changes_to_a_default_come_back(link):
    order = link.inward(Order(Total=1))
    order.lines.append({"sku": "a"})
    order.address.city = "Rome"
    back = link.outward(order)
    assert (back.lines, back.address.city) == ([Line("a")], "Rome")


def test_a_worker_that_rolled_back_still_understands(link):
    link.inward(ORDER)
    assert carry(ORDER, link.host, WorkerValues()).total == 5


@pytest.mark.parametrize(
    ("code", "problem"),
    [
        ("Order(total=-1)", "Invalid Order: total: Input should be greater than 0"),
        ("Order(total=1, lines=[Line('a', 'many')])", "Invalid Line: count: Input should be a valid integer"),
        ("Line('a', -1)", "Invalid Line: count is negative"),
    ],
)
def test_an_invalid_value_is_rejected_and_the_message_is_still_readable(link, code, problem):
    with pytest.raises(RejectedValue, match=problem) as caught:
        link.outward(("call", 7, "pay", (eval(code, link.declare(Order)),), {}))
    assert caught.value.partial[:3] == ("call", 7, "pay")


@pytest.mark.parametrize("code", ["Order()", "Order(total=1, totl=2)", "Order(1)", "Line()"])
def test_a_wrong_construction_fails_at_once(link, code):
    with pytest.raises(TypeError, match=r"total|sku"):
        eval(code, link.declare(Order))


def test_less_common_classes(link):
    @dataclasses.dataclass(frozen=True, slots=True)
    class Job:
        lock: threading.Event
        note: str = None
        seen: int = dataclasses.field(default=0, init=False)

    @dataclasses.dataclass
    class Seeded:
        n: int
        seed: dataclasses.InitVar[int]

    @pydantic.dataclasses.dataclass
    class Checked:
        n: int = pydantic.Field(default=1, gt=0)

    class Loose(pydantic.BaseModel, extra="allow", frozen=True):
        n: int

        @pydantic.computed_field
        @property
        def double(self) -> int:
            return self.n * 2

    values = [Job(threading.Event()), Seeded(1, 2), Checked(), Loose(n=1, more=2), pydantic.RootModel[int](1)]
    assert link.there_and_back(values) == values
    assert link.inward(values[3]).model_dump() == values[3].model_dump()


def test_a_sent_instance_returns_even_if_it_breaks_its_own_annotations(link):
    """A dataclass checks nothing when it is made, so real ones often do."""
    line = Line(sku=None, count=1.5, tags=("a",))
    assert link.there_and_back(line) == line == from_stored(to_stored(line), [Line])


def test_validators_that_change_a_value_do_not_run_twice(link):
    @dataclasses.dataclass
    class Price:
        cents: int

        def __post_init__(self):
            self.cents *= 100

    assert link.there_and_back(Price(2)).cents == 200 == from_stored(to_stored(Price(2)), [Price]).cents


def test_an_instance_that_the_code_changed_is_validated(link):
    order = link.inward(ORDER)
    order.lines[0].count = -1
    with pytest.raises(RejectedValue, match="negative"):
        link.outward(order)


def test_an_unchanged_instance_keeps_what_never_entered_the_sandbox(link):
    class Session(pydantic.BaseModel):
        user: str
        _token: str = ""

    session = Session(user="ann")
    session._token = "secret"
    assert b"secret" not in b"".join(link.host.encode(session))
    assert link.there_and_back(session)._token == "secret"


@settings(derandomize=True, max_examples=100, deadline=None)
@given(plain_values)
def test_plain_values_are_stored_whole(value):
    back = from_stored(to_stored(value))
    assert spelled(back) == spelled(value) and not holds_unrestorable(back)


def test_stored_bytes_are_the_same_in_every_process():
    program = "from hutch._executors.stored import *; print(to_stored([set('abcdefgh')]).hex())"
    printed = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True).stdout
    assert printed.strip() == to_stored([set("hgfedcba")]).hex()
    assert to_stored({"a": 1, "b": 2}, sort_keys=True) == to_stored({"b": 2, "a": 1}, sort_keys=True)
    assert list(from_stored(to_stored({"b": 2, "a": 1}))) == ["b", "a"]


def test_stored_instances_come_back_typed_or_as_fields(link):
    data = to_stored(ORDER)
    assert from_stored(data, [Order]) == ORDER
    assert spelled(from_stored(data)) == spelled(ORDER.model_dump() | {"status": "open"})
    replayed = link.inward(from_stored(data, stand_ins=True))
    assert repr(replayed) == repr(ORDER) and type(replayed)(total=1).address.city == "Oslo"
    link.declare(Order)
    assert link.outward(replayed) == ORDER


def test_what_cannot_be_stored_is_marked():
    numbers, loop = (n for n in [1]), []
    loop.append(loop)
    back = from_stored(to_stored({"n": 1, "lazy": numbers, "loop": loop, "db": [expose(threading.Event())]}))
    assert back["n"] == 1 and back["loop"] == Unrestorable("list", "[[...]]") and list(numbers) == [1]
    assert (back["lazy"].type_name, back["db"][0].type_name) == ("generator", "Event")
    assert holds_unrestorable(back["db"]) and not holds_unrestorable([ORDER])


def test_a_newer_or_damaged_stored_value_is_refused():
    for data, problem in ((b"\x03\xb0", "Upgrade"), (b"", "empty"), (to_stored(ORDER)[:-1], "Damaged")):
        with pytest.raises(DamagedFrame, match=problem):
            from_stored(data)


def test_stored_format_1_still_loads():
    need_module("pandas")
    data = base64.b64decode(Path(__file__).with_name("stored-1.b64").read_text())
    value = from_stored(data, [Order])
    assert value.pop("order") == ORDER
    assert value.pop("table").to_dict("list") == {"n": [1, 2], "s": ["a", "b"]}
    assert value == {"plain": (None, True, -1, 2**70, 0.5, b"b", {"s"}, list(range(20))), "path": Path("a")}
