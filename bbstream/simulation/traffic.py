"""Draws the trials of many runs, as the events that a reader would hand to the engine."""

import math

import numpy as np
import polars as pl

from bbstream.bayes.arrays import Floats, Ints
from bbstream.events.model import Events
from bbstream.simulation.scenario import Scenario
from bbstream.spec.model import Spec

_NO_ROWS = pl.DataFrame(schema={"row": pl.Int64})
_LEAST_BURSTINESS = 1e-15  # A lower burstiness is treated as 0, as its noise would round away.
_STAIRS = 50  # a ramp or a drift is drawn as at least this many constant periods


class Traffic:
    """Draws the events of some runs.

    Each event is one key's batch of trials, or under `cluster` one user's part of that batch.
    The key starts with the number of its run. Times count from the start of the past.
    """

    def __init__(
        self, spec: Spec, scenario: Scenario, runs: range, random: np.random.Generator
    ) -> None:
        self._spec, self._scenario, self._random = spec, scenario, random
        delay = spec.within or 0  # under `within`, a unit is counted this long after its trial
        self._origin = scenario.past + delay
        self._starts = np.array([delay, *(self._origin + p.start for p in scenario.phases[1:])])
        self._runs = pl.Series(runs).cast(pl.String)
        self.trials = np.zeros((len(runs), len(scenario.traffic)), np.int64)  # by run and key
        self._users = Users(self.trials.size, scenario, random) if scenario.users else None

    def draw(self, start: int, end: int) -> Events:
        scenario, edges = self._scenario, self._edges(start, end)
        phases = np.searchsorted(self._starts, edges[:-1], side="right") - 1
        flows, levels = self._levels(edges, phases)
        clusters = scenario.users if self._spec.cluster else 1
        expected = (np.diff(edges) * (phases >= 0))[:, None] * flows / clusters
        shape = (len(phases), *self.trials.shape, clusters)
        trials = self._random.poisson(expected[:, None, :, None], shape)
        self.trials += trials.sum(axis=(0, 3))
        batches, runs, arms, users = indexes = np.nonzero(trials)
        counts, rates = trials[indexes], levels[batches, arms]
        keys = runs * len(scenario.traffic) + arms
        if scenario.burstiness > _LEAST_BURSTINESS:
            bursts = (edges[:-1] - start) // scenario.step + phases
            rates = self._scattered(rates, bursts[batches] * self.trials.size + keys)
        if self._users:
            rates = self._users.rates(rates, keys, users if self._spec.cluster else None)
        successes = self._random.binomial(counts, rates)
        fields = zip(*scenario.keys, strict=True)
        key = [self._runs.gather(runs), *(pl.Series(values).gather(arms) for values in fields)]
        columns = {
            "row": np.arange(len(runs)),
            **{f"key_{index}": column for index, column in enumerate(key)},
            **({"cluster": pl.Series(users).cast(pl.String)} if self._spec.cluster else {}),
            "successes": successes,
            "failures": counts - successes,
            "time": edges[batches + 1] - 1,
        }
        return Events(pl.DataFrame(columns), _NO_ROWS, _NO_ROWS, lambda _: [])

    def _edges(self, start: int, end: int) -> Ints:
        """The times between batches: each step, the end of each window or stratum, and each change
        in the rate or the traffic."""
        scenario, window, stratify = self._scenario, self._spec.window, self._spec.stratify
        steps = np.arange(start, end, scenario.step)
        ends = steps + (window.size % window.step if window else 0)
        cuts = [steps, ends, self._starts, np.array([end])]
        if stratify and (every := stratify.every):
            cuts.append(np.arange(start - start % every, end, every))
        if scenario.ramp or scenario.drift:
            step = min(scenario.step, scenario.duration)
            stairs = math.ceil(_STAIRS * step / scenario.duration)
            cuts += [steps + stair * step // stairs for stair in range(1, stairs)]
        return np.unique(np.concatenate(cuts).clip(start, end))

    def _levels(self, edges: Ints, phases: Ints) -> tuple[Floats, Floats]:
        """The traffic and the true rate in the middle of each batch, with a column for each key."""
        scenario = self._scenario
        middles = (edges[:-1] + edges[1:]) / 2
        progress = ((middles - self._origin) / scenario.duration).clip(0)[:, None]
        flows = np.array(scenario.traffic)
        rates = np.array([phase.rates for phase in scenario.phases], float)[phases]
        if scenario.ramp:
            flows = flows + progress * (scenario.ramp - flows)
        if scenario.drift:
            rates += progress * (scenario.drift - rates)
        return flows, rates

    def _scattered(self, rates: Floats, bursts: Ints) -> Floats:
        """Adds noise to `rates`, from a Beta. Rows with the same number in `bursts`, which are one
        key's rows in one step, all move by the same amount."""
        _, firsts, burst = np.unique(bursts, return_index=True, return_inverse=True)
        means, drawn = rates[firsts], rates[firsts]
        strength, inner = 1 / self._scenario.burstiness - 1, (means > 0) & (means < 1)
        drawn[inner] = self._random.beta(means[inner] * strength, (1 - means[inner]) * strength)
        return (drawn[burst] + (rates - means[burst])).clip(0, 1)


class Users:
    """The users of many keys. All have the same traffic, but some succeed more often than others.

    Each user has a fixed random number from 0 to 1, and a *habit*: success if it is under the rate.
    A trial follows the habit with a chance of √likeness, and is otherwise independent. So the mean
    is the true rate however that moves, and two trials of one user have the correlation `likeness`.
    """

    def __init__(self, keys: int, scenario: Scenario, random: np.random.Generator) -> None:
        self._size, self._habit = scenario.users, math.sqrt(scenario.likeness)
        # Shift key k's draws to lie between k and k + 1, so one binary search serves all keys.
        draws = np.sort(random.random((keys, self._size))) + np.arange(keys)[:, None]
        self._draws = draws.ravel()

    def rates(self, rates: Floats, keys: Ints, users: Ints | None) -> Floats:
        """Each row's rate for its own user, or with no `users` the mean of all its key's users."""
        succeeding = np.searchsorted(self._draws, keys + rates) - keys * self._size
        share = succeeding / self._size if users is None else users < succeeding
        return (rates + self._habit * (share - rates)).clip(0, 1)
