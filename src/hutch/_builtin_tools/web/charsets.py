"""From a document's bytes to its text."""

from __future__ import annotations

import codecs
import re

from hutch._values.extras import require

_XML_ENCODING = re.compile(rb"""\s*<\?xml[^>]{0,100}?encoding\s*=\s*["']([\w:.-]+)""")
_META_CHARSET = re.compile(rb"""<meta\b[^<>]{0,300}?charset\s*=\s*["']?\s*([\w:.-]+)""", re.IGNORECASE)
_COMMENT = re.compile(rb"<!--.*?(?:-->|\Z)", re.DOTALL)
_HEAD_BYTES = 65_536
_MARKS = {  # The mark of UTF-32 starts with that of UTF-16.
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
    codecs.BOM_UTF8: "utf-8-sig",
}
_SUPERSETS = {"gbk": "gb18030", "gb2312": "gb18030", "euc_jp": "euc_jis_2004"}
_NOT_CHARSETS = ("idna", "punycode", "unicode-escape", "raw-unicode-escape", "undefined")


def decode(body: bytes, charset: str | None, *, may_be_html: bool) -> str:
    """Decode as a browser does: by the byte order mark, the header, the document's own word, or a guess."""
    if marked := next((name for mark, name in _MARKS.items() if body.startswith(mark)), None):
        return body.decode(marked, "replace")
    codec = _codec_named(charset or "") or _codec_declared_in(body[:_HEAD_BYTES], may_be_html)
    return codec.decode(body, "replace")[0] if codec else _guessed(body)


def _codec_declared_in(head: bytes, may_be_html: bool) -> codecs.CodecInfo | None:
    declared = _META_CHARSET.search(_COMMENT.sub(b"", head)) if may_be_html else None
    declared = declared or _XML_ENCODING.match(head)
    codec = _codec_named(declared[1].decode()) if declared else None
    # A declaration that could be read as ASCII is not in these.
    return codecs.lookup("utf-8") if codec and codec.name.startswith(("utf-16", "utf-32")) else codec


def _codec_named(label: str) -> codecs.CodecInfo | None:
    """What the label means on the web, or else to Python, which knows many that browsers do not."""
    label = label.strip("'\" ")
    known = require("webencodings", extra="web", feature="VisitWebpageTool").lookup(label)
    try:
        codec = known.codec_info if known and known.name != "replacement" else codecs.lookup(label)
    except (LookupError, ValueError):
        return None
    if codec.name in _NOT_CHARSETS or not codec._is_text_encoding:
        return None
    return codecs.lookup(_SUPERSETS[codec.name]) if codec.name in _SUPERSETS else codec


def _guessed(body: bytes) -> str:
    """Other charsets seldom form UTF-8 by chance, so a few bad bytes among good ones are only damage."""
    text = body.decode("utf-8", "replace")
    bad = text.count("\ufffd")
    good = len(text) - len(text.encode("ascii", "ignore")) - bad
    return text if good >= bad else body.decode("cp1252", "replace")
