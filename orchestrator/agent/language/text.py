"""Three ways to count a place in a text: offsets, the tools' lines and columns, and LSP's positions. No I/O.

The tools count lines and characters from 1. LSP counts from 0, in UTF-16 units, and ends a line at a lone CR too.
"""

import re
from bisect import bisect_left, bisect_right
from functools import cached_property

from orchestrator.agent.errors import Refusal

SHOWN_CHARS = 200  # of a source line
_ASTRAL = re.compile("[\U00010000-\U0010ffff]")


class Text:
    """`text` is a `Document`'s: it has no BOM and no CRLF."""

    def __init__(self, text: str) -> None:
        self.text = text

    @cached_property
    def _starts(self) -> list[int]:
        return [0, *(end.end() for end in re.finditer("\n", self.text))]

    @cached_property
    def _lsp_starts(self) -> list[int]:
        if "\r" not in self.text:
            return self._starts
        return [0, *(end.end() for end in re.finditer("[\r\n]", self.text))]

    @cached_property
    def _astral(self) -> list[int]:
        """The offsets of the characters that take two UTF-16 units."""
        return [] if self.text.isascii() else [each.start() for each in _ASTRAL.finditer(self.text)]

    def _span(self, starts: list[int], index: int) -> tuple[int, int]:
        return starts[index], starts[index + 1] - 1 if index + 1 < len(starts) else len(self.text)

    def from_lsp(self, line: int, character: int) -> int:
        """A position past the end of its line, or of the text, means that end."""
        if line >= len(self._lsp_starts):
            return len(self.text)
        start, end = self._span(self._lsp_starts, line)
        offset, wide = start + character, bisect_left(self._astral, start)
        while wide < len(self._astral) and self._astral[wide] < min(offset, end):
            offset, wide = offset - 1, wide + 1
        return min(offset, end)

    def to_lsp(self, offset: int) -> tuple[int, int]:
        line = bisect_right(self._lsp_starts, offset) - 1
        start = self._lsp_starts[line]
        return line, offset - start + bisect_left(self._astral, offset) - bisect_left(self._astral, start)

    def line_span(self, line: int) -> tuple[int, int]:
        if line > len(self._starts):
            lines = len(self._starts) - self.text.endswith("\n")
            raise Refusal(
                "INVALID_POSITION", f"There is no line {line}: the file has {lines}. Read it again."
            )
        return self._span(self._starts, line - 1)

    def from_place(self, line: int, column: int) -> int:
        start, end = self.line_span(line)
        if column > end - start + 1:
            raise Refusal(
                "INVALID_POSITION",
                f"Line {line} has {end - start} characters, so there is no column {column}: {self.shown(start)!r}. "
                "Give `symbol` in place of `column`.",
            )
        return start + column - 1

    def to_place(self, offset: int) -> tuple[int, int]:
        line = bisect_right(self._starts, offset)
        return line, offset - self._starts[line - 1] + 1

    def shown(self, offset: int) -> str:
        """The line at `offset`, or the part of a long one around it."""
        start, end = self.line_span(self.to_place(offset)[0])
        first = max(start, min(offset - SHOWN_CHARS // 4, end - SHOWN_CHARS))
        last = min(end, first + SHOWN_CHARS)
        return "..." * (first > start) + self.text[first:last].strip() + "..." * (last < end)
