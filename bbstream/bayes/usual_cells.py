"""Each key's past *cells* of time, mostly hours, and the rate that they predict for the next.

A key's cells form a ring, with a *row* for each day and a *slot* for each hour of it. A span under
a week has only one slot. To predict an hour, leave out unusual days, sum that hour over the other
days, shrink its rate towards the key's overall rate, and then adjust it for the day of the week.
"""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from bbstream.bayes import usual_fit
from bbstream.bayes.arrays import Bools, Floats, Ints, chunks
from bbstream.bayes.usual import Counts, Residuals
from bbstream.bayes.usual_fit import row_sums
from bbstream.spec.durations import UNITS

_HOUR, _DAY, _WEEK = UNITS["h"], UNITS["d"], 7
_MOST_CELLS, _MOST_ROWS = 336, 56
_FEWEST_WINDOWS, _FEWEST_CELLS = 6, 2
FEWEST_DAYS = 4  # an hour of the day gets its own usual rate once it has had events on 4 days
_UNSEEN_SWINGS = 0.4  # extra variance for a new key, as its daily ups and downs are not known yet
_LEAST_VARIANCE, _LEAST_STRENGTH = 1e-6, 2  # a fit's alpha + beta is at least a uniform Beta's, 2
# History is saved in blocks of this many rows (days). A larger block would use a whole SQLite page.
_BLOCK = 5
MOST_BLOCKS = math.ceil(_MOST_ROWS / _BLOCK)
_SUMS = len(Residuals._fields)


class _Coding:
    """Stores a number approximately in one byte, on a log scale. `values[code]` decodes it."""

    def __init__(self, unit: float, codes_per_log: int) -> None:
        self._unit, self._codes_per_log = unit, codes_per_log
        self.values = unit * np.expm1(np.arange(2**8) / codes_per_log)

    def codes(self, values: Floats) -> Floats:
        codes = np.rint(np.log1p(values / self._unit) * self._codes_per_log)
        return np.asarray(np.minimum(codes, len(self.values) - 1))


# Each past hour of a key is stored in four bytes: two for its failure rate, one for the variance
# within it, and one for its trials, which are only used as a weight and so needn't be exact.
_TRIALS, _BURST = _Coding(1, 9), _Coding(1e-3, 16)
_CODES_PER_LOG_ODDS, _EVEN_ODDS = 1100, 2**15
_RATES = 1 / (1 + np.exp((_EVEN_ODDS - np.arange(2**16)) / _CODES_PER_LOG_ODDS))


