"""`Events`, the result of reading a batch.

Each record is accepted, filtered or rejected, unless it is a Kafka tombstone. With named outcomes
it may be accepted for one and rejected for another, so count records by `Events.fates`.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import repeat
from typing import NamedTuple, cast

import numpy as np
import polars as pl
from numpy.typing import NDArray

from bbstream.events.warnings import InputWarning
from bbstream.spec.conditions import Field
from bbstream.spec.model import Spec

# Stands for a missing time. It is later than any real time, so `min` ignores it.
NO_STAMP = 2**62
NESTED = "\0nested"  # stands for any list or object in a blame column
NONE_ACCEPTED = "No event was accepted, and some were rejected"


class Origin(NamedTuple):
    """Where a record came from, and its bytes."""

    source: str  # a file's name, or a topic
    # What precedes `number`: "line ", "row ", or topic and partition, as in "payments/3/".
    unit: str
    number: int
    raw: bytes

    @property
    def position(self) -> str:
        return f"{self.unit}{self.number}"


class RejectedRecord(NamedTuple):
    origin: Origin
    reason: str


class Fates(NamedTuple):
    """How many of a batch's events were accepted, filtered or rejected. Each is in exactly one."""

    accepted: int  # counted, by at least one outcome
    filtered: int
    rejected: int  # rejected, and counted by no outcome
    partly_rejected: int  # of the accepted ones, those that some named outcome rejected


@dataclass(frozen=True)
class Events:
    """One batch. In each frame, `row` numbers the batch's records in order of arrival.

    `time` (Int64 microseconds since the epoch) is there only when the spec is timed.
    """

    # Columns: row, the key columns (String), successes and failures (any integer type), time; under
    # `per`, unit and is_trial; under `cumulative`, the series columns; under `stratify` and
    # `cluster`, the grouping columns. With named outcomes, the reader gives count columns for each
    # outcome, and the engine turns those into rows: see `outcomes.py`.
    accepted: pl.DataFrame
    # Columns: row, and time, which is null where it can't be read.
    filtered: pl.DataFrame
    # Columns: row, reason, is_harmless (the record was never an event, or its arm isn't listed),
    # and the keys and time, null or absent if unreadable. A record has a row for each named outcome
    # that rejects it, or one row with a null outcome if it is rejected as a whole.
    rejected: pl.DataFrame
    # Finds the origins of some rows, given in ascending order. This is a function because most
    # records are never asked about.
    origins: Callable[[Sequence[int]], list[Origin]]
    tombstones: int = 0
    # For each run of rows from one partition, the partition's name and the run's first row.
    partitions: tuple[tuple[str, int], ...] = (("", 0),)
    # If true, these events were counted from a half-written line, and must be subtracted.
    is_retraction: bool = False
    # By row, each message's own Kafka timestamp in microseconds, or `NO_STAMP`.
    stamps: NDArray[np.int64] | None = None
    # For each row, the number of its record. Set only if a record can hold several events.
    sources: NDArray[np.int64] | None = None
    # Returns the columns `row` and `time`, if the spec has `compare` and `time` but its counts need
    # no times. It is a function so that times are parsed only if a gate or a page asks for them.
    optional_times: Callable[[], pl.DataFrame] | None = None
    # With `blame`, returns the blame columns (String) of the given rows (ascending). It is a
    # function because only live pipelines and the `blame` command need them, often for a sample.
    slices: Callable[[NDArray[np.int64]], pl.DataFrame] | None = None
    # The engine keeps its warnings in this dict, by subject. The reader shares it and reports them.
    engine_warnings: dict[str, InputWarning] = field(default_factory=dict)
    has_outcomes: bool = False  # the spec names its outcomes, so `row` may repeat in a frame
    # If the source knows it, the time before which no later batch will have an event. Windows up to
    # there close without waiting for their grace, even if this batch is empty.
    complete_until: int | None = None

    def fates(self) -> Fates:
        if not self.has_outcomes:
            return Fates(self.accepted.height, self.filtered.height, self.rejected.height, 0)
        accepted, rejected = self.accepted["row"], self.rejected["row"].unique().to_numpy()
        last = max(cast(int, accepted.max() or 0), rejected.max(initial=0))
        is_accepted = np.zeros(last + 1, bool)
        for chunk in accepted.get_chunks():
            is_accepted[chunk.to_numpy()] = True
        partly = int(is_accepted[rejected].sum())
        return Fates(int(is_accepted.sum()), self.filtered.height, len(rejected) - partly, partly)

    def records_of(self, rows: pl.Series) -> list[int]:
        found = rows if self.sources is None else pl.Series(self.sources).gather(rows)
        return found.to_list()

    def times(self, frame: pl.DataFrame | None = None) -> NDArray[np.int64]:
        """For each row, its own time, else its Kafka timestamp, else `NO_STAMP`.

        `frame` is `accepted`, which is the default, `filtered` or `rejected`.
        """
        frame = self.accepted if frame is None else frame
        if self.optional_times and frame.height:
            rows = frame.select(pl.col("row").cast(pl.Int64))
            frame = rows.join(self.optional_times(), on="row", how="left", maintain_order="left")
        if "time" in frame and not frame["time"].has_nulls():
            return frame["time"].to_numpy()
        stamps = np.full(frame.height, NO_STAMP)
        if self.stamps is not None:
            stamps = self.stamps.take(frame["row"].to_numpy())
        return frame["time"].fill_null(pl.Series(stamps)).to_numpy() if "time" in frame else stamps

    def rejecting(self, is_bad: pl.Series, reason: pl.Expr, *, keeps_keys: bool = True) -> "Events":
        """Move some accepted rows to `rejected`."""
        if not is_bad.any():
            return self
        kept = ("row", "^(key_.*|time)$" if keeps_keys else "^time$")
        rejected = self.accepted.filter(is_bad).select(*kept, reason=reason, is_harmless=False)
        rejects = pl.concat([self.rejected, rejected], how="diagonal_relaxed")
        return replace(
            self,
            accepted=self.accepted.filter(~is_bad),
            rejected=rejects.sort("row", maintain_order=True),
        )

    def rejects(self, most: int | None = None) -> list[RejectedRecord]:
        rows, reasons = (
            column.to_list() for column in self.rejected[:most].select("row", "reason")
        )
        return list(map(RejectedRecord, self.origins(rows), reasons)) if rows else []


def key_columns(spec: Spec) -> list[str]:
    """Name the key columns by position, so that no user's field can collide with one of ours."""
    return [f"key_{index}" for index in range(len(spec.key_fields))]


def series_columns(spec: Spec) -> list[str]:
    """Name the columns that tell apart the cumulative counters of one key."""
    series = spec.counts and spec.counts.series
    return [f"series_{index}" for index in range(len(series or ()))]


def grouping_columns(spec: Spec) -> dict[str, Field]:
    """Name the columns of `stratify by` and `cluster by`. They are text, and null where blank."""
    strata = spec.stratify.fields if spec.stratify else ()
    named = {f"stratum_{index}": field for index, field in enumerate(strata)}
    return named | ({"cluster": spec.cluster} if spec.cluster else {})


def blame_columns(spec: Spec) -> dict[str, Field]:
    return {f"blame_{index}": field for index, field in enumerate(spec.blame)}


def keys_of(frame: pl.DataFrame, columns: list[str]) -> Iterator[tuple[str | None, ...]]:
    if not columns:
        return repeat((), frame.height)
    return zip(*(frame[column].to_list() for column in columns), strict=True)
