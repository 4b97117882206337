"""Applies `parse`, `each` and `default`, which change records before `where` sees them."""

from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
import polars as pl

from bbstream.events.fields import RAW
from bbstream.events.json.documents import MAX_EVENTS, TOO_MANY
from bbstream.events.parsers import Parser, Parsers, TextParser
from bbstream.events.records import Records, Rows, mark_of, overlaid
from bbstream.events.values import as_text
from bbstream.spec.conditions import Field


class Transformed(NamedTuple):
    """Records after `parse` and `each`. If a record holds several events, each gets its own row."""

    records: Records
    sources: Rows | None = None  # for each row, the number of the record that it came from
    raw: pl.Series | None = None  # for each row, its own text, if it is only a part of its record


class Transformer:
    def __init__(self, parsers: Parsers) -> None:
        spec, self._fields = parsers.spec, parsers.fields
        parses = (each for each in spec.parses if each.field or each.format != "json")
        self._parsers = [(each.field or RAW, parsers.of(each)) for each in parses]
        self._lists = [(path, parsers.of_elements(path)) for path in self._fields.lists]

    def apply(self, records: Records) -> Transformed:
        transformed = (
            self._transformed(records) if self._parsers or self._lists else Transformed(records)
        )
        frame, fields = transformed.records.frame, self._fields
        fields.saw_columns(frame)
        filled = {}
        for field in fields.used:
            name = fields.columns[field]
            if name not in frame:
                filled[name] = (
                    pl.Series(dtype=pl.String)
                    .clear(frame.height)
                    .fill_null(pl.lit(fields.defaults.get(field), pl.String))
                )
            elif field in fields.defaults:
                filled[name] = fields.with_default(field, as_text(frame[name]))
        if not filled:
            return transformed
        records = replace(transformed.records, frame=frame.with_columns(**filled), is_ascii=False)
        return transformed._replace(records=records)

    def _transformed(self, records: Records) -> Transformed:
        """Applies `parse` and `each`. Rejects are taken out only at the end, to keep row order."""
        frame = records.frame.with_columns(reason=pl.lit(None, pl.String))
        if records.rejected:
            rejected = {"row": list(records.rejected), "reason": list(records.rejected.values())}
            frame = pl.concat([frame, pl.DataFrame(rejected)], how="diagonal").sort("row")
        for field, parser in self._parsers:
            if field == RAW and isinstance(parser, TextParser):
                parser = partial(parser, lines=records.lines)
            frame = self._through(frame, field, parser)
        for path, parser in self._lists:
            frame = self._flattened(frame, path, parser)
        harmless, sources, raw = records.harmless, None, None
        if "raw" in frame:
            frame = _within_limit(frame)
            sources, raw = frame["row"].to_numpy(), frame["raw"]
            harmless = frozenset(np.searchsorted(sources, list(harmless)).tolist())
            frame = frame.with_columns(row=pl.int_range(pl.len(), dtype=pl.Int64))
        reasons = {}
        if frame["reason"].count():
            is_read = frame["reason"].is_null()
            reasons = dict(frame.select("row", "reason").filter(~is_read).iter_rows())
            frame = frame.filter(is_read)
        records = replace(
            records, frame=frame, rejected=reasons, is_ascii=False, harmless=harmless, lines=None
        )
        return Transformed(records, sources, raw)

    def _flattened(self, frame: pl.DataFrame, path: Field, parser: Parser) -> pl.DataFrame:
        def with_parts(values: pl.Series) -> pl.DataFrame:
            # Run each `parse FIELD` on the list's elements too, since the field may be inside them.
            frame = parser(values)
            for field, inner in self._parsers:
                frame = frame if field == RAW else self._through(frame, field, inner)
            return frame

        if path == self._fields.lists[-1]:
            name = self._fields.columns[path]
            is_absent = pl.col(name).is_null() if name in frame else pl.lit(True)
            reason = pl.when(is_absent).then(pl.lit(f"there is no list {path.name}"))
            frame = frame.with_columns(pl.col("reason").fill_null(reason))
        return self._through(frame, path, with_parts)

    def _through(self, frame: pl.DataFrame, field: Field, parser: Parser) -> pl.DataFrame:
        """Runs the parser on one field and adds what it finds. A row without the field is kept."""
        if (name := self._fields.columns[field]) not in frame:
            return frame
        if field in self._fields.unseen:
            own = pl.selectors.by_name(name, mark_of(name), require_all=False)
            self._fields.saw_columns(frame.select(own))
        has_it = frame[name].is_not_null() & frame["reason"].is_null()
        if not has_it.any():
            return frame
        found = parser(frame[name] if has_it.all() else frame[name].filter(has_it))
        if field != RAW:
            found = found.with_columns(reason=f"{field.name}: " + pl.col("reason"))
        if has_it.all() and "raw" not in found:
            return overlaid(frame, found.drop("parent"))
        places = has_it.arg_true().gather(found["parent"])
        changed = overlaid(frame[places], found.drop("parent"))
        if has_it.all():
            return changed
        parts = changed.with_columns(place=places), frame.with_row_index("place").filter(~has_it)
        whole = pl.concat(parts, how="diagonal_relaxed")
        return whole.sort("place", maintain_order=True).drop("place")


def _within_limit(frame: pl.DataFrame) -> pl.DataFrame:
    """Rejects each record whose nested lists give over `MAX_EVENTS` events in all."""
    if frame.height <= MAX_EVENTS:
        return frame
    is_over = pl.len().over("row") > MAX_EVENTS
    frame = frame.with_columns(
        reason=pl.when(is_over).then(pl.lit(TOO_MANY)).otherwise("reason"),
        raw=pl.when(~is_over).then("raw"),
    )
    return frame.filter(~is_over | pl.col("row").is_first_distinct())
