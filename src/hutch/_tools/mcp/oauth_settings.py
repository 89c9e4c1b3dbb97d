"""A server's `oauth` setting."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import urlsplit

from hutch._tools.names import snake_case

SIGN_IN_SECONDS = 300

_TYPES = {"client_id": str, "client_secret": str, "scope": str, "callback_port": int}
_LOOPBACK = ("localhost", "127.0.0.1", "::1")


@dataclass(frozen=True, repr=False)
class OAuthSettings:
    client_id: str = ""
    client_secret: str = ""
    scope: str = ""
    callback_port: int = 0
    secrets: set[str] = field(default_factory=set, compare=False)
    """The client's secret, and every token so far."""

    @classmethod
    def parse(cls, given: Any, url: str) -> OAuthSettings:
        if not url.lower().startswith("https://") and urlsplit(url).hostname not in _LOOPBACK:
            raise ValueError("'oauth' needs a 'url' with https://, or its tokens would travel unencrypted.")
        if given is not True and not isinstance(given, Mapping):
            raise ValueError("'oauth' must be true, or an object with its settings.")
        values = {} if given is True else {snake_case(key): value for key, value in given.items()}
        if isinstance(scopes := values.pop("scopes", values.get("scope", "")), list):
            scopes = " ".join(map(str, scopes))
        values["scope"] = scopes
        if wrong := sorted(key for key, value in values.items() if type(value) is not _TYPES.get(key)):
            raise ValueError(
                "'oauth' takes clientId, clientSecret and scopes as text, and callbackPort as a number. "
                f"Check {wrong}."
            )
        if not 0 <= values.get("callback_port", 0) < 2**16:
            raise ValueError("The callbackPort under 'oauth' must be a port, from 1 to 65535.")
        if "client_secret" in values and not values.get("client_id"):
            raise ValueError("The clientSecret under 'oauth' needs its clientId.")
        return cls(**values, secrets={values.get("client_secret", "")} - {""})
