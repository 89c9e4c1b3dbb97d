"""Secrets are taken out of text and exceptions, and nothing else is."""

import json
import subprocess
import traceback
import urllib.error
from urllib.parse import quote, quote_plus

import pydantic
import pytest

from hutch._values.secrets import redact, redact_error
from hutch._worker.values.exceptions import describe_error, rebuild_error

KEY = "made/up+Key 0123"


@pytest.mark.parametrize(
    ("variable", "value"),
    [
        *[(name, KEY) for name in ("SHOP_API_KEY", "PGPASSWORD", "DB_PASS", "SHOP_API_KEY_2", "shop_token")],
        ("SHOP_AUTH", f"Bearer {KEY}\n"),
        ("DATABASE_URL", f"postgresql://ann:{quote(KEY, safe='')}@db/shop"),
        ("FEED", f"https://feed.example/?page=1&api_key={quote(KEY, safe='')}"),
        ("SERVICE_ACCOUNT", json.dumps({"type": "robot", "private_key": KEY})),
    ],
)
def test_secret_of_the_environment_is_hidden_however_it_is_spelled(monkeypatch, variable, value):
    monkeypatch.setenv(variable, value)
    for form in (KEY, quote(KEY), quote(KEY, safe=""), quote_plus(KEY)):
        assert redact(f"Refused {form}, sorry") == "Refused [hidden], sorry"


def test_password_in_a_connection_string_is_hidden(monkeypatch):
    monkeypatch.setenv("WAREHOUSE", "Server=db;Uid=ann;Pwd=hunter22;")
    assert redact("ann with hunter22 at db") == "ann with [hidden] at db"


def test_ordinary_words_short_values_and_paths_stay(monkeypatch, tmp_path):
    for name, value in {
        "POSTGRES_PASSWORD": "postgres",
        "USE_AUTH": "true",
        "SHOP_KEY": "1",
        "SORT_KEY": "created_at",
        "TOKEN_URL": "https://login.example/token",
        "GOOGLE_APPLICATION_CREDENTIALS": str(tmp_path),
    }.items():
        monkeypatch.setenv(name, value)
    text = f"true: postgres has 1 created_at in {tmp_path}, says https://login.example/token"
    assert redact(text) == text
    hidden = redact("postgres://postgres:postgres@db password='postgres'")
    assert hidden == redact(hidden) == "postgres://postgres:[hidden]@db password='[hidden]'"


class Refused(ConnectionError):
    def __init__(self, *, key):
        self.reply = lambda: key

    @property
    def reason(self):
        return self.reply()

    def __str__(self):
        return f"refused {self.reply()}"


def invalid():
    try:
        pydantic.TypeAdapter(int).validate_python(KEY)
    except ValueError as error:
        return error


def changed(error, **attributes):
    for name, value in attributes.items():
        setattr(error, name, value)
    return error


def circular():
    first = ValueError(KEY)
    return changed(first, __context__=changed(KeyError("x"), __context__=first))


@pytest.mark.parametrize(
    "error",
    [
        RuntimeError(f"bad {KEY}"),
        KeyError(KEY),
        ValueError({"headers": [KEY]}, KEY.encode()),
        FileNotFoundError(2, "No such file", f"/keys/{KEY}"),
        urllib.error.HTTPError(f"http://shop/?k={quote(KEY)}", 401, f"bad {KEY}", {}, None),
        urllib.error.URLError(OSError(KEY)),
        subprocess.CalledProcessError(1, ["curl", KEY]),
        json.JSONDecodeError(KEY, "{}", 1),
        ExceptionGroup("several", [ValueError("fine"), ValueError(KEY)]),
        Refused(key=KEY),
        invalid(),
        changed(ValueError("x"), __notes__=[KEY]),
        changed(ValueError("x"), __cause__=OSError(KEY)),
        changed(ValueError("x"), code=KEY),
        circular(),
    ],
    ids=lambda error: type(error).__name__,
)
def test_redacted_error_is_caught_as_before_and_shows_no_secret(monkeypatch, error):
    monkeypatch.setenv("SHOP_API_KEY", KEY)
    clean = redact_error(error)
    shown = [repr(clean), clean.args, vars(clean), describe_error(clean), traceback.format_exception(clean)]
    assert "0123" not in str(shown)
    assert str(clean) == redact(str(error))
    assert type(clean).__name__ == type(error).__name__
    assert isinstance(clean, ValueError if isinstance(error, pydantic.ValidationError) else type(error))
    assert type(rebuild_error(describe_error(clean))).__name__ == type(error).__name__
    assert getattr(clean, "errno", None) == getattr(error, "errno", None)


def test_clean_error_is_returned_itself(monkeypatch):
    monkeypatch.setenv("SHOP_API_KEY", KEY)
    error = changed(
        FileNotFoundError(2, "No such file", "a.csv"), __cause__=ExceptionGroup("x", [KeyError()])
    )
    assert redact_error(error) is error
