import json
import random
import signal
import time

import pytest
from support.batches import answering, lines_of, results_in
from support.command import code, finished, leave_terminal, wait_until

BATCH = ("batch", "tasks.txt", "--agent", "app.py:agent", "--out", "out.jsonl")
PAYING = """
    import os, time
    from support.batches import obedient

    def note(name, n):
        with open(name, "a") as file:
            file.write(f"{n}\\n")

    def pay(n: int) -> int:
        note("paid", n)
        return n

    def think(text):
        if "receipt 3" in text and os.path.exists("hold"):
            note("held", 1)
            time.sleep(600)
        time.sleep(0.02)

    agent = obedient([pay], think)
"""


def paying_tasks(hutch, count):
    hutch.write("app.py", PAYING)
    task = "Run: n = {0} | n = pay(n); print('receipt', n, '.') | final_answer(n)"
    hutch.write("tasks.txt", "\n".join(task.format(n) for n in range(count)))


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGINT])
def test_a_run_under_way_is_resumed_even_before_the_first_line(hutch, number):
    paying_tasks(hutch, 4)
    hutch.write("tasks.txt", "\n".join(reversed(lines_of(hutch.folder / "tasks.txt"))))
    hold = hutch.write("hold", "")
    process = hutch.start(*BATCH, "--concurrency", 1 if number == signal.SIGKILL else 2)
    wait_until((hutch.folder / "held").exists)
    process.send_signal(number)
    assert finished(process).status == (130 if number == signal.SIGINT else -9)
    hold.unlink()
    assert hutch(*BATCH).status == 0
    assert [result["output"] for result in results_in(hutch.folder / "out.jsonl")] == [3, 2, 1, 0]
    assert sorted(lines_of(hutch.folder / "paid")) == list("0123")


def test_many_kills_leave_one_result_a_task_and_repeat_no_payment(hutch):
    paying_tasks(hutch, 60)
    chance, out = random.Random(0), hutch.folder / "out.jsonl"
    for lines in (1, 10, 20, 30):
        process = hutch.start(*BATCH, "--concurrency", 4)
        wait_until(lambda lines=lines: out.exists() and out.read_bytes().count(b"\n") >= lines)
        time.sleep(chance.uniform(0, 0.05))
        process.kill()
        finished(process)
    assert hutch(*BATCH).status == 0
    assert [(result["id"], result["output"]) for result in results_in(out)] == [(n + 1, n) for n in range(60)]
    paid = lines_of(hutch.folder / "paid")
    assert len(paid) == len(set(paid)) >= 60 - 4 * 4  # A call that a kill cut off may not have happened.


def test_tasks_from_a_pipe_with_model_flags_and_a_recorded_run(hutch):
    flags = hutch.model(code("final_answer(city * 2)"))
    done = hutch(
        "batch",
        "-",
        "--out",
        "o.jsonl",
        "--json",
        "--encoding",
        "cp1252",
        *flags,
        stdin=b"ID;Task;City\r\n01;Twice;\xc5s\r\n",
    )
    (result,) = results_in(hutch.folder / "o.jsonl")
    assert (done.status, done.json["states"], result["id"], result["output"]) == (
        0,
        {"success": 1},
        "01",
        "ÅsÅs",
    )
    assert "city * 2" in hutch("show", result["run_id"]).out


def test_failures_and_the_total_budget_set_the_status(hutch):
    hutch.write("tasks.txt", "\n".join(["\x1b[2Jno code", *answering(1, 2, 3)]))
    done = hutch(*BATCH, "--concurrency", 1, "--total-tokens", 200)
    assert (done.status, "budget of 200 tokens. No answer yet for 2 tasks" in done.message) == (4, True)
    done = hutch(*BATCH)
    assert (done.status, "Task 1: " in done.err, "3 success, 1 error" in done.out) == (1, True, True)


def test_many_runs_at_once_outgrow_a_low_limit_of_open_files(hutch):
    app = """
        import resource, threading
        from support.batches import obedient
        resource.setrlimit(resource.RLIMIT_NOFILE, (40, resource.getrlimit(resource.RLIMIT_NOFILE)[1]))
        everyone = threading.Barrier(24, timeout=40)
        agent = obedient(on_call=lambda text: everyone.wait())
    """
    hutch.write("app.py", app)
    hutch.write("tasks.txt", "Run: 1 | final_answer(2)\n" * 24)
    assert hutch(*BATCH, "--concurrency", 24, "--json").json["states"] == {"success": 24}


