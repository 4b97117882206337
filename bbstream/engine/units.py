"""`per`: turns events into one trial for each unit, such as a user.

What a unit adds to the counts follows from its earliest trial and the times of its successes, in
whatever order they came. When an event changes that, the difference goes to the aggregator.
"""

from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from bbstream.engine.counts import FAR_FUTURE, Key
from bbstream.engine.limits import unit_limit
from bbstream.engine.protocols import Entry, as_bytes
from bbstream.engine.unit_groups import BatchRows, UnitGroups
from bbstream.engine.unit_keys import UnitKeys
from bbstream.engine.unit_table import (
    ABSENT,
    BLOCK,
    NO_KEY,
    NO_SUCCESS,
    Places,
    UnitTable,
    distinct_rows,
    hashes_of,
)
from bbstream.engine.watermark import BEGINNING
from bbstream.events.model import Events, key_columns
from bbstream.events.outcomes import outcome_column
from bbstream.events.records import Mask
from bbstream.spec.durations import SECOND
from bbstream.spec.model import Spec

_LOOK_AHEAD = 3600 * SECOND  # one scan finds the units whose `within` ends this soon
_MOST_OTHERS = 1_000  # the most spare success times that a unit keeps, for trials that come late
_ROWS_AT_ONCE = 50_000  # units per chunk: about a batch's size, so chunks reuse a batch's memory

Rows = NDArray[np.void]  # rows of a `UnitTable`


class UnitCounts(NamedTuple):
    waiting: int = 0  # units whose `within` has not yet passed
    mixed: int = 0  # units with trials in several arms

    def plus(self, other: "UnitCounts") -> "UnitCounts":
        return UnitCounts(self.waiting + other.waiting, self.mixed + other.mixed)


