"""Keeping keys out of what is saved."""

from __future__ import annotations

import ast
import os
import re
from collections.abc import Iterator
from typing import Any

from hutch._values.secrets import environment_secrets, is_secret, redact

_MIN_LENGTH = 8
_KEY_LIKE = re.compile(rf"(?:(?:Bearer|Basic|Token) )?(?![A-Z]+(?:_[A-Z0-9]+)+$)[^\s{{}}]{{{_MIN_LENGTH},}}")


def variable_holding(value: Any) -> str | None:
    """The environment variable that holds this key, if there is one."""
    names = (name for name, _ in environment_secrets() if os.environ.get(name) == value)
    return next(names, None) if can_be_recognised(value) else None


def can_be_recognised(key: Any) -> bool:
    """Whether a key is long enough that text which contains it does so by no accident."""
    return isinstance(key, str) and len(key) >= _MIN_LENGTH


def holds_key(text: str) -> bool:
    """Whether `text` contains a key of a well-known form, or one that the environment holds."""
    return redact(text) != text


def key_written_in(tree: ast.AST) -> str | None:
    """Where source code spells out a key, in words for an error message."""
    for node in ast.walk(tree):
        for name, value in _bindings(node):
            text = value.value if isinstance(value, ast.Constant) else None
            if isinstance(text, str) and is_secret(name, text) and _KEY_LIKE.fullmatch(text):
                return f"`{name}`"
        if isinstance(node, ast.Constant) and isinstance(node.value, str) and holds_key(node.value):
            return f"the string on line {node.lineno}"
    return None


def _bindings(node: ast.AST) -> Iterator[tuple[object, ast.expr | None]]:
    """The names that a node gives values to."""
    if isinstance(node, ast.Assign | ast.AnnAssign):
        for target in node.targets if isinstance(node, ast.Assign) else [node.target]:
            yield getattr(target, "id", None) or getattr(target, "attr", None), node.value
    elif isinstance(node, ast.keyword):
        yield node.arg, node.value
    elif isinstance(node, ast.Dict):
        yield from zip((getattr(key, "value", None) for key in node.keys), node.values, strict=True)
    elif isinstance(node, ast.arguments):
        names = [one.arg for one in (*node.posonlyargs, *node.args)]
        yield from zip(reversed(names), reversed(node.defaults), strict=False)
        yield from zip((one.arg for one in node.kwonlyargs), node.kw_defaults, strict=True)
