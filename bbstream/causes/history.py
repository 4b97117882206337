"""A finite input's counts by key, slice and time, exact to the second until they grow too large."""

import polars as pl

from bbstream.causes.tally import MOST_VALUES, WIDTHS, Layout

_MOST_ROWS = 2_000_000
_FEWEST_TIMES = 100  # Rows stop being merged into longer periods at about this many distinct times.


class History:
    """A finite input's counts. When times are merged into longer periods, one period starts exactly
    at `origin`, so that no row mixes events from before and after that time."""

    def __init__(self, layout: Layout, origin: int) -> None:
        self.layout, self._origin = layout, origin
        self._parts: list[pl.DataFrame] = []
        self._room = 2 * _MOST_ROWS
        self._width = 1
        self.is_sampled = False

    def add(self, rows: pl.DataFrame) -> None:
        rows = self.layout.compacted(rows)
        if rows.height:
            self._parts.append(self.layout.detached(rows))
            self._room -= rows.height
        if self._room < 0:
            self._parts = [self._shrunk(pl.concat(self._parts))]
            self._room = max(_MOST_ROWS, self._parts[0].height)

    def narrow(self, layout: Layout) -> None:
        """Drops the fields that this layout lacks."""
        gone, self.layout = self.layout.fields.keys() - layout.fields.keys(), layout
        if gone:
            self._parts = [part.drop(gone) for part in self._parts]

    def rows(self) -> pl.DataFrame | None:
        return self._merged(pl.concat(self._parts)) if self._parts else None

    def _merged(self, rows: pl.DataFrame) -> pl.DataFrame:
        time = pl.col("time")
        return rows.with_columns(time - (time - self._origin) % self._width)

    def _shrunk(self, rows: pl.DataFrame) -> pl.DataFrame:
        """Cuts the number of rows: merges rare values, then nearby times, and at last samples."""
        layout = self.layout
        rows = layout.summed([layout.without_rare(self._merged(rows), MOST_VALUES)])
        for width in WIDTHS[WIDTHS > self._width].tolist():  # noqa: SIM300
            if rows.height <= _MOST_ROWS or rows["time"].n_unique() < 2 * _FEWEST_TIMES:
                break
            self._width = width
            rows = layout.summed([self._merged(rows)])
        kept = layout.sampled(rows, _MOST_ROWS, least=MOST_VALUES, by_time=True)
        self.is_sampled |= kept.height < rows.height
        return kept
