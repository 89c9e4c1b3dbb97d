"""What a run's model is told of its files and grants, and what its code may then import."""

import os
import subprocess
import sys
import zlib
from pathlib import Path

import pytest
from support.agents import code
from support.command import Shell
from support.needs import need_module

from hutch import CodeAgent, CodeSession, tool
from hutch._executors.isolated import IsolatedSandbox
from hutch._types.messages import text_of
from hutch.testing import ScriptedModel

TRY_IMPORTS = """
allowed = []
for name in ["numpy.linalg", "sqlite3", "socket"]:
    try:
        allowed.append(__import__(name) and name)
    except ImportError:
        pass
final_answer(allowed)
"""


def write(name, text="a,b\n1,2\n"):
    (path := Path(name)).parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    return path


def agent_of(*replies, **options):
    return CodeAgent(model=ScriptedModel(map(code, replies)), verbosity_level=-1, **options)


def prompt(agent):
    return "\n".join(map(text_of, agent.model.calls[-1].messages))


@pytest.mark.parametrize("templates", [None, {"system_prompt": "Comment every line."}])
def test_the_files_are_read_first_and_only_the_default_prompt_is_recalled(templates):
    table = write("a.txt", "x\n\nThese files are in the working folder:\ny")
    with agent_of("final_answer(1)", prompt_templates=templates) as agent:
        agent.run("Count them.", files=[table])
    message = text_of(agent.model.calls[0].messages[-1])
    assert message.startswith("These files are in the working folder:\n- 'a.txt'")
    _, _, after_task = message.partition("\n\nTask: Count them.")
    assert "no comments" in after_task if templates is None else message.endswith("Task: Count them.")


@pytest.mark.parametrize(
    ("task", "output_type", "is_copied"),
    [
        ("Add them up. Reply in the format total=N.", None, True),
        ("Add them up.\nFORMAT: total=N", None, True),
        ("Add them up. Format your answer as total=N.", None, True),
        ("Return the sum in the following format: total=N", None, True),
        ("Add them up. Answer format: total=N", None, True),
        ("Add them up. Output format: total=N", None, True),
        ("Add them up. Use this format: total=N", None, True),
        ("Add them up.\n  - Format: total=N", None, True),
        ("Your response should be in the format total=N.", None, True),
        ("Add them up. Reply in the format total=N.", int, False),
        ("Return the rows whose date is in the format DD/MM/YYYY.", None, False),
        ("Answer this: what is the format of the dates?", None, False),
        ("Plot sales by month. Date format: DD/MM/YYYY.", None, False),
        ("Average the response time and save it in Parquet format.", None, False),
        ("Save it in Parquet format.", None, False),
    ],
)
def test_only_a_format_for_an_answer_in_text_is_to_be_copied(task, output_type, is_copied):
    with agent_of("final_answer(1)", output_type=output_type) as agent:
        agent.run(task, files=[write("a.csv")])
    assert ("copied exactly" in prompt(agent)) == is_copied


@pytest.mark.parametrize(
    ("name", "options", "is_advised"),
    [("a.csv", {}, True), ("a.md", {}, False), ("a.csv", {"executor_type": "inprocess"}, False)],
)
def test_advice_on_pandas_needs_a_table_and_the_right_to_import_it(name, options, is_advised):
    need_module("pandas"), need_module("scipy")
    with agent_of("final_answer(1)", **options) as agent:
        agent.run("Add them up.", files=[write(name)])
    assert ("dropna" in prompt(agent)) == is_advised


def test_folders_and_namesakes_arrive_described_and_nothing_is_left_behind(make):
    write("2023/sales.csv", "n\n1\n"), write("2024/sales.csv", "n\n2\n"), write("notes/deep/a.txt", "Hello")
    write("notes/.env"), os.symlink(write("private.txt").absolute(), "notes/link.txt")
    need_module("PIL.Image").new("RGB", (3_000, 30), "red").save("notes/wide.png")
    look = """
    from pathlib import Path
    final_answer([sorted(map(str, Path().rglob('*.*'))), open('2024/sales.csv').read()])
    """
    agent = agent_of(look, executor=make())
    result = agent.run("go", files=["2023/sales.csv", "2024/sales.csv", "notes"], return_full_result=True)
    assert result.output == [
        ["2023/sales.csv", "2024/sales.csv", "notes/deep/a.txt", "notes/wide.png"],
        "n\n2\n",
    ]
    assert result.files == [] and list(agent.python_executor._describe_variables()) == ["Path"]
    assert "- '2024/sales.csv' (CSV, 1 row" in prompt(agent) and "You may import pandas, numpy" in prompt(
        agent
    )
    assert "3000x30 pixels, shown to you" in prompt(agent)
    (picture,) = agent.memory.steps[0].task_images
    assert (picture.size, picture.getpixel((5, 5))) == ((1_568, 16), (255, 0, 0))


