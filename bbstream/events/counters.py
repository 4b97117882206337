"""Notices `counts` that are running totals, which must not be added up."""

from dataclasses import dataclass

import polars as pl

from bbstream.events.model import keys_of

_FEWEST_ROWS = 20
_ROWS_WATCHED = 5000


@dataclass
class _Series:
    successes: int
    failures: int
    rows: int = 1
    rises: int = 0


class CounterWatch:
    """Looks at the first rows of a run, key by key. One fall in any key settles the matter."""

    def __init__(self, key_columns: list[str]) -> None:
        self._key_columns = key_columns
        self._series: dict[object, _Series] = {}
        self._room = _ROWS_WATCHED

    def see(self, accepted: pl.DataFrame) -> None:
        if self._room <= 0:
            return
        rows, self._room = accepted.head(self._room), self._room - accepted.height
        counts = rows.select("successes", "failures").iter_rows()
        for key, (successes, failures) in zip(
            keys_of(rows, self._key_columns), counts, strict=True
        ):
            if (last := self._series.get(key)) is None:
                self._series[key] = _Series(successes, failures)
            elif successes < last.successes or failures < last.failures:
                self._series, self._room = {}, 0
                return
            else:
                rises = last.rises + (successes + failures > last.successes + last.failures)
                self._series[key] = _Series(successes, failures, last.rows + 1, rises)

    def messages(self) -> list[str]:
        series = list(self._series.values())
        if not any(each.rows >= _FEWEST_ROWS and each.rises > each.rows / 4 for each in series):
            return []
        return [
            "the counts only ever rise from row to row. If they are cumulative, adding them up "
            "counts each event many times: end the `counts` line with `cumulative`"
        ]
