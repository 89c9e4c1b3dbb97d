"""Text shown while it is still arriving."""

from __future__ import annotations

import re

from hutch._console.descriptions import counted
from hutch._console.formatting import BLOCK_LIMIT, QUIET, THOUGHT
from hutch._console.writer import RunWriter
from hutch._parsing.source import starts_like_code

_TAIL = 2_000
_FENCE = re.compile(r"\s*(?:(?:```+|~~~+)[\w+-]*|</?code>)\s*")
_INVENTED = re.compile(r"\W*observations?\b", re.IGNORECASE)
_MAY_BECOME_FENCE = re.compile(r"\s*(?:[`~]{0,2}|(?:```+|~~~+)[\w+-]*\s*|</?(?:c|co|cod|code|code>\s*)?)")
_OPENER = re.compile(r"<code>|```+(?:(?:python3?|py)\b)?")
_MAY_BECOME_OPENER = re.compile(r"<code>|```|(?:``?|<(?:c|co|cod|code)?)\Z")
_CLOSER = re.compile(r"""(?:</code>|```+)(?P<prose>[^"']*)\Z""")


class LiveText:
    """Shows the start of a text as it comes, and of a long one only the end besides."""

    def __init__(self, writer: RunWriter, style: str = "") -> None:
        self.length = 0
        self._writer = writer
        self._style = style
        self._tail = ""

    def add(self, text: str) -> None:
        room = max(BLOCK_LIMIT - self.length, 0)
        self.length += len(text)
        self._tail = (self._tail + text[room:])[-_TAIL:]
        if room and text:
            self._show(text[:room])

    def close(self) -> None:
        self._writer.end_line()
        if (missing := self.length - BLOCK_LIMIT - len(self._tail)) > 0:
            self._writer.block(f"[... {counted(missing, 'character')} cut ...]", QUIET)
        if self._tail:
            self._writer.block(self._tail, self._style)
        self.length, self._tail = 0, ""

    def _show(self, text: str) -> None:
        self._writer.stream(text, self._style)


class LiveReply(LiveText):
    """A model's reply: prose word by word, and fenced code line by line, highlighted.

    This only guesses where the code is. The parser decides, and `showed` tells whether the two agree.
    """

    def __init__(self, writer: RunWriter) -> None:
        super().__init__(writer, THOUGHT)
        self._line = ""
        self._streamed = 0
        """How much of the line has been shown, as prose."""
        self._in_code = False
        self._is_inventing = False
        self._open_string: list[str] = []
        self._code: list[str] = []
        self._prose: list[str] = []

    def showed(self, code: str) -> bool:
        return _solid(code.splitlines()) == _solid(self._code or self._prose)

    def close(self) -> None:
        if self._line:
            self._end_line()
        super().close()

    def _show(self, text: str) -> None:
        *whole, rest = text.replace("\r", "").split("\n")
        for piece in whole:
            self._extend_line(piece)
            self._end_line()
        self._extend_line(rest)

    def _extend_line(self, piece: str) -> None:
        self._line += piece
        if self._in_code or self._code or _MAY_BECOME_FENCE.fullmatch(self._line):
            return
        held = _MAY_BECOME_OPENER.search(self._line, self._streamed)
        end = held.start() if held else len(self._line)
        self._writer.stream(self._line[self._streamed : end], THOUGHT)
        self._streamed = end

    def _end_line(self) -> None:
        line, self._line = self._line, ""
        self._take(line)

    def _take(self, line: str) -> None:
        # After its code, a model may make up the output, which would pass here for the real one.
        self._is_inventing |= bool(self._code and not self._in_code and _INVENTED.match(line))
        if self._is_inventing:
            return
        if not self._open_string and _FENCE.fullmatch(line):
            mark = line.strip()
            self._in_code = mark != "</code>" and (bool(mark.strip("`~")) or not self._in_code)
        elif self._in_code:
            self._take_code(line)
        elif opener := _opener_in(line):
            self._show_prose(line[: opener.start()])
            self._in_code = True
            if code := line[opener.end() :].strip():
                self._take_code(code)
        else:
            self._show_prose(line)

    def _take_code(self, line: str) -> None:
        closer = _CLOSER.search(line)
        code = line[: closer.start()] if closer else line
        if closer is None or _is_in_string("\n".join([*self._open_string, code])):
            self._show_code(line)
            return
        if code.strip():
            self._show_code(code)
        self._in_code = False
        self._take(closer["prose"].replace("</code>", "").replace("<code>", "").replace("```", "").strip())

    def _show_prose(self, line: str) -> None:
        if not self._code:
            self._prose.append(line)
        if self._streamed:
            self._writer.stream(line[self._streamed :], THOUGHT)
            self._writer.end_line()
            self._streamed = 0
        elif line.strip():
            self._writer.block(line, THOUGHT)

    def _show_code(self, line: str) -> None:
        self._code.append(line)
        source = "\n".join([*self._open_string, line])
        self._writer.code(source, skip_lines=len(self._open_string))
        if not _is_in_string(source):
            self._open_string = []
        elif not self._open_string:
            self._open_string = [line]


def _opener_in(line: str) -> re.Match[str] | None:
    """A mark that opens code in the middle of a line, and is not only mentioned there."""
    for mark in _OPENER.finditer(line):
        rest = line[mark.end() : mark.end() + 400].strip()
        if not rest or starts_like_code(rest):
            return mark
    return None


def _is_in_string(source: str) -> bool:
    return bool(source.count('"""') % 2 or source.count("'''") % 2)


def _solid(lines: list[str]) -> list[str]:
    return [line.rstrip() for line in lines if line.strip()]
