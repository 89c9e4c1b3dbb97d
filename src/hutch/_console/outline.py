"""An agent, its tools and its managed agents, as a tree."""

from __future__ import annotations

from typing import Any

from rich.text import Text
from rich.tree import Tree

from hutch._console.descriptions import one_line
from hutch._console.formatting import ACCENT, QUIET
from hutch._console.safe_console import encodable


def agent_tree(agent: Any, encoding: str, managers: tuple[Any, ...] = ()) -> Tree:
    def label(head: object, detail: object = "", style: str = "bold") -> Text:
        head, detail = (encodable(one_line(str(part or ""), 400), encoding) for part in (head, detail))
        return Text.assemble((head, style), f": {detail}" if detail else "")

    about = [agent.name, type(agent).__name__, getattr(agent.model, "model_id", None)]
    title = " | ".join(str(part) for part in about if part)
    tree = Tree(label(title, agent.description, f"bold {ACCENT}"), guide_style=QUIET)
    if any(agent is manager for manager in managers):
        return tree
    if imports := getattr(agent, "additional_authorized_imports", None):
        tree.add(label("Authorized imports", ", ".join(imports)))
    tools = tree.add(label("Tools"))
    for name, tool in agent.tools.items():
        branch = tools.add(label(name, getattr(tool, "description", None) or tool.__doc__))
        for argument, schema in getattr(tool, "inputs", {}).items():
            kind = f"{schema.get('type', 'any')}{', optional' if schema.get('nullable') else ''}"
            branch.add(label(f"{argument} ({kind})", schema.get("description"), QUIET))
    if agent.managed_agents:
        managed = tree.add(label("Managed agents"))
        for member in agent.managed_agents.values():
            managed.children.append(agent_tree(member, encoding, (*managers, agent)))
    return tree
