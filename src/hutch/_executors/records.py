"""Records that tools return: database rows, URLs, namespaces and plain objects, read as data."""

from __future__ import annotations

import contextlib
import enum
import functools
import inspect
import re
import sys
import types
from collections.abc import Callable, Mapping
from typing import Any

from hutch._executors import declared
from hutch._values.plain import is_instance_of
from hutch._values.secrets import is_secret, is_secret_name, redact
from hutch._worker.values import RejectedValue
from hutch._worker.values.classes import instance_state, is_from_library, is_written_in_python
from hutch._worker.values.format import Node
from hutch._worker.values.views import MUTABLE_FORM, RecordContent, RecordView, build_view
from hutch._worker.values.writer import FrameWriter

GONE = "The object behind this handle no longer exists. Get it from its tool again."

_URL_PARTS = ("scheme", "host", "port", "path", "query", "fragment")
_SERVICE_NAME = re.compile(
    r"(Client|Conn|Connection|Session|Engine|Pool|Api|API|Service|Gateway|Adapter|Database|D[Bb])$"
)
_CREDENTIALS_NAME = re.compile(r"Credential|Secret|Auth$")
_SERVICE_METHODS = frozenset({"aclose", "connect", "request", "__enter__", "__aenter__"})
_SHORT_SECRET_NAMES = frozenset({"pw", "pwd", "pass", "pin", "creds", "bearer", "jwt", "cookies"})


def lower_record(value: Any, writer: FrameWriter, number: Callable[[], int]) -> Node | None:
    """None unless `value` is a record. `number` gives what stands for it in the frame."""
    type_name = value._type_name if isinstance(value, RecordView) else type(value).__name__
    if id(value) in writer.records:
        return Node("view", (writer.records[id(value)][0], type_name, None))
    content = read_record(value)
    if content is None or (content.form == MUTABLE_FORM and not writer.has_room_for_records):
        return None
    handle_id = number()
    if content.form == MUTABLE_FORM:
        writer.records[id(value)] = handle_id, value
    return Node("view", (handle_id, type_name, tuple(content)), exposing=False, drain=False)


def is_immutable(value: Any) -> bool:
    """Whether this is a row or a URL."""
    content = read_record(value)
    return content is not None and content.form != MUTABLE_FORM


def read_record(value: Any) -> RecordContent | None:
    """It runs no property or method of the user's."""
    cls: Any = type(value)
    if issubclass(cls, RecordView):
        return value._content  # type: ignore[no-any-return]
    if is_instance_of(value, "sqlite3", "Row"):
        row = sys.modules["sqlite3"].Row
        return RecordContent("sqlite3.Row", tuple(row.keys(value)), tuple(row.__iter__(value)))
    if cls.__module__.startswith(("pydantic.networks", "pydantic_core")) and hasattr(cls, "unicode_string"):
        if holds_secret(text := str(value)):
            return None
        return RecordContent(
            "url", ("text", *_URL_PARTS), (text, *(getattr(value, part, None) for part in _URL_PARTS))
        )
    if re.search(r"(Row|RowMapping|Record)$", cls.__name__) and is_from_library(cls) and (row := _row(value)):
        return row
    if not _is_record_class(cls):
        return None
    fields = {name: item for name, item in instance_state(value).items() if not name.startswith("_")}
    suspects = fields.items() if holds_secret(fields) else ()
    withheld = tuple(name for name, item in suspects if holds_secret(item, name))
    shown = {name: item for name, item in fields.items() if name not in withheld}
    return RecordContent(MUTABLE_FORM, tuple(shown), tuple(shown.values()), withheld) if shown else None


def _row(row: Any) -> RecordContent | None:
    """A row of SQLAlchemy, pyodbc, asyncpg or the like."""
    cls = type(row)
    if hasattr(cls, "_fields") and hasattr(cls, "__len__"):
        return RecordContent("row", tuple(row._fields), tuple(row))
    if hasattr(cls, "cursor_description"):
        return RecordContent("row", tuple(column[0] for column in row.cursor_description), tuple(row))
    if hasattr(cls, "keys") and hasattr(cls, "values"):
        return RecordContent(
            "mapping" if isinstance(row, Mapping) else "row", tuple(row.keys()), tuple(row.values())
        )
    return None


@functools.lru_cache(maxsize=1024)
def _is_record_class(cls: type) -> bool:
    """A client's attributes are its workings and its credentials, and so are those of a library's object."""
    if cls is types.SimpleNamespace:
        return True
    if not all(map(is_written_in_python, cls.__mro__[:-1])) and not issubclass(cls, types.SimpleNamespace):
        return False
    if any(base.__module__.startswith(("hutch.", "smolagents.")) for base in cls.__mro__):
        return False
    methods = {
        name for base in cls.__mro__[:-1] for name, member in vars(base).items() if inspect.isroutine(member)
    }
    if methods & _SERVICE_METHODS or _CREDENTIALS_NAME.search(cls.__name__):
        return False
    if all(name.startswith("_") for name in methods):
        return True
    is_ours = not is_from_library(cls) or hasattr(cls, "__attrs_attrs__")
    return is_ours and not any(_SERVICE_NAME.search(base.__name__) for base in cls.__mro__)


def holds_secret(value: Any, name: Any = None) -> bool:
    """Whether `value`, in a field of this name, may be or contain a secret. A list within itself counts."""
    texts: list[str] = []
    try:
        return _has_secret_name(value, name, texts) or redact(text := "\n".join(texts)) != text
    except RecursionError:
        return True


def _has_secret_name(value: Any, name: Any, texts: list[str]) -> bool:
    """Meanwhile it gathers the `texts`, which are quicker to search all at once."""
    if value is None or isinstance(value, bool | float):
        return False
    if name in _SHORT_SECRET_NAMES or is_secret(name, value):
        return True
    if isinstance(value, str):
        texts.append(value)
        return False
    if declared.is_declarable(type(value)) and not isinstance(value, enum.Enum):
        value = instance_state(value)
    if isinstance(value, dict):
        parts = list(value.items())
    elif isinstance(value, tuple) and len(value) == 2 and isinstance(value[0], str):  # As in headers.
        parts = [(None, value[0]), (value[0], value[1])]
    elif isinstance(value, list | tuple | set | frozenset):
        parts = [(None, item) for item in value]
    else:
        return False
    return is_secret_name(name) or any(_has_secret_name(item, key, texts) for key, item in parts)


def rebuild_immutable(type_name: str, form: str, names: tuple[Any, ...], values: tuple[Any, ...]) -> Any:
    """A row or a URL that is as good as the original. An object's copy is not: tools may have changed it."""
    if form == MUTABLE_FORM or len(names) != len(values) or not all(type(name) is str for name in names):
        raise RejectedValue(GONE)
    try:
        if form == "sqlite3.Row":
            import sqlite3

            return sqlite3.Row(_cursor_with(names), values)
        if form == "url":
            from pydantic import networks

            cls: Any = getattr(networks, type_name) if type_name.endswith(("Url", "Dsn")) else networks.AnyUrl
            return cls(values[0])
    except Exception:
        raise RejectedValue(GONE) from None
    return build_view({}, 0, type_name, (form, names, values))


@functools.lru_cache(maxsize=64)
def _cursor_with(names: tuple[str, ...]) -> Any:
    """A `Row` takes its column names from a cursor."""
    import sqlite3

    quoted = (name.replace('"', '""') for name in names)
    with contextlib.closing(sqlite3.connect(":memory:")) as connection:
        return connection.execute("SELECT " + ", ".join(f'NULL AS "{name}"' for name in quoted))
