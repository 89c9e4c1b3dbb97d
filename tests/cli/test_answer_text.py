import dataclasses
import datetime
import json

import pytest
from support.needs import need_module

from hutch._cli.output_folder import OutputFolder
from hutch._cli.run_report import answer_text


@dataclasses.dataclass
class Invoice:
    due: datetime.date


@pytest.mark.parametrize(
    ("answer", "text"),
    [
        ("[bold] as it is", "[bold] as it is"),
        (6765, "6765"),
        ({"é": (1, None)}, '{"é": [1, null]}'),
        (Invoice(datetime.date(2024, 2, 1)), '{"due": "2024-02-01"}'),
    ],
)
def test_answers(answer, text):
    assert answer_text(answer) == text


def test_large_answers_are_whole():
    assert answer_text(10**5000) == "1" + "0" * 5000
    assert len(answer_text(need_module("pandas").DataFrame({"n": range(500)})).splitlines()) == 501
    assert json.loads(answer_text(need_module("numpy").arange(5000))) == list(range(5000))


@pytest.mark.parametrize(
    ("package", "making"),
    [
        ("polars", lambda pl, numbers: pl.DataFrame({"n": numbers})),
        ("polars", lambda pl, numbers: pl.Series(numbers)),
        ("pandas", lambda pd, numbers: pd.Index(numbers)),
        ("pyarrow", lambda pa, numbers: pa.array(numbers)),
        ("scipy.sparse", lambda sparse, numbers: sparse.csr_array([numbers])),
    ],
)
def test_no_container_loses_its_middle(package, making):
    assert "101500" in answer_text(making(need_module(package), list(range(100_000, 103_000))))


def test_numpy_times_are_not_printed_as_integers():
    assert "2024-02-01" in answer_text(need_module("numpy").array(["2024-02-01"], "datetime64[ns]"))


def test_files_are_kept_elsewhere_when_their_folder_cannot_be_made(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    (written := tmp_path / "a.txt").write_text("a")
    (kept,) = OutputFolder(str(written / "below a file"), "run").keep([written])
    assert kept != written
    assert kept.read_text() == "a"
    assert str(kept.parent) in capsys.readouterr().err
