"""From decoded records to events: the one place that applies where, success, keys and time."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import polars as pl

from bbstream.errors import BbstreamError, UsageError
from bbstream.events.checks import (
    CheckedRecords,
    EventCondition,
    check_arms,
    read_counts,
    read_outcomes,
)
from bbstream.events.counters import CounterWatch
from bbstream.events.doubts import Doubts
from bbstream.events.fields import NO_TIME, TIME, VALUE, Fields, time_field
from bbstream.events.frames import as_table
from bbstream.events.jsonlines import JsonDecoder
from bbstream.events.model import Events, Origin, key_columns
from bbstream.events.objects import to_json
from bbstream.events.records import Lines, Mask, Records
from bbstream.events.tables import raw_rows, select_fields
from bbstream.events.times import TimeParser
from bbstream.events.values import as_text
from bbstream.events.warnings import Warnings
from bbstream.spec.conditions import Field
from bbstream.spec.model import Spec

Origins = Callable[[Sequence[int]], list[Origin]]

_OBJECTS = "input"  # the source's name for events that come from Python
_NONE_REJECTED = pl.DataFrame(
    schema={"row": pl.Int64, "reason": pl.String, "is_harmless": pl.Boolean}
)


class EventReader:
    """One per run. Several threads may read with it at once."""

    def __init__(self, spec: Spec) -> None:
        self.fields = Fields(spec)
        self.warnings = Warnings()
        self.doubts = Doubts.about(spec)
        self.json = JsonDecoder(self.fields, self.warnings)
        self.spec = spec
        time_format = spec.time.format if spec.time else None
        self._times = TimeParser(time_format, self.warnings)
        self.counters = CounterWatch(key_columns(spec))
        self._keys = list(zip(key_columns(spec), spec.key_fields, strict=True))
        self._where = EventCondition(spec.where) if spec.where else None
        success = spec.success or VALUE
        self._successes = (
            partial(read_outcomes, success)
            if isinstance(success, Field)
            else EventCondition(success).successes
        )
        self._had_events = False

    def read(self, records: Records, origins: Origins, source: str = "") -> Events:
        """`source` is a file's name, whose folders may give some of the fields."""
        records = self._with_path(records, source)
        self._note(records.frame)
        batch = self._checked(records)
        is_filtered = self._filter(batch)
        keys = {name: batch.text[field] for name, field in self._keys}
        counts = self._counts(batch)
        if self.spec.compare:
            check_arms(self.spec.compare, batch)
        time = self._time(batch)
        accepted = _rows(batch.is_pending, row=batch.rows, **keys, **counts, **time)
        if self.spec.counts:
            self.counters.see(accepted)
        filtered = _rows(is_filtered, row=batch.rows, **time)
        return Events(accepted, filtered, _rejected_frame(records, batch, keys), origins)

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
        """Read the columns that `select_fields` chose. `first` rows of the source came before."""

        def origins(rows: Sequence[int]) -> list[Origin]:
            raws = zip(rows, raw_rows(table, self.fields, rows), strict=True)
            return [Origin(source, "row ", first + row + 1, raw) for row, raw in raws]

        numbered = table.with_columns(row=pl.int_range(pl.len(), dtype=pl.Int64))
        return self.read(Records(numbered), origins, source)

    def check_fields(self) -> None:
        """Fail if there were events, yet none had some field that the spec names."""
        for complaint in self.missing_fields():
            raise BbstreamError(complaint)

    def missing_fields(self) -> list[str]:
        return self.fields.complaints() if self._had_events else []

    def suspicions(self) -> list[str]:
        """What looks wrong so far, though every event could be read."""
        return [*self.doubts.messages(), *self.counters.messages()]

    def _read_items(self, items: Iterable[object]) -> Events:
        encoded, rejected = [], {}
        for row, item in enumerate(items):
            try:
                encoded.append(to_json(item))
            except TypeError as error:
                encoded.append(b"")
                rejected[row] = f"not JSON data: {error}"
        records = self.json.decode(Lines.join(encoded))
        return self.read(
            replace(records, rejected=records.rejected | rejected),
            lambda rows: [Origin(_OBJECTS, "row ", row + 1, encoded[row]) for row in rows],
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
        columns = {field: records.frame[name] for field, name in self.fields.columns.items()}
        text = {field: as_text(column) for field, column in columns.items()}
        if not records.is_ascii:
            text = {field: column.str.normalize("NFC") for field, column in text.items()}
        self.doubts.see(text)
        batch = CheckedRecords(records, text)
        for field, column in columns.items():
            if field in self.fields.compared and column.dtype.is_nested():
                batch.nested[field] = column.is_not_null()
            elif rows := records.nested.get(column.name):
                batch.nested[field] = batch.rows.is_in(rows)
        if (field := time_field(self.spec)) in columns and (self.spec.time or self.spec.is_timed):
            batch.times[field] = self._times.parse(columns[field])
        return batch

    def _note(self, frame: pl.DataFrame) -> None:
        if frame.height:
            self._had_events = True
            if self.spec.is_timed and time_field(self.spec) == TIME and TIME in self.fields.unseen:
                raise UsageError(NO_TIME)

    def _filter(self, batch: CheckedRecords) -> Mask:
        if self._where is None:
            return ~batch.is_pending
        is_filtered: Mask = ~self._where.wanted(batch).to_numpy() & batch.is_pending
        batch.is_pending &= ~is_filtered
        return is_filtered

    def _counts(self, batch: CheckedRecords) -> dict[str, pl.Series]:
        if self.spec.counts:
            successes, trials = read_counts(self.spec.counts, batch)
            return {"successes": successes, "failures": trials - successes}
        is_success = self._successes(batch)
        if self.doubts.status:
            self.doubts.see_successes(batch.text, is_success & pl.Series(batch.is_pending))
        return {"successes": is_success.cast(pl.Int64), "failures": (~is_success).cast(pl.Int64)}

    def _time(self, batch: CheckedRecords) -> dict[str, pl.Series]:
        if not self.spec.is_timed:
            return {}
        field = time_field(self.spec)
        return {"time": batch.require(batch.times[field], self._times.explain, field)}


def _rows(keep: Mask, **columns: pl.Series) -> pl.DataFrame:
    frame = pl.DataFrame([column.alias(name) for name, column in columns.items()])
    if keep.all():
        return frame
    return frame.filter(pl.Series(keep)) if keep.any() else frame.clear()


def _rejected_frame(
    records: Records, batch: CheckedRecords, keys: dict[str, pl.Series]
) -> pl.DataFrame:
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
    if not (keys and batch.rejected):
        return frame
    keyed = _rows(~batch.is_pending, row=batch.rows, **keys)
    return frame.join(keyed, on="row", how="left", maintain_order="left")
