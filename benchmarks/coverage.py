"""How often `interval` and `anytime` ever exclude the true rate of a stream under constant watch.

Run it with `python benchmarks/coverage.py`.
"""

import numpy as np

from bbstream.bayes import Posterior, evaluate
from bbstream.spec.measures import Measure
from bbstream.spec.priors import Beta, Prior

UNIFORM = Prior((1.0,), (Beta(1, 1),))
MEASURES = {name: Measure(name, (("level", 0.95),)) for name in ("interval", "anytime")}


def miss_rates(streams: int, events: int, rate: float = 0.3) -> dict[str, tuple[float, float]]:
    """For each measure, the share of streams that it misses at the last look, and at any look."""
    random = np.random.default_rng(1)
    successes = np.zeros(streams)
    now, ever = np.zeros((2, len(MEASURES), streams), bool)
    for trials in range(1, events + 1):
        successes = successes + (random.random(streams) < rate)
        posterior = Posterior(UNIFORM, successes, trials - successes)
        ends = np.array([evaluate(measure, posterior) for measure in MEASURES.values()])
        now = (rate < ends[..., 0]) | (rate > ends[..., 1])
        ever |= now
    return {name: (now[i].mean(), ever[i].mean()) for i, name in enumerate(MEASURES)}


if __name__ == "__main__":
    for name, (last, ever) in miss_rates(streams=2_000, events=5_000).items():
        print(f"{name:>8}: misses {last:.2%} at the last look, {ever:.2%} at some look")
