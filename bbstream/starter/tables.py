"""A sample as a table of text, with a column for each field that a spec could name."""

import csv
import random
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from itertools import chain, islice, takewhile
from typing import Any, NamedTuple, TypeVar

import orjson
import polars as pl

from bbstream.connectors.files.layout import HEAD_LINES, Head, Layout
from bbstream.events.encodings import table_as_utf8
from bbstream.events.fields import KEY, RAW, VALUE
from bbstream.events.format_hints import format_of
from bbstream.events.json import documents, otlp
from bbstream.events.json.documents import Undecodable
from bbstream.events.json.extract import mend
from bbstream.events.logs import patterns
from bbstream.events.logs.cri import PartialLines
from bbstream.events.reader import EventReader
from bbstream.events.values import numbers, outcomes
from bbstream.spec.conditions import Field
from bbstream.spec.model import Default, Spec
from bbstream.starter.samples import Sample
from bbstream.starter.words import BAD, EXIT_CODES, VERDICTS, is_nameable, mentions, words_in

T = TypeVar("T")
Row = Mapping[str, str | None]

_MOST_ROWS = 10_000
_MOST_FIELDS = 200
_MOST_LISTS = 4
_DEEPEST = 8
_HEADER_WORDS = 3
_VALUES_SNIFFED = 15
_ANY = Field("any")


class Table(NamedTuple):
    """The sample's events, and what a spec must say in order to read them."""

    frame: pl.DataFrame
    line_format: str = ""
    parses: Mapping[str, str] = {}  # The format of each field that was parsed into more columns.
    each: str = ""
    inherited: frozenset[str] = frozenset()  # Under `each`, the fields from outside the list.


def tables_of(sample: Sample) -> Iterator[Table]:
    """Yields a table of the records, and then one for each list that may hold the events."""
    lines = table_as_utf8(b"\n".join(sample.lines)).decode(errors="replace").split("\n")
    if sample.is_recorded:
        lines = [str(_object(line).get(RAW.name) or line) for line in lines]
    found = _common_format(line for line in lines if not line.startswith("#"))
    if found == "cri":
        joined = PartialLines().join(line.encode() for line in lines)
        lines = [line.decode() for line in joined if line]
    if found:
        frame = _parts(pl.Series(_thinned(lines)), found, is_aligned=False)
    else:
        frame = _frame(_thinned(list(_cells(lines, sample.name))))
    table = _with_parts(Table(frame, "" if found in (None, "json") else str(found)), frame.columns)
    yield table
    yield from islice(_flattened(table), _MOST_LISTS)


def _thinned(rows: list[T]) -> list[T]:
    """Picks rows from all over the sample, because a file may be sorted by its key."""
    indexes = random.Random(0).sample(range(len(rows)), min(len(rows), _MOST_ROWS))
    return [rows[index] for index in sorted(indexes)]


def _common_format(texts: Iterable[str]) -> str | None:
    formats = Counter(map(format_of, islice(filter(str.strip, texts), _VALUES_SNIFFED)))
    return formats.most_common(1)[0][0] if formats else None


def _cells(lines: list[str], name: str) -> Iterator[Row]:
    """Reads a table or bare values. The header may follow `#` comments, or be in one."""
    plain = [line for line in lines if not line.startswith("#")]
    comments = list(takewhile(lambda line: line.startswith("#"), lines)) or [""]
    comment = next((line for line in comments if line.lower().startswith("#fields")), comments[-1])
    # `Head` recognises a header by the fields that a spec needs. Try a dummy spec that needs none,
    # and then, in case the header is in a comment, one that needs that comment's last word.
    probes = (
        (plain, Spec(success=_ANY, defaults=(Default(_ANY, None),))),
        (lines, Spec(success=Field(re.split(r"[\s,;|]", comment.strip())[-1].strip('"')))),
    )
    for kept, probe in probes[: 1 + bool(comment)]:
        head = Head(kept[:HEAD_LINES], name, EventReader(probe))
        layout = head.layout(is_whole=True, is_live=False) or Layout()
        if len(layout.header) > 1 and numbers(pl.Series(layout.header)).count() == 0:
            return _rows(kept, layout)
    return _only_column([line.strip(' "') for line in plain if line.strip()])


def _only_column(lines: list[str]) -> Iterator[Row]:
    """Reads one value a line, as the field `value`. A header like `error` or `status` is kept."""
    words = pl.Series(lines, dtype=pl.String)
    header = lines[0] if lines and len(words_in(lines[0])) <= _HEADER_WORDS else ""
    if mentions(header, f"{BAD} {EXIT_CODES} {VERDICTS} code") and header not in lines[1:]:
        return ({header: word} for word in lines[1:])
    bare = words.filter(outcomes(words).is_not_null())
    return ({VALUE.name: word} for word in bare if 2 * len(bare) > len(words))


