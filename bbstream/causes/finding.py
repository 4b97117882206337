"""What `blame` finds for one key. Rates are of success, and times are in microseconds."""

from collections.abc import Mapping
from dataclasses import dataclass
from enum import StrEnum
from typing import Any


class Verdict(StrEnum):
    SLICES = "slices"  # some slices are to blame
    ALIKE = "alike"  # the rate fell in all slices alike
    MIX = "mix"  # no slice got worse, but one that was always bad has more of the traffic
    UNCLEAR = "unclear"  # no slice stands out, or there is too little to tell
    UNCHANGED = "unchanged"  # the rate did not fall


@dataclass(frozen=True)
class Slice:
    """The events since the onset that have these values."""

    values: Mapping[str, str | None]  # each field's value, or None for "the field is missing"
    n: int
    failures: int
    before: float | None  # the slice's rate before the onset. None if it had no events then
    share: float  # the slice's share of the key's failures beyond those expected, from 0 to 1

    @property
    def rate(self) -> float:
        return 1 - self.failures / self.n

    def __str__(self) -> str:
        """Such as `region = eu and version = 2.4.1`. The values are users' text, unescaped."""
        return " and ".join(_condition(*each) for each in self.values.items())

    def as_dict(self) -> dict[str, Any]:
        figures = "n", "failures", "rate", "before", "share"
        return {"slice": dict(self.values), **{name: getattr(self, name) for name in figures}}


@dataclass(frozen=True)
class Finding:
    verdict: Verdict
    text: str  # the verdict in a sentence or two, with its figures
    slices: tuple[Slice, ...] = ()  # at most three, the largest first. Only `SLICES` has any
    onset: int | None = None  # None if there is no past to compare with, or no change was found
    n: int = 0  # the key's events since the onset
    failures: int = 0
    before: float | None = None  # the key's rate before the onset
    end: int | None = None  # when the trouble, or the period asked for, ended. None if it goes on
    later: int | None = None  # if this fall has ended, the onset of a later one that has not
    suspects: tuple[Slice, ...] = ()  # with `UNCLEAR`: slices that fell, but perhaps by chance
    is_estimate: bool = False  # whether the figures are from a sample of the events

    @property
    def rate(self) -> float | None:
        return 1 - self.failures / self.n if self.n else None


def _condition(field: str, value: str | None) -> str:
    """Writes `field = value`, quoting a value that is blank, padded or contains " and "."""
    if value is None:
        return f"{field} is missing"
    is_plain = value and value == value.strip() and " and " not in value
    return f"{field} = {value}" if is_plain else f'{field} = "{value}"'
