"""The shared replies, read and then run."""

import json
from pathlib import Path

import pytest
from support.replies import is_inventing, read_code

from hutch._types.errors import AgentParsingError
from hutch._worker.interpreter import Interpreter

CASES = [
    json.loads(line)
    for line in (Path(__file__).parents[1] / "cases/reply_cases.jsonl").read_text().splitlines()
]
ACTIONS = [case for case in CASES if case["answer"] is not None]
VARIANTS = {
    "as-written": lambda reply: reply,
    "crlf": lambda reply: reply.replace("\r\n", "\n").replace("\n", "\r\n"),
    "bom": lambda reply: "\ufeff" + reply,
    "padded": lambda reply: f"\n\n{reply}\n\n",
    "after-a-draft": lambda reply: f"<think>\n```python\nfinal_answer('draft')\n```\n</think>\n{reply}",
}


@pytest.mark.parametrize("variant", VARIANTS)
@pytest.mark.parametrize("case", CASES, ids=lambda case: case["id"])
def test_case(case, variant):
    reply = VARIANTS[variant](case["reply"])
    if case["answer"] is None:
        with pytest.raises(AgentParsingError):
            read_code(reply)
    else:
        outcome = Interpreter().run(read_code(reply).code)
        assert (outcome.is_final, outcome.value) == (True, case["answer"])


@pytest.mark.parametrize("case", ACTIONS, ids=lambda case: case["id"])
def test_nothing_after_an_invented_observation_is_read(case):
    action = read_code(case["reply"])
    longer = read_code(f"{case['reply']}\nObservation: 7\n```python\nwrong()\n```")
    assert (longer.code, longer.kept) == (action.code, action.kept)
    assert "dropped" in longer.notes[-1]
    assert read_code(action.kept).code == action.code


@pytest.mark.parametrize("case", ACTIONS, ids=lambda case: case["id"])
def test_stopping_a_stream_never_loses_code(case):
    reply = case["reply"]
    for length in range(len(reply) + 1):
        if is_inventing(reply[:length]):
            assert read_code(reply[:length]).code == read_code(reply).code
