"""A script gives a call only its own result, and is refused what the run was."""

import dataclasses
import socket

import pytest
from support.needs import need_module

from hutch.playback import NotRecorded, Playback


def echo(value: float) -> str:
    """Echo."""
    return f"echoed {value}"


def test_a_call_with_other_arguments_gets_no_result(record, play):
    record("import random\nfinal_answer(echo(random.random()))", tools=[echo])
    done = play(status=1)
    assert done.stdout == "" and "has no recorded result" in done.stderr


def test_a_missing_result_is_pointed_out_even_if_the_code_catches_it(record, play):
    code = "import random\ntry:\n    echo(random.random())\nexcept Exception:\n    pass\nfinal_answer(1)"
    record(code, tools=[echo])
    assert "has no recorded result" in play().stderr


def test_keywords_tell_calls_apart(record, play, tmp_path):
    def move(source: str, target: str) -> str:
        """Move."""
        return f"{source} to {target}"

    code = """import os
calls = [lambda: move(source='a', target='b'), lambda: move(target='a', source='b')]
order = [1, 0] if os.path.exists('script.py') else [0, 1]
final_answer(sorted((at, calls[at]()) for at in order))"""
    result = record(code, tools=[move], additional_authorized_imports=["os"])
    assert play().stdout == f"Final answer: {result.output}\n"


def test_tables_that_print_alike_are_told_apart(record, play):
    need_module("pandas")

    def total(table) -> int:
        """The sum."""
        return int(table.n.sum())

    code = """import os, pandas
table = pandas.DataFrame({'n': range(1000)})
print(total(table))
table.loc[500, 'n'] = os.path.exists('script.py') + 0
final_answer(total(table))"""
    record(code, tools=[total], additional_authorized_imports=["os", "pandas"])
    assert play(status=1).stdout == "499500\n"


@dataclasses.dataclass
class Address:
    city: str
    floor: int = 0


def test_arguments_that_binding_changed_still_match(record, play):
    def send(to: Address, copies: int = 1, note: str = "") -> str:
        """Send."""
        return f"{to.city} {to.floor} {copies}"

    class Box:
        def put(self, *items, at=0):
            return len(items) + at

    def weigh(box) -> int:
        """Weigh."""
        return 5

    code = """final_answer([
    send({'city': 'Oslo'}, '2'), send(Address('Oslo', 3), note=None), send({'to': {'city': 'Bodø'}}),
    box.put(1, 2, at=4), box.put([1]), weigh(box)])"""
    result = record(code, tools=[send, weigh], variables={"box": Box()})
    assert result.output == ["Oslo 0 2", "Oslo 3 1", "Bodø 0 1", 6, 1, 5]
    done = play()
    assert (done.stdout, done.stderr) == (f"Final answer: {result.output}\n", "")


def test_a_script_of_the_first_release_gets_no_other_result_either():
    playback = Playback(namespace := {})
    playback.use_tool("move")
    playback.called("1", "move", "a", "b", returns="a to b")
    playback.step("1")
    with pytest.raises(NotRecorded):
        namespace["move"]("b", "a")
    assert namespace["move"]("a", target="b") == "a to b"


def test_a_tool_may_be_awaited_as_in_the_run(record, play):
    result = record(
        "import asyncio\nfirst = f'{await echo(1)}'\nboth = await asyncio.gather(echo(2), echo(3))",
        "final_answer([first, both, asyncio.run(echo(4))])",
        tools=[echo],
        additional_authorized_imports=["asyncio"],
    )
    assert play().stdout == f"Final answer: {result.output}\n"


ATTEMPTS = """
import concurrent.futures, os, pathlib, shutil, socket, sqlite3, subprocess, tempfile
def attempt(action, *args):
    try:
        action(*args)
    except Exception:
        return 'refused'
    return 'done'
def on_a_thread(*call):
    concurrent.futures.ThreadPoolExecutor().submit(*call).result()
file = folder + '/victim'
final_answer([
    attempt(open, file), attempt(open, file, 'w'), attempt(os.remove, file), attempt(os.listdir, folder),
    attempt(os.rename, file, 'mine'), attempt(shutil.rmtree, folder), attempt(os.mkdir, folder + '/new'),
    attempt(on_a_thread, os.truncate, file, 0), attempt(sqlite3.connect, folder + '/new.db'),
    attempt(subprocess.run, ['touch', folder + '/touched']),
    attempt(socket.create_connection, ('127.0.0.1', port)),
    attempt(open, 'own.txt', 'w'), attempt(open, pathlib.Path('own.txt').resolve()),
    attempt(tempfile.mkstemp), attempt(open, shown), attempt(open, shown, 'a'),
])"""


