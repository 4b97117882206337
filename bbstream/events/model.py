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

# The time of an event that has none. It is so large that a minimum of times passes over it.
NO_STAMP = 2**62
NESTED = "\0nested"  # stands for any list or object in a blame column
NONE_ACCEPTED = "No event was accepted, and some were rejected"


class Origin(NamedTuple):
    """Where a record came from, and its bytes."""

    source: str  # a file's name, or a topic
    unit: str  # "line ", "row ", or a topic and a partition as in "payments/3/"
    number: int
    raw: bytes

    @property
    def position(self) -> str:
        return f"{self.unit}{self.number}"


class RejectedRecord(NamedTuple):
    origin: Origin
    reason: str


class Fates(NamedTuple):
    """How many of a batch's events met each fate. The first three add up to all of them."""

    accepted: int  # counted, by at least one outcome
    filtered: int
    rejected: int  # rejected, and counted by no outcome
    partly_rejected: int  # of the accepted ones, those that some named outcome rejected


@dataclass(frozen=True)
class Events:
    """One batch. In each frame, `row` numbers the batch's records in order of arrival.

    `time` (Int64 microseconds since the epoch) is there only when the spec is timed.
    """

    # row, the key columns (String), successes and failures (any integer type), time; under `per`,
    # unit and is_trial; under `cumulative`, the series columns; under `stratify` and `cluster`, the
    # grouping columns. With named outcomes, the reader gives wide rows and the engine returns a row
    # for each outcome: see `outcomes.py`.
    accepted: pl.DataFrame
    # row, time (null where it can't be read)
    filtered: pl.DataFrame
    # row, reason, is_harmless (it was never an event, or not of a listed arm); the key
    # columns and time, which are null or absent where they can't be read. A record has a row for
    # each named outcome that rejects it, or one with a null outcome if it is rejected as a whole.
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
    # By row, the record that it came from, if a record can hold several events.
    sources: NDArray[np.int64] | None = None
    # Gives `row` and `time`, if the spec has `compare` and `time` but is not timed. It is lazy,
    # because only gates and pages ask.
    optional_times: Callable[[], pl.DataFrame] | None = None
    # Gives the blame columns (String) of some ascending rows, if the spec has `blame`. It is lazy,
    # because only live pipelines and the `blame` command ask, and often for a sample.
    slices: Callable[[NDArray[np.int64]], pl.DataFrame] | None = None
    # The reader's own dict, in which the engine adds and removes its warnings, by subject.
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
