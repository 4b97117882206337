"""One parser for each format of `parse`, and one for the lists of `each`."""

import binascii
from base64 import b64decode
from collections.abc import Callable, Iterable
from functools import partial
from itertools import islice
from typing import NamedTuple

import numpy as np
import polars as pl

from bbstream.events.binary import require_protobuf
from bbstream.events.fields import VALUE, Fields
from bbstream.events.json import documents, otlp
from bbstream.events.json.documents import MAX_EVENTS, TOO_MANY, Undecodable
from bbstream.events.json.lines import JsonDecoder, Lookups, values_as_text
from bbstream.events.json.otlp_sampling import SamplingWatch
from bbstream.events.json.workers import Workers
from bbstream.events.logs import patterns
from bbstream.events.records import MAX_RECORD_BYTES, Lines, overlaid
from bbstream.events.values import as_text, quoted
from bbstream.events.warnings import Warnings
from bbstream.spec.conditions import Field
from bbstream.spec.model import Parse, Spec

# A parser is given values that are not null, and returns a row for each event in them, in order.
# A row has the index of its value as `parent`, any `reason` to reject it, and its fields. If a
# value can hold several events, each row also has its own text as `raw`.
Parser = Callable[[pl.Series], pl.DataFrame]

_MOST_BYTES = 16 * MAX_RECORD_BYTES  # the most bytes that one record's events may take together


class Parsers(NamedTuple):
    spec: Spec
    fields: Fields
    warnings: Warnings
    workers: Workers

    def of(self, parse: Parse) -> Parser:
        prefix = f"{parse.field.name}." if parse.field else ""
        lookups = self.fields.lookups(prefix)
        json = JsonDecoder(lookups, self.fields, self.warnings, self.workers, prefix)
        matched = partial(TextParser, self.fields, lookups, prefix)
        match parse.format:
            case "json":
                return partial(_json, json, parse.field in self.fields.lists)
            case "otlp":
                return partial(_converted, json, self._otlp(lookups))
            case "protobuf":
                return partial(_protobuf, json, self._message_decoder(*parse.arguments))
            case "regex":
                return matched(patterns.regex(*parse.arguments), "fit the pattern")
            case "combined":
                time = self.spec.time
                keeps = bool(time and time.format and time.field.name == f"{prefix}time")
                matcher = partial(patterns.combined, keeps_time=keeps)
                return matched(matcher, "fit the combined log format")
            case "cri":
                return matched(patterns.cri, "hold a whole CRI line")
            case "logfmt":
                return matched(patterns.logfmt, "hold logfmt's name=value pairs, each name once")
        raise AssertionError(f"the format {parse.format} has no parser")

    def of_elements(self, path: Field) -> Parser:
        """The parser for `each`. Under `each items`, an element's `x` is named `x` or `items.x`."""
        prefix, fields = f"{path.name}.", self.fields
        inside = fields.lookups(prefix)
        outer = [name for f, name in fields.columns.items() if f.is_metadata or f in fields.lists]
        lookups = {
            column: inside.get(column, names)
            for column, names in fields.lookups("").items()
            if column in inside or column not in outer
        }
        json = JsonDecoder(lookups, fields, self.warnings, self.workers)
        bare = [fields.columns[each] for each in (VALUE, path) if each in fields.used]
        return partial(_elements, json, bare)

    def _otlp(self, lookups: Lookups) -> Callable[[bytes], Iterable[bytes]]:
        names = (name for names in lookups.values() for name in names)
        starts = frozenset(name[:end] for name in names for end in range(len(name) + 1))
        watch = SamplingWatch(self.spec, self.warnings)
        return lambda text: otlp.events(text, None if self.fields.wants_names else starts, watch)

    def _message_decoder(self, path: str, message: str) -> Callable[[bytes], bytes]:
        require_protobuf()
        from bbstream.events.binary import protobuf

        return protobuf.from_descriptor_set(self.spec.folder / path, message)


class TextParser:
    """Parses a text format. A line that fails is rejected with "... doesn't `verb`"."""

    def __init__(
        self, fields: Fields, lookups: Lookups, prefix: str, match: patterns.Matcher, verb: str
    ) -> None:
        self._fields = fields
        self._names = {column: name for column, (name, *_) in lookups.items()}
        self._prefix = prefix
        self._match = match
        self._verb = verb

    def __call__(self, values: pl.Series, lines: Lines | None = None) -> pl.DataFrame:
        """Parses each value. `lines`, if given, holds the same values as bytes, to save a copy."""
        text, fields = as_text(values), self._fields
        if lines is None and text.str.ends_with("\n").any():  # Docker keeps each line's end
            text = text.str.strip_chars_end("\r\n")
        fits, found, names = self._match(text, self._names.values(), lines)
        columns = {column: found[name] for column, name in self._names.items() if name in found}
        if fits.any():
            fields.saw_names(self._prefix + name for name in names)
            fields.saw([field for field in fields.unseen if fields.columns[field] in columns])
        reasons = {}
        if not fits.all():
            said = (f"{quoted(each)} doesn't {self._verb}" for each in text.filter(~fits))
            reasons = dict(zip((~fits).arg_true(), said, strict=True))
        return _events(np.arange(len(text)), reasons).with_columns(**columns)