def test_a_waiting_call_is_answered_as_the_command_says(hutch):
    hutch.write("app.py", PAYING.replace("[pay], think", "[tool(pay, requires_approval=True)], store='r.db'"))
    hutch.write("app.py", "from hutch import tool\n" + (hutch.folder / "app.py").read_text())
    hutch.write("tasks.txt", "Run: final_answer(pay(1))")
    assert hutch(*BATCH).status == 5
    (waiting,) = results_in(hutch.folder / "out.jsonl")
    hutch("resume", waiting["run_id"], "--approve", waiting["calls"][0]["id"], "--agent", "app.py:agent")
    assert (hutch(*BATCH).status, lines_of(hutch.folder / "paid")) == (0, ["1"])


def test_a_waiting_call_is_answered_with_the_tools_alone_when_the_model_is_the_default(hutch):
    hutch.write("app.py", "from hutch import tool\npay = tool(lambda: 7, name='pay', requires_approval=True)")
    hutch.write("tasks.txt", "Pay.")
    hutch.model(code("final_answer(pay())"))
    hutch.env |= {"HUTCH_MODEL": "openai:scripted", "OPENAI_BASE_URL": hutch.server.url}
    assert hutch("batch", "tasks.txt", "--tools", "app.py:pay", "--out", "out.jsonl").status == 5
    (waiting,) = results_in(hutch.folder / "out.jsonl")
    done = hutch("resume", waiting["run_id"], "--approve", waiting["calls"][0]["id"], "--tools", "app.py:pay")
    assert done.out == "7\n"


def test_a_terminal_gets_a_bar(hutch):
    hutch.write("tasks.txt", "\n".join(answering(1, 2)))
    child = hutch.in_terminal(*BATCH)
    child.expect("━.*2/2")
    assert leave_terminal(child) == 0


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["batch", "tasks.txt"], "--out"),
        (["batch", "gone.csv", "--out", "o"], "gone.csv cannot be read"),
        (["batch", "tasks.txt", "--out", "tasks.txt"], "line 1 is not a hutch result"),
        (["eval", "tasks.txt", "--out", "o"], "line 1: there is no 'answer'"),
        (["eval", "table.csv", "--out", "o"], "table.csv has no column 'answer'"),
        (["eval", "short.csv", "--out", "o"], "line 3: there is no 'answer'"),
        (["eval", "tasks.txt", "--out", "o", "--match", "close"], "--match: match must be"),
        (["eval", "--compare", "a", "b", "--limit", "1"], "--limit cannot be used"),
    ],
)
def test_mistakes_get_one_message(hutch, words, message):
    hutch.write("tasks.txt", "Go")
    hutch.write("table.csv", "id,task\n1,Go\n")
    hutch.write("short.csv", "task,answer\nGo,1\nStop\n")
    done = hutch(*words)
    assert (done.status, message in done.message, lines_of(hutch.folder / "tasks.txt")) == (2, True, ["Go"])


def test_eval_scores_and_compares(hutch):
    rows = [{"question": task, "answer": "So 1+1=2.\n#### 1,002"} for task in answering(1002, "\x1b[2J", 7)]
    hutch.write("t.jsonl", "\n".join(map(json.dumps, rows)))
    hutch.write("judge.py", "def is_text(output, answer):\n    return isinstance(output, str)")
    common = ("eval", "t.jsonl", "--agent", "app.py:agent")
    done = hutch(*common, "--out", "a.jsonl")
    assert (done.status, "33.3% (1 correct)" in done.out, "6.1% to 79.2%" in done.out) == (0, True, True)
    done = hutch(*common, "--out", "b.jsonl", "--match", "judge.py:is_text", "--compare", "a.jsonl", "--json")
    assert (done.json["differing"], done.json["neither"], done.json["second"]["correct"]) == ([1, 2], 1, 1)
    done = hutch("eval", "--compare", "a.jsonl", "b.jsonl", "--html", "page.html")
    assert r"2 1002 WRONG \x1b[2J right \x1b[2J" in " ".join(done.out.split())
    assert "Only in a: 1. Only in b: 1." in (hutch.folder / "page.html").read_text()
