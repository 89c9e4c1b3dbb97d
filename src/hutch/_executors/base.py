"""What an agent asks of whatever runs its code."""

from __future__ import annotations

import logging
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import Future
from dataclasses import KW_ONLY, dataclass, field
from pathlib import Path
from typing import Any, Self

from hutch._types.errors import InterpreterError

logger = logging.getLogger("hutch")


@dataclass
class CodeOutput:
    """The last expression's value (or the final answer), what was printed, and the figures shown.

    `display` is the value as the sandbox itself prints it, cut to the output limit. `notes` are remarks
    for the model, such as that its code tried to redefine a tool.
    """

    output: Any
    logs: str
    is_final_answer: bool
    _: KW_ONLY
    images: list[Any] = field(default_factory=list, repr=False)
    display: str | None = field(default=None, repr=False, compare=False)
    notes: list[str] = field(default_factory=list, repr=False)


class PythonExecutor(ABC):
    """The least that an executor must offer. Subclass it to run code in a way of your own."""

    @abstractmethod
    def send_tools(self, tools: dict[str, Any]) -> None:
        """Make these callables the functions that the code can call, in place of any earlier ones."""

    @abstractmethod
    def send_variables(self, variables: dict[str, Any]) -> None:
        """Set these variables."""

    @abstractmethod
    def __call__(self, code_action: str) -> CodeOutput:
        """Run a piece of code. Its failure raises `InterpreterError`."""


def _just_do_it(name: str, arguments: dict[str, Any], use: Callable[[], Any]) -> Any:
    return use()


@dataclass(frozen=True)
class StepHooks:
    """How a run watches one piece of code."""

    on_print: Callable[[str], object] | None = None
    on_object_use: Callable[[str, dict[str, Any], Callable[[], Any]], Any] = _just_do_it
    """Given a name such as `db.execute` and its arguments, performs a use of an exposed object."""
    wants_value: bool = True
    """When False, the last expression's value may stay in the sandbox if it is large: `display` is enough."""


@dataclass
class _Seed:
    """What the user gave an executor outside any run. Every fresh sandbox starts from it."""

    tools: dict[str, Any] = field(default_factory=dict)
    setup: list[dict[str, Any] | str] = field(default_factory=list)
    """Variables and pieces of code, in the order that they came."""

    def variables(self) -> dict[str, Any]:
        return {
            name: value for entry in self.setup if isinstance(entry, dict) for name, value in entry.items()
        }

    def add_variables(self, variables: Mapping[str, Any]) -> None:
        if self.setup and isinstance(self.setup[-1], dict):
            self.setup[-1].update(variables)
        else:
            self.setup.append(dict(variables))


class Sandbox(PythonExecutor):
    """The base of hutch's own executors.

    Users call the public methods. Runs call those with one leading underscore, which subclasses
    implement and which leave the seed alone.
    """

    _can_snapshot = False
    """Whether a killed step rolls back, and variables can be saved."""

    def __init__(self) -> None:
        self._seed = _Seed()
        self._lease = threading.Lock()
        """Held by the run that is using this executor."""
        self._is_fresh = True
        """Whether the sandbox holds the seed and nothing else."""

    def send_tools(self, tools: dict[str, Any]) -> None:
        self._set_tools(tools)
        if not self._lease.locked():
            self._seed.tools = dict(tools)

    def send_variables(self, variables: dict[str, Any]) -> None:
        self._set_variables(variables)
        if not self._lease.locked():
            self._seed.add_variables(variables)

    def __call__(self, code_action: str) -> CodeOutput:
        output = self._execute(code_action, StepHooks())
        if not self._lease.locked() and not output.is_final_answer:
            self._seed.setup.append(code_action)
        return output

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.cleanup()

    def _reseed(self) -> None:
        """Start again with nothing but the seed."""
        self._clear()
        self._sow()

    def _sow(self) -> None:
        self._set_tools(self._seed.tools)
        for entry in list(self._seed.setup):
            if isinstance(entry, dict):
                self._set_variables(entry)
                continue
            try:
                self._execute(entry, StepHooks(wants_value=False))
            except InterpreterError as error:
                # Typically a look at an earlier run's variable, which a fresh sandbox lacks.
                logger.warning("Code run in python_executor fails in a fresh sandbox: %s", error)
                self._seed.setup = [kept for kept in self._seed.setup if kept is not entry]

    def _sibling(self) -> Self:
        """Another executor with the same options and seed, and a sandbox of its own."""
        sibling = self._with_same_options()
        sibling._seed = self._seed
        return sibling

    @property
    @abstractmethod
    def enforced(self) -> Mapping[str, Any]:
        """What confines the code, as JSON data, with at least `isolation`. Starts the sandbox."""

    @abstractmethod
    def cleanup(self) -> None:
        """Release the sandbox and its temporary workspace. A later call starts an empty one."""

    @abstractmethod
    def _with_same_options(self) -> Self:
        """A new, unstarted executor."""

    @abstractmethod
    def _clear(self) -> None:
        """Forget all variables, tools and handles, and move to a new temporary workspace.

        The old one stays on disk for as long as something holds what `_written_files` returned.
        """

    @abstractmethod
    def _warm_up(self) -> None:
        """Begin to start the sandbox, without waiting. A failure surfaces at the next `_execute`."""

    @abstractmethod
    def _set_tools(self, tools: Mapping[str, Callable[..., Any]]) -> None:
        """Replace the tools. A tool's `to_code_prompt()`, or else its docstring, is its `help` text."""

    @abstractmethod
    def _set_variables(self, variables: Mapping[str, Any]) -> None:
        """Set variables. One that cannot cross by value is exposed, as if wrapped in `expose`."""

    @abstractmethod
    def _declare_types(self, types: Iterable[type]) -> None:
        """Let these enums, dataclasses and pydantic models cross with their type, under their names."""

    @abstractmethod
    def _execute(self, code: str, hooks: StepHooks) -> CodeOutput:
        """Run one piece of code.

        A tool that the code's main thread calls runs on the calling thread; others run through
        `_threads.spawn`. A tool's `Exception` is raised in the code. Any other `BaseException`, or the
        cancelling of `current_token()`, kills the step, rolls it back and is raised here. What the tool
        named `final_answer` returns is the output, and ends the code there.
        """

    @abstractmethod
    def _describe_variables(self) -> dict[str, str]:
        """Each variable that the code has, with a one-line description."""

    @abstractmethod
    def _add_file(self, path: Path) -> None:
        """Make a host file readable by the code under its own name, until the sandbox is cleared."""

    @abstractmethod
    def _written_files(self) -> list[Path]:
        """The regular files that the code made or changed in its workspace, as paths on the host.

        They outlast `cleanup` for as long as the caller holds the list or any path in it.
        """

    def _begin_snapshot(self) -> Future[bytes] | None:
        """The variables as they are now, in a form that only a sandbox reads; None if it cannot be made."""
        return None

    def _restore(self, blob: bytes) -> dict[str, str]:
        """Set the variables of a snapshot. Returns the names that are lost, each with the reason."""
        return {"all": "this executor cannot load saved variables"}

    def _read_workspace(self) -> dict[str, bytes | None]:
        """The files that the code wrote, by relative name; None for one that is too large to keep."""
        return {}

    def _write_workspace(self, files: Mapping[str, bytes | None]) -> dict[str, str]:
        """Put back what `_read_workspace` gave. Returns the names that are lost, each with the reason."""
        return dict.fromkeys(files, "this executor has no workspace")
