"""From bytes to text. This is the one place that tells an encoding."""

import codecs
import io
import itertools
import re
from contextlib import suppress
from functools import partial
from typing import BinaryIO

_CHUNK_BYTES = 1 << 16
_CHUNKS_SAMPLED = 4
_LIKELY, _POSSIBLE = 0.9, 0.5  # Shares of the best score.
_NOT_PLAIN = re.compile(rb"\0|\x1b\$")  # UTF-16 and ISO-2022 are valid ASCII too.
_BETWEEN_WORDS = re.compile(rb'[\s,;"<>]+')
_FEWEST_LETTERS = 3  # With fewer, a code page wins by chance.
_SIGN = re.compile(  # Windows' punctuation, currencies and units, in places where a letter would not be.
    rb"[\x85\x97\x99\xa0\xae\xb0\xb2\xb5](?![\xa1-\xff])|(?<![a-z])[\x91\x93]|\x92(?=(?:[sdmt]|re|ve|ll)\b)"
    rb"|[\x80\x92\x94-\x96\xa3\xa5\xa7\xa9\xab\xb1\xbb-\xbe\xd7\xf7](?![a-z\xa1-\xff])"
)
_CANDIDATES = (  # With all that chardet knows, rare code pages win on short files.
    *("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "utf-32-le", "utf-32-be"),
    *("cp1252", "cp1250", "cp1251", "cp1253", "cp1254", "cp1255", "cp1256", "cp1257", "cp874"),
    *("cp932", "euc_jis_2004", "iso2022_jp_2", "gb18030", "big5hkscs", "cp949"),
    *("iso8859-2", "iso8859-5", "iso8859-7", "iso8859-15", "koi8-r", "koi8-u"),
    *("cp850", "cp852", "cp866", "mac-roman", "mac-cyrillic"),
)


class DecodingError(ValueError):
    """The message is the cause, as in "it is not text". The caller adds the source, and what to do."""

    candidates: tuple[str, ...] = ()


class NotTextError(DecodingError):
    """The bytes are binary data."""


def decode(data: bytes, encoding: str | None = None, errors: str = "strict") -> str:
    """`data` as text, without a byte order mark. Raises `DecodingError` rather than give wrong letters."""
    encoding = encoding or encoding_of(io.BytesIO(data))
    try:
        return data.decode(encoding, errors).removeprefix("\ufeff")
    except UnicodeDecodeError as error:
        line = data[: error.start].decode(encoding, "replace").count("\n") + 1
        raise DecodingError(f"its encoding is {encoding}, but line {line} is not") from None


def encoding_of(file: BinaryIO, most_bytes: int | None = None) -> str:
    """The codec for the rest of `file`, going by its first parts that are not ASCII."""
    chunks = iter(partial(file.read, _CHUNK_BYTES), b"")
    searched = itertools.islice(chunks, most_bytes and most_bytes // _CHUNK_BYTES)
    telling = (chunk for chunk in searched if not chunk.isascii() or _NOT_PLAIN.search(chunk))
    sample = b"".join(itertools.islice(telling, _CHUNKS_SAMPLED))
    is_whole = not file.read(1)
    if not _NOT_PLAIN.search(sample) and _reading(sample, "utf-8", is_whole) is not None:
        return "utf-8-sig" if sample.startswith(codecs.BOM_UTF8) else "utf-8"
    by_text = _scores(sample)
    if not by_text:
        raise NotTextError("it is not text")
    best = next(iter(by_text))
    return best if best.startswith(("utf", "iso2022")) else _code_page(sample, by_text, is_whole)


def _code_page(sample: bytes, by_text: dict[str, float], is_whole: bool) -> str:
    """In a table of English with a few foreign names, the English drowns the evidence.

    So the words that are not ASCII are scored alone too, and both scores must leave one reading.
    """
    words = [word for word in _BETWEEN_WORDS.split(sample) if not word.isascii()]
    letters = {byte for byte in _SIGN.sub(b"", b" ".join(words)) if byte > 127}
    if not letters:  # chardet weighs letters, so without any its scores are noise.
        return "cp1252"
    by_words = _scores(b" ".join(words))
    readings = {name: _reading(sample, name, is_whole) for name in (*by_text, *by_words, "cp1252")}
    is_single_byte = len(readings[next(iter(by_text))] or "") == len(sample)
    if is_single_byte and any(_reading(word, "utf-8", True) for word in words):
        return "utf-8"  # Damaged, or joined to another file. Decoding says where.

    def above(scores: dict[str, float], least: float) -> set[str | None]:
        return {readings[name] for name, score in scores.items() if score >= least} - {None}

    likely = above(by_text, _LIKELY) & above(by_words, _LIKELY)
    rivals = above(by_text, _POSSIBLE) & above(by_words, _LIKELY if len(set(words)) > 1 else _POSSIBLE)
    usual = {"cp1252": 1.0} if len(letters) < _FEWEST_LETTERS and readings["cp1252"] else {}
    if len(likely) == len(rivals | above(usual, 1)) == 1:
        return next(name for name in _CANDIDATES if readings.get(name) in likely)
    names = tuple(dict.fromkeys([*usual, *list(by_text)[:1], *list(by_words)[:2]]))
    error = DecodingError(
        f"it is not UTF-8, and its encoding cannot be told (it may be {' or '.join(names)})"
    )
    error.candidates = names
    raise error


def _scores(sample: bytes) -> dict[str, float]:
    """The encodings that fit, best first, each with its share of the best score."""
    import chardet

    found = chardet.detect_all(
        sample,
        ignore_threshold=True,
        max_bytes=len(sample) + 1,
        compat_names=False,
        include_encodings=_CANDIDATES,
        no_match_encoding=None,
    )
    best = found[0]["confidence"] or 1
    return {one["encoding"]: one["confidence"] / best for one in found if one["encoding"]}


def _reading(sample: bytes, encoding: str, is_whole: bool) -> str | None:
    with suppress(UnicodeError):
        return codecs.getincrementaldecoder(encoding)().decode(sample, final=is_whole)
    return None
