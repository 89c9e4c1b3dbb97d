"""Reading keys, and keeping them out of messages and saved settings."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping
from typing import Any
from urllib.parse import parse_qsl, urlencode, urlsplit

from hutch._values.secrets import is_secret_name, secrets_of


def clean_key(key: str | None) -> str | None:
    """A key without the spaces or line end that copying it from a file leaves."""
    if key is None:
        return None
    if not isinstance(key, str):
        raise TypeError(f"An API key must be a string, not {type(key).__name__}.")
    key = key.strip().removeprefix("\ufeff")
    if not (key.isascii() and key.isprintable()):
        raise ValueError("The API key holds a line break or a character that is not ASCII. Copy it again.")
    return key


def environment_key(variable: str) -> str | None:
    return clean_key(os.environ.get(variable)) or None


def checked_address(address: str, argument: str) -> str:
    scheme, host, _ = origin(address)
    if scheme not in ("http", "https") or not host:
        raise ValueError(f"{argument} must be a URL that starts with http:// or https://, and names a host.")
    return address.strip()


def public_address(address: str) -> str:
    """A URL without its user name, its password or a key in its query."""
    parts = urlsplit(address)
    query = urlencode([pair for pair in parse_qsl(parts.query) if not _is_secret(pair[0])])
    return parts._replace(netloc=parts.netloc.rpartition("@")[2], query=query).geturl()


def without_secrets(settings: Mapping[str, Any]) -> dict[str, Any]:
    return {name: _public(value) for name, value in settings.items() if not _is_secret(name)}


def secrets_in(value: Any, secret: bool = False) -> Iterator[str]:
    """Every string that `without_secrets` would take out of some settings."""
    if isinstance(value, Mapping):
        for name, item in value.items():
            yield from secrets_in(item, _is_secret(name) or (secret and str(name).lower().startswith("x-")))
    elif isinstance(value, str) and secret:
        yield value.rpartition(" ")[2]  # A header's value may start with a scheme.
    elif isinstance(value, str) and value.startswith(("http://", "https://")):
        yield from secrets_of(None, value)


def _is_secret(name: object) -> bool:
    return is_secret_name(name) or str(name).lower().endswith(("headers", "proxy"))


def _public(value: Any) -> Any:
    if isinstance(value, Mapping):
        return dict(value) if "type" in value else without_secrets(value)  # A schema's names are no settings.
    if isinstance(value, list | tuple):
        return [_public(item) for item in value]
    if isinstance(value, str) and value.startswith(("http://", "https://")):
        return public_address(value)
    return value


def origin(address: str) -> tuple[str, str, int]:
    """The scheme, host and port. What is no URL has none."""
    try:
        parts = urlsplit(address.strip())
        return parts.scheme, parts.hostname or "", parts.port or (443 if parts.scheme == "https" else 80)
    except (ValueError, AttributeError):
        return "", "", 0
