"""An endpoint of a running Gradio app."""

from __future__ import annotations

import mimetypes
import os
import shutil
import tempfile
from collections.abc import Iterable
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from hutch._control.threads import spawn, wait
from hutch._tools.adapters.base import SchemaTool
from hutch._tools.schema import Schema, as_input
from hutch._values import media
from hutch._values.extras import require
from hutch._values.file_access import access_to, current_access, open_readable
from hutch._worker.png import encode_png

_KINDS = {"Image": "image", "Audio": "audio", "Textbox": "string", "Number": "number", "Checkbox": "boolean"}
_FILE_HELP = "A file: an image, bytes, a URL or a path."


class SpaceTool(SchemaTool):
    _source = "a running Gradio app"

    def __init__(
        self,
        space_id: str,
        name: str,
        description: str = "",
        api_name: str | None = None,
        token: str | None = None,
        read: Iterable[str | os.PathLike[str]] = (),
    ) -> None:
        self._gradio = require("gradio_client", extra="gradio", feature="Tool.from_space")
        self._readable = access_to(read)
        self._downloads = Path(tempfile.mkdtemp(prefix="hutch-space-")).resolve()
        host = urlsplit(space_id).hostname
        # The client sends the saved Hub token wherever it goes, unless it is told not to.
        is_hub = host is None or host.endswith(".hf.space")
        self.client = self._gradio.Client(
            space_id,
            token or (None if is_hub else False),
            verbose=False,
            analytics_enabled=False,
            download_files=self._downloads,
        )
        self.api_name, endpoint = _endpoint(self.client, api_name)
        parameters = endpoint["parameters"]
        self._file_inputs = {one["parameter_name"] for one in parameters if _takes_files(one)}
        schema = {
            "properties": {one["parameter_name"]: _property(one) for one in parameters},
            "required": [one["parameter_name"] for one in parameters if not one["parameter_has_default"]],
        }
        super().__init__(name, description or endpoint.get("description"), schema)
        kinds = [_KINDS.get(one["component"], "any") for one in endpoint["returns"]]
        # An image generator also returns its seed, but the picture is the result.
        self._first_only = kinds[1:] == ["number"] and kinds[0] in ("image", "audio")
        self.output_type = kinds[0] if len(kinds) == 1 or self._first_only else "any"

    def _send(self, arguments: dict[str, Any]) -> Any:
        with tempfile.TemporaryDirectory(prefix="hutch-upload-") as scratch:
            prepared = {
                name: self._prepare(value, Path(scratch) if name in self._file_inputs else None)
                for name, value in arguments.items()
            }
            job = self.client.submit(api_name=self.api_name, **prepared)
            try:
                result = wait(spawn(job.result))
            finally:
                if not job.done():
                    spawn(job.cancel)
        return self._as_media(result[0] if self._first_only else result)

    def _prepare(self, value: Any, scratch: Path | None) -> Any:
        """`value` as Gradio takes it. `scratch` is a folder for uploads, if the parameter takes files."""
        if isinstance(value, list | tuple):
            return [self._prepare(item, scratch) for item in value]
        if isinstance(value, dict):
            if "path" in value and "meta" in value:  # Gradio's client would upload that path, unchecked.
                raise ValueError("Pass a file as an image, bytes, a URL or a path, not as a dict.")
            return {
                key: self._prepare(item, scratch if key != "text" else None) for key, item in value.items()
            }
        if scratch is None or value is None:
            return value
        return self._gradio.handle_file(self._file_for(value, scratch))

    def _file_for(self, value: Any, scratch: Path) -> str:
        suffix = ""
        if (image := media.as_image(value)) is not None:
            value, suffix = encode_png(image), ".png"
        if isinstance(value, bytes):
            with tempfile.NamedTemporaryFile(dir=scratch, suffix=suffix, delete=False) as file:
                file.write(value)
            return file.name
        if not isinstance(value, str | os.PathLike):
            raise TypeError(f"Pass a file as an image, bytes, a URL or a path, not {type(value).__name__}.")
        if str(value).startswith(("http://", "https://")):
            return str(value)
        upload = Path(
            tempfile.mkdtemp(dir=scratch), Path(value).name
        )  # The client opens it later, unchecked.
        with open_readable(value, self._readable) as source, upload.open("wb") as copy:
            shutil.copyfileobj(source, copy)
        return str(upload)

    def _as_media(self, value: Any) -> Any:
        if isinstance(value, list | tuple):
            return type(value)(map(self._as_media, value))
        if isinstance(value, dict):
            return {key: self._as_media(item) for key, item in value.items()}
        # Only what the client downloaded: text from the app may name any file.
        if (
            isinstance(value, str)
            and value.startswith(f"{self._downloads}{os.sep}")
            and ".." not in Path(value).parts
        ):
            if access := current_access():
                access.give(value)
            kind = _media_kind(Path(value))
            if kind in ("image", "audio") and not value.endswith(".svg"):
                return media.as_agent_type(value, kind)
        return value


def _media_kind(path: Path) -> str:
    kind = "image/webp" if path.suffix == ".webp" else mimetypes.guess_type(path.name)[0]
    return (kind or "").partition("/")[0]


def _endpoint(client: Any, api_name: str | None) -> tuple[str, dict[str, Any]]:
    endpoints = client.view_api(return_format="dict", print_info=False)["named_endpoints"]
    name = next(iter(endpoints), "") if api_name is None else "/" + api_name.lstrip("/")
    if name not in endpoints:
        raise ValueError(
            f"This Gradio app has no endpoint {name!r}. It has: {', '.join(endpoints) or 'none'}."
        )
    return name, endpoints[name]


def _takes_files(parameter: dict[str, Any]) -> bool:
    return "gradio.FileData" in str(parameter["type"]) or "filepath" in parameter["python_type"]["type"]


def _property(parameter: dict[str, Any]) -> Schema:
    label = parameter.get("label") or ""
    description = "" if label == parameter["parameter_name"] else label
    if _takes_files(parameter):
        return {
            "type": _KINDS.get(parameter["component"], "any"),
            "description": f"{description} {_FILE_HELP}".strip(),
        }
    schema = as_input(parameter["type"], parameter["type"], required=True)
    if "$defs" in schema:  # A table or the like, whose JSON form the app alone can judge.
        schema = {"description": parameter["python_type"]["type"]}
    schema["description"] = f"{description} {schema['description']}".strip()
    return (
        {**schema, "default": parameter["parameter_default"]}
        if parameter["parameter_has_default"]
        else schema
    )
