"""The worker in a sandbox of the E2B service."""

from __future__ import annotations

import contextlib
import inspect
import logging
import os
import shlex
import threading
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, cast

from hutch._executors.remote import packages as installing
from hutch._executors.remote.bundle import PYTHON_OPTIONS
from hutch._executors.remote.sandbox import RemoteOptions, RemoteSandbox
from hutch._executors.remote.transport import Transport
from hutch._types.errors import SandboxError
from hutch._values.extras import require

_INSTALL_SECONDS = 1800
_RELEASE_SECONDS = 10
_RENEWALS_PER_LEASE = 4
_ALL_TRAFFIC = "0.0.0.0/0"


@dataclass(frozen=True)
class _SandboxRequest:
    """The sandbox to ask the service for."""

    create: dict[str, Any] = field(repr=False)
    lease: int
    python: str
    packages: list[str]
    allow_network: bool
    announce: Callable[[str], object]


class E2BSandbox(RemoteSandbox):
    _boundary = "e2b"
    _how_to_install = "Add each to packages=, or choose a template= that has it."

    def __init__(
        self,
        additional_authorized_imports: Iterable[str] | None = None,
        logger: Any = None,
        allow_pickle: bool = False,
        *,
        template: str | None = None,
        packages: Iterable[str] | None = None,
        python: str = "python3",
        timeout: int = 120,
        machine_memory_mb: int | None = None,
        additional_imports: Iterable[str] | None = None,
        **options: Any,
    ) -> None:
        """Runs code in a virtual machine of the E2B service. Tools run in this process.

        Args:
            additional_authorized_imports: Modules beyond the default list. The default template gets them
                installed.
            logger: Is told when packages are being installed.
            template: One with Python 3.11 or newer.
            packages: What pip installs in each new sandbox.
            python: The template's Python.
            timeout: The sandbox's lease in seconds. It is renewed until `cleanup`, so this is how long the
                sandbox can outlive a host that was killed.
            machine_memory_mb: The SDK's `memory_mb`: the machine's size, if the template allows a choice.
                `memory_mb` is the code's own limit, as for every executor.
            **options: `LocalPythonExecutor`'s keywords, whose paths are the sandbox's, `connection_timeout`,
                and the other keywords of the SDK's `Sandbox.create`, such as `api_key`.
        """
        installing.check_no_pickle(allow_pickle)
        if type(timeout) is not int or timeout < 1:
            raise ValueError(f"timeout must be a positive whole number of seconds, not {timeout!r}.")
        if machine_memory_mb is not None and (type(machine_memory_mb) is not int or machine_memory_mb < 1):
            raise ValueError(f"machine_memory_mb must be a positive whole number, not {machine_memory_mb!r}.")
        sdk = _sdk()
        for theirs, ours in (("envs", "env"), ("allow_internet_access", "allow_network")):
            if theirs in options and options.setdefault(ours, value := options.pop(theirs)) != value:
                raise ValueError(f"{theirs} contradicts {ours}. Give only {ours}.")
        known = {*inspect.signature(sdk.Sandbox.create).parameters, *sdk.ApiParams.__annotations__}
        create = {name: options.pop(name) for name in known - RemoteOptions.__optional_keys__ & set(options)}
        imports, wanted = installing.imports_and_packages(
            additional_authorized_imports, additional_imports, packages, is_stock=template is None
        )
        super().__init__(imports, cast(RemoteOptions, options))
        if create.get("network") and not self._allow_network:
            raise ValueError("network has no effect while the code may open none. Add allow_network=True.")
        _check_key(sdk, create)
        create["template"] = template
        if machine_memory_mb is not None:
            create["memory_mb"] = machine_memory_mb
        announce = installing.announcer(logger)
        self._request = _SandboxRequest(create, timeout, python, wanted, self._allow_network, announce)

    def _transport(self) -> Transport:
        return _E2BTransport(self._request)

    def _surroundings(self) -> dict[str, Any]:
        return {"template": self._request.create["template"] or _sdk().Sandbox.default_template}


def _sdk() -> Any:
    return require("e2b", extra="e2b", feature="E2BExecutor")


