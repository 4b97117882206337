"""Parses a spec's text into a `Spec`, or into diagnostics. Only this package runs Lark."""

from bbstream.lang.diagnostics import SpecError
from bbstream.lang.priors import format_prior
from bbstream.lang.reader import load, parse, parse_duration, parse_requirement, parse_share

__all__ = [
    "SpecError",
    "format_prior",
    "load",
    "parse",
    "parse_duration",
    "parse_requirement",
    "parse_share",
]
