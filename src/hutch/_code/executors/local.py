from hutch._code.executors.isolated import IsolatedExecutor
from hutch._executors.local import LocalSandbox


class LocalPythonExecutor(IsolatedExecutor, LocalSandbox):
    """Runs code in real CPython, in a process that the kernel confines. Tools run in this one."""


LocalPythonInterpreter = LocalPythonExecutor
