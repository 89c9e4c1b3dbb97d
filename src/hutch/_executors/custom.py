"""A user's own executor, as a sandbox."""

from __future__ import annotations

import contextvars
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any, Self

from hutch._executors.base import CodeOutput, Sandbox, StepHooks
from hutch._types.errors import InterpreterError, SandboxError
from hutch._values.text import error_text

_is_in_step = contextvars.ContextVar("hutch_foreign_step", default=False)


def is_executor(candidate: Any) -> bool:
    return not isinstance(candidate, type) and all(
        hasattr(candidate, name) for name in ("send_tools", "send_variables", "__call__")
    )


def as_sandbox(executor: Any) -> Sandbox:
    if isinstance(executor, Sandbox):
        return executor
    if not is_executor(executor):
        raise TypeError(f"An executor needs send_tools, send_variables and __call__; got {executor!r}.")
    return ForeignSandbox(executor)


def executor_of(sandbox: Sandbox | None) -> Any:
    return sandbox.executor if isinstance(sandbox, ForeignSandbox) else sandbox


class _ToolInContext:
    """The executor may call from a thread of its own, which lacks the step's context."""

    def __init__(self, tool: Callable[..., Any], contexts: list[contextvars.Context]) -> None:
        self._tool, self._contexts = tool, contexts

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        for context in () if _is_in_step.get() else self._contexts[-1:]:
            return context.copy().run(self._tool, *args, **kwargs)
        return self._tool(*args, **kwargs)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self._tool, name)


class ForeignSandbox(Sandbox):
    """Any other `PythonExecutor`. It runs code and calls tools; the rest it cannot be asked for."""

    def __init__(self, executor: Any) -> None:
        super().__init__()
        self.executor = executor
        self._contexts: list[contextvars.Context] = []

    @property
    def enforced(self) -> Mapping[str, Any]:
        return {"isolation": "unknown", "executor": type(self.executor).__name__}

    def cleanup(self) -> None:
        if hasattr(self.executor, "cleanup"):
            self.executor.cleanup()

    def _with_same_options(self) -> Self:
        raise TypeError(f"A {type(self.executor).__name__} cannot be copied. Give executor= a factory.")

    def _set_tools(self, tools: Mapping[str, Callable[..., Any]]) -> None:
        self.executor.send_tools({name: _ToolInContext(tool, self._contexts) for name, tool in tools.items()})

    def _set_variables(self, variables: Mapping[str, Any]) -> None:
        self.executor.send_variables(dict(variables))

    def _execute(self, code: str, hooks: StepHooks) -> CodeOutput:
        previous = _is_in_step.set(True)
        self._contexts.append(contextvars.copy_context())
        try:
            output = self.executor(code)
        except (InterpreterError, SandboxError):
            raise
        except Exception as error:
            raise InterpreterError(error_text(error)) from error
        finally:
            self._contexts.pop()
            _is_in_step.reset(previous)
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

    def _declare_types(self, types: Iterable[Any]) -> None:
        """Values are the executor's own business."""
