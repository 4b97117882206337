"""Lines that each hold a JSON object or a bare value.

One malformed line fails Polars' whole batch. So bad lines are only ever picked out: the rest go
through the same parser as they would have without them.
"""

import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import combinations, pairwise
from typing import Any

import numpy as np
import orjson
import polars as pl

from bbstream.events.fields import VALUE, Fields
from bbstream.events.members import doubled_members, nested_rows
from bbstream.events.records import Lines, Mask, Records, Rows, in_row_order
from bbstream.events.templates import MOSTLY, JsonPath, Template, common_template
from bbstream.events.values import outcomes, quoted
from bbstream.events.warnings import Warnings
from bbstream.spec.conditions import Field

_SPACE = " \t\r"
_NAME_SAMPLE = 50
_FEWEST_FOR_TEMPLATE = 2000  # with fewer lines, setting it up costs more than it saves
# orjson and Polars disagree on extreme numbers, on deep nesting and on half a surrogate pair.
_EXTREME_NUMBER = r"[:,\[]\s*-?(?:[0-9]{39}|[0-9.]+[eE][-+]?[0-9]{3})"
_SHALLOW = 1000
# A string, to step over it, or a number that is not finite.
_NOT_FINITE = re.compile(rb'("(?:[^"\\\n]|\\.)*+"?)|NaN|-?Infinity')
_MOST_PARTS = 6  # of a name whose dots may be anywhere


class JsonDecoder:
    """Takes the fields that the spec reads out of lines of JSON."""

    def __init__(self, fields: Fields, warnings: Warnings) -> None:
        self._fields = fields
        self._warnings = warnings
        self._paths = {name: _paths(field) for field, name in fields.columns.items()}
        self._all_paths = sorted({path for paths in self._paths.values() for path in paths})
        self._template: Template | None = None  # that of the last batch, while it fits
        self._nothing = pl.DataFrame(
            schema={"row": pl.Int64} | dict.fromkeys(self._paths, pl.String)
        )

    def decode(self, lines: Lines) -> Records:
        rejected = lines.unreadable()
        lines = lines.blanked(rejected)
        rest, rows, frames = lines, np.arange(len(lines)), [self._nothing]
        if template := self._template_for(lines):
            fits, values = template.match(lines)
            self._template = template if fits.mean() > MOSTLY else None
            frames.append(self._frame(rows[fits], values))
            rest, rows = lines.filter(~fits), rows[~fits]
        is_object = _starts_object(rest)
        nested: dict[str, list[int]] = {}
        if is_object.any():  # a line that fits a template has no nested value and no doubled name
            frames.append(
                self._objects(objects := rest.filter(is_object), rows[is_object], rejected)
            )
            nested = self._inspect(frames[-1], objects, lines)
        if not is_object.all():
            frames.append(self._bare(rest.filter(~is_object), rows[~is_object], rejected))
        frame = in_row_order(frames)
        if self._fields.unseen:
            self._look_for_fields(frame, lines)
        is_ascii = lines.is_ascii and b"\\" not in lines.data
        return Records(frame, rejected, is_ascii, nested=nested)

    def _inspect(self, frame: pl.DataFrame, objects: Lines, lines: Lines) -> dict[str, list[int]]:
        for name in doubled_members(objects, self._all_paths):
            self._warnings.add(
                f"some events have two members named {quoted(name)}; the first counts"
            )
        compared = (
            self._fields.columns[f] for f in self._fields.columns if f in self._fields.compared
        )
        return {name: nested_rows(frame, name, self._paths[name], lines) for name in compared}

    def _template_for(self, lines: Lines) -> Template | None:
        if len(lines) < _FEWEST_FOR_TEMPLATE:
            return None
        return self._template or common_template(lines, self._all_paths)

    def _objects(self, lines: Lines, rows: Rows, rejected: dict[int, str]) -> pl.DataFrame:
        # Most bad lines were cut short, which shows without parsing.
        last = lines.bytes[lines.ends - 1 - (lines.bytes[lines.ends - 1] == ord("\r"))]
        lines, rows = _without_faults(lines, rows, last != ord("}"), rejected)
        with suppress(pl.exceptions.ComputeError):
            return self._parse(lines, rows)
        lines = _with_plain_numbers(lines)
        return self._parse(*_without_faults(lines, rows, np.ones(len(lines), bool), rejected))

    def _parse(self, lines: Lines, rows: Rows) -> pl.DataFrame:
        return self._frame(rows, _read_paths(lines.data, self._all_paths) if len(lines) else {})

    def _frame(self, rows: Rows, found: dict[JsonPath, pl.Series]) -> pl.DataFrame:
        columns = [
            _first_present([found[path] for path in paths if path in found], len(rows)).alias(name)
            for name, paths in self._paths.items()
        ]
        return pl.DataFrame([pl.Series("row", rows), *columns])

    def _bare(self, lines: Lines, rows: Rows, rejected: dict[int, str]) -> pl.DataFrame:
        text = lines.text.str.strip_chars()
        if b'"' in lines.data:
            text = text.str.replace(r'^"([^"\\]+)"$', "${1}")
        is_value = (text != "").to_numpy()
        if not self._fields.needs_only_value:
            # A stray line would otherwise pass for an event that lacks the other fields.
            is_stray = is_value.copy()
            if VALUE in self._fields.columns:
                is_stray &= outcomes(text).is_null().to_numpy()
            strays = zip(rows[is_stray].tolist(), text.filter(is_stray), strict=True)
            rejected.update((row, f"{quoted(line)} is not a JSON object") for row, line in strays)
            is_value = is_value & ~is_stray
        if not is_value.all():
            text, rows = text.filter(is_value), rows[is_value]
        return self._frame(rows, {(VALUE.name,): text})

    def _look_for_fields(self, frame: pl.DataFrame, lines: Lines) -> None:
        fields = self._fields
        fields.saw(field for field, name in fields.columns.items() if frame[name].count())
        fields.saw([field for field in fields.unseen if _is_ever_null(field, lines)])
        if fields.wants_names:
            for row in frame["row"].head(_NAME_SAMPLE):
                fields.saw_names(_names(_loads(lines[row])))


