"""A number reaches a tool, or the user, as the same number. If it cannot, the model is told."""

import dataclasses
import datetime as dt
from decimal import Decimal
from fractions import Fraction
from typing import Any

import pytest
from pydantic import BaseModel, Field, field_validator
from support.needs import need_module
from support.values import Link, spelled

from hutch._run.answers import AnswerChecker, AnswerRejected
from hutch._tools.convert import Converter, Mismatch
from hutch._worker.values import RejectedValue

np, pd = need_module("numpy"), need_module("pandas")
BIG = 2**53 + 1
pytestmark = pytest.mark.filterwarnings("ignore:Casting complex")


class Order(BaseModel):
    id: int = Field(alias="ID")
    weight: float = 0


@dataclasses.dataclass
class Line:
    ids: list[int]


class Rounded(BaseModel):
    price: float

    @field_validator("price")
    @classmethod
    def to_cents(cls, price):
        return round(price, 2)


CONVERSIONS = pytest.mark.parametrize(
    "convert",
    [lambda hint, value: Converter(hint)(value), lambda hint, value: AnswerChecker(hint).typed(value)],
    ids=["argument", "answer"],
)


@CONVERSIONS
@pytest.mark.parametrize(
    ("hint", "value", "expected"),
    [
        *((int, big, BIG) for big in (np.int64(BIG), np.array(BIG), Decimal(BIG), Fraction(BIG), str(BIG))),
        (int, np.uint64(2**64 - 1), 2**64 - 1),
        (int | float, np.int8(5), 5),
        (list[int], np.array([BIG, BIG - 1]), [BIG, BIG - 1]),
        (list[list[int]], np.array([[BIG]]), [[BIG]]),
        (list[int], pd.Series([BIG], dtype="Int64"), [BIG]),
        (set[int], {np.int64(BIG), np.int64(BIG - 1)}, {BIG, BIG - 1}),
        (dict[int, tuple[int]], {np.int64(BIG): [np.int64(BIG)]}, {BIG: (BIG,)}),
        (list[Order], [{"ID": np.int64(BIG)}], [Order(ID=BIG)]),
        (Line, {"ids": np.array([BIG])}, Line([BIG])),
        (tuple[int, float], [BIG, float(BIG)], (BIG, float(BIG))),
        (tuple[int, float], [Decimal(BIG), float(BIG)], (BIG, float(BIG))),
        (
            list[float],
            [3, 10**23, Decimal("0.1"), Fraction(1, 10), np.float32(0.5)],
            [3.0, 1e23, 0.1, 0.1, 0.5],
        ),
        (int, 3.0, 3),
        (Rounded, {"price": 1.239}, Rounded(price=1.24)),
        (dt.date, dt.datetime(2024, 1, 2), dt.date(2024, 1, 2)),
    ],
)
def test_a_number_arrives_exactly(convert, hint, value, expected):
    assert spelled(convert(hint, value)) == spelled(expected)


@CONVERSIONS
@pytest.mark.parametrize(
    ("hint", "value"),
    [
        *((float, value) for value in (BIG, np.int64(BIG), str(BIG), Fraction(1, 3), Decimal("1e999"))),
        (float, Decimal("0.12345678901234567890123")),
        (float, np.complex128(1 + 2j)),
        (list[float], np.array([1 + 2j])),
        (list[float], np.array([BIG])),
        (int, np.complex128(1 + 2j)),
        (int, float(BIG)),
        (int, np.float64(BIG)),
        (int, Fraction(2 * BIG + 1, 2)),
        (list[int], f"[{BIG}.0]"),
        (Order, {"ID": 1, "weight": BIG}),
        (dt.timedelta, np.timedelta64(10**9, "ns")),
        (list, pd.DataFrame({"city": ["Oslo"]})),
        (dict[str, list[str]], {"rows": pd.DataFrame({"city": ["Oslo"], "land": ["Norway"]})}),
        (dt.date, dt.datetime(2024, 1, 2, 3)),
        (dt.date, dt.datetime(2024, 1, 2, tzinfo=dt.UTC)),
    ],
)
def test_a_conversion_that_would_round_is_refused(convert, hint, value):
    with pytest.raises((Mismatch, AnswerRejected)):
        convert(hint, value)


@CONVERSIONS
def test_an_array_stays_an_array_where_one_is_welcome(convert):
    array = np.array([BIG])
    assert convert(dict[str, Any], {"ids": array})["ids"] is array
    frame = pd.DataFrame({"id": [1]})
    assert convert(list[Any], [frame, ["id"]])[0] is frame


def test_instances_that_the_code_makes_are_exact_too():
    link = Link()
    names = link.declare(Order, Line)
    made = [names["Order"](ID=np.int64(BIG)), names["Line"]([np.int64(BIG)])]
    assert spelled(link.outward(made)) == spelled([Order(ID=BIG), Line([BIG])])
    assert AnswerChecker(Line).typed(Line([np.int64(BIG)])).ids == [BIG]
    with pytest.raises(RejectedValue, match=f"would change from {BIG}"):
        link.outward(names["Order"](ID=1, weight=BIG))
