"""The base class of tools."""

from __future__ import annotations

import contextvars
import inspect
import os
import threading
import weakref
from abc import ABCMeta
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from hutch._control.threads import caller_loop, resolve
from hutch._tools.checks import check_declaration
from hutch._tools.interface import Interface, read_declaration
from hutch._tools.origin import Origin
from hutch._tools.schema import kinds_of
from hutch._tools.signatures import SignatureWriter

# Kept apart from the tools, which must stay fit to copy and pickle.
_setups: weakref.WeakValueDictionary[int, threading.RLock] = weakref.WeakValueDictionary()
_setups_lock = threading.Lock()


def set_up(tool: Any) -> None:
    """Run the tool's `setup` unless it has succeeded before. Other threads wait for it."""
    # A `setup` may mark the tool as initialised before it has finished.
    if getattr(tool, "is_initialized", False) and id(tool) not in _setups:
        return
    with _setups_lock:
        lock = _setups.setdefault(id(tool), threading.RLock())
    with lock:
        if getattr(tool, "is_initialized", False):
            return
        succeeded, before = False, dict(vars(tool))
        try:
            resolve(tool.setup())
            succeeded = True
        finally:
            tool.is_initialized = succeeded
            if origin := getattr(tool, "_origin", None):
                origin.note_setup(tool, before)


class _CheckedOnCreation(ABCMeta):
    """Checks a tool after its outermost `__init__`, which need not call `super().__init__()`."""

    if not TYPE_CHECKING:  # Type checkers would take this for the signature of every subclass.

        def __call__(cls, /, *args, **kwargs):
            tool = super().__call__(*args, **kwargs)
            tool.validate_arguments()
            vars(tool)["_origin"] = Origin(tool, args, kwargs)
            return tool


