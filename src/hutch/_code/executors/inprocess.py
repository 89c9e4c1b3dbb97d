from hutch._code.executors.base import SandboxExecutor
from hutch._executors.inprocess import InProcessSandbox


class InProcessExecutor(SandboxExecutor, InProcessSandbox):
    """Runs code in this process, on the calling thread, with real objects. This is total trust."""
