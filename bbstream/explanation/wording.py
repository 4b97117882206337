"""Phrases that the descriptions of the built-in conditions share."""

from collections.abc import Sequence

from bbstream.spec.durations import UNITS, format_length
from bbstream.text import listed, rounded

YEAR = 365 * UNITS["d"]
RARE = 0.01  # times a year


def listed_waits(waits: Sequence[int | None], longest: int) -> str:
    beyond = f"over {format_length(longest)}"
    return listed([beyond if wait is None else format_length(wait) for wait in waits])


def how_often(yearly: float) -> str:
    if yearly < RARE:
        return "less than once in 100 years"
    if yearly < 0.7:
        return f"about once in {rounded(1 / yearly, 2):g} years"
    return f"about {yearly:.2g} times a year" if yearly >= 1.5 else "about once a year"
