"""The experiments' machinery. No model here says anything about the quality of answers."""

import importlib.util
import itertools
import json
import os
import subprocess
import sys

import pytest
from support.batches import results_in
from support.model_server import Failure, ModelServer, Reply
from support.needs import CHECKOUT, need_module
from support.small_models import TEXT_MODEL

from hutch._batch.tasks import Task

EVIDENCE = CHECKOUT / "benchmarks" / "evidence"


def load(name):
    spec = importlib.util.spec_from_file_location(f"evidence_{name}", EVIDENCE / f"{name}.py")
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def start(*words):
    environment = {name: value for name, value in os.environ.items() if not name.startswith("OPENAI_")}
    command = [sys.executable, EVIDENCE / "run.py", *map(str, words)]
    return subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, env=environment
    )


def experiment(*words):
    with start(*words) as process:
        return process.communicate()[0], process.returncode


@pytest.fixture
def problems(tmp_path):
    need_module("smolagents"), need_module("openai")
    rows = [{"question": f"What is {n} plus 0?", "answer": f"It is {n}.\n#### {n}"} for n in (7, 8, 7)]
    (tmp_path / "test.jsonl").write_text("\n".join(map(json.dumps, rows)))
    return tmp_path / "test.jsonl"


@pytest.mark.parametrize("seed", range(5))
def test_every_generated_answer_is_reached_through_the_tools(seed):
    make = load("shop").Shop
    shop = make(seed)
    cases, tools = shop.cases(), {tool.__name__: tool for tool in shop.tools()}
    assert len({case.task for case in cases}) == 30
    assert [eval(case.solution, tools) for case in cases] == [case.answer for case in cases]
    assert cases == make(seed).cases() != make(seed + 1).cases()


def test_gsm8k_carries_on_after_a_kill_and_treats_both_sides_alike(tmp_path, problems):
    ours = Reply("<code>final_answer(7)</code>", usage=(100, 5))
    theirs = Reply("<code>final_answer(8)</code>", usage=(1000, 5))
    with ModelServer([theirs, Reply(stall="headers"), theirs, theirs, ours, ours, ours]) as server:
        words = ("gsm8k", tmp_path, "--data", problems, "--api-base", server.url)
        with start(*words) as process:
            try:
                server.wait_for_request(2, timeout=150)
            finally:
                process.kill()
        printed, _ = experiment(*words)
    assert "| Accuracy | 33.3% (6.1% to 79.2%) | 66.7% (20.8% to 93.9%) | +33.3%" in printed
    assert "| 1,000.0 | 100.0 | 0.10 (0.10 to 0.10) | at most 0.25: met |" in printed
    assert [(one.body["temperature"], one.body["max_tokens"]) for one in server.requests] == [(0, 512)] * 7
    assert not any("####" in request.text for request in server.requests)
    assert "final_answer(8)" in (tmp_path / "gsm8k" / "smolagents" / "2.txt").read_text()
    assert "another max_steps" in experiment(*words, "--max-steps", 2)[0]


def test_dabench_scores_every_value_as_text_or_as_a_number():
    is_right, answer = load("dabench").is_right, [["mean", "2.50"], ["shape", "not normal"]]
    assert is_right("@shape[not normal], @other[1]\n@mean[ 2.5 ]", answer)
    assert is_right(["@mean[1]", "@mean[2.50]", "@shape[not normal]"], answer)
    wrong = ["@mean[2.5]", "@mean[2.51] @shape[not normal]", "@mean[2.5] @shape[Not normal]", {"mean": 2.5}]
    assert not any(is_right(output, answer) for output in wrong)


