"""conjugate-models called once a key, for one Beta: mode, mean, se and the predictive."""

import csv
import json
import sys
from pathlib import Path

import numpy as np
from conjugate.distributions import Beta
from conjugate.models import binomial_beta, binomial_beta_predictive

prior = Beta(20, 20)
for row in csv.DictReader(Path(sys.argv[1]).read_text().splitlines()):
    successes, n = int(row["k"]), int(row["m"])
    posterior = binomial_beta(n=n, x=successes, prior=prior)
    rate = posterior.dist
    predictive = binomial_beta_predictive(n=10, distribution=posterior).dist.pmf(np.arange(11))
    report = {
        "key": {"service": row["service"]},
        "n": n,
        "successes": successes,
        "map": (posterior.alpha - 1) / (posterior.alpha + posterior.beta - 2),
        "mean": rate.mean(),
        "se": rate.std(),
        "predictive": predictive.tolist(),
    }
    print(json.dumps(report))
