"""CI runs again exactly what a first pass skipped."""

import os
import shutil
import subprocess
import sys

from support.needs import CHECKOUT

SOME_SKIP = """
import pytest
from support.needs import need_module

@pytest.mark.parametrize("name", ["json", "large_package"], ids=lambda name: f"{name} [é::]")
def test_import(name):
    need_module(name)
"""
ALL_SKIP = """
from support.needs import need_module

need_module("large_package")

def test_whole_module(): ...
"""


def test_the_skipped_tests_are_listed_and_can_be_run_from_the_list(tmp_path):
    def pytest(*arguments):
        command = [sys.executable, "-m", "pytest", "-p", "xdist", "-n", "1", *arguments]
        settings = {"PYTHONPATH": str(CHECKOUT / "tests"), "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
        return subprocess.check_output(command, cwd=tmp_path, env=os.environ | settings, text=True)

    (tmp_path / "tests").mkdir()
    shutil.copy(CHECKOUT / "tests" / "conftest.py", tmp_path / "tests")
    (tmp_path / "pytest.ini").write_text("[pytest]\ntestpaths = tests")
    (tmp_path / "tests" / "test_some.py").write_text(SOME_SKIP)
    (tmp_path / "tests" / "test_all.py").write_text(ALL_SKIP)
    assert "1 passed, 2 skipped" in pytest("--list-skipped=first")
    (tmp_path / "large_package.py").touch()
    assert " 2 passed in " in pytest("--list-skipped=second", "@first")
    assert (tmp_path / "second").read_text() == ""
