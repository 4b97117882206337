"""Which slices' failure rates rose, by Bayesian model comparison.

A model names up to three slices. Each of them has a rise of its own, and all other cells share one
*background* change, which may be none. The model with no slice says that everything changed alike.
A cell's failures are beta-binomial around its past rate, moved by the change that applies to it.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from bbstream.bayes.arrays import Bools, Floats, Ints
from bbstream.bayes.blame.cells import (
    MOST_BLOCKS,
    MOST_FIELDS,
    Baseline,
    Cells,
    Counts,
    Dispersion,
    Fields,
    baseline,
    blocks,
    dispersion,
    pooled_rate,
    spikes,
    sums,
    surprise,
    with_odds,
)
from bbstream.bayes.blame.changes import Change, Changes, log_sum
from bbstream.bayes.blame.fields import excess, telling_fields
from bbstream.bayes.blame.wander import Period, rise_evidence

MOST_SLICES = 3

_SURE = math.log(20)  # A slice is blamed only if the odds that it got worse exceed 20 to 1.
# The log odds needed that a slice's rise is real, and not noise like that of similar slices. They
# are lower if the onset was given than if it was found, since trouble was already suspected.
_BEYOND_GIVEN, _BEYOND_FOUND = math.log(2), math.log(10)
_LEAST_SHARE = 0.1  # A slice with a smaller share of the extra failures is not named as a cause.
_LEAST_FREEDOM = 8  # The fewest degrees of freedom of the Student's t in `_discounted`.
_CANDIDATES = 40
_MOST_PEERS = 24  # A slice's usual noise is learnt from this many slices, the nearest in size.


class Cause(NamedTuple):
    fields: Fields
    cells: Bools


class Diagnosis(NamedTuple):
    causes: list[Cause]
    suspects: list[Cause]  # slices that got worse, but no more than similar ones do by chance
    expected: Floats  # each cell's expected failure rate if nothing had changed
    has_risen: bool  # whether the failure rate of all cells together rose by more than chance
    is_even: bool  # whether the counts show that all slices' failure rates rose about equally


class _Candidate(NamedTuple):
    cause: Cause
    log_prior: float


def diagnose(
    cells: Cells, calm: Counts, present: Counts, crowds: Floats, log_choices: float = 0
) -> Diagnosis:
    """Finds the slices whose failure rates are higher in `present` than in `calm`, the other times.

    If `calm` is empty, slices are compared with each other. `crowds` is each field's true number of
    values, as a multiple of the number in `cells`, where rare ones are merged. If `present` was
    picked as the worst of many periods, `log_choices` is the log of how many.
    """
    beyond = _BEYOND_FOUND if log_choices else _BEYOND_GIVEN
    if (calm.time > present.time.max()).any():  # A rise that has ended is likelier to be noise.
        beyond += log_choices
    fields = telling_fields(cells, calm, present)
    log_sets = math.log(math.comb(len(cells.codes), min(len(fields), MOST_FIELDS)))
    log_sets -= math.log(math.comb(len(fields), min(len(fields), MOST_FIELDS)))
    coarse, cell = Cells.of(cells.codes[list(fields)])
    calm, present = (each._replace(cell=cell[each.cell]) for each in (calm, present))
    model = _Model(coarse, calm, present, crowds[list(fields)], _SURE + log_choices + log_sets)
    causes, suspects = (
        [Cause(tuple(fields[at] for at in each.fields), each.cells[cell]) for each in found]
        for found in model.causes(beyond + log_sets)
    )
    return Diagnosis(
        causes, suspects, model.baseline.rate[cell], model.has_risen(), model.is_even()
    )


class _Model:
    def __init__(
        self, cells: Cells, calm: Counts, present: Counts, crowds: Floats, sure: float
    ) -> None:
        self._cells, self._crowds, self._sure = cells, crowds, sure
        self._history, self._present = calm, present
        self._is_spike = spikes(cells, calm, int(np.ptp(present.time)) + 1)
        calm = calm.where(~self._is_spike)
        is_earlier = calm.time < present.time.min()
        past = calm.where(is_earlier) if is_earlier.any() else calm
        self._has_past = bool(len(past.n))
        # Estimate noise from the calm period, or from `present` if there is too little calm.
        is_long = self._has_past and calm.time.min() < calm.time.max()
        self._calm = calm if is_long else present
        self._block = blocks(self._calm, int(np.ptp(present.time)) + 1)
        noise = dispersion(self._calm, self._block)
        self._burst, self._burst_size = noise.burst, noise.burst_size
        self._n, self._failures = (c / noise.burst for c in present.by(present.cell, len(cells)))
        self._past_n, past_failures = (c / noise.burst for c in past.by(past.cell, len(cells)))
        if self._has_past:
            self.baseline = baseline(cells, self._past_n, past_failures)
        else:
            rate = pooled_rate(self._n.sum(), self._failures.sum())
            self.baseline = Baseline(np.full(len(cells), rate), np.zeros(len(cells)))
        self._spread = noise.spread + self.baseline.doubt
        self._expected = self._n * self.baseline.rate
        self._changes = Changes(self._n, self._failures, self.baseline.rate, self._spread)
        self._everything = self._n > 0

    def causes(self, beyond: float) -> tuple[list[Cause], list[Cause]]:
        """Returns the slices that surely got worse, and those whose rise may be only noise.

        Adds slices greedily, and tries one more after one that doesn't help: if two regions of
        three are bad, neither stands out alone. A sure slice has log odds of `beyond` over noise.
        """
        changes, rest = self._changes, self._everything
        # For each size of change in the other cells, the log evidence that `found`'s slices rose.
        rises = np.zeros(changes.sizes.shape)
        to_beat = log_sum(changes.background(changes.of(rest), self._has_past)) + _SURE
        found: list[tuple[_Candidate, Bools]] = []  # each slice, and its cells in no earlier slice
        kept, background = 0, changes.no_change
        while len(found) < min(MOST_SLICES, kept + 2):
            if not (candidates := list(self._candidates(rest))):
                break
            inside = np.stack([changes.of(each.cause.cells & rest) for each in candidates])
            outside = changes.of(rest) - inside
            own = changes.rise(inside, self._has_past) + rises
            own += np.array([[each.log_prior] for each in candidates])
            joint = own + changes.background(outside, self._has_past)
            best = int(log_sum(joint).argmax())
            chosen, rises = candidates[best], own[best]
            found.append((chosen, chosen.cause.cells & rest))
            rest = rest & ~chosen.cause.cells
            if (score := log_sum(joint[best])) > to_beat:
                step = int(joint[best].argmax())
                background = Change.likeliest(outside[best], step)
                kept, to_beat = len(found), score + _SURE
        if self._has_past and background.step < changes.none:
            background = changes.no_change  # Don't blame a slice just because the others improved.
        causes, suspects = list[Cause](), list[Cause]()
        for each, cells in found[:kept]:
            if self._stands_out(each, cells, background):
                is_sure = self._against_tails(each, cells, background) > beyond
                (causes if is_sure else suspects).append(each.cause)
        return causes, suspects

    def has_risen(self) -> bool:
        changes, whole = self._changes, np.zeros(len(self._cells), np.intp)
        evidence = log_sum(changes.of(self._everything)[0], axis=0)
        gain = evidence[changes.none :].max() - evidence[: changes.none + 1].max()
        return self._discounted(gain, self._everything, whole, changes.no_change) > self._sure

    def is_even(self) -> bool:
        """Whether the extra failures are spread over all values of every field, with none far below
        its share. False if there are too few events to tell."""
        extra, passes = self._failures - self._expected, self._n - self._expected
        is_told = False
        for fields in self._cells.combinations(most=1):
            group = self._cells.slices(fields)
            seen, usual, room = (sums(group, each) for each in (extra, self._expected, passes))
            fair = extra.sum() * np.minimum(usual / usual.sum(), room / room.sum())
            variance = usual * room / np.maximum(usual + room, 1e-9)
            can_tell = fair > 3 * np.sqrt(variance + np.abs(fair))
            if (seen < fair / 3)[can_tell].any():
                return False
            is_told |= bool(can_tell.sum() > 1)
        return is_told

    def _candidates(self, rest: Bools) -> Iterator[_Candidate]:
        """The slices that score highest in a quick Poisson test, among the cells of `rest`."""
        cells, indexes = self._cells, np.flatnonzero(rest)
        weight = 1 / (1 + self._spread * self._expected * (1 - self.baseline.rate))
        seen, expected = (weight * self._failures)[indexes], (weight * self._expected)[indexes]
        combinations, ranked = list(cells.combinations()), []
        for fields in combinations:
            group = cells.slices(fields)[indexes]
            inside, wanted = sums(group, seen), sums(group, expected)
            if (count := np.count_nonzero(wanted)) < 2:
                continue
            # The prior is equal for slices of 1, 2 and 3 fields, and is split evenly within each.
            peers = sum(len(each) == len(fields) for each in combinations)
            log_prior = -math.log(peers * count) - np.log(self._crowds[list(fields)]).sum()
            raised = np.flatnonzero((gain := excess(inside, wanted)) > 0)
            best = raised[np.argsort(-gain[raised], kind="stable")[:_CANDIDATES]]
            ranked += [(-gain[at] - log_prior, fields, at, log_prior) for at in best]
        for _, fields, at, log_prior in sorted(ranked)[:_CANDIDATES]:
            yield _Candidate(Cause(fields, cells.slices(fields) == at), log_prior)

    def _stands_out(self, named: _Candidate, cells: Bools, background: Change) -> bool:
        """Whether the slice has enough of the extra failures, and rose beyond its peers' noise."""
        extra = self._failures - self._expected
        if extra[cells].sum() < _LEAST_SHARE * max(extra.sum(), 0):
            return False
        inside, peers = self._changes.of(cells), self._cells.slices(named.cause.fields)
        gain = self._changes.rise(inside, self._has_past)[background.step] - inside[background]
        return self._discounted(gain, cells, peers, background) + named.log_prior > self._sure

    def _against_tails(self, named: _Candidate, cells: Bools, background: Change) -> float:
        """The log odds that the slice's failure rate rose, against the noise of similar slices."""
        if self._calm is self._present:  # There is no past to learn the noise from.
            return math.inf
        group, rate = self._cells.slices(named.cause.fields), self.baseline.rate
        sizes = sums(group, (self._past_n + self._n) * rate)
        sizes /= sizes[group[cells.argmax()]]
        known = np.unique(group[self._past_n > 0])
        peers = known[np.argsort(np.abs(np.log(sizes[known])), kind="stable")[:_MOST_PEERS]]
        row = np.full(len(sizes), -1)
        row[peers] = np.arange(len(peers))
        # Drop this slice's past spikes, which may be the same incident. Other slices' are noise.
        past = self._history.where(~(self._is_spike & named.cause.cells[self._history.cell]))
        present = Period(self._present, cells - 1, self._changes.applied(background, rate))
        evidence = rise_evidence(Period(past, row[group], rate), present, self._burst)
        # Spread half of the prior by slice size, or many tiny slices would dilute a large one's.
        return evidence + named.log_prior + math.log((1 + 1 / sizes[sizes > 0].mean()) / 2)

    def _discounted(self, gain: float, cells: Bools, peers: Ints, background: Change) -> float:
        """Reduces `gain`, a log Bayes factor that wrongly took these cells to be independent.

        A slice's cells may drift together, as far as its `peers` do, and they share the error in
        its past rate. That drift is itself an estimate, so the result follows Student's t.
        """
        changes, rate = self._changes, self.baseline.rate[cells]
        variances = self._expected[cells] * (1 - rate)
        spread = self._spread[cells] + changes.spreads[background.unevenness, background.step]
        information = (variances / (1 + spread * variances)).sum()
        noise = dispersion(self._calm._replace(cell=peers[self._calm.cell]), self._block)
        # If other slices changed too, that change is a noisy estimate, so double the variance.
        wander = noise.spread * (1 if background.step == changes.none else 2)
        factor = max(1, information * (noise.burst / self._burst / variances.sum() + wander))
        if self._has_past:
            past_variance = (self._past_n[cells] * rate * (1 - rate)).sum()
            factor += min(information / (1 + past_variance), self._n.sum() / self._past_n.sum())
        gain = max(0, min(gain / factor, self._most_gain(cells, background, wander, noise)))
        freedom = np.count_nonzero(np.bincount(peers)) * min(self._block.max(), MOST_BLOCKS)
        freedom = max(freedom, _LEAST_FREEDOM)
        return float(freedom / 2 * np.log1p(2 * gain / freedom))

    def _most_gain(
        self, cells: Bools, background: Change, wander: float, noise: Dispersion
    ) -> float:
        """A cap on the log Bayes factor, as the Beta model overstates how rare large rises are. The
        cap is the weaker of the evidence against normal noise in log odds and against bursts."""
        changes = self._changes
        usual = changes.sizes[background.step]
        rise = changes.sizes[changes.by_step(changes.of(cells)).argmax()] - usual
        n, seen = (self._burst * each[cells].sum() for each in (self._n, self._failures))
        rate = with_odds(self._burst * self._expected[cells].sum() / n, np.exp(usual))
        size = max(self._burst_size, noise.burst_size)
        return float(min(rise**2 / (2 * wander), surprise(seen, n * rate, size) / (1 - rate)))
