"""One key's counts by slice and time as arrays, and what is to blame in a period of that time."""

from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import numpy as np
import polars as pl

from bbstream.bayes.arrays import Bools, Floats
from bbstream.bayes.blame.cells import Cells, Counts
from bbstream.bayes.blame.mix import grown_slice, has_arrived
from bbstream.bayes.blame.model import Cause, diagnose
from bbstream.causes import wording
from bbstream.causes.finding import Finding, Slice, Verdict
from bbstream.causes.tally import MOST_VALUES, RARE, Layout
from bbstream.events.model import NESTED
from bbstream.text import percent

_NAMELESS = frozenset([RARE, NESTED])  # placeholders for many values, so never blamed


class _Sums(NamedTuple):
    """The events and the failures of each cell in one period, scaled up if they were sampled."""

    n: Floats
    failures: Floats

    def rate(self, cells: Bools | slice = slice(None)) -> float | None:
        n = self.n[cells].sum()
        return float(1 - self.failures[cells].sum() / n) if n else None


class Traffic:
    def __init__(self, layout: Layout, rows: pl.DataFrame) -> None:
        self._nested = [layout.fields[column] for column in layout.nested(rows)]
        rows = layout._replace(keys=[]).without_rare(rows, MOST_VALUES)
        self._names = list(layout.fields.values())
        self._values: list[list[str | None]] = []  # for each field, its values, indexed by code
        self.codes = np.empty((len(self._names), rows.height), np.int16)  # by field and row
        # For each field, its true number of values over the number left after merging rare ones.
        self._crowds = np.ones(len(self._names))
        for field, column in enumerate(rows.select(list(layout.fields))):
            values = column.unique().sort(nulls_last=True)
            codes = column.cast(pl.Enum(values.drop_nulls())).to_physical().cast(pl.Int16)
            self.codes[field] = codes.fill_null(len(values) - 1).to_numpy()
            self._values.append(values.to_list())
            if RARE in self._values[-1]:  # assume that each rare event had a value of its own
                self._crowds[field] += rows["n"].filter(column == RARE).sum() / len(values)
        self._cells, cell = Cells.of(self.codes)
        self.counts = Counts(cell, *(rows[name].to_numpy() for name in ("time", "n", "failures")))
        self._shown = Counts(
            cell, *(each.to_numpy() for each in rows["time", "all_n", "all_failures"])
        )
        self.is_sampled: Bools = self._shown.n != self.counts.n  # for each row

    def totals(self) -> tuple[int, int]:
        """The key's total events and failures, scaled up if they were sampled."""
        return round(self._shown.n.sum()), round(self._shown.failures.sum())

    def compare(self, is_calm: Bools, is_present: Bools, log_choices: float = 0) -> Finding:
        """Finds what is to blame in the `is_present` rows, by comparing them with the `is_calm`
        rows that are earlier, or failing that later. With no calm rows, slices are compared with
        each other."""
        times = self.counts.time
        is_past = is_calm & (times < times[is_present].min(initial=times.max() + 1))
        past, present = self._sums(is_past if is_past.any() else is_calm), self._sums(is_present)
        n, failures, before = round(present.n.sum()), round(present.failures.sum()), past.rate()
        is_estimate = bool(self.is_sampled[is_calm | is_present].any())
        found = partial(Finding, n=n, failures=failures, before=before, is_estimate=is_estimate)
        if not failures:
            verdict = Verdict.UNCHANGED if n else Verdict.UNCLEAR
            return found(verdict, wording.no_failures(n) if n else wording.NO_EVENTS)
        periods = self.counts.where(is_calm), self.counts.where(is_present)
        diagnosis = diagnose(self._cells, *periods, self._crowds, log_choices)
        rate = 1 - failures / n
        if slices := self._slices(diagnosis.causes, diagnosis.expected, past, present):
            return found(Verdict.SLICES, " ".join(_blamed(slices, before is not None)), slices)
        if before is None:
            text = f"The rate is {percent(rate)}, and no slice stands out. {wording.NO_PAST}"
            return found(Verdict.UNCLEAR, text + self._absences)
        moved = f"The rate {wording.moved(before, rate)}"
        if diagnosis.has_risen and diagnosis.is_even and not (diagnosis.causes or self._nested):
            text = f"{moved}, and all slices changed alike, so none is to blame."
            return found(Verdict.ALIKE, f"{text} Look at what they share.{self._absences}")
        if grown := grown_slice(self._cells, past, present, diagnosis.expected):
            is_own, named = grown.cells[self.counts.cell], self._slice(grown, past, present, 0)
            if has_arrived(self.counts.where(is_past), is_own[is_past]):
                return self.compare(is_calm & ~is_own, is_present, log_choices)
            if _NAMELESS.isdisjoint(named.values.values()):
                old, new = (percent(e.n[grown.cells].sum() / e.n.sum()) for e in (past, present))
                always = "" if named.before is None else f", at {percent(named.before)}"
                text = (
                    f"{moved}, but no slice got worse. The slice {named} was always bad{always}, "
                    f"and its share of the traffic grew from {old} to {new}."
                )
                return found(Verdict.MIX, text)
        if suspects := self._slices(diagnosis.suspects, diagnosis.expected, past, present):
            text = (
                f"{moved}, but no slice is surely to blame. The slice {suspects[0]} did worst, at "
                f"{percent(suspects[0].rate)}, but slices like it may dip that far by themselves."
            )
            return found(Verdict.UNCLEAR, text, suspects=suspects)
        if (diagnosis.has_risen or diagnosis.causes or grown) and rate < before:
            why = "There may be too few events to tell, or the cause may be in another field."
            text = f"{moved}, but no slice stands out. {why}"
            return found(Verdict.UNCLEAR, text + self._absences)
        return found(Verdict.UNCHANGED, _unchanged(before, rate))

    @property
    def _absences(self) -> str:
        """A sentence for each field that can't be read, which may be why no slice is named."""
        fields = zip(self._names, self._values, strict=True)
        absent = (f" No event has the field {name}." for name, values in fields if values == [None])
        return "".join([*absent, *(f" {wording.nested(name)}" for name in self._nested)])

    def _sums(self, is_kept: Bools) -> _Sums:
        rows = self._shown.where(is_kept)
        return _Sums(*rows.by(rows.cell, len(self._cells)))

    def _slices(
        self, causes: list[Cause], rates: Floats, past: _Sums, present: _Sums
    ) -> tuple[Slice, ...]:
        """`rates` has each cell's rate of failure, had nothing changed."""
        if not causes:
            return ()
        is_named = np.any([each.cells for each in causes], axis=0)
        expected = rates if past.n.any() else 1 - (present.rate(~is_named) or 0)
        extra = present.failures - present.n * expected
        whole = max(extra.sum(), extra[is_named].sum(), 1e-9)
        shares = np.clip([extra[each.cells].sum() / whole for each in causes], 0, 1).tolist()
        slices = (self._slice(c, past, present, s) for c, s in zip(causes, shares, strict=True))
        named = (each for each in slices if _NAMELESS.isdisjoint(each.values.values()))
        return tuple(sorted(named, key=lambda each: -each.share))

    def _slice(self, cause: Cause, past: _Sums, present: _Sums, share: float) -> Slice:
        codes = self._cells.codes[:, cause.cells.argmax()]
        values = {self._names[field]: self._values[field][codes[field]] for field in cause.fields}
        n, failures = (round(each[cause.cells].sum()) for each in present)
        return Slice(values, n, failures, past.rate(cause.cells), share)


def _blamed(slices: tuple[Slice, ...], has_past: bool) -> Iterator[str]:
    for index, each in enumerate(slices):
        rate = f"{'it is new, ' * has_past}its rate is {percent(each.rate)}"
        if each.before is not None:
            rate = f"its rate fell from {percent(each.before)} to {percent(each.rate)}"
        share = f"it has {each.share:.0%} of the extra failures"
        yield f"{'Another' if index else 'The'} slice to blame is {each}: {rate}, and {share}."
    if not has_past:
        yield wording.NO_PAST


def _unchanged(before: float, rate: float) -> str:
    if percent(before) == percent(rate):
        return f"Nothing changed: the rate is still {percent(rate)}, and no slice stands out."
    if rate > before:
        return f"Nothing changed for the worse: the rate {wording.moved(before, rate)}."
    went = f"went from {percent(before)} to {percent(rate)}"
    return f"Nothing changed beyond chance: the rate {went}, and no slice stands out."
