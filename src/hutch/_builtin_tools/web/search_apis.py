"""Web search through services that need a key."""

from __future__ import annotations

import os
from collections.abc import Iterator
from typing import Any

from hutch._builtin_tools.checks import check_choice, check_count, check_text
from hutch._builtin_tools.web.search import DESCRIPTION, QUERY
from hutch._builtin_tools.web.service import (
    NO_RESULTS,
    SearchService,
    api_key_from,
    check_rate_limit,
    header_value,
    link,
    listing,
    plain,
)
from hutch._builtin_tools.web.urls import web_url
from hutch._control.rate_limit import RateLimiter
from hutch._tools.tool import Tool
from hutch._values.secrets import is_secret_name

_GOOGLE_PROVIDERS = {
    "serpapi": ("https://serpapi.com/search.json", "SERPAPI_API_KEY", "organic_results"),
    "serper": ("https://google.serper.dev/search", "SERPER_API_KEY", "organic"),
}
_BRAVE = "https://api.search.brave.com/res/v1/web/search"


class GoogleSearchTool(Tool):
    """Searches Google through SerpApi or Serper.

    Args:
        provider: "serpapi" or "serper".
        api_key: By default it is read from `SERPAPI_API_KEY` or `SERPER_API_KEY`.
        endpoint: A URL to ask in place of the provider's own.
    """

    name = "web_search"
    description = DESCRIPTION
    inputs = {
        "query": QUERY,
        "filter_year": {"type": "integer", "description": "Keep only this year's results.", "nullable": True},
    }
    output_type = "string"
    idempotent = True

    def __init__(
        self, provider: str = "serpapi", *, api_key: str | None = None, endpoint: str | None = None
    ) -> None:
        check_choice("provider", provider, _GOOGLE_PROVIDERS)
        home, variable, self.organic_key = _GOOGLE_PROVIDERS[provider]
        self.provider = provider
        self.endpoint = endpoint or home
        self.api_key = api_key_from(variable, api_key)
        super().__init__()

    def forward(self, query: str, filter_year: int | None = None) -> str:
        check_text("query", query)
        request = {"q": query}
        if filter_year is not None:
            check_count("filter_year", filter_year)
            request["tbs"] = f"cdr:1,cd_min:01/01/{filter_year},cd_max:12/31/{filter_year}"
        if self.provider == "serpapi":
            service = SearchService("SerpApi", self.endpoint, secrets=[self.api_key])
            reply = service.json({**request, "engine": "google", "api_key": self.api_key})
        else:
            service = SearchService("Serper", self.endpoint, {"X-API-KEY": self.api_key}, [self.api_key])
            reply = service.json(body=request)
        with service.reading():
            if hits := reply.get(self.organic_key):
                return listing(f"{number}. {_google_entry(hit)}" for number, hit in enumerate(hits, 1))
        # SerpApi reports an empty search, too, as an error.
        if "error" in reply and "any results" not in str(reply["error"]):
            raise service.error(f"reports: {reply['error']}")
        return NO_RESULTS + (f" Or drop filter_year={filter_year}." if filter_year else "")


def _google_entry(hit: dict[str, Any]) -> str:
    labels = {"date": "Date published: ", "source": "Source: ", "snippet": ""}
    details = [f"{label}{hit[name]}" for name, label in labels.items() if hit.get(name)]
    return "\n".join([link(hit.get("title"), hit["link"]), *details])


class ApiWebSearchTool(Tool):
    """Searches with Brave's API, or another if `extract_results` is overridden to read its replies.

    Args:
        endpoint: The URL to ask. The query is sent as the parameter `q`.
        api_key: The key, sent in the header `X-Subscription-Token`.
        api_key_name: The environment variable that holds the key. By default `BRAVE_API_KEY`.
        headers: Headers to send in place of that one.
        params: Query parameters. By default `{"count": 10}`.
        rate_limit: The most searches a second, or None for no limit.
    """

    name = "web_search"
    description = DESCRIPTION
    inputs = {"query": QUERY}
    output_type = "string"
    idempotent = True

    def __init__(
        self,
        endpoint: str = "",
        api_key: str = "",
        api_key_name: str = "",
        headers: dict[str, str] | None = None,
        params: dict[str, Any] | None = None,
        rate_limit: float | None = 1.0,
    ) -> None:
        check_rate_limit(rate_limit)
        self.endpoint = endpoint or _BRAVE
        self.api_key_name = api_key_name or "BRAVE_API_KEY"
        has_key = api_key or os.environ.get(self.api_key_name)
        self.api_key = api_key_from(self.api_key_name, api_key) if has_key else None
        headers = headers or ({"X-Subscription-Token": self.api_key} if self.api_key else {})
        self.headers = {name: header_value(f"The header {name}", value) for name, value in headers.items()}
        self.params = params or {"count": 10}
        self.rate_limit = rate_limit
        self._limiter = RateLimiter()
        super().__init__()

    def forward(self, query: str) -> str:
        check_text("query", query)
        if self.endpoint == _BRAVE and not self.headers:
            raise ValueError(f"Missing API key. Set {self.api_key_name}, or pass api_key.")
        self._limiter.wait(self.rate_limit)
        service = SearchService("The search API", self.endpoint, self.headers, list(self._secrets()))
        reply = service.json({**self.params, "q": query})
        with service.reading():
            results = self.extract_results(reply)
        return self.format_markdown(results)

    def extract_results(self, data: dict[str, Any]) -> list[dict[str, str]]:
        """The results in a reply, each with a `title`, a `url` and a `description`."""
        return [
            {
                "title": plain(hit.get("title")),
                "url": hit["url"],
                "description": plain(hit.get("description")),
            }
            for hit in (data.get("web") or {}).get("results") or ()
        ]

    def format_markdown(self, results: list[dict[str, str]]) -> str:
        if not results:
            return NO_RESULTS
        return listing(
            f"{number}. {link(hit['title'], hit['url'])}\n{hit['description']}"
            for number, hit in enumerate(results, 1)
        )

    def _secrets(self) -> Iterator[str]:
        url = web_url(self.endpoint)
        yield from filter(None, (self.api_key, url.password))
        for value in self.headers.values():  # Any header may hold a key, perhaps after "Bearer".
            yield from str(value).split()
        for name, value in (*self.params.items(), *url.params.items()):
            if is_secret_name(name):
                yield str(value)
