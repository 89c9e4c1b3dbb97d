"""The stream's formats, and what the host does with a far side that talks nonsense."""

import binascii
import itertools
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hutch import SandboxError
from hutch._executors.remote.connection import _from_text
from hutch._executors.remote.link import _read_notice
from hutch._executors.remote.mirror import WorkspaceMirror
from hutch._worker.remote.packets import PacketSplitter, pack

PACKETS = st.lists(st.tuples(st.integers(0, 255), st.integers(0, 2**32 - 1), st.binary(max_size=40)))
CUTS = st.lists(st.integers(0, 500))


def pieces(data, cuts):
    return (data[start:end] for start, end in itertools.pairwise([0, *sorted(cuts), None]))


@settings(derandomize=True, max_examples=60, deadline=None, database=None)
@given(PACKETS, CUTS, st.booleans())
def test_packets_survive_any_cutting(packets, cuts, is_text):
    encode = binascii.b2a_base64 if is_text else bytes
    stream, splitter = pieces(b"".join(encode(pack(*packet)) for packet in packets), cuts), PacketSplitter(40)
    stream = _from_text(stream) if is_text else stream
    assert [packet for data in stream for packet in splitter.feed(data)] == packets


def test_a_long_packet_is_refused_by_its_header():
    with pytest.raises(ValueError, match="41 bytes"):
        PacketSplitter(40).feed(pack(1, 0, bytes(41))[:10])


@pytest.mark.parametrize(
    "body", [b"\xff", b"[]", b'{"op": []}', b'{"op": "new"}', b'{"op": "ready"}', b"[" * 10**5], ids=range(6)
)
def test_a_damaged_notice_is_an_error(body):
    with pytest.raises(SandboxError, match="damaged"):
        _read_notice(body)


class Listing:
    """A connection whose far side claims to have these files."""

    def __init__(self, files):
        self._files = files

    def ask(self, request, max_bytes):
        return json.dumps(self._files).encode() if request["op"] == "written" else b"x"

    def result(self, answer):
        return answer


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"../outside": [1, ""]}, "leads out"),
        ({"a\0b": [1, ""]}, "could not be copied"),
        ({"huge": [2**40, ""]}, "far past disk_mb"),
        (["a"], "could not be listed"),
    ],
)
def test_a_listing_cannot_reach_past_the_mirror(files, message):
    mirror = WorkspaceMirror(None, 1 << 20)
    with pytest.raises(SandboxError, match=message):
        mirror.pull(Listing(files))
    assert mirror.written_files() == []
