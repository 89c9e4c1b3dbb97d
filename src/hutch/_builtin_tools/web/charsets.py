"""The charset that a reply states, as a browser reads it."""

from __future__ import annotations

import codecs
import re

from hutch._values.decoding import DecodingError, NotTextError, decode
from hutch._values.extras import require

_XML_ENCODING = re.compile(rb"""\s*<\?xml[^>]{0,100}?encoding\s*=\s*["']([\w:.-]+)""")
_META_CHARSET = re.compile(rb"""<meta\b[^<>]{0,300}?charset\s*=\s*["']?\s*([\w:.-]+)""", re.IGNORECASE)
_COMMENT = re.compile(rb"<!--.*?(?:-->|\Z)", re.DOTALL)
_HEAD_BYTES = 65_536
_SUPERSETS = {"gbk": "gb18030", "gb2312": "gb18030", "euc_jp": "euc_jis_2004"}
_NOT_CHARSETS = ("idna", "punycode", "unicode-escape", "raw-unicode-escape", "undefined")


def body_text(body: bytes, charset: str | None, *, may_be_html: bool) -> tuple[str, str | None]:
    """The text, and a warning if its letters are unknown. A byte order mark beats any stated charset."""
    codec = _codec_named(charset or "") or _codec_declared_in(body[:_HEAD_BYTES], may_be_html)
    is_marked = body.startswith((codecs.BOM_UTF8, codecs.BOM_LE, codecs.BOM_BE))
    try:
        return decode(body, codec.name if codec and not is_marked else None, "replace"), None
    except NotTextError:
        return decode(body, "utf-8", "replace"), None
    except DecodingError as error:
        warning = f"[This states no charset: {error}. Unknown letters are shown as \ufffd.]"
        return decode(body, "ascii", "replace"), warning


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
        codec = codecs.lookup(known.codec_info.name if known and known.name != "replacement" else label)
    except (LookupError, ValueError):
        return None
    if codec.name in _NOT_CHARSETS or not codec._is_text_encoding:
        return None
    return codecs.lookup(_SUPERSETS[codec.name]) if codec.name in _SUPERSETS else codec
