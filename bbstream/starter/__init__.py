"""Guesses a first spec from a sample of events, for `bbstream init`."""

from bbstream.starter.choosing import starter_spec
from bbstream.starter.samples import read_sample

__all__ = ["read_sample", "starter_spec"]
