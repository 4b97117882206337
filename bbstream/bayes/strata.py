"""Compares arms on the same mix of strata, so that a changing split can't make a false winner.

`stratify` and the gate's Ramp check both get their counts from here.
"""

from typing import NamedTuple

import numpy as np

from bbstream.bayes.arrays import Floats

_ROUNDING = 1e-14


class Stratified(NamedTuple):
    """Each arm's effective counts, once all arms are weighted to the same mix of strata."""

    successes: Floats
    failures: Floats
    leverage: Floats  # the most effective trials that one more real trial could add, in any stratum


def effective_counts(successes: Floats, failures: Floats) -> Stratified:
    """From counts by arm and stratum, each arm's effective successes and failures.

    Every arm gives a stratum the same weight, which for two arms is Mantel and Haenszel's. A
    stratum that some arm lacks has no weight. With a steady split, the result is the plain counts.
    """
    has_trials = successes + failures > 0
    is_shared = has_trials.all(axis=0)
    if not is_shared.any():
        none = np.zeros(len(has_trials))
        return Stratified(none, none, none + 1)
    counts = np.array([successes[:, is_shared], failures[:, is_shared]])
    trials = counts.sum(axis=0)
    weights = 1 / _total(1 / trials.T)
    each = weights / trials  # the weight of one trial
    heaviest = each.max(axis=1)
    scale = _total(weights) / _total(weights * each)
    is_steady = heaviest - each.min(axis=1) <= _ROUNDING * heaviest
    effective = np.where(is_steady, _total(counts), scale * _total(each * counts))
    # For `leverage`: if a stratum lacks just one arm, that arm's first trial there weighs up to 1.
    opens_stratum = (~has_trials & (has_trials.sum(axis=0) == len(trials) - 1)).any(axis=1)
    return Stratified(effective[0], effective[1], scale * np.where(opens_stratum, 1, heaviest))


def _total(values: Floats) -> Floats:
    """Sum along the last axis. Sorting first keeps the order of strata out of the rounding."""
    total: Floats = np.sort(np.ascontiguousarray(values), axis=-1).sum(axis=-1)
    return total
