"""numpy, pandas, PIL and matplotlib values."""

import datetime as dt
import json
import subprocess
import sys
from decimal import Decimal
from pathlib import Path

import pytest
from support.needs import need_module
from support.values import Link

import hutch

np, pd, Image = need_module("numpy"), need_module("pandas"), need_module("PIL.Image")

ARRAYS = {
    "matrix": np.arange(6.0).reshape(2, 3),
    "by column": np.asfortranarray(np.arange(60_000).reshape(200, 300)),
    "strided": np.arange(20)[::-3],
    "broadcast": np.broadcast_to(1, (2, 3)),
    "no dimensions": np.array(1j),
    "empty": np.zeros((0, 3), "f2"),
    "big-endian": np.array([1, 2], ">i4"),
    "text": np.array(["a", "\U0001f600b"]),
    "bytes": np.array([b"a"]),
    "dates": np.array(["2024-01-01", "NaT"], "M8[D]"),
    "durations": np.array([1], "m8[15m]"),
    "structured": np.ones(2, np.dtype([("a", "u1"), ("b", "f8", (2,)), ("c", [("d", "U2")])], align=True)),
    "structured objects": np.array([(1, {"k": 1})], [("a", "i4"), ("b", "O")]),
    "objects": np.array([[None, "a"], [Decimal(1), (1, 2)]], object),
    "masked": np.ma.masked_array([1, 2], [True, False]),
    "records": np.rec.array([(1, 2.0)], names="a,b"),
}


@pytest.mark.parametrize("case", ARRAYS)
@pytest.mark.parametrize("buffer_type", [bytes, bytearray])
def test_arrays(case, buffer_type):
    link, array = Link(), ARRAYS[case]
    back = link.host.decode(buffer_type().join(link.worker.encode(link.inward(array))))
    assert (type(back), back.dtype, back.shape) == (type(array), array.dtype, array.shape)
    assert repr(back.tolist()) == repr(array.tolist()) and back.flags.writeable


@pytest.mark.parametrize(
    "scalar",
    [
        *(np.float64("nan"), np.float32(0.1), np.uint64(2**64 - 1), np.True_, np.complex64(1j), np.str_("a")),
        *(np.longdouble(1) / 3, np.datetime64("2024-01", "M"), np.timedelta64(1, "ns"), pd.NA, pd.NaT),
        *(pd.Timestamp("2024-01-01 00:00:00.000000001", tz="Asia/Tokyo"), pd.Timestamp(0).as_unit("s")),
        *(pd.Timedelta(1), pd.Period("2024Q1"), pd.Period("2024-01"), pd.Interval(0, 1.5, "both")),
    ],
    ids=repr,
)
def test_scalars(scalar):
    back = Link().there_and_back(scalar)
    assert type(back) is type(scalar) and repr(back) == repr(scalar)


def test_a_large_array_is_copied_by_neither_end():
    link, array = Link(), np.arange(100_000)
    pieces = link.host.encode(("x", array))
    assert any(np.shares_memory(np.frombuffer(piece, "u1"), array) for piece in pieces)
    frame = bytearray().join(pieces)
    assert np.shares_memory(link.worker.decode(frame)[1], np.frombuffer(frame, "u1"))


def mixed_frame():
    days = pd.date_range("2024-03-30", periods=3)
    return pd.DataFrame(
        {
            "int": [1, 2, 3],
            "int too": [4, 5, 6],
            "float": np.array([1, np.nan, 3], "f4"),
            "bool": [True, False, True],
            "text": ["a", None, "é"],
            "object text": pd.Series(["a", "b", "c"], dtype=object),
            "object": [{"a": 1}, Decimal(2), dt.date(2024, 1, 1)],
            "object times": pd.Series([dt.datetime(2024, 1, 1)] * 3, dtype=object),
            "string": pd.array(["a", None, "c"], "string[python]"),
            "Int": pd.array([1, None, 3], "UInt8"),
            "Float": pd.array([1, None, 3], "Float64"),
            "boolean": pd.array([True, None, False], "boolean"),
            "category": pd.Categorical(["b", None, "a"], ["b", "a", "unused"], ordered=True),
            "bins": pd.cut([1, 5, 9], 2),
            "naive": days.as_unit("ms"),
            "zoned": days.tz_localize("Europe/Paris"),
            "utc": days.tz_localize("UTC"),
            "offset": days.tz_localize("+05:30"),
            "duration": days - days[0],
            "period": days.to_period("M"),
            "interval": pd.interval_range(days[0], periods=3, closed="left"),
            "sparse": pd.arrays.SparseArray([0, 0, 1]),
        }
    )


def long_frame():
    rows = range(10_000)
    texts = {
        "distinct": [f"row {n}" for n in rows],
        "gaps": [f"row {n}" if n % 99 else None for n in rows],
        "repeats": [("a", "b", None, np.nan)[n % 4] for n in rows],
        "long repeats": ["x" * 300] * len(rows),
    }
    numbers = pd.DataFrame({"a": rows, "b": rows, "c": np.ones(len(rows))})
    return pd.concat([numbers, pd.DataFrame(texts), pd.DataFrame(texts, dtype=object)], axis=1)


