"""Running code on this machine, under the module path that smolagents uses."""

from hutch._executors.base import CodeOutput, PythonExecutor
from hutch._executors.builtin_modules import BASE_BUILTIN_MODULES
from hutch._executors.local import LocalPythonExecutor, LocalPythonInterpreter
from hutch._types.errors import ExecutionTimeoutError, InterpreterError

__all__ = [
    "BASE_BUILTIN_MODULES",
    "CodeOutput",
    "ExecutionTimeoutError",
    "InterpreterError",
    "LocalPythonExecutor",
    "LocalPythonInterpreter",
    "PythonExecutor",
]