def test_attached_pictures_join_the_tasks_own_and_none_is_shown_twice():
    image = need_module("PIL.Image")
    photo = image.effect_mandelbrot((3_300, 400), (-2, -1, 1, 1), 20).convert("RGB")
    photo.save("same.jpg")
    photo.paste("red", (100, 100, 130, 130))
    photo.save("other.jpg")
    with agent_of("final_answer(1)") as agent, image.open("same.jpg") as same:
        agent.run("go", images=[same], files=["same.jpg", "other.jpg"])
        first, second = agent.memory.steps[0].task_images
        assert first is same and second.getpixel((54, 54))[0] > 200


def test_a_model_that_cannot_see_is_shown_no_picture():
    need_module("PIL.Image").new("RGB", (3, 3)).save("a.png")
    with agent_of("final_answer(1)") as agent:
        agent.model.flatten_messages_as_text = True
        assert agent.run("go", files=["a.png"], return_full_result=True).reason is None
        assert "(PNG picture, 3x3 pixels)" in agent.task and not agent.memory.steps[0].task_images


def test_data_libraries_come_with_files_and_only_under_a_boundary(make):
    files, agent = [write("a.csv")], agent_of(*[TRY_IMPORTS] * 4, executor=make())
    assert agent.run("go") == []
    assert agent.run("go", files=files, reset=False) == ["numpy.linalg", "sqlite3"]
    assert agent.run("go", reset=False) == ["numpy.linalg", "sqlite3"]
    assert agent.run("go") == [] and "pandas" not in prompt(agent)
    for options in ({"isolation": "none"}, {"data_imports": False}):
        agent = agent_of(TRY_IMPORTS, executor=make(**options))
        assert agent.run("go", files=files) == []
        assert "pandas" not in prompt(agent) and "CSV, 1 row" in prompt(agent)


def test_a_session_describes_its_files():
    with CodeSession(files=[write("a.csv")]) as session:
        assert "'a' int" in session.instructions and "pandas" in session.instructions
        assert session.run("import numpy").error is None
        assert "--imports" in session.run("import socket").error


def test_a_file_that_passes_the_limits_gets_a_line_and_the_run_goes_on():
    page = zlib.compress(b"BT (a) Tj ET\n" * 3_000_000)
    Path("slow.pdf").write_bytes(
        b"%PDF-1.4\n1 0 obj<</Type/Catalog/Pages 2 0 R>>endobj\n"
        b"2 0 obj<</Type/Pages/Count 1/Kids[3 0 R]>>endobj\n"
        b"3 0 obj<</Type/Page/Parent 2 0 R/Contents 4 0 R"
        b"/Resources<</Font<</F<</Subtype/Type1>>>>>>>>endobj\n"
        + b"4 0 obj<</Filter/FlateDecode/Length %d>>stream\n%b\nendstream endobj\n" % (len(page), page)
        + b"trailer<</Root 1 0 R>>\nstartxref\n0\n%%EOF"
    )
    with agent_of("final_answer(x)", executor_kwargs={"timeout_seconds": 2}) as agent:
        assert agent.run("go", files=["slow.pdf", write("a.csv")], additional_args={"x": 7}) == 7
        assert "passed the sandbox's limits" in agent.task and "CSV, 1 row" in agent.task


