"""Finds the field that holds a table's times, and their format."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import polars as pl

from bbstream.events.times import TimeParser
from bbstream.events.warnings import Warnings
from bbstream.spec.durations import SECOND, UNITS
from bbstream.starter.words import mentions

_NAMES = "time timestamp ts date datetime at day when created start t"
_EARLIEST, _LATEST = 631_152_000 * SECOND, 4_102_444_800 * SECOND  # 1990 to 2100
_DATES = [
    mark.join(order)
    for mark in "/.-"
    for year in ("%y", "%Y")
    for order in (("%d", "%m", year), ("%m", "%d", year))
]
_FORMATS = [
    "%d/%b/%Y:%H:%M:%S %z",
    "%a, %d %b %Y %H:%M:%S %Z",
    "%a, %d %b %Y %H:%M:%S %z",
    "%Y%m%d",
    "%Y%m%d%H%M%S",
    "%Y-%m",
    *(date + clock for clock in ("", " %H:%M", " %H:%M:%S") for date in _DATES),
]
_VALUES_TRIED = 50
_FEWEST_WINDOWS = 5


class Times(NamedTuple):
    field: str
    format: str | None
    rival: str | None  # Another format that fits as well.
    times: pl.Series

    def rounding_unit(self) -> str:
        """A minute, unless the times are all whole hours or days."""
        known = self.times.drop_nulls().to_numpy()
        return next((unit for unit in "dh" if not (known % UNITS[unit]).any()), "m")

    def window_unit(self) -> str:
        """ "d", "h" or "m": the largest unit that splits the sample into several windows, but never
        finer than the unit to which its times are rounded."""
        length, rounding = np.ptp(self.times.drop_nulls().to_numpy()), self.rounding_unit()
        return next((u for u in "dh" if u == rounding or length >= _FEWEST_WINDOWS * UNITS[u]), "m")


def times_in(frame: pl.DataFrame) -> Times | None:
    """Finds the first column of times. A number is taken as a time only if its name says so."""
    for column in sorted(frame, key=lambda column: not mentions(column.name, _NAMES)):
        is_dated = column.head(_VALUES_TRIED).str.contains(r"^\d{1,4}[-/.]\w{1,3}[-/.]\d").all()
        if column.count() > 0.9 * len(column) and (is_dated or mentions(column.name, _NAMES)):
            formats = _fitting_formats(column)
            if first := next(formats, None):
                rival = next(formats, None) if first[0] else None
                return Times(column.name, first[0], rival and rival[0], first[1])
    return None


def _fitting_formats(column: pl.Series) -> Iterator[tuple[str | None, pl.Series]]:
    for format in (None, *_FORMATS):
        parser = TimeParser(format, Warnings())
        is_likely = _fits(parser.parse(column.head(_VALUES_TRIED)), 0.5)
        if is_likely and _fits(times := parser.parse(column), 0.9):
            yield format, times


def _fits(times: pl.Series, share: float) -> bool:
    return bool(times.is_between(_EARLIEST, _LATEST).sum() >= share * len(times))
