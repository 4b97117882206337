"""When a rate has left its usual range, and when it is back. docs/usual.md has the method.

The rule watches for too many of one outcome: failures for `below usual`, and successes for `above
usual`. A `count` is of that outcome, and so is a `mean`.

A single window can fire the rule. A quiet key's windows have too few events for that, so windows in
a row with too many of the outcome are also summed into a *streak*. A streak is judged like one
window, with only the variance that doesn't average out. Everything works on many keys at once.
"""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
import scipy

from bbstream.bayes.arrays import Bools, Floats, Ints
from bbstream.bayes.beta_binomial import at_least
from bbstream.bayes.incident import ODDS, SHORTEST_RECOVERY
from bbstream.bayes.usual import Usual, shapes
from bbstream.spec.durations import UNITS

# To fire, the outcome needs this many times its usual odds, and this many more events than usual.
LEAST_RATIO, LEAST_EXTRA = 1.2, 3
FALSE_ALERTS = 0.01  # the false alerts allowed for each key in 30 days, if the model fits exactly
_LARGEST_CHANCE = 1e-4
_STREAK_CAUTION = 10
_ROUGHNESS = 4  # how far `_surprise` may fall short of the exact -log(tail probability)
_LEANING_RATIO = 1.7  # keep summing windows while the outcome's odds are over 1.7 times usual
_SEVERE_RATIO = 5  # odds over 5 times those before an incident are too high for a daily cycle
_LONGEST_RECOVERY = UNITS["h"]
# Half of the variance that neighbouring windows share, but whole days don't, averages out in 6h.
_FADING = 6 * UNITS["h"]
_WITHIN_RANGE = 2.0  # what `_surprise` gives for a count two standard deviations above usual
_SUMS = 8  # how many sums a `Streak` keeps for each key

# A key's *watch* is what the rule remembers of it: the fields of `_Watch`, as a column of numbers.
WATCH_SIZE, IS_FIRING = 2 * _SUMS + 4, _SUMS


class Streak:
    """Sums over consecutive windows, with a column for each key."""

    def __init__(self, sums: Floats) -> None:
        self.sums = sums
        self.windows, self.duration, self.trials, self.outcomes, self.expected = sums[:5]
        # Sums of three parts of the windows' variance: a window's own, one shared with neighbours,
        # and one shared all day. The weight is the expected count, squared for the first part.
        self._passing, self._fading, self._daily = sums[5:]

    @property
    def mean(self) -> Floats:
        return np.asarray(self.expected / self.trials)

    @property
    def variance(self) -> Floats:
        """The variance of the log odds of a healthy streak."""
        fading = self._fading / (1 + self.duration * (1 - 1 / self.windows) / _FADING)
        return np.asarray((self._passing / self.expected + fading + self._daily) / self.expected)

    def exceeds(self, ratio: float) -> Bools:
        return _exceeds(self.outcomes, self.trials, self.expected, ratio)

    def leans(self) -> Bools:
        """Whether the outcome's odds are far enough above usual to keep summing these windows."""
        return self.exceeds(_LEANING_RATIO)


class _Watch(NamedTuple):
    trouble: Floats  # the `Streak` sums of the windows that have looked bad
    is_firing: Floats
    # These four are zero unless the key is firing: the usual rate when the incident began, when it
    # began, when it last looked bad, and the `Streak` sums of the windows since then.
    old_mean: Floats
    began: Floats
    last_bad: Floats
    recovery: Floats

    @classmethod
    def of(cls, watches: Floats) -> Self:
        """Name the rows of `watches`. The fields are views, so writing to one changes `watches`."""
        return cls._make((watches[:_SUMS], *watches[_SUMS:-_SUMS], watches[-_SUMS:]))


def is_sure(
    count: Floats, trials: Floats, mean: Floats, variance: Floats, chance: Floats | float
) -> Bools:
    """Whether each count is well above the usual, and less likely than `chance` at that rate."""
    expected, (other_shape, shape) = trials * mean, shapes(mean, variance)
    rows = _exceeds(count, trials, expected, LEAST_RATIO)
    rows &= count - expected >= LEAST_EXTRA
    # The exact tail probability is slow, so first rule out counts near the mean, as most are.
    scatter = expected * (1 - mean) * (1 + (trials - 1) / (shape + other_shape + 1))
    rows &= (count - expected) ** 2 > 2 * scatter
    if not rows.any():
        return rows
    count, trials, mean, shape, other_shape, chance = (
        np.broadcast_to(each, len(rows))[rows]
        for each in (count, trials, mean, shape, other_shape, chance)
    )
    # An obvious outage needs only an upper bound on its tail. To reach this count, either the true
    # rate was over `halfway`, or the count was high for a rate under it. Chernoff bounds each.
    halfway = (mean + count / trials) / 2
    misfits = _misfit(shape, shape + other_shape, halfway), _misfit(count, trials, halfway)
    tails = np.exp(-misfits[0]) + np.exp(-misfits[1])
    if (is_open := tails >= chance).any():
        tails[is_open] = at_least(*np.array([count, trials, shape, other_shape])[:, is_open])
    rows[rows] = tails < chance
    return rows


