"""What reading a batch of records yields. Each record lands in exactly one of four places."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import polars as pl

from bbstream.spec.model import Spec


class Origin(NamedTuple):
    source: str  # a file's name, or a topic
    position: str  # "line 7", or "payments/3/1041" for topic, partition and offset
    raw: bytes


@dataclass(frozen=True)
class Events:
    """One batch. In each frame, `row` numbers the batch's records in order of arrival.

    `time` (Int64 microseconds since the epoch) is there only when the spec is timed.
    """

    # row, the key columns (String), successes and failures (any integer type), time
    accepted: pl.DataFrame
    # row, time (null where it can't be read)
    filtered: pl.DataFrame
    # row, reason
    rejected: pl.DataFrame
    # Looks up ascending rows. Lazy, because most records are never asked about.
    origins: Callable[[Sequence[int]], list[Origin]]
    tombstones: int = 0
    # Each run of rows from one partition, as its name and its first row.
    partitions: tuple[tuple[str, int], ...] = (("", 0),)


def key_columns(spec: Spec) -> list[str]:
    """Positional names, so that no user's field can collide with a column of ours."""
    return [f"key_{index}" for index in range(len(spec.key_fields))]