class Tool(metaclass=_CheckedOnCreation):
    """Something that an agent can call. Set the first four attributes and write `forward`, sync or async.

    Attributes:
        name: What the model's code calls it: a Python identifier.
        description: What it does, for the model.
        inputs: For each parameter of `forward`, a JSON Schema with at least `type` and `description`.
            `"nullable": True` marks one that may be left out.
        output_type: The JSON type of the result, or "image", "audio" or "any".
        output_schema: A JSON Schema of the result, which is shown to the model and not enforced.
        requires_approval: Whether a call waits for approval; or a function that decides, given the
            arguments that it names.
        idempotent: Whether a call that may or may not have happened is safe to repeat.
        timeout: The seconds after which an agent gives up on a call.
    """

    name: str
    description: str
    inputs: dict[str, dict[str, Any]]
    output_type: str
    output_schema: dict[str, Any] | None = None
    requires_approval: bool | Callable[..., Any] = False
    idempotent: bool = False
    timeout: float | None = None

    is_initialized: bool = False
    skip_forward_signature_validation: bool = False

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        self.is_initialized = False

    def validate_arguments(self) -> None:
        """Raise if the tool is declared wrongly."""
        check_declaration(self)

    def setup(self) -> Any:
        """Override this for slow preparation, such as loading a model. It runs once, at the first call."""
        self.is_initialized = True

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        """Do the tool's work."""
        raise NotImplementedError(f"{type(self).__name__} has no forward method.")

    forward.is_missing = True  # type: ignore[attr-defined]

    def __call__(self, /, *args: Any, sanitize_inputs_outputs: bool = False, **kwargs: Any) -> Any:
        if not self.is_initialized and all(map(inspect.iscoroutinefunction, (self.setup, self.forward))):
            return self._call_after_setup(*args, **kwargs)
        set_up(self)
        if len(args) == 1 and not kwargs and self._is_packed(packed := args[0]):
            args, kwargs = (), packed
        if not sanitize_inputs_outputs:
            return self.forward(*args, **kwargs)
        from hutch._values.media import as_agent_type, as_raw

        result = self.forward(*map(as_raw, args), **{name: as_raw(value) for name, value in kwargs.items()})
        return as_agent_type(result, self.output_type)

    async def _call_after_setup(self, /, *args: Any, **kwargs: Any) -> Any:
        """Waiting for an async `setup` on the thread of the loop that runs it would never end."""
        import asyncio

        context = contextvars.copy_context()
        context.run(caller_loop.set, asyncio.get_running_loop())
        await asyncio.to_thread(context.run, set_up, self)
        return await Tool.__call__(self, *args, **kwargs)

    def _is_packed(self, value: Any) -> bool:
        """Whether `value` is all of the arguments in one dict, and cannot be meant as the first of them."""
        if not isinstance(value, dict) or not value.keys() <= self.inputs.keys():
            return False
        entries = list(self.inputs.values())
        if not entries or any(not entry.get("nullable") for entry in entries[1:]):
            return True
        return not {"object", "any"} & set(kinds_of(entries[0]))

    def _interface(self) -> Interface:
        return read_declaration(self)

    def to_code_prompt(self) -> str:
        """The tool as a Python signature with a docstring, after the types that it needs."""
        interface = self._interface()
        return SignatureWriter(interface.annotations).stub(self.name, self.description, interface)

    def to_tool_calling_prompt(self) -> str:
        """The tool as a model that calls tools in JSON reads it."""
        return (
            f"{self.name}: {self.description}\n    Arguments: {self.inputs}\n    Returns: {self.output_type}"
        )

    def to_dict(self) -> dict[str, Any]:
        """The tool as JSON data: its `name`, the `code` that rebuilds it, and its `requirements`."""
        from hutch._tools.saving.write import tool_to_dict

        return tool_to_dict(self)

    def save(
        self, output_dir: str | Path, tool_file_name: str = "tool", make_gradio_app: bool = True
    ) -> None:
        """Write `tool.py`, and unless `make_gradio_app` is False, `app.py` and `requirements.txt`."""
        from hutch._tools.saving.write import tool_files, write_files

        write_files(output_dir, tool_files(self, tool_file_name, make_gradio_app))

    def push_to_hub(
        self,
        repo_id: str,
        commit_message: str = "Upload tool",
        private: bool | None = None,
        token: bool | str | None = None,
        create_pr: bool = False,
    ) -> str:
        """Upload what `save` writes to a Space on the Hugging Face Hub. Returns the commit's address."""
        from hutch._tools.saving import hub, write

        files = write.tool_files(self)
        return hub.push(
            repo_id, files, "tool", commit_message, private=private, token=token, create_pr=create_pr
        )

    @classmethod
    def from_code(cls, tool_code: str, **kwargs: Any) -> Tool:
        """Run a saved tool's code, in this process, and make the tool. `kwargs` go to its constructor."""
        from hutch._tools.saving.read import tool_from_code

        return tool_from_code(tool_code, kwargs)

    @classmethod
    def from_dict(cls, tool_dict: Mapping[str, Any], **kwargs: Any) -> Tool:
        """The reverse of `to_dict`. It runs the saved code in this process."""
        from hutch._tools.saving.read import tool_from_dict

        return tool_from_dict(tool_dict, kwargs)

    @classmethod
    def from_folder(cls, folder: str | Path, tool_file_name: str = "tool", **kwargs: Any) -> Tool:
        """The reverse of `save`. It runs the saved code in this process."""
        from hutch._tools.saving.read import tool_from_file

        return tool_from_file(Path(folder, f"{tool_file_name}.py"), kwargs)

    @classmethod
    def from_hub(
        cls, repo_id: str, token: str | None = None, trust_remote_code: bool = False, **kwargs: Any
    ) -> Tool:
        """Download a tool from a Space, and run its code in this process.

        `revision`, `subfolder`, `cache_dir`, `force_download` and `local_files_only` steer the download.
        Other keywords go to the tool's constructor.
        """
        from hutch._tools.saving import hub, read

        hub.require_trust(trust_remote_code, repo_id)
        options, arguments = hub.split_options(kwargs)
        return read.tool_from_file(hub.download_file(repo_id, "tool.py", token, options), arguments)

    @staticmethod
    def from_space(
        space_id: str,
        name: str,
        description: str = "",
        api_name: str | None = None,
        token: str | None = None,
        *,
        read: Iterable[str | os.PathLike[str]] = (),
    ) -> Tool:
        """One endpoint of a running Gradio app, given by its Space's id or its URL.

        A model can have it upload only the files that its run was given, and those under `read`.
        """
        from hutch._tools.adapters.space import SpaceTool

        return SpaceTool(space_id, name, description, api_name, token, read)

    @staticmethod
    def from_gradio(gradio_tool: Any) -> Tool:
        """A launched Gradio app, or an object with `name`, `description` and `run`, as gradio-tools has."""
        from hutch._tools.adapters.gradio import from_gradio

        return from_gradio(gradio_tool)

    @staticmethod
    def from_langchain(langchain_tool: Any) -> Tool:
        """A LangChain tool, sync or async."""
        from hutch._tools.adapters.langchain import LangChainTool

        return LangChainTool(langchain_tool)
