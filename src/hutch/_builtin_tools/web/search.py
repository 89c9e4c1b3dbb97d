"""Web search that needs no account."""

from __future__ import annotations

from typing import Any

from hutch._builtin_tools.checks import check_choice, check_count, check_text
from hutch._builtin_tools.web.service import (
    NO_RESULTS,
    SearchError,
    SearchService,
    api_key_from,
    check_rate_limit,
    link,
    listing,
    plain,
)
from hutch._control.rate_limit import RateLimiter
from hutch._control.threads import spawn, wait
from hutch._tools.tool import Tool
from hutch._values.extras import require

DESCRIPTION = "Searches the web. Returns the top results as Markdown, each with its title, link and summary."
QUERY = {"type": "string", "description": "What to search for."}

_ENDPOINTS = {
    "duckduckgo": "https://lite.duckduckgo.com/lite/",
    "bing": "https://www.bing.com/search",
    "exa": "https://api.exa.ai/search",
}


class WebSearchTool(Tool):
    """Searches with DuckDuckGo, Bing or Exa, and needs no extra.

    Args:
        max_results: The most results to return.
        engine: "duckduckgo", "bing" or "exa".
        endpoint: A URL to ask in place of the engine's own.
        api_key: Exa's key. By default it is read from `EXA_API_KEY`.
    """

    name = "web_search"
    description = DESCRIPTION
    inputs = {"query": QUERY}
    output_type = "string"
    idempotent = True

    def __init__(
        self,
        max_results: int = 10,
        engine: str = "duckduckgo",
        *,
        endpoint: str | None = None,
        api_key: str | None = None,
    ) -> None:
        check_count("max_results", max_results)
        if type(self).search is WebSearchTool.search:  # A subclass may bring engines of its own.
            check_choice("engine", engine, _ENDPOINTS)
        if api_key and engine != "exa":
            raise ValueError(f"The engine {engine!r} takes no api_key. Only 'exa' does.")
        self.max_results = max_results
        self.engine = engine
        self.endpoint = endpoint
        self.api_key = api_key
        super().__init__()

    def forward(self, query: str) -> str:
        check_text("query", query)
        results = self.search(query)
        if not results:
            raise SearchError(NO_RESULTS)
        return self.parse_results(results)

    def search(self, query: str) -> list[dict[str, str]]:
        """The results, each with a `title`, a `link` and a `description`."""
        engines = {"duckduckgo": self.search_duckduckgo, "bing": self.search_bing, "exa": self.search_exa}
        check_choice("engine", self.engine, engines)
        return engines[self.engine](query)[: self.max_results]

    def parse_results(self, results: list[dict[str, str]]) -> str:
        return listing(f"{link(hit['title'], hit['link'])}\n{hit['description']}" for hit in results)

    def search_duckduckgo(self, query: str) -> list[dict[str, str]]:
        from hutch._builtin_tools.web.duckduckgo_lite import parse_results

        service = SearchService("DuckDuckGo", self.endpoint or _ENDPOINTS["duckduckgo"])
        return parse_results(service.text({"q": query}))

    def search_bing(self, query: str) -> list[dict[str, str]]:
        from xml.etree import ElementTree

        service = SearchService("Bing", self.endpoint or _ENDPOINTS["bing"])
        feed = service.text({"q": query, "format": "rss"})
        with service.reading():
            return [
                {name: item.findtext(name, "").strip() for name in ("title", "link", "description")}
                for item in ElementTree.fromstring(feed).iter("item")
            ]

    def search_exa(self, query: str) -> list[dict[str, str]]:
        key = api_key_from("EXA_API_KEY", self.api_key)
        service = SearchService("Exa", self.endpoint or _ENDPOINTS["exa"], {"x-api-key": key}, [key])
        request = {"query": query, "numResults": self.max_results, "contents": {"highlights": True}}
        reply = service.json(body=request)
        with service.reading():
            return [
                {
                    "title": hit.get("title") or "",
                    "link": hit["url"],
                    "description": plain(" ".join(hit.get("highlights") or ())),
                }
                for hit in reply["results"]
            ]


class DuckDuckGoSearchTool(Tool):
    """Searches through the `ddgs` package, which asks DuckDuckGo and other engines.

    Args:
        max_results: The most results to return.
        rate_limit: The most searches a second, or None for no limit.
        backend: The engines that `ddgs` may ask, separated by commas.
        **kwargs: Options of `ddgs.DDGS`: `proxy`, `timeout` and `verify`.
    """

    name = "web_search"
    description = DESCRIPTION
    inputs = {"query": QUERY}
    output_type = "string"
    idempotent = True

    def __init__(
        self, max_results: int = 10, rate_limit: float | None = 1.0, *, backend: str = "auto", **kwargs: Any
    ) -> None:
        check_count("max_results", max_results)
        check_rate_limit(rate_limit)
        self.ddgs = _ddgs("ddgs").DDGS(**kwargs)
        if backend != "auto":
            for engine in backend.split(","):  # ddgs answers a misspelt name by asking every engine.
                check_choice("backend", engine.strip(), ["auto", *_ddgs("ddgs.engines").ENGINES["text"]])
        self.max_results = max_results
        self.rate_limit = rate_limit
        self.backend = backend
        self._limiter = RateLimiter()
        super().__init__()

    def forward(self, query: str) -> str:
        check_text("query", query)
        self._limiter.wait(self.rate_limit)
        hits = wait(spawn(self._search, query))
        if not hits:
            raise SearchError(NO_RESULTS)
        return listing(f"{link(hit['title'], hit['href'])}\n{hit['body']}" for hit in hits)

    def _search(self, query: str) -> Any:
        try:
            return self.ddgs.text(query, max_results=self.max_results, backend=self.backend)
        except _ddgs("ddgs.exceptions").DDGSException as error:
            if "No results" in str(error):
                return []
            raise SearchError(f"The search failed: {error}") from None


def _ddgs(module: str) -> Any:
    return require(module, extra="web", feature="DuckDuckGoSearchTool")
