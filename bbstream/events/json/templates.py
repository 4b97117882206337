"""A shortcut for JSON lines that all have the same members in the same order, as many do.

Such lines share a template, like {"ok":_,"ms":_}. Checking it against all the lines at once
proves each line valid and finds its values, in about half the time of parsing. A line fits only if
the full decoder would give its values just as they are written, so the result is the same.
"""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import orjson
import polars as pl

from bbstream.events.json.extract import JsonPath
from bbstream.events.json.scanner import Scanner
from bbstream.events.records import Lines, Mask, Rows

MOSTLY = 0.7
_SAMPLES = 8
_LONGEST_LINE = 2000
_MOST_QUOTES = 200

_TOKEN = re.compile(rb'"(?P<name>[^"]*)"\s*:|"(?P<string>[^"]*)"|(?P<scalar>[-+.\w]+)|[{}]')
# A single digit, true and false are each known from their first byte, which saves cutting them out.
_SHORT_SCALARS = {"t": "true", "f": "false"} | {digit: digit for digit in "0123456789"}
_BY_FIRST_BYTE = pl.Series([_SHORT_SCALARS.get(chr(byte)) for byte in range(256)])


@dataclass(frozen=True)
class _Gap:
    before: bytes
    is_string: bool
    path: JsonPath | None  # None if the spec doesn't read this value

    def read(self, lines: Lines, starts: Rows, ends: Rows) -> pl.Series:
        return lines.cut(starts, ends) if self.is_string else _scalars(lines, starts, ends)


@dataclass(frozen=True)
class Template:
    gaps: tuple[_Gap, ...]
    end: bytes

    def match(self, lines: Lines) -> tuple[Mask, dict[JsonPath, pl.Series]]:
        """Returns which lines fit the template, and their values at each wanted path."""
        scanner, spans = Scanner(lines), []
        for gap in self.gaps:
            scanner.pass_text(gap.before)
            start = scanner.at
            if gap.is_string:
                scanner.pass_characters()
            else:
                scanner.pass_scalar(is_read=gap.path is not None)
            if gap.path:
                spans.append((gap.path, gap, start, scanner.at))
        scanner.pass_text(self.end)
        scanner.expect_line_end()
        rows = slice(None) if scanner.fits.all() else scanner.fits
        values = {path: gap.read(lines, start[rows], end[rows]) for path, gap, start, end in spans}
        return scanner.fits, values


def common_template(lines: Lines, wanted: Sequence[JsonPath]) -> Template | None:
    """The template of most of the lines, if there is one."""
    rows = range(0, len(lines), max(len(lines) // _SAMPLES, 1))
    [(template, count)] = Counter(_template(lines[row], wanted) for row in rows).most_common(1)
    return template if count > len(rows) * MOSTLY else None


def _template(line: bytes, wanted: Sequence[JsonPath]) -> Template | None:
    if not _is_plain_object(line):
        return None
    gaps, seen, path, end = [], set[JsonPath](), list[str](), 0
    for token in _TOKEN.finditer(line):
        if token[0] == b"{":
            if tuple(path) in wanted:
                return None
            path.append("")
        elif token[0] == b"}":
            path.pop()
        elif token.lastgroup == "name":
            path[-1] = token["name"].decode()
            if tuple(path) in seen:
                return None
            seen.add(tuple(path))
        else:
            is_string = token.lastgroup == "string"
            start, stop = token.span("string" if is_string else "scalar")
            read = tuple(path) if tuple(path) in wanted else None
            gaps.append(_Gap(line[end:start], is_string, read))
            end = stop
    is_useful = any(gap.path for gap in gaps)
    return Template(tuple(gaps), line[end:].removesuffix(b"\r")) if is_useful else None


def _is_plain_object(line: bytes) -> bool:
    """Whether the line is a valid object of modest size, with no escape or array."""
    if len(line) > _LONGEST_LINE or line.count(b'"') > _MOST_QUOTES or b"\\" in line:
        return False
    try:
        return isinstance(orjson.loads(line), dict) and b"[" not in b"".join(line.split(b'"')[::2])
    except orjson.JSONDecodeError:
        return False


def _scalars(lines: Lines, starts: Rows, ends: Rows) -> pl.Series:
    first = lines.bytes[starts]
    if ((ends - starts == 1) | (first > ord("9"))).all():
        return _BY_FIRST_BYTE[first.astype(np.uint32)]
    text, is_null = lines.cut(starts, ends), first == ord("n")
    return text.set(pl.Series(is_null), None) if is_null.any() else text