@pytest.mark.parametrize("place", ["elsewhere", "playback/inner"])
def test_refusals_that_the_code_caught_are_repeated(record, play, tmp_path, place):
    folder, shown = tmp_path / place, tmp_path / "shown.txt"
    folder.mkdir(parents=True)
    (folder / "victim").write_text("whole")
    shown.touch()
    with socket.create_server(("127.0.0.1", 0)) as server:
        result = record(
            ATTEMPTS,
            variables={"folder": str(folder), "shown": str(shown), "port": server.getsockname()[1]},
            additional_authorized_imports=["*"],
            executor_kwargs={"read": [shown]},
        )
        assert result.output == ["refused"] * 11 + ["done"] * 4 + ["refused"]
        assert play().stdout == f"Final answer: {result.output}\n"
    assert [(path.name, path.read_text()) for path in folder.iterdir()] == [("victim", "whole")]


def test_a_refusal_that_a_library_reworded_is_repeated(record, play, tmp_path):
    code = f"import sqlite3\nsqlite3.connect({str(tmp_path / 'new.db')!r}).execute('create table t (n)')"
    record(code, "final_answer(1)", additional_authorized_imports=["sqlite3"])
    assert play().stdout == "Final answer: 1\n"
    assert not (tmp_path / "new.db").exists()


def test_libraries_work_as_they_did(record, play, tmp_path):
    need_module("matplotlib")
    code = """import matplotlib.pyplot as plt, pandas, zoneinfo
pandas.DataFrame({'n': [1, 2]}).to_csv('n.csv')
pandas.read_csv('n.csv').plot(title=str(zoneinfo.ZoneInfo('Europe/Oslo')))
plt.savefig('n.png')
final_answer(1)"""
    record(code, additional_authorized_imports=["matplotlib.*", "pandas.*"])
    assert play().stdout == "Final answer: 1\n"
    assert (tmp_path / "playback/n.png").exists()


def test_real_tools_and_granted_paths_are_not_refused(record, play, tmp_path):
    (tmp_path / "out").mkdir()
    (tmp_path / "tools.py").write_text(
        "def echo(value: float) -> str:\n    'Echo.'\n    return open(__file__).read(3)\n"
        "class Notes:\n    def read(self):\n        return open(__file__).read(3)\nnotes = Notes()"
    )

    class Notes:
        def read(self):
            return "recorded"

    code = f"open({str(tmp_path / 'out/a')!r}, 'w').close()\nfinal_answer([echo(1), notes.read()])"
    record(code, tools=[echo], variables={"notes": Notes()}, executor_kwargs={"write": [tmp_path / "out"]})
    assert play(tools=str(tmp_path / "tools.py")).stdout == "Final answer: ['def', 'def']\n"


def test_a_refused_import_that_the_code_caught_is_refused_again(record, play):
    code = """seen = []
try:
    import os; seen.append('os')
except ImportError:
    seen.append('refused')
try:
    from urllib import request
except ImportError:
    seen.append('refused')
try:
    __import__('socket')
except ImportError:
    seen.append('refused')
from os.path import join
final_answer(seen)"""
    assert record(code, additional_authorized_imports=["os.path"]).output == ["refused"] * 3
    assert play().stdout == "Final answer: ['refused', 'refused', 'refused']\n"


def test_a_named_workspace_may_be_written_by_its_path(record, play, tmp_path):
    path = tmp_path / "work" / "a.txt"
    record(f"final_answer(open({str(path)!r}, 'w').write('abc'))", executor_kwargs={"workspace": path.parent})
    assert play().stdout == "Final answer: 3\n"
