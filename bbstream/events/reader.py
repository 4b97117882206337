"""From decoded records to events: the one place that applies where, success, keys and time."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cache
from typing import Any

import numpy as np
import polars as pl

from bbstream.errors import UsageError
from bbstream.events import checks
from bbstream.events.checks import Check
from bbstream.events.conditions import matches
from bbstream.events.fields import NO_TIME, TIME, VALUE, Fields, time_field
from bbstream.events.jsonlines import JsonDecoder
from bbstream.events.model import Events, Origin, key_columns
from bbstream.events.objects import to_json
from bbstream.events.records import Lines, Records
from bbstream.events.tables import raw_rows, select_fields, table_records
from bbstream.events.times import TimeParser
from bbstream.events.values import as_text, outcome
from bbstream.spec.conditions import Field, Subject
from bbstream.spec.model import Spec

Origins = Callable[[Sequence[int]], list[Origin]]

_OBJECTS = "input"  # the source's name for events that come from Python
_REJECTED = pl.Schema({"row": pl.Int64, "reason": pl.String})


class EventReader:
    """One per run. Several threads may read with it at once."""

    def __init__(self, spec: Spec) -> None:
        self.fields = Fields(spec)
        self.json = JsonDecoder(self.fields)
        self._spec = spec
        self._times = TimeParser(spec.time.format if spec.time else None) if spec.is_timed else None
        self._derived = self._derived_columns()
        self._where_checks = (
            list(checks.where_checks(spec.where, self._column)) if spec.where else []
        )
        self._checks = list(self._event_checks())
        self._had_events = False

    def read(self, records: Records, origins: Origins) -> Events:
        self._note(records)
        frame = self._as_text(records.frame).with_columns(**self._derived)
        rejected = dict(records.rejected)
        filtered = frame.clear()
        if self._spec.where:
            frame = self._passing(frame, self._where_checks, rejected)
            is_wanted = frame["wanted"].fill_null(False)
            frame, filtered = frame.filter(is_wanted), frame.filter(~is_wanted)
        frame = self._passing(frame, self._checks, rejected)
        time = ["time"] if self._times else []
        return Events(
            accepted=frame[["row", *key_columns(self._spec), "successes", "failures", *time]],
            filtered=filtered[["row", *time]],
            rejected=_rejected_frame(rejected),
            origins=origins,
        )

    def read_objects(self, data: Any) -> Events:
        """Read dicts or bare outcomes, a NumPy array, or a Polars, pandas or Arrow table."""
        if isinstance(data, str | bytes):
            raise TypeError("expected events, not text: pass a list of dicts or of outcomes")
        table = _as_table(data)
        if table is not None:
            return self._read_table(table)
        if isinstance(data, Mapping):
            return self._read_items([data])
        return self._read_items(data.to_dict("records") if hasattr(data, "columns") else data)

    def check_fields(self) -> None:
        """Fail if there were events, yet none had some field that the spec names."""
        if self._had_events:
            self.fields.check_all_seen()

    def _read_table(self, table: pl.LazyFrame) -> Events:
        selected = select_fields(table, self.fields, "the table").collect()

        def origins(rows: Sequence[int]) -> list[Origin]:
            raws = zip(rows, raw_rows(selected, self.fields, rows), strict=True)
            return [Origin(_OBJECTS, f"row {row + 1}", raw) for row, raw in raws]

        return self.read(table_records(selected), origins)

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
            Records(records.frame, records.rejected | rejected),
            lambda rows: [Origin(_OBJECTS, f"row {row + 1}", encoded[row]) for row in rows],
        )

    def _note(self, records: Records) -> None:
        if records.frame.height:
            self._had_events = True
            if self._times and time_field(self._spec) == TIME and TIME in self.fields.unseen:
                raise UsageError(NO_TIME)

    def _as_text(self, frame: pl.DataFrame) -> pl.DataFrame:
        columns = {name: as_text(frame[name]) for name in self.fields.columns.values()}
        if self._times:
            columns["time"] = self._times.parse(frame[self.fields.columns[time_field(self._spec)]])
        return pl.DataFrame({"row": frame["row"], **columns})

    def _column(self, subject: Subject) -> pl.Expr:
        assert isinstance(subject, Field)
        return pl.col(self.fields.columns[subject])

    def _derived_columns(self) -> dict[str, pl.Expr]:
        spec = self._spec
        columns = dict(zip(key_columns(spec), map(self._column, spec.key_fields), strict=True))
        if spec.where:
            columns["wanted"] = matches(spec.where, self._column)
        if spec.counts:
            successes = checks.count(self._column(spec.counts.successes))
            trials = checks.count(self._column(spec.counts.trials))
            return columns | {"successes": successes, "failures": trials - successes}
        success = spec.success or VALUE
        if isinstance(success, Field):
            successes = outcome(self._column(success)).cast(pl.Int64)
        else:
            successes = matches(success, self._column).cast(pl.Int64)
        return columns | {"successes": successes, "failures": 1 - successes}

    def _event_checks(self) -> Iterator[Check]:
        spec = self._spec
        success = spec.success or VALUE
        if spec.counts:
            yield from checks.counts_checks(spec.counts)
        elif isinstance(success, Field):
            yield checks.outcome_check(success)
        else:
            yield checks.success_check(success)
        if spec.compare:
            yield checks.arm_check(spec.compare, self._column)
        if self._times:
            yield Check(pl.col("time").is_not_null(), [time_field(spec)], self._times.explain)

    def _passing(
        self, frame: pl.DataFrame, required: list[Check], rejected: dict[int, str]
    ) -> pl.DataFrame:
        """The rows that pass every check. The others go to `rejected`, with their first failure."""
        for check in required:
            passes = frame.select(check.passes).to_series()
            if not passes.all():
                names = ["row", *(self.fields.columns[field] for field in check.fields)]
                failed = frame.filter(~passes)
                explain = cache(check.explain)
                rows = zip(*(failed[name].to_list() for name in names), strict=True)
                rejected.update((row, explain(*texts)) for row, *texts in rows)
                frame = frame.filter(passes)
        return frame


def _rejected_frame(reasons: dict[int, str]) -> pl.DataFrame:
    rows = sorted(reasons)
    return pl.DataFrame({"row": rows, "reason": [reasons[row] for row in rows]}, _REJECTED)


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