FRAMES = {
    "every dtype": mixed_frame,
    "no rows": lambda: mixed_frame().iloc[:0],
    "reversed": lambda: mixed_frame().iloc[::-1],
    "no columns": lambda: pd.DataFrame(index=["a"]),
    "nothing": pd.DataFrame,
    "long": long_frame,
    "by row": lambda: pd.DataFrame(np.arange(30_000).reshape(-1, 3), copy=False),
    "duplicate columns": lambda: pd.DataFrame([[1, "a", 2]], columns=["x", "x", "x"]),
    "multi": lambda: mixed_frame().set_index(["text", "zoned", "category"]),
    "pivot": lambda: mixed_frame().pivot_table(["int", "float"], "bool", "object text"),
    "tuple labels": lambda: pd.DataFrame([1], pd.Index([(1, 2)], tupleize_cols=False, name=("a", 1))),
}


@pytest.mark.parametrize("case", FRAMES)
def test_frames(case):
    frame = FRAMES[case]()
    frame.attrs["source"] = case
    back = Link().there_and_back(frame)
    pd.testing.assert_frame_equal(
        back, frame, check_index_type=True, check_column_type=True, check_exact=True
    )
    assert back.attrs == frame.attrs
    if back.size:
        back.iloc[0, 0] = back.iloc[-1, 0]


@pytest.mark.parametrize("column", list(mixed_frame()))
def test_each_dtype_as_a_series_an_index_and_an_array(column):
    link, series = Link(), mixed_frame()[column]
    pd.testing.assert_series_equal(link.there_and_back(series), series)
    pd.testing.assert_index_equal(link.there_and_back(pd.Index(series)), pd.Index(series), exact=True)
    pd.testing.assert_extension_array_equal(link.there_and_back(series.array), series.array)


@pytest.mark.parametrize("step", ["D", "B", "15min", "W-WED", "QS", "-1h", pd.DateOffset(months=2)], ids=str)
def test_an_index_keeps_its_frequency(step):
    index = pd.date_range("2024-01-01", periods=4, freq=step, tz="Europe/Paris", name="when")
    back = Link().there_and_back(index)
    pd.testing.assert_index_equal(back, index)
    assert back.freq == index.freq


def test_arrow_columns():
    pa = need_module("pyarrow")
    cases = [
        (pa.int16(), [1, None]),
        (pa.bool_(), [True, None]),
        (pa.float64(), [0.5, None]),
        (pa.string(), ["é", None]),
        (pa.binary(), [b"a", None]),
        (pa.date32(), [dt.date(2024, 1, 1), None]),
        (pa.timestamp("ns", "Europe/Paris"), [1, None]),
        (pa.decimal128(5, 2), [Decimal("1.50"), None]),
        (pa.list_(pa.int8()), [[1], None]),
        (pa.struct([("a", pa.string())]), [{"a": "x"}, None]),
        (pa.dictionary(pa.int8(), pa.string()), ["x", None]),
    ]
    frame = pd.DataFrame({str(kind): pd.array(items, pd.ArrowDtype(kind)) for kind, items in cases})
    frame["text"] = pd.array(["ab", None], "string[pyarrow]")
    for variant in (frame, pd.concat([frame, frame]).iloc[1:], frame.iloc[:0]):
        pd.testing.assert_frame_equal(Link().there_and_back(variant), variant)


@pytest.mark.parametrize("mode", ["1", "L", "P", "LA", "RGB", "RGBA", "CMYK", "I", "F", "I;16"])
def test_images(mode):
    image = Image.radial_gradient("L").resize((13, 7)).convert(mode)
    image.info["dpi"] = (72, 72)
    back = Link().there_and_back(image)
    assert (back.mode, back.size, back.tobytes()) == (mode, (13, 7), image.tobytes())
    assert back.getpalette() == image.getpalette() and back.info["dpi"] == (72, 72)


def test_agent_types_cross_as_what_they_are():
    text, image = Link().inward([hutch.AgentText("a"), hutch.AgentImage(Image.new("RGB", (2, 1), "red"))])
    assert type(text) is str and image.getpixel((1, 0)) == (255, 0, 0)


def test_a_figure_leaves_as_an_image():
    figure = need_module("matplotlib.figure").Figure((2, 2), facecolor="red")
    figure.subplots()
    assert Link().outward(figure).convert("RGB").getpixel((0, 0)) == (255, 0, 0)


def test_a_worker_with_no_packages_takes_scalars_and_names_what_it_lacks():
    program = """if True:
        import json, sys
        sys.path.insert(0, sys.argv[1])
        from _worker.values import RejectedValue, WorkerValues
        try:
            WorkerValues().decode(sys.stdin.buffer.read())
        except RejectedValue as error:
            print(json.dumps([str(error), error.partial[:2]]))
    """
    frame = b"".join(Link().host.encode((np.int64(7), np.float32(0.5), pd.DataFrame({"a": [1]}))))
    command = [sys.executable, "-ISBc", program, Path(hutch.__file__).parent]
    message, scalars = json.loads(subprocess.run(command, input=frame, stdout=subprocess.PIPE).stdout)
    assert scalars == [7, 0.5] and "cannot be imported in the sandbox" in message
