"""The code has the program's time zone, and prints whole tables."""

import shutil
from importlib import resources

import pytest
from support.executors import in_process
from support.needs import need_module

OFFSETS = (
    "import datetime\n"
    "[datetime.datetime(2024, month, 1).astimezone().utcoffset().total_seconds() / 3600 for month in (1, 7)]"
)


def test_the_zone_follows_the_programs(make, monkeypatch, tmp_path):
    shutil.copy(resources.files(need_module("tzdata")) / "zoneinfo/Europe/Oslo", tmp_path / "own")
    sandbox = make()
    for zone, offsets in [
        ("Asia/Kolkata", [5.5, 5.5]),
        (":America/New_York", [-5, -4]),
        ("AAA-3", [3, 3]),
        (f":{tmp_path}/own", [1, 2]),
        ("", [0, 0]),
    ]:
        monkeypatch.setenv("TZ", zone)
        assert sandbox(OFFSETS).output == offsets


def test_a_zone_in_env_wins(make, monkeypatch):
    monkeypatch.setenv("TZ", "AAA-3")
    assert make(env={"TZ": "BBB-4"})(OFFSETS).output == [4, 4]


TABLE = "rows = {f'column {n}': [7000 + n] * 79 + [8000 + n] for n in range(30)}\n"
TABLE += "rows |= {'t': ['a' * 300 + 'END'] * 80}"


def check_table(sandbox, library):
    need_module(library)
    logs = sandbox(f"import {library}\n{TABLE}\ntable = {library}.DataFrame(rows)\nprint(table.tail(2))").logs
    assert all(str(8000 + n) in logs for n in range(30))
    assert "aEND" in logs
    assert sandbox("table[['column 3']]").display.count("7003") == 79


@pytest.mark.parametrize("library", ["pandas", "polars"])
def test_a_modest_table_is_printed_whole(make, library):
    check_table(make([library]), library)


@pytest.mark.parametrize("library", ["pandas", "polars"])
def test_in_process_the_programs_own_options_come_back(library):
    table = need_module(library).DataFrame({str(n): [n] * 99 for n in range(30)})
    before = str(table)
    check_table(in_process([library]), library)
    assert str(table) == before


def test_a_program_that_prints_more_is_followed(make):
    sandbox, long = make(["pandas", "numpy"]), "import pandas\npandas.Series(range(9000, 9500))"
    assert "9250" not in sandbox(long).display
    with need_module("pandas").option_context("display.max_rows", None):
        assert "9250" in sandbox(long).display
    assert "..." not in sandbox("import numpy\nnumpy.ones((100, 12))").display
