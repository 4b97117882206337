"""Decodes lines that each hold a JSON object or a bare value."""

import json
import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial, reduce
from itertools import count
from typing import Any

import msgspec
import numpy as np
import polars as pl

from bbstream.events.fields import VALUE, Fields
from bbstream.events.format_hints import missing_statement
from bbstream.events.json.extract import JsonPath, extract
from bbstream.events.json.templates import MOSTLY, Template, common_template
from bbstream.events.json.workers import Workers
from bbstream.events.records import Lines, Mask, Records, Rows, in_row_order, mark_of, overlaid
from bbstream.events.values import as_text, outcomes, quoted
from bbstream.events.warnings import Warnings

# For each of our columns, the names to look for in a line. The first name found is used.
Lookups = Mapping[str, Sequence[str]]

_SPACE = " \t\r"
_NAME_SAMPLE, _TELLING_LINES = 50, 3
_FEWEST_FOR_TEMPLATE = 2000  # with fewer lines, making a template costs more than it saves
_RUN_LINES = 64
# Start worker processes only past this much JSON, as they start slowly.
_BYTES_FOR_WORKERS = 6 * 2**20
_STEP = re.compile(r"(?<=.)(?:\.(?=.)|((?:\[[0-9]{1,9}\])+)(?:\.(?=.)|$))")
# A field name with more dots than this is split only at the first, as each doubles its meanings.
_MOST_STEPS = 5
_LINES_CHECKED, _SUSPECTS_PARSED = 200, 20  # how many lines to check for duplicate JSON names
_BATCHES_A_CHECK = 16


class JsonDecoder:
    """Takes the fields that the spec reads out of lines of JSON.

    `prefix` is what the spec writes before the members' names, such as `log.` after `parse log as
    json`.
    """

    def __init__(
        self,
        lookups: Lookups,
        fields: Fields,
        warnings: Warnings,
        workers: Workers,
        prefix: str = "",
    ) -> None:
        self._fields = fields
        self._warnings = warnings
        self._workers = workers
        self._prefix = prefix
        self._paths = {
            column: [path for name in names for path in _paths(name)]
            for column, names in lookups.items()
        }
        self._all_paths = tuple({path: 0 for paths in self._paths.values() for path in paths})
        self._template: Template | None = None  # kept from batch to batch while most lines fit
        self._usual_paths = frozenset[JsonPath]()  # the paths where `extract` has found values
        self._bytes_extracted, self._large_batches = 0, count()
        self._nothing = pl.DataFrame(schema={"row": pl.Int64} | dict.fromkeys(lookups, pl.String))

    def decode(self, lines: Lines) -> Records:
        rejected = lines.unreadable()
        lines = lines.blanked(rejected)
        records, others = self._objects(lines, rejected)
        if not others.any():
            return records
        bare = self._bare(lines.filter(others), np.flatnonzero(others), rejected)
        return replace(records, frame=in_row_order([records.frame, bare]))

    def members(self, lines: Lines) -> Records:
        """Decodes only the lines that hold an object, and skips the rest. All must be UTF-8."""
        return replace(self._objects(lines, {})[0], is_ascii=False)

    def _objects(self, lines: Lines, rejected: dict[int, str]) -> tuple[Records, Mask]:
        """Returns the objects' records, and which lines hold no object."""
        rest, rows, frames = lines, np.arange(len(lines)), [self._nothing]
        if template := self._template_for(lines):
            fits, values = template.match(lines)
            self._template = template if fits.mean() > MOSTLY else None
            frames.append(self._frame(rows[fits], {p: _plain(text) for p, text in values.items()}))
            rest, rows = lines.filter(~fits), rows[~fits]
        is_object, others = _starts_object(rest), np.zeros(len(lines), bool)
        others[rows[~is_object]] = True
        texts: Iterable[bytes] | None = None
        if is_object.any():
            frame, written = self._extract(rest.filter(is_object), rows[is_object], rejected)
            frames.append(frame)
            texts = written if is_object.sum() == len(lines) else texts
        if self._fields.wants_names:
            for row in np.flatnonzero(~others)[:_NAME_SAMPLE]:
                self._fields.saw_object(lines[row], self._prefix)
        # Show `saw_object` lines that name an unseen field with a default, in any letter case, so
        # that a default doesn't hide a misspelling such as `Error` for `error`.
        if hidden := [pl.escape_regex(f.name.rpartition(".")[2]) for f in self._fields.hidden]:
            has_one = lines.text.str.contains(rf'(?i)(?:{"|".join(hidden)})(?:\\?"\s*:|=)')
            for row in has_one.arg_true()[:_TELLING_LINES]:
                self._fields.saw_object(lines[row], self._prefix, is_telling=True)
        if texts is None:
            is_ascii = lines.is_ascii and b"\\" not in lines.data
        else:
            is_ascii = all(text.isascii() and b"\\" not in text for text in texts)
        return Records(in_row_order(frames), rejected, is_ascii), others

    def _template_for(self, lines: Lines) -> Template | None:
        if len(lines) < _FEWEST_FOR_TEMPLATE:
            return None
        return self._template or common_template(lines, self._all_paths)

    def _extract(
        self, lines: Lines, rows: Rows, rejected: dict[int, str]
    ) -> tuple[pl.DataFrame, Iterable[bytes]]:
        """Returns the objects' fields, and their values as they are written in the JSON."""
        self._bytes_extracted += len(lines.data)
        work = lines.data, self._all_paths, self._usual_paths, *_runs(lines)
        is_large = self._bytes_extracted > _BYTES_FOR_WORKERS and len(lines) >= _FEWEST_FOR_TEMPLATE
        values, faults = self._workers.call(extract, *work) if is_large else extract(*work)
        self._usual_paths = self._usual_paths.union(values)
        is_checked = not is_large or next(self._large_batches) % _BATCHES_A_CHECK == 0
        for name in _doubled_members(lines.slice(0, _LINES_CHECKED * is_checked), self._all_paths):
            self._warnings.add(f"some events have two members named {name}; the last counts")
        places = np.fromiter(faults, np.int64)
        spans = zip(lines.starts[places].tolist(), lines.ends[places].tolist(), strict=True)
        for row, fault, (a, b) in zip(rows[places].tolist(), faults.values(), spans, strict=True):
            shown = lines.data[a : min(b, a + 200)].decode(errors="ignore")
            rejected[row] = f"invalid JSON ({fault}): {quoted(' '.join(shown.split()))}"
        found = {path: _column(Lines(text)) for path, text in values.items()}
        return self._frame(np.delete(rows, places) if faults else rows, found), values.values()

    def _frame(self, rows: Rows, found: Mapping[JsonPath, pl.DataFrame]) -> pl.DataFrame:
        columns = [pl.Series("row", rows)]
        for name, paths in self._paths.items():
            given = (found[path] for path in reversed(paths) if path in found)
            named = [_named(each, name) for each in given]
            if len(named) > 1:
                laid = reduce(partial(overlaid, nulls_count=False), map(pl.DataFrame, named))
                named = [laid.get_columns()]
            columns += named[0] if named else [self._nothing[name].clear(len(rows))]
        return pl.DataFrame(columns)

    def _bare(self, lines: Lines, rows: Rows, rejected: dict[int, str]) -> pl.DataFrame:
        text = lines.text.str.strip_chars()
        if b'"' in lines.data:
            text = text.str.replace(r'^"([^"\\]+)"$', "${1}")
        is_value = (text != "").to_numpy()
        if not self._fields.takes_any_value:
            # Reject lines that aren't objects, or they would count as events with missing fields.
            is_stray = is_value.copy()
            if VALUE in self._fields.columns:
                is_stray &= outcomes(text).is_null().to_numpy()
            if len(strays := text.filter(is_stray)):
                cure = f"; add `{needed}`" if (needed := missing_statement(strays[0])) else ""
                reasons = (f"{quoted(line)} is not a JSON object{cure}" for line in strays)
                rejected.update(zip(rows[is_stray].tolist(), reasons, strict=True))
            is_value = is_value & ~is_stray
        if not is_value.all():
            text, rows = text.filter(is_value), rows[is_value]
        return self._frame(rows, {(VALUE.name,): text.to_frame("")})


