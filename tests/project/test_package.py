import importlib
import subprocess
import sys
from pathlib import Path

import pytest
from support.needs import CHECKOUT, need_program

import hutch

MODULES = [
    path.stem
    for path in Path(hutch.__file__).parent.glob("[a-z]*.py")
    if path.stem not in ("testing", "playback")
]
HEAVY = {
    "asyncio",
    "httpx2",
    "jinja2",
    "numpy",
    "PIL",
    "pydantic",
    "rich",
    "sqlite3",
    "genai_prices",
    "typing_extensions",
}

FIRST_RUN = """
import hutch, importlib.resources
from hutch import *
from hutch.testing import ScriptedModel
assert importlib.resources.files(hutch).joinpath("py.typed").is_file()
assert "site-packages" in hutch.__file__
print(CodeAgent([], ScriptedModel(["final_answer(6 * 7)"]), verbosity_level=-1).run("go"))
"""


def output_of(*command, **options):
    done = subprocess.run([str(part) for part in command], capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


@pytest.mark.parametrize("module", MODULES)
def test_a_name_at_a_module_path_is_the_one_at_the_top(module):
    module = importlib.import_module(f"hutch.{module}")
    for name in module.__all__:
        assert name in hutch.__all__
        assert getattr(module, name) is getattr(hutch, name)


def test_importing_an_agent_loads_no_heavy_library():
    loaded = output_of(sys.executable, "-c", "from hutch import CodeAgent; import sys; print(*sys.modules)")
    assert HEAVY.isdisjoint(loaded.split())


@pytest.mark.timeout(600)
def test_it_installs_from_a_wheel_and_from_git_and_needs_no_extra(tmp_path):
    need_program("git")
    python = tmp_path / "venv" / "bin" / "python"
    output_of(sys.executable, "-m", "venv", "--without-pip", tmp_path / "venv")
    pip = [sys.executable, "-m", "pip"]
    output_of(*pip, "wheel", "--no-deps", "--wheel-dir", tmp_path, CHECKOUT)
    for source in (
        [*tmp_path.glob("hutch-*.whl")],
        ["--force-reinstall", "--no-deps", f"git+{CHECKOUT.as_uri()}"],
    ):
        output_of(*pip, "--python", python, "install", "--no-compile", *source)
        assert output_of(python, "-c", FIRST_RUN, cwd=tmp_path) == "42"
        assert hutch.__version__ in output_of(python.with_name("hutch"), "--version")
