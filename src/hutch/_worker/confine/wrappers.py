"""The mechanisms that confine a worker from outside, by starting it under another program."""

import os
import sys

from ..spec import SandboxSpec
from .grants import DEVICES, grants_for

SANDBOX_EXEC = "/usr/bin/sandbox-exec"


def _python_files() -> list[str]:
    """The interpreter, and each link on the way to it."""
    chain = [sys.executable]
    while os.path.islink(chain[-1]):
        chain.append(os.path.join(os.path.dirname(chain[-1]), os.readlink(chain[-1])))
    return chain


def bubblewrap_command(program: str, spec: SandboxSpec) -> list[str]:
    """Mounts that show only the granted paths. The worker adds its seccomp filter itself.

    Process ids are shared with the supervisor, which must measure and kill by them. That gives nothing
    away, because there is no /proc, and the filter covers every call that takes one.
    """
    grants = grants_for(spec)
    command = [program, "--unshare-user-try", "--unshare-ipc", "--cap-drop", "ALL", "--die-with-parent"]
    if not spec["allow_network"]:
        command.append("--unshare-net")
    mounts = dict.fromkeys(grants.read, "--ro-bind-try") | dict.fromkeys(grants.write, "--bind")
    for path in sorted(mounts):
        if mounts[path] == "--bind" or not _under(path, grants.write):
            command += [mounts[path], path, path]
    for path in _python_files():
        if not _under(path, list(mounts)):
            is_link = os.path.islink(path)
            command += ["--symlink", os.readlink(path), path] if is_link else ["--ro-bind", path, path]
    for path in DEVICES:
        command += ["--dev-bind", path, path]
    return [*command, "--remount-ro", "/", "--"]


def _under(path: str, roots: list[str]) -> bool:
    return any(path.startswith(root.rstrip("/") + "/") for root in roots)


def seatbelt_command(program: str, spec: SandboxSpec) -> list[str]:
    """Paths go in as parameters, so that no file name is ever read as part of the profile."""
    parameters: list[str] = []

    def filters(kind: str, paths: list[str]) -> str:
        first = len(parameters)
        parameters.extend(os.path.realpath(path) for path in paths)
        return " ".join(f'({kind} (param "P{index}"))' for index in range(first, len(parameters)))

    grants = grants_for(spec)
    python = [*_python_files(), os.path.join(sys.base_prefix, "Resources")]
    profile = [
        "(version 1)",
        "(deny default)",
        "(allow process-fork file-read-metadata)",
        "(allow signal process-info* (target same-sandbox))",
        '(allow sysctl-read (sysctl-name-prefix "hw.") (sysctl-name-prefix "machdep.cpu.")'
        ' (sysctl-name-prefix "kern.os") (sysctl-name "kern.version" "kern.hostname" "kern.argmax"'
        ' "kern.maxfilesperproc" "kern.usrstack64"))',
        f"(allow file-read* {filters('literal', ['/', *grants.listed])})",
        f"(allow file-read* file-map-executable {filters('subpath', [*grants.read, *python])})",
        f"(allow file-read* file-write-data {filters('literal', list(DEVICES))})",
        f"(allow file-read* file-write* {filters('subpath', grants.write)})",
        f"(allow process-exec {'' if spec['allow_subprocess'] else filters('subpath', python)})",
    ]
    if spec["allow_network"]:
        profile += [
            '(allow network-outbound (remote ip) (literal "/private/var/run/mDNSResponder"))',
            "(allow network-bind network-inbound (local ip))",
            "(allow system-socket)",
        ]
    definitions = [word for index, path in enumerate(parameters) for word in ("-D", f"P{index}={path}")]
    return [program, "-p", "\n".join(profile), *definitions]
