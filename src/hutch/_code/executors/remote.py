from hutch._code.executors.isolated import IsolatedExecutor
from hutch._executors.remote.command import CommandSandbox
from hutch._executors.remote.docker import DockerSandbox
from hutch._executors.remote.e2b import E2BSandbox


class CommandExecutor(IsolatedExecutor, CommandSandbox):
    """Runs code in the Python that a command starts, wherever that is. Tools run in this process."""


class DockerExecutor(IsolatedExecutor, DockerSandbox):
    """Runs code in a Docker or Podman container. Tools run in this process."""


class E2BExecutor(IsolatedExecutor, E2BSandbox):
    """Runs code in an E2B sandbox. Tools run in this process."""
