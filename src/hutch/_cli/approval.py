"""Asking the person at the terminal whether a tool call may run."""

from __future__ import annotations

import os
import select
import sys
import threading

from hutch._console.descriptions import call_text
from hutch._control.cancel import current_token
from hutch._types.messages import ToolCall
from hutch._values.text import printable

_ANSWERS = {"y": True, "yes": True, "n": False, "no": False, "": False}
_one_at_a_time = threading.Lock()


def has_terminal() -> bool:
    return sys.stdin.isatty()


def ask_in_terminal(call: ToolCall) -> bool:
    """Only a yes approves. The arguments are shown whole, since they are what is being approved."""
    with _one_at_a_time:
        current_token().check()
        _show(f"\n{printable(call_text(call))}\nAllow this call? [y/N] ")
        while (answer := _read_line().strip().lower()) not in _ANSWERS:
            _show("Answer y or n: ")
        return _ANSWERS[answer]


def _show(text: str) -> None:
    if sys.stderr.isatty():
        print(text, end="", file=sys.stderr, flush=True)
        return
    terminal = os.open(os.ttyname(sys.stdin.fileno()), os.O_WRONLY | os.O_NOCTTY)
    with open(terminal, "w", errors="backslashreplace") as screen:
        screen.write(text)


def _read_line() -> str:
    """A line, or nothing at the end of input. A cancelled run stops waiting."""
    token, keyboard = current_token(), sys.stdin.fileno()
    while not select.select([keyboard], [], [], 0.1)[0]:
        token.check()
    return os.read(keyboard, 4096).decode(errors="replace")
