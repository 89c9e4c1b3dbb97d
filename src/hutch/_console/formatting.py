"""Text, code and rules as rich `Text` that suits a console. Nothing here is read as markup."""

from __future__ import annotations

from typing import TYPE_CHECKING

from hutch._console.descriptions import one_line
from hutch._console.safe_console import encodable
from hutch._values.text import cut_middle, printable

if TYPE_CHECKING:
    from rich.console import Console
    from rich.text import Text

BLOCK_LIMIT = 20_000
"""Characters shown of any one task, thought, piece of code, output or value."""

ACCENT, QUIET, THOUGHT, ERROR, WARNING, ANSWER = "cyan", "dim", "italic", "red", "yellow", "bold green"

_CODE_INDENT = "    "


def styled(console: Console, text: str, style: str = "") -> Text:
    from rich.text import Text

    # As a span, the style does not spread to text that is appended later.
    return Text.assemble((encodable(printable(text), console.encoding), style))


def block(console: Console, text: str, style: str = "", label: str = "", limit: int = BLOCK_LIMIT) -> Text:
    """Whole lines, after a bold label."""
    return styled(console, label, f"bold {style}") + styled(console, cut_middle(text.rstrip(), limit), style)


def code_lines(console: Console, code: str) -> list[Text]:
    """Highlighted, indented Python."""
    text = styled(console, cut_middle(code, BLOCK_LIMIT))
    if console.color_system is not None:
        from rich.syntax import Syntax

        # The terminal's own palette reads well on a light background and on a dark one.
        text = Syntax("", "python", theme="ansi_dark").highlight(text.plain + "\n")
        text.right_crop(1)
    return [styled(console, _CODE_INDENT if line else "") + line for line in text.split(allow_blank=True)]


def rule(console: Console, title: str, style: str = ACCENT, indent: int = 0) -> Text:
    dash = "-" if console.options.ascii_only or not console.is_terminal else "─"
    line = styled(console, f"{dash * 2} {one_line(title, 200)} ", f"bold {style}")
    room = min(console.width, 100) - indent - line.cell_len
    return line.append(dash * max(room, 0), f"not bold {style}")
