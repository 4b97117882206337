"""Turns arrays of counts and a prior into arrays of measures. docs/measures.md has the methods.

Everything works on many reports at once, one in each *row*. A posterior is a weighted sum of Beta
distributions, its *components*, and arrays have those on their first axis.

Much of the code is there because a float keeps only 16 digits. Subtracting two nearly equal floats
*cancels* the digits that they share, and leaves mostly rounding error. So a rate near 1 is carried
with its *rest*, 1 - rate, or as its *log odds* `t`, log(rate / rest). For the same reason a
probability is computed from its smaller tail, and never as 1 minus the larger one.

Modules write `scipy.special` in full so that it loads on first use. Loading it takes a quarter of a
short run, and the mode, the moments, the predictive and the evidence don't need it.
"""

from bbstream.bayes.compare import Arms
from bbstream.bayes.measures import density, distribution, evaluate, evaluate_change
from bbstream.bayes.posterior import Posterior, PosteriorSet, posteriors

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
