"""Values of the standard library cross both ways with their type."""

import collections as c
import dataclasses
import datetime as dt
import enum
import itertools
import math
import types
from decimal import Decimal
from fractions import Fraction
from pathlib import Path, PurePosixPath, PureWindowsPath
from uuid import UUID
from zoneinfo import ZoneInfo

import pytest
from hypothesis import given, settings
from support.needs import need_module
from support.values import Link, plain_values, spelled

from hutch._worker.values import MAX_DEPTH, RejectedValue, Repr, UnsendableValue, codec

Point = c.namedtuple("Point", "x y")
PARIS = ZoneInfo("Europe/Paris")

VALUES = [
    *(None, True, 0, 63, 64, -1, 2**63 - 1, 2**63, -(2**63), -0.0, math.inf, math.nan, 1 - 2j, ...),
    *("", "x" * 63, "x" * 64, "é" * 70_000, "\ud83d\ude00", "\udc80", "\ufeffa", b"\0", bytearray(b"a")),
    *([], (), {}, set(), frozenset({1}), {(1, 2): {None: 1.5}, frozenset(): b""}),
    *([1] * 20, [1] * 19 + [True], [1] * 19 + [2**70], [0.5] * 20, [""] * 20, ["a\0b"] * 20, (1,) * 20),
    *(range(1, 10**30, 7), slice(1, None), Decimal("-1.10"), Decimal("NaN"), Fraction(1, 3), UUID(int=5)),
    *(Path("/a/b"), PurePosixPath("a"), PureWindowsPath("C:/a")),
    *(dt.date.min, dt.datetime.max, dt.timedelta.min, dt.time(1, 2, fold=1), dt.time(1, tzinfo=PARIS), PARIS),
    dt.datetime(2024, 10, 27, 2, 30, tzinfo=PARIS, fold=1),
    dt.datetime(2024, 1, 1, tzinfo=dt.UTC),
    dt.datetime(2024, 1, 1, tzinfo=dt.timezone(dt.timedelta(hours=-5), "EST")),
    *(c.deque([1], 3), c.Counter("aab"), c.OrderedDict(b=1, a=2), c.defaultdict(list, a=[1])),
    *(c.ChainMap({"a": 1}, {"a": 2}), c.UserDict(a=1), c.UserList([1]), c.UserString("a"), Point(1, [2])),
]


@pytest.mark.parametrize("value", VALUES, ids=lambda value: ascii(value)[:30])
def test_crosses_both_ways(value):
    link = Link()
    inside = link.inward(value)
    assert spelled(inside) == spelled(value)
    back = link.outward(inside)
    assert spelled(back) == spelled(value) and type(back) is type(value)


@settings(derandomize=True, max_examples=150, deadline=None)
@given(plain_values)
def test_any_nesting_crosses_both_ways(value):
    assert spelled(Link().there_and_back(value)) == spelled(value)


def test_integers_of_any_size():
    assert Link().there_and_back(-(10**100_000)) == -(10**100_000)


def test_the_second_of_two_equal_clock_times_keeps_its_instant():
    tz = need_module("dateutil.tz")
    moment = dt.datetime(2024, 10, 27, 2, 30, tzinfo=tz.gettz("Europe/Paris"), fold=1)
    assert Link().inward(moment).timestamp() == moment.timestamp()


def test_a_zone_unknown_to_the_receiver_keeps_its_offset():
    link = Link()
    frame = b"".join(link.host.encode(dt.datetime(2024, 7, 1, tzinfo=PARIS))).replace(b"Paris", b"Parix")
    assert link.worker.decode(frame).utcoffset() == dt.timedelta(hours=2)


@pytest.mark.parametrize("value", ["a", 1, 1.5, b"a", [1], (1,), {1}, {"a": 1}])
def test_a_subclass_crosses_as_its_base(value):
    subclass = type("Sub", (type(value),), {"__str__": lambda self: "other"})
    link = Link()
    assert spelled(link.inward(subclass(value))) == spelled(link.outward(subclass(value))) == spelled(value)


def test_a_cycle_and_too_much_depth_are_told_apart():
    link, loop, deep = Link(), {"items": []}, []
    loop["items"].append(c.deque([loop]))
    with pytest.raises(UnsendableValue, match="contains itself"):
        link.outward(loop)
    for _ in range(MAX_DEPTH):
        deep = [deep]
    assert link.there_and_back(deep) == deep
    with pytest.raises(UnsendableValue, match="200 levels"):
        link.outward([deep])


def test_generators_and_views_become_lists():
    link = Link()
    for cross in (link.inward, link.outward):
        lazy = [(n for n in (1, 2)), map(int, "12"), {1: 0, 2: 0}.keys(), c.OrderedDict(a=1, b=2).values()]
        assert cross([*lazy, itertools.chain([1], [2]), reversed([2, 1])]) == [[1, 2]] * 6


def test_a_generator_that_is_only_looked_at_is_not_used_up():
    link, numbers = Link(), (n for n in (1, 2))
    assert isinstance(link.host.decode(b"".join(link.worker.encode(numbers, drain=False))), Repr)
    assert list(numbers) == [1, 2]


def test_an_endless_or_failing_generator_is_refused(monkeypatch):
    monkeypatch.setattr(codec, "MAX_DRAINED_ITEMS", 100)
    with pytest.raises(UnsendableValue, match="endless"):
        Link().outward(itertools.count())
    with pytest.raises(UnsendableValue, match="ZeroDivisionError"):
        Link().outward(1 / n for n in [0])


def test_a_workers_object_leaves_as_its_fields():
    @dataclasses.dataclass(frozen=True)
    class Pair:
        a: int
        b: enum.Enum

    class Plain:
        def __init__(self):
            self.shown, self._hidden = types.SimpleNamespace(n=1), 2

    class Slotted:
        __slots__ = ("set", "unset")

    slotted, member = Slotted(), enum.Enum("E", {"X": "x"}).X
    slotted.set = 1
    sent = [Pair(1, member), Plain(), slotted, {Pair(1, member): 2}]
    assert Link().outward(sent) == [{"a": 1, "b": "x"}, {"shown": {"n": 1}}, {"set": 1}, {(1, "x"): 2}]


@pytest.mark.parametrize("value", [object(), len, math, int, ValueError("x"), lambda: 1])
def test_any_other_workers_value_is_refused_or_looked_at_as_a_marked_repr(value):
    link = Link()
    with pytest.raises(UnsendableValue, match="cannot leave"):
        link.outward(value)
    left = link.host.decode(b"".join(link.worker.encode(value, drain=False)))
    assert type(left) is Repr and left == repr(value) and left.type_name == type(value).__name__


def test_a_value_past_a_limit_is_rejected_with_the_rest_of_its_message():
    with pytest.raises(RejectedValue, match="bits") as caught:
        Link().outward(("call", 7, [Fraction(1, 2**200_000)]))
    assert caught.value.partial[:2] == ("call", 7)
