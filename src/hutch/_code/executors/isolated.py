"""An executor whose variables are in another process."""

from __future__ import annotations

from collections.abc import Iterator, MutableMapping
from typing import Any

from hutch._code.executors.base import SandboxExecutor
from hutch._executors.isolated import IsolatedSandbox

_LOGS = "_print_outputs"


class IsolatedExecutor(SandboxExecutor, IsolatedSandbox):
    @property
    def state(self) -> SandboxVariables:
        return SandboxVariables(self)


class SandboxVariables(MutableMapping[str, Any]):
    """Reading fetches a copy of a variable; writing sends one."""

    def __init__(self, executor: IsolatedExecutor) -> None:
        self._executor = executor

    def __getitem__(self, name: str) -> Any:
        return self._executor._last_logs if name == _LOGS else self._executor._get_variable(name)

    def __setitem__(self, name: str, value: Any) -> None:
        self._executor.send_variables({name: value})

    def __delitem__(self, name: str) -> None:
        self._executor._get_variable(name, "delete")
        if self._executor._note_users_change():
            self._executor._user_setup.add_deletion(name)

    def __contains__(self, name: object) -> bool:
        return name == _LOGS or name in self._executor._variable_names()

    def __iter__(self) -> Iterator[str]:
        return iter(self._executor._variable_names())

    def __len__(self) -> int:
        return len(self._executor._variable_names())

    def __repr__(self) -> str:
        return f"<sandbox variables: {', '.join(self) or 'none'}>"
