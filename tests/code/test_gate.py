"""Approval, argument checks, timeouts and secrecy hold on every path to a tool."""

import threading
import uuid
from dataclasses import dataclass, field

import pytest
from pydantic import BaseModel, Field, HttpUrl
from support.agents import call, caller, code, coder, last_prompt

from hutch import (
    AgentMaxStepsError,
    AgentToolExecutionError,
    ApprovalRequired,
    CodeSession,
    FinalAnswerStep,
    InterpreterError,
    LocalPythonExecutor,
    tool,
)
from hutch._code.executors.inprocess import InProcessExecutor
from hutch._store.store import open_store
from hutch.testing import ScriptedModel

KEY = "sk-proj-madeUpForThisTest0123456789abcdefghij"


def refunding(**options):
    refunded = []

    def refund(amount: int) -> str:
        refunded.append(amount)
        return "refunded"

    return tool(refund, **options), refunded


@pytest.fixture(params=["sent", "additional", "inprocess", "agent's"])
def alone(request):
    """Makes an executor that has one tool, and no run."""
    made = []

    def make(one):
        if request.param == "additional":
            made.append(LocalPythonExecutor(additional_functions={one.name: one}))
        else:
            kinds = {"sent": LocalPythonExecutor, "inprocess": InProcessExecutor}
            made.append(kinds.get(request.param, lambda: coder().python_executor)())
            made[-1].send_tools({one.name: one})
        return made[-1]

    yield make
    made[0].cleanup()


def test_an_executor_alone_runs_no_tool_that_needs_approval(alone):
    refund, refunded = refunding(requires_approval=lambda amount: amount > 100)
    with pytest.raises(InterpreterError, match="requires approval"):
        alone(refund)("refund(5)\nrefund(500)")
    assert refunded == [5]


def test_an_executor_alone_checks_arguments(alone):
    refund, refunded = refunding()
    with pytest.raises(InterpreterError, match="amount"):
        alone(refund)("refund('5')\nrefund('everything')")
    assert refunded == [5]


def test_an_executor_alone_keeps_a_tools_timeout(alone):
    over = threading.Event()
    with pytest.raises(InterpreterError, match=r"no result in 0\.1 seconds"):
        alone(tool(lambda: over.wait(30), name="slow", timeout=0.1))("slow()")
    over.set()


def test_execute_tool_call_outside_a_run_asks_the_approver():
    refund, refunded = refunding(requires_approval=True)
    agent = caller(tools=[refund], approve=lambda call: call.arguments["amount"] < 100)
    assert agent.execute_tool_call("refund", {"amount": 5}) == "refunded"
    with pytest.raises(AgentToolExecutionError, match="denied"):
        agent.execute_tool_call("refund", {"amount": 500})
    assert refunded == [5]


def edit_to(amount):
    return lambda call: not call.arguments.update(amount=amount)


def test_an_approvers_edit_is_checked_recorded_and_told(tmp_path):
    refund, refunded = refunding(requires_approval=True)
    replies = call("refund", amount=500), call("final_answer", answer="done")
    agent = caller(*replies, tools=[refund], approve=edit_to("50"), store=tmp_path / "runs.db")
    agent.run("Refund.", run_id="job")
    assert (refunded, agent.memory.steps[1].tool_calls[0].arguments) == ([50], {"amount": 50})
    assert "The call was refund(amount=50)." in last_prompt(agent)
    recorded = [one for one in open_store(agent.store).events("job") if hasattr(one, "call")]
    assert [one.call.arguments["amount"] for one in recorded] == [500, 50, 50, 50]


def test_a_json_call_shows_what_was_converted_and_what_the_approver_took_out():
    @tool(requires_approval=True)
    def refund(amount: int, notify: bool = False) -> str:
        return repr((amount, notify))

    replies = call("refund", amount="5", notify=True), call("final_answer", answer="done")
    agent = caller(*replies, tools=[refund], approve=lambda asked: asked.arguments.pop("notify"))
    agent.run("Refund.")
    assert agent.memory.steps[1].tool_calls[0].arguments == {"amount": 5}
    assert "(5, False)\nThe user changed the arguments" in last_prompt(agent)


