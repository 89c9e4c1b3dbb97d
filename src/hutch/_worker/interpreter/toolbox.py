"""The tools, as the code sees them."""

from __future__ import annotations

import builtins
import linecache
import re
import threading
import traceback
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from .awaiting import accepting_results, awaitable
from .rewrite import ASYNCIO, AWAITABLE
from .stopping import StepStopper, StopStep
from .tracebacks import FILENAME_PREFIX

CallTool = Callable[[str, tuple[Any, ...], dict[str, Any]], Any]

_CALLED_NAME = re.compile(r"(?<![\w.])(\w++)\s*+\(")
_MISUSED_ANSWER = re.compile(r"(?m)^\w+: final_answer\(\): (.* final_answer\(answer: Any\)|three dots)")
_ANSWER_AGAIN = (
    "Pass the answer itself. Join several results into one value, in the task's format if it gives one, "
    'like this:\nanswer = f"{first} {second}"\nfinal_answer(answer)'
)

FINAL_ANSWER = "final_answer"
_MISSING = object()


class GivenAnswer(NamedTuple):
    value: Any


class ToolNamespace:
    """Tools live among the code's builtins, so a variable of the same name hides one without losing it.

    A call by that name always reaches the tool. Any other use gives the variable, if it holds data, so
    that `search = search(query)` and `final_answer(final_answer)` do what was meant.
    """

    def __init__(self, namespace: dict[str, Any], call_tool: CallTool | None, stopper: StepStopper) -> None:
        self._namespace = namespace
        self._builtins: dict[str, Any] = namespace["__builtins__"]
        self._builtins.update({ASYNCIO: accepting_results, AWAITABLE: awaitable})
        self._call_tool = call_tool
        self._stopper = stopper
        self._answering = threading.RLock()
        self._help: dict[str, str] = {}
        self._covered: dict[str, Any] = {}
        self.functions: dict[str, Callable[..., Any]] = {}
        self.replace({})

    def replace(self, tools: Mapping[str, str]) -> None:
        if tools and self._call_tool is None:
            raise ValueError("An interpreter needs call_tool before it can be given tools.")
        for name in self.functions:
            del self._builtins[name]
        self._builtins.update(self._covered)
        self._help = dict(tools)
        offered = {FINAL_ANSWER: "final_answer(answer)\n\nEnds the task with this answer.", **tools}
        self.functions = {name: self._function(name, text) for name, text in offered.items()}
        self._covered = {name: self._builtins[name] for name in offered if name in self._builtins}
        self._builtins.update(self.functions)

    def tool(self, name: str) -> Any:
        return self.functions.get(name) or self._variable(name)

    def tool_or_data(self, name: str) -> Any:
        value = self._variable(name)
        return self.functions.get(name, value) if callable(value) else value

    def help(self, subject: Any = _MISSING) -> None:
        """Print the documentation of a tool or any other object. With no argument, list the tools."""
        show = self._builtins["print"]
        if subject is _MISSING:
            show(f"Tools: {', '.join(self._help) or 'none'}. help(tool) describes one.")
            return
        tool = self.functions.get(subject) if isinstance(subject, str) else subject
        if any(tool is function for function in self.functions.values()):
            show(tool.__doc__)
            return
        import pydoc

        show(pydoc.plain(pydoc.render_doc(subject)))

    def shadows(self) -> dict[str, Any]:
        """The variables that have a tool's name."""
        return {name: self._namespace[name] for name in self.functions.keys() & self._namespace.keys()}

    def review_shadows(self, before: Mapping[str, Any]) -> list[str]:
        """Drop the code's own versions of tools, and say what became of each name that it took."""
        notes = []
        for name, value in sorted(self.shadows().items()):
            if value is before.get(name, _MISSING):
                continue
            if callable(value):
                del self._namespace[name]
                if value is not self.functions[name]:
                    notes.append(
                        f"`{name}` is a tool that already exists, so your own `{name}` was ignored and "
                        f"calls go to the real tool. Do not define or import it: just call it."
                    )
            elif name == FINAL_ANSWER:
                notes.append(
                    f"Assigning to `{name}` does not finish. To give that value, run only: {name}({name})"
                )
            else:
                notes.append(
                    f"`{name}` is a tool. Your variable `{name}` keeps its value, and `{name}(...)` still "
                    f"calls the real tool. Give variables other names."
                )
        return notes

    def advice_for(self, error: BaseException, text: str) -> list[str]:
        """For mistakes in giving the answer, and for `search = search(query)` in a function."""
        if _MISUSED_ANSWER.search(text):
            return [_ANSWER_AGAIN]
        if isinstance(error, SystemExit) and FINAL_ANSWER in self._help:
            return ["The code tried to exit. That does not end the task: final_answer(...) does."]
        frames = list(traceback.walk_tb(error.__traceback__))
        if not frames or not (code := frames[-1][0].f_code).co_filename.startswith(FILENAME_PREFIX):
            return []
        frame, line = frames[-1]
        names = self.functions.keys() & {*code.co_varnames, *code.co_cellvars, *code.co_freevars}
        if isinstance(error, NameError):
            names = {name for name in names if f"variable '{name}'" in text}
        elif isinstance(error, TypeError) and text.endswith("object is not callable"):
            called = _CALLED_NAME.findall(linecache.getline(code.co_filename, line or 0))
            names = {name for name in names if name in called and not callable(frame.f_locals.get(name))}
        else:
            return []
        return [
            f"`{name}` is a tool, but a local variable of the same name hides it here. Rename that variable."
            for name in sorted(names)
        ]

    def _variable(self, name: str) -> Any:
        for scope in (self._namespace, self._builtins):
            if name in scope:
                return scope[name]
        raise NameError(f"name {name!r} is not defined", name=name)

    def _function(self, name: str, text: str) -> Callable[..., Any]:
        def tool(*args: Any, **kwargs: Any) -> Any:
            if name == FINAL_ANSWER:
                self._answer(args, kwargs)
            return self._call(name, args, kwargs)

        tool.__name__ = tool.__qualname__ = name
        tool.__doc__ = text
        tool.__module__ = builtins.__name__
        return tool

    def _answer(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        if any(value is ... for value in args):
            raise TypeError("final_answer(): three dots are a placeholder, not an answer.")
        with self._answering:
            if FINAL_ANSWER in self._help:
                self._call(FINAL_ANSWER, args, kwargs)
            else:
                self._stopper.stop(GivenAnswer(final_answer(*args, **kwargs)))
        raise StopStep

    def _call(self, name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """Once the step is stopped no call starts, and one that is under way does not come back."""
        try:
            return self._stopper.shielded(self._call_host, name, args, kwargs)
        finally:
            if self._stopper.reason is not None:
                raise StopStep from None

    def _call_host(self, name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if self._stopper.reason is not None:
            raise StopStep
        if name not in self._help or self._call_tool is None:
            raise NameError(f"The tool {name} is no longer available.")
        result = self._call_tool(name, args, kwargs)
        if name == FINAL_ANSWER:
            self._stopper.stop(GivenAnswer(result))
        return result


def final_answer(answer: Any) -> Any:
    """What `final_answer` does when no tool has that name."""
    return answer
