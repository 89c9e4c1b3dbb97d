"""Every name that a prompt shows works in the code."""

import dataclasses
import datetime as dt
import enum
import sqlite3
from decimal import Decimal
from pathlib import Path
from typing import Generic, Literal, NamedTuple, TypedDict, TypeVar

import pytest
from pydantic import BaseModel, Field, HttpUrl

from hutch import CodeAgent
from hutch.testing import ScriptedModel

T = TypeVar("T")
Item = dataclasses.make_dataclass("Item", [("sku", str)])
OtherItem = dataclasses.make_dataclass("Item", [("title", str)])
AnswerItem = dataclasses.make_dataclass("Item", [("parts", list)])
Size = enum.Enum("Size", "S M")


class Address(TypedDict):
    city: str


class Point(NamedTuple):
    x: int
    y: int = 2


class Page(BaseModel, Generic[T]):
    first_row: T = Field(validation_alias="firstRow")


def ship(item: Item, to: Address, at: Point, on: dt.date = dt.date(2024, 1, 2), size=Size.M) -> Point:
    """Ship an item."""
    return Point(len(item.sku + to["city"]), at.y + on.day + size.value)


def shelve(
    item: OtherItem, page: Page[int], file: Path, price: Decimal, hook: HttpUrl, how: Literal["a"]
) -> str:
    """Shelve a book."""
    return f"{item.title} {page.first_row} {file.name} {price} {hook.host}"


def count(db: sqlite3.Connection) -> int:
    """Count the rows."""
    return 0


CODE = """
def unused(db: Connection | None, how: Literal['a']): ...
point = ship(Item(sku='a'), Address(city='Oslo'), Point(1), date(2024, 1, 2), Size.M)
hook = HttpUrl('http://c.example')
text = shelve(Item2(title='Emma'), Page_int(firstRow=1), Path('a/b'), Decimal('9.90'), hook, 'a')
final_answer(Item3(parts=[isinstance(point, Point), list(point), text]))
"""


@pytest.mark.parametrize("executor_type", ["local", "inprocess"])
@pytest.mark.parametrize("others", [0, 50], ids=["listed", "searched"])
def test_the_names_in_signatures_work(executor_type, others):
    def other():
        """Nothing."""

    tools = [ship, shelve, count, *(type(other)(other.__code__, {}, f"other_{n}") for n in range(others))]
    model = ScriptedModel(
        [*(["print(search_tools('shelve'), search_tools('ship'))"] if others else []), CODE]
    )
    options = {"executor_type": executor_type, "output_type": AnswerItem, "verbosity_level": -1}
    with CodeAgent(tools, model, max_steps=2, **options) as agent:
        assert agent.run("Go.") == AnswerItem([True, [5, 6], "Emma 1 b 9.90 c.example"])
        shown = agent.system_prompt + str(agent.memory.steps[1].observations)
    for text in (
        "shelve(item: Item2, page: Page_int",
        "= date(2024, 1, 2)",
        "read as .first_row",
        "class Item3",
    ):
        assert text in shown
