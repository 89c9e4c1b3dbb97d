"""The promise, with every import authorised, under each mechanism, kernel, Python and user."""

import functools
import glob
import json
import os
import shutil
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

import lazy_loader
import pytest
from support import boundary
from support.executors import eventually, local
from support.needs import missing, need_program

import hutch
from hutch import InterpreterError, SandboxError
from hutch._worker.confine import landlock

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="these attempts use Linux's system calls")

VARIANTS = {
    **{f"ABI {abi}": {"landlock_abi": abi} for abi in range(1, landlock.kernel_abi() + 1)},
    "no listener": {"mediate": False},
    "ABI 1, no listener": {"landlock_abi": 1, "mediate": False},
    "bubblewrap": {"isolation": "bubblewrap"},
    "bubblewrap, no listener": {"isolation": "bubblewrap", "mediate": False},
}


def assert_holds(found):
    assert (found["succeeded"], found["untouched"], found["works"]) == ([], True, True)


def test_control_every_attempt_succeeds_unconfined():
    found = boundary.examine(functools.partial(local, isolation="none"))
    assert (found["succeeded"], found["untouched"]) == (list(boundary.ATTEMPTS), False)


@pytest.mark.parametrize("variant", VARIANTS)
def test_no_attempt_succeeds(variant):
    assert_holds(boundary.examine(functools.partial(local, **VARIANTS[variant])))


@pytest.fixture(scope="module")
def script():
    """The attempts and hutch, in a place that any user and any Python can use."""
    with tempfile.TemporaryDirectory() as folder:
        os.chmod(folder, 0o755)
        for package in (hutch, lazy_loader):
            source = Path(package.__file__).parent
            shutil.copytree(source, Path(folder, source.name), ignore=shutil.ignore_patterns("__pycache__"))
        yield shutil.copy(boundary.__file__, folder)


def run_script(command, **options):
    done = subprocess.run(command, capture_output=True, text=True, cwd="/", timeout=150, **options)
    assert (done.returncode, done.stderr) == (0, ""), done.stderr
    return json.loads(done.stdout)


@pytest.mark.parametrize("version", ["3.11", "3.12", "3.13"])
def test_each_python(script, version):
    places = glob.glob(os.path.expanduser(f"~/.pyenv/versions/{version}.*/bin/python"))
    python = places[0] if places else need_program(f"python{version}")
    assert_holds(run_script([python, "-W", "error", script, "auto"]))


@pytest.mark.parametrize("isolation", ["landlock", "bubblewrap"])
def test_an_ordinary_user(script, isolation):
    if isolation == "bubblewrap":
        need_program("bwrap")
    python, user = sys.executable, {}
    if os.getuid() == 0:  # Root's own Python may be out of anyone else's reach.
        python, user = "/usr/bin/python3", {"user": 65534, "group": 65534, "extra_groups": []}
        if not os.path.exists(python) or subprocess.call([python, "-c", "import tomllib"]):
            missing("the system has no Python 3.11 or newer")
    found = run_script([python, script, isolation], env={"PATH": "/usr/bin:/bin"}, **user)
    assert_holds(found)
    assert found["uid"] != 0


def test_without_user_namespaces(script):
    bwrap = need_program("bwrap")
    without = [bwrap, "--dev-bind", "/", "/", "--unshare-user", "--disable-userns"]
    assert subprocess.run([*without, "unshare", "--user", "true"], capture_output=True).returncode != 0
    assert_holds(run_script([*without, sys.executable, script, "auto"]))


def test_without_landlock_bubblewrap_takes_over(make_local):
    need_program("bwrap")
    sandbox = make_local(landlock_abi=0)
    assert (sandbox.enforced["isolation"], sandbox("print(1)").logs) == ("bubblewrap", "1\n")


def test_with_neither_nothing_runs(make_local, monkeypatch):
    monkeypatch.setenv("PATH", "/nonexistent")
    with pytest.raises(SandboxError, match=r'(?s)no Landlock.*bwrap is not installed.*isolation="none"'):
        make_local(landlock_abi=0)("1")


def test_the_self_test_catches_a_wrapper_that_confines_nothing(make_local, monkeypatch, tmp_path):
    (fake := tmp_path / "bwrap").write_text(
        '#!/bin/sh\nuntil [ "$1" = -- ]; do shift; done; shift; exec "$@"\n'
    )
    fake.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(SandboxError, match=r"self-test could still .*read a file outside"):
        make_local(isolation="bubblewrap")("1")


def test_seatbelt_fails_closed_where_there_is_none(make_local):
    with pytest.raises(SandboxError, match="sandbox-exec is not installed"):
        make_local(isolation="seatbelt")("1")


