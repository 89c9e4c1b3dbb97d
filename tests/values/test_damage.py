"""The host's decoder, given frames that no honest worker writes."""

import collections
import contextlib
import datetime as dt
import random
import struct
import tracemalloc
import warnings

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.needs import need_module
from support.values import Link, plain_values

from hutch._executors.handles import HostValues
from hutch._worker.values import DamagedFrame, RejectedValue, UnsendableValue, WorkerValues, format
from hutch._worker.values.format import Node
from hutch._worker.values.reader import ValueReader
from hutch._worker.values.writer import FrameWriter

np, pd, Image = need_module("numpy"), need_module("pandas"), need_module("PIL.Image")
HUGE = range(10**12)


def frame_of(value):
    return b"".join(WorkerValues().encode(value))


def rich_value():
    days = pd.date_range("2024-01-01", periods=2, tz="Europe/Paris")
    table = pd.DataFrame({"a": [1, 2], "s": ["x", None], "c": pd.Categorical([1, 2])}, days)
    table["n"], table["p"] = pd.array([1, None]), pd.period_range("2024", periods=2, freq="M")
    return [
        *(table, table.set_index(["a", "s"]), np.ones(2, [("a", "U1"), ("b", "f4", (2,))]), np.int8(1)),
        *(Image.new("P", (2, 2)), collections.namedtuple("P", "x")(1), collections.deque([dt.date.max])),
    ]


@contextlib.contextmanager
def within_megabytes(limit):
    tracemalloc.start()
    try:
        yield
        assert tracemalloc.get_traced_memory()[1] < limit * 2**20
    finally:
        tracemalloc.stop()


def decode_or_refuse(frame):
    with contextlib.suppress(DamagedFrame, RejectedValue), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        HostValues().decode(frame)


@settings(derandomize=True, max_examples=75, deadline=None)
@given(plain_values, st.data())
def test_a_cut_or_padded_frame_is_damaged(value, data):
    frame = frame_of(value)
    for bad in (frame[: data.draw(st.integers(0, len(frame) - 1))], frame + b"\0"):
        with pytest.raises(DamagedFrame):
            HostValues().decode(bad)


@settings(derandomize=True, max_examples=500, deadline=None)
@given(st.binary(max_size=60))
def test_noise_is_refused_cleanly(noise):
    with within_megabytes(1):
        decode_or_refuse(noise)


def test_changed_bytes_are_refused_cleanly():
    chance, frames = random.Random(0), [frame_of(part) for part in rich_value()]
    for frame in frames:
        HostValues().decode(frame)
    with within_megabytes(20):
        for _ in range(1500):
            frame = bytearray(chance.choice(frames))
            for _ in range(chance.randint(1, 3)):
                frame[chance.randrange(len(frame))] = chance.randrange(256)
            decode_or_refuse(frame)


class Untouchable:
    """A host object that notes any attempt to use it."""

    touched = False

    def _touch(self, *args):
        self.touched = True
        raise RuntimeError

    __iter__ = __len__ = __call__ = __index__ = __float__ = __fspath__ = __array__ = __str__ = _touch


def test_no_part_of_a_node_can_be_swapped_for_a_bomb_or_a_host_object():
    """Every argument of every node in turn."""
    link, secret = Link(), Untouchable()
    nodes = []

    def noting(value, writer):
        lowered = link.worker._lower(value, writer)
        pending = [lowered]
        while pending:
            part = pending.pop()
            nodes.extend([part] if type(part) is Node else [])
            pending.extend(part.args if type(part) is Node else part if type(part) is list else ())
        return lowered

    FrameWriter(noting).frame(rich_value())
    swaps = [HUGE, [HUGE], (HUGE,), 10**12, pd.RangeIndex(10**12), link.inward(secret), [link.inward(secret)]]
    with within_megabytes(20):
        for node in {node.kind: node for node in nodes}.values():
            for place in range(len(node.args)):
                for swap in swaps:
                    with contextlib.suppress(DamagedFrame, RejectedValue):
                        link.outward(node._replace(args=(*node.args[:place], swap, *node.args[place + 1 :])))
                    assert not secret.touched, (node.kind, place)


def array(dtype, shape, raw=b""):
    return Node("numpy.array", (dtype, shape, False), [raw])


@pytest.mark.parametrize(
    "node",
    [
        array("|O", (1,), bytes(8)),
        array("|O8", (1,), bytes(8)),
        array({"names": ["a"], "formats": ["|O"], "offsets": [0], "itemsize": 8}, (1,), bytes(8)),
        array("<f8", (10**6, 10**6), bytes(8)),
        array("<f8", (-1, -1), bytes(8)),
        array("<f8", (10**12, 0)),
        array("|V0", (10**12,)),
        array("|S0", (10**9,)),
        array("<U1", (1,), b"\xff" * 4),
        Node("numpy.objects", ((10**9,), False, [])),
        Node("numpy.number", ("|S1", 10**9)),
        Node("PIL.image", ("RGB", 10**5, 10**5, None, None, {}), [b"abc"]),
        Node("PIL.image", ("RGB", 0, 10**9, None, None, {}), [b""]),
        Node("pandas.repeats", (np.array(["x" * 1000], object), np.zeros(9, "u1"))),
        Node("zone", ("../../etc/passwd", None)),
        Node("defaultdict", ("eval", {})),
        Node("os.system", ("true",)),
        Node("exposed", (1, "T", {}, [])),
        Node("class", ({"key": "k"},)),
        Node("same", (), [b"raw"]),
    ],
    ids=lambda node: f"{node.kind}{node.args}"[:50],
)
def test_forged_nodes_are_damage(node):
    with within_megabytes(5), pytest.raises(DamagedFrame):
        HostValues().decode(frame_of(node))


@pytest.mark.parametrize("tag", range(format.TEXT, 256))
def test_a_false_length_allocates_nothing(tag):
    with within_megabytes(1), pytest.raises(DamagedFrame):
        HostValues().decode(struct.pack("<BI", tag, 2**31) + bytes(9))


def test_depth_is_bounded():
    with pytest.raises(DamagedFrame, match="200 levels"):
        HostValues().decode(bytes([format.SHORT_LIST + 1]) * 100_000)


def test_both_ends_agree_on_how_many_values_are_too_many(monkeypatch):
    value = [[], {"a": {1}}, list(range(40)), ["a"] * 40, (None,) * 20, dt.date.min]
    frame = frame_of(value)
    outcomes = set()
    for room in range(120, 200):
        monkeypatch.setattr(FrameWriter, "_room", room)
        monkeypatch.setattr(ValueReader, "_room", room)
        try:
            frame_of(value)
        except UnsendableValue:
            with pytest.raises(DamagedFrame, match="too many"):
                HostValues().decode(frame)
            outcomes.add("refused")
        else:
            assert HostValues().decode(frame) == value
            outcomes.add("crossed")
    assert len(outcomes) == 2


def test_keys_that_all_collide_are_rejected():
    keys = [n * (2**61 - 1) for n in range(20_000)]
    frame = bytes([format.SET]) + frame_of(tuple(keys))[1:]
    with pytest.raises(RejectedValue, match="same hash"):
        HostValues().decode(frame)
