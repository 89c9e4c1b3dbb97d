"""What a model is told of the sandbox."""

from __future__ import annotations

from collections.abc import Sequence

_IMPORTS_SHOWN = "standard modules such as math, re, json, csv, datetime and collections"
_RULES = """\
Runs Python in a sandbox, and returns what it printed and the value of its last expression. Variables and \
files last from one piece of code to the next. Compute results with code; never guess them.
The code may import {importable}."""
_TOOLS = "These functions already exist in the code. Call them; never define them.\n"


def importable(extra_imports: Sequence[str]) -> str:
    if "*" in extra_imports:
        return "any installed package"
    named = "".join(f"{name.removesuffix('.*')}, " for name in dict.fromkeys(extra_imports))
    has_system = not {"os", "sys", "os.*"}.isdisjoint(extra_imports)
    return f"only {named}{_IMPORTS_SHOWN}{'' if has_system else ', but not os or sys'}"


def session_instructions(extra_imports: Sequence[str], tool_descriptions: str) -> str:
    rules = _RULES.format(importable=importable(extra_imports))
    return f"{rules}\n\n{_TOOLS}{tool_descriptions}" if tool_descriptions else rules
