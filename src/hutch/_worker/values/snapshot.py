"""A namespace as bytes, and back, for resuming a run in another process.

A snapshot is a pickle, so loading one runs whatever its writer chose. Only a sandbox may call `load`.

Every format starts alike, so that any version can name the variables that it cannot read: `_MAGIC`,
the length of a JSON header with `format` and `names`, and that header.
"""

from __future__ import annotations

import builtins
import io
import json
import linecache
import os
import struct
import sys
import types
import zlib
from collections.abc import Collection, Mapping
from typing import Any

from . import remake
from .errors import DamagedFrame
from .pickling import PickledCall, SnapshotPickler
from .unpickling import load_around_failures, load_quickly, reason_for
from .worker import WorkerValues

_MAGIC = b"hutch snapshot\n"
_FORMAT = 1
_LENGTH = struct.Struct("<I")


def dump(
    namespace: dict[str, Any],
    values: WorkerValues,
    skip: Collection[str] = (),
    *,
    sources: Mapping[str, str] | None = None,
    home: str | None = None,
) -> bytes:
    """Save the variables, less those in `skip`. One that cannot be saved is named by `load`.

    `sources` is the text of the code by file name, for tracebacks. It defaults to what `linecache` has.
    With `home`, the workspace, the working folder is saved too.
    """
    variables = {
        name: value
        for name, value in list(namespace.items())
        if isinstance(name, str) and name not in skip and not (name.startswith("__") and name.endswith("__"))
    }
    anchors = _anchors(namespace, values)
    probe = SnapshotPickler(io.BytesIO(), anchors)
    lost = {name: reason for name, value in variables.items() if (reason := probe.obstacle(value))}
    try:
        body, filenames = _pickled(variables, lost, anchors)
    except Exception:
        # What `SnapshotPickler` cannot step around, such as a linked list too long for the stack.
        for name in variables.keys() - lost.keys():
            try:
                _pickled({name: variables[name]}, {}, anchors)
            except Exception as error:
                lost[name] = reason_for(error)
        body, filenames = _pickled(variables, lost, anchors)
    header = {
        "format": _FORMAT,
        "names": list(variables),
        "lost": lost,
        "package": __package__,
        "folder": _working_folder(home) if home else None,
        "sources": {name: text for name in sorted(filenames) if (text := _source(name, sources))},
        "checksum": zlib.crc32(body),
    }
    head = json.dumps(header).encode()
    return b"".join((_MAGIC, _LENGTH.pack(len(head)), head, body))


def load(
    blob: bytes,
    namespace: dict[str, Any],
    values: WorkerValues,
    *,
    sources: dict[str, str] | None = None,
    home: str | None = None,
) -> dict[str, str]:
    """Put the variables in `namespace`, and return the reason for each one that is lost.

    Set the tools first, since variables may refer to them. A lost variable keeps the value, if any, that
    `namespace` already had. Raises `DamagedFrame` if not even the names can be read.
    """
    header, start = _header(blob)
    if header["format"] != _FORMAT:
        return dict.fromkeys(header["names"], "it was saved by a version of hutch with another format")
    if zlib.crc32(memoryview(blob)[start:]) != header.get("checksum"):
        return dict.fromkeys(header["names"], "the saved state is damaged")
    anchors = _anchors(namespace, values)
    before = dict(namespace)
    file = io.BytesIO(blob)
    try:
        file.seek(start)
        load_quickly(file, anchors, header["package"])
        failed = {}
    except Exception:
        file.seek(start)
        failed = load_around_failures(file, anchors, header["package"])
    for name in failed:
        namespace.pop(name, None)
        if name in before:
            namespace[name] = before[name]
    # Back in the order in which the code made them.
    namespace.update({name: namespace.pop(name) for name in header["names"] if name in namespace})
    for filename, text in header["sources"].items():
        linecache.cache[filename] = (len(text), None, text.splitlines(keepends=True), filename)
    if sources is not None:
        sources.update(header["sources"])
    if home and (folder := header.get("folder")):
        try:
            os.makedirs(folder := os.path.join(home, folder), exist_ok=True)
            os.chdir(folder)
        except OSError as error:
            failed["the working folder"] = reason_for(error)
    return {**header["lost"], **failed}


def _working_folder(home: str) -> str | None:
    """Relative, if it is in the workspace, which the next process will have somewhere else."""
    try:
        here = os.getcwd()
    except OSError:
        return None
    return os.path.relpath(here, home) if os.path.commonpath([here, home]) == home else here


def _header(blob: bytes) -> tuple[dict[str, Any], int]:
    start = len(_MAGIC) + _LENGTH.size
    try:
        end = start + _LENGTH.unpack_from(blob, len(_MAGIC))[0]
        header = json.loads(bytes(blob[start:end]))
        if blob[: len(_MAGIC)] == _MAGIC and {"format", "names"} <= header.keys():
            return header, end
    except (struct.error, ValueError, AttributeError):
        pass
    raise DamagedFrame("The saved state is damaged, or is not a snapshot.")


def _anchors(namespace: dict[str, Any], values: WorkerValues) -> remake.Anchors:
    own = namespace.setdefault("__builtins__", vars(builtins))
    return remake.Anchors(namespace, vars(own) if isinstance(own, types.ModuleType) else own, values)


def _pickled(
    variables: dict[str, Any], lost: Collection[str], anchors: remake.Anchors
) -> tuple[memoryview, set[str]]:
    # Each is bound as soon as it is read, and code comes first: a `__hash__` that runs while a set is
    # being rebuilt may need the module or the function that another variable holds.
    names = sorted((name for name in variables if name not in lost), key=lambda name: _rank(variables[name]))
    steps = [(name, PickledCall(remake.bind, anchors.namespace, name, variables[name])) for name in names]
    file = io.BytesIO()
    saver = SnapshotPickler(file, anchors)
    saver.dump([*steps, *_module_states()])
    return file.getbuffer(), saver.filenames


def _rank(value: Any) -> int:
    if type(value) in (types.ModuleType, types.FunctionType, bool, int, float, str, bytes):
        return 0
    return 1 if issubclass(type(value), type) else 2


def _module_states() -> list[tuple[str, PickledCall]]:
    """The state inside modules that most changes what code computes."""
    return [
        (
            f"the state of {module}",
            PickledCall(remake.call_in_module, module, setter, getattr(loaded, getter)()),
        )
        for module, getter, setter in (
            ("random", "getstate", "setstate"),
            ("numpy.random", "get_state", "set_state"),
            ("decimal", "getcontext", "setcontext"),
        )
        if (loaded := sys.modules.get(module))
    ]


def _source(filename: str, sources: Mapping[str, str] | None) -> str | None:
    if sources is not None:
        return sources.get(filename)
    entry: Any = linecache.cache.get(filename, ())
    return "".join(entry[2]) if filename.startswith("<") and len(entry) == 4 else None
