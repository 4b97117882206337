"""When a rate has left its usual range, and when it is back. docs/usual.md has the method.

The rule watches for too many of one outcome: failures for `below usual`, and successes for `above
usual`. A `count` is of that outcome, and so is a `mean`.

One window may be proof enough. A quiet key's windows never are, so windows that lean the same way
are also summed into a *stretch*. It is judged as one window, in which the windows' variance has
averaged out as far as the key's past shows that it does.
"""

import math
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np

from bbstream.bayes.arrays import Bools, Floats
from bbstream.bayes.beta_binomial import at_least
from bbstream.bayes.incident import ODDS, SHORTEST_RECOVERY
from bbstream.bayes.scalars import log_likelihood_ratio
from bbstream.bayes.usual import Usual, shapes
from bbstream.spec.durations import UNITS

# To fire, the outcome needs this many times its usual odds, and this many more events than usual.
LEAST_RATIO, LEAST_EXTRA = 1.2, 3
FALSE_ALERTS = 0.01  # for a key in 30 days, if its windows were just as the model has them
_LARGEST_CHANCE = 1e-4
_STRETCH_CAUTION = 10
_ROUGHNESS = 4  # how far `_surprise` may fall short of the exact -log(tail probability)
_LEANING_RATIO = 1.7  # a stretch goes on while its odds are this many times the usual
_SEVERE_RATIO = 5  # odds this many times the old usual are more than any hour's swing
_LONGEST_RECOVERY = UNITS["h"]
_FADING = 6 * UNITS["h"]  # over this long, half of the lasting variance averages out, unless daily
_WITHIN_RANGE = 2.0  # the `_surprise` of two standard deviations


class Stretch(NamedTuple):
    """Sums over consecutive windows."""

    windows: float = 0
    duration: float = 0
    trials: float = 0.0
    outcomes: float = 0.0
    expected: float = 0.0
    # The three parts of each window's variance, summed. `passing` is weighted by the square of the
    # window's expected count, and `fading` and `daily` by that count.
    passing: float = 0.0
    fading: float = 0.0
    daily: float = 0.0

    def plus(self, other: "Stretch") -> "Stretch":
        return Stretch._make(map(operator.add, self, other))

    @property
    def mean(self) -> float:
        return self.expected / self.trials

    @property
    def variance(self) -> float:
        """The variance of the log odds of a healthy stretch."""
        fading = self.fading / (1 + self.duration * (1 - 1 / self.windows) / _FADING)
        return (self.passing / self.expected + fading + self.daily) / self.expected

    def exceeds(self, ratio: float) -> bool:
        return bool(_exceeds(self.outcomes, self.trials, self.expected, ratio))


_EMPTY = Stretch()


class Watch(NamedTuple):
    """What the rule remembers of a key. The tuple is saved directly, as nested JSON lists."""

    trouble: Stretch = _EMPTY
    recovery: Stretch | None = None  # while firing: the latest windows that look usual
    # Also while firing: the usual mean when the trouble began, its start, and its last bad time.
    old_mean: float = 0.0
    began: float = 0
    last_bad: float = 0

    @classmethod
    def firing(cls, trouble: Stretch, now: int) -> Self:
        return cls(trouble, _EMPTY, trouble.mean, now - trouble.duration, now)

    @classmethod
    def restored(cls, saved: Any) -> Self:
        if isinstance(saved, cls):
            return saved
        trouble, recovery, *rest = saved
        return cls(Stretch._make(trouble), recovery and Stretch._make(recovery), *rest)

    def still_bad(self, latest: Stretch, now: int) -> "Watch":
        return Watch(self.trouble.plus(latest), _EMPTY, self.old_mean, self.began, now)


AT_REST = Watch()


def leans(count: Floats, trials: Floats, mean: Floats) -> Bools:
    """Whether each window's odds are far enough above the usual to start a `Stretch`."""
    return np.asarray(_exceeds(count, trials, trials * mean, _LEANING_RATIO))


def is_sure(
    count: Floats, trials: Floats, mean: Floats, variance: Floats, chance: Floats | float
) -> Bools:
    """Whether each count is well above the usual, and less likely than `chance` at that rate."""
    expected, (other_shape, shape) = trials * mean, shapes(mean, variance)
    rows = np.asarray(_exceeds(count, trials, expected, LEAST_RATIO))
    rows &= count - expected >= LEAST_EXTRA
    # Most windows are near enough to the mean to be spared the exact tail.
    scatter = expected * (1 - mean) * (1 + (trials - 1) / (shape + other_shape + 1))
    rows &= (count - expected) ** 2 > 2 * scatter
    if rows.any():
        tails = at_least(*np.array([count, trials, shape, other_shape])[:, rows])
        rows[rows] = tails < np.broadcast_to(chance, len(rows))[rows]
    return rows


