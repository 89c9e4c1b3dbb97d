"""What a `ToolCallingAgent`'s model reads of a tool's result."""

import sqlite3
from contextlib import closing

import pytest
from support.agents import call, caller
from support.needs import need_module

from hutch.testing import ScriptedModel


def observed(result):
    def fetch():
        """Fetch it."""
        return result

    agent = caller(model=ScriptedModel([call("fetch"), call("final_answer", answer=1)]), tools=[fetch])
    agent.run("Fetch it.")
    return agent.memory.steps[1].observations


def test_rows_show_their_columns():
    with closing(sqlite3.connect(":memory:")) as database:
        database.row_factory = sqlite3.Row
        rows = database.execute("select 'Ada' as name, 36 as age").fetchall()
    assert observed({"rows": rows}) == "{'rows': [{'name': 'Ada', 'age': 36}]}"


def test_a_plain_object_shows_its_public_fields_but_no_secret():
    class Customer:
        def __init__(self):
            self.name, self.password, self._note, self.friends = "Ada", "hunter2", "x", [self]

    assert observed(Customer()) == "{'name': 'Ada', 'friends': ['...']}"


@pytest.mark.parametrize("package", ["pandas", "polars"])
def test_a_table_shows_every_column(package):
    frame = need_module(package).DataFrame({f"column{number}": [7000 + number] for number in range(30)})
    assert "7015" in observed(frame)