class Units:
    """Turns events into one trial per unit. Without event times, everything is at time 0."""

    kinds: tuple[str, ...] = ("units", "unit_key", "unit_time")

    def __init__(self, spec: Spec, over_limit: Counter[str] | None) -> None:
        self.held: list[pl.DataFrame] = []
        self.on_trials: Callable[[pl.DataFrame], None] | None = None
        self._over_limit = over_limit
        self._spec = spec
        self._columns = key_columns(spec)
        self._every = spec.stratify and spec.stratify.every
        self._success_must_follow = bool(spec.within or (spec.trial and spec.time))
        self._is_ordered = self._success_must_follow or bool(self._every)
        self._table = UnitTable()
        group_width = len(spec.by) if spec.trial else 0
        self.keys = UnitKeys(self._columns, group_width, spec.outcome_index)
        self._groups = UnitGroups(self._table, self.keys) if group_width else None
        # Under `within`, the table keeps one success time for each unit: the first after its trial
        # or, if there is none, its last.
        self._others: dict[int, list[int]] = {}  # a unit's other success times that may matter
        self._time = self._horizon = BEGINNING
        self._soon: Places = np.zeros(0, np.int64)  # the units whose `within` ends by `_horizon`
        self._first_waiting = 0  # no unit before this place is waiting for its `within` to pass
        self._unsaved: set[int] = set()  # the numbers of the changed blocks of units

    def apply(self, events: Events) -> tuple[Events, pl.DataFrame]:
        frame, rows = self._locate(events.accepted)
        if (fitting := self._within_limit(events, frame["own"], rows.places)) is not events:
            return self.apply(fitting)
        self._table.add(rows.hashes, places := rows.places)
        before = self._table.units.take(places)
        after = self._afresh_if_forgotten(self._table.units.take(places), places)
        trials, successes = frame.filter("is_trial"), frame.filter(pl.col("successes") > 0)
        if self._groups and len(rows.mains):
            self._groups.remember(rows)
            self._inherit_successes(after, rows)
            successes = self._groups.spread(successes, rows)
        self._add_trials(after, trials)
        self._add_successes(after, places, successes, before)
        self._table.units.put(places, after)
        is_changed = after != before
        blocks = places[is_changed | (after["key"] == NO_KEY)] // BLOCK
        self._unsaved.update(pl.Series(blocks).unique().to_list())
        is_counted = self._is_counted(after, self._time)
        if self._spec.within:
            self._note_waiting(after, places, ~is_counted & (after["key"] != NO_KEY))
        parts = [trials, successes] if len(rows.mains) else [frame]
        # Only units that are counted now, or were before this batch, can change the counts.
        adding = np.flatnonzero(is_counted | self._is_counted(before, self._time))
        if self.on_trials:
            changed = adding[is_changed[adding]]
            dates = _newest(parts, "at", len(places))[changed]
            self.on_trials(self._dated_changes(before.take(changed), after.take(changed), dates))
        times = _newest(parts, "time", len(places))[adding]
        return events, self._difference(before.take(adding), after.take(adding), times)

    def advance(self, time: int, *, is_end: bool) -> Iterator[pl.DataFrame]:
        if not self._spec.within or time <= self._time:
            return
        units, earlier, self._time = self._table.units, self._time, time
        if time > self._horizon:
            self._look_ahead(earlier, time + _LOOK_AHEAD)
        is_due = units["trial"][self._soon] <= time - self._within(units["key"][self._soon])
        due, self._soon = self._soon[is_due], self._soon[~is_due]
        for start in range(0, len(due), _ROWS_AT_ONCE):
            rows = units.take(due[start : start + _ROWS_AT_ONCE])
            rows = rows.compress(self._is_counted(rows, time) & ~self._is_counted(rows, earlier))
            successes = self._is_success(rows).astype(np.int64)
            times = rows["trial"] + self._within(rows["key"])
            added = self._rows(rows["key"], rows["trial"], successes, 1 - successes, times)
            if self.on_trials:
                self.on_trials(added.with_columns(at=rows["trial"].copy()))
            yield added

    def edit(self, spec: Spec) -> None:
        self._spec = spec

    def drop(self, keys: Collection[Key]) -> None:
        for key in keys:
            self.keys.forget(key)

    def warning(self) -> None:
        return None

    def counts(self) -> UnitCounts:
        tallies = np.zeros((2, max(len(self.keys.outcome_numbers), 1)), np.int64)
        for start in range(0, len(self._table), _ROWS_AT_ONCE):  # in parts, to spare memory
            units = self._table.units[start : start + _ROWS_AT_ONCE]
            has_trial = self.keys.is_known(units["key"])
            is_waiting = ~self._is_counted(units, self._time)
            for tally, chosen in zip(tallies, (is_waiting, units["is_mixed"]), strict=True):
                np.add.at(tally, self.keys.outcomes(units["key"][has_trial & chosen]), 1)
        # A unit has a row for each named outcome, so count only the outcome with the most rows.
        return UnitCounts(*tallies.max(axis=1).tolist())

    # State

    def entries(self, keys: Collection[Key] | None = None) -> Iterator[Entry]:
        if keys is None:  # only `peek` passes `keys`, and it needs no units
            yield from self.keys.entries()
            yield from self._blocks(range(-(-len(self._table) // BLOCK)))

    def changes(self) -> Iterator[Entry]:
        yield from self.keys.changes()
        yield from self._blocks(sorted(self._unsaved))

    def mark_saved(self) -> None:
        self._unsaved = set()
        self.keys.mark_saved()

    def restore(self, entries: Iterable[Entry]) -> None:
        numbers, size = {}, 0
        for (kind, *name), value in entries:
            if kind == "unit_key":
                numbers[tuple(name[0])] = value
            elif kind == "unit_time":
                self._time, size = value[0], size - value[1]
            else:
                size += self._table.put_block(name[1], as_bytes(value[0]))
                self._others |= {name[1] * BLOCK + place: times for place, times in value[1]}
        if size:
            raise ValueError("some blocks of units are missing")
        self._table.index()
        self.keys.restore(numbers, int(self._table.units["key"].max(initial=NO_KEY)))
        if self._groups:
            self._groups.restore()

    def _blocks(self, numbers: Iterable[int]) -> Iterator[Entry]:
        for number in numbers:
            places = range(number * BLOCK, (number + 1) * BLOCK) if self._others else ()
            early = [(at % BLOCK, self._others[at]) for at in places if at in self._others]
            yield ("units", None, number), (self._table.block(number), early)
        yield ("unit_time",), (self._time, len(self._table))

    # What events do to units

    def _locate(self, accepted: pl.DataFrame) -> tuple[pl.DataFrame, BatchRows]:
        """Find the rows of the table that the events touch.

        Each event gains `own`, the index of its row among those, and `when`, the time that orders
        it among its unit's other events.
        """
        names = self._names(accepted)
        firsts, own = distinct_rows(names.to_frame())
        when = pl.col("time") if self._is_ordered else pl.lit(0, pl.Int64)
        frame = accepted.drop("unit").with_columns(own=own, when=when)
        hashes = hashes_of(names.gather(firsts).cast(pl.Binary).to_list())
        rows = BatchRows(hashes, self._table.find(hashes), np.zeros(0, np.int64))
        return self._groups.assign(frame, rows) if self._groups else (frame, rows)

    def _inherit_successes(self, units: Rows, rows: BatchRows) -> None:
        """A unit's row for a new group starts with the successes that the unit has had so far."""
        is_new = units["key"][rows.extras] == NO_KEY
        extras, mains = rows.extras[is_new], rows.mains[is_new]
        units["success"][extras] = units["success"][mains]
        for extra, main in zip(
            rows.places[extras].tolist(), rows.places[mains].tolist(), strict=True
        ):
            if main in self._others:
                self._others[extra] = list(self._others[main])

    def _names(self, accepted: pl.DataFrame) -> pl.Series:
        """The text that identifies each event's unit. With no `trial` it includes the key, so that
        the unit is counted apart in each key. It always includes a named outcome."""
        spec, columns = self._spec, self._columns
        if spec.trial:
            columns = [outcome_column(spec)] if spec.outcomes else []
        keys = map(pl.col, columns)
        parts = [pl.format("{}:{}", key.str.len_bytes(), key).fill_null("-") for key in keys]
        return accepted.select(pl.concat_str(*parts, pl.col("unit"))).to_series()

    def _within_limit(self, events: Events, own: pl.Series, places: Places) -> Events:
        """Return the batch without the events of any new units for which there is no room."""
        limit, is_new = unit_limit(), places == ABSENT
        room = max(0, limit.most - len(self._table))
        if is_new.sum() <= room:
            return events
        if self._over_limit is None:
            limit.check(len(self._table) + int(is_new.sum()))
        assert self._over_limit is not None
        # Number the rejected events' keys too, so that they still count toward the key limit.
        self.keys.numbers(events.accepted.filter("is_trial"))
        in_order = own.unique(maintain_order=True).to_numpy()
        is_new[in_order[is_new[in_order]][:room]] = False
        return limit.refuse(events, pl.Series(is_new).gather(own), self._over_limit)

    def _afresh_if_forgotten(self, units: Rows, places: Places) -> Rows:
        """Clear the units whose keys have been forgotten, so that they start again as new."""
        is_gone = (units["key"] != NO_KEY) & ~self.keys.is_known(units["key"])
        units["key"][is_gone], units["success"][is_gone] = NO_KEY, NO_SUCCESS
        units["is_mixed"][is_gone] = False
        for place in places[is_gone].tolist():
            self._others.pop(place, None)
        return units

    def _add_trials(self, units: Rows, trials: pl.DataFrame) -> None:
        if self._is_ordered:  # ties go to the first key, so that input order can't matter
            trials = trials.sort("when", *self._columns)
        own, times, keys = (
            trials["own"].to_numpy(),
            trials["when"].to_numpy(),
            self.keys.numbers(trials),
        )
        is_first, known = trials["own"].is_first_distinct().to_numpy(), units.take(own)
        wins = is_first & ((known["key"] == NO_KEY) | (times < known["trial"]))
        if self._is_ordered:
            ties = np.flatnonzero(
                is_first & ~wins & (times == known["trial"]) & (keys != known["key"])
            )
            wins[ties] = [self.keys.precedes(keys[row], known["key"][row]) for row in ties]
        units["key"][own[wins]], units["trial"][own[wins]] = keys[wins], times[wins]
        if self._spec.compare:
            arm = self.keys.arms(units["key"][own])
            had_other = (known["key"] != NO_KEY) & (self.keys.arms(known["key"]) != arm)
            units["is_mixed"][own[had_other | (self.keys.arms(keys) != arm)]] = True

    def _add_successes(
        self, units: Rows, places: Places, successes: pl.DataFrame, before: Rows
    ) -> None:
        own, times, kept = (
            successes["own"].to_numpy(),
            successes["when"].to_numpy(),
            units["success"].copy(),
        )
        np.maximum.at(units["success"], own, times)
        if not self._spec.within:  # then only a unit's last success matters
            return
        has_several = np.bincount(own, minlength=len(units)) + (kept != NO_SUCCESS) > 1
        has_moved = (units["trial"] != before["trial"]) | (units["key"] != before["key"])
        has_several |= has_moved & (kept != NO_SUCCESS)
        shortest = min(each.within or 0 for each in self._spec.outcomes or [self._spec])
        more: dict[int, list[int]] = defaultdict(list)
        for row, time in zip(
            own[has_several[own]].tolist(), times[has_several[own]].tolist(), strict=True
        ):
            more[row].append(time)
        for row in np.flatnonzero(has_several).tolist():
            place, unit = int(places[row]), units[row]
            every = sorted(
                {*self._others.pop(place, ()), *more[row], int(kept[row])} - {NO_SUCCESS}
            )
            trial = FAR_FUTURE if unit["key"] == NO_KEY else unit["trial"]
            # A unit's trial time can only move earlier, so only the first success after it matters.
            # But keep them all if the unit may yet have a trial in another `by` group.
            if not self._groups:
                every = every[: bisect_left(every, trial) + 1]
            every = _thinned(every, shortest)
            unit["success"] = every.pop(min(bisect_left(every, trial), len(every) - 1))
            if every:
                self._others[place] = every[-_MOST_OTHERS:]
            self._unsaved.add(place // BLOCK)

    # Which units are waiting for their `within` to pass

    def _note_waiting(self, units: Rows, places: Places, is_waiting: Mask) -> None:
        self._first_waiting = int(places[is_waiting].min(initial=self._first_waiting))
        if (is_soon := is_waiting & self._is_counted(units, self._horizon)).any():
            self._soon = np.union1d(self._soon, places[is_soon])

    def _look_ahead(self, time: int, horizon: int) -> None:
        """Set `_soon` to the units whose `within` ends after `time` and by `horizon`."""
        rest = self._table.units[self._first_waiting :]
        within = self._within(rest["key"])
        is_waiting = rest["trial"] > time - within
        soon = np.flatnonzero(is_waiting & (rest["trial"] <= horizon - within))
        self._soon, self._horizon = self._first_waiting + soon, horizon
        self._first_waiting += int(np.append(is_waiting, True).argmax())

    # What units add to the counts

    def _within(self, keys: Any) -> int | Places:
        """The `within` duration for each of these keys. Each named outcome may have its own."""
        spec, names = self._spec, self.keys.outcome_numbers
        if not (spec.within and names):
            return spec.within or FAR_FUTURE
        own = {each.name: each.within for each in spec.outcomes}
        durations = np.array([own.get(name or "") or spec.within for name in names], np.int64)
        return durations[self.keys.outcomes(keys)]

    def _is_counted(self, units: Rows, time: int) -> Mask:
        has_trial = self.keys.is_known(units["key"])
        if not self._spec.within:
            return has_trial
        is_over: Mask = units["trial"] <= time - self._within(units["key"])
        return has_trial & is_over

    def _is_success(self, units: Rows) -> Mask:
        if not self._success_must_follow:
            return np.asarray(units["success"] != NO_SUCCESS)
        delay = units["success"] - units["trial"]
        is_success: Mask = (delay >= 0) & (delay <= self._within(units["key"]))
        return is_success

    def _difference(self, before: Rows, after: Rows, times: Places) -> pl.DataFrame:
        """The rows that turn the counts of `before` into those of `after`.

        A unit that has moved to another key or stratum has two rows: one subtracts, one adds.
        """
        units = np.column_stack((before, after))
        trials = self._is_counted(units, self._time).astype(np.int64)
        successes = trials * self._is_success(units)
        # Under `forget`, emit a row even if no count changed, so that the key stays active.
        is_news = (trials > 0) & [False, bool(self._spec.forget)]
        stays = before["key"] == after["key"]
        if self._every:
            stays &= before["trial"] // self._every == after["trial"] // self._every
        for counts in (trials, successes):
            counts[:, 0] *= -1
            counts[stays] = counts[stays].sum(axis=1, keepdims=True) * [0, 1]
            is_news |= counts != 0
        failures, times = trials - successes, np.column_stack((times, times))
        columns = units["key"], units["trial"], successes, failures, times
        return self._rows(*(each[is_news] for each in columns))

    def _dated_changes(self, before: Rows, after: Rows, times: Places) -> pl.DataFrame:
        """For `on_trials`: rows that subtract each changed unit's old counts and add its new."""
        units, trials = np.concatenate([before, after]), np.repeat([-1, 1], len(after))
        at = units["trial"] if self._is_ordered else np.tile(times, 2)
        is_counted = self._is_counted(units, self._time)
        units, trials, at = (each.compress(is_counted) for each in (units, trials, at))
        successes = trials * self._is_success(units)
        rows = self._rows(units["key"], units["trial"], successes, trials - successes, at)
        return rows.with_columns(at=at)

    def _rows(
        self, keys: Any, trial_times: Any, successes: Any, failures: Any, times: Any
    ) -> pl.DataFrame:
        columns = {"row": np.arange(len(keys)), "successes": successes, "failures": failures}
        if self._every:
            columns["stretch"] = trial_times // self._every
        rows = pl.DataFrame(columns).with_columns(self.keys.columns(keys))
        if not self._spec.is_timed:
            return rows
        # With `reached` at the beginning of time, `Totals` forgets no key in mid-batch. It does so
        # only between batches, when the key's units can be dropped too.
        return rows.with_columns(time=times, reached=pl.lit(BEGINNING, pl.Int64))


def _newest(parts: list[pl.DataFrame], column: str, count: int) -> Places:
    """For each of the batch's `count` units, the highest value of `column` among its events."""
    times = np.full(count, BEGINNING)
    for part in parts:
        if column in part:
            np.maximum.at(times, part["own"].to_numpy(), part[column].to_numpy())
    return times


def _thinned(times: list[int], within: int) -> list[int]:
    """Drop each success time whose two neighbours are at most `within` apart. Any period of that
    length that holds the time holds a neighbour too, so dropping it changes no outcome."""
    kept: list[int] = []
    for time in times:
        if len(kept) > 1 and time - kept[-2] <= within:
            kept.pop()
        kept.append(time)
    return kept