class DeferringDecoder(JsonDecoder):
    """In a large batch, decodes `blame`'s own columns later, and only for the rows it samples."""

    def __init__(
        self,
        lookups: Lookups,
        fields: Fields,
        warnings: Warnings,
        workers: Workers,
        put_off: Collection[str],
    ) -> None:
        super().__init__(lookups, fields, warnings, workers)
        now = {column: names for column, names in lookups.items() if column not in put_off}
        later = {column: lookups[column] for column in put_off}
        self._now = JsonDecoder(now, fields, warnings, workers)
        self._later = JsonDecoder(later, fields, warnings, workers)
        self._nulls = dict.fromkeys(put_off, pl.lit(None, pl.String))

    def decode(self, lines: Lines) -> Records:
        if len(lines) < _FEWEST_FOR_TEMPLATE:
            return super().decode(lines)
        records = self._now.decode(lines)
        frame = records.frame.with_columns(**self._nulls)
        return replace(records, frame=frame, put_off=partial(self._decode_later, lines))

    def _decode_later(self, lines: Lines, rows: Rows) -> pl.DataFrame:
        is_chosen = np.zeros(len(lines), bool)
        is_chosen[rows] = True
        found = self._later.members(lines.filter(is_chosen)).frame
        if found.height == len(rows):
            return found
        # Give lines with no object a row of nulls.
        every = pl.DataFrame({"row": np.arange(len(rows))})
        return every.join(found, on="row", how="left", maintain_order="left")


def values_as_text(values: Lines, name: str) -> pl.DataFrame:
    """Turns JSON values, one per line, into a text column `name` and, if needed, its `mark_of`."""
    return pl.DataFrame(_named(_column(values), name))


