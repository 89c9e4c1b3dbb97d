"""An input arrives whole, and one that is given again replaces the old."""

import contextlib
import os
import sqlite3
import subprocess
import sys
from pathlib import Path

import pytest
from support.needs import need_module

COUNT = "import sqlite3\nsqlite3.connect('live.db').execute('SELECT count(*) FROM t').fetchone()[0]"


def insert(database, rows, size=1):
    database.executemany("INSERT INTO t VALUES (?)", [(bytes(size),)] * rows)


@contextlib.contextmanager
def writer(*pragmas, size=1):
    """100 rows in the file, and 50 more that are committed, wherever the mode keeps them."""
    with contextlib.closing(sqlite3.connect("live.db")) as database:
        for pragma in pragmas:
            database.execute(f"PRAGMA {pragma}")
        database.execute("CREATE TABLE t (x)")
        insert(database, 100, size)
        database.commit()
        database.execute("PRAGMA wal_checkpoint(TRUNCATE)")
        insert(database, 50)
        database.commit()
        yield database


@pytest.mark.parametrize(
    ("pragmas", "size"),
    [
        (["journal_mode = WAL"], 1),
        (["journal_mode = WAL"], 200_000),
        (["locking_mode = EXCLUSIVE", "journal_mode = WAL"], 1),
        (["cache_size = 1"], 1),
    ],
)
def test_a_database_in_use_has_its_committed_rows_and_no_others(make, pragmas, size):
    sandbox = make(["sqlite3"])
    with writer(*pragmas, size=size) as database:
        insert(database, 300, 4000)
        for path in sorted(Path().glob("live.db*")):
            sandbox._add_file(path)
        assert sandbox(COUNT).output == 150
        database.commit()
        sandbox._add_file(Path("live.db"))
        assert sandbox(COUNT).output == 450
    assert sandbox._written_files() == []


def test_a_large_database_in_wal_mode_opens_once_its_writer_has_gone(make):
    with writer("journal_mode = WAL", size=200_000):
        pass
    sandbox = make(["sqlite3"])
    sandbox._add_file(Path("live.db"))
    assert sandbox(COUNT).output == 150


def test_a_dead_writers_half_made_change_is_rolled_back_in_the_copy_alone(make):
    with writer():
        pass
    crash = "db.execute('PRAGMA cache_size = 1'); db.execute('UPDATE t SET x = zeroblob(9999)'); os._exit(0)"
    subprocess.run([sys.executable, "-c", f"import os, sqlite3; db = sqlite3.connect('live.db'); {crash}"])
    before = {path: path.read_bytes() for path in Path().iterdir()}
    sandbox = make(["sqlite3"])
    sandbox._add_file(Path("live.db"))
    assert sandbox(COUNT.replace("count(*)", "sum(length(x))")).output == 150
    assert {path: path.read_bytes() for path in Path().iterdir()} == before
    assert len(before) == 2


def test_a_duckdb_database_comes_with_its_log(make):
    with need_module("duckdb").connect("live.duckdb") as database:
        database.execute("CREATE TABLE t AS FROM range(150)")
        sandbox = make()
        sandbox._add_file(Path("live.duckdb"))
        assert sandbox("open('live.duckdb.wal', 'rb').read()").output == Path("live.duckdb.wal").read_bytes()


def give(sandbox, folder, content):
    Path(folder).mkdir(exist_ok=True)
    (draft := Path(folder, "draft")).write_bytes(content)
    sandbox._add_file(draft.replace(Path(folder, "sales.csv")))
    return sandbox("open('sales.csv', 'rb').read(3)").output


@pytest.mark.parametrize("padding", [0, 17 << 20])
def test_a_file_given_again_replaces_the_old(make, padding):
    sandbox = make()
    for folder, content in [("a", b"one"), ("a", b"two"), ("b", b"new")]:
        assert give(sandbox, folder, content + bytes(padding)) == content
    sandbox("open('sales.csv', 'w').write('own')")
    assert len(sandbox._written_files()) == 1
    assert give(sandbox, "c", b"end") == b"end"
    assert sandbox._written_files() == []
    assert Path("b/sales.csv").read_bytes()[:3] == b"new"


def test_a_copy_that_was_edited_in_a_named_workspace_is_set_aside(make):
    sandbox = make(workspace=os.path.abspath("work"))
    give(sandbox, "a", b"one")
    assert (give(sandbox, "a", b"two"), os.listdir("work")) == (b"two", ["sales.csv"])
    Path("work/sales.csv").write_text("my edit")
    assert give(sandbox, "a", b"end") == b"end"
    assert Path("work/sales.old.csv").read_text() == "my edit"
