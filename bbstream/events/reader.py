"""From decoded records to events: the one place that applies where, success, keys and time."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import polars as pl

from bbstream.errors import UsageError
from bbstream.events.checks import (
    CheckedRecords,
    EventCondition,
    check_arms,
    read_counts,
    read_outcomes,
)
from bbstream.events.fields import NO_TIME, TIME, VALUE, Fields, time_field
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
_NONE_REJECTED = pl.DataFrame(schema={"row": pl.Int64, "reason": pl.String})


class EventReader:
    """One per run. Several threads may read with it at once."""

    def __init__(self, spec: Spec) -> None:
        self.fields = Fields(spec)
        self.warnings = Warnings()
        self.json = JsonDecoder(self.fields)
        self._spec = spec
        time_format = spec.time.format if spec.time else None
        self._times = TimeParser(time_format, self.warnings) if spec.is_timed else None
        self._keys = list(zip(key_columns(spec), spec.key_fields, strict=True))
        self._where = EventCondition(spec.where) if spec.where else None
        success = spec.success or VALUE
        self._successes = (
            partial(read_outcomes, success)
            if isinstance(success, Field)
            else EventCondition(success).successes
        )
        self._had_events = False

    def read(self, records: Records, origins: Origins) -> Events:
        frame = records.frame
        self._note(frame)
        text = {field: as_text(frame[name]) for field, name in self.fields.columns.items()}
        if not records.is_ascii:
            text = {field: column.str.normalize("NFC") for field, column in text.items()}
        batch = CheckedRecords(frame["row"], text)
        is_filtered = self._filter(batch)
        keys = {name: text[field] for name, field in self._keys}
        counts = self._counts(batch)
        if self._spec.compare:
            check_arms(self._spec.compare, batch)
        time = self._time(frame, batch)
        return Events(
            accepted=_rows(batch.is_pending, row=batch.rows, **keys, **counts, **time),
            filtered=_rows(is_filtered, row=batch.rows, **time),
            rejected=_rejected_frame(records.rejected | batch.rejected),
            origins=origins,
        )

    def read_objects(self, data: Any) -> Events:
        """Read dicts or bare outcomes, a NumPy array, or a Polars, pandas or Arrow table."""
        if isinstance(data, str | bytes):
            raise TypeError("expected events, not text: pass a list of dicts or of outcomes")
        table = _as_table(data)
        if table is not None:
            return self.read_table(select_fields(table, self.fields, "the table").collect())
        if isinstance(data, Mapping):
            return self._read_items([data])
        return self._read_items(data.to_dict("records") if hasattr(data, "columns") else data)

    def read_table(self, table: pl.DataFrame, source: str = _OBJECTS, first: int = 0) -> Events:
        """Read the columns that `select_fields` chose. `first` rows of the source came before."""

        def origins(rows: Sequence[int]) -> list[Origin]:
            raws = zip(rows, raw_rows(table, self.fields, rows), strict=True)
            return [Origin(source, "row ", first + row + 1, raw) for row, raw in raws]

        numbered = table.with_columns(row=pl.int_range(pl.len(), dtype=pl.Int64))
        return self.read(Records(numbered), origins)

    def check_fields(self) -> None:
        """Fail if there were events, yet none had some field that the spec names."""
        if self._had_events:
            self.fields.check_all_seen()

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

    def _note(self, frame: pl.DataFrame) -> None:
        if frame.height:
            self._had_events = True
            if self._times and time_field(self._spec) == TIME and TIME in self.fields.unseen:
                raise UsageError(NO_TIME)

    def _filter(self, batch: CheckedRecords) -> Mask:
        if self._where is None:
            return ~batch.is_pending
        is_filtered: Mask = ~self._where.wanted(batch).to_numpy() & batch.is_pending
        batch.is_pending &= ~is_filtered
        return is_filtered

    def _counts(self, batch: CheckedRecords) -> dict[str, pl.Series]:
        if self._spec.counts:
            successes, trials = read_counts(self._spec.counts, batch)
            return {"successes": successes, "failures": trials - successes}
        is_success = self._successes(batch)
        return {"successes": is_success.cast(pl.Int64), "failures": (~is_success).cast(pl.Int64)}

    def _time(self, frame: pl.DataFrame, batch: CheckedRecords) -> dict[str, pl.Series]:
        if self._times is None:
            return {}
        field = time_field(self._spec)
        times = self._times.parse(frame[self.fields.columns[field]])
        return {"time": batch.require(times, self._times.explain, field)}


def _rows(keep: Mask, **columns: pl.Series) -> pl.DataFrame:
    frame = pl.DataFrame([column.alias(name) for name, column in columns.items()])
    if keep.all():
        return frame
    return frame.filter(pl.Series(keep)) if keep.any() else frame.clear()


def _rejected_frame(reasons: dict[int, str]) -> pl.DataFrame:
    if not reasons:
        return _NONE_REJECTED
    rows = sorted(reasons)
    return pl.DataFrame({"row": rows, "reason": [reasons[row] for row in rows]})


def _as_table(data: Any) -> pl.LazyFrame | None:
    """None for what must be read item by item, as must columns of mixed Python objects."""
    if isinstance(data, np.ndarray):
        is_table = data.dtype != object and (data.ndim == 1 or data.shape[1:] == (1,))
        return (
            pl.LazyFrame(data if data.dtype.names else {"value": data.ravel()})
            if is_table
            else None
        )
    if isinstance(data, pl.DataFrame | pl.LazyFrame):
        return data.lazy()
    if type(data).__module__.partition(".")[0] == "pandas":
        try:
            data = pl.from_pandas(data)
        except (ImportError, TypeError, ValueError, OverflowError):
            return None
    elif hasattr(data, "__arrow_c_stream__") or hasattr(data, "__arrow_c_array__"):
        data = pl.Series(data)
    else:
        return None
    if isinstance(data, pl.Series):
        data = data.struct.unnest() if data.dtype == pl.Struct else data.to_frame("value")
    return pl.DataFrame(data).lazy()
