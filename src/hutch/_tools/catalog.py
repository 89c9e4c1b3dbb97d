"""What the prompt says about the tools: everything for a few, an index and a search tool for many."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from functools import cached_property

from hutch._tools.decorator import FunctionTool
from hutch._tools.names import identifier
from hutch._tools.search import ToolIndex, words_in
from hutch._tools.signatures import describe_tools
from hutch._tools.spec import ToolSpec
from hutch._tools.tool import Tool
from hutch._tools.type_names import TypeNames
from hutch._values.text import cut_middle

MAX_TOOLS = 40
MAX_FULL_BYTES = 24_000
"""With more tools than `MAX_TOOLS`, or a longer text than this for over a handful, the listing is brief."""

_HANDFUL = 10
_LISTING_TOKENS = 2_700
_MAX_SUMMARY = 70
_MAX_RESULTS = 20
_MAX_INSTRUCTIONS = 8_000
_ALWAYS_SHOWN = ("final_answer",)


class ToolCatalog:
    """`prompt` is the tools section. When `is_brief`, the code must also be given `search_tool`."""

    def __init__(self, specs: Iterable[ToolSpec]) -> None:
        self._specs = list(specs)
        self._names = TypeNames(spec.name for spec in self._specs)
        counted = sum(spec.name not in _ALWAYS_SHOWN for spec in self._specs)
        self.is_brief = counted > MAX_TOOLS or (
            counted > _HANDFUL and len(self._full_text.encode()) > MAX_FULL_BYTES
        )
        self.search_tool: Tool | None = None
        if self.is_brief:
            name = identifier("search_tools", {spec.name for spec in self._specs})
            self.search_tool = FunctionTool(self._search, name, idempotent=True)

    @cached_property
    def prompt(self) -> str:
        return self._tools_text() + server_instructions(self._specs)

    def _tools_text(self) -> str:
        if self.search_tool is None:
            return self._full_text
        shown = [spec for spec in self._specs if spec.name in _ALWAYS_SHOWN]
        listed = [spec for spec in self._specs if spec.name not in _ALWAYS_SHOWN]
        return (
            f"{describe_tools([ToolSpec(self.search_tool), *shown], self.type_names)}\n\n"
            f"{len(listed):,} more tools are defined. Before you call one, read its signature: "
            f"print({self.search_tool.name}('what you need')) or help(its_name).\n{_listing(listed)}"
        )

    @cached_property
    def _full_text(self) -> str:
        return describe_tools(self._specs, self._names)

    @property
    def type_names(self) -> TypeNames:
        """The names of the types of every tool, listed or not."""
        _ = self._full_text  # Writing it gives them their names.
        return self._names

    @cached_property
    def _index(self) -> ToolIndex:
        return ToolIndex([(spec.name, spec.description, _details(spec)) for spec in self._specs])

    def _search(self, query: str, limit: int = 5) -> str:
        """Find tools by a few keywords. Returns the signatures and documentation of the best matches."""
        best = self._index.search(query)[: min(max(limit, 1), _MAX_RESULTS)]
        if not best:
            return "No tool matches. Try other words for the action, or for what it acts on."
        return describe_tools((self._specs[position] for position in best), self.type_names)


def server_instructions(specs: Iterable[ToolSpec]) -> str:
    """What MCP servers say about their tools, each once, as paragraphs to follow the tools' own text."""
    names: dict[str, list[str]] = {}
    for spec in specs:
        if isinstance(spec.tool, Tool) and (text := getattr(spec.tool, "_server_instructions", "")):
            names.setdefault(text, []).append(spec.name)
    return "".join(
        f"\n\nThe server of {', '.join(tools[:_HANDFUL])}{' and others' * (len(tools) > _HANDFUL)} says:\n"
        + cut_middle(text, _MAX_INSTRUCTIONS)
        for text, tools in names.items()
    )


def _details(spec: ToolSpec) -> str:
    parameters = (f"{one.name} {one.description}" for one in spec.interface.parameters)
    return " ".join([*parameters, spec.interface.notes])


def _listing(specs: Sequence[ToolSpec]) -> str:
    """The most telling listing that fits: summaries, or else names, or else the names' commonest words."""
    summaries = "\n".join(f"{spec.name}: {_summary(spec.description)}".rstrip(": ") for spec in specs)
    for text in (summaries, " ".join(spec.name for spec in specs)):
        if _tokens(text) <= _LISTING_TOKENS:
            return text
    counts = Counter(word for spec in specs for word in dict.fromkeys(words_in(spec.name)) if word.isalpha())
    words: list[str] = []
    spent = 0
    for word, _ in counts.most_common():
        spent += _tokens(f" {word}")
        if spent > _LISTING_TOKENS // 2:
            break
        words.append(word)
    return f"The commonest words in their names: {' '.join(words)}"


def _summary(description: str) -> str:
    sentence = " ".join(description.split()).partition(". ")[0].rstrip(".")
    return sentence if len(sentence) <= _MAX_SUMMARY else sentence[:_MAX_SUMMARY].rpartition(" ")[0] + "..."


def _tokens(text: str) -> int:
    """A high guess at a text's tokens: what is not part of a word can take one for each byte."""
    letters = sum(letter.isascii() and (letter.islower() or letter == " ") for letter in text)
    unspeakable = sum(map(len, re.findall(r"[b-df-hj-np-tv-z]{4,}", text)))
    return (letters + 2 * unspeakable + 2) // 3 + len(text.encode(errors="replace")) - letters
