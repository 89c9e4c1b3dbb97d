"""A library's data crosses as a copy or not at all, and nothing is lost without a word."""

import array
import collections as c
import datetime as dt
import ipaddress
import json
import random
import shelve
import time
from decimal import Decimal
from fractions import Fraction

import pytest
from support.needs import need_module
from support.values import Link

from hutch import InterpreterError, LocalPythonExecutor, expose
from hutch._tools.spec import ToolSpec
from hutch._worker.values import DamagedFrame, RejectedValue, UnsendableValue

np, pd = need_module("numpy"), need_module("pandas")


def copied(value):
    """`value` after a trip into the sandbox as a variable, and out again."""
    link = Link()
    inside = link.variable(value, "data")
    assert type(inside) is type(value) and inside is not value
    back = link.outward(inside)
    assert type(back) is type(value) and not link.host.take_losses() + link.worker.take_losses()
    return back


def test_polars_keeps_every_column_type():
    pl = need_module("polars")
    moment = pl.Series([1_700_000_000_000_000_001, None]).cast(pl.Datetime("ns", "Europe/Paris"))
    frame = pl.DataFrame(
        {
            "id": pl.Series([2**64 - 1, 0], dtype=pl.UInt64),
            "gaps": [2**53 + 1, None],
            "nan": pl.Series([float("nan"), None], dtype=pl.Float32),
            "": ["é", None],
            "moment": moment,
            "day": [dt.date(2024, 1, 2), None],
            "time": [dt.time(1, 2), None],
            "length": [dt.timedelta(1), None],
            "price": [Decimal("9.90"), None],
            "kind": pl.Series(["a", None], dtype=pl.Categorical),
            "size": pl.Series(["s", None], dtype=pl.Enum(["l", "s"])),
            "list": [[dt.date(2024, 1, 2)], None],
            "array": pl.Series([[1, 2], None], dtype=pl.Array(pl.Int8, 2)),
            "struct": [{"a": b"x", "on": dt.date(2024, 1, 2)}, None],
            "null": [None, None],
            "flag": [True, None],
        }
    )
    for sent in (frame, frame.clear()):
        back = copied(sent)
        assert back.schema == sent.schema and back.equals(sent)
    assert copied(moment).equals(moment) and copied(frame.lazy()).collect().equals(frame)


def test_arrow_tables_and_arrays():
    pa = need_module("pyarrow")
    table = pa.table({"n": [2**53 + 1, None], "s": ["a", None], "l": [[1], []]}, metadata={"by": "me"})
    assert copied(table).equals(table, check_metadata=True)
    for value in (table.to_batches()[0], table["s"], pa.array([1.5, None])):
        assert copied(value).equals(value)


def test_sparse_arrays():
    sparse = need_module("scipy.sparse")
    for make in (sparse.csr_array, sparse.csc_matrix, sparse.coo_array):
        assert copied(make(np.eye(3, 4))).toarray().tolist() == np.eye(3, 4).tolist()


def test_tensors():
    torch = need_module("torch")
    for tensor in (torch.arange(6).reshape(2, 3).T, torch.ones(2, dtype=torch.bfloat16), torch.tensor(1.5)):
        assert torch.equal(back := copied(tensor), tensor) and back.dtype == tensor.dtype


def test_labelled_arrays():
    xr = need_module("xarray")
    heat = xr.DataArray([1.5, 2], {"day": pd.date_range("2024", periods=2)}, name="heat", attrs={"unit": "K"})
    assert copied(heat).identical(heat) and copied(heat.to_dataset()).identical(heat.to_dataset())


def test_plotly_figures():
    figure = need_module("plotly.express").line(x=pd.date_range("2024", periods=2), y=[1.5, 2], title="Heat")
    back = copied(figure)
    assert list(back.data[0].y) == [1.5, 2] and json.loads(back.to_json()) == json.loads(figure.to_json())


def test_standard_containers_and_masks():
    for value in (array.array("d", [1.5]), ipaddress.ip_interface("10.0.0.1/8")):
        assert copied(value) == value
    masked = copied(np.ma.array([1, 2], mask=[False, True], fill_value=-1, hard_mask=True))
    assert masked.filled().tolist() == [1, -1] and masked.hardmask
    assert Link().inward(np.ma.masked) is np.ma.masked and Link().inward(time.gmtime(0)).tm_year == 1970


