"""Units that have trials in several `by` groups, such as a user who is in two experiments.

A unit has one row of the table for each group. The row under the hash of its name is its main row,
and serves the first group that it is seen in. Each further group gets an extra row, under that hash
with the group's salt mixed in. A success names no group, so it goes to all of the unit's rows.
"""

from collections import defaultdict
from typing import NamedTuple

import numpy as np
import polars as pl

from bbstream.engine.unit_keys import UnitKeys
from bbstream.engine.unit_table import ABSENT, Hashes, Places, UnitTable

_ROWS_AT_ONCE = 250_000


class BatchRows(NamedTuple):
    """The rows of the table that a batch of events touches: main rows first, then extra ones."""

    hashes: Hashes
    places: Places  # each row's index in the `UnitTable`, or `ABSENT` for a new row
    mains: Places  # for each extra row, the index here of its unit's main row

    @property
    def extras(self) -> Places:
        return np.arange(len(self.places) - len(self.mains), len(self.places))


class UnitGroups:
    """Keeps a unit's main row and its extra rows, one per further `by` group, linked."""

    def __init__(self, table: UnitTable, keys: UnitKeys) -> None:
        self._table = table
        self._keys = keys
        self._extras: dict[int, set[int]] = defaultdict(set)  # main row index to its extra rows

    def restore(self) -> None:
        """Rebuild `_extras`. An extra row's hash XOR its group's salt is its main row's hash."""
        known = np.flatnonzero(self._keys.is_known(self._table.units["key"]))
        for start in range(0, len(known), _ROWS_AT_ONCE):
            rows = self._table.units[places := known[start : start + _ROWS_AT_ONCE]]
            mains = self._table.find(_salted(rows["hash"], self._keys.salts(rows["key"])))
            self._link(mains[mains != ABSENT], places[mains != ABSENT])

    def assign(self, events: pl.DataFrame, rows: BatchRows) -> tuple[pl.DataFrame, BatchRows]:
        """Add the extra rows that the batch touches, and point each trial's `own` at its row."""
        own, is_trial = events["own"].to_numpy().astype(np.int64), events["is_trial"].to_numpy()
        salts = self._keys.salts(self._keys.numbers(events.filter("is_trial")))
        needs_extra = salts != self._main_salts(rows, own[is_trial], salts)[own[is_trial]]
        trials = pl.DataFrame({"main": own[is_trial], "salt": salts}).filter(needs_extra)
        successes = np.unique(own[events["successes"].to_numpy() > 0])
        extras = pl.concat([trials, self._saved_extras(rows, successes)])
        extras = extras.unique(maintain_order=True).with_row_index("own", len(rows.places))
        moved = trials.join(extras, on=["main", "salt"], maintain_order="left")["own"]
        own[np.flatnonzero(is_trial)[needs_extra]] = moved.to_numpy()
        mains = extras["main"].to_numpy()
        hashes = _salted(rows.hashes[mains], extras["salt"].to_numpy())
        places = np.append(rows.places, self._table.find(hashes))
        events = events.with_columns(main=pl.col("own").cast(pl.Int64), own=own)
        return events, BatchRows(np.vstack([rows.hashes, hashes]), places, mains)

    def remember(self, rows: BatchRows) -> None:
        """Link the batch's extra rows to their main rows. Call this once new rows have places."""
        self._link(rows.places[rows.mains], rows.places[rows.extras])

    @staticmethod
    def spread(successes: pl.DataFrame, rows: BatchRows) -> pl.DataFrame:
        """Repeat each success for every row of its unit."""
        extras = pl.DataFrame({"main": rows.mains, "own": rows.extras})
        repeats = successes.drop("own").join(extras, on="main")
        return pl.concat([successes.with_columns(own="main"), repeats], how="diagonal")

    def _main_salts(self, rows: BatchRows, own: Places, salts: Hashes) -> Hashes:
        """For each main row, the salt (hash) of its `by` group, given this batch's trials."""
        served, is_saved = np.zeros(len(rows.places), np.uint64), rows.places != ABSENT
        served[is_saved] = self._keys.salts(self._table.units["key"][rows.places[is_saved]])
        # If a unit's main row has no `by` group, or a forgotten one, give it to the first group in
        # this batch for which the unit has no row.
        claims = np.flatnonzero(served[own] == 0)
        claims = claims[
            self._table.find(_salted(rows.hashes[own[claims]], salts[claims])) == ABSENT
        ]
        claimed, first = np.unique(own[claims], return_index=True)
        served[claimed] = salts[claims[first]]
        return served

    def _saved_extras(self, rows: BatchRows, mains: Places) -> pl.DataFrame:
        pairs = [
            (main, extra)
            for main, place in zip(mains.tolist(), rows.places[mains].tolist(), strict=True)
            for extra in sorted(self._extras.get(place, ()))
        ]
        mains, places = np.array(pairs, np.int64).reshape(-1, 2).T
        salts = self._keys.salts(self._table.units["key"][places])
        return pl.DataFrame({"main": mains, "salt": salts}).filter(pl.col("salt") != 0)

    def _link(self, mains: Places, extras: Places) -> None:
        for main, extra in zip(mains.tolist(), extras.tolist(), strict=True):
            self._extras[main].add(extra)


def _salted(hashes: Hashes, salts: Hashes) -> Hashes:
    return hashes ^ salts[:, None]
