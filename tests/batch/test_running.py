import asyncio
import json
import shutil
import sqlite3
import subprocess
import sys
import threading
import time
from pathlib import Path

import pytest
from support.batches import TOKENS_A_CALL, answering, obedient, results_in
from support.needs import need_module

from hutch import Budget, LocalPythonExecutor, tool
from hutch._batch.api import run_batch
from hutch._batch.results_file import open_results

FIXTURE = Path(__file__).parent / "fixtures" / "results-1.jsonl"
FIXTURE_TASKS = [
    {"id": "007", "task": "Run: final_answer([name, n])", "name": "Zoë", "n": {"b": 1, "a": [2.5]}},
    {"id": 2, "task": "Run: final_answer(None)"},
]


def never(text):
    raise AssertionError("The model was called.")


def test_each_task_gets_a_line_in_its_own_type_and_a_failure_stops_nothing(out):
    values = [7, "7", 2.5, None, True, {"a": [1]}, "a\u2028b\ud800"]
    summary = run_batch(obedient(), ["no code here", *answering(*values), "Run: final_answer(1e999)"], out)
    failed, *results = results_in(out)
    assert [result["output"] for result in results] == [*values, "inf"]
    assert (failed["id"], failed["state"], "model call failed" in failed["error"]) == (1, "error", True)
    usage = {"input_tokens": 90, "output_tokens": 10, "total_tokens": 100}
    assert results[0].items() >= {"id": 2, "state": "success", "steps": 1, "token_usage": usage}.items()
    assert len({result["run_id"] for result in results}) == 8
    assert (summary.states, summary.token_usage.total_tokens) == ({"success": 8, "error": 1}, 800)
    assert list(summary.results()) == [failed, *results]
    assert [path.name for path in out.parent.iterdir()] == [out.name]


@pytest.mark.parametrize("concurrency", [1, 2])
def test_an_exit_or_a_cancelled_coroutine_fails_only_its_task(out, concurrency):
    def think(text):
        if "Run: exit" in text:
            raise SystemExit(3)

    def leave() -> None:
        raise asyncio.CancelledError

    tasks = ["Run: exit", "Run: leave()", *answering(1)]
    run_batch(obedient([leave], think), tasks, out, concurrency=concurrency)
    assert [(result["state"], result["error"]) for result in results_in(out)] == [
        ("error", "SystemExit: 3"),
        ("error", "CancelledError"),
        ("success", None),
    ]


def test_variables_belong_to_their_task_and_may_be_any_value(out):
    frame = need_module("pandas").DataFrame({"n": [1, 2]})
    tasks = [
        {"task": "Run: final_answer([int(x.n.sum()), type(y).__name__])", "x": frame, "y": (1,)},
        {"task": "Run: x | final_answer('unset')"},
    ]
    run_batch(obedient(additional_authorized_imports=["pandas"]), iter(tasks), out, concurrency=1)
    assert [result["output"] for result in results_in(out)] == [[3, "tuple"], "unset"]
    assert run_batch(obedient(on_call=never), tasks, out).states == {"success": 2}


def test_concurrency_is_reached_and_not_passed(out):
    barrier, inside, peaks = threading.Barrier(3, timeout=60), [], []

    def meet(text):
        inside.append(text)
        barrier.wait()
        peaks.append(len(inside))
        inside.remove(text)

    assert run_batch(obedient(on_call=meet), answering(*range(9)), out, concurrency=3).states == {
        "success": 9
    }
    assert max(peaks) == 3


def test_one_at_a_time_keeps_tools_on_the_callers_thread(out):
    connection = sqlite3.connect(":memory:")

    def query() -> int:
        return connection.execute("SELECT 42").fetchone()[0]

    with LocalPythonExecutor([]) as executor:
        agent = obedient([query], executor=executor)
        with pytest.raises(ValueError, match="one executor"):
            run_batch(agent, answering(1), out, concurrency=2)
        run_batch(agent, ["Run: final_answer(query())"] * 2, out)
    assert [result["output"] for result in results_in(out)] == [42, 42]


def test_the_rate_limit_is_shared_with_sub_agents(out):
    times = []
    helper = obedient(on_call=lambda _: times.append(time.monotonic()), name="helper", description="Helps.")
    agent = obedient(on_call=helper.model.on_call, managed_agents=[helper])
    began = time.monotonic()
    run_batch(agent, ["Run: final_answer(helper('Run: final_answer(1)'))"] * 4, out, requests_per_minute=300)
    assert len(times) == 8
    assert all(moment - began >= 0.2 * number for number, moment in enumerate(sorted(times)))


