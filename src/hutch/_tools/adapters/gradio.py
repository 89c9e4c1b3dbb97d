"""Gradio objects as tools."""

from __future__ import annotations

from typing import Any

import hutch
from hutch._tools.adapters.space import SpaceTool
from hutch._tools.names import identifier, snake_case


def from_gradio(source: Any) -> hutch.Tool:
    if callable(getattr(source, "run", None)) and hasattr(source, "name"):
        return hutch.tool(
            source.run, name=identifier(source.name), description=getattr(source, "description", None)
        )
    if not hasattr(source, "launch"):
        raise TypeError(
            "from_gradio takes a launched Gradio app, or an object with name, description and run, "
            f"not {type(source).__name__}. For a URL or a Space's id, use Tool.from_space."
        )
    if not getattr(source, "local_url", None):
        raise ValueError("This Gradio app is not running. Call its launch(prevent_thread_lock=True) first.")
    name = identifier(snake_case(getattr(getattr(source, "fn", None), "__name__", source.title)))
    return SpaceTool(source.local_url, name, getattr(source, "description", None) or "")
