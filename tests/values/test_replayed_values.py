"""A step that is taken up again after a pause meets its own record, whatever the types in its calls."""

import contextlib
import sqlite3
import uuid
from types import SimpleNamespace

import pytest
from pydantic import BaseModel, Field, HttpUrl, SecretStr

from hutch import ApprovalRequired, CodeAgent, tool
from hutch.testing import ScriptedModel


class Invoice(BaseModel):
    amount: int
    id: uuid.UUID = Field(default_factory=uuid.uuid4)
    hook: HttpUrl | None = None
    token: SecretStr | None = None


def row():
    with contextlib.closing(sqlite3.connect(":memory:")) as db:
        db.row_factory = sqlite3.Row
        return db.execute("select 500 as amount").fetchone()


@pytest.mark.parametrize(
    ("source", "result"),
    [
        ("Invoice(amount=500, hook='https://a.example', token='hunter2')", None),
        ("due()", Invoice(amount=500, hook="https://a.example", token="hunter2")),
        ("due()", SimpleNamespace(amount=500)),
        ("due()", row()),
    ],
    ids=["made", "model", "namespace", "row"],
)
def test_a_paused_step_goes_on_and_repeats_no_call(tmp_path, source, result):
    calls = []

    def due() -> Invoice:
        """The invoice that is due."""
        calls.append("due")
        return result

    def amount_of(invoice) -> int:
        """An invoice's amount."""
        calls.append("amount_of")
        return invoice["amount"] if isinstance(invoice, sqlite3.Row) else invoice.amount

    @tool(requires_approval=True)
    def pay(amount: int) -> str:
        """Pay."""
        calls.append("pay")
        return f"paid {amount}"

    def agent(*replies):
        model = ScriptedModel(list(replies))
        return CodeAgent([due, amount_of, pay], model, store=tmp_path / "runs.sqlite", verbosity_level=-1)

    with agent(f"final_answer(pay(amount_of({source})))") as first, pytest.raises(ApprovalRequired) as paused:
        first.run("Pay it.", run_id="one")
    with agent() as second:
        assert second.resume("one", approvals={call.id: True for call in paused.value.calls}) == "paid 500"
    assert len(calls) == len(set(calls))
