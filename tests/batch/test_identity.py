"""A task is known by its content, and its result by the agent that made it."""

import hashlib
import json
import random
import subprocess
import sys
from collections import Counter
from types import SimpleNamespace

import pytest
from support.batches import Obedient, answering, obedient, results_in
from support.needs import need_module

from hutch import CodeAgent, ToolCallingAgent, evaluate, run_batch
from hutch._batch.identity import content_hash, task_hash
from hutch._batch.tasks import read_tasks

PAYING = "Run: r = pay(n); print('receipt', r, '.') | final_answer(r)"


class Bank:
    def __init__(self, store):
        self.paid, self.store = [], store

    def pay(self, n: int) -> int:
        self.paid.append(n)
        return n

    def agent(self, stop_after=None, **options):
        def think(text):
            if f"receipt {stop_after} ." in text:
                raise KeyboardInterrupt

        return obedient([self.pay], think, store=self.store, executor_type="inprocess", **options)

    def batch(self, numbers, out, stop_after=None, **options):
        rows = [{"task": PAYING, "n": n} for n in numbers]
        summary = run_batch(self.agent(stop_after, **options), rows, out, concurrency=1, progress=False)
        return [(result["id"], result["output"]) for result in summary.results()]


@pytest.fixture
def bank(tmp_path):
    return Bank(tmp_path / "runs.db")


@pytest.mark.parametrize("name", ["results.jsonl", "results.csv"])
@pytest.mark.parametrize("edited", [[6, 7, 8, 9], [9, 8, 7], [8, 9], [7, 7, 8, 8, 9], [70, 80, 9]])
def test_editing_the_rows_of_a_stopped_batch_repeats_no_call(bank, tmp_path, name, edited):
    with pytest.raises(KeyboardInterrupt):
        bank.batch([7, 8, 9], tmp_path / name, stop_after=8)
    assert bank.batch(edited, tmp_path / name) == list(enumerate(edited, 1))
    assert Counter(bank.paid) == Counter(edited) | Counter([7, 8])


def test_rows_may_come_and_go_with_no_store(out):
    bank, chance, most = Bank(None), random.Random(0), Counter()
    for _ in range(12):
        numbers = chance.choices(range(5), k=chance.randint(1, 6))
        assert bank.batch(numbers, out) == list(enumerate(numbers, 1))
        most |= Counter(numbers)
        assert Counter(bank.paid) == most


def test_equal_tasks_keep_the_results_of_their_own_ids(out):
    bank = Bank(None)
    rows = [{"id": name, "task": PAYING, "n": 1} for name in "abc"]
    runs = {result["id"]: result["run_id"] for result in run_batch(bank.agent(), rows, out).results()}
    again = run_batch(bank.agent(), [rows[2], rows[0] | {"id": "d"}, rows[0]], out).results()
    assert [result["run_id"] for result in again] == [runs["c"], runs["b"], runs["a"]]


def test_an_edited_attachment_makes_a_new_task(out, tmp_path):
    row = {"task_id": "a", "Question": "Run: final_answer(open('n.txt').read())", "Level": 1}
    (tmp_path / "t.jsonl").write_text(json.dumps(row | {"file_name": "n.txt"}))
    for text in "12":
        (tmp_path / "n.txt").write_text(text)
        assert [one["output"] for one in run_batch(obedient(), tmp_path / "t.jsonl", out).results()] == [text]


def test_variables_that_print_alike_are_told_apart():
    image, polars = need_module("PIL.Image"), need_module("polars")
    values = [
        *(image.new("L", (2, 2), shade) for shade in (0, 1)),
        *([polars.DataFrame({"n": [0] * 50 + [n] + [0] * 50})] for n in (0, 1)),
        *(type("Row", (), {"__init__": lambda self, n: vars(self).update(n=n)})(n) for n in (0, 1)),
        *(SimpleNamespace(n=1), (1,), [1], {1: 2}, {"1": 2}),
    ]
    assert len({content_hash(task) for task in read_tasks({"task": "Go", "x": x} for x in values)}) == len(
        values
    )


def test_a_hash_is_the_same_in_every_process():
    code = (
        "from hutch._batch import identity, tasks\n"
        "row = {'task': 'Go', 'x': [set('abcdef'), object(), open]}\n"
        "print(identity.content_hash(*tasks.read_tasks([row])))"
    )
    assert (
        len({subprocess.check_output([sys.executable, "-c", code], env={"PYTHONHASHSEED": n}) for n in "12"})
        == 1
    )


def warm():
    model = Obedient()
    model.kwargs["temperature"] = 1
    return CodeAgent([], model)


OTHERS = {
    "another model, Obedient": lambda: obedient(model_id="large"),
    "other model settings": warm,
    "other instructions": lambda: obedient(instructions="Be brief."),
    "with other instructions": lambda: obedient(prompt_templates={"system_prompt": "Obey."}),
    "other tools": lambda: obedient([Bank(None).pay]),
    "and tools": lambda: obedient(managed_agents=[obedient(name="helper", description="Helps.")]),
    "other settings": lambda: ToolCallingAgent([], Obedient()),
    "with other settings": lambda: obedient(output_type=str),
}


@pytest.mark.parametrize("message", OTHERS)
def test_another_agent_inherits_no_result(out, message):
    tasks = [{"task": answering(1)[0], "answer": 1}]
    evaluate(obedient(executor_type="inprocess"), tasks, out)
    before = out.read_bytes()
    with pytest.raises(ValueError, match=message):
        evaluate(OTHERS[message], tasks, out)
    assert out.read_bytes() == before


def test_another_agent_inherits_no_stopped_run_unless_it_is_allowed(bank, out):
    with pytest.raises(KeyboardInterrupt):
        bank.batch([7], out, stop_after=7, model_id="small")
    with pytest.raises(ValueError, match="another model, small"):
        bank.batch([7], out, model_id="large")
    run_batch(bank.agent(model_id="large"), [{"task": PAYING, "n": 7}], out, allow_other_agent=True)
    assert (results_in(out)[0]["agent"]["model"], bank.paid) == ("large", [7])


def test_a_model_that_never_replied_may_be_replaced(out, tmp_path):
    def unknown(text):
        raise ValueError("No such model.")

    store = tmp_path / "runs.db"
    assert run_batch(obedient([], unknown, "tpyo", store=store), answering(1), out).states == {"error": 1}
    assert run_batch(obedient(model_id="typo", store=store), answering(1), out).states == {"success": 1}


def test_a_run_stopped_under_format_1_is_found_after_rows_have_moved(bank, out):
    (task,) = read_tasks([{"task": PAYING, "n": 7}])
    run_id = "0123abcd-" + hashlib.sha256(f'"1"{task_hash(task)}'.encode()).hexdigest()[:16]
    with pytest.raises(KeyboardInterrupt):
        bank.agent(stop_after=7).run(PAYING, additional_args={"n": 7}, run_id=run_id)
    out.touch()
    out.with_name(f".{out.name}.lock").write_text("0123abcd")
    with pytest.raises(ValueError, match="another model"):
        bank.batch([6, 7], out, model_id="large")
    with pytest.raises(KeyboardInterrupt):
        bank.batch([6, 7], out, stop_after=6)
    assert (bank.batch([5, 6, 7], out), bank.paid) == ([(1, 5), (2, 6), (3, 7)], [7, 6, 5])