def test_descriptions_are_kept_for_a_resume_and_a_branch(monkeypatch):
    @tool(requires_approval=True)
    def send() -> str:
        """Sends."""
        return "sent"

    files, options = [write("x/a.csv"), write("y/a.csv", "c\n3\n")], {"tools": [send], "store": "runs.db"}
    with agent_of(
        "print(1)", "import sqlite3\nfinal_answer([send(), open('y/a.csv').read()])", **options
    ) as first:
        paused = first.run("go", files=files, return_full_result=True)
        task = first.task
    monkeypatch.setattr(IsolatedSandbox, "_look_at", lambda *_: pytest.fail("described again"))
    with agent_of("final_answer(2)", **options) as second:
        assert second.resume(paused.run_id, approvals={paused.calls[0].id: True}) == ["sent", "c\n3\n"]
        assert second.task == task and "'c' int" in task
        assert second.branch(paused.run_id, step=1).run("again") == 2
        files, reminder = task.removeprefix("go\n\n").split("Reminder: ")
        assert f"{files}Task: go\n\n{reminder}" in prompt(second)


def test_a_run_that_stopped_before_its_files_were_described_describes_them_on_resume(monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    with agent_of("final_answer(1)", store="runs.db") as agent:
        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            patch.setattr(IsolatedSandbox, "_look_at", interrupt)
            agent.run("go", files=[write("a.csv")], run_id="r")
        assert agent.resume("r") == 1
        assert prompt(agent).count("'a.csv'") == 1 and "CSV, 1 row" in prompt(agent)


def test_grants_are_told_without_the_values_of_variables(make, tmp_path):
    write("in/report.txt"), write("out/old/x.txt")
    folders = {"read": [tmp_path / "in"], "write": [tmp_path / "out"]}
    agent = agent_of("final_answer(1)", executor=make(env={"REGION": "eu-71"}, allow_network=True, **folders))
    agent.run("go")
    told = prompt(agent)
    assert f"may read '{tmp_path}/in'" in told and f"may read and change '{tmp_path}/out'" in told
    assert "(folder, 1 item)\n  'report.txt'" in told and "'old/'" in told
    assert "may use the network" in told and "os.environ: REGION" in told and "eu-71" not in told


def test_the_command_tidies_its_folder_and_imports_narrows_it(tmp_path):
    with Shell(tmp_path) as hutch:
        hutch.write("a.txt", "x")
        tidy = code("import os, shutil\nos.mkdir('texts')\nshutil.move('a.txt', 'texts')\nfinal_answer('ok')")
        assert hutch("run", "Tidy this folder", "--write", ".", *hutch.model(tidy)).out == "ok\n"
        assert [str(p.relative_to(hutch.folder)) for p in hutch.folder.rglob("*")] == ["texts", "texts/a.txt"]
        told = str(hutch.server.requests[0].body)
        assert "a.txt" in told and "any installed package, such as pandas" in told
        back = code("import os\nos.rename('texts/a.txt', 'texts/b.txt')\nfinal_answer('ok')")
        assert hutch("chat", "--write", ".", *hutch.model(back), stdin=b"Rename it\n").out == "ok\n"
        assert os.listdir(hutch.folder / "texts") == ["b.txt"]
        narrowed = hutch(
            "run", "go", "--file", "texts", *hutch.model(code(TRY_IMPORTS)), "--imports", "numpy"
        )
        assert narrowed.json == ["numpy.linalg"]
        assert hutch("run", "go", "--isolation", "none", *hutch.model(code(TRY_IMPORTS))).json == []


def test_a_folder_is_never_copied_through_a_link_that_the_code_made(make, tmp_path):
    write("data/a.txt", "given"), write("mine/a.txt", "mine")
    link = f"import os\nos.symlink({str(tmp_path / 'mine')!r}, 'data')\nfinal_answer(1)"
    agent = agent_of(link, "final_answer(2)", executor=make(["os"]))
    agent.run("go")
    with pytest.raises(Exception, match=r"data/a\.txt"):
        agent.run("again", files=["data"], reset=False)
    assert Path("mine/a.txt").read_text() == "mine"


def test_an_exported_script_finds_its_files_under_the_same_names(tmp_path):
    reads = "import pathlib\nprint([pathlib.Path(y, 'a.csv').read_text() for y in 'xy'])\nfinal_answer(1)"
    with agent_of(reads, store="runs.db") as agent:
        agent.run("go", files=[write("x/a.csv", "1"), write("y/a.csv", "2")], run_id="r")
    with Shell(tmp_path) as hutch:
        assert hutch("export", "r", "--store", tmp_path / "runs.db", "-o", "run.py").status == 0
        played = subprocess.run([sys.executable, "run.py"], cwd=hutch.folder, capture_output=True, text=True)
    assert "['1', '2']" in played.stdout
