"""Writing the text of several runs to one console. Nothing written here is read as markup."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING

from hutch._console.stream import encodable
from hutch._console.words import one_line
from hutch._values.text import cut_middle, printable

if TYPE_CHECKING:
    from rich.console import Console
    from rich.text import Text

    from hutch._console.logger import AgentLogger

BLOCK_LIMIT = 20_000
"""Characters shown of any one task, thought, piece of code, output or value."""

ACCENT, QUIET, THOUGHT, ERROR, WARNING, ANSWER = "cyan", "dim", "italic", "red", "yellow", "bold green"

_CODE_INDENT = "    "


class Page:
    """A logger's console, and the pen that has left its last line unfinished."""

    def __init__(self, logger: AgentLogger) -> None:
        self.logger = logger
        self.open_for: Pen | None = None


class Pen:
    """Writes for one run. A sub-agent's pen has a `margin`, and writes whole lines only."""

    def __init__(self, page: Page, margin: str = "") -> None:
        self.margin = margin
        self._page = page
        self._unfinished = ""
        self._style = ""

    @property
    def _console(self) -> Console:
        return self._page.logger.console

    def block(self, text: str, style: str = "", label: str = "", limit: int = BLOCK_LIMIT) -> None:
        """Whole lines, after a bold label."""
        line = self._text(label, f"bold {style}")
        line.append(self._text(cut_middle(text.rstrip(), limit), style))
        self._lines(line.split("\n", allow_blank=True))

    def code(self, code: str, skip_lines: int = 0) -> None:
        """Highlighted Python. Skipped lines only set the scene, such as an open string."""
        text = self._text(cut_middle(code, BLOCK_LIMIT))
        if self._console.color_system is not None:
            from rich.syntax import Syntax

            # The terminal's own palette reads well on a light background and on a dark one.
            text = Syntax("", "python", theme="ansi_dark").highlight(text.plain + "\n")
            text.right_crop(1)
        lines = text.split("\n", allow_blank=True)[skip_lines:]
        self._lines([self._text(_CODE_INDENT if line else "") + line for line in lines])

    def rule(self, title: str, style: str = ACCENT) -> None:
        dash = "-" if self._console.options.ascii_only or not self._console.is_terminal else "─"
        line = self._text(f"{dash * 2} {one_line(title, 200)} ", f"bold {style}")
        room = min(self._console.width, 100) - len(self.margin) - line.cell_len
        line.append(dash * max(room, 0), f"not bold {style}")
        self._lines([line])

    def stream(self, text: str, style: str = "") -> None:
        """Text that arrives in pieces."""
        if style != self._style:
            self.end_line()
            self._style = style
        if self.margin:
            whole, newline, self._unfinished = (self._unfinished + text).rpartition("\n")
            if newline:
                self._print_lines(self._text(whole, style).split("\n", allow_blank=True))
        elif text:
            if self._page.open_for is not self:
                self._close_open_line()
            self._console.print(self._text(text, style), end="", soft_wrap=True)
            self._page.open_for = None if text.endswith("\n") else self

    def end_line(self) -> None:
        if self._unfinished:
            self.stream("\n", self._style)
        if self._page.open_for is self:
            self._close_open_line()

    def _close_open_line(self) -> None:
        if self._page.open_for is not None:
            self._page.open_for = None
            self._console.print()

    def _lines(self, lines: Iterable[Text]) -> None:
        self.end_line()
        self._print_lines(lines)

    def _print_lines(self, lines: Iterable[Text]) -> None:
        self._close_open_line()
        if self.margin and self._console.is_terminal:
            width = max(self._console.width - len(self.margin), 20)
            lines = [part for line in lines for part in line.wrap(self._console, width)]
        margin = self._text(self.margin, QUIET)
        self._console.print(self._text("\n").join(margin + line for line in lines), soft_wrap=True)

    def _text(self, text: str, style: str = "") -> Text:
        from rich.text import Text

        # As a span, the style does not spread to text that is appended later.
        return Text.assemble((encodable(printable(text), self._console.encoding), style))
