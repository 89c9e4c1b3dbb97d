"""Missing programs, packages and data: a skip with a reason. `.ci/run` fails on a test that never runs."""

import importlib
import os
import shutil
from pathlib import Path

import pytest

CHECKOUT = Path(__file__).resolve().parents[2]


def missing(reason):
    pytest.skip(reason, allow_module_level=True)


def need_program(*names):
    """The path of the first of these programs that is installed."""
    for name in names:
        if path := shutil.which(name):
            return path
    return missing(f"the program {names[0]} is not installed")


def need_module(name):
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError:
        return missing(f"the package {name} is not installed")


def need_data(relative):
    """A file of a public data set, under the folder that HUTCH_TEST_DATA names."""
    path = Path(os.environ.get("HUTCH_TEST_DATA", CHECKOUT.parent / "shared" / "data")) / relative
    if not path.exists():
        missing(f"{relative} is not under HUTCH_TEST_DATA")
    return path
