"""The functions that a sandbox is given for tools. They outlive a step; the gate behind them does not."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import Context
from typing import TYPE_CHECKING, Any

from hutch._control.cancel import current_token
from hutch._control.threads import resolve
from hutch._run_scope import current_run
from hutch._tools.spec import ToolSpec

if TYPE_CHECKING:
    from hutch._run.gate import Gate
    from hutch._run.toolbox import Toolbox


class Bridge:
    def __init__(self) -> None:
        self._step: tuple[Gate, Context] | None = None

    def functions(self, toolbox: Toolbox, seeded: Mapping[str, Any]) -> dict[str, _Function]:
        """`seeded` are the functions that the user gave the executor itself."""
        specs = {name: _spec(name, tool) for name, tool in seeded.items() if name not in toolbox.specs}
        specs |= toolbox.specs
        if (search := toolbox.catalog.search_tool) is not None:
            specs[search.name] = ToolSpec(search)
        return {name: _Function(self, spec) for name, spec in specs.items()}

    @contextmanager
    def open(self, gate: Gate, context: Context) -> Iterator[None]:
        self._step = gate, context
        try:
            yield
        finally:
            self._step = None

    def call(self, spec: ToolSpec, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        step = self._step
        current_token().check()  # A thread of a step that has ended gets no further.
        if step is None:
            return _call_outside_run(spec, spec.bind(args, kwargs))
        gate, context = step
        if current_run.get() is None:  # A user's executor, calling from a thread of its own.
            return context.copy().run(gate.call, spec, args, kwargs)
        return gate.call(spec, args, kwargs)


def _spec(name: str, function: Any) -> ToolSpec:
    """A tool keeps its checks. Any other callable, be it a class or a builtin, takes whatever it takes."""
    if hasattr(function, "forward"):
        return ToolSpec(function, name)

    def call(*args: Any, **kwargs: Any) -> Any:
        return function(*args, **kwargs)

    call.__doc__ = function.__doc__
    return ToolSpec(call, name)


def _call_outside_run(spec: ToolSpec, arguments: dict[str, Any]) -> Any:
    """For code that the user runs in `agent.python_executor`."""
    if spec.needs_approval(arguments):
        raise PermissionError(f"{spec.name} requires approval, which only a run can ask for.")
    return resolve(spec.invoke(arguments))


class _Function:
    """Answers to a tool's attributes, such as `name` and `to_code_prompt`, as executors expect."""

    def __init__(self, bridge: Bridge, spec: ToolSpec) -> None:
        self._bridge, self._spec = bridge, spec

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._bridge.call(self._spec, args, kwargs)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self._spec, name)
