"""Where an agent's sandboxes come from."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any, Self

from hutch._executors.base import CodeOutput, Sandbox, StepHooks, _Seed
from hutch._types.errors import InterpreterError, SandboxError
from hutch._values.text import error_text


class Supply:
    """Makes a sandbox for each conversation. All start from what the user gave any of them outside a run."""

    def __init__(self, source: Any, *, exclusive: bool) -> None:
        """`source` is an executor or a factory. An `exclusive` executor is used itself, never copied."""
        self._factory: Callable[[], Any] | None = None if is_executor(source) else source
        self._first = as_sandbox(source) if self._factory is None else None
        self._exclusive = exclusive
        self.given = source if exclusive or self._factory else None
        """The user's `executor=`, if there was one."""
        self._first_is_taken = False
        self._seed = self._first._seed if self._first else _Seed()
        self.factory_tools: dict[str, Any] = {}

    def new(self) -> Sandbox:
        if self._first is not None and (self._exclusive or not self._first_is_taken):
            self._first_is_taken = True
            return self._first
        if self._first is not None:
            sandbox = self._first._sibling()
        else:
            assert self._factory is not None
            sandbox = as_sandbox(self._factory())
            self.factory_tools, sandbox._seed = sandbox._seed.tools, self._seed
        if self._seed.tools or self._seed.setup:
            sandbox._sow()
        return sandbox

    def renew(self, used: Sandbox) -> Sandbox:
        """A sandbox with nothing but the seed, in place of one that a run has used."""
        if self.owns(used) and self._factory is not None:
            used.cleanup()
            return self.new()
        used._reseed()
        return used

    def has_seed(self, known_tools: Mapping[str, Any]) -> bool:
        return bool(self._seed.setup or self._seed.tools.keys() - known_tools.keys())

    def owns(self, sandbox: Sandbox) -> bool:
        return not (self._exclusive and sandbox is self._first)

    def copy(self) -> Supply:
        """For a clone of the agent: the same options and a copy of the seed, but no shared sandbox."""
        other = Supply(self._first._with_same_options() if self._first else self._factory, exclusive=False)
        other.given = self.given
        other._seed.tools.update(self._seed.tools)
        other._seed.setup += [entry if isinstance(entry, str) else dict(entry) for entry in self._seed.setup]
        other._first_is_taken = True  # It has not been sown.
        return other


def is_executor(candidate: Any) -> bool:
    return not isinstance(candidate, type) and all(
        hasattr(candidate, name) for name in ("send_tools", "send_variables", "__call__")
    )


def as_sandbox(executor: Any) -> Sandbox:
    if isinstance(executor, Sandbox):
        return executor
    if not is_executor(executor):
        raise TypeError(f"An executor needs send_tools, send_variables and __call__; got {executor!r}.")
    return UsersExecutor(executor)


def executor_of(sandbox: Sandbox | None) -> Any:
    return sandbox.executor if isinstance(sandbox, UsersExecutor) else sandbox


class UsersExecutor(Sandbox):
    """Any other `PythonExecutor`. It runs code and calls tools; the rest it cannot be asked for."""

    def __init__(self, executor: Any) -> None:
        super().__init__()
        self.executor = executor

    @property
    def enforced(self) -> Mapping[str, Any]:
        return {"isolation": "unknown", "executor": type(self.executor).__name__}

    def cleanup(self) -> None:
        if hasattr(self.executor, "cleanup"):
            self.executor.cleanup()

    def _with_same_options(self) -> Self:
        raise TypeError(f"A {type(self.executor).__name__} cannot be copied. Give executor= a factory.")

    def _set_tools(self, tools: Mapping[str, Callable[..., Any]]) -> None:
        if tools:
            self.executor.send_tools(dict(tools))

    def _set_variables(self, variables: Mapping[str, Any]) -> None:
        self.executor.send_variables(dict(variables))

    def _execute(self, code: str, hooks: StepHooks) -> CodeOutput:
        try:
            output = self.executor(code)
        except (InterpreterError, SandboxError):
            raise
        except Exception as error:
            raise InterpreterError(error_text(error)) from error
        if output.logs and hooks.on_print:
            hooks.on_print(output.logs)
        return CodeOutput(output.output, output.logs or "", output.is_final_answer)

    def _add_file(self, path: Path) -> None:
        raise ValueError(f"A {type(self.executor).__name__} cannot be given files.")

    def _describe_variables(self) -> dict[str, str]:
        return {}

    def _written_files(self) -> list[Path]:
        return []

    def _clear(self) -> None:
        """The interface has no way to forget variables: a factory gives each run a new executor instead."""

    def _warm_up(self) -> None:
        """Nothing can be done ahead."""

    def _declare_types(self, types: Iterable[type]) -> None:
        """Values are the executor's own business."""
