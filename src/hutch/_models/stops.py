"""The stop sequences that a user's own model is given. Ours get none: the parser finds where a reply ends."""

from __future__ import annotations

PLAN_STOPS = ("<end_plan>",)


def action_stops(code_block_tags: tuple[str, str] | None = None) -> list[str]:
    stops = ["Observation:", "Calling tools:"]
    # A closing tag that is part of the opening one, as a Markdown fence's is, would stop before the code.
    if code_block_tags is not None and code_block_tags[1] not in code_block_tags[0]:
        stops.append(code_block_tags[1])
    return stops
