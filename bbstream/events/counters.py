"""Notices `counts` that are running totals, which must not be added up.

The rows of a key may mix several counters, such as one for each pod, and a counter may restart. So
each row is put on the end of a run of rows that never falls, or starts a new run. Running totals
need about one run for each counter, whereas n ordinary counts need about 2√n.
"""

from collections import defaultdict
from dataclasses import dataclass, field

import polars as pl

from bbstream.events.model import keys_of

_FEWEST_ROWS = 20
_ROWS_WATCHED = 5000
_MOST_RUNS = 35  # stop watching once a key has more runs, as `are_few` could never be true for it


@dataclass
class _Runs:
    ends: list[tuple[int, int]] = field(default_factory=list)  # each run's last pair of counts
    rows: int = 0
    rises: int = 0

    def add(self, successes: int, failures: int) -> None:
        self.rows += 1
        if below := [end for end in self.ends if end[0] <= successes and end[1] <= failures]:
            self.ends.remove(nearest := max(below, key=sum))
            self.rises += successes + failures > sum(nearest)
        self.ends.append((successes, failures))

    @property
    def are_few(self) -> bool:
        return len(self.ends) <= max(1, self.rows**0.5 / 2)


class CounterWatch:
    """Checks the input's first rows, key by key, for counts that look like running totals."""

    def __init__(self, key_columns: list[str]) -> None:
        self._key_columns = key_columns
        self._runs: dict[object, _Runs] = defaultdict(_Runs)
        self._rows_left = _ROWS_WATCHED

    @property
    def is_watching(self) -> bool:
        return self._rows_left > 0

    def see(self, accepted: pl.DataFrame) -> None:
        if not self.is_watching:
            return
        rows, self._rows_left = accepted.head(self._rows_left), self._rows_left - accepted.height
        counts = rows.select("successes", "failures").iter_rows()
        for key, pair in zip(keys_of(rows, self._key_columns), counts, strict=True):
            (runs := self._runs[key]).add(*pair)
            if len(runs.ends) > _MOST_RUNS:
                self._rows_left = 0
                return

    def messages(self) -> list[str]:
        keys = [each for each in list(self._runs.values()) if each.rows >= _FEWEST_ROWS]
        is_rising = any(each.rises > each.rows / 4 for each in keys)
        if not (is_rising and all(each.are_few for each in keys)):
            return []
        is_mixed = any(len(each.ends) > 1 for each in keys)
        return [
            f"the counts only ever rise from row to row{', in a few series' * is_mixed}. If they "
            "are cumulative, adding them up counts each event many times: end the `counts` line "
            f"with `cumulative{' per FIELD' * is_mixed}`"
        ]
