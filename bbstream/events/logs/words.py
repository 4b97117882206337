"""Finds the words of lines of text, for all the lines of a batch at once."""

import numpy as np
import polars as pl

from bbstream.events import bits
from bbstream.events.records import Lines, Rows


class Words:
    """Lines cut at the spaces outside quotes. Every quote must be closed in its own line."""

    def __init__(self, lines: Lines) -> None:
        self.lines, self.bytes = lines, lines.bytes
        quotes = bits.equal_to(self.bytes, '"') & ~bits.escaped(bits.equal_to(self.bytes, "\\"))
        self._spaces = bits.below(self.bytes, "!") & ~bits.between_pairs(quotes)

    def ends(self, starts: Rows) -> Rows:
        """The end of the word that starts at each offset."""
        return bits.next_from(self._spaces, starts)

    def starts(self) -> Rows:
        return bits.offsets(self._starts())

    def named(self, names: list[bytes]) -> list[Rows]:
        """For each name, the starts of the words that are that name, alone or before `=`."""
        starts, stops = self._starts(), bits.equal_to(self.bytes, "=") | self._spaces
        firsts = {name[0] for name in names}
        initials = {first: starts & bits.equal_to(self.bytes, chr(first)) for first in firsts}
        return [
            self._spelling(name, bits.offsets(initials[name[0]] & bits.before(stops, len(name))))
            for name in names
        ]

    def column(self, rows: Rows, values: pl.Series) -> pl.Series:
        """A column for all the lines, with the values in those rows and null elsewhere."""
        size = len(self.lines)
        return values if len(rows) == size else values.clear(size).scatter(rows, values)

    def _starts(self) -> bits.Bits:
        starts = bits.after(self._spaces)
        starts[0] |= 1
        return starts

    def _spelling(self, name: bytes, starts: Rows) -> Rows:
        """Keeps the offsets in `starts` at which the text begins with `name`."""
        count = max(0, len(self.bytes) - len(name) + 1)
        heads = np.ndarray(count, f"S{len(name)}", self.bytes, strides=1)[starts]
        differs = heads.view(np.uint8) != np.frombuffer(name * len(starts), np.uint8)
        return np.delete(starts, np.flatnonzero(differs) // len(name))
