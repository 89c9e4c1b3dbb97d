"""Loading what `FILE.py:NAME` or `module:NAME` names."""

from __future__ import annotations

import importlib
import importlib.util
import operator
import os
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType
from typing import Any

from hutch._cli.exit_status import UsageError
from hutch._values.text import error_text

_PACKAGE = str(Path(__file__).parents[1]) + os.sep


def is_reference(text: str) -> bool:
    return text.endswith(".py") or (":" in text and "://" not in text)


def absolute_reference(reference: str) -> str:
    """The same reference, with its file named so that it is found from any folder."""
    source, colon, name = reference.rpartition(":")
    return (
        f"{os.path.abspath(os.path.expanduser(source))}:{name}" if colon and _is_file(source) else reference
    )


def load(reference: str, flag: str) -> Any:
    source, _, name = reference.rpartition(":")
    if not source or not name:
        raise UsageError(f"{flag} takes FILE.py:NAME or module:NAME, as in app.py:agent, not {reference!r}.")
    if _is_file(source) and not os.path.isfile(source):
        raise UsageError(f"{flag}: there is no file {source}.")
    with running(reference, flag):
        module = _import_file(Path(source)) if _is_file(source) else _import_module(source)
    try:
        return operator.attrgetter(name)(module)
    except AttributeError:
        public = [known for known in vars(module) if not known.startswith("_")]
        raise UsageError(
            f"{flag}: {source} defines no {name!r}. It has: {', '.join(public[-20:]) or 'nothing'}."
        ) from None


@contextmanager
def running(reference: str, flag: str) -> Iterator[None]:
    """A failure in the user's own code becomes one message, which names the line."""
    try:
        yield
    except (Exception, SystemExit) as error:
        raise UsageError(f"{flag} {reference} failed{_place(error)}: {error_text(error)}") from error


def _place(error: BaseException) -> str:
    """The deepest line that is in neither Python, an installed package nor hutch."""
    installed = (_PACKAGE, "<", os.path.dirname(os.__file__) + os.sep)
    for frame in reversed(traceback.extract_tb(error.__traceback__)):
        if not frame.filename.startswith(installed) and "site-packages" not in frame.filename:
            return f" at {os.path.basename(frame.filename)} line {frame.lineno}"
    return ""


def _is_file(source: str) -> bool:
    return source.endswith(".py") or "/" in source or os.sep in source


def _import_module(name: str) -> ModuleType:
    _search_first(os.getcwd())
    return importlib.import_module(name)


def _import_file(path: Path) -> ModuleType:
    """The file as a module, run once. It can import its neighbours, as a script can."""
    path = path.resolve()
    name = path.stem.replace(".", "_")
    while (taken := _origin_of(name)) not in (None, path):
        name += "_"  # A file called json.py must not stand in for json.
    if taken == path and name in sys.modules:
        return sys.modules[name]
    _search_first(str(path.parent))
    spec = importlib.util.spec_from_file_location(name, path)
    if spec is None or spec.loader is None:
        raise ImportError("the file's name must end in .py")
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def _origin_of(name: str) -> Path | None:
    if name in sys.modules:
        return Path(getattr(sys.modules[name], "__file__", None) or name).resolve()
    spec = importlib.util.find_spec(name)
    return None if spec is None else Path(spec.origin or name).resolve()


def _search_first(folder: str) -> None:
    if folder not in sys.path:
        sys.path.insert(0, folder)
