"""What the model reads."""

from __future__ import annotations

import enum
import random
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Annotated, Literal, NotRequired, TypedDict

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import BaseModel, Field
from support.needs import need_module

from hutch import CodeAgent, FinalAnswerTool, tool
from hutch._tools.catalog import ToolCatalog
from hutch._tools.docstrings import parse_docstring
from hutch._tools.signatures import describe_tools, describe_type, types_in
from hutch._tools.spec import ToolSpec
from hutch.testing import ScriptedModel

if TYPE_CHECKING:
    import pandas as pd


class Status(enum.Enum):
    OPEN = "open"
    PAID = "paid"


@dataclass
class Line:
    item: str
    tags: list[str] = field(default_factory=list)


class Filter(TypedDict):
    status: Status
    year: NotRequired[Annotated[int, "Four digits."]]


class Invoice(BaseModel):
    """A bill."""

    total: float = Field(ge=0, description="In euros.")
    lines: list[Line]
    replaces: Invoice | None = None


def find(where: Filter, order: Literal["new", "old"] = "new", *, api_key: str = "canary") -> list[Invoice]:
    """Find invoices.

    Args:
        where: What to
            look for.

    Returns:
        The matches.
    """


def mark(invoice: Invoice, table: pd.DataFrame, status: Status = Status.PAID) -> None: ...


def test_the_tools_section():
    assert describe_tools(map(ToolSpec, [find, mark])) == (
        """\
find(where: Filter, order: Literal['new', 'old'] = 'new', *, api_key: str = ...) -> list[Invoice]
    Find invoices.
    where: What to look for.
    Returns: The matches.
mark(invoice: Invoice, table: pd.DataFrame, status: Status = Status.PAID) -> None

Types (already defined):
Filter is a plain dict of:
    status: Status
    year: int (optional)  # Four digits.
class Status(Enum):
    OPEN = 'open'; PAID = 'paid'
class Invoice:  # A bill.
    total: float  # In euros. (>= 0)
    lines: list[Line]
    replaces: Invoice | None = None
class Line:
    item: str
    tags: list[str] = ..."""
    )
    assert ToolSpec(find).types == [Status, Invoice, Line]


def test_output_types():
    assert describe_type(dict[str, int | None]) == "dict[str, int | None]"
    assert describe_type(Annotated[int, Field(gt=1)]) == "int  # > 1"
    assert describe_type(list[Line]).splitlines()[:2] == ["list[Line]", "class Line:"]
    assert types_in(tuple[Literal[Status.OPEN], Invoice]) == [Status, Invoice, Line]


def test_string_annotations_find_local_types():
    class Size(enum.Enum):
        BIG = 1

    @dataclass
    class Box:
        size: Size

    def pack(box: Box) -> None: ...

    spec = ToolSpec(pack)
    assert spec.bind([{"size": 1}], {}) == {"box": Box(Size.BIG)}


def test_edits_and_overrides_reach_the_prompt():
    class Terse(FinalAnswerTool):
        def to_code_prompt(self):
            return "Just answer."

    edited = tool(find)
    edited.description, edited.inputs["order"]["description"] = "Search.", "Which first."
    text = describe_tools(map(ToolSpec, [edited, Terse()]))
    assert "Search.\n    where: What to look for.\n    order: Which first." in text
    assert "\nJust answer.\n" in text


@pytest.mark.parametrize(
    "text",
    [
        "Args:\n    a (int): One: two.\n    notes: Three\n        four.",
        "Args:\n        a: One: two.\n        notes:\n            Three four.\n    ",
        "Top.\n\nArgs:\na: One: two.\nnotes: Three\n  four.",
        "Top.\n\nArguments:\n  - `a` (dict(str, int)): One: two.\n  gone: Stale.\n  notes - Three four.",
        "Top.\n\nArgs:\n  malformed entry\n  a: One: two.\n  notes: Three\n  four.\nReturns:\n  x: y",
        "Top.\r\n\r\nParameters\r\n----------\r\na : int\r\n  One: two.\r\nnotes\r\n  Three\r\n  four.\r\n"
        "\r\nReturns\r\n-------\r\na : int\r\n  No.",
        "Top.\n\n:param int a: One: two.\n:type a: int\n:param notes: Three\n  four.\n:returns: No.",
    ],
)
def test_docstring_styles(text):
    parsed = parse_docstring(text, ["a", "notes", "undocumented"])
    assert parsed.parameters == {"a": "One: two.", "notes": "Three four."}
    assert parsed.description == ("Top." if text.startswith("Top") else "")


