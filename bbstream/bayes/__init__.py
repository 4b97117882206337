"""Arrays of counts and a prior in, arrays of numbers out. docs/measures.md has the methods.

`scipy.special` is spelt out so that it loads on first use. That takes a quarter of a short run, and
the mode, the moments, the predictive and the evidence do without it.
"""

from bbstream.bayes.compare import Arms
from bbstream.bayes.measures import density, distribution, evaluate, evaluate_change
from bbstream.bayes.posterior import Posterior
from bbstream.bayes.several import PosteriorSet, posteriors

__all__ = [
    "Arms",
    "Posterior",
    "PosteriorSet",
    "density",
    "distribution",
    "evaluate",
    "evaluate_change",
    "posteriors",
]
