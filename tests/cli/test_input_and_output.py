"""Piped data reaches the run, and charts reach the user."""

import re
import subprocess
from pathlib import Path

import pytest
from support.command import code, finished
from support.needs import need_module

READ_INPUT = code("import pathlib\nfinal_answer([len(p.read_bytes()) for p in pathlib.Path().iterdir()])")


def flags(hutch):
    return ["run", "Measure this.", *hutch.model(READ_INPUT), "--imports", "pathlib"]


@pytest.mark.parametrize(
    "data", [b"city,total\nOslo,4\n", bytes(range(256)) * 20_000], ids=["text", "binary"]
)
def test_piped_data_is_a_file_of_the_codes(hutch, data):
    assert hutch(*flags(hutch), stdin=data).json == [len(data)]
    assert not list((hutch.root / "tmp").glob("hutch-input-*"))


def test_a_redirected_file_is_read_unless_a_loop_is_reading_it(hutch):
    with hutch.write("tasks", "one\ntwo\n").open("rb", buffering=0) as file:
        assert finished(hutch.start(*flags(hutch), stdin=file)).json == [8]
        file.seek(4)
        assert finished(hutch.start(*flags(hutch), stdin=file)).json == []
        assert file.read() == b"two\n"


def test_an_agent_without_code_reads_piped_text(hutch):
    answer = '{"name": "final_answer", "arguments": {"answer": 1}}'
    done = hutch("run", "Sum.", *hutch.model(answer), "--action-type", "tool_calling", stdin=b"Oslo,4")
    assert (done.status, "Oslo,4" in str(hutch.server.requests)) == (0, True)


def test_an_idle_pipe_holds_nothing_up(hutch):
    process = hutch.start(*flags(hutch))
    assert (process.stdout.read(), process.wait()) == (b"[]\n", 0)


def test_data_that_comes_after_the_run_began_is_not_dropped_in_silence(hutch):
    process = hutch.start(*flags(hutch))
    assert b"idle" in process.stderr.readline()
    done = finished(process, b"late")
    assert (done.status, done.out, "--file -" in done.err) == (2, "", True)


@pytest.mark.skipif(not Path("/proc/self/fd").is_dir(), reason="needs /proc")
def test_a_slow_command_in_the_pipeline_is_waited_for(hutch):
    with subprocess.Popen("cat", stdin=subprocess.PIPE, stdout=subprocess.PIPE) as producer:
        process = hutch.start(*flags(hutch), stdin=producer.stdout)
        assert b"Waiting" in process.stderr.readline()
        producer.stdin.write(b"late")
    assert finished(process).json == [4]


def test_a_paused_run_has_its_piped_data_when_it_resumes(hutch):
    hutch.write("pay.py", "import hutch\n@hutch.tool(requires_approval=True)\ndef pay() -> None:\n  'Pay.'")
    model = hutch.model(code("pay()"), READ_INPUT)
    paused = hutch(
        "run", "Pay.", *model, "--json", "--imports", "pathlib", "--tools", "pay.py:pay", stdin=b"12"
    )
    done = hutch("resume", paused.json["run_id"], "--approve", paused.json["calls"][0]["id"], "--json")
    assert done.json["output"] == [2]


def test_charts_that_are_shown_or_inside_the_answer_are_kept_and_named(hutch):
    need_module("matplotlib")
    draw = """
        import matplotlib.pyplot as plt
        plt.plot([1, 2])
        plt.show()
        plt.bar(["a"], [3])
        final_answer({"total": 3, "chart": plt.gcf()})
    """
    done = hutch("run", "Draw.", *hutch.model(code(draw)), "--imports", "matplotlib.*")
    kept = sorted(map(str, hutch.folder.rglob("*.png")))
    assert re.findall(r"/\S+\.png", done.err.partition("hutch: ")[2]) == kept
    assert (len(kept), done.json) == (2, {"total": 3, "chart": kept[1]})
