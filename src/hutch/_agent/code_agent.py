"""The agent that acts by writing Python."""

from __future__ import annotations

import importlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from hutch._agent.base import MultiStepAgent
from hutch._executors.base import PythonExecutor
from hutch._loop.code_actions import CodeActions
from hutch._parsing.code_replies import MARKDOWN_TAGS, CodeReplies
from hutch._prompts.templates import CODE_SYSTEM_PROMPT, PromptTemplates
from hutch._run.sandboxes import Supply, executor_of, is_executor
from hutch._worker.interpreter.policy import DEFAULT_IMPORTS

if TYPE_CHECKING:
    from hutch._run.run import Run

_EXECUTORS = {
    "local": ("local", "LocalPythonExecutor"),
    "inprocess": ("inprocess", "InProcessExecutor"),
    "docker": ("remote.docker", "DockerExecutor"),
    "e2b": ("remote.e2b", "E2BExecutor"),
}
_IMPORTS_SHOWN = "standard modules such as math, re, json, csv, datetime and collections, but not os or sys"


class CodeAgent(MultiStepAgent):
    """Solves a task by writing Python, which runs in a sandbox and calls the tools as functions."""

    _default_system_prompt = CODE_SYSTEM_PROMPT

    def __init__(
        self,
        tools: Iterable[Any] = (),
        model: Any = None,
        prompt_templates: PromptTemplates | Mapping[str, Any] | None = None,
        additional_authorized_imports: Sequence[str] | None = None,
        planning_interval: int | None = None,
        executor: PythonExecutor | Callable[[], PythonExecutor] | None = None,
        executor_type: str = "local",
        executor_kwargs: Mapping[str, Any] | None = None,
        max_print_outputs_length: int | None = None,
        stream_outputs: bool = False,
        use_structured_outputs_internally: bool = False,
        code_block_tags: str | tuple[str, str] | None = None,
        *,
        use_e2b_executor: bool = False,
        **kwargs: Any,
    ) -> None:
        if isinstance(additional_authorized_imports, str):
            raise TypeError('additional_authorized_imports must be a list, such as ["pandas"].')
        if use_e2b_executor and executor_type not in ("local", "e2b"):
            raise ValueError(f"use_e2b_executor=True contradicts executor_type={executor_type!r}.")
        self.executor_type = "e2b" if use_e2b_executor else executor_type
        self.executor_kwargs = dict(executor_kwargs or {})
        self.additional_authorized_imports = list(additional_authorized_imports or ())
        self.max_print_outputs_length = max_print_outputs_length
        self.code_block_tags = _tags(code_block_tags)
        self._structured = use_structured_outputs_internally
        if executor is not None:
            self._check_given(executor)
        super().__init__(tools, model, prompt_templates, planning_interval=planning_interval, **kwargs)
        self._set_stream_outputs(stream_outputs)
        supply = Supply(executor or self.create_python_executor(), exclusive=is_executor(executor))
        self._sessions.latest.use_supply(supply)
        if is_executor(executor):
            self._check_imports(self.python_executor)
            self.memory.system_prompt.system_prompt = self.system_prompt

    @property
    def authorized_imports(self) -> list[str]:
        return sorted({*DEFAULT_IMPORTS, *self.additional_authorized_imports, *self._given_imports})

    @property
    def python_executor(self) -> Any:
        """The current run's executor, or else the latest's. What it is sent outside a run seeds all runs."""
        return executor_of(self._session.sandbox)

    @python_executor.setter
    def python_executor(self, executor: PythonExecutor) -> None:
        self._sessions.latest.use_supply(Supply(executor, exclusive=True))

    def create_python_executor(self) -> PythonExecutor:
        """An executor of `executor_type`, made with `executor_kwargs`."""
        if self.executor_type not in _EXECUTORS:
            raise ValueError(
                f"Unsupported executor type {self.executor_type!r}. Choose from {', '.join(_EXECUTORS)}, "
                "or pass an executor as executor=."
            )
        module, name = _EXECUTORS[self.executor_type]
        options = dict(self.executor_kwargs)
        if self.max_print_outputs_length is not None:
            options.setdefault("max_print_outputs_length", self.max_print_outputs_length)
        make = getattr(importlib.import_module(f"hutch._executors.{module}"), name)
        executor: PythonExecutor = make(self.additional_authorized_imports, **options)
        return executor

    def _check_given(self, executor: Any) -> None:
        """An executor that is given brings its own settings, so ours must not contradict them."""
        if not callable(executor):
            raise TypeError(f"executor must be an executor, or a function that makes one, not {executor!r}.")
        if self.executor_kwargs or self.executor_type != "local":
            raise ValueError(
                "executor= is ready-made, so executor_type and executor_kwargs cannot apply to it."
            )

    @property
    def _given_imports(self) -> list[str]:
        """What the executor itself allows, if there is one yet."""
        return list(getattr(self._session.existing_executor, "additional_authorized_imports", None) or ())

    def _check_imports(self, executor: Any) -> None:
        allowed = getattr(executor, "additional_authorized_imports", None)
        if allowed is None:
            return
        missing = set(self.additional_authorized_imports) - {*allowed, *DEFAULT_IMPORTS}
        if missing and "*" not in allowed:
            raise ValueError(
                f"The executor was made without the imports {sorted(missing)}. Authorise them on it."
            )

    def _settings(self) -> dict[str, Any]:
        supply = self._sessions.latest.supply
        assert supply is not None
        if supply.has_seed(self.tools):
            raise ValueError(
                "What was sent to python_executor cannot be saved. Put variables in agent.state instead."
            )
        return {
            **super()._settings(),
            "additional_authorized_imports": self.additional_authorized_imports,
            "executor": supply.given,
            "executor_type": self.executor_type,
            "executor_kwargs": self.executor_kwargs,
            "max_print_outputs_length": self.max_print_outputs_length,
            "code_block_tags": self.code_block_tags,
            "use_structured_outputs_internally": self._structured,
        }

    def _make_actions(self, run: Run) -> CodeActions:
        self._check_imports(run.session.existing_executor)
        chars = self.executor_kwargs.get("max_print_outputs_length", self.max_print_outputs_length)
        return CodeActions(run, CodeReplies(self.code_block_tags, self._structured), chars)

    def _prompt_variables(self) -> dict[str, Any]:
        extra = list(dict.fromkeys([*self.additional_authorized_imports, *self._given_imports]))
        named = "".join(f"{name.removesuffix('.*')}, " for name in extra)
        importable = "any installed package" if "*" in extra else f"only {named}{_IMPORTS_SHOWN}"
        if {"os", "sys", "os.*"} & set(extra):
            importable = importable.removesuffix(", but not os or sys")
        return {
            **super()._prompt_variables(),
            "tool_descriptions": self._toolbox().catalog.prompt,
            "reply_format": CodeReplies(self.code_block_tags, self._structured).describe_format(),
            "importable": importable,
            "authorized_imports": importable if "*" in extra else str(self.authorized_imports),
            "code_block_opening_tag": self.code_block_tags[0],
            "code_block_closing_tag": self.code_block_tags[1],
        }


def _tags(given: Any) -> tuple[str, str]:
    if given is None or given == "markdown":
        return MARKDOWN_TAGS
    if isinstance(given, tuple | list) and len(given) == 2 and all(isinstance(t, str) and t for t in given):
        return given[0], given[1]
    raise ValueError(
        f'code_block_tags must be "markdown" or a pair such as ("<code>", "</code>"), not {given!r}.'
    )
