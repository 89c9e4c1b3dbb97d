import csv
import io
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.needs import need_data, need_module

from hutch._batch.batch import open_batch
from hutch._batch.errors import BatchInputError
from hutch._batch.tasks import read_tasks

CLEAN = 'id,task,first name\n007,"Add 1, 2; then ""stop""",Zoë\n1e3,"Two\nlines cost 5 €",\n'
MEANING = [
    ("007", 'Add 1, 2; then "stop"', {"first_name": "Zoë"}),
    ("1e3", "Two\nlines cost 5 €", {"first_name": ""}),
]


def table(delimiter, edit=lambda rows: rows):
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter).writerows(edit(list(csv.reader(io.StringIO(CLEAN)))))
    return text.getvalue()


@pytest.fixture
def read(tmp_path):
    def read(name, content, **options):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return [(task.id, task.text, task.variables) for task in read_tasks(tmp_path / name, **options)]

    return read


SAVED = {
    "clean.csv": CLEAN,
    "bom.csv": CLEAN.encode("utf-8-sig"),
    "windows.CSV": CLEAN.replace("\n", "\r\n"),
    "old-mac.csv": CLEAN.replace("\n", "\r"),
    "semicolons.csv": table(";"),
    "sep-line.csv": "sep=;\r\n" + table(";"),
    "tabs.tsv": table("\t"),
    "unicode-text.txt": ("Tasks\t\t\r\n" + table("\t")).encode("utf-16"),
    "no-mark.csv": CLEAN.encode("utf-16-le"),
    "no-suffix": CLEAN,
    "headings.csv": table(",", lambda rows: [[" ID ", "\xa0Question", "First  Name "], *rows[1:]]),
    "titles.csv": table(";", lambda rows: [["Task", "", ""], ["Made, by us"], [], *rows]),
    "gaps.csv": table(",", lambda rows: [rows[0], ["", "", ""], rows[1], [], rows[2], [" ", ""]]),
    "margins.csv": table(",", lambda rows: [["", *row, "", ""] for row in rows]),
    "pandas.csv": table(",", lambda rows: [[n or "", *row] for n, row in enumerate(rows)]),
    "joined.csv": table(",", lambda rows: [*rows[:2], rows[0], rows[2]]),
    "short-row.csv": CLEAN.removesuffix(",\n"),
    "bom.jsonl": "\ufeff"
    + "\r\n\r\n".join(json.dumps({"ID": id, "Task": task, **more}) for id, task, more in MEANING),
}


@pytest.mark.parametrize("name", SAVED)
def test_a_file_means_the_same_however_it_was_saved(read, name):
    assert read(name, SAVED[name]) == MEANING


@pytest.mark.parametrize(
    ("name", "content", "tasks"),
    [
        ("t.csv", "Task, March\ntask;n\nGo;1\nStop;2\n", ["Go", "Stop"]),
        ("t.csv", "Task:,Spring review\ntask,n\nGo,1\n", ["Go"]),
        ("t.csv", "Task,Spring review\nid,task\n1,Go\n", ["Go"]),
        ("t.csv", "Task\n\ntask,2024\nGo,1\n", ["Go"]),
        ("t.csv", ",task,kind\n0,Go,question\n1,Stop,order\n", ["Go", "Stop"]),
        ("t.csv", 'task,n\n"a; task; b",1\nGo,2\n', ["a; task; b", "Go"]),
        ("t.csv", 'task\n"Read:\nid,task\n1,x\n2,y"\n', ["Read:\nid,task\n1,x\n2,y"]),
        ("t.csv", "task\nOne, question, two\nGo\n", ["One, question, two", "Go"]),
        ("t.txt", "Question, why?\nGo\n", ["Question, why?", "Go"]),
        ("t.txt", "Go\nList name, id, task\nStop\n", ["Go", "List name, id, task", "Stop"]),
        ("t.txt", "Our list\nid;task\n1;Go\n", ["Go"]),
    ],
)
def test_a_title_or_a_cell_that_says_task_is_not_the_header(read, name, content, tasks):
    assert [text for _, text, _ in read(name, content)] == tasks


def test_plain_lines_are_numbered_tasks(read):
    assert read("t.txt", '\ufeffAnswer me this one thing, question, now\r\n\r\n  Say "hi"  \r\ntask\n') == [
        (1, "Answer me this one thing, question, now", {}),
        (2, 'Say "hi"', {}),
        (3, "task", {}),
    ]


def test_one_column_needs_no_quotes(read):
    assert [text for _, text, _ in read("t.csv", 'Task\nAdd 1,5; then 2\n"a, b"\n')] == [
        "Add 1,5; then 2",
        "a, b",
    ]


def test_json_keeps_types_and_headings_become_names(read):
    line = json.dumps({"id": 0, "Prompt": "Go", "N": [1.5], "class": None, "2024 total": True})
    assert read("t.jsonl", line, task_column="prompt") == [
        (0, "Go", {"N": [1.5], "class_": None, "column_2024_total": True})
    ]


