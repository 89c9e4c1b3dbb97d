"""The sandbox as a tool, for agents that act in JSON."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from hutch._code.session import CodeSession
from hutch._tools.tool import Tool
from hutch._types.errors import InterpreterError
from hutch._values.text import safe_str
from hutch._worker.interpreter.policy import DEFAULT_IMPORTS


class PythonInterpreterTool(Tool):
    """Runs each piece of code in a fresh sandbox, so calls share nothing and may overlap.

    Args:
        authorized_imports: Modules that the code may import, beyond the default ones.
        timeout_seconds: The time that one call may take, or None for no limit.
        **executor_kwargs: Other options of `LocalPythonExecutor`, such as `memory_mb` or `read`.
    """

    name = "python_interpreter"
    description = "Runs Python code. Returns what it printed, and the value of its last expression."
    inputs = {"code": {"type": "string", "description": "The code to run."}}
    output_type = "string"

    def __init__(
        self,
        *,
        authorized_imports: Iterable[str] | None = None,
        timeout_seconds: float | None = 30,
        **executor_kwargs: Any,
    ) -> None:
        if isinstance(authorized_imports, str):
            raise TypeError(f"authorized_imports takes a list. Write [{authorized_imports!r}].")
        self._added_imports = list(authorized_imports or ())
        self.timeout_seconds = timeout_seconds
        self.executor_kwargs = executor_kwargs
        self._new_session().close()  # Checks the options, and starts nothing.
        self.authorized_imports = sorted({*DEFAULT_IMPORTS, *self._added_imports})
        modules = "any installed module" if "*" in self._added_imports else ", ".join(self.authorized_imports)
        about_code = f"The code to run. Nothing is kept from earlier calls. It may import: {modules}."
        self.inputs = {"code": {"type": "string", "description": about_code}}
        self.idempotent = not any(map(executor_kwargs.get, _WAYS_OUT))
        super().__init__()

    def forward(self, code: str) -> str:
        with self._new_session() as session:
            step = session.run(code, large_output=False)
        if isinstance(error := step._outcome, InterpreterError):
            raise type(error)(f"{error}\nStdout:\n{error.logs}", logs=error.logs) if error.logs else error
        return f"Stdout:\n{step.logs}\nOutput: {safe_str(step.output)}"

    def _new_session(self) -> CodeSession:
        return CodeSession(
            imports=self._added_imports, timeout_seconds=self.timeout_seconds, **self.executor_kwargs
        )


_WAYS_OUT = ("write", "workspace", "allow_network", "allow_subprocess", "additional_functions", "isolation")
"""Options that may let code leave a mark, so that running it twice is not the same as once."""
