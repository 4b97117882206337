"""How many independent trials a key's trials are worth, when those of one cluster are alike.

The method is that of Korn and Graubard, "Confidence Intervals for Proportions With Small Expected
Number of Positive Counts Estimated From Survey Data" (Survey Methodology, 1998): divide the trials
by the design effect, and shrink them further for having estimated it from few clusters. It is made
more cautious in four ways, without which `benchmarks/dependence.py` finds too little coverage.

- Clusters of uneven size count as Kish's number of even ones, since the largest decide the rate.
- Few failures, or few successes, say little of how they bunch. The design effect then leans towards
  its worst case, in which all of a cluster's trials agree.
- The cluster-robust estimate rests on the largest clusters, which may look alike by luck. So the
  design effect has a floor, from the correlation that all the clusters show.
- If large clusters have another rate than small ones, the rate depends on how many large ones have
  come, and a sample often lacks its share of them. So the variance allows for larger ones to come.
"""

from typing import Any, NamedTuple

import scipy

_QUANTILE = 0.975  # the correction for few clusters is exact for a 95% interval
_UNSEEN = 7  # allow for this many large clusters missing from the sample; tuned for coverage
# Scales `ClusterSums.within` to an integer. Any larger, and it would overflow int64 before `nnn`.
_PARTS = 2**23


class ClusterSums(NamedTuple):
    """Sums over clusters, each with k successes in n trials: `kn` is the sum of k·n, and so on.
    They are integers, so the order of adding can't matter."""

    k: int = 0
    n: int = 0
    kk: int = 0
    kn: int = 0
    nn: int = 0
    nnn: int = 0
    clusters: int = 0
    within: int = 0  # the within-cluster sum of squares, k(n - k) / n, times `_PARTS`

    def plus(self, other: tuple[int, ...]) -> "ClusterSums":
        return ClusterSums(*map(sum, zip(self, other, strict=True)))


def terms(k: Any, n: Any) -> tuple[Any, ...]:
    """What a cluster adds to each of `ClusterSums`. It takes numbers, or arrays of them."""
    return k, n, k * k, k * n, n * n, n * n * n, (n != 0) * 1, _squares(k, n)


def effective_trials(sums: ClusterSums) -> float:
    """How many independent trials the clusters are worth: at most `n`, and 1 for one cluster."""
    k, n, kk, kn, nn, nnn, *_ = sums
    if nn >= n * n:
        return float(min(n, 1))
    worst = nn / n  # the design effect if all of a cluster's trials always agree
    effect, unseen, rarer, correlation = 1.0, 0.0, k * (n - k) / (n - 1), _correlation(sums)
    if rarer:
        # Squared deviations from the observed rate, not the true one, come out too small by the
        # factor `kept`. That is Bessel's (m - 1) / m for m clusters of equal size.
        squares = (kk * n * n - 2 * kn * k * n + nn * k * k) / (n * n)
        kept = (nn * n * n - 2 * nnn * n + nn * nn) / (nn * n * n)
        effect = squares / kept / rarer
        # `nnn / nn` stands for the size of the largest clusters, which no sum gives exactly.
        unseen = (_UNSEEN * nnn / nn) ** 2 * _squared_trend(sums, correlation) / rarer
    # `doubt` is how far the design effect moves towards `worst`: all the way with no failures, 4%
    # with ten independent failures, and 0.01% with a hundred. It was tuned on simulated clusters.
    doubt = (1 + rarer / max(effect, 1) / 5) ** -3
    # With few clusters the design effect is uncertain, so raise it, but never past `worst`.
    freedoms = max(n * n / nn - 1, 1), nn**3 / nnn**2, float(n - 1)
    few, largest, many = scipy.special.stdtrit(freedoms, _QUANTILE).tolist()
    effect = max(effect, min(effect * (few / many) ** 2 + unseen, worst))
    effect += doubt * max(worst - effect, 0)
    # The correlation sets a floor on the design effect. It is lower if a few clusters dominate.
    effect = max(effect, 1 + (worst - 1) * correlation * min(many / largest, 1) ** 2)
    return float(max(n / effect, 1))


def _correlation(sums: ClusterSums) -> float:
    """The correlation of two trials in one cluster, or 0 if it seems negative. It is estimated by a
    one-way analysis of variance (Ridout, Demétrio and Firth, Biometrics, 1999)."""
    k, n, *_, nn, _, clusters, squares = sums
    between = (_squares(k, n) - squares) / (clusters - 1)
    within, size = squares / max(n - clusters, 1), (n * n - nn) / n / (clusters - 1)
    return (between - within) / (between + (size - 1) * within) if between > within else 0.0


def _squared_trend(sums: ClusterSums, correlation: float) -> float:
    """The square of how far the rate moves if each trial is weighted by the size of its cluster,
    less twice what chance would give. It is 0 for clusters of one size."""
    k, n, _, kn, nn, nnn, *_ = sums
    trend, unevenness = (kn * n - k * nn) / (nn * n), (nnn * n - nn * nn) / (nn * nn)
    chance = k * (n - k) / n**3 * unevenness * (1 + (unevenness * nn / n - 1) * correlation)
    return max(trend**2 - 2 * chance, 0)


def _squares(k: Any, n: Any) -> Any:
    return k * (n - k) * _PARTS // (n + (n == 0))