def test_a_named_encoding_is_used(read):
    assert read("t.csv", "task\nЩи\n".encode("cp1251"), encoding="cp1251") == [(1, "Щи", {})]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("t.csv", 'Title\nid,task\na,"one\ntwo"\nb,x\na,y\n', "line 6: the id 'a' is that of line 3 too"),
        (
            "t.jsonl",
            '{"id": 7, "task": "a"}\n{"id": "7", "task": "b"}',
            "line 2: the id '7' is that of line 1",
        ),
        ("t.csv", "id,task\na,x\n,y\n", "line 3: this has no id, but line 2 has one"),
        ("t.csv", "id,task\na,Add 1, 2\n", "line 2: the cell '2' is under no heading"),
        ("t.csv", 'id,task\na,"Add\nb,Subtract\n', "line 2: a cell opens with a quote"),
        ("t.csv", "id,task\na,x\nTotal,\n", "line 3: the task is empty"),
        ("t.csv", "task,Task\na,b\n", "line 1: two columns are named 'task'"),
        ("t.csv", "task,question\na,b\n", "line 2: 'task' or 'question' could be the task"),
        ("t.csv", "\nid,prompt\na,b\n", "line 2: .*'id,prompt'.*--task-column"),
        ("t.csv", "1,a\n2,b\n3,task\n4,d\n", "line 3: this looks like the header"),
        ("t.csv", CLEAN.encode("cp1252"), "encoding cannot be told .*cp1252.*--encoding"),
        ("t.csv", "task\né\n".encode() + "é\n".encode("cp1252"), "line 3: this is not utf-8 text"),
        ("t.jsonl", '{"task": "a"}\n{"task": "b', "line 2: this is not JSON"),
        ("t.jsonl", '{"task": "a", "task": "b"}', "line 1: the key 'task' is there twice"),
        ("t.jsonl", '{"task": 5}', "line 1: the task must be text"),
        ("t.jsonl", '{"task": "a", "id": [1]}', "line 1: an id is text or a number"),
        ("t.jsonl", '{"a":' * 100_000, "line 1: this is nested too deeply"),
        ("t.json", '[{"task": "a"}]', "line 1: this is a JSON list"),
        ("t.txt", "x" * (5 << 20), "line 1: a line may have at most"),
        ("t.xlsx", b"PK\x03\x04....", "is a workbook"),
        ("t.csv", "id,task\n\n", "There are no tasks"),
    ],
    ids=lambda value: value[:30] if isinstance(value, str) else "bytes",
)
def test_a_doubtful_file_is_refused_by_line(tmp_path, out, name, content, message):
    (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    with pytest.raises(BatchInputError, match=message), open_batch(read_tasks(tmp_path / name), out):
        pass
    assert not out.exists()


CELLS = st.text('ab é€,;"\t|\n', min_size=1).map(lambda text: f"x{text}y")


@settings(derandomize=True, max_examples=100, deadline=None, database=None)
@given(st.lists(st.tuples(CELLS, CELLS), min_size=1, max_size=4), st.sampled_from(",;\t"), st.booleans())
def test_whatever_csv_writes_is_read_back(tmp_path_factory, rows, delimiter, is_wide):
    path = tmp_path_factory.getbasetemp() / "written.csv"
    with path.open("w", newline="", encoding="utf-16" if is_wide else "utf-8") as file:
        csv.writer(file, delimiter=delimiter).writerows([("note", "task"), *rows])
    assert [(task.variables["note"], task.text) for task in read_tasks(path)] == rows


def test_gsm8k_as_published():
    tasks = list(read_tasks(need_data("gsm8k/test.jsonl"), answer_column="answer"))
    assert len(tasks) == 1319
    assert [int(task.answer) for task in tasks][:3] == [18, 3, 70000]
    assert not any(task.variables for task in tasks)


GAIA = {"task_id": "a-1", "Question": "Sum it.", "Level": 1, "Final answer": "4", "file_name": "n.txt"}
GAIA["Annotator Metadata"] = {"Steps": "Add, and get 4."}


@pytest.mark.parametrize("suffix", ["jsonl", "parquet"])
def test_gaia_gives_its_file_and_hides_the_solution(tmp_path, suffix):
    path = tmp_path / f"metadata.{suffix}"
    if suffix == "parquet":
        need_module("pyarrow.parquet").write_table(need_module("pyarrow").Table.from_pylist([GAIA]), path)
    else:
        path.write_text(json.dumps(GAIA))
    with pytest.raises(BatchInputError, match=r"1: its file 'n\.txt' is not in"):
        list(read_tasks(path))
    (tmp_path / "n.txt").write_text("1 3")
    (task,) = read_tasks(path, answer_column="answer")
    assert (task.id, task.text, task.answer, task.match) == ("a-1", "Sum it.", "4", "gaia")
    assert (task.files, task.variables) == ([str(tmp_path / "n.txt")], {})
    assert next(read_tasks(path)).variables == {}


def test_gaia_rows_may_lack_the_columns_that_scoring_does_not_need():
    row = {name: value for name, value in GAIA.items() if name not in ("Level", "file_name")}
    (task,) = read_tasks([row], answer_column="answer")
    assert (task.id, task.answer, task.variables) == ("a-1", "4", {})


def test_a_gaia_file_must_be_beside_the_tasks_and_have_an_answer(tmp_path):
    (tmp_path / "n.txt").write_text("private")
    with pytest.raises(BatchInputError, match="is not in"):
        list(read_tasks([GAIA | {"file_name": str(tmp_path / "n.txt")}]))
    with pytest.raises(BatchInputError, match="hides its answers"):
        list(read_tasks([GAIA | {"file_name": "", "Final answer": "?"}], answer_column="answer"))
