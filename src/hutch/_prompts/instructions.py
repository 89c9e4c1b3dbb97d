"""What a model is told of the sandbox."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from hutch._prompts.previews import with_previews

_IMPORTS_SHOWN = "standard modules such as math, re, json, csv, datetime and collections"
_RULES = """\
Runs Python in a sandbox, and returns what it printed and the value of its last expression. Variables and \
files last from one piece of code to the next. Compute results with code; never guess them.
The code may import {importable}."""
_TOOLS = "These functions already exist in the code. Call them; never define them."
_INPUTS = "The code starts with these inputs."


def importable(extra_imports: Sequence[str]) -> str:
    if "*" in extra_imports:
        return "any installed package"
    named = "".join(f"{name.removesuffix('.*')}, " for name in dict.fromkeys(extra_imports))
    has_system = not {"os", "sys", "os.*"}.isdisjoint(extra_imports)
    return f"only {named}{_IMPORTS_SHOWN}{'' if has_system else ', but not os or sys'}"


def session_instructions(
    extra_imports: Sequence[str], tool_descriptions: str, variables: Mapping[str, Any], files: Sequence[Path]
) -> str:
    sections = {_TOOLS: tool_descriptions, _INPUTS: with_previews("", variables, files).strip()}
    quoted = [f"{heading}\n{_quoted(text)}" for heading, text in sections.items() if text]
    return "\n\n".join([_RULES.format(importable=importable(extra_imports)), *quoted]).rstrip()


def _quoted(text: str) -> str:
    """Frameworks parse the instructions as a docstring, and drop what looks like one of its sections.

    They find Google's and Sphinx's sections only at the margin, and NumPy's only where dashes end a line.
    They also turn tabs into spaces, which would hide how a file's columns are separated.
    """
    lines = (f"  {line}" if line.strip() else "" for line in text.replace("\t", r"\t").splitlines())
    return re.sub(r"(?m)^ *---+$", r"\g<0> ", "\n".join(lines))