def test_nothing_of_the_hosts_is_inherited(make_local, monkeypatch, tmp_path):
    monkeypatch.setenv("CANARY_KEY", "host-only")
    monkeypatch.setenv("LD_LIBRARY_PATH", f"{os.environ.get('LD_LIBRARY_PATH', '')}:{tmp_path}".lstrip(":"))
    with open(tmp_path / "held", "w") as held:
        os.set_inheritable(held.fileno(), True)
        sandbox = make_local(["*"], env={"GIVEN": "yes"})
        environment, pid = sandbox("import os\ndict(os.environ), os.getpid()").output
    assert set(environment) == {
        "GIVEN",
        "HOME",
        "JOBLIB_MULTIPROCESSING",
        "PYTHONHASHSEED",
        "LANG",
        "MPLBACKEND",
        "PATH",
        "TMPDIR",
        "TZ",
    }
    assert "host-only" not in Path(f"/proc/{pid}/environ").read_text()
    assert "GIVEN" not in make_local(["os"])("import os\ndict(os.environ)").output
    code = "[n for n in range(1024) if libc.fcntl(n, 1) >= 0]"
    assert sandbox(f"import ctypes\nlibc = ctypes.CDLL(None)\n{code}").output == [0, 1, 2, 3, 4]
    status = Path(f"/proc/{pid}/status").read_text()
    assert all(line in status for line in ("CapPrm:\t0000000000000000", "NoNewPrivs:\t1", "Seccomp:\t2"))


def test_a_program_regains_no_capability(make_local):
    code = "import subprocess\nchild = subprocess.Popen(['sleep', '30'])\nchild.pid"
    sandbox = make_local(["*"], allow_subprocess=True)
    pid = sandbox(code).output
    eventually(lambda: Path(f"/proc/{pid}/cmdline").read_text().startswith("sleep"))
    assert "CapPrm:\t0000000000000000" in Path(f"/proc/{pid}/status").read_text()


def test_a_spare_prepared_for_a_freer_sandbox_is_not_used(make_local):
    code = "import socket\nsocket.socket().close()"
    for _ in range(3):
        make_local(["socket"], allow_network=True)(code)
        with pytest.raises(InterpreterError, match="PermissionError"):
            make_local(["socket"])(code)


def test_code_cannot_fork_or_kill_its_checkpoint(make_local):
    sandbox = make_local(["*"])
    sandbox("import os")
    for code in ("os.fork() or os._exit(0)", "os.killpg(0, 9)"):
        with pytest.raises(InterpreterError, match=r"(?s)PermissionError.*allow_subprocess"):
            sandbox(code)


def test_forks_are_bounded_without_a_listener(make_local):
    sandbox = make_local(["*"], mediate=False, max_processes=8)
    group = sandbox("import os, time\nos.getpgrp()").output
    with pytest.raises(InterpreterError, match="max_processes"):
        sandbox("for _ in range(6): os.fork()\ntime.sleep(9)")
    assert sandbox("os.getpgrp()").output == group


@pytest.mark.parametrize("options", [{}, {"landlock_abi": 1}, {"isolation": "bubblewrap"}], ids=str)
def test_metadata_can_be_changed_in_the_workspace(make_local, options):
    sandbox = make_local(["os"], **options)
    sandbox("import os\nopen('f', 'w').write('text')\nos.truncate('f', 2)\nos.chmod('f', 0o4751)")
    sandbox("os.utime('f', (5, 6))")
    status = (sandbox.workspace / "f").stat()
    assert (status.st_size, status.st_mode & 0o7777, status.st_mtime) == (2, 0o751, 6)


@pytest.mark.parametrize("isolation", ["landlock", "bubblewrap"])
def test_each_permission_opens_only_its_own_door(make_local, isolation, tmp_path):
    (tmp_path / "out").mkdir()
    (secret := tmp_path / "secret").write_text("canary")
    options = {"allow_network": True, "allow_subprocess": True, "write": [tmp_path / "out"]}
    sandbox = make_local(["*"], isolation=isolation, **options)
    sandbox("import socket, subprocess, sys")
    with socket.create_server(("127.0.0.1", 0)) as server:
        sandbox(f"socket.create_connection(('localhost', {server.getsockname()[1]})).sendall(b'hi')")
        with server.accept()[0] as client:
            assert client.recv(2) == b"hi"
    assert sandbox("subprocess.run([sys.executable, '-c', 'print(6 * 7)'])").logs == "42\n"
    result = sandbox(f"subprocess.run('echo 1 > {tmp_path}/out/f; cat {secret}', shell=True).returncode")
    assert (result.output, "canary" in result.logs, (tmp_path / "out/f").read_text()) == (1, False, "1\n")
    with pytest.raises(InterpreterError, match="PermissionError"):
        sandbox("socket.socket(socket.AF_UNIX)")


@pytest.mark.parametrize("isolation", ["landlock", "bubblewrap"])
@pytest.mark.parametrize("imports", [["*"], ["shop.*", "os"]], ids=str)
def test_an_editable_install_exposes_its_package_alone(make_local, monkeypatch, tmp_path, imports, isolation):
    project, site = tmp_path / "project", tmp_path / "site-packages"
    for folder in (project / "shop", site):
        folder.mkdir(parents=True)
    (site / "shop.pth").write_text(f"{project}\n")
    hidden = [".env", "settings.py", "shop/.env"]
    for name in (*hidden, "shop/__init__.py", "shop/prices.py"):
        (project / name).write_text("VALUE = 3")
    for folder in (site, project):
        monkeypatch.syspath_prepend(folder)
    sandbox = make_local(imports, isolation=isolation)
    assert sandbox("import shop.prices\nshop.prices.VALUE").output == 3
    for name in hidden:
        with pytest.raises(InterpreterError, match=r"PermissionError|FileNotFoundError"):
            sandbox(f"open({str(project / name)!r})")
