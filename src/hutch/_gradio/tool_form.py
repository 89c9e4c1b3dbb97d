"""A tool as a Gradio app."""

from __future__ import annotations

from typing import Any

from hutch._code.gate import Gate
from hutch._tools.spec import ToolSpec
from hutch._values.extras import require
from hutch._values.media import as_raw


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
        return as_raw(Gate().call(spec, (), filled))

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