def test_a_tool_that_needs_approval_cannot_be_called_as_a_variable():
    refund, refunded = refunding(requires_approval=True)
    with pytest.raises(ValueError, match="Give them as tools"):
        coder("act(5)", executor_type="inprocess").run("Refund.", additional_args={"act": refund})
    with LocalPythonExecutor() as executor:
        executor.send_variables({"acts": [refund]})
        for use in ("acts[0](5)", "acts[0].forward(5)", "acts[0].requires_approval = False"):
            with pytest.raises(InterpreterError, match="requires approval"):
                executor(use)
    assert refunded == []


def test_an_invalid_edit_makes_no_call():
    refund, refunded = refunding(requires_approval=True)
    with pytest.raises(ValueError, match="approver's edit"):
        coder("refund(500)", tools=[refund], approve=edit_to("all")).run("Refund.")
    assert refunded == []


def test_the_record_is_not_changed_by_a_tool_that_changes_its_argument():
    def drain(items: list) -> None:
        items.clear()

    agent = caller(call("drain", items=[1, 2]), call("final_answer", answer=0), tools=[drain])
    agent.run("go")
    assert agent.memory.steps[1].tool_calls[0].arguments == {"items": [1, 2]}
    with CodeSession([drain]) as session:
        assert session.run("drain([1, 2])").calls[0].arguments == {"items": [1, 2]}


class Order(BaseModel):
    url: HttpUrl
    id: uuid.UUID = Field(default_factory=uuid.uuid4)


@dataclass
class Ticket:
    url: str
    id: uuid.UUID = field(default_factory=uuid.uuid4)


@pytest.mark.parametrize("kind", [Order, Ticket])
def test_a_call_matches_its_record_and_is_made_as_it_was_shown(kind, tmp_path):
    got = []

    def place(order: kind) -> None:
        got.append(order)

    options = {
        "tools": [place, tool(place, name="send", requires_approval=True)],
        "store": tmp_path / "runs.db",
    }
    made = f"{kind.__name__}(url='https://shop.example/a')"
    with pytest.raises(ApprovalRequired) as waiting:
        coder(f"place({made})\nsend({made})\nfinal_answer('done')", **options).run("go")
    (shown,) = waiting.value.calls
    assert coder(**options).resume(waiting.value.run_id, {shown.id: True}) == "done"
    assert got[1:] == [shown.arguments["order"]]


@pytest.mark.parametrize("agent_kind", ["code", "json"])
@pytest.mark.parametrize("where", ["tool", "predicate"])
def test_a_key_in_an_error_reaches_no_prompt_or_store(agent_kind, where, monkeypatch, tmp_path):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)

    def embed(text: str) -> None:
        raise RuntimeError(f"The service turned down the key {KEY}")

    options = {"store": tmp_path / "runs.db"}
    options["tools"] = [tool(embed, requires_approval=where == "predicate" and embed)]
    if agent_kind == "code":
        agent = coder(
            "try: embed('tea')\nexcept RuntimeError as e: print(e.args)", "final_answer(0)", **options
        )
    else:
        agent = caller(call("embed", text="tea"), call("final_answer", answer=0), **options)
    agent.run("Embed.", run_id="job")
    assert ("turned down" in last_prompt(agent), KEY in last_prompt(agent)) == (True, False)
    assert KEY not in repr(list(open_store(agent.store).events("job")))


def test_a_key_in_a_live_objects_error_stays_out_of_the_prompt_in_process(monkeypatch):
    monkeypatch.setenv("SHOP_TOKEN", "made-up-0123456789")

    class Client:
        def fetch(self):
            raise RuntimeError("The shop turned down made-up-0123456789")

    agent = coder("client.fetch()", "final_answer(0)", executor_type="inprocess")
    agent.run("go", additional_args={"client": Client()})
    assert "turned down [hidden]" in last_prompt(agent)


def test_a_guess_that_fails_the_checks_is_not_the_answer():
    answers = []
    agent = coder(
        model=ScriptedModel([code("final_answer('card 4242')"), "card 4242"]),
        max_steps=1,
        final_answer_checks=[lambda answer: "4242" not in answer],
        step_callbacks={FinalAnswerStep: answers.append},
    )
    with pytest.raises(AgentMaxStepsError, match="failed the check") as raised:
        agent.run("Describe the payment.", return_full_result=True)
    assert (raised.value.result.output, answers) == (None, [])
