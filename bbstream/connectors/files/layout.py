"""Finds out from a text file's first lines whether it is a table, and where its records start.

The header is the first line that names the spec's fields and is followed by a row that fits it. The
layout is returned as soon as enough lines show it, so input from a pipe is not held up.
"""

import csv
import logging
import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from bbstream.errors import BbstreamError
from bbstream.events.csv.reader import FIELDS_LINE, Layout
from bbstream.events.format_hints import missing_statement
from bbstream.events.reader import EventReader
from bbstream.events.values import FAILURE_WORDS, SUCCESS_WORDS, quoted

__all__ = ["HEAD_LINES", "Head", "Layout"]

HEAD_LINES = 1000
_MOST_TITLE_LINES = 100
_LINES_SNIFFED = 9
_SEPARATORS = ",;\t|"
_LETTERS = frozenset("yntfYNTF")
_BARE = re.compile(
    rf'(?i)"?(?:{"|".join(SUCCESS_WORDS + FAILURE_WORDS)}|[-+]?[0-9]+(?:\.[0-9]+(?:e[-+]00)?)?)"?'
)
_NAME = re.compile(r'"?[^\W\d][^{}]{0,99}')
_RULE = re.compile(r"[-=+:|,;\s]*")  # the ---+--- line under a header, in SQL shells or Markdown
_SEPARATOR_LINE = re.compile(r'(?i)"?sep=([,;\t|:^~!$%&*/=@])"?[,;\t]*')

logger = logging.getLogger(__name__)


