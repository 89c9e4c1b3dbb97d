"""A downloaded page or PDF as text that a model can read."""

from __future__ import annotations

import io
import re
from collections.abc import Callable
from typing import Any
from urllib.parse import urljoin

from hutch._builtin_tools.web.charsets import body_text
from hutch._builtin_tools.web.fetch import HttpReply
from hutch._values.extras import require

Checkpoint = Callable[[], None]
"""Called often during a conversion. It raises when the conversion should stop."""

_HTML_TYPES = ("text/html", "application/xhtml+xml")
_VAGUE_TYPES = ("", "application/octet-stream", "binary/octet-stream")
_TEXT_TYPE = re.compile(r"^text/|[/+-](json|ndjson|xml|yaml|toml|javascript|csv|sql|sh|tex)$")
_REFRESH = re.compile(r"""[\d.\s]*[;,]\s*(?:url\s*=\s*)?["']?([^"']+)""", re.IGNORECASE)
_BLANK_LINES = re.compile(r"(^```\n.*?\n```$)|\n(?:[ \t]*\n){2,}", re.DOTALL | re.MULTILINE)
_CONTROL = re.compile(r"[\0-\x08\x0e-\x1a]")
_HTML_START = re.compile(r"\s*<(!doctype html|html|head|body|meta|title|div|h1|p|!--)\b", re.IGNORECASE)
_NOT_CONTENT = ["script", "style", "template", "svg", "title"]


class UnreadableError(ValueError):
    """The reply holds no text that can be extracted."""


def need(module: str) -> Any:
    return require(module, extra="web", feature="VisitWebpageTool")


def to_text(reply: HttpReply, checkpoint: Checkpoint) -> str:
    kind = reply.media_type
    opening = reply.body[:1024].lstrip()
    if opening.startswith(b"%PDF-") or (kind == "application/pdf" and not opening.startswith(b"<")):
        return _pdf_text(reply.body, checkpoint)
    if kind.startswith("application/") and kind not in _HTML_TYPES and not _TEXT_TYPE.search(kind):
        # Servers send CSV as Excel's type, and a login page as the PDF that was asked for.
        kind = kind if _CONTROL.search(opening.decode("latin-1")) else ""
    if kind in _VAGUE_TYPES or _TEXT_TYPE.search(kind):
        text, warning = body_text(reply.body, reply.charset, may_be_html=kind in _HTML_TYPES + _VAGUE_TYPES)
        if kind in _HTML_TYPES or (kind in _VAGUE_TYPES and _HTML_START.match(text)):
            return "\n\n".join(filter(None, [warning, _markdown(text, reply.url, checkpoint)]))
        if "\0" not in text[:1024]:
            return "\n\n".join(filter(None, [warning, text.replace("\r\n", "\n")]))
    raise UnreadableError(f"It is {kind or 'binary data'}. Only web pages, text and PDF can be read.")


def _markdown(html: str, url: str, checkpoint: Checkpoint) -> str:
    # Given as UTF-8 bytes, or else Beautiful Soup warns of text that looks like a URL or like XML.
    soup = need("bs4").BeautifulSoup(f"<!doctype html><html>{html}".encode(), "lxml", from_encoding="utf-8")
    title = " ".join(soup.head.title.get_text().split()) if soup.head and soup.head.title else ""
    _link_to_embedded_pages(soup, checkpoint)
    _make_links_absolute(soup, url, checkpoint)
    _keep_apart(soup, checkpoint)
    for element in soup.find_all(_NOT_CONTENT):
        checkpoint()
        element.extract()
    converter = need("markdownify").MarkdownConverter(
        heading_style="atx", escape_underscores=False, escape_asterisks=False
    )
    convert_tag = converter.process_tag

    def convert_tag_in_time(*args: Any, **kwargs: Any) -> Any:
        checkpoint()
        return convert_tag(*args, **kwargs)

    converter.process_tag = convert_tag_in_time
    try:
        text = converter.convert_soup(soup)
    except (RecursionError, ValueError):  # Deep or odd markup: lose the formatting, and keep the words.
        text = soup.get_text("\n")
    text = _BLANK_LINES.sub(lambda found: found[1] or "\n\n", text).strip()
    return text if not title or title in text[:1000] else f"# {title}\n\n{text}".strip()


def _link_to_embedded_pages(soup: Any, checkpoint: Checkpoint) -> None:
    """A page may be nothing but frames, or a redirect in a `meta` tag."""
    for element in soup.find_all(["frame", "iframe", "meta"]):
        checkpoint()
        if element.name != "meta":
            label, target = "Frame", element.get("src")
        else:
            is_refresh = element.get("http-equiv", "").lower() == "refresh"
            found = _REFRESH.match(element.get("content", "")) if is_refresh else None
            label, target = "This page redirects", found and found[1]
        if target:
            element.insert_after(paragraph := soup.new_tag("p"))
            paragraph.append(soup.new_tag("a", href=target, string=label))


def _keep_apart(soup: Any, checkpoint: Checkpoint) -> None:
    """Without their markup, 2<sup>3</sup> would read as 23, and a `|` would split a table's cell."""
    for element in soup.find_all(["sup", "option", "button", "td", "th"]):
        checkpoint()
        if element.name == "sup":
            element.insert(0, "^")
        elif element.name in ("option", "button"):
            element.append(" ")
        elif not element.find_parent(["td", "th"]):
            for text in element.find_all(string=re.compile(r"\|")):
                if type(text).__name__ == "NavigableString":  # Not a comment or a script.
                    text.replace_with(text.replace("|", r"\|"))


def _make_links_absolute(soup: Any, url: str, checkpoint: Checkpoint) -> None:
    if base := soup.find("base", href=True):
        url = _joined(url, base["href"]) or url
    for name, attribute in (("a", "href"), ("img", "src")):
        for element in soup.find_all(name, attrs={attribute: True}):
            checkpoint()
            element[attribute] = _joined(url, element[attribute])


def _joined(base: str, link: str) -> str:
    """The link in full, or nothing if it cannot be visited."""
    try:
        url = urljoin(base, link.strip())
    except ValueError:
        return ""
    return "" if url.lower().startswith(("data:", "javascript:")) else url.replace(" ", "%20")


def _pdf_text(body: bytes, checkpoint: Checkpoint) -> str:
    pypdf = need("pypdf")
    texts = []
    try:
        for page in pypdf.PdfReader(io.BytesIO(body)).pages:
            checkpoint()
            texts.append(page.extract_text(visitor_operand_before=lambda *_: checkpoint()).strip())
    except pypdf.errors.FileNotDecryptedError:
        raise UnreadableError("The PDF needs a password.") from None
    except Exception as error:  # A damaged file makes pypdf raise almost anything.
        raise UnreadableError(f"The PDF cannot be read: {error}") from None
    if not any(texts):
        raise UnreadableError("The PDF holds no text. It may be a scan.")
    return "\n\n".join(f"[PDF page {number}]\n{text}" for number, text in enumerate(texts, 1))
