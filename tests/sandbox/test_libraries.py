"""Real packages work inside the boundary, and say nothing about it."""

import os

import pytest
from support.needs import missing, need_module

from hutch import InterpreterError

PROGRAMS = {
    "numpy": ("import numpy as np\nfloat(np.linalg.det(np.eye(300) @ np.eye(300)))", 1.0),
    "pandas": (
        "import pandas as pd\ndays = pd.date_range('2020', periods=2, tz='Asia/Tokyo')\n"
        "pd.DataFrame({'day': days}).to_csv('f')\nlen(pd.read_csv('f'))",
        2,
    ),
    "matplotlib": (
        "import matplotlib.pyplot as plt\nplt.title('$x^2$')\nplt.savefig('f.png')\n"
        "open('f.png', 'rb').read(4)",
        b"\x89PNG",
    ),
    "sympy": ("import sympy\nx = sympy.Symbol('x')\nstr(sympy.integrate(2 * x))", "x**2"),
    "sklearn": (
        "from sklearn import datasets, ensemble\nX, y = datasets.load_iris(return_X_y=True)\n"
        "ensemble.RandomForestClassifier(5, n_jobs=2, random_state=0).fit(X, y).score(X, y) > 0.9",
        True,
    ),
}


@pytest.mark.parametrize("preloaded", [True, False], ids=["preloaded", "imported inside"])
def test_packages(make_local, preloaded):
    for name in PROGRAMS:
        need_module(name)
    sandbox = make_local([f"{name}.*" for name in PROGRAMS] if preloaded else ["*"], timeout_seconds=150)
    for name, (code, expected) in PROGRAMS.items():
        result = sandbox(code)
        assert (name, result.output, result.logs) == (name, expected, "")
    assert [path.name for path in sandbox._written_files()] == ["f", "f.png"]

    fit = "from sklearn.cluster import KMeans\nlen(set(KMeans(3).fit(X.repeat(20, 0)).labels_))"
    assert sandbox(fit).output == 3
    with pytest.raises(InterpreterError, match="rolled back"):
        sandbox("bytearray(2**60)")
    assert sandbox(fit).output == 3  # OpenMP's threads are gone now.


def test_workers_draw_different_numbers(make_local):
    need_module("pandas")
    code = "import numpy as np\nfloat(np.random.rand())"
    assert len({make_local(["numpy", "pandas"])(code).output for _ in range(3)}) == 3


def test_multiprocessing(make_local):
    threads = "from multiprocessing.pool import ThreadPool\nThreadPool(2).map(abs, [-1, -2])"
    assert make_local(["*"])(threads).output == [1, 2]
    code = """
import multiprocessing
def square(n):
    return n * n
with multiprocessing.get_context('fork').Pool(2) as pool:
    squares = pool.map(square, range(4))
squares
"""
    result = make_local(["*"], allow_subprocess=True)(code)
    assert (result.output, result.logs) == ([0, 1, 4, 9], "")


def test_the_standard_library(make_local):
    code = """
import getpass, hashlib, locale, mimetypes, platform, secrets, ssl, uuid, zipfile
open('helper.py', 'w').write('VALUE = 5')
import helper
with zipfile.ZipFile('a.zip', 'w') as archive:
    archive.write('helper.py')
platform.platform(), uuid.uuid4(), secrets.token_hex(), ssl.create_default_context()
mimetypes.guess_type('a.json')[0], locale.getpreferredencoding().lower(), helper.VALUE
"""
    assert make_local(["*"])(code).output == ("application/json", "utf-8", 5)


def test_git_and_a_folder_granted_for_reading(make_local, tmp_path):
    if not os.path.exists("/usr/bin/git"):
        missing("the program /usr/bin/git is not installed")
    sandbox = make_local(["*"], allow_subprocess=True, read=[tmp_path])
    assert sandbox("import subprocess\nsubprocess.call('git init -q && git status', shell=True)").output == 0
    with pytest.raises(InterpreterError, match="reading only"):
        sandbox(f"open({str(tmp_path / 'new')!r}, 'w')")


def test_duckdb_works_before_and_after_a_rollback(make_local):
    need_module("duckdb")
    sandbox = make_local(["duckdb", "os"])
    sandbox(
        "import duckdb, os\ndb = duckdb.connect('shop.db')\ndb.sql('CREATE TABLE t AS FROM range(500000)')"
    )
    with pytest.raises(InterpreterError, match="were undone\\."):
        sandbox("db.sql('DELETE FROM t'), db.sql('CHECKPOINT'), os._exit(1)")
    assert sandbox("db.sql('SELECT count(DISTINCT range) FROM t').fetchall()").output == [(500_000,)]