def test_other_sections_are_kept():
    parsed = parse_docstring(
        "Top.\n\nMore.\n\nNote: Slow.\n\nExample:\n    >>> f(1)\n    2\n\n:raises KeyError: Never.", []
    )
    assert parsed.description == "Top.\n\nMore."
    assert parsed.notes == "Note: Slow.\nExample:\n    >>> f(1)\n    2\nRaises KeyError: Never."


LINES = [
    "Args:",
    "Returns:",
    "Parameters",
    "------",
    "",
    "a: ",
    ":param a: ",
    ":returns: ",
    "a (int): ",
    "x y ",
    "Tip: ",
]


@settings(derandomize=True, max_examples=200, deadline=None)
@given(st.lists(st.tuples(st.integers(0, 2), st.sampled_from(LINES)), max_size=8))
def test_no_sentence_is_lost_outside_numpy_types(lines):
    marked = [
        f"{'    ' * depth}{line}{f'<{i}>' if line.endswith(' ') else ''}"
        for i, (depth, line) in enumerate(lines)
    ]
    text = "\n".join(marked)
    kept = str(parse_docstring(text, ["a"]))
    assert "---" in text or all(f"<{i}>" in kept for i in range(len(lines)) if f"<{i}>" in text)


VERBS = ["get", "list", "create", "update", "delete", "archive", "export", "approve", "merge", "validate"]
THINGS = [
    "invoice",
    "customer",
    "shipment",
    "ticket",
    "calendar_event",
    "branch",
    "policy",
    "payment",
    "user",
    "label",
]


def many(count):
    def function(record_id: int, dry_run: bool = False) -> dict: ...

    names = [(f"crm{i // 100}", VERBS[i % 10], THINGS[i // 10 % 10]) for i in range(count)]
    return [
        ToolSpec(
            tool(function, name="_".join(name), description=f"{name[1]} a {name[2]} in system {name[0]}.")
        )
        for name in names
    ]


def test_a_few_tools_are_shown_whole():
    catalog = ToolCatalog(many(40))
    assert (catalog.is_brief, catalog.search_tool, catalog.prompt) == (False, None, describe_tools(many(40)))
    assert "crm0_get_invoice: get a invoice in system crm0\n" in ToolCatalog(many(41)).prompt


@pytest.mark.real_model
def test_the_listing_is_bounded_in_real_tokens():
    tokenizers, hub = need_module("tokenizers"), need_module("huggingface_hub")
    tokenizer = tokenizers.Tokenizer.from_file(
        hub.hf_hub_download("HuggingFaceTB/SmolLM2-135M-Instruct", "tokenizer.json")
    )
    rng = random.Random(0)

    def gibberish(count, letters):
        return [ToolSpec(lambda x: x, "".join(rng.choices(letters, k=12))) for _ in range(count)]

    catalogs = [many(count) for count in (100, 300, 500, 5000)]
    catalogs += [
        gibberish(count, letters)
        for count in (150, 500, 5000)
        for letters in ("qxzjkvw", "abcdefghijklmnopqrstuvwxyz", "\u5929\u6c17\u8868")
    ]
    assert max(len(tokenizer.encode(ToolCatalog(specs).prompt)) for specs in catalogs) < 3400


@pytest.mark.parametrize(
    ("query", "best"),
    [
        ("delete customer crm3", "crm3_delete_customer"),
        ("how to go about merging branches", "crm0_merge_branch"),
        ("validation of policies", "crm0_validate_policy"),
        ("createCalendarEvent", "crm0_create_calendar_event"),
        ("export shipmnet", "crm0_export_shipment"),
        ("crm4_get_user", "crm4_get_user"),
        ("rain forecast", "meteo"),
        ("postcode", "meteo"),
    ],
)
def test_search(query, best):
    def meteo(place: str) -> str:
        """Forecasts wind and rain.

        Args:
            place: A town or postcode.
        """

    search = ToolCatalog([*many(500), ToolSpec(meteo)]).search_tool
    assert search(query).startswith(f"{best}(")
    assert search("zebra").startswith("No tool matches")


def test_the_search_tool_yields_its_name_to_the_users():
    assert ToolCatalog([*many(50), ToolSpec(abs, "search_tools")]).search_tool.name == "search_tools_2"


def test_code_finds_reads_and_calls_a_tool_that_the_prompt_leaves_out():
    code = "print(search_tools('find invoices', 1))\nhelp(mark)\nfinal_answer(crm4_get_user(1))"
    tools = [*(spec.tool for spec in many(500)), find, mark]
    agent = CodeAgent(tools=tools, model=ScriptedModel([f"<code>{code}</code>"]), verbosity_level=-1)
    assert agent.run("Look.") is None
    step = agent.memory.steps[-1]
    assert step.error is None
    for text in ("find(where: Filter", "def mark(invoice: Invoice"):
        assert text in step.observations
        assert text not in agent.system_prompt
