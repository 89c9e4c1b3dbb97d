"""A killed step leaves the files as they were, and what others changed meanwhile as it is."""

import random

import pytest

from hutch import InterpreterError

SETUP = """
import csv, itertools, mmap, os, pathlib, shutil, sqlite3, stat, tempfile, time

def tree():
    found = {}
    for root in ('.', tempfile.gettempdir()):
        for path in pathlib.Path(root).rglob('*'):
            status = path.lstat()
            content = path.read_bytes() if stat.S_ISREG(status.st_mode) else None
            found[str(path)] = (status.st_mode, os.readlink(path) if path.is_symlink() else content)
    return found

os.makedirs('folder/inner')
for name in ('a', 'b', 'folder/c', 'folder/inner/d', os.path.expanduser('~/e')):
    pathlib.Path(name).write_text(f'old {name}\\n' * 3)
os.symlink('a', 'link')
"""


@pytest.fixture
def sandbox(make):
    executor = make(["*"])
    if not executor.enforced["mediated"]:
        pytest.skip("seccomp cannot ask a supervisor here")
    executor(SETUP)
    return executor


def kill(executor, code):
    with pytest.raises(InterpreterError, match="status 7") as failure:
        executor(f"{code}\nos._exit(7)")
    return str(failure.value)


CHANGES = [
    "open('a', 'w')",
    "open('link', 'a').write('more')",
    "open(os.path.expanduser('~/e'), 'r+').write('over')",
    "open('new', 'x').write('half')",
    "tempfile.mkstemp()",
    "os.truncate('b', 2)",
    "open('b', 'r+').truncate(1)",
    "os.remove('a')",
    "os.remove('link')",
    "os.rename('a', 'moved')",
    "os.replace('a', 'b')",
    "open('draft', 'w').write('next'); os.replace('draft', 'a')",
    "os.rename('folder', 'other'); open('other/c', 'w').write('inside')",
    "os.rename('folder/c', 'c')",
    "shutil.rmtree('folder')",
    "shutil.copytree('folder', 'copy')",
    "os.makedirs('folder/x/y')",
    "os.symlink('b', 'second')",
    "os.link('b', 'twin'); open('twin', 'w').write('both')",
    "os.chmod('a', 0o600)",
    "os.chmod('folder', 0o700)",
    "mmap.mmap(os.open('b', os.O_RDWR), 0)[:1] = b'X'",
]


def test_random_changes_are_undone(sandbox):
    dice, before = random.Random(15), sandbox("tree()").output
    rounds = [dice.choices(CHANGES, k=8) for _ in range(10)]
    for changes in [CHANGES, CHANGES[::-1], *rounds]:
        code = f"for change in {changes!r}:\n    try: exec(change)\n    except (OSError, ValueError): pass"
        told = kill(sandbox, f"{code}\nassert tree() != {before!r}")
        assert "Its changes to files were undone." in told
        assert sandbox("tree()").output == before, changes


def test_each_change_is_undone_and_a_finished_steps_stays(make_local):
    sandbox = make_local(["*"])
    before = sandbox(f"{SETUP}\ntree()").output
    for change in CHANGES:
        kill(sandbox, change)
        assert sandbox("tree()").output == before, change
    with pytest.raises(InterpreterError, match="ZeroDivisionError"):
        sandbox("os.remove('a')\n1 / 0")
    kill(sandbox, "os.remove('b')")
    assert before.keys() - sandbox("tree()").output.keys() == {"a"}


def test_files_that_were_open_or_mapped_are_as_they_were(sandbox):
    sandbox("""
pathlib.Path('rows').write_text(''.join(f'{n}\\n' for n in range(50_000)))
reader, out, nameless = csv.reader(open('rows')), open('out', 'w'), tempfile.TemporaryFile(buffering=0)
next(reader), out.write('header,'), nameless.write(b'kept')
with open('a', 'r+b') as file:
    mapped = mmap.mmap(file.fileno(), 0)
mapped[:3] = b'OLD'
db = sqlite3.connect('shop.db')
db.execute('CREATE TABLE sales (n)'), db.execute('INSERT INTO sales VALUES (1)')
""")
    kill(
        sandbox,
        """
list(reader), out.write('lost,'), out.close(), nameless.truncate(1), os.remove('out')
mapped[:3] = b'NEW'
db.execute('INSERT INTO sales VALUES (2)'), db.commit(), db.execute('VACUUM')
""",
    )
    assert "undone." in kill(sandbox, "out.write('lost again,'), out.flush()")
    after = """
out.write('row'), out.close(), db.commit(), nameless.seek(0)
rows = sqlite3.connect('shop.db').execute('SELECT * FROM sales').fetchall()
len(list(reader)), open('out').read(), nameless.read(), open('a').read(3), rows
"""
    assert sandbox(after).output == (49_999, "header,row", b"kept", "OLD", [(1,)])


def test_the_working_folder_is_back(sandbox):
    sandbox("os.chdir('folder/inner')")
    kill(sandbox, "os.chdir('../..'); shutil.rmtree('folder')")
    assert sandbox("os.listdir()").output == ["d"]
