"""The counts of the windows that are still open.

An event belongs to a run of consecutive windows, so it is stored twice: added at the first of them
and taken away after the last. Those differences are the panes, and a window's counts are the sum of
all panes up to its own. An event therefore costs the same however many windows overlap, closing a
window costs one addition per key, and a late event simply enters at the first window still open.

New counts wait in a backlog. They *settle* into panes only if they must be saved or looked up
before their windows close, which for most of a long file is never.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from itertools import chain, repeat
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from bbstream.bayes.arrays import Ints
from bbstream.engine.arrivals import Arrivals
from bbstream.engine.backlog import Backlog, Waiting
from bbstream.engine.counts import FAR_FUTURE, Key, Tally
from bbstream.engine.held import HeldKeys
from bbstream.engine.numbering import FEW_ROWS, keys_in
from bbstream.engine.pane_table import PaneTable
from bbstream.engine.protocols import Entry
from bbstream.engine.rows import Tallies
from bbstream.engine.segments import event_count
from bbstream.spec.model import Window

# Adding rows copies the whole pane table. So above this many rows, move all of the backlog into the
# table at once, rather than a little each time windows close.
_MANY_PANES = 1_000_000


class Taken(NamedTuple):
    """What `Panes.take` removed for some windows. The arrays are indexed by window and key."""

    differences: Tallies
    newest_steps: Tallies | None  # each window's last step's counts, if `Arrivals` are in use
    late: list[tuple[int, int, Tally]]  # each late step: its key's index, its number and its counts


class Panes:
    """Holds the counts of open windows for `Windows`, and registers new keys in `held`."""

    kinds: tuple[str, ...] = ("pane", *Arrivals.kinds)

    def __init__(self, window: Window, key_columns: list[str], held: HeldKeys) -> None:
        self._columns, self._held = key_columns, held
        self._width = window.size // window.step
        # The first window that holds step s is s + 1 + `reach`, and the last is window s.
        self.reach: int = window.first_holding(window.start(0) - 1)
        self._backlog = Backlog()
        self._table = PaneTable()
        self._arrivals = Arrivals(self._width)
        self._keeps_arrivals = False

    @property
    def first(self) -> int:
        """The earliest pane, or `FAR_FUTURE`."""
        return min(self._backlog.first, self._table.first)

    @property
    def last(self) -> int:
        return max(self._backlog.last, self._table.last)

    @property
    def last_late(self) -> int:
        """The last window that has late events to add to a step before its own last step."""
        return self._arrivals.last_late

    @property
    def unsaved(self) -> int:
        """An estimate, since several rows of the backlog may settle into one pane."""
        return self._table.unsaved + len(self._backlog)

    def add(self, accepted: pl.DataFrame) -> None:
        rows = self._as_rows(accepted)
        is_late = rows.enters > rows.leaves + self.reach
        before = self._held.last_pane[rows.key_numbers]
        np.maximum.at(self._held.last_pane, rows.key_numbers, rows.leaves)
        if is_late.any():
            self._note_late(rows.where(rows.leaves > before))
            self._settle_rows(rows.where(is_late))
            rows = rows.where(~is_late)
        if len(rows.enters):
            self._backlog.add(rows)

    def numbers(self, first: int, stop: int) -> Ints:
        """The numbers of the keys whose counts change in these windows. A number may repeat."""
        return np.append(self._backlog.numbers(first, stop), self._table.numbers(first, stop))

    def take(self, numbers: Ints, windows: range) -> Taken:
        """Remove and return these keys' counts in `windows`. If other keys have backlog rows in
        those windows, call `settle` first."""
        if len(self._table) > _MANY_PANES:
            self.settle()
        places = np.empty(numbers.max() + 1, np.intp)
        places[numbers] = np.arange(len(numbers))
        differences = np.zeros((len(windows), len(numbers), 3), np.int64)
        newest_steps, late = np.zeros_like(differences) if self._keeps_arrivals else None, []
        if self._table.first < windows.stop:
            panes, owners, counts = self._table.pop(numbers, windows.stop)
            differences[panes - windows.start, places[owners]] = counts
        for place, key in enumerate(self._held.keys(numbers)) if self._keeps_arrivals else ():
            for window, step, tally in self._arrivals.pop(key, windows):
                if newest_steps is not None and step == window + self._width - 1:
                    newest_steps[window - windows.start, place] = tally
                elif tally[0]:
                    late.append((place, step, tally))
        if self._backlog.first < windows.stop:
            rows = self._backlog.pop(windows.stop)
            own_places, entering = places[rows.key_numbers], np.zeros_like(differences)
            _scatter(entering, rows.enters - windows.start, own_places, rows.counts)
            differences += entering
            if newest_steps is not None:
                newest_steps += entering
            # Subtract each row at its `leaves`, or store a negative pane if that is a later window.
            stays = rows.leaves >= windows.stop
            offsets = np.minimum(rows.leaves, windows.stop - 1) - windows.start
            _scatter(differences, offsets, own_places, rows.counts * (stays - 1))
            rows = rows.where(stays)
            self._table.add(rows.leaves, rows.key_numbers, -rows.counts.T)
        return Taken(differences, newest_steps, late)

    def settle(self, stop: int = FAR_FUTURE) -> None:
        """Move the backlog rows whose first window is before `stop` into the pane table."""
        if self._backlog.first < stop:
            self._settle_rows(self._backlog.pop(stop))

    def keep_arrivals(self, is_needed: bool, first_open: int) -> None:
        """Start or stop keeping counts by step, as spans over overlapping windows need."""
        self.settle()
        if is_needed and not self._keeps_arrivals:
            by_number: dict[int, dict[int, Tally]] = defaultdict(dict)
            for pane, number, counts in zip(*(c.tolist() for c in self._table.rows()), strict=True):
                by_number[number][pane] = tuple(counts)
            held, keys = self._held, self._held.keys(np.fromiter(by_number, np.intp))
            for key, (number, own) in zip(keys, by_number.items(), strict=True):
                following = held.reported.item(number) + 1 if held.is_kept[number] else min(own)
                self._arrivals.adopt(key, own, first_open, following)
        elif not is_needed:
            self._arrivals.clear()
        self._keeps_arrivals = is_needed

    def drop(self, keys: Collection[Key]) -> None:
        self.settle()
        self._table.pop(self._held.numbers(keys), FAR_FUTURE)
        for key in keys:
            self._arrivals.drop(key)

    def entries(self, keys: Collection[Key] | None = None) -> Iterator[Entry]:
        self.settle()
        rows = self._table.rows(None if keys is None else self._held.numbers(keys))
        return chain(self._entries(*rows), self._arrivals.entries(keys))

    def changes(self) -> Iterator[Entry]:
        self.settle()
        removed, changed = self._table.removed(), self._table.changed()
        return chain(self._entries(*removed), self._entries(*changed), self._arrivals.changes())

    def mark_saved(self) -> None:
        self._table.mark_saved()
        self._arrivals.mark_saved()

    def restore(self, entries: Iterable[Entry]) -> None:
        arrivals, keys = [], []
        cells: list[int] = []
        for name, value in entries:
            if name[0] == "pane":
                keys.append(tuple(name[1]))
                cells += name[2], *value
            else:
                arrivals.append((name, value))
        self._arrivals.restore(arrivals)
        held, table = self._held, np.array(cells, np.int64).reshape(len(keys), 4)
        panes, numbers, counts = table[:, 0], held.hold(keys), table[:, 1:]
        self._table.add(panes, numbers, counts)
        np.maximum.at(held.last_pane, numbers, panes)
        is_late = (counts[:, 0] > 0) & (panes > held.last_pane[numbers] + self.reach)
        np.maximum.at(held.late_entry, numbers[is_late], panes[is_late])
        self.mark_saved()

    def _entries(
        self, panes: Ints, numbers: Ints, counts: Tallies | None = None
    ) -> Iterator[Entry]:
        """Without `counts`, the entries delete these panes."""
        names = zip(repeat("pane"), self._held.keys(numbers), panes.tolist())
        values: Any = repeat(None) if counts is None else zip(*counts.T.tolist(), strict=True)
        return zip(names, values, strict=False)

    def _as_rows(self, accepted: pl.DataFrame) -> Waiting:
        if "events" not in accepted and accepted.height > FEW_ROWS:
            sums = pl.col("successes", "failures").cast(pl.Int64).sum()
            groups = accepted.group_by("enters", "leaves", *self._columns)
            accepted = groups.agg(event_count(accepted), sums)
        table = np.ones((6, accepted.height), np.int64)
        keys, places = keys_in(accepted, self._columns)
        table[2] = self._held.hold(keys)[places]
        for place, name in enumerate(("enters", "leaves", "", "events", "successes", "failures")):
            if name in accepted:
                table[place] = accepted[name].to_numpy()
        return Waiting(table)

    def _note_late(self, newer: Waiting) -> None:
        """Set `late_entry` for the keys whose newest step came late. `newer` has the rows whose
        step is later than any that their key had before this batch."""
        newest = newer.where(newer.leaves == self._held.last_pane[newer.key_numbers])
        numbers, places = np.unique(newest.key_numbers, return_inverse=True)
        entered = np.full(len(numbers), FAR_FUTURE)
        np.minimum.at(entered, places, newest.enters)
        is_late = entered > self._held.last_pane[numbers] + self.reach
        self._held.late_entry[numbers[is_late]] = entered[is_late]

    def _settle_rows(self, rows: Waiting) -> None:
        panes, numbers = [rows.enters, rows.leaves], [rows.key_numbers] * 2
        self._table.add(*map(np.concatenate, (panes, numbers, [rows.counts.T, -rows.counts.T])))
        if self._keeps_arrivals:
            rows = rows.summed()
            tallies = zip(*rows.counts.tolist(), strict=True)
            windows, steps = rows.enters.tolist(), (rows.leaves - 1).tolist()
            for row in zip(self._held.keys(rows.key_numbers), windows, steps, tallies, strict=True):
                self._arrivals.add(*row)


def _scatter(into: Tallies, offsets: Ints, places: Ints, counts: Tallies) -> None:
    cells = offsets * into.shape[1] + places
    for column, values in zip(into.reshape(-1, 3).T, counts, strict=True):
        np.add.at(column, cells, values)
