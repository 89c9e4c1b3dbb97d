"""LangChain's tools."""

from __future__ import annotations

from typing import Any

from hutch._control.threads import resolve
from hutch._tools.adapters.base import SchemaTool
from hutch._tools.convert import Converter
from hutch._tools.names import identifier
from hutch._tools.schema import Schema


class LangChainTool(SchemaTool):
    _source = "a LangChain tool"

    def __init__(self, langchain_tool: Any) -> None:
        if not all(hasattr(type(langchain_tool), attribute) for attribute in ("args", "invoke")):
            raise TypeError(f"from_langchain takes a LangChain tool, not {type(langchain_tool).__name__}.")
        name = identifier(langchain_tool.name.lower())
        super().__init__(name, langchain_tool.description, _schema_of(langchain_tool))
        self.langchain_tool = langchain_tool

    def _send(self, arguments: dict[str, Any]) -> Any:
        tool = self.langchain_tool
        if getattr(tool, "coroutine", None) and not getattr(tool, "func", None):
            return resolve(tool.ainvoke(arguments))
        return tool.invoke(arguments)


def _schema_of(tool: Any) -> Schema:
    if tool.args_schema is None and hasattr(tool, "func"):  # The simple kind, which takes one string.
        return {"properties": tool.args, "required": list(tool.args)}
    schema = tool.tool_call_schema  # Without the arguments that LangChain injects.
    if isinstance(schema, dict):
        return schema
    return Converter(schema).json_schema() if hasattr(schema, "model_fields") else dict(schema.schema())
