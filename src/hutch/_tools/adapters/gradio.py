"""Gradio objects as tools, and a tool as a Gradio app."""

from __future__ import annotations

from typing import Any

from hutch._control.threads import resolve
from hutch._tools.adapters.space import SpaceTool
from hutch._tools.decorator import FunctionTool
from hutch._tools.names import identifier, snake_case
from hutch._tools.spec import ToolSpec
from hutch._tools.tool import Tool
from hutch._values.extras import require
from hutch._values.media import as_raw


def from_gradio(source: Any) -> Tool:
    if callable(getattr(source, "run", None)) and hasattr(source, "name"):
        return FunctionTool(source.run, identifier(source.name), getattr(source, "description", None))
    if not hasattr(source, "launch"):
        raise TypeError(
            "from_gradio takes a launched Gradio app, or an object with name, description and run, "
            f"not {type(source).__name__}. For a URL or a Space's id, use Tool.from_space."
        )
    if not getattr(source, "local_url", None):
        raise ValueError("This Gradio app is not running. Call its launch(prevent_thread_lock=True) first.")
    name = identifier(snake_case(getattr(getattr(source, "fn", None), "__name__", source.title)))
    return SpaceTool(source.local_url, name, getattr(source, "description", None) or "")


def launch_gradio_demo(tool: Any, **launch_options: Any) -> Any:
    """Serve a form that calls `tool`. The options go to Gradio's `launch`. Returns the app."""
    gradio = require("gradio", extra="gradio", feature="launch_gradio_demo")
    spec = ToolSpec(tool)

    def call(*values: Any) -> Any:
        filled = {
            name: value
            for (name, entry), value in zip(spec.inputs.items(), values, strict=True)
            if not (entry.get("nullable") and (value is None or value == ""))
        }
        return as_raw(resolve(spec.invoke(spec.bind((), filled))))

    defaults = {one.name: one.default for one in spec.interface.parameters}
    app = gradio.Interface(
        call,
        [_component(gradio, entry["type"], name, defaults.get(name)) for name, entry in spec.inputs.items()],
        gradio.JSON()
        if spec.output_type in ("array", "object")
        else _component(gradio, spec.output_type, "result"),
        title=spec.name,
        description=spec.description,
        api_name=spec.name,
        flagging_mode="never",
        analytics_enabled=False,
    )
    app.launch(**launch_options)
    return app


def _component(gradio: Any, kind: Any, label: str, default: Any = None) -> Any:
    value = default if isinstance(default, int | float) else None
    match kind:
        case "boolean":
            return gradio.Checkbox(bool(value), label=label)
        case "integer" | "number":
            return gradio.Number(value, label=label, precision=0 if kind == "integer" else None)
        case "image":
            return gradio.Image(label=label, type="pil")
        case "audio":
            return gradio.Audio(label=label, type="filepath")
    return gradio.Textbox(label=label)