def _rows(lines: list[str], layout: Layout) -> Iterator[Row]:
    header = [" ".join(cell.split()) for cell in layout.header]
    named = [(index, cell) for index, cell in enumerate(header) if header.count(cell) == 1]
    rows = csv.reader(lines[layout.start :], delimiter=layout.separator, skipinitialspace=True)
    with suppress(csv.Error):
        for cells in (cells for cells in rows if len(cells) == len(header)):
            yield {cell: cells[index].strip() or None for index, cell in named}


def _parts(texts: pl.Series, format: str, *, is_aligned: bool = True) -> pl.DataFrame:
    """Parses texts into columns. With `is_aligned`, a text that doesn't fit keeps its row."""
    if matcher := patterns.MATCHERS.get(format):
        texts = texts.fill_null("").str.strip_chars_end("\r\n")
        fits, _, names = matcher(texts, ())
        columns = matcher(texts, sorted(filter(is_nameable, names))[:_MOST_FIELDS]).columns
        frame = pl.DataFrame({name: column.set(~fits, None) for name, column in columns.items()})
        return frame if is_aligned or frame.is_empty() else frame.filter(fits)
    if format == "otlp":
        texts = pl.Series(islice(_otlp_events(texts), _MOST_ROWS), dtype=pl.String)
    rows = (dict(_members(_object(text or ""))) for text in texts)
    return _frame([row for row in rows if row or is_aligned])


def _otlp_events(texts: Iterable[str]) -> Iterator[str]:
    for text in texts:
        with suppress(Undecodable):
            yield from map(bytes.decode, otlp.events(text.encode(), None))


def _object(text: str) -> dict[str, Any]:
    try:
        value = orjson.loads(mend(text.encode()))
    except orjson.JSONDecodeError:
        return {}
    return value if isinstance(value, dict) else {VALUE.name: value}


def _members(holder: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, str | None]]:
    for member, value in holder.items():
        name = prefix + member
        if isinstance(value, dict) and name.count(".") < _DEEPEST:
            yield from _members(value, f"{name}.")
        elif name == KEY.name or not name.startswith("$"):
            is_text = value is None or isinstance(value, str)
            yield name, (value or None) if is_text else orjson.dumps(value).decode()


def _frame(rows: list[Any]) -> pl.DataFrame:
    seen = Counter(chain.from_iterable(rows))
    names = Counter({name: count for name, count in seen.items() if is_nameable(name)})
    common = {name for name, _ in names.most_common(_MOST_FIELDS)}
    columns = {name: [row.get(name) for row in rows] for name in names if name in common}
    frame = pl.DataFrame(columns, dict.fromkeys(columns, pl.String))
    return pl.DataFrame([column.str.normalize("NFC") for column in frame])


def _with_parts(table: Table, names: Iterable[str]) -> Table:
    """Replaces each column of JSON, logfmt or access-log text with the fields parsed from it."""
    for name in names:
        texts = table.frame[name]
        found = _common_format(texts.drop_nulls().head(_VALUES_SNIFFED))
        if found in ("json", "logfmt", "combined") and name.count(".") < _DEEPEST:
            parts = [part.alias(f"{name}.{part.name}") for part in _parts(texts, str(found))]
            frame = table.frame.with_columns(parts)
            frame.drop_in_place(name)
            table = table._replace(frame=frame, parses={**table.parses, name: str(found)})
            table = _with_parts(table, [part.name for part in parts])
    return table


def _flattened(table: Table, prefix: str = "", names: Iterable[str] = ()) -> Iterator[Table]:
    """Yields a table for each list. As with `each`, an element's fields override outer ones."""
    for name in names or table.frame.columns:
        lists = table.frame[name]
        if lists.str.starts_with("[").sum() <= lists.count() / 2:
            continue
        found = list(islice(_elements(lists), _MOST_ROWS))
        inner = _frame([row for _, row in found])
        if inner.is_empty():
            continue
        outer = table.frame[[row for row, _ in found]]
        kept = [column for column in outer if column.name != name and column.name not in inner]
        flat = table._replace(
            frame=pl.DataFrame([*kept, *inner]),
            each=prefix + name,
            inherited=frozenset(column.name for column in kept),
        )
        yield _with_parts(flat, inner.columns)
        yield from _flattened(flat, f"{flat.each}.", inner.columns)


def _elements(lists: pl.Series) -> Iterator[tuple[int, Row]]:
    for row, text in enumerate(lists):
        with suppress(Undecodable):
            for element in documents.elements((text or "[]").encode()):
                yield row, dict(_members(_object(element.decode())))
