"""The results on a page of DuckDuckGo Lite, read without any extra."""

from __future__ import annotations

from html.parser import HTMLParser
from urllib.parse import parse_qs, urljoin, urlsplit

_FIELDS = {"result-link": "title", "result-snippet": "description"}


def parse_results(page: str) -> list[dict[str, str]]:
    reader = _ResultsParser()
    reader.feed(page)
    reader.close()
    return [
        {name: " ".join(text.split()) for name, text in result.items()}
        for result in reader.results
        if result["link"]
    ]


class _ResultsParser(HTMLParser):
    def __init__(self) -> None:
        super().__init__()
        self.results: list[dict[str, str]] = []
        self._field: str | None = None
        self._ends_at = ""

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        attributes = dict(attrs)
        for css_class in (attributes.get("class") or "").split():
            if css_class == "result-link":
                self.results.append({"title": "", "link": _target(attributes.get("href")), "description": ""})
            if css_class in _FIELDS and self.results:
                self._field, self._ends_at = _FIELDS[css_class], tag

    def handle_endtag(self, tag: str) -> None:
        if tag == self._ends_at:
            self._field = None

    def handle_data(self, data: str) -> None:
        if self._field:
            self.results[-1][self._field] += data


def _target(href: str | None) -> str:
    """Where a result leads, past DuckDuckGo's click counter. Nothing for an advertisement."""
    try:
        url = urlsplit(urljoin("https://duckduckgo.com/", href or ""))
    except ValueError:
        return ""
    if url.hostname != "duckduckgo.com":
        return url.geturl()
    wrapped = parse_qs(url.query).get("uddg")
    return _target(wrapped[0]) if wrapped else ""
