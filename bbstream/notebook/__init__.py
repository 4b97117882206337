"""For notebooks: a whole table in, and a table, a prior or a picture out."""

from bbstream.notebook.functions import fit, plot, run
from bbstream.notebook.posterior import Posterior

__all__ = ["Posterior", "fit", "plot", "run"]
