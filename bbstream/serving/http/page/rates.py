"""The rate that the page shows, with its 95% interval, as rows of rate, low and high.

A window shows what was observed, because a strong prior would hide an outage in a quiet minute.
Running totals show the spec's own estimate.
"""

from collections.abc import Sequence

import numpy as np

from bbstream.bayes import Posterior, evaluate
from bbstream.bayes.arrays import Floats
from bbstream.engine import ReportBatch
from bbstream.spec.conditions import Reading
from bbstream.spec.measures import Measure
from bbstream.spec.priors import JEFFREYS

LEVEL = (("level", 0.95),)
_INTERVAL = Measure("interval", LEVEL)


def observed(successes: Floats, failures: Floats) -> Floats:
    """The observed rate with the Jeffreys interval, or NaN where there are no events."""
    found = np.full((len(successes), 3), np.nan)
    if (rows := successes + failures > 0).any():
        rates = successes[rows] / (successes + failures)[rows]
        low, high = evaluate(_INTERVAL, Posterior(JEFFREYS, successes[rows], failures[rows])).T
        found[rows] = np.column_stack([rates, np.minimum(low, rates), np.maximum(high, rates)])
    return found


def estimates(batch: ReportBatch) -> Floats:
    """The posterior's mean and interval, or NaN where they would be only the prior's."""
    found = np.hstack([read(batch, Measure("mean")), read(batch, _INTERVAL, (0, 1))])
    return np.where(np.isnan(read(batch, Measure("mle"))), np.nan, found)


def read(batch: ReportBatch, measure: Measure, parts: Sequence[int | None] = (None,)) -> Floats:
    """A measure for each report, with a column for each of these parts. A null is NaN."""
    return np.column_stack([batch.values(Reading(measure, part)).to_numpy() for part in parts])
