"""Turns decoded records into events. Only here are `where`, `success`, keys and time applied."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cache, partial
from typing import Any

import polars as pl

from bbstream.errors import BbstreamError, UsageError
from bbstream.events.checks import (
    CheckedRecords,
    EventCondition,
    check_arms,
    read_count,
    read_group,
    read_unit,
)
from bbstream.events.condition_watch import ConditionWatch
from bbstream.events.counters import CounterWatch
from bbstream.events.decoding import RecordDecoder
from bbstream.events.fields import NO_TIME, RAW, TIME, VALUE, Fields, time_field
from bbstream.events.json.lines import DeferringDecoder, JsonDecoder
from bbstream.events.json.workers import Workers
from bbstream.events.logs.cri import UNFINISHED, PartialLines
from bbstream.events.model import (
    NESTED,
    Events,
    Origin,
    blame_columns,
    grouping_columns,
    key_columns,
    series_columns,
)
from bbstream.events.outcomes import (
    CountColumns,
    NamedCounts,
    OutcomesReader,
    RuleReader,
    by_outcome,
    outcome_column,
)
from bbstream.events.parsers import Parsers
from bbstream.events.records import Mask, Records, Rows, mark_of
from bbstream.events.tables import as_table, raw_rows, select_fields
from bbstream.events.times import TimeParser
from bbstream.events.transforms import Transformed, Transformer
from bbstream.events.values import as_text, composed_column, respelt
from bbstream.events.warnings import InputWarning, Warnings
from bbstream.spec.model import Counts, OutcomeRule, Spec

Origins = Callable[[Sequence[int]], list[Origin]]

_OBJECTS = "input"  # the source's name for events that come from Python
_NONE_REJECTED = pl.DataFrame(
    schema={"row": pl.Int64, "reason": pl.String, "is_harmless": pl.Boolean}
)


class EventReader:
    """Reads the input of one run. Several threads may read with it at once."""

    def __init__(self, spec: Spec, *, blames_all: bool = False) -> None:
        """`blames_all` decodes the `blame` fields of every event now, not of a sample later."""
        self.spec = spec
        self.fields = Fields(spec)
        self.warnings = Warnings()
        self.condition_watch = ConditionWatch.about(spec)
        self.counters = CounterWatch(key_columns(spec))
        self.workers = Workers()
        # `partials` holds the start of each CRI line that `read_objects` has seen only part of.
        self.partials = PartialLines()
        parts = self.fields.lookups(""), self.fields, self.warnings, self.workers
        put_off = () if blames_all else self.fields.only_blamed
        json = DeferringDecoder(*parts, put_off) if put_off else JsonDecoder(*parts)
        self.decoder = RecordDecoder(spec.line_format, self.fields, json)
        self._transformer = Transformer(Parsers(spec, self.fields, self.warnings, self.workers))
        self._times = TimeParser(spec.time.format if spec.time else None, self.warnings)
        columns = (name for at, name in enumerate(key_columns(spec)) if at != spec.outcome_index)
        self._keys = list(zip(columns, spec.event_key_fields, strict=True))
        time_format = self._times.parse if spec.time and spec.time.format else None
        self._where = EventCondition(spec.where, time_format) if spec.where else None
        self._trial = EventCondition(spec.trial, time_format) if spec.trial else None
        watch = self.condition_watch
        self._outcomes: OutcomesReader | RuleReader
        if spec.outcomes:
            self._outcomes = OutcomesReader(spec, watch, time_format)
        else:
            (rule,) = spec.rules or [OutcomeRule(VALUE)]
            self._outcomes = RuleReader(rule, spec, watch, time_format)
        self._had_events = False
        self._engine_warnings: dict[str, InputWarning] = {}

    def read(self, records: Records, origins: Origins, source: str = "") -> Events:
        """Read a batch. `source` is the file's name, whose folders may give some of the fields."""
        transformed = self._transformer.apply(self._with_path(records, source))
        self._had_events |= bool(records.frame.height) and self.spec.each in self.fields.unseen
        self._note((records := transformed.records).frame)
        batch = self._checked(records)
        is_wanted = self._where.truth(batch) if self._where else None
        is_filtered = batch.leave_out(None if is_wanted is None else ~is_wanted.fill_null(False))
        keys = {name: batch.text[field] for name, field in self._keys}
        named = None
        if isinstance(self._outcomes, RuleReader):
            counts, is_trial, is_unwanted = self._unnamed(self._outcomes, batch, is_wanted)
        else:
            named, is_trial, is_unwanted = self._named(self._outcomes, batch, is_wanted)
            counts = named.columns
            for outcome, fields in named.needs:
                self.fields.needs.note(outcome, fields, self.fields.absent.get(source, {}))
            keys[outcome_column(self.spec)] = pl.Series(dtype=pl.String).clear(len(batch.rows))
        if is_unwanted is not None:
            is_filtered |= batch.leave_out(is_unwanted)
        if self.spec.compare:
            check_arms(self.spec.compare, batch, is_trial)
        identity, time = self._identity(batch, is_trial), self._time(batch)
        for name, field in grouping_columns(self.spec).items():
            identity[name] = read_group(field, batch)
        rejected, is_accepted = _rejected_frame(records, batch, keys | time), batch.is_pending
        if named:
            rejected = self._with_own_rejects(rejected, named, batch, keys | time)
            is_accepted = is_accepted & named.is_counted
        accepted = _rows(is_accepted, row=batch.rows, **keys, **counts, **identity, **time)
        events = Events(
            accepted,
            _rows(is_filtered, row=batch.rows, **time),
            rejected,
            origins
            if transformed.sources is None
            else partial(_event_origins, origins, transformed),
            sources=transformed.sources,
            optional_times=self._optional_times(records.frame),
            slices=partial(self._slices, records) if self.spec.blame else None,
            engine_warnings=self._engine_warnings,
            has_outcomes=named is not None,
        )
        if self.spec.counts and not self.spec.is_cumulative and self.counters.is_watching:
            self.counters.see(self._rows_of_counts(events))
        return events

    def read_objects(self, data: Any) -> Events:
        """Read dicts or bare outcomes, a NumPy array, or a Polars, pandas or Arrow table."""
        if isinstance(data, str | bytes):
            raise TypeError("expected events, not text: pass a list of dicts or of outcomes")
        table = as_table(data, self.fields)
        if table is not None:
            return self.read_table(select_fields(table, self.fields, "the table").collect())
        if isinstance(data, Mapping):
            return self._read_items([data])
        return self._read_items(data)

    def read_table(self, table: pl.DataFrame, source: str = _OBJECTS, first: int = 0) -> Events:
        """Read the columns that `select_fields` chose. `first` is how many rows preceded these."""

        def origins(rows: Sequence[int]) -> list[Origin]:
            raws = zip(rows, raw_rows(table, self.fields, rows), strict=True)
            return [Origin(source, "row ", first + row + 1, raw) for row, raw in raws]

        if self.spec.line_format == "cri" and (raw := self.fields.columns[RAW]) in table:
            lines = self.partials.join(table[raw].cast(pl.Binary).fill_null(b""))
            return self.read(
                self.decoder.of_values([line or b"" for line in lines]), origins, source
            )
        numbered = table.with_columns(row=pl.int_range(pl.len(), dtype=pl.Int64))
        return self.read(Records(numbered), origins, source)

    def check_fields(self) -> None:
        """Fail if there were events, yet none had some field that the spec names."""
        if missing := self.missing_fields():
            raise BbstreamError(missing[0])

    def missing_fields(self) -> list[str]:
        return self._missing()[0]

    def input_warnings(self) -> list[InputWarning]:
        """The warnings that stand now, without those that `Warnings.add` has already logged."""
        notes = [*self.counters.messages(), *([UNFINISHED] if self.partials else [])]
        return [
            *(warning for warning in self.warnings if warning.closes_gate),
            *self.condition_watch.warnings(),
            *self.fields.warnings().values(),
            *self._missing()[1],
            *self._engine_warnings.copy().values(),
            *(InputWarning(text, closes_gate=False) for text in notes),
        ]

    def _missing(self) -> tuple[list[str], list[InputWarning]]:
        return self.fields.needs.judge(self.fields.missing()) if self._had_events else ([], [])

    def _read_items(self, items: Iterable[object]) -> Events:
        records, raws = self.decoder.of_items(items, self.partials)
        return self.read(
            records, lambda rows: [Origin(_OBJECTS, "row ", row + 1, raws[row]) for row in rows]
        )

    def _with_path(self, records: Records, source: str) -> Records:
        if not (given := self.fields.in_path(source)):
            return records
        self.fields.saw(given)
        frame, values = records.frame, {self.fields.columns[f]: v for f, v in given.items()}
        filled = {
            name: pl.coalesce(
                [*([as_text(frame[name])] if name in frame else []), pl.lit(value, pl.String)]
            )
            for name, value in values.items()
        }
        return replace(records, frame=frame.with_columns(**filled), is_ascii=False)

    def _checked(self, records: Records) -> CheckedRecords:
        frame = records.frame
        columns = {field: frame[self.fields.columns[field]] for field in self.fields.used}
        text = {field: as_text(column) for field, column in columns.items()}
        batch = CheckedRecords(records, text)
        for field, column in columns.items():
            if column.dtype.is_nested():
                batch.nested[field] = column.is_not_null()
            elif (mark := mark_of(column.name)) in frame and frame[mark].any():
                batch.nested[field] = frame[mark].fill_null(False)
                text[field] = respelt(text[field], batch.nested[field])
            if not records.is_ascii:
                text[field] = composed_column(text[field])
        self.condition_watch.see(text)
        if (field := time_field(self.spec)) in columns and (self.spec.time or self.spec.is_timed):
            batch.times[field] = self._times.parse(columns[field])
        return batch

    def _note(self, frame: pl.DataFrame) -> None:
        if frame.height:
            self._had_events = True
            if self.spec.is_timed and time_field(self.spec) == TIME and TIME in self.fields.unseen:
                raise UsageError(NO_TIME)

    def _unnamed(
        self, rule: RuleReader, batch: CheckedRecords, is_wanted: pl.Series | None
    ) -> tuple[CountColumns, pl.Series | None, pl.Series | None]:
        """For a spec with no named outcomes: the counts, a mask of trials, and a mask to drop."""
        counts = self._weighted(rule.counts(batch), batch)
        is_trial = self._trial.truth(batch).fill_null(False) if self._trial else None
        if self.spec.where and is_wanted is not None:
            self.condition_watch.see_where(self.spec.where, batch.text, is_wanted, counts, is_trial)
        is_unwanted = None if is_trial is None else ~is_trial & (counts["successes"] == 0)
        return counts, is_trial, is_unwanted

    def _named(
        self, outcomes: OutcomesReader, batch: CheckedRecords, is_wanted: pl.Series | None
    ) -> tuple[NamedCounts, pl.Series | None, pl.Series | None]:
        """For named outcomes: the counts, a mask of trials, and a mask of events that none uses."""
        is_trial = self._trial.truth(batch).fill_null(False) if self._trial else None
        named = outcomes.read(batch, is_trial)
        if self.spec.where and is_wanted is not None:
            for each in named.unfiltered:
                self.condition_watch.see_where(
                    self.spec.where, batch.text, is_wanted, each, is_trial
                )
        is_unwanted = None
        if not named.is_counted.all():
            is_rejected = batch.rows.is_in(named.rejected["row"].cast(batch.rows.dtype).implode())
            is_unwanted = ~(pl.Series(named.is_counted) | is_rejected)
        if self.spec.weight:  # don't reject an event for a bad weight if no outcome counts it
            is_spared = batch.leave_out(is_unwanted)
            named = named._replace(columns=self._weighted(named.columns, batch))
            batch.is_pending |= is_spared
        return named, is_trial, is_unwanted

    def _weighted(self, counts: CountColumns, batch: CheckedRecords) -> CountColumns:
        if not self.spec.weight:
            return counts
        weights = read_count(self.spec.weight, batch)
        return {name: column * weights for name, column in counts.items()}

    def _with_own_rejects(
        self,
        rejected: pl.DataFrame,
        named: NamedCounts,
        batch: CheckedRecords,
        kept: dict[str, pl.Series],
    ) -> pl.DataFrame:
        """Add each outcome's own rejects, except in records that were rejected as a whole."""
        if named.rejected.is_empty():
            return rejected
        column = outcome_column(self.spec)
        decoded = _rows(batch.is_pending, row=batch.rows.cast(pl.Int64), **kept).drop(column)
        own = named.rejected.rename({"outcome": column}).with_columns(is_harmless=False)
        own = own.join(decoded, on="row", maintain_order="left")
        return pl.concat([rejected, own], how="diagonal_relaxed").sort("row", maintain_order=True)

    def _rows_of_counts(self, events: Events) -> pl.DataFrame:
        """The accepted rows, but with named outcomes only the rows of those that use `counts`."""
        rows = by_outcome(self.spec, events, in_order=True).accepted
        if not self.spec.outcomes:
            return rows
        names = [e.name for e in self.spec.outcomes if isinstance(e.rules[-1].test, Counts)]
        return rows.filter(pl.col(outcome_column(self.spec)).is_in(names))

    def _identity(self, batch: CheckedRecords, is_trial: pl.Series | None) -> dict[str, pl.Series]:
        """The columns that tie an event to earlier ones: its unit, or its counter's series."""
        if self.spec.per:
            unit = read_unit(self.spec.per, batch)
            return {"unit": unit, "is_trial": unit.is_not_null() if is_trial is None else is_trial}
        series = (self.spec.counts and self.spec.counts.series) or ()
        return dict(
            zip(series_columns(self.spec), map(batch.text.__getitem__, series), strict=True)
        )

    def _time(self, batch: CheckedRecords) -> dict[str, pl.Series]:
        if not self.spec.is_timed:
            return {}
        field = time_field(self.spec)
        return {"time": batch.require(batch.times[field], self._times.explain, field)}

    def _slices(self, records: Records, rows: Rows) -> pl.DataFrame:
        """The rows' `blame` fields. Blame is only advice, so a missing field is just null."""
        frame, put_off = records.frame, records.put_off and records.put_off(rows)
        if len(rows) < frame.height:
            is_whole = frame["row"][-1] == frame.height - 1
            frame = frame[rows if is_whole else frame["row"].to_numpy().searchsorted(rows)]
        columns = {}
        for name, field in blame_columns(self.spec).items():
            own = self.fields.columns[field]
            if put_off is not None and own in put_off:
                text = composed_column(_blamed_text(put_off, own))
            else:
                text = _blamed_text(frame, own)
                text = text if records.is_ascii else composed_column(text)
            columns[name] = self.fields.with_default(field, text)
        return pl.DataFrame(columns)

    def _optional_times(self, frame: pl.DataFrame) -> Callable[[], pl.DataFrame] | None:
        name = self.fields.columns.get(time_field(self.spec), "")
        if self.spec.is_timed or not self.spec.compare or name not in frame:
            return None
        rows, column = frame["row"].cast(pl.Int64), frame[name]
        return cache(lambda: pl.DataFrame({"row": rows, "time": self._times.parse(column)}))


