"""Ollama's OpenAI API cuts a long prompt with no error. Its own API can tell whether a prompt fits."""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Mapping
from typing import Any

from hutch._models.conversion import member, text_in, token_count
from hutch._models.explain import FailureKind, RequestFailure
from hutch._models.failures import says_overflow
from hutch._models.history import is_image, parts_of, url_of
from hutch._models.images import split_data_url

Fetch = Callable[[str, Mapping[str, Any] | None], Any]
"""From a path, and a body unless it is a GET, to the answer."""

_SMALLEST_TOKEN = re.compile(rb"(?s) ?[A-Za-z]{1,2}|.")
_ADVICE = "Raise OLLAMA_CONTEXT_LENGTH on Ollama's server."


class OllamaWindow:
    def __init__(self) -> None:
        self.tokens: int | None = None
        """The window that the model was last seen loaded with."""
        self._has_own_api = True

    def check(self, request: Mapping[str, Any], fetch: Fetch) -> None:
        """Raises if the prompt would be cut. The trial fills the server's cache, so little is done twice."""
        if not self._has_own_api or request["model"].endswith("cloud"):
            return
        try:
            loaded = member(fetch("/api/ps", None), "models")
        except RequestFailure as fault:
            if fault.status == 429 or (fault.status or 0) in (500, 502, 503, 504):
                raise
            loaded = None
        if not isinstance(loaded, list):
            self._has_own_api = False  # As behind a proxy that passes on only /v1.
            return
        names = request["model"].lower(), f"{request['model'].lower()}:latest"
        sizes = (member(one, "context_length") for one in loaded if str(member(one, "name")).lower() in names)
        self.tokens = token_count(next(sizes, None)) or None
        trial = _trial(request)
        if self.tokens is not None and _surely_fits(trial, self.tokens):
            return
        try:
            fetch("/api/chat", trial)
        except RequestFailure as fault:  # The request itself will meet any other failure.
            if says_overflow(fault.body, fault.status):
                said = f"The prompt exceeds the context length. {_ADVICE}"
                raise RequestFailure(FailureKind.REFUSED, said, fault.status) from None


def _trial(request: Mapping[str, Any]) -> dict[str, Any]:
    messages = []
    for message in request["messages"]:
        inline = (split_data_url(url_of(part)) for part in parts_of(message) if is_image(part))
        images = [parts[1] for parts in inline if parts]
        messages.append({"role": message["role"], "content": text_in(message["content"]), "images": images})
    return {
        "model": request["model"],
        "messages": messages,
        "tools": request.get("tools", []),
        "stream": False,
        "truncate": False,
        "options": {"num_predict": 1},
    }


def _surely_fits(trial: Mapping[str, Any], window: int) -> bool:
    if any(message["images"] for message in trial["messages"]):
        return False
    text = json.dumps(trial, ensure_ascii=False).encode(errors="replace")
    return len(_SMALLEST_TOKEN.findall(text)) < window
