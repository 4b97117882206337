"""Ranks each key's latest report for `--sort` and `--top`. Each window is ranked apart."""

import difflib
from dataclasses import dataclass
from typing import Self

import polars as pl

from bbstream.connectors.protocols import Messages, Sink
from bbstream.engine import message_keys
from bbstream.errors import UsageError
from bbstream.runtime.io.outputs import keyed
from bbstream.spec.columns import json_type, report_columns
from bbstream.spec.model import Spec


@dataclass(frozen=True)
class Order:
    """A ranking by one of a report's columns, or by a part of it."""

    column: str
    part: int | None
    is_descending: bool
    top: int | None

    @classmethod
    def parse(cls, spec: Spec, sort: str | None, top: int | None) -> Self | None:
        if sort is None and top is None:
            return None
        text = sort or "n"
        field = text.removesuffix(":asc").removesuffix(":desc")
        known = _sortable(spec)
        if f"key.{field}" in known and field not in known:
            field = f"key.{field}"
        if field not in known:
            close = difflib.get_close_matches(field, known, n=1)
            hint = f"Did you mean {close[0]}?" if close else f"Choose from {', '.join(known)}."
            raise UsageError(f"--sort: the reports have no number or key called {field}. {hint}")
        is_ascending = text.endswith(":asc") or (
            field.startswith("key.") and not text.endswith(":desc")
        )
        return cls(*known[field], not is_ascending, top)

    def apply(self, reports: pl.DataFrame) -> pl.DataFrame:
        column = reports[self.column]
        if self.part is not None:
            is_array = isinstance(column.dtype, pl.Array)
            column = column.arr.get(self.part) if is_array else column.struct[self.part]
        reports = reports.sort(
            pl.lit(column), descending=self.is_descending, nulls_last=True, maintain_order=True
        )
        return reports if self.top is None else reports.head(self.top)


class LatestReports:
    """Keeps each key's latest report, in memory that grows with the keys and not the reports."""

    def __init__(self) -> None:
        self._frames: list[pl.DataFrame] = []
        self._rows_added = 0

    def add(self, reports: pl.DataFrame) -> None:
        if self._frames and self._frames[0].schema != reports.schema:
            self._frames = []  # an edit changed the fields, and will report every key again
        self._frames.append(reports)
        self._rows_added += reports.height + 100  # even a tiny frame takes memory
        if self._rows_added > self._frames[0].height + 10_000:
            self.latest()

    def latest(self) -> pl.DataFrame | None:
        if self._frames and self._rows_added:
            reports = pl.concat(self._frames, rechunk=True)
            keys = message_keys(reports)
            is_last = keys.is_last_distinct()
            self._frames = [reports.filter(is_last)[keys.filter(is_last).arg_sort()]]
            self._rows_added = 0
        return self._frames[0] if self._frames else None


class RankedSink(Sink):
    """Holds reports back until their window or the run ends. Its owner closes `sink`."""

    def __init__(self, sink: Sink, order: Order) -> None:
        self._sink = sink
        self._order = order
        self._latest = LatestReports()
        self._window: object = None

    def write(self, messages: Messages) -> None:
        if "window" not in messages.frame:
            self._latest.add(messages.frame)
            return
        for part in messages.frame.partition_by("window", maintain_order=True):
            if (window := part["window"][0]) != self._window:
                self._release()
                self._window = window
            self._latest.add(part)

    def sync(self) -> dict[str, int]:
        """Write the held reports. A ranked run has no state, so it syncs only when a window or
        the run has ended."""
        self._release()
        return self._sink.sync()

    def _release(self) -> None:
        if (latest := self._latest.latest()) is not None:
            self._sink.write(keyed(self._order.apply(latest)))
            self._latest = LatestReports()


def _sortable(spec: Spec) -> dict[str, tuple[str, int | None]]:
    """Map each name that `--sort` takes to its column and, for a part of one, the part's index."""
    sortable: dict[str, tuple[str, int | None]] = {}
    for column in sorted(report_columns(spec), key=lambda column: column.source is None):
        if json_type(column.schema) in ("integer", "number"):
            sortable[column.name] = column.name, None
        for index, part in enumerate(column.parts):
            sortable.setdefault(f"{column.name}.{part}", (column.name, index))
    return sortable