def _blamed_text(frame: pl.DataFrame, name: str) -> pl.Series:
    if (column := frame.get_column(name, default=None)) is None:
        return pl.Series(dtype=pl.String).clear(frame.height)
    if column.dtype.is_nested():
        return pl.Series(dtype=pl.String).clear(frame.height).set(column.is_not_null(), NESTED)
    is_nested = frame.get_column(mark_of(name), default=None)
    text = as_text(column)
    return text if is_nested is None else text.set(is_nested.fill_null(False), NESTED)


def _event_origins(origins: Origins, transformed: Transformed, rows: Sequence[int]) -> list[Origin]:
    """Find the origins of events that `each` made.

    A reject shows the event's own text, as its record may hold thousands of events.
    """
    assert transformed.sources is not None and transformed.raw is not None
    sources = transformed.sources[list(rows)].tolist()
    records = dict(zip(distinct := sorted(set(sources)), origins(distinct), strict=True))
    return [
        records[source]._replace(raw=raw.encode()) if raw else records[source]
        for source, raw in zip(sources, transformed.raw.gather(list(rows)), strict=True)
    ]


def _rows(keep: Mask, **columns: pl.Series) -> pl.DataFrame:
    frame = pl.DataFrame([column.alias(name) for name, column in columns.items()])
    if keep.all():
        return frame
    return frame.filter(pl.Series(keep)) if keep.any() else frame.clear()


def _rejected_frame(
    records: Records, batch: CheckedRecords, kept: dict[str, pl.Series]
) -> pl.DataFrame:
    """A frame of the rejected rows. Those that were decoded also get their values from `kept`."""
    if not (reasons := records.rejected | batch.rejected):
        return _NONE_REJECTED
    rows = sorted(reasons)
    frame = pl.DataFrame(
        {
            "row": rows,
            "reason": [reasons[row] for row in rows],
            "is_harmless": [row in batch.harmless for row in rows],
        }
    )
    if not (kept and batch.rejected):
        return frame
    decoded = _rows(~batch.is_pending, row=batch.rows, **kept)
    return frame.join(decoded, on="row", how="left", maintain_order="left")
