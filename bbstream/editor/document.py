"""Converts between an editor's positions and offsets in the normalised text."""

import re
from bisect import bisect_right
from functools import cached_property
from itertools import accumulate

from lsprotocol.types import Position, Range, TextEdit
from pygls.workspace import PositionCodec

from bbstream.lang.diagnostics import Replacement
from bbstream.lang.reader import Review, review
from bbstream.lang.syntax import normalise

_BOM = "\ufeff"


class Document:
    """An open spec. We split its lines ourselves, as pygls also splits at form feed and U+2028."""

    def __init__(self, text: str, codec: PositionCodec) -> None:
        self.source = normalise(text)
        self._units = codec.client_num_units
        self._lines = self.source.split("\n")
        self._starts = [0, *accumulate(len(line) + 1 for line in self._lines[:-1])]
        self._bom_units = self._units(_BOM) if text.startswith(_BOM) else 0
        self._line_end = found[0] if (found := re.search("\r\n?|\n", text)) else "\n"

    @cached_property
    def review(self) -> Review:
        return review(self.source)

    def offset(self, position: Position) -> int:
        """Convert a position to an offset. A position beyond a line or the text maps to its end."""
        if position.line >= len(self._lines):
            return len(self.source)
        units = position.character - (0 if position.line else self._bom_units)
        ends = list(accumulate(map(self._units, self._lines[position.line])))
        return self._starts[position.line] + bisect_right(ends, units)

    def offset_of(self, line: int, column: int) -> int:
        """Convert a diagnostic's line and column, which both count from 1, to an offset."""
        return self._starts[line - 1] + column - 1

    def position(self, offset: int) -> Position:
        line = bisect_right(self._starts, offset) - 1
        units = self._units(self.source[self._starts[line] : offset])
        return Position(line, units + (0 if line else self._bom_units))

    def range(self, start: int, end: int) -> Range:
        return Range(self.position(start), self.position(end))

    def edit(self, replacement: Replacement) -> TextEdit:
        start, end, text = replacement
        return TextEdit(self.range(start, end), text.replace("\n", self._line_end))