def _paths(name: str) -> list[JsonPath]:
    """Every path that a field's name may mean, since `a.b` may be one member or two nested ones."""
    if name == VALUE.name:
        return [("value",), ("$value",)]
    paths: list[JsonPath] = [(name,)]
    steps = list(_STEP.finditer(name))
    for step in steps if len(steps) <= _MOST_STEPS else steps[:1]:
        head: JsonPath = (name[: step.start()], *map(int, re.findall("[0-9]+", step[1] or "")))
        rest = name[step.end() :]
        tails: list[JsonPath] = (
            [()] if not rest else [(rest,)] if rest == VALUE.name else _paths(rest)
        )
        paths += ((*head, *tail) for tail in tails)
    return sorted(paths, key=len)


def _starts_object(lines: Lines) -> Mask:
    first = lines.first_bytes
    is_object: Mask = first == ord("{")
    if not is_object.all() and np.isin(first, list(_SPACE.encode())).any():
        return lines.text.str.strip_chars_start(_SPACE).str.starts_with("{").to_numpy()
    return is_object


def _runs(lines: Lines) -> tuple[list[int], list[int]]:
    """Cuts the lines into the runs that `extract` decodes in one call.

    A line that doesn't end in a brace is decoded alone, or it could join the next as valid JSON.
    """
    last = lines.last_bytes
    if (is_return := last == ord("\r")).any():
        last = lines.bytes[lines.ends - 1 - is_return]
    is_end = last != ord("}")
    is_end[:-1] |= is_end[1:]
    is_end[_RUN_LINES::_RUN_LINES] = is_end[-1] = True
    rows = np.flatnonzero(is_end)
    return (lines.ends[rows] + 1).tolist(), (rows + 1).tolist()


def _plain(text: pl.Series) -> pl.DataFrame:
    """The column of a member that every line has, so any null is marked as an explicit `null`."""
    column = text.to_frame("")
    if not text.has_nulls():
        return column
    return column.with_columns(pl.when(text.is_null()).then(False).alias(mark_of("")))


def _named(column: pl.DataFrame, name: str) -> list[pl.Series]:
    return list(map(pl.Series.alias, column.get_columns(), (name, mark_of(name))))


def _column(values: Lines) -> pl.DataFrame:
    """Turns lines of JSON values into a column of text in which 7, 7.0 and "7" are the same."""
    first = values.bytes.take(values.starts)
    is_string = first == ord('"')
    text = values.cut(values.starts + is_string, values.ends - is_string)
    if b"\\" in values.data:
        is_escaped = is_string & (values.count("\\") > 0)
        strings = msgspec.json.Decoder(str).decode_lines(values.filter(is_escaped).data)
        text = text.scatter(np.flatnonzero(is_escaped), pl.Series(strings, dtype=pl.String))
    if is_string.all():
        return text.to_frame("")
    is_number = (first >= ord("-")) & (first <= ord("9"))
    if is_number.any() and any(mark in values.data for mark in (b".", b"e", b"E", b"-")):
        places = (pl.Series(is_number) & text.str.contains("[.eE]|^-0")).arg_true()
        floats = text.gather(places).cast(pl.Float64)
        if (is_finite := floats.is_finite()).any():
            text = text.scatter(places.filter(is_finite), as_text(floats.filter(is_finite)))
    is_null, is_nested = first == ord("n"), (first | 32) == ord("{")
    if (is_missing := is_null | (first == ord("\n"))).any():
        text = text.zip_with(pl.Series(~is_missing), text.clear(1))
    if not (is_null.any() or is_nested.any()):
        return text.to_frame("")
    marks = pl.Series(mark_of(""), is_nested).set(pl.Series(~(is_null | is_nested)), None)
    return text.to_frame("").with_columns(marks)


class _Members(dict[str, Any]):
    def __init__(self, pairs: list[tuple[str, Any]]) -> None:
        super().__init__(pairs)
        self.counts = Counter(name for name, _ in pairs)


def _doubled_members(lines: Lines, paths: Sequence[JsonPath]) -> Iterator[str]:
    """The names that a line has twice, among those on the way to a field that the spec reads.

    msgspec silently keeps the last, so a sample of the lines is parsed again with Python's `json`.
    """
    split = lines.split()
    for name in {f'"{step}"'.encode() for path in paths for step in path}:
        suspects = [line for line in split if line.count(name) > 1] if name in lines.data else []
        for line in suspects[:_SUSPECTS_PARSED]:
            with suppress(ValueError, RecursionError):
                whole = json.loads(line, object_pairs_hook=_Members)
                yield from (quoted(each) for path in paths for each in _doubled(whole, path))


def _doubled(value: object, path: JsonPath) -> Iterator[str]:
    for step in path:
        if not (isinstance(value, _Members) and isinstance(step, str) and step in value):
            return
        if value.counts[step] > 1:
            yield step
        value = value[step]