def test_the_total_budget_holds_across_commands_and_a_larger_one_carries_on(out, tmp_path):
    calls = []
    agent = obedient(on_call=calls.append, store=tmp_path / "runs.db")
    tasks = [f"Run: n = {n} | final_answer(n)" for n in range(4)]
    for _ in range(2):
        summary = run_batch(agent, tasks, out, concurrency=1, budget=Budget(tokens=3 * TOKENS_A_CALL))
        assert (len(calls), summary.states) == (3, {"success": 1, "budget_exceeded": 1})
        assert summary.stopped == "The batch reached its budget of 300 tokens."
    summary = run_batch(agent, tasks, out, concurrency=1, budget=Budget(tokens=8 * TOKENS_A_CALL))
    assert (len(calls), summary.stopped, summary.token_usage.total_tokens) == (8, None, 800)
    assert [result["output"] for result in results_in(out)] == [0, 1, 2, 3]


def test_the_budget_counts_runs_that_were_cut_off_without_a_line(out, tmp_path):
    def interrupt() -> None:
        raise KeyboardInterrupt

    tasks, store = ["Run: 1 | 2 | stop() | 4 | final_answer(5)"], tmp_path / "runs.db"
    interrupt.__name__ = "stop"
    with pytest.raises(KeyboardInterrupt):
        run_batch(obedient([interrupt], store=store), tasks, out, concurrency=1)
    summary = run_batch(obedient([interrupt], never, store=store), tasks, out, budget=Budget(tokens=300))
    assert (summary.states, summary.token_usage.total_tokens) == ({"budget_exceeded": 1}, 300)


def test_a_total_cost(out):
    with pytest.raises(ValueError, match="needs a price"):
        run_batch(obedient(), answering(1), out, budget=Budget(cost=1))
    priced = obedient(model_id="gpt-4o")
    summary = run_batch(priced, answering(*range(9)), out, concurrency=1, budget=Budget(cost=0.0009))
    assert (summary.finished, summary.cost) == (3, pytest.approx(3 * (90 * 2.5 + 10 * 10) / 1e6))


def test_a_failed_run_is_resumed_and_its_line_replaced(out, tmp_path):
    paid = []

    def pay() -> int:
        paid.append(1)
        return 5

    def outage(text):
        if "receipt 5" in text:
            raise ConnectionError("down")

    tasks, store = (
        ["Run: n = pay(); print('receipt', n) | final_answer(n)", *answering(1)],
        tmp_path / "runs.db",
    )
    assert run_batch(obedient([pay], outage, store=store), tasks, out).states == {"error": 1, "success": 1}
    run_batch(obedient([pay], store=store), tasks, out)
    assert ([(one["output"], one["steps"]) for one in results_in(out)], paid) == ([(5, 2), (1, 1)], [1])


def test_a_waiting_run_is_picked_up_once_it_is_approved(out, tmp_path):
    @tool(requires_approval=True)
    def pay(n: int) -> int:
        return n

    agent, tasks = obedient([pay], store=tmp_path / "runs.db"), ["Run: final_answer(pay(3))"]
    (waiting,) = run_batch(agent, tasks, out).results()
    assert (waiting["state"], waiting["calls"][0]["arguments"]) == ("awaiting_approval", {"n": 3})
    agent.resume(waiting["run_id"], {waiting["calls"][0]["id"]: True})
    assert [result["output"] for result in run_batch(agent, tasks, out).results()] == [3]


@pytest.mark.parametrize("forget", [Path.unlink, lambda path: path.write_text("")])
def test_a_new_results_file_reuses_no_run_of_the_store(out, tmp_path, forget):
    calls = []
    for _ in range(2):
        run_batch(obedient(on_call=calls.append, store=tmp_path / "runs.db"), answering(1), out)
        forget(out)
    assert len(calls) == 2


def test_files_and_pictures_are_kept(out):
    image = need_module("PIL.Image")
    tasks = [f"Run: open('n.txt', 'w').write('{n}') | final_answer({n})" for n in range(6)]
    tasks.append("Run: import PIL.Image; final_answer(PIL.Image.new('RGB', (3, 2)))")
    run_batch(obedient(additional_authorized_imports=["PIL.*"]), tasks, out, concurrency=3)
    *texts, picture = [out.parent / file for result in results_in(out) for file in result["files"]]
    assert [file.read_text() for file in texts] == list("012345")
    with image.open(picture) as opened:
        assert opened.size == (3, 2)