@dataclass(frozen=True)
class Judge:
    """Decides when `below usual` or `above usual` fires and ends, for one window size and step."""

    chance: float  # a window fires if it is less likely than this
    step_length: int
    share: float  # the part of a window that the one before didn't cover: step / size
    span: int

    @classmethod
    def of(cls, size: int, step: int, span: int) -> Self:
        chance = min(_LARGEST_CHANCE, FALSE_ALERTS * math.sqrt(size * step) / (30 * UNITS["d"]))
        return cls(chance, step, step / size, span)

    def window(self, trials: Any, outcomes: Any, usual: Usual) -> Stretch:
        """One window as a `Stretch`. Overlapping windows are scaled, so each event counts once.

        It takes numbers, or arrays of them.
        """
        mean, variance, lasting, daily = usual
        expected = self.share * trials * mean
        parts = trials * mean * (variance - lasting), lasting - daily, daily
        counts = self.share * trials, self.share * outcomes, expected
        return Stretch(1, self.step_length, *counts, *(expected * part for part in parts))

    def step(
        self,
        watch: Watch,
        window: Stretch,
        now: int,
        *,
        is_firing: bool,
        is_sure: bool,
        is_proof: Callable[[Stretch], bool],
    ) -> Watch | None:
        """What to remember after a window that has trials, and ends `now`.

        `is_proof` gives what `proofs` finds for a stretch, and is seldom asked.
        """
        if is_firing:
            if watch.recovery is None:  # the alert fired under another condition, before an edit
                start = now - window.duration
                watch = Watch(_EMPTY, _EMPTY, window.mean, start, start)
            return self._go_on(watch, window, now, is_sure)
        if is_sure:
            return Watch.firing(window, now)
        trouble = watch.trouble.plus(window)
        if not trouble.exceeds(_LEANING_RATIO):
            return None
        if trouble.windows == 1 or window.outcomes <= window.expected:  # nothing new to weigh
            return Watch(trouble)
        # Restart from this window if it is more surprising alone, or old windows would dilute it.
        if (surprise := _surprise(trouble)) < _surprise(window):
            return Watch(window)
        is_near = surprise > -math.log(self.stretch_chance(trouble.windows)) - _ROUGHNESS
        return Watch.firing(trouble, now) if is_near and is_proof(trouble) else Watch(trouble)

    def stretch_chance(self, windows: float) -> float:
        """A stretch fires if it is less likely than this. Stretches of every length are tried, so
        each needs a smaller chance than a window, but a month has room for fewer long ones."""
        return min(self.chance * max(windows * self.share, 1), _LARGEST_CHANCE) / _STRETCH_CAUTION

    def proofs(self, stretches: Sequence[Stretch]) -> dict[Stretch, bool]:
        """Whether each stretch fires. Judging a hundred at once costs little more than one."""
        leaning = [each for each in stretches if each.exceeds(_LEANING_RATIO)]
        rows = [
            (
                math.floor(each.outcomes + 1e-9),
                round(each.trials),
                each.mean,
                each.variance,
                self.stretch_chance(each.windows),
            )
            for each in leaning
        ]
        found = is_sure(*np.array(rows, float).reshape(-1, 5).T).tolist()
        return dict.fromkeys(stretches, False) | dict(zip(leaning, found, strict=True))

    def _go_on(self, watch: Watch, window: Stretch, now: int, is_sure: bool) -> Watch | None:
        assert watch.recovery
        trouble, recovery = watch.trouble, watch.recovery.plus(window)
        if is_sure or _is_outside(recovery):
            return watch.still_bad(recovery, now)
        usual, old, lasted = window.mean, watch.old_mean, watch.last_bad - watch.began
        # Cap the incident's rate halfway from usual to 1, or one good event would end an outage.
        rate = min(trouble.outcomes / trouble.trials, (1 + usual) / 2) if trouble.trials else usual
        is_back = _exceeds(rate, 1, old, _SEVERE_RATIO) and not _exceeds(
            recovery.outcomes, recovery.trials, recovery.trials * old, _LEANING_RATIO
        )
        has_lasted = lasted >= self.span / 3 and not is_back
        # An outage soon skews a short history, so cap the usual rate until the change has lasted.
        ceiling = 1 if has_lasted else _SEVERE_RATIO * old / (1 + (_SEVERE_RATIO - 1) * old)
        usual, healthy = min(usual, ceiling), min(recovery.mean, ceiling)
        is_usual_now = not _exceeds(rate, 1, usual, LEAST_RATIO) or usual > 1 - 1 / ODDS
        evidence = math.inf
        if not is_usual_now and healthy < rate:
            counts = recovery.outcomes, recovery.trials
            evidence = _misfit(*counts, rate) - _misfit(*counts, healthy)  # a log likelihood ratio
        if evidence < 0:
            return watch.still_bad(recovery, now)
        # The longer the incident, the more chances it has had to look well for a moment.
        wait, is_proved = max(lasted / 8, SHORTEST_RECOVERY), evidence >= math.log(ODDS)
        # A lasting change becomes usual one hour of the day at a time, so it gets the whole wait.
        if not has_lasted:
            wait = min(wait, _LONGEST_RECOVERY)
        has_settled = has_lasted and recovery.windows >= trouble.windows / 8  # not by silence alone
        if (is_proved or has_settled) and now - watch.last_bad >= wait:
            return None
        return Watch(trouble, recovery, *watch[2:])


def _exceeds(count: Any, trials: Any, expected: Any, ratio: float) -> Any:
    """Whether the odds of the outcome are over `ratio` times those expected."""
    return count * (trials - expected) > ratio * expected * (trials - count)


def _is_outside(stretch: Stretch) -> bool:
    return stretch.exceeds(LEAST_RATIO) and _surprise(stretch) > _WITHIN_RANGE


def _surprise(stretch: Stretch) -> float:
    """Roughly minus the log of the stretch's tail: the deviance between it and the usual Beta."""
    trials, count = stretch.trials, stretch.outcomes
    if count <= stretch.expected:
        return 0.0
    shape = 1 / (stretch.variance * (1 - stretch.mean))
    strength = shape / stretch.mean
    pooled = (count + shape) / (trials + strength)
    return _misfit(count, trials, pooled) + _misfit(shape, strength, pooled)


def _misfit(count: float, trials: float, rate: float) -> float:
    """The log likelihood ratio, with `rate` kept off 0 and 1, where it could be infinite."""
    return log_likelihood_ratio(count, trials, min(max(rate, 1e-15), 1 - 1e-15))
