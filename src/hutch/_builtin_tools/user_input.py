"""Asking the person who started the run."""

from __future__ import annotations

import os
import select
import sys
import threading
from types import BuiltinFunctionType

from hutch._control.cancel import POLL_SECONDS, current_token, holding
from hutch._control.threads import spawn, wait
from hutch._tools.tool import Tool
from hutch._values.text import printable

_keyboard = threading.Lock()


class UserInputTool(Tool):
    """Shows a question and reads one line from standard input. Overlapping questions take turns."""

    name = "user_input"
    description = "Asks the user a question, and returns their answer."
    inputs = {"question": {"type": "string", "description": "What to ask."}}
    output_type = "string"

    def forward(self, question: str) -> str:
        try:
            with holding(_keyboard):
                return _ask(f"{printable(question)}\nYour answer: ")
        except EOFError:
            raise EOFError("Nobody can answer: standard input is closed. Go on without asking.") from None


def _ask(prompt: str) -> str:
    if sys.stdin is None:
        raise EOFError
    if not _can_poll():
        return wait(spawn(input, prompt))
    # Polling leaves no reader behind after a cancellation, to swallow the next line that is typed.
    print(prompt, end="", flush=True)
    token = current_token()
    line = ""
    while not line.endswith("\n"):
        token.check()
        ready = bool(select.select([sys.stdin], [], [], POLL_SECONDS)[0])
        piece = _read_available(ready)
        if ready and not piece:
            if not line:
                raise EOFError
            break
        line += piece
    return line.rstrip("\r\n")


def _can_poll() -> bool:
    """False on Windows, and where a notebook or a test has replaced `input` or standard input."""
    try:
        sys.stdin.fileno()
    except (OSError, ValueError, AttributeError):
        return False
    return os.name == "posix" and isinstance(input, BuiltinFunctionType)


def _read_available(ready: bool) -> str:
    if sys.stdin.isatty():
        return sys.stdin.readline() if ready else ""
    # From a pipe, Python may have buffered lines that `select` cannot see.
    descriptor = sys.stdin.fileno()
    was_blocking = os.get_blocking(descriptor)
    os.set_blocking(descriptor, False)
    try:
        return sys.stdin.readline()
    except BlockingIOError:
        return ""
    finally:
        os.set_blocking(descriptor, was_blocking)
