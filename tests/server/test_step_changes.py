"""The stream from which the page keeps its copy of a run's steps."""

import json

import pytest
from support.needs import need_module

from hutch import ChatMessage, events
from hutch._memory.transcript import read_transcript
from hutch._store.store import open_store
from hutch._types.messages import ChatMessageStreamDelta
from hutch._types.steps import ActionStep

need_module("starlette")

from hutch._server.step_changes import StepChanges  # noqa: E402

START = {"task": "Go", "agent_name": None, "agent_type": "CodeAgent", "model_id": None}


def apply(copy, text):
    for change in json.loads(text.partition("data: ")[2])["changes"] if text else ():
        record = copy.setdefault(change["position"], {"parent": change["parent"]})
        record |= change["set"]
        record |= {name: record[name] + more for name, more in change["append"].items()}
    return copy


def numbered(*recorded):
    return [
        kind(run_id="run", parent_run_id=None, seq=seq, **fields)
        for seq, (kind, fields) in enumerate(recorded)
    ]


def test_a_copy_is_the_same_wherever_the_stream_broke(serve, desk, tmp_path):
    helper = serve(
        {"Help": ["print('a')\nfinal_answer(pay(1))"]}, agent={"name": "h", "description": "H."}
    ).agent
    server = serve(
        {"Go": ["1 / 0", "print('b')\nfinal_answer(h('Help'))"]}, agent={"managed_agents": [helper]}
    )
    run = server.run("Go")
    server.post(f"api/runs/{run['id']}/approvals/{run['calls'][0]['id']}", approved=True)
    *_, last, end = server.events(run["id"], route="steps")
    assert (end["output"], last["seq"]) == ("paid 1", end["last_seq"])
    assert [one["type"] for one in server.events(run["id"], end["last_seq"], "steps")] == ["end"]
    store = open_store(tmp_path / "runs.db")
    recorded = list(store.events(run["id"]))
    whole = apply({}, StepChanges(store, run["id"], -1)(recorded))
    assert [one["type"] for one in whole.values()] == ["run", "step", "step", "call", "run", "step", "call"]
    assert [one["printed"] for one in whole.values() if "printed" in one] == ["", "b\n", "a\n"]
    for seen in range(len(recorded)):
        copy = apply({}, StepChanges(store, run["id"], -1)(recorded[: seen + 1]))
        again = StepChanges(store, run["id"], seen)
        for event in recorded:
            apply(copy, again([event]))
        assert copy == whole


@pytest.mark.parametrize(("steps", "pieces"), [(1, 400), (200, 2)])
def test_each_piece_of_text_is_sent_once(steps, pieces):
    said, printed = "[said]" * pieces, "[printed]" * pieces
    step = [
        (events.StepStarted, {"step_number": 1, "kind": "action"}),
        *[(events.ModelDelta, {"delta": ChatMessageStreamDelta("[said]")})] * pieces,
        (events.ModelReplied, {"message": ChatMessage("assistant", said), "cost": None}),
        (events.CodeStarted, {"code": "[code]", "thought": "", "sandbox": None}),
        *[(events.CodePrinted, {"text": "[printed]"})] * pieces,
        (events.CodeFinished, {"logs": printed, "display": None, "error": None, "rolled_back": False}),
        (events.StepFinished, {"step": ActionStep(1)}),
    ]
    changes = StepChanges(None, "run", -1)
    sent = [changes([event]) for event in numbered((events.RunStarted, START), *step * steps)]
    counts = ["".join(sent).count(text) for text in ("[said]", "[printed]", "[code]")]
    assert counts == [steps * pieces, steps * pieces, steps]
    assert max(map(len, sent)) < 600


def test_time_in_the_queue_or_stopped_is_not_the_runs():
    ending = {
        "state": "cancelled",
        "output": None,
        "error": "",
        "token_usage": None,
        "cost": None,
        "files": [],
    }
    step = {"step_number": 1, "kind": "action"}
    run = read_transcript(
        numbered(
            (events.RunStarted, {**START, "timestamp": 0}),
            (events.StepStarted, {**step, "timestamp": 100}),
            (events.ModelReplied, {"message": ChatMessage("assistant", ""), "cost": None, "timestamp": 101}),
            (events.RunFinished, {**ending, "timestamp": 103}),
            (events.CodePrinted, {"text": "late", "timestamp": 150}),
            (events.RunStarted, {**START, "timestamp": 200}),
            (events.StepStarted, {**step, "timestamp": 300}),
            (events.StepFinished, {"step": ActionStep(1), "timestamp": 304}),
        )
    )
    assert (run.seconds, run.steps[0].seconds, run.steps[0].model_seconds) == (7, 7, 1)
