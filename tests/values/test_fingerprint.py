"""A call's fingerprint depends on what the code wrote, and on nothing that varies from run to run."""

import dataclasses
import os
import uuid

import pytest
from pydantic import BaseModel, Field, HttpUrl, field_validator

from hutch import LocalPythonExecutor
from hutch._code.executors.inprocess import InProcessExecutor
from hutch._executors.fingerprint import call_fingerprint


class Order(BaseModel):
    item: str
    id: uuid.UUID = Field(default_factory=uuid.uuid4)
    hook: HttpUrl | None = None
    notes: list[str] = []


@dataclasses.dataclass
class Ticket:
    seat: int
    id: uuid.UUID = dataclasses.field(default_factory=uuid.uuid4)


class Login(BaseModel):
    password: str

    @field_validator("password")
    @classmethod
    def salted(cls, password):
        return password + os.urandom(4).hex()


CALLS = [
    "f(1)",
    "f(1.0)",
    "f(True)",
    "f(x=1)",
    "f({'a', 'b', 'c'})",
    "f(Order(item='tea'))",
    "f(Order(item='jam'))",
    "order = Order(item='tea')\norder.notes.append('hot')\nf(order)",
    "f([Order(item='tea', hook='https://a.example/')])",
    "f([Order(item='tea', hook='https://b.example/')])",
    "f(Ticket(1))",
    "f(Ticket(2))",
    "f(live())",
]


def fingerprints(executor, calls):
    with executor:
        executor.send_tools({"f": lambda *args, **kwargs: call_fingerprint(args, kwargs), "live": object})
        executor._declare_types([Order, Ticket, Login])
        return [executor(call).output for call in calls]


@pytest.mark.parametrize(
    ("make", "calls"),
    [
        (LocalPythonExecutor, [*CALLS, "f(Login(password='a'))", "f(Login(password='b'))"]),
        (InProcessExecutor, CALLS),
    ],
)
def test_equal_calls_match_and_others_do_not(make, calls):
    first = fingerprints(make([]), calls)
    assert fingerprints(make([]), calls) == first
    assert len(set(first)) == len(calls)


def test_a_call_made_inside_a_tool_has_its_own_fingerprint():
    with LocalPythonExecutor([]) as executor:
        executor.send_tools({"f": lambda items: call_fingerprint([["inner"]], {})})
        assert executor("f(['outer'])").output == call_fingerprint([["inner"]], {})


def test_order_of_keywords_is_ignored_and_a_cycle_does_not_fail():
    loop = []
    loop.append(loop)
    assert call_fingerprint([loop], {"a": 1, "b": 2}) == call_fingerprint([loop], {"b": 2, "a": 1})
