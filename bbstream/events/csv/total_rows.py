"""Finds the rows of totals in a table of counts, whose rows must be given in order.

A row holds totals if its counts are the sum of two or more rows that were counted above it, and it
has a label that says so. If it has no label, but an empty cell where the row above has text, it may
be either totals or data.
"""

import csv
import re
from array import array
from bisect import bisect_left
from collections import Counter
from collections.abc import Iterator
from functools import lru_cache
from itertools import accumulate

import polars as pl

from bbstream.events.warnings import Warnings

_LONG_RUN = 10  # an unlabelled row that sums this many rows above it is unlikely to be chance
_WORDS = r"(?:grand |sub-?)?totals?|sum|all"
_LABEL = re.compile(rf"(?i)(?:{_WORDS})\b")
_PLAIN_LABEL = re.compile(r"(?i)(?:grand |sub-?)?totals?\s*(?::|$)")
_ROWS_KEPT = 100_000
# Searching further up for the rows that a total sums is slow, so limit how far and how often.
_ROWS_SEARCHED, _MOST_SEARCHES = 2000, 200


class TotalsFinder:
    def __init__(self, separator: str, places: set[int], source: str, warnings: Warnings) -> None:
        """`places` are the positions of the two columns of counts."""
        self._separator = separator
        self._places = places
        self._source = source
        self._warnings = warnings
        # Running sums of the counted rows' trials and successes, starting from zero. They are
        # floats, which can't overflow, and are exact up to 9e15.
        self._trials, self._successes = array("d", [0]), array("d", [0])
        self._lines: list[str] = []  # the text of the latest rows that were counted
        self._searches = 0
        self._last_is_sum = False

    def find(self, rows: pl.DataFrame, mark: str) -> Iterator[tuple[int, bool]]:
        """Takes the next rows' `text`, `trials` and `successes`.

        Yields the place of each row of totals, and whether a label says that it is one.
        """
        suspects = rows["text"].str.contains(rf'(?i)(?:^|{mark})[\s"]*(?:(?:{_WORDS})\b|{mark}|$)')
        places = [*suspects.arg_true(), rows.height - 1] if rows.height else []
        # Rows far above the first possible total are needed only as sums, so NumPy handles them.
        skipped = max(0, min(places, default=0) - _ROWS_SEARCHED)
        for sums, name in ((self._trials, "trials"), (self._successes, "successes")):
            running = sums[-1] + rows[name][:skipped].to_numpy().cumsum(dtype=float)
            sums.frombytes(running.tobytes())
        lines, trials, successes = (
            rows[name][skipped:].to_list() for name in ("text", "trials", "successes")
        )
        start = 0
        for place in dict.fromkeys(each - skipped for each in places):
            self._count(lines[start:place], trials[start:place], successes[start:place])
            is_sum = self._is_sum_of_latest(trials[place], successes[place])
            is_totals = self._is_totals(lines[place], trials[place], successes[place], is_sum)
            start = place + is_totals
            self._last_is_sum = is_sum and not is_totals and self._covers_much(trials[place])
            if is_totals:
                yield skipped + place, _has_label(self._text_cells(lines[place]))
        self._count(lines[start:], trials[start:], successes[start:])
        del self._trials[1:-_ROWS_KEPT], self._successes[1:-_ROWS_KEPT]
        del self._lines[:-_ROWS_SEARCHED]

    def end(self) -> None:
        if self._last_is_sum:
            self._warnings.add(
                f"{self._source}: the last row is the sum of the rows above it, and is counted. If "
                "it is the table's total, delete it or label it Total"
            )

    def _covers_much(self, trials: int) -> bool:
        """Whether `trials` sums many recent rows. Matching just two or three is often chance."""
        rows = len(self._trials) - 1
        return trials >= self._trials[-1] - self._trials[rows - min(_LONG_RUN, rows // 2)]

    def _count(self, lines: list[str], trials: list[int], successes: list[int]) -> None:
        self._lines += lines
        self._trials.extend(accumulate(trials, initial=self._trials.pop()))
        self._successes.extend(accumulate(successes, initial=self._successes.pop()))

    def _is_totals(self, line: str, trials: int, successes: int, is_sum: bool) -> bool:
        if not (is_sum or _LABEL.search(line)):
            return False
        cells = self._text_cells(line)
        if not _has_label(cells):
            above = self._text_cells(self._lines[-1]) if is_sum else {}
            return any(text and not cells.get(place) for place, text in above.items())
        if is_sum or self._is_sum_elsewhere(cells, trials, successes):
            return True
        if any(map(_PLAIN_LABEL.match, cells.values())):
            self._warnings.add(
                f"{self._source} has a row labelled Total that is not the sum of two or more rows "
                "above it, so it is counted. If it is a total, delete it"
            )
        return False

    def _is_sum_of_latest(self, trials: int, successes: int, end: int | None = None) -> bool:
        """Whether 2 or more adjacent rows, ending at `end` (default: the last), have these sums."""
        end = len(self._trials) - 1 if end is None else end
        start = bisect_left(self._trials, self._trials[end] - trials, hi=end)
        sums = (
            self._trials[end] - self._trials[start],
            self._successes[end] - self._successes[start],
        )
        return trials > 0 and end - start >= 2 and sums == (trials, successes)

    def _is_sum_elsewhere(self, cells: dict[int, str], trials: int, successes: int) -> bool:
        """Whether the counts are the sum of a run of earlier rows, or of all that share a cell.

        For example, the row `Total,control` may sum all the rows whose arm is `control`.
        """
        self._searches += 1
        if self._searches > _MOST_SEARCHES:
            return False
        rows, trial_sums, success_sums = Counter[int](), Counter[int](), Counter[int]()
        ends = range(len(self._trials) - 1, 0, -1)
        for end, line in zip(ends[:_ROWS_SEARCHED], reversed(self._lines), strict=False):
            if self._is_sum_of_latest(trials, successes, end):
                return True
            for place, _ in self._text_cells(line).items() & cells.items():
                rows[place] += 1
                trial_sums[place] += int(self._trials[end] - self._trials[end - 1])
                success_sums[place] += int(self._successes[end] - self._successes[end - 1])
        sums = ((trial_sums[place], success_sums[place]) for place in rows if rows[place] >= 2)
        return (trials, successes) in sums

    def _text_cells(self, line: str) -> dict[int, str]:
        cells = enumerate(split_row(line, self._separator))
        return {place: cell for place, cell in cells if place not in self._places}


def _has_label(cells: dict[int, str]) -> bool:
    return any(map(_LABEL.match, cells.values()))


@lru_cache(maxsize=_ROWS_SEARCHED)
def split_row(line: str, separator: str) -> tuple[str, ...]:
    """Splits one row in Python. That is slow, so it is only for suspected headers and totals."""
    try:
        cells = next(csv.reader([line], delimiter=separator, skipinitialspace=separator != " "))
    except csv.Error:
        cells = line.split(separator)
    return tuple(cell.strip() for cell in cells)
