"""`stratify` and `cluster`, which both turn a key's counts into effective counts.

A `Weighing` keeps each key's counts by stratum or by cluster, beside the `Totals` that keep them
whole. It is asked for the effective counts whenever a report is made, and they travel in the
report's `KeyCounts`. So code that reads a report, on any thread, needs no special case.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Protocol

import numpy as np
import polars as pl
from numpy.typing import NDArray

from bbstream.engine.counts import Effective, Key
from bbstream.engine.protocols import Stateful
from bbstream.events.model import Events, grouping_columns
from bbstream.events.warnings import InputWarning
from bbstream.spec.model import Spec

# As a cluster's name, this marks independent trials. No real name is empty, as a blank one is null.
INDEPENDENT = ""


class Weighing(Stateful, Protocol):
    def admit(self, events: Events, over_limit: Counter[str]) -> Events:
        """Return a live batch without the events whose stratum or cluster has no room."""

    def cut(self, rows: pl.DataFrame, starts: NDArray[np.int64]) -> Sequence[Any]:
        """Split the rows at `starts`. Return one value per part; pass each to `add` in order."""

    def add(self, key: Key, addition: Any) -> None: ...

    def effective(self, keys: Sequence[Key]) -> Sequence[Effective]:
        """The effective counts of keys that are reported together."""

    def warning(self) -> InputWarning | None:
        """A warning if `stratify` or `cluster` doesn't seem to fit the input."""

    def drop(self, key: Key) -> None: ...


def weighed_by(spec: Spec) -> dict[str, type[pl.DataType]]:
    """The columns that tell a key's strata or clusters apart, which every sum must keep."""
    if spec.stratify and spec.stratify.every:
        return {"stretch": pl.Int64}
    return dict.fromkeys(grouping_columns(spec), pl.String)


def assign_groups(spec: Spec, events: Events) -> Events:
    """Add any stratum or cluster column (`weighed_by`) that the events lack.

    Spec tests and simulations may give trials without them: these are independent, in one stratum.
    """
    rows, value = events.accepted, pl.lit(INDEPENDENT if spec.cluster else None, pl.String)
    if spec.stratify and spec.stratify.every:
        value = pl.col("time") // spec.stratify.every
    absent = {name: value for name in weighed_by(spec) if name not in rows}
    return replace(events, accepted=rows.with_columns(**absent))