@dataclass(frozen=True)
class Judge:
    """Decides when `below usual` or `above usual` fires and ends, for one window size and step."""

    chance: float  # a window fires the rule if a count as high as its own is less likely than this
    step_length: int
    share: float  # step / size: the share of a window that doesn't overlap the previous window
    span: int

    @classmethod
    def of(cls, size: int, step: int, span: int) -> Self:
        chance = min(_LARGEST_CHANCE, FALSE_ALERTS * math.sqrt(size * step) / (30 * UNITS["d"]))
        return cls(chance, step, step / size, span)

    def window(self, trials: Floats, outcomes: Floats, usual: Usual) -> Streak:
        """Each window as a `Streak`. Overlapping windows are scaled, so each event counts once."""
        mean, variance, lasting, daily = usual
        expected, ones = self.share * trials * mean, np.ones(len(trials))
        parts = trials * mean * (variance - lasting), lasting - daily, daily
        sums = ones, ones * self.step_length, self.share * trials, self.share * outcomes, expected
        return Streak(np.array([*sums, *(expected * part for part in parts)]))

    def step(self, watches: Floats, window: Streak, now: Ints, is_sure: Bools) -> Floats:
        """Return each key's state (`_Watch`) after one more window, which ends at `now`.
        `is_sure` says whether that window alone is bad enough to fire the rule."""
        # A key with no events keeps its state. A key with events but no usual rate is reset.
        after = np.where(window.trials > 0, 0, watches)
        is_judged, is_firing = window.expected > 0, watches[IS_FIRING] > 0
        for is_chosen, step in ((~is_firing, self._look_out), (is_firing, self._go_on)):
            if len(keys := np.flatnonzero(is_judged & is_chosen)):
                own, windows = watches.take(keys, axis=1), window.sums.take(keys, axis=1)
                step(own, Streak(windows), now[keys], is_sure[keys])
                after[:, keys] = own
        return after

    def _look_out(self, watches: Floats, window: Streak, now: Ints, fires: Bools) -> None:
        """Add a window to the state of keys that are not firing, and fire those that should."""
        watch = _Watch.of(watches)
        trouble = Streak(watch.trouble + window.sums)
        leans, restarts = trouble.leans(), fires
        is_news = leans & ~fires & (trouble.windows > 1) & (window.outcomes > window.expected)
        if is_news.any():
            # If this window is more surprising alone, drop the earlier ones, which would dilute it.
            surprise, chance = _surprise(trouble), self._streak_chance(trouble.windows)
            restarts = fires | (is_news & (surprise < _surprise(window)))
            is_near = is_news & ~restarts & (surprise > -np.log(chance) - _ROUGHNESS)
            counts = np.floor(trouble.outcomes + 1e-9) * is_near, np.rint(trouble.trials).clip(1)
            fires = fires | is_sure(*counts, trouble.mean, trouble.variance, chance)
        watch.trouble[:] = np.where(restarts, window.sums, np.where(leans, trouble.sums, 0))
        if fires.any():
            trouble, end = Streak(watch.trouble[:, fires]), now[fires]
            watch.is_firing[fires], watch.old_mean[fires] = 1, trouble.mean
            watch.began[fires], watch.last_bad[fires] = end - trouble.duration, end

    def _streak_chance(self, windows: Floats) -> Floats:
        """The tail probability under which a sum of this many windows fires the rule. It starts
        stricter than a single window's, because sums of every length are tested. It loosens with
        length, because fewer long sums fit in a month to raise false alerts."""
        chance = np.minimum(self.chance * np.maximum(windows * self.share, 1), _LARGEST_CHANCE)
        return chance / _STREAK_CAUTION

    def _go_on(self, watches: Floats, window: Streak, now: Ints, is_sure: Bools) -> None:
        """Add a window to the state of keys that are firing, and reset those that recovered."""
        watch = _Watch.of(watches)
        # A key has no `old_mean` if its alert fired under another condition, before a spec edit.
        if (is_new := watch.old_mean == 0).any():
            watch.old_mean[is_new] = window.mean[is_new]
            watch.began[is_new] = watch.last_bad[is_new] = (now - window.duration)[is_new]
        recovery = Streak(watch.recovery + window.sums)
        is_bad, is_over = is_sure, np.zeros(len(now), bool)
        if not is_sure.all():
            evidence, is_over = self._weigh(watch, recovery, window.mean, now)
            is_outside = recovery.exceeds(LEAST_RATIO) & (_surprise(recovery) > _WITHIN_RANGE)
            is_bad = is_sure | is_outside | (evidence < 0)
        watch.trouble[:] += np.where(is_bad, recovery.sums, 0)
        watch.recovery[:] = np.where(is_bad, 0, recovery.sums)
        watch.last_bad[is_bad] = now[is_bad]
        watches[:, is_over & ~is_bad] = 0

    def _weigh(
        self, watch: _Watch, recovery: Streak, usual: Floats, now: Ints
    ) -> tuple[Floats, Bools]:
        """The log of how much likelier the counts since the last bad window (`recovery`) are at the
        usual rate than at the incident's rate, and whether the incident is over."""
        trouble, old, lasted = Streak(watch.trouble), watch.old_mean, watch.last_bad - watch.began
        counts = recovery.outcomes, recovery.trials
        rate = np.divide(trouble.outcomes, trouble.trials, usual.copy(), where=trouble.trials > 0)
        # Cap the incident's rate halfway from usual to 1, or one good event would end an outage.
        rate = np.minimum(rate, (1 + usual) / 2)
        is_back = _exceeds(rate, 1, old, _SEVERE_RATIO)
        is_back &= ~_exceeds(*counts, recovery.trials * old, _LEANING_RATIO)
        has_lasted = (lasted >= self.span / 3) & ~is_back
        # A short history soon learns an outage as usual. So cap the usual odds at `_SEVERE_RATIO`
        # times those before the incident, until it has lasted for a third of the span.
        ceiling = np.where(has_lasted, 1, _SEVERE_RATIO * old / (1 + (_SEVERE_RATIO - 1) * old))
        usual, healthy = np.minimum(usual, ceiling), np.minimum(recovery.mean, ceiling)
        differs = _exceeds(rate, 1, usual, LEAST_RATIO) & (usual <= 1 - 1 / ODDS) & (healthy < rate)
        evidence = np.where(differs, _misfit(*counts, rate) - _misfit(*counts, healthy), np.inf)
        # Wait longer to end a long incident, which has had more chances to look healthy by luck.
        wait = np.maximum(lasted / 8, SHORTEST_RECOVERY)
        # Don't cap the wait after a lasting change, which each hour of the day learns separately.
        wait = np.where(has_lasted, wait, np.minimum(wait, _LONGEST_RECOVERY))
        # Count healthy windows too, so that a key can't end a lasting change just by going silent.
        has_settled = has_lasted & (recovery.windows >= trouble.windows / 8)
        is_shown = (evidence >= math.log(ODDS)) | has_settled
        return evidence, is_shown & (now - watch.last_bad >= wait)


def _exceeds(count: Any, trials: Any, expected: Any, ratio: float) -> Bools:
    """Whether the odds of the outcome are over `ratio` times those expected."""
    return np.asarray(count * (trials - expected) > ratio * expected * (trials - count))


def _surprise(streak: Streak) -> Floats:
    """Roughly -log P(a count this high at the usual rate). It is a deviance, which is quick."""
    trials, count, mean = streak.trials, streak.outcomes, streak.mean
    shape = 1 / (streak.variance * (1 - mean))
    strength = shape / mean
    pooled = (count + shape) / (trials + strength)
    return _misfit(count, trials, pooled) + _misfit(shape, strength, pooled)


def _misfit(count: Floats, trials: Floats, rate: Floats) -> Floats:
    """The log of how much likelier the count is at the rate count / trials than at `rate`."""
    rate = np.minimum(np.maximum(rate, 1e-15), 1 - 1e-15)  # 0 or 1 could give an infinite result
    own = scipy.special.rel_entr(count, trials * rate)
    return np.asarray(
        own + scipy.special.rel_entr(np.maximum(trials - count, 0), trials * (1 - rate))
    )
