"""What the search tools share: calling a service, and hiding its key."""

from __future__ import annotations

import html
import json
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from hutch._builtin_tools.checks import check_positive
from hutch._builtin_tools.web.addresses import AddressRule
from hutch._builtin_tools.web.fetch import Fetcher, FetchError
from hutch._builtin_tools.web.urls import web_url
from hutch._values.decoding import decode
from hutch._values.secrets import redact

NO_RESULTS = "No results found. Try a shorter or more general query."

_TIMEOUT_SECONDS = 30
_MAX_BYTES = 10_000_000
_ADVICE = {
    202: " It takes this client for a robot. Try again later.",
    401: " Check the API key.",
    429: " Too many searches: wait, or check the quota.",
}


class SearchError(RuntimeError):
    """The search service failed, or found nothing."""


@dataclass(frozen=True, repr=False)
class SearchService:
    """The programmer chose `endpoint`, so it may be a private address."""

    name: str
    endpoint: str
    headers: Mapping[str, str] = field(default_factory=dict)
    secrets: Iterable[str] = ()
    advice: Mapping[int, str] = field(default_factory=dict)
    """What to do about a status, where this service differs from the rest."""

    def text(self, params: Mapping[str, Any] | None = None, body: Any = None) -> str:
        fetcher = Fetcher(AddressRule(True), _TIMEOUT_SECONDS, _MAX_BYTES, self.headers, not self.secrets)
        url = web_url(self.endpoint)
        try:
            reply = fetcher.fetch(url.copy_merge_params(params) if params else url, body)
        except FetchError as error:
            problem = f"{self.name} could not be reached. {redact(str(error), self.secrets)}"
        else:
            text = decode(reply.body, "utf-8", "replace")
            if reply.status == 200:
                return text
            detail = (
                "" if reply.media_type == "text/html" else " ".join(redact(text, self.secrets).split())[:300]
            )
            advice = {**_ADVICE, **self.advice}.get(reply.status, "")
            problem = f"{self.name} answered {reply.status}.{advice} {detail}"
        raise SearchError(problem.strip())

    def json(self, params: Mapping[str, Any] | None = None, body: Any = None) -> dict[str, Any]:
        text = self.text(params, body)
        with self.reading():
            return dict(json.loads(text).items())

    @contextmanager
    def reading(self) -> Iterator[None]:
        """Blame the service, and not the caller, for a reply of the wrong shape."""
        try:
            yield
        except (ValueError, SyntaxError, LookupError, TypeError, AttributeError) as error:
            raise self.error(f"sent a reply that is not in the expected form ({error}).") from None

    def error(self, problem: str) -> SearchError:
        return SearchError(f"{self.name} {redact(problem, self.secrets)}")


def api_key_from(variable: str, given: str | None = None) -> str:
    if key := header_value("The API key", given or os.environ.get(variable, "")):
        return key
    raise ValueError(f"Missing API key. Set the environment variable {variable}, or pass api_key.")


def header_value(what: str, value: str) -> str:
    """`value` without what copying it from a file leaves. httpx2's own check would show it."""
    if not isinstance(value, str):
        raise TypeError(f"{what} must be a string, not {type(value).__name__}.")
    value = value.removeprefix("\ufeff").strip()
    if not (value.isascii() and value.isprintable()):
        raise ValueError(f"{what} holds a line break or a character that is not ASCII. Copy it again.")
    return value


def check_rate_limit(rate_limit: float | None) -> None:
    if rate_limit:
        check_positive("rate_limit", rate_limit)


def plain(snippet: str | None) -> str:
    """A snippet on one line, without the markup that services use to stress the words that matched."""
    return " ".join(html.unescape(re.sub(r"</?(?:b|strong|em)>", "", snippet or "")).split())


def link(title: str | None, url: str) -> str:
    label = re.sub(r"([\[\]])", r"\\\1", " ".join((title or url).split()))
    return f"[{label}]({'%20'.join(url.split())})"


def listing(entries: Iterable[str]) -> str:
    return "## Search Results\n\n" + "\n\n".join(entry.strip() for entry in entries)
