"""A spec as a step of a Quix Streams application."""

from bbstream.integrations.quix.step import reports

__all__ = ["reports"]
