"""Running the code of a saved tool, whether hutch or smolagents wrote it."""

from __future__ import annotations

import ast
import builtins
import importlib
import importlib.util
import inspect
import itertools
import linecache
import os
import re
import sys
import types
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import hutch
from hutch._tools.saving.write import FORMAT_VERSION, HEADER

_numbers = itertools.count(1)


def tool_from_file(path: Path, arguments: Mapping[str, Any]) -> hutch.Tool:
    if not path.is_file():
        raise FileNotFoundError(f"There is no saved tool at {path}.")
    return tool_from_code(importlib.util.decode_source(path.read_bytes()), arguments)


def tool_from_dict(data: Mapping[str, Any], arguments: Mapping[str, Any]) -> hutch.Tool:
    if not isinstance(data, Mapping) or not isinstance(data.get("code"), str):
        raise ValueError("A saved tool is a dict with its source under 'code', as to_dict() returns.")
    _check_version(data.get("format_version", FORMAT_VERSION))
    loaded = tool_from_code(data["code"], arguments)
    if "output_schema" in data:
        loaded.output_schema = data["output_schema"]
    return loaded


def tool_from_code(code: str, arguments: Mapping[str, Any]) -> hutch.Tool:
    """`arguments` go to the constructor, in place of any saved ones of the same name."""
    code = code.removeprefix("\ufeff")
    if header := re.match(rf"\s*{HEADER}(\d+)", code):
        _check_version(int(header[1]))
    module = run_saved_code(code)
    if recipe := getattr(module, "SAVED_TOOL", None):
        return follow_recipe(recipe, arguments)
    values = list(vars(module).values())
    classes = [
        one
        for one in values
        if isinstance(one, type) and issubclass(one, hutch.Tool) and one is not hutch.Tool
    ]
    own = [cls for cls in classes if cls.__module__ == module.__name__]
    instances = [one for one in values if isinstance(one, hutch.Tool)]
    if instances and not own and not arguments:
        return instances[-1]
    if not classes:
        raise ValueError("No Tool subclass found in the code.")
    cls = (own or classes)[-1]
    for name in ("inputs", "output_schema"):  # Early versions of smolagents saved these as text.
        if isinstance(text := getattr(cls, name, None), str):
            setattr(cls, name, ast.literal_eval(text))
    return cls(**arguments)


def _check_version(version: Any) -> None:
    if not isinstance(version, int) or version > FORMAT_VERSION:
        raise ValueError(
            f"This tool was saved in format {version}, newer than {FORMAT_VERSION}. Upgrade hutch."
        )


def follow_recipe(recipe: Mapping[str, Any], arguments: Mapping[str, Any]) -> hutch.Tool:
    make = recipe["make"]
    parameters = inspect.signature(make.__init__ if isinstance(make, type) else make).parameters  # type: ignore[misc]
    kwargs = dict(recipe["kwargs"])
    for name, variable in recipe["keys"].items():
        if variable and variable in os.environ:
            kwargs[name] = os.environ[variable]
        elif (
            name not in arguments
            and name in parameters
            and parameters[name].default is inspect.Parameter.empty
        ):
            alternative = f", or set {variable}" if variable else ""
            raise ValueError(
                f"This tool's key was not saved with it. Pass {name}=... when loading{alternative}."
            )
    loaded: hutch.Tool = make(*recipe["args"], **{**kwargs, **arguments})
    for name, value in recipe["attributes"].items():
        if name not in arguments:
            setattr(loaded, name, value)
    return loaded


def run_saved_code(code: str) -> types.ModuleType:
    """Run `code` as a module whose source stays at hand, for tracebacks and for saving it again."""
    module = types.ModuleType(f"hutch_saved_tool_{next(_numbers)}")
    module.__file__ = filename = f"<{module.__name__}>"
    vars(module)["__builtins__"] = {**vars(builtins), "__import__": _import}
    compiled = compile(code, filename, "exec", dont_inherit=True)
    lines = [f"{line}\n" for line in re.split(r"\r\n|\r|\n", code)]
    linecache.cache[filename] = (len(code), None, lines, filename)
    sys.modules[module.__name__] = module  # Dataclasses and pydantic look their module up.
    try:
        exec(compiled, vars(module))
    except BaseException as error:
        del sys.modules[module.__name__]
        if isinstance(error, ModuleNotFoundError):
            error.add_note("The saved tool needs this package. Install its requirements.txt.")
        raise
    return module


def _import(name: str, globals: Any = None, locals: Any = None, fromlist: Any = (), level: int = 0) -> Any:
    """`import`, for saved code alone: it gets hutch where it asks for smolagents."""
    if level or name.partition(".")[0] != "smolagents":
        return builtins.__import__(name, globals, locals, fromlist, level)
    return _SmolagentsModule(name if fromlist else "smolagents")


class _SmolagentsModule(types.ModuleType):
    def __getattr__(self, name: str) -> Any:
        if name in dir(hutch) or name == "__all__":
            return getattr(hutch, name)
        ours = self.__name__.replace("smolagents", "hutch", 1)
        if ours == "hutch" and not name.startswith("_") and importlib.util.find_spec(f"hutch.{name}"):
            return _SmolagentsModule(f"smolagents.{name}")
        if importlib.util.find_spec(ours) and hasattr(module := importlib.import_module(ours), name):
            return getattr(module, name)
        if name.startswith("__"):
            raise AttributeError(name)
        raise ImportError(f"This saved tool uses {self.__name__}.{name}, which hutch does not have.")