def test_format_1_is_read_and_left_as_it_is(out):
    shutil.copy(FIXTURE, out)
    assert run_batch(obedient(on_call=never), FIXTURE_TASKS, out).states == {"success": 2}
    assert out.read_bytes() == FIXTURE.read_bytes()
    out.write_bytes(FIXTURE.read_bytes().splitlines(keepends=True)[1])
    run_batch(obedient(), FIXTURE_TASKS, out)
    new, old = results_in(out)
    assert (new["format"], new["task_hash"], old) == (
        2,
        results_in(FIXTURE)[0]["task_hash"],
        results_in(FIXTURE)[1],
    )


@pytest.mark.parametrize("kept", [1, 9, 33, -2, -1])
@pytest.mark.parametrize("padding", [b"", b"\0" * 20])
def test_a_torn_last_line_is_made_again(out, kept, padding):
    first, second = FIXTURE.read_bytes().splitlines(keepends=True)
    out.write_bytes(second + first[:kept] + padding)
    run_batch(obedient(executor_type="inprocess"), [*FIXTURE_TASKS, {"id": 3, "task": answering(3)[0]}], out)
    assert [result["output"] for result in results_in(out)] == [["Zoë", {"b": 1, "a": [2.5]}], None, 3]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("My notes", "line 1 is not a hutch result"),
        (json.dumps(FIXTURE_TASKS[1]), "line 1 is not a hutch result"),
        ('{"id": 2, "format": 3}\n', "from a newer hutch"),
    ],
)
def test_a_results_file_that_does_not_fit_is_refused_and_left_alone(out, content, message):
    before = content.encode()
    out.write_bytes(before)
    with pytest.raises(ValueError, match=message):
        run_batch(obedient(on_call=never), FIXTURE_TASKS, out)
    assert out.read_bytes() == before


def test_two_batches_cannot_share_a_results_file(out):
    with open_results(out), pytest.raises(ValueError, match="Another batch is writing"):
        run_batch(obedient(), answering(1), out)


def test_a_limit_takes_the_first_tasks_and_drops_no_result(out):
    assert run_batch(obedient(), answering(1, 2, 3), out, limit=2).tasks == 2
    assert run_batch(obedient(on_call=never), answering(1, 2, 3), out, limit=1).states == {"success": 1}
    assert [result["id"] for result in results_in(out)] == [1, 2]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"concurrency": 0}, "concurrency must be"),
        ({"limit": 0}, "limit must be"),
        ({"requests_per_minute": 0}, "above 0"),
        ({"budget": Budget(seconds=5)}, "takes tokens and cost"),
        ({"ray": "auto"}, "pass a function"),
        ({"encoding": "cp1252"}, "only to a file"),
        ({"task_column": "prompt"}, "no column 'prompt'"),
        ({"tasks": [{"task": "Go", "final_answer": 1}]}, "name of a tool"),
        ({"out": "."}, "need a file"),
    ],
)
def test_wrong_arguments_are_refused(out, options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        run_batch(**{"agent": obedient(on_call=never), "tasks": ["Go"], "out": out} | options)


BOOKKEEPING = """
import tracemalloc
from pathlib import Path
from hutch._batch import batch, local, meter, progress, tasks
from hutch._batch import task_runner

for count in (10, 500, 1500):
    path = Path(f"{count}.txt")
    path.write_text("".join(f"Task {number}\\n" for number in range(count)))
    pool = local.LocalPool(lambda *_: task_runner.failure("Not run."), meter.Meter(meter.BatchLimits()), 1)
    tracemalloc.start()
    with batch.open_batch(tasks.read_tasks(path), path.with_suffix(".jsonl")) as opened:
        assert opened.run(pool, progress.Progress(bar=False, failures=False)).finished == count
    print(tracemalloc.get_traced_memory()[1])
    tracemalloc.stop()
"""


def test_the_bookkeeping_holds_nothing_for_each_task(tmp_path):
    """In a process of its own, where no other test's threads allocate."""
    _, few, many = map(
        int, subprocess.check_output([sys.executable, "-c", BOOKKEEPING], cwd=tmp_path).split()
    )
    assert many - few < 1_000 * 40  # Less than a set of their ids would take.
