"""Lines that each hold a JSON object or a bare value.

One malformed line fails Polars' whole batch. So bad lines are only ever picked out: the rest go
through the same parser as they would have without them.
"""

import re
from collections.abc import Iterator
from typing import Any

import numpy as np
import orjson
import polars as pl

from bbstream.events.fields import VALUE, Fields
from bbstream.events.records import Lines, Mask, Records, Rows, in_row_order
from bbstream.events.values import outcome, quoted
from bbstream.spec.conditions import Field

Path = tuple[str, ...]

_SPACE = " \t\r"
_NAME_SAMPLE = 50
# Where orjson and Polars disagree: on half a surrogate pair, very long integers and deep nesting.
_DISPUTED = re.compile(rb"\\u[dD][89abAB]|[0-9]{39}")
_SHALLOW = 1000


class JsonDecoder:
    def __init__(self, fields: Fields) -> None:
        self._fields = fields
        self._paths = {name: _paths(field) for field, name in fields.columns.items()}
        self._all_paths = sorted({path for paths in self._paths.values() for path in paths})
        self._nothing = pl.DataFrame(
            schema={"row": pl.Int64} | dict.fromkeys(self._paths, pl.String)
        )

    def decode(self, lines: Lines) -> Records:
        rejected = lines.unreadable()
        lines = lines.blanked(rejected)
        is_object = _starts_object(lines)
        frames = [self._nothing]
        if is_object.any():
            frames.append(
                self._objects(lines.filter(is_object), np.flatnonzero(is_object), rejected)
            )
        if not is_object.all():
            frames.append(
                self._bare(lines.filter(~is_object), np.flatnonzero(~is_object), rejected)
            )
        frame = in_row_order(frames)
        if self._fields.unseen:
            self._look_for_fields(frame, lines)
        return Records(frame, rejected)

    def _objects(self, lines: Lines, rows: Rows, rejected: dict[int, str]) -> pl.DataFrame:
        try:
            found = _read_paths(lines.data, self._all_paths)
        except pl.exceptions.ComputeError:
            faults = {
                row: fault for row, line in enumerate(lines.split()) if (fault := _fault(line))
            }
            rejected.update(zip(rows[list(faults)].tolist(), faults.values(), strict=True))
            is_valid = np.ones(len(lines), bool)
            is_valid[list(faults)] = False
            if not is_valid.any():
                return self._nothing
            found, rows = _read_paths(lines.filter(is_valid).data, self._all_paths), rows[is_valid]
        return self._frame(rows, found)

    def _frame(self, rows: Rows, found: dict[Path, pl.Series]) -> pl.DataFrame:
        columns = {
            name: _first_present([found[path] for path in paths])
            for name, paths in self._paths.items()
        }
        return pl.DataFrame({"row": rows, **columns})

    def _bare(self, lines: Lines, rows: Rows, rejected: dict[int, str]) -> pl.DataFrame:
        text = pl.col("text")
        frame = pl.DataFrame({"row": rows, "text": lines.text.str.strip_chars()})
        frame = frame.filter(text != "")
        if b'"' in lines.data:
            frame = frame.with_columns(text.str.replace(r'^"([^"\\]*)"$', "${1}"))
        if not self._fields.needs_only_value:
            # A stray line would otherwise pass for an event that lacks the other fields.
            is_stray = outcome(text).is_null() | (VALUE not in self._fields.columns)
            strays = frame.filter(is_stray).iter_rows()
            rejected.update((row, f"{quoted(line)} is not a JSON object") for row, line in strays)
            frame = frame.filter(~is_stray)
        value, null = pl.when(text != "null").then(text), pl.lit(None, pl.String)
        columns = self._fields.columns.items()
        return frame.select("row", **{name: value if f == VALUE else null for f, name in columns})

    def _look_for_fields(self, frame: pl.DataFrame, lines: Lines) -> None:
        fields = self._fields
        fields.saw(field for field, name in fields.columns.items() if frame[name].count())
        fields.saw([field for field in fields.unseen if _is_ever_null(field, lines)])
        if fields.wants_names:
            for row in frame["row"].head(_NAME_SAMPLE):
                fields.saw_names(_names(_loads(lines[row])))


def _paths(field: Field) -> list[Path]:
    """Where a field may be: under its whole name, or under objects named by its first parts."""
    if field == VALUE:
        return [("value",), ("$value",)]
    parts = field.name.split(".")
    return [(*parts[:depth], ".".join(parts[depth:])) for depth in range(len(parts))]


def _starts_object(lines: Lines) -> Mask:
    first = lines.bytes[lines.starts]
    is_object: Mask = first == ord("{")
    if not is_object.all() and np.isin(first, list(_SPACE.encode())).any():
        return lines.text.str.strip_chars_start(_SPACE).str.starts_with("{").to_numpy()
    return is_object


def _first_present(columns: list[pl.Series]) -> pl.Series:
    filled = [column for column in columns if column.count()] or columns[:1]
    return filled[0] if len(filled) == 1 else pl.select(pl.coalesce(filled)).to_series()


def _read_paths(data: bytes, paths: list[Path]) -> dict[Path, pl.Series]:
    # A member can't be read both as text and as an object in one pass.
    outer = [path for path in paths if any(o != path and o[: len(path)] == path for o in paths)]
    leaves = [path for path in paths if path not in outer]
    # `ignore_errors` makes null of a scalar where an object is expected. Bad syntax still raises.
    table = pl.read_ndjson(data, schema=_schema(leaves), ignore_errors=True)
    found = {path: _member(table, path) for path in leaves}
    return found | _read_paths(data, outer) if outer else found


def _schema(paths: list[Path]) -> dict[str, pl.DataType]:
    inner: dict[str, list[Path]] = {}
    for path in paths:
        inner.setdefault(path[0], []).append(path[1:])
    return {
        name: pl.String() if rest == [()] else pl.Struct(_schema(rest))
        for name, rest in inner.items()
    }


def _member(table: pl.DataFrame, path: Path) -> pl.Series:
    column = table.get_column(path[0])
    return _member(column.struct.unnest(), path[1:]) if path[1:] else column


def _fault(line: bytes) -> str | None:
    """Why Polars can't read the line. orjson answers for it where it can, being far quicker."""
    try:
        orjson.loads(line)
    except orjson.JSONDecodeError as error:
        fault, is_valid = f"invalid JSON ({error.msg} at column {error.colno})", False
    else:
        fault, is_valid = "JSON with a number too long or nested too deep", True
    if _DISPUTED.search(line) or (is_valid and line.count(b"[") + line.count(b"{") > _SHALLOW):
        is_valid = _polars_reads(line)
    return None if is_valid else f"{fault}: {quoted(line[:400].decode(errors='ignore'))}"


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