def _paths(field: Field) -> list[JsonPath]:
    """Where a field may be. Each dot in its name steps into an object, or is part of a name."""
    if field == VALUE:
        return [("value",), ("$value",)]
    parts = field.name.split(".")
    if len(parts) > _MOST_PARTS:
        return [(*parts[:depth], ".".join(parts[depth:])) for depth in range(len(parts))]
    cuts = (cut for count in range(len(parts)) for cut in combinations(range(1, len(parts)), count))
    return [tuple(".".join(parts[a:b]) for a, b in pairwise((0, *cut, len(parts)))) for cut in cuts]


def _with_plain_numbers(lines: Lines) -> Lines:
    """Python's own json writes NaN and Infinity, which are not JSON."""
    if b"NaN" not in lines.data and b"Infinity" not in lines.data:
        return lines
    return Lines(_NOT_FINITE.sub(_as_json, lines.data))


def _as_json(match: re.Match[bytes]) -> bytes:
    return match[1] or (b"null" if match[0] == b"NaN" else b'"%b"' % match[0])


def _starts_object(lines: Lines) -> Mask:
    first = lines.bytes[lines.starts]
    is_object: Mask = first == ord("{")
    if not is_object.all() and np.isin(first, list(_SPACE.encode())).any():
        return lines.text.str.strip_chars_start(_SPACE).str.starts_with("{").to_numpy()
    return is_object


def _first_present(columns: list[pl.Series], length: int) -> pl.Series:
    if not (filled := [column for column in columns if column.count()]):
        return pl.Series(dtype=pl.String).clear(length)
    return filled[0] if len(filled) == 1 else pl.select(pl.coalesce(filled)).to_series()


def _read_paths(data: bytes, paths: list[JsonPath]) -> dict[JsonPath, pl.Series]:
    # A member can't be read both as text and as an object in one pass.
    outer = [path for path in paths if any(o != path and o[: len(path)] == path for o in paths)]
    leaves = [path for path in paths if path not in outer]
    # `ignore_errors` makes null of a scalar where an object is expected. Bad syntax still raises.
    table = pl.read_ndjson(data, schema=_schema(leaves), ignore_errors=True)
    found = {path: _member(table, path) for path in leaves}
    return found | _read_paths(data, outer) if outer else found


def _schema(paths: list[JsonPath]) -> dict[str, pl.DataType]:
    inner: dict[str, list[JsonPath]] = {}
    for path in paths:
        inner.setdefault(path[0], []).append(path[1:])
    return {
        name: pl.String() if rest == [()] else pl.Struct(_schema(rest))
        for name, rest in inner.items()
    }


def _member(table: pl.DataFrame, path: JsonPath) -> pl.Series:
    column = table.get_column(path[0])
    return _member(column.struct.unnest(), path[1:]) if path[1:] else column


def _without_faults(
    lines: Lines, rows: Rows, is_suspect: Mask, rejected: dict[int, str]
) -> tuple[Lines, Rows]:
    """Reject the suspect lines that Polars can't read. orjson is quicker on one line, so it
    decides, except on input where the two are known to differ."""
    if not is_suspect.any():
        return lines, rows
    suspects, places = lines.filter(is_suspect), np.flatnonzero(is_suspect)
    extreme = suspects.text.str.contains(_EXTREME_NUMBER).to_list()
    is_valid = np.ones(len(lines), bool)
    for place, line, is_extreme in zip(places.tolist(), suspects.split(), extreme, strict=True):
        fault = _fault(line)
        may_be_deep = len(line) > _SHALLOW and line.count(b"[") + line.count(b"{") > _SHALLOW
        if is_extreme or may_be_deep or "surrogate" in (fault or ""):
            fault = None if _polars_reads(line) else fault or "a number or nesting past the limit"
        if fault:
            shown = quoted(" ".join(line[:400].decode(errors="ignore").split()))
            is_valid[place], rejected[int(rows[place])] = False, f"invalid JSON ({fault}): {shown}"
    return lines.filter(is_valid), rows[is_valid]


def _fault(line: bytes) -> str | None:
    try:
        orjson.loads(line)
    except orjson.JSONDecodeError as error:
        return error.msg
    return None


def _polars_reads(line: bytes) -> bool:
    try:
        _read_paths(line, [("",)])
    except pl.exceptions.ComputeError:
        return False
    return True


def _loads(line: bytes) -> Any:
    try:
        return orjson.loads(line)
    except orjson.JSONDecodeError:
        return None


def _is_ever_null(field: Field, lines: Lines) -> bool:
    """Polars gives null for an absent member too, so only the text can tell the two apart."""
    if b"null" not in lines.data:
        return False
    last = field.name.rpartition(".")[2]
    name = pl.escape_regex(last) if last.isascii() else ""  # which may be spelt in escapes
    candidates = lines.text.filter(lines.text.str.contains(rf'{name}"\s*:\s*null'))
    return any(field.name in _names(_loads(line.encode())) for line in candidates)


def _names(value: Any) -> Iterator[str]:
    pending = [("", value)]
    while pending:
        prefix, members = pending.pop()
        if isinstance(members, dict):
            yield from (prefix + name for name in members)
            pending += [(f"{prefix}{name}.", member) for name, member in members.items()]
