"""Saved agents and tools, batch results and exports in their first formats."""

import gzip
import json
import shutil
import subprocess
import sys
from decimal import Decimal

import pytest

from hutch import CodeAgent, Tool, ToolCallingAgent, evaluate, run_batch
from hutch._export.export import export_run
from hutch._store.store import open_store
from hutch.testing import ScriptedModel


def test_saved_tools_load(v1):
    define = Tool.from_folder(v1 / "saved_tool")
    assert [define(word) for word in ("tea", "hutch", "jam")] == ["a drink", "a cupboard", "?"]
    quote = Tool.from_dict(json.loads((v1 / "saved_tool.json").read_text()))
    assert (quote.name, quote.description, quote("jam").total) == ("quote", "Price an item.", Decimal("3.50"))


@pytest.mark.parametrize("form", ["folder", "dict"])
def test_saved_team_loads_and_runs(v1, form, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "made-up")
    if form == "folder":
        agent = CodeAgent.from_folder(v1 / "saved_agent", verbosity_level=-1)
    else:
        agent = CodeAgent.from_dict(json.loads((v1 / "saved_agent.json").read_text()), verbosity_level=-1)
    clerk = agent.managed_agents["clerk"]
    assert (agent.model.model_id, agent.max_steps, agent.budget.tokens) == ("large", 7, 50_000)
    assert (type(clerk), clerk.model.model_id, clerk.max_steps) == (ToolCallingAgent, "small", 3)
    assert clerk.tools["define"]("hutch") == "a cupboard"
    assert [check.__name__ for check in agent.final_answer_checks] == ["is_not_empty"]
    agent.model = ScriptedModel(["import csv\nfinal_answer(Order(item=quote('jam').item, total=rate))"])
    with agent:
        order = agent.run("Price the jam.")
    assert (type(order).__name__, order.item, order.total) == ("Order", "jam", Decimal("1.25"))
    assert "Be brief." in agent.model.calls[0].text


@pytest.fixture
def batch(v1, tmp_path):
    folder = shutil.copytree(v1 / "batch", tmp_path / "batch")
    (folder / "runs.db").write_bytes(gzip.decompress((folder / "runs.sqlite.gz").read_bytes()))
    return folder


@pytest.mark.parametrize("name", ["finished", "stopped"])
def test_batch_does_only_what_is_left(batch, shop, name):
    agent = shop.code_agent(batch / "runs.db", *["final_answer(receipt)"] * (name == "stopped"))
    summary = run_batch(agent, batch / "tasks.jsonl", batch / f"{name}.jsonl", concurrency=1, progress=False)
    results = list(summary.results())
    assert [(result["id"], result["output"]) for result in results] == [("a", "R-1"), ("b", "R-2")]
    assert (batch / results[0]["files"][0]).read_text() == "R-1"
    assert shop.made == []


def test_evaluation_is_scored_again_without_a_run(batch, shop):
    quiz = [{"task": "2 + 2?", "answer": 4}, {"task": "3 + 3?", "answer": 6}]
    summary = evaluate(shop.code_agent(batch / "runs.db"), quiz, batch / "scored.jsonl", progress=False)
    assert [(result["output"], result["correct"]) for result in summary.results()] == [(4, True), (5, False)]


def assert_holds(new, old):
    """A later export may have more members."""
    if isinstance(old, dict):
        for name in old:
            assert_holds(new[name], old[name])
    elif isinstance(old, list):
        for pair in zip(new, old, strict=True):
            assert_holds(*pair)
    else:
        assert new == old


@pytest.mark.parametrize("store", ["sqlite"], indirect=True)
def test_json_export_still_says_the_same(v1, store):
    old = json.loads((v1 / "exported.json").read_text())
    assert_holds(json.loads(export_run(open_store(store), "exported", "json")), old)


@pytest.mark.parametrize("store", ["sqlite"], indirect=True)
@pytest.mark.parametrize("written", ["then", "now"])
def test_exported_script_runs(v1, store, tmp_path, written):
    then, now = (v1 / "exported.py").read_text(), export_run(open_store(store), "exported", "py")
    (tmp_path / "script.py").write_text(then if written == "then" else now)
    done = subprocess.run([sys.executable, "script.py"], cwd=tmp_path, capture_output=True, text=True)
    assert done.stdout == "Final answer: ['LARGE', 'reserved-1', ['R-1', 'R-2'], 15, 3]\n", done.stderr
