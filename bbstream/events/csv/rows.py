"""The grammar of a CSV row, and where rows that span several lines begin and end."""

import re
from collections.abc import Sequence

import numpy as np

from bbstream.events.records import MAX_RECORD_BYTES, Lines

MAX_ROW_LINES = 1000

# Maps the first line of each row that spans several lines to its last line.
Spans = dict[int, int]

_OPENED = ' *"[^"]*(?:""[^"]*)*'


class RowGrammar:
    """Regular expressions for a table's rows, written so that both Python and Polars run them.

    A quote opens a cell only at the cell's start, and must close it at its end. Anywhere else, a
    quote is text.
    """

    def __init__(self, separator: str, width: int) -> None:
        mark = self.mark = f"\\x{ord(separator):02x}"
        unquoted = rf' *(?:[^" \n{mark}][^\n{mark}]*)?'
        cell = self._cell = rf'(?:{_OPENED}" *|{unquoted})'
        simple_cell = rf'(?: *"(?:[^"{mark}]|"")*" *|{unquoted})'
        self.well_quoted = rf"^{cell}(?:{mark}{cell})*$"
        self.simply_quoted = rf"^{simple_cell}(?:{mark}{simple_cell})*$"
        self.quoted_cell = rf'(^|{mark}){_OPENED}"'
        self.blank = rf'^(?:[\s{mark}]|"")*$'
        self.totals = rf'(?i)^"?(?:grand )?totals?:?"? *{mark}'
        self.has_empty_cell = rf'{mark} *(?:"")?(?:{mark}|$)'
        self._unfinished = rf"^(?:{cell}{mark})*{_OPENED}$"
        before = rf"(?>{cell}{mark})"
        self._whole = re.compile(rf"{before}{{{width - 1}}}{cell}(?:{mark} *)*\r?\n".encode())
        self._partial = re.compile(rf"{before}{{0,{width - 1}}}(?>{_OPENED})\Z".encode())

    def capturing(self, places: Sequence[int]) -> str:
        """A pattern that captures the cells at these places, as the groups `cell_0` and so on."""
        cells = [
            f"(?P<cell_{place}>{self._cell})" if place in places else self._cell
            for place in range(max(places) + 1)
        ]
        return f"^{self.mark.join(cells)}(?:{self.mark}|$)"

    def whole_rows(self, lines: Lines, is_last: bool) -> tuple[int, Spans]:
        """How many of the lines make whole rows, and which of those rows span several lines.

        Lines are joined only if that gives as many cells as the header has, so that a stray quote
        can't swallow the rows after it.
        """
        spans: Spans = {}
        last = -1
        for first in self._unfinished_lines(lines):
            if first <= last:
                continue
            start = int(lines.starts[first])
            limit = int(lines.ends[min(first + MAX_ROW_LINES, len(lines)) - 1]) + 1
            limit = min(limit, start + MAX_RECORD_BYTES)
            may_grow = not is_last and limit == len(lines.data)
            if row := self._whole.match(lines.data, start, limit):
                last = spans[first] = int(np.searchsorted(lines.ends, row.end() - 1))
            elif may_grow and self._partial.match(lines.data, start):
                return first, spans
        return len(lines), spans

    def _unfinished_lines(self, lines: Lines) -> list[int]:
        if b'"' not in lines.data:
            return []
        # Read invalid UTF-8 as Latin-1, which never fails and keeps the quotes and separators.
        readable = lines if lines.is_utf8 else Lines(lines.data.decode("latin-1").encode())
        return readable.text.str.contains(self._unfinished).arg_true().to_list()