def _check_key(sdk: Any, create: dict[str, Any]) -> None:
    config = sdk.ConnectionConfig(**{k: v for k, v in create.items() if k in sdk.ApiParams.__annotations__})
    if not (config.api_key or config.debug or "authorization" in map(str.lower, config.headers)):
        raise SandboxError("E2B needs a key. Set E2B_API_KEY, or pass api_key=.")


class _E2BTransport(Transport):
    is_text = True  # The SDK decodes output as UTF-8.

    def __init__(self, request: _SandboxRequest) -> None:
        super().__init__()
        self._request = request
        self._lock = threading.Lock()
        self._closed = threading.Event()
        self._sandbox: Any = None
        self._process: Any = None
        self._events: Iterator[tuple[str | None, str | None, object]] = iter(())

    def open(self) -> None:
        request = self._request
        with self._explaining("E2B could not start a sandbox"):
            with self._lock:
                if self._closed.is_set():
                    raise SandboxError("it was closed first")
                is_online = request.allow_network or bool(request.packages)
                self._sandbox = _sdk().Sandbox.create(
                    timeout=request.lease, allow_internet_access=is_online, **request.create
                )
            threading.Thread(target=self._renew, name="hutch-e2b-lease", daemon=True).start()
            if request.packages:
                self._install()
            command = shlex.join(["exec", request.python, *PYTHON_OPTIONS])
            self._process = self._sandbox.commands.run(
                command, background=True, stdin=True, timeout=0, retain_output=False
            )
            self._events = iter(self._process)

    def read(self) -> bytes:
        with self._explaining("E2B"):
            for output, complaint, _ in self._events:
                if output:
                    return output.encode()
                self._note(complaint or "")
        return b""

    def write(self, data: bytes) -> None:
        with self._explaining("E2B"):
            self._process.send_stdin(data)

    def end_input(self) -> None:
        """`close` ends the whole machine."""

    def close(self, grace: float) -> None:
        with self._lock:
            if self._closed.is_set():
                return
            self._closed.set()
            try:
                with self._explaining("The E2B sandbox could not be released"):
                    self._release()
            except SandboxError as error:
                logging.getLogger("hutch").warning(
                    "%s\nIt ends within %d seconds.", error, self._request.lease
                )

    def disown(self) -> None:
        """The lease is renewed by a thread, and a fork has none."""

    def advice(self, account: str) -> str:
        return "The template needs Python 3.11 or newer. Name it with python=, or choose another template=."

    def _release(self) -> None:
        if self._sandbox is None:
            return
        if self._sandbox.connection_config.debug and self._process is not None:  # There is no machine to end.
            with contextlib.suppress(Exception):
                self._process.kill()
        self._sandbox.kill(request_timeout=_RELEASE_SECONDS)

    def _install(self) -> None:
        request = self._request
        request.announce(f"Installing {', '.join(request.packages)} in the sandbox.")
        command = shlex.join([request.python, *installing.PIP_INSTALL, *request.packages])
        try:
            self._sandbox.commands.run(command, envs=installing.PIP_ENV, timeout=_INSTALL_SECONDS)
        except _sdk().CommandExitException as error:
            raise SandboxError(
                f"pip failed.\n{error.stderr[-2000:].strip()}\n"
                "Name what it should install with packages=, or give a template= that has it already."
            ) from None
        if not request.allow_network and not self._sandbox.connection_config.debug:
            self._sandbox.update_network({"deny_out": [_ALL_TRAFFIC]})

    def _renew(self) -> None:
        while not self._closed.wait(self._request.lease / _RENEWALS_PER_LEASE):
            # There is time for more tries. If the sandbox does end, reading shows that.
            with contextlib.suppress(Exception):
                self._sandbox.set_timeout(
                    self._request.lease, request_timeout=max(self._request.lease / 4, 5)
                )

    @contextlib.contextmanager
    def _explaining(self, what: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            text = str(error) or type(error).__name__
            for key in filter(None, [self._request.create.get("api_key"), os.environ.get("E2B_API_KEY")]):
                text = text.replace(key, "[key]")
            if isinstance(error, _sdk().AuthenticationException):
                text += "\nCheck E2B_API_KEY, or api_key=."
            raise SandboxError(f"{what}: {text}") from None
