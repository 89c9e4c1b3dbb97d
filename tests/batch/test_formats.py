"""An output file has the format that its name says."""

import csv
import json
import shutil
from pathlib import Path

import pytest
from support.batches import answering, obedient, results_in

from hutch import evaluate, run_batch
from hutch._batch.report import Report

VALUES = [391, -2.5, "-7", "=1+1", " @x", 'a,"b"\r\n\tZoë', None, {"a": [1]}, "\ud800"]
CELLS = ["391", "-2.5", "-7", "'=1+1", "' @x", 'a,"b"\r\n\tZoë', "", '{"a": [1]}', r"\ud800"]


def agent(on_call=None):
    return obedient(on_call=on_call, executor_type="inprocess")


def outputs_in(path):
    if path.suffix == ".json":
        return [result["output"] for result in json.loads(path.read_bytes())]
    with path.open(newline="", encoding="utf-8-sig") as file:
        return [row["output"] for row in csv.DictReader(file, delimiter=",\t"[path.suffix == ".tsv"])]


@pytest.mark.parametrize(("name", "outputs"), [("r.CSV", CELLS), ("r.tsv", CELLS), ("r.json", VALUES)])
def test_the_format_is_written_and_carries_on_with_nothing_lost(tmp_path, name, outputs):
    calls, out = [], tmp_path / name
    run_batch(agent(calls.append), answering(*VALUES), out, limit=4)
    summary = run_batch(agent(calls.append), answering(*VALUES), out)
    assert (outputs_in(out), [result["output"] for result in summary.results()]) == (outputs, VALUES)
    assert len(calls) == len(VALUES)
    out.unlink()
    run_batch(agent(calls.append), answering(391), out)
    assert len(calls) == len(VALUES) + 1


def test_a_stopped_batch_leaves_a_table_of_what_is_done(tmp_path):
    def stop(text):
        if "final_answer(2)" in text:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        run_batch(agent(stop), answering(1, 2), tmp_path / "r.csv", concurrency=1)
    assert outputs_in(tmp_path / "r.csv") == ["1"]


def test_tables_are_scored_and_compared_by_content(tmp_path):
    tasks = [{"task": task, "answer": 1} for task in answering(1, 2)]
    evaluate(agent(), tasks, tmp_path / "a.csv")
    evaluate(agent(), tasks[::-1], tmp_path / "b.json")
    assert Report([tmp_path / "a.csv", tmp_path / "b.json"]).comparison()["both"] == 1
    assert (tmp_path / "a.csv").read_text("utf-8-sig").splitlines()[1].startswith("1,1,true,1,")


def test_format_1_under_the_name_of_a_table_becomes_that_table(tmp_path, caplog):
    fixture = Path(__file__).parent / "fixtures" / "results-1.jsonl"
    out, calls = Path(shutil.copy(fixture, tmp_path / "r.csv")), []
    summary = run_batch(agent(calls.append), [{"id": 2, "task": "Run: final_answer(None)"}], out)
    assert (outputs_in(out), list(summary.results()), calls) == ([""], results_in(fixture)[1:], [])
    assert "do not say which agent made them" in caplog.text


@pytest.mark.parametrize("name", ["r.xlsx", "r.parquet", "r.jsonl.gz", "r.html", "r.db"])
def test_other_formats_are_refused_before_any_work(tmp_path, name):
    with pytest.raises(ValueError, match=f"End the name .*{name} in"):
        run_batch(agent(pytest.fail), answering(1), tmp_path / name)
    assert not list(tmp_path.iterdir())


def test_a_page_must_be_named_as_one(out, tmp_path):
    with pytest.raises(ValueError, match="The page is HTML"):
        evaluate(agent(pytest.fail), [{"task": "Go", "answer": 1}], out, html=tmp_path / "report.pdf")


@pytest.mark.parametrize(
    ("name", "text"), [("t.csv", "id,task\n1,Go\n"), ("t.json", '{"id": 1, "task": "Go"}\n')]
)
def test_a_file_of_the_users_own_is_left_alone(tmp_path, name, text):
    (tmp_path / name).write_text(text)
    with pytest.raises(ValueError, match="not a hutch result"):
        run_batch(agent(pytest.fail), tmp_path / name, tmp_path / name)
    assert [path.read_text() for path in tmp_path.iterdir()] == [text]