class Head:
    """A file's first lines."""

    def __init__(self, lines: list[str], name: str, reader: EventReader) -> None:
        self._lines = lines
        self._name = name
        self._fields = reader.fields
        self._warnings = reader.warnings
        suffixes = {suffix.lower() for suffix in Path(name).suffixes}
        self._is_named_table = bool(suffixes & {".csv", ".tsv"})
        self._is_named_json = bool(suffixes & {".json", ".jsonl", ".ndjson"})
        declared = _SEPARATOR_LINE.fullmatch(lines[0]) if lines else None
        self._separators = declared[1] if declared else _SEPARATORS
        self._filled = [row for row, line in enumerate(lines) if line.strip(' "' + _SEPARATORS)][
            bool(declared) :
        ]

    def layout(self, is_whole: bool, is_live: bool) -> Layout | None:
        """Returns None if more lines are needed. `is_whole` says that no more will come."""
        layout = self._layout(is_whole, is_live)
        if not (layout and layout.header):
            return layout
        above = (line for line in self._lines[: layout.start] if line.strip(' "' + _SEPARATORS))
        return replace(layout, preamble=tuple(above) if layout.start > 1 else ())

    def _layout(self, is_whole: bool, is_live: bool) -> Layout | None:
        header, titles = None, list[int]()
        for row in self._filled:
            line = self._lines[row].strip()
            if header and row < header.start:
                continue
            if not header and line.startswith("{"):
                return Layout(self._after_comments())
            if header and (self._is_rule(row, header) or self._confirms(row, header)):
                return self._at_first_record(header, row)
            if candidate := self._as_header(row, header):
                header = candidate  # replace any earlier match, which was a title or a comment
            elif not header and self._fields.needs_only_value and _BARE.fullmatch(line):
                return self._bare_values(row, titles, is_whole)
            if not line.startswith("#"):
                titles.append(row)
            if len(titles) > _MOST_TITLE_LINES:
                return header or self._best_guess(titles)
        # On live input, `_MOST_TITLE_LINES` may take hours to come, so guess once data appears.
        if is_whole or (is_live and not header and self._ends_in_data(titles)):
            return header or self._best_guess(titles)
        return None

    def _confirms(self, row: int, header: Layout) -> bool:
        """Whether the line is a row under the header, and not more of a title or a comment."""
        cells, named = self._cut(row, header.separator).header, _named(header.header)
        is_comment = self._lines[header.start - 1].startswith("#")
        if not _named(cells) <= named <= len(cells) or (is_comment and self._lines[row][:1] == "#"):
            return False
        rival = self._as_header(row, header)
        if rival and (is_comment or row > header.start):
            return False
        if rival and rival.header != header.header:
            self._warnings.add(
                f"{self._name}: lines {header.start} and {row + 1} both name the spec's fields. "
                "The first is taken as the header; if it is a title, delete it"
            )
        return True

    def _is_rule(self, row: int, header: Layout) -> bool:
        line = self._lines[row]
        return row == header.start and "---" in line and _RULE.fullmatch(line) is not None

    def _at_first_record(self, header: Layout, row: int) -> Layout:
        if self._is_rule(row, header):
            return replace(header, start=row + 1)
        is_comment = all(line.startswith("#") for line in self._lines[header.start - 1 : row])
        return replace(header, start=row) if is_comment else header

    def _ends_in_data(self, titles: list[int]) -> bool:
        if len(titles) < 2:
            return False
        if all(missing_statement(self._lines[row]) for row in titles[-2:]):
            return True
        pairs = zip(self._cuts(titles[-2]), self._cuts(titles[-1]), strict=True)
        return any(
            _width(above) == _width(last) > 1 and any(map(_BARE.fullmatch, last.header))
            for above, last in pairs
        )

    def _after_comments(self) -> int:
        return next((row for row in self._filled if not self._lines[row].startswith("#")), 0)

    def _cut(self, row: int, separator: str) -> Layout:
        """The layout that the file would have if this line were its header."""
        rest = (line + "\n" for line in self._lines[row : row + _MOST_TITLE_LINES])
        reader = csv.reader(rest, delimiter=separator, skipinitialspace=True)
        try:
            cells = next(reader)
        except (csv.Error, ValueError):
            cells = []
        return Layout(row + reader.line_num, tuple(cell.strip() for cell in cells), separator)

    def _cuts(self, row: int) -> Iterator[Layout]:
        return (self._cut(row, separator) for separator in self._separators)

    def _as_header(self, row: int, rival: Layout | None) -> Layout | None:
        """The layout with this line as the header, or None unless it names the spec's fields.

        If an earlier line, `rival`, names them too, a line with a number or yes/no cell is data.
        """
        cuts = list(self._cuts(row))
        if declared := FIELDS_LINE.match(self._lines[row]):
            below = next((line for line in self._lines[row:] if not line.startswith("#")), "")
            separator = "\t" if "\t" in below else " "
            cuts = [Layout(row + 1, tuple(declared[1].split()), separator, has_directives=True)]
        fitting = [cut for cut in cuts if not self._fields.missing_from(cut.header, self._name)]
        best = max(fitting, key=_width, default=None)
        return None if best and rival and any(map(_BARE.fullmatch, best.header)) else best

    def _bare_values(self, row: int, titles: list[int], is_whole: bool) -> Layout | None:
        """The layout of a file of bare values, which may have a column's name above them."""
        if titles and self._names_column(titles):
            if not self._is_named_table:
                name, number = quoted(self._word(titles[-1])), titles[-1] + 1
                logger.info("%s: taking %s in line %d as the header", self._name, name, number)
            return Layout(titles[-1] + 1)
        if titles or not self._is_named_table or self._word(row) not in _LETTERS:
            return Layout(self._after_comments())
        # A first line such as `y` is data if the next line is also like y or n, else a header.
        following = next((each for each in self._filled if each > row), None)
        if following is None:
            return Layout(row) if is_whole else None
        return Layout(row if self._word(following) in _LETTERS else row + 1)

    def _word(self, row: int) -> str:
        return self._lines[row].strip(' "')

    def _names_column(self, titles: list[int]) -> bool:
        stands_apart = titles[-1] - 1 not in titles
        is_name = _NAME.fullmatch(self._lines[titles[-1]].strip()) is not None
        return is_name and not self._is_named_json and (stands_apart or self._is_named_table)

    def _best_guess(self, titles: list[int]) -> Layout:
        """If no line names all the fields, picks the likeliest header, to suggest names from."""
        if not titles:
            return Layout(len(self._lines))
        needed = [missing_statement(self._lines[row]) for row in titles[:_LINES_SNIFFED]]
        if (common := max(needed, key=needed.count)) and not self._is_named_table:
            raise BbstreamError(
                f"{self._name} is no table, and no JSON: add `{common}` to the spec"
            )
        cuts = [cut for row in titles for cut in self._cuts(row)]
        best = max(
            cuts, key=lambda cut: (-self._fields.missing_from(cut.header, self._name), _width(cut))
        )
        is_table = self._is_named_table or _width(best) > 1 or not self._fields.needs_only_value
        has_names = any(_NAME.fullmatch(name) for name in best.header)
        if is_table and not self._is_named_json and (has_names or _width(best) > 1):
            return best
        return Layout(self._after_comments())


def _named(cells: tuple[str, ...]) -> int:
    """The number of cells, without any empty ones at the end."""
    return max((place + 1 for place, cell in enumerate(cells) if cell), default=0)


def _width(layout: Layout) -> int:
    return len(layout.header) if any(layout.header) else 0
