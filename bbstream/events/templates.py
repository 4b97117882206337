"""A shortcut for JSON lines that all have the same members in the same order, as logs mostly do.

One regular expression proves that a line is valid and laid out like its neighbours. Its values
then lie between known quotes. That is quicker than parsing, and a bad line costs its neighbours
nothing. The expression admits only values that the parser would spell just as they stand, so the
result is the same.
"""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import orjson
import polars as pl

from bbstream.events.records import Lines, Mask

Path = tuple[str, ...]

MOSTLY = 0.7
_SAMPLES = 8
_LONGEST_LINE = 2000
_MOST_CELLS = 200

_TOKEN = re.compile(r'(?P<name>"[^"]*")\s*:|(?P<string>"[^"]*")|(?P<scalar>[-+.\w]+)|[{}]')
_STRING = r'"[^"\\\x00-\x1f]*"'
_ANY_SCALAR = r"(?:-?(?:0|[1-9][0-9]{0,17})(?:\.[0-9]{1,20})?|true|false|null)"
_EXACT_SCALAR = r"(?:0|-?[1-9][0-9]{0,17}|-?(?:0|[1-9][0-9]{0,7})\.[0-9]{0,6}[1-9]|true|false|null)"


@dataclass(frozen=True)
class _Slot:
    path: Path
    cell: int  # how many quotes come before it; odd for a string


@dataclass(frozen=True)
class Template:
    pattern: str
    slots: tuple[_Slot, ...]
    cells: int

    def fits(self, lines: Lines) -> Mask:
        # Mostly they all do, and one match over the whole saves splitting it into lines.
        if pl.Series([lines.data]).cast(pl.String).str.contains(rf"^(?:{self.pattern}\r?\n)*$")[0]:
            return np.ones(len(lines), bool)
        return lines.text.str.contains(f"^{self.pattern}$").to_numpy()

    def cut(self, lines: Lines) -> dict[Path, pl.Series]:
        """The values of lines that fit, at each wanted path that they have."""
        cells = lines.cells('"', [slot.cell for slot in self.slots], self.cells)
        return {
            slot.path: _string(cell) if slot.cell % 2 else _scalar(cell)
            for slot, cell in zip(self.slots, cells, strict=True)
        }


def common_template(lines: Lines, wanted: Sequence[Path]) -> Template | None:
    """The template of most of the lines, if there is one."""
    rows = range(0, len(lines), max(len(lines) // _SAMPLES, 1))
    [(template, count)] = Counter(_template(lines[row], wanted) for row in rows).most_common(1)
    return template if count > len(rows) * MOSTLY else None


def _template(line: bytes, wanted: Sequence[Path]) -> Template | None:
    if not _is_plain_object(line):
        return None
    text = line.decode().removesuffix("\r")
    pattern, slots, seen, path, end = "", [], set[Path](), list[str](), 0
    for token in _TOKEN.finditer(text):
        if token[0] == "{":
            if tuple(path) in wanted:
                return None
            path.append("")
        elif token[0] == "}":
            path.pop()
        elif token["name"]:
            path[-1] = token["name"][1:-1]
            if tuple(path) in seen:
                return None
            seen.add(tuple(path))
        else:
            scalar = _EXACT_SCALAR if tuple(path) in wanted else _ANY_SCALAR
            pattern += pl.escape_regex(text[end : token.start()])
            pattern += _STRING if token["string"] else scalar
            slots.append(_Slot(tuple(path), text.count('"', 0, token.start() + 1)))
            end = token.end()
    used = tuple(slot for slot in slots if slot.path in wanted)
    pattern += pl.escape_regex(text[end:])
    return Template(pattern, used, text.count('"') + 1) if used else None


def _is_plain_object(line: bytes) -> bool:
    """Valid, of modest size, and with no escape or array."""
    if len(line) > _LONGEST_LINE or line.count(b'"') > _MOST_CELLS or b"\\" in line:
        return False
    try:
        return isinstance(orjson.loads(line), dict) and b"[" not in b"".join(line.split(b'"')[::2])
    except orjson.JSONDecodeError:
        return False


def _string(cell: pl.Series) -> pl.Series:
    return cell.fill_null("") if cell.has_nulls() else cell


def _scalar(cell: pl.Series) -> pl.Series:
    text = cell.str.strip_chars(":,} \t\r")
    is_null = text == "null"
    return text.set(is_null, None) if is_null.any() else text