@dataclass(frozen=True)
class Layout:
    """How history is cut into a bounded number of cells: usually `rows` days of `slots` hours."""

    size: int  # the duration of a window
    cell: int  # the duration of a cell
    slots: int
    rows: int
    fold: int  # how many weeks share a row, if the span has more days than there are rows
    windows: int  # how many windows with events a key needs before it has a usual rate

    @classmethod
    def of(cls, span: int, size: int) -> Self:
        """The layout of `span`, for windows that last `size`."""
        count = max(2, span // size)
        needed = min(_FEWEST_WINDOWS, max(2, count // 2))
        cell, days = max(size, _HOUR), span // _DAY
        while cell < _DAY and _DAY % cell:  # lengthen the cell until it divides a day evenly
            cell += _HOUR - cell % _HOUR
        if days < _WEEK or cell > _DAY:
            together = math.ceil(count / _MOST_ROWS)
            return cls(size, size * together, 1, count // together, 1, needed)
        slots = _DAY // cell
        rows = min(days, _WEEK * (min(_MOST_ROWS, _MOST_CELLS // slots) // _WEEK))
        return cls(size, cell, slots, rows, days // rows, needed)

    @property
    def period(self) -> int:
        """How many cells back the stored history reaches. Any older cell has been overwritten."""
        return self.slots * self.rows * self.fold

    @property
    def blocks(self) -> int:
        return math.ceil(self.rows / _BLOCK)

    @property
    def shortest_past(self) -> int:
        """How long a key with events in every window waits for a usual rate."""
        return max(_FEWEST_CELLS, math.ceil(self.windows * self.size / self.cell)) * self.cell

    @property
    def knows_weekdays(self) -> bool:
        return self.cell * self.slots == _DAY and self.rows >= 2 * _WEEK

    def youth(self, cells: Floats) -> Floats:
        """How new a key is, given how many of its cells had events: 1 at first, under 1/4 after a
        day's worth of cells (at least four), and 0 once the whole span is filled."""
        whole = self.slots * self.rows
        day = min(max(_DAY / self.cell, FEWEST_DAYS), whole / 2)
        return (day / (day + cells)) ** 2 * (1 - cells / whole)

    def place(self, cell: Any) -> tuple[Any, Any, Any]:
        """Where a cell is stored: its slot (hour), its row (day), and whether it overwrites that
        place. If it doesn't, it is added to the earlier weeks that share the row."""
        day, slot = divmod(cell, self.slots)
        week, weekday = divmod(day, _WEEK)
        return slot, (week // self.fold * _WEEK + weekday) % self.rows, week % self.fold == 0


class Fit(NamedTuple):
    mean: Floats  # NaN for a key with no past
    variance: Floats
    lasting: Floats
    daily: Floats
    is_ready: Bools


class PastCells:
    """Many keys' counts for each past cell of time (usually an hour), indexed by key number."""

    def __init__(self, layout: Layout) -> None:
        self.layout = layout
        shape = 0, layout.slots, layout.rows
        self._trials, self._rates = np.zeros(shape, np.uint8), np.zeros(shape, "<u2")
        self._bursts = np.zeros(shape, np.uint8)  # the variance among each cell's windows
        self._residuals = np.zeros((0, _SUMS, layout.rows), "<f4")
        # The tables below are derived from those above, so they are not saved. `refresh` recomputes
        # each day (row) that is not `_is_summed`, and each hour (slot) that is not `_is_pooled`.
        self._rows = np.zeros((0, 2, layout.rows), np.float32)  # successes and failures
        self._is_summed = np.zeros((0, layout.rows), bool)
        self._is_outlier = np.zeros((0, layout.rows), bool)
        self._slots = np.zeros((0, 3, layout.slots), np.float32)  # successes, failures, days
        self._is_pooled = np.zeros((0, layout.slots), bool)

    @property
    def tables(self) -> tuple[NDArray[Any], ...]:
        """The arrays with a row for each key number. The caller resizes and clears them."""
        flags = self._is_summed, self._is_outlier, self._is_pooled
        return *self._saved, self._rows, self._slots, *flags

    @property
    def _saved(self) -> tuple[NDArray[Any], ...]:
        return self._residuals, self._trials, self._rates, self._bursts

    def has_blocks(self, keys: Ints | int) -> Bools:
        """Whether each key has any data to save in each block of `_BLOCK` rows."""
        return _by_block(self._trials[keys].any(axis=-2) | (self._residuals[keys, 0] > 0))

    def dump(self, keys: Ints, block: int) -> list[bytes]:
        """Each key's bytes for a block. Trailing zeros are cut, so often-zero `_bursts` is last."""
        parts = self._block(block)
        rows = np.empty(len(keys), _record(parts))
        for name, part in parts.items():
            rows[name] = part[keys]
        return list(rows.view(f"S{rows.itemsize}").tolist())

    def load(self, keys: Ints, block: int, dumped: list[bytes]) -> None:
        parts = self._block(block)
        rows = np.array(dumped, f"S{_record(parts).itemsize}").view(_record(parts))
        for name, part in parts.items():
            part[keys] = rows[name]

    def _block(self, block: int) -> dict[str, NDArray[Any]]:
        rows = slice(block * _BLOCK, (block + 1) * _BLOCK)
        return {str(place): table[..., rows] for place, table in enumerate(self._saved)}

    def close(self, keys: Ints, cell: int, counts: Counts, sums: Residuals, until: int) -> Bools:
        """Store these keys' counts for a finished `cell`, and record the cells from then to `until`
        as empty. Return whether each block of each key has changed, and so needs saving."""
        layout = self.layout
        changed = np.zeros((len(keys), layout.rows), bool)
        slot, row, replaces = layout.place(cell)
        if replaces:
            self._empty(keys, np.array([cell]), changed)
        is_used = sums.windows > 0
        self._store(
            (keys[is_used], slot, row), Counts(*np.array(counts)[:, is_used]), sums.windows[is_used]
        )
        self._residuals[keys, :, row] += np.column_stack(sums)
        self._is_pooled[keys, slot] = False
        changed[:, row] |= is_used
        if until > cell + 1:
            passed = np.arange(max(cell + 1, until - layout.period), until)
            self._empty(keys, passed[layout.place(passed)[2]], changed)
        self._is_summed[keys] &= ~changed
        return _by_block(changed)

    def _counts(self, cells: Any) -> tuple[Floats, Floats]:
        return _decoded(self._trials[cells], self._rates[cells])

    def _store(self, cells: Any, counts: Counts, windows: Floats) -> None:
        """Add the counts to these cells. In a long span, a cell may already hold earlier weeks."""
        successes, failures = np.add(self._counts(cells), counts[:2])
        bursts = _BURST.values[self._bursts[cells]] + usual_fit.burst(counts, windows)
        self._bursts[cells] = _BURST.codes(bursts / (1 + (self._trials[cells] > 0)))
        self._trials[cells] = _TRIALS.codes(successes + failures)
        with np.errstate(divide="ignore"):
            codes = np.rint(np.log(failures / successes) * _CODES_PER_LOG_ODDS) + _EVEN_ODDS
        self._rates[cells] = np.clip(codes, 0, len(_RATES) - 1)

    def _empty(self, keys: Ints, cells: Ints, changed: Bools) -> None:
        slots, rows, _ = self.layout.place(cells)
        which, place = np.nonzero(self._trials[keys[:, None], slots, rows])
        for table in (self._trials, self._rates, self._bursts):
            table[keys[which], slots[place], rows[place]] = 0
        self._is_pooled[keys[which], slots[place]] = False
        changed[which, rows[place]] = True
        if len(days := rows[slots == 0]):
            changed[:, days] |= self._residuals[keys[:, None], 0, days] > 0
            self._residuals[keys[:, None], :, days] = 0

    def fit(self, keys: Ints, cell: int) -> Fit:
        """Predict each key's usual failure rate, and its variance, during this cell of time."""
        layout = self.layout
        slot, row, _ = layout.place(cell)
        daily = self.refresh(keys)
        successes, failures, days = _parts(self._slots, keys)
        sums = Residuals(*_parts(self._residuals, keys))
        cells, windows = row_sums(days), row_sums(sums.windows)

        mean, doubt, hourly = usual_fit.slot_mean(successes, failures, days >= FEWEST_DAYS, slot)
        size = row_sums(successes + failures) / np.maximum(windows, 1)
        variance, lasting = usual_fit.spread(sums, size * mean * (1 - mean))
        doubt += hourly + variance / np.maximum(windows, 1) + _UNSEEN_SWINGS * layout.youth(cells)
        weeks = (row - np.arange(_WEEK, layout.rows + 1, _WEEK)) % layout.rows
        bursts = self._bursts[keys, slot]
        # Allow more variance in an hour whose windows usually differ, as when a short job runs.
        if layout.slots > 1 and bursts.any():
            values, is_present = _BURST.values[bursts], self._trials[keys, slot] > 0
            burst = usual_fit.median(values, is_present, is_low=True)
            if layout.knows_weekdays:  # also allow bursts seen on this weekday in 2 or more weeks
                is_week = np.ones((len(keys), len(weeks)), bool)
                burst = np.maximum(burst, usual_fit.median(values[:, weeks], is_week, is_low=True))
            doubt += np.maximum(burst - variance, 0) * (days[:, slot] >= FEWEST_DAYS)
        if layout.knows_weekdays:
            good, bad = self._counts((keys[:, None], slot, weeks))
            mean, added = usual_fit.weekday_mean(good, bad, mean, variance)
            doubt += added

        widest = 1 / (_LEAST_STRENGTH * mean * (1 - mean))
        parts = [variance + doubt, lasting + doubt, np.minimum(daily, lasting) + doubt - hourly]
        variance, lasting, daily = np.clip(parts, _LEAST_VARIANCE, widest)
        is_ready = (windows >= layout.windows) & (cells >= _FEWEST_CELLS)
        return Fit(np.where(cells > 0, mean, np.nan), variance, lasting, daily, is_ready)

    def refresh(self, keys: Ints) -> Floats | float:
        """Recompute the keys' stale totals by day and by hour. Return the variance among days."""
        daily = self._weigh_days(keys) if self.layout.slots > 1 else np.inf
        self._pool_slots(keys)
        return daily

    def _weigh_days(self, keys: Ints) -> Floats:
        """Mark the days with an unusual rate as outliers, and return the variance among the rest.
        Whole days are checked because a quiet key's incident may not show in any single hour."""
        which, rows = np.nonzero(~self._is_summed[keys])
        stale = self._counts((keys[which], slice(None), rows))
        self._rows[keys[which], :, rows] = np.column_stack([row_sums(each) for each in stale])
        self._is_summed[keys] = True
        successes, failures = _parts(self._rows, keys)
        has_enough = row_sums(successes + failures > 0) >= 3  # of 2 days, either may be the odd one
        is_outlier = ~usual_fit.inliers(successes, failures) & has_enough[:, None]
        self._is_pooled[keys[(is_outlier != self._is_outlier[keys]).any(axis=1)]] = False
        self._is_outlier[keys] = is_outlier
        return usual_fit.daily_spread(successes * ~is_outlier, failures * ~is_outlier)

    def _pool_slots(self, keys: Ints) -> None:
        which, stale = np.nonzero(~self._is_pooled[keys])
        for some in chunks(len(which), self.layout.rows):  # in chunks, as every slot may be stale
            numbers, slots = keys[which[some]], stale[some]
            places = numbers * self.layout.slots + slots  # `take` is quicker than two indexes
            trials, rates = (
                table.reshape(-1, self.layout.rows).take(places, axis=0)
                for table in (self._trials, self._rates)
            )
            trials *= ~self._is_outlier.take(numbers, axis=0)
            pooled = usual_fit.pooled(*_decoded(trials, rates))
            self._slots[numbers, :, slots] = np.column_stack([*pooled, row_sums(trials > 0)])
        self._is_pooled[keys] = True


def _decoded(trial_codes: NDArray[Any], rate_codes: NDArray[Any]) -> tuple[Floats, Floats]:
    trials, rates = _TRIALS.values.take(trial_codes), _RATES.take(rate_codes)
    return trials * (1 - rates), trials * rates


def _parts(table: NDArray[np.float32], keys: Ints) -> Floats:
    """Select these keys from a table indexed [key, field, …], and return it as [field, key, …]."""
    return np.ascontiguousarray(table.take(keys, axis=0).swapaxes(0, 1), float)


def _record(parts: dict[str, NDArray[Any]]) -> np.dtype[np.void]:
    """A record type that holds one key's entries from each of these tables, end to end."""
    return np.dtype([(name, part.dtype, part.shape[1:]) for name, part in parts.items()])


def _by_block(is_row_marked: Bools) -> Bools:
    starts = np.arange(0, is_row_marked.shape[-1], _BLOCK)
    return np.logical_or.reduceat(is_row_marked, starts, axis=-1)