def test_dabench_gives_both_sides_the_table_and_stops_in_pairs_when_its_time_is_up(tmp_path):
    need_module("smolagents"), need_module("openai"), need_module("pandas")
    (tmp_path / "tables").mkdir()
    (tmp_path / "tables" / "t.csv").write_text("price\n2\n3\n")
    row = {"constraints": "None.", "format": "@mean[value]", "file_name": "t.csv"}
    rows = [
        row | {"id": n, "question": f"Q{n}?", "common_answers": [["mean", "2.50"]]} for n in range(9, 2, -1)
    ]
    (tmp_path / "practice.jsonl").write_text("\n".join(map(json.dumps, rows)))
    solve = "<code>import pandas as pd\nfinal_answer(f\"@mean[{pd.read_csv('t.csv').price.mean()}]\")</code>"
    too_long = Failure(400, "Too long: context_length_exceeded")
    theirs = [
        too_long,
        Reply("<code>final_answer(2.5)</code>", usage=(1000, 5)),
        *[Reply(solve, usage=(1000, 5))] * 3,
    ]
    with ModelServer([*theirs, *[Reply(solve, usage=(100, 5))] * 7]) as server:
        words = ("dabench", tmp_path, "--data", tmp_path, "--practice", "--api-base", server.url)
        printed, _ = experiment(*words, "--hours", 1e-9)
        alone, status = experiment(*words, "--only", "hutch")
    assert "Tasks: 5." in printed and "| Accuracy | 60.0% (23.1% to 88.2%) | 100.0%" in printed, printed
    assert (
        "| Ended in an error | 1 | 0 |\n| Not in the format | 1 | 0 |" in printed
        and "Not final" not in printed
    )
    assert status == 0 and "Tasks: 7. Accuracy of hutch: 100.0%" in alone
    assert [
        request.text.count(f"Q{n}?")
        for request, n in zip(server.requests, [9, 8, 7, 6, 5] * 2 + [4, 3], strict=True)
    ] == [1] * 12
    assert not any("2.50" in request.text for request in server.requests)
    transcript = (tmp_path / "dabench-practice" / "hutch" / "9.txt").read_text()
    assert "price" in transcript.partition("=== assistant")[0] and "=== result\n@mean[2.5]" in transcript


def test_actions_runs_both_kinds_on_all_thirty(tmp_path):
    cases = load("shop").Shop(3).cases()

    def reply(request):
        case = next(case for case in cases if case.task in request.text)
        if "tools" not in request.body:
            return f"```python\nfinal_answer({case.solution})\n```"
        if len(request.body["messages"]) == 2:
            return Reply(calls=[("customers_in", {"city": "Cork"})])
        return Reply(calls=[("final_answer", {"answer": case.answer if "only" in case.task else -1})])

    with ModelServer(itertools.repeat(reply)) as server:
        words = ("actions", tmp_path, "--api-base", server.url, "--concurrency", 4)
        printed, status = experiment(*words, "--seed", 3)
        assert "another seed" in experiment(*words, "--seed", 5)[0]
    assert status == 0, printed
    assert "| Accuracy | 50.0% (33.2% to 66.8%) | 100.0% (88.6% to 100.0%) |" in printed
    assert "| Steps a task | 2.0 | 1.0 | 0.50 (0.50 to 0.50) |" in printed
    assert "| Seconds a task | not timed |" in printed
    assert "<svg" in (tmp_path / "actions" / "report.html").read_text()


@pytest.mark.real_model
@pytest.mark.timeout(600)
def test_a_real_model_serves_both_libraries_and_counts_a_stopped_reply_exactly(tmp_path, monkeypatch):
    need_module("mistralrs"), need_module("transformers"), need_module("openai")
    for name in ("RAYON_NUM_THREADS", "CANDLE_NUM_THREADS"):
        monkeypatch.setenv(name, "1")
    serving, sides = load("serving"), load("sides")
    settings = {"model": TEXT_MODEL, "temperature": 0, "max_tokens": 4, "max_steps": 1}
    messages = [{"role": "system", "content": "Help."}, {"role": "user", "content": "Name France's capital."}]
    completer = serving.Completer(TEXT_MODEL)
    with serving.serving(completer) as address:
        server = {"api_base": address, "api_key": "none"}
        theirs = sides.make_agent(need_module("smolagents"), "CodeAgent", [], settings, server).model
        completer.read_ahead("Help.")
        whole, stopped = theirs.generate(messages), theirs.generate(messages, stop_sequences=[" "])
        ours = sides.make_agent(need_module("hutch"), "ToolCallingAgent", [], settings, server)
        sides.run_side(
            lambda: ours, [Task(1, "Add 1 and 1.", "", "", answer=2)], tmp_path / "json.jsonl", None
        )
    assert stopped.content == whole.content.partition(" ")[0] != whole.content
    assert stopped.token_usage.input_tokens == whole.token_usage.input_tokens
    (result,) = results_in(tmp_path / "json.jsonl")
    assert (result["state"], result["steps"]) == ("max_steps_error", 2)
