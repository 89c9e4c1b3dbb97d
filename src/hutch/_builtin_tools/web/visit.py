"""Reading a web page."""

from __future__ import annotations

import threading
import time

from hutch._builtin_tools.checks import check_count, check_positive
from hutch._builtin_tools.web import documents
from hutch._builtin_tools.web.addresses import AddressRule, AllowPrivate
from hutch._builtin_tools.web.fetch import Fetcher, FetchError, HttpReply
from hutch._builtin_tools.web.urls import web_url
from hutch._control.cancel import CancelToken
from hutch._control.threads import spawn, wait
from hutch._tools.tool import Tool

_KEPT_DOCUMENTS = 8
_lock = threading.Lock()  # Not the tool's own, so that a tool can be copied and pickled.


class VisitWebpageTool(Tool):
    """Gives a web page as Markdown, and a PDF or text file as text.

    A page that cannot be fetched gives a sentence that says why. A refused address raises `PermissionError`.

    Args:
        max_output_length: Characters of the document in one reply. The rest is on further pages.
        allow_private: True, or a list of addresses and networks, to allow those that are not public.
        timeout_seconds: The time that downloading and converting may take together.
        max_bytes: The largest download, after decompression.
    """

    name = "visit_webpage"
    description = "Fetches a web page or a PDF, and returns its content as Markdown."
    inputs = {
        "url": {"type": "string", "description": "The address of the page."},
        "page": {
            "type": "integer",
            "description": "Which part of a long document to return, counting from 1.",
            "nullable": True,
        },
    }
    output_type = "string"
    idempotent = True

    def __init__(
        self,
        max_output_length: int = 40_000,
        *,
        allow_private: AllowPrivate = False,
        timeout_seconds: float = 20,
        max_bytes: int = 20_000_000,
    ) -> None:
        check_count("max_output_length", max_output_length)
        check_positive("timeout_seconds", timeout_seconds)
        check_count("max_bytes", max_bytes)
        AddressRule(allow_private)
        documents.need("markdownify")
        self.max_output_length = max_output_length
        self.allow_private = allow_private
        self.timeout_seconds = timeout_seconds
        self.max_bytes = max_bytes
        self._long_documents: dict[str, str] = {}
        super().__init__()

    def forward(self, url: str, page: int | None = 1) -> str:
        page = 1 if page is None else page
        check_count("page", page)
        # Later pages come from the copy that gave the first, so that they fit together.
        text = self._long_documents.get(url) if page > 1 else None
        if text is None:
            try:
                text = self._read(url)
            except (FetchError, documents.UnreadableError) as error:
                return f"Error fetching the webpage: {error}"
            self._keep(url, text)
        return page_of(text or "(The page has no text.)", page, self.max_output_length)

    def _read(self, url: str) -> str:
        deadline = time.monotonic() + self.timeout_seconds
        fetcher = Fetcher(AddressRule(self.allow_private), self.timeout_seconds, self.max_bytes)
        reply = fetcher.fetch(web_url(url))
        if reply.status >= 300:
            raise FetchError(f"{reply.url} answered {reply.status} {reply.reason}.")
        return self._convert(reply, deadline - time.monotonic())

    def _convert(self, reply: HttpReply, seconds: float) -> str:
        conversion = CancelToken()
        try:
            return wait(spawn(documents.to_text, reply, conversion.check), max(seconds, 0))
        except TimeoutError:
            raise FetchError(f"Reading it timed out after {self.timeout_seconds:g} seconds.") from None
        finally:
            conversion.cancel()

    def _keep(self, url: str, text: str) -> None:
        with _lock:
            self._long_documents.pop(url, None)
            if len(text) > self.max_output_length:
                self._long_documents[url] = text
            if len(self._long_documents) > _KEPT_DOCUMENTS:
                del self._long_documents[next(iter(self._long_documents))]


def page_of(text: str, page: int, length: int) -> str:
    parts = split_pages(text, length)
    if page > len(parts):
        raise ValueError(f"There is no page {page}: the document has {len(parts)}.")
    if len(parts) == 1:
        return text
    onward = f"Call again with page={page + 1} for more." if page < len(parts) else "This is the end."
    return f"{parts[page - 1]}\n\n[Truncated: page {page} of {len(parts)}. {onward}]"


def split_pages(text: str, length: int) -> list[str]:
    """Parts of at most `length` characters that add up to `text`, cut between lines or words if possible."""
    parts, start = [], 0
    while len(text) - start > length:
        window = (start + length * 3 // 4, start + length)
        end = text.rfind("\n", *window) + 1 or text.rfind(" ", *window) + 1 or start + length
        parts.append(text[start:end])
        start = end
    return [*parts, text[start:]]