def test_a_container_that_cannot_be_copied_is_opaque_unless_it_is_exposed():
    for value in (pd.DataFrame({"a": [1]}).groupby("a"), shelve.Shelf({})):
        link = Link()
        with pytest.raises(TypeError, match="expose"):
            len(link.variable({"data": value})["data"])
        assert type(value).__name__ in link.host.take_losses()[0]
        assert len(link.variable(expose(value))) == len(value)


class Tagged(list):
    tag = "x"


class Summer(dt.tzinfo):
    def utcoffset(self, moment):
        return moment and dt.timedelta(hours=2)

    def tzname(self, moment):
        return "summer"


@pytest.mark.parametrize(
    ("make", "word"),
    [
        (Tagged, "Tagged"),
        (lambda: np.zeros(1).view(type("Metres", (np.ndarray,), {})), "Metres"),
        (lambda: c.defaultdict(lambda: 1), "default_factory"),
        (lambda: dt.datetime(2024, 1, 1, tzinfo=Summer()), "fixed offset"),
        (lambda: pd.bdate_range("2024", periods=3, freq="C", holidays=["2024-01-02"]), "calendar"),
        (lambda: memoryview(array.array("i", [1])), "format"),
        (lambda: [[]] * 2, "separate copies"),
        (
            lambda: [c.defaultdict(list), {"a": [1], "b": [1]}, np.float64(1), {}.keys(), pd.Timestamp(0)],
            None,
        ),
    ],
)
def test_the_model_is_told_what_a_value_lost(make, word):
    with LocalPythonExecutor([]) as sandbox:
        sandbox.send_tools({"get": make})
        notes = sandbox("value = get()").notes
        assert (word in " ".join(notes) if word else not notes) and not sandbox("value").notes


def test_the_user_is_told_what_an_answer_lost(caplog):
    with LocalPythonExecutor([]) as sandbox:
        sandbox.send_tools({"final_answer": lambda answer: answer})
        assert sandbox("import enum\nfinal_answer(enum.Enum('Size', 'S M').M)").output == 2
    assert "Size" in caplog.text


def test_the_model_is_told_when_a_tool_changes_its_argument():
    def arrange(items: list[int]) -> None:
        """Sort in place."""
        items.sort()

    spec = ToolSpec(arrange)
    with LocalPythonExecutor([]) as sandbox:
        sandbox.send_tools({"arrange": lambda *args: spec.invoke(spec.bind(args, {}))})
        assert "arrange changed an argument" in sandbox("arrange([2, 1])").notes[0]
        assert not sandbox("arrange([1, 2])").notes


@pytest.mark.parametrize("call", ["final_answer(thing)", "final_answer({'a': [thing]})", "keep(x=(thing,))"])
def test_an_answer_or_argument_is_never_replaced_by_its_repr(call):
    got = []
    with LocalPythonExecutor([]) as sandbox:
        sandbox.send_tools({"final_answer": got.append, "keep": lambda x: got.append(x)})
        with pytest.raises(InterpreterError, match="A Pattern cannot leave the sandbox"):
            sandbox(f"import re\nthing = re.compile('a')\n{call}")
    assert not got


def test_sympys_exact_numbers_leave_as_pythons_and_its_formulas_do_not():
    sympy = need_module("sympy")
    assert Link().outward([sympy.Integer(2**70), sympy.Rational(1, 3)]) == [2**70, Fraction(1, 3)]
    with pytest.raises(UnsendableValue):
        Link().outward(sympy.sqrt(2))


def test_a_damaged_container_is_refused_and_never_crashes_the_host():
    pl, pa, sparse = need_module("polars"), need_module("pyarrow"), need_module("scipy.sparse")
    frame = pl.DataFrame(
        {"a": [[1], None], "b": [{"on": dt.date(2024, 1, 2)}, None], "c": [Decimal("1.5"), None]}
    )
    link, dice = Link(), random.Random(0)
    for value in (frame, pa.table({"s": ["ab", None], "l": [[1], []]}), sparse.csr_array(np.eye(3))):
        whole, refused = b"".join(link.worker.encode(value)), 0
        for _ in range(300):
            damaged = bytearray(whole)
            damaged[dice.randrange(len(whole))] = dice.randrange(256)
            try:
                link.host.decode(damaged)
            except (DamagedFrame, RejectedValue):
                refused += 1
        assert refused
