"""Arrays of counts and a prior in, arrays of numbers out. docs/measures.md has the methods."""

from bbstream.bayes.compare import Arms
from bbstream.bayes.measures import density, evaluate
from bbstream.bayes.posterior import Posterior

__all__ = ["Arms", "Posterior", "density", "evaluate"]