def _json(json: JsonDecoder, may_be_list: bool, values: pl.Series) -> pl.DataFrame:
    text = as_text(values).str.strip_chars()
    # Let a JSON list through if `each` reads this field, because `each` checks it later.
    strays = (~(text.str.starts_with("{") | (text.str.starts_with("[") & may_be_list))).arg_true()
    said = (f"{quoted(each)} is not a JSON object" for each in text.gather(strays))
    reasons = dict(zip(strays, said, strict=True))
    return _decoded(json, Lines.of_texts(text), np.arange(len(text)), reasons)


def _protobuf(
    json: JsonDecoder, decode: Callable[[bytes], bytes], values: pl.Series
) -> pl.DataFrame:
    def convert(value: bytes) -> Iterable[bytes]:
        try:
            return [decode(value if values.dtype == pl.Binary else b64decode(value, validate=True))]
        except binascii.Error:
            raise Undecodable("Protobuf in text must be in Base64") from None

    return _converted(json, convert, values).drop("raw")


def _elements(json: JsonDecoder, bare: list[str], values: pl.Series) -> pl.DataFrame:
    def convert(value: bytes) -> Iterable[bytes]:
        if not value.lstrip().startswith((b"[", b"{")):
            raise Undecodable(f"{quoted(value.decode())} is not a list")
        return documents.elements(value.replace(b"\n", b"\t"))

    events = _converted(json, convert, values)
    is_bare = ~events["raw"].str.starts_with("{") & events["reason"].is_null()
    if not is_bare.any():
        return events
    if not bare:
        reason = pl.format("the element {} is not an object", pl.col("raw").str.head(60))
        return events.with_columns(reason=pl.when(is_bare).then(reason).otherwise("reason"))
    lines = Lines.join(
        raw.encode() if own else b"" for raw, own in zip(events["raw"], is_bare, strict=True)
    )
    for column in bare:
        events = overlaid(events, values_as_text(lines, column))
    return events


def _converted(
    json: JsonDecoder, convert: Callable[[bytes], Iterable[bytes]], values: pl.Series
) -> pl.DataFrame:
    """Parses values by way of JSON: `convert` turns a value into a JSON line for each event."""
    lines: list[bytes] = []
    counts, reasons = [], {}
    for value in values if values.dtype == pl.Binary else as_text(values).cast(pl.Binary):
        try:
            found = _bounded(convert(value))
        except Undecodable as error:
            found, reasons[len(lines)] = [b""], str(error)
        lines += found
        counts.append(len(found))
    parents, joined = np.repeat(np.arange(len(values)), counts), Lines.join(lines)
    raw = joined.cut(joined.starts, joined.ends)
    return _decoded(json, joined, parents, reasons).with_columns(raw=raw.set(raw == "", None))


def _bounded(events: Iterable[bytes]) -> list[bytes]:
    found, room = [], _MOST_BYTES
    for event in islice(events, MAX_EVENTS + 1):
        found.append(event)
        if (room := room - len(event)) < 0:
            raise Undecodable(f"its events take more than {_MOST_BYTES // 2**20} MiB, the limit")
    if len(found) > MAX_EVENTS:
        raise Undecodable(TOO_MANY)
    return found


def _decoded(
    json: JsonDecoder, lines: Lines, parents: np.ndarray, reasons: dict[int, str]
) -> pl.DataFrame:
    records = json.members(lines)
    events, found = _events(parents, reasons | records.rejected), records.frame
    if found.height < events.height:
        rows = pl.DataFrame({"row": np.arange(events.height)})
        found = rows.join(found, on="row", how="left", maintain_order="left")
    return events.with_columns(found.get_columns()[1:])


def _events(parents: np.ndarray, reasons: dict[int, str]) -> pl.DataFrame:
    reason = pl.Series(dtype=pl.String).clear(len(parents))
    if reasons:
        reason = reason.scatter(rows := sorted(reasons), [reasons[row] for row in rows])
    return pl.DataFrame({"parent": parents, "reason": reason})
