"""`--sort` and `--top`: each key's latest report, in order. Windows are ranked one by one."""

import difflib
from dataclasses import dataclass
from functools import partial
from typing import Self

import polars as pl

from bbstream.connectors.protocols import Messages, Sink
from bbstream.engine.reports import message_keys
from bbstream.errors import UsageError
from bbstream.spec.measures import PARTS, Shape
from bbstream.spec.model import Spec


@dataclass(frozen=True)
class Order:
    field: str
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
        return cls(field, not is_ascending, top)

    def apply(self, reports: pl.DataFrame) -> pl.DataFrame:
        name, _, part = self.field.partition(".")
        column = reports[name]
        if isinstance(column.dtype, pl.Array):
            column = column.arr.get(PARTS[Shape.INTERVAL].index(part))
        elif part:
            column = column.struct.unnest()[part]
        reports = reports.sort(
            pl.lit(column), descending=self.is_descending, nulls_last=True, maintain_order=True
        )
        return reports if self.top is None else reports.head(self.top)


class Board:
    """The latest report of each key, in memory that follows the number of keys."""

    def __init__(self) -> None:
        self._frames: list[pl.DataFrame] = []
        self._rows_added = 0

    def add(self, reports: pl.DataFrame) -> None:
        if self._frames and self._frames[0].schema != reports.schema:
            self._frames = []  # an edit changed the fields, and will report every key again
        self._frames.append(reports)
        self._rows_added += reports.height + 100  # a frame has a cost of its own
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


class RankedSink:
    """Holds reports back until their window is complete, or until the end."""

    def __init__(self, sink: Sink, order: Order) -> None:
        self._sink = sink
        self._order = order
        self._board = Board()
        self._window: object = None

    def write(self, messages: Messages) -> None:
        if "window" not in messages.frame:
            self._board.add(messages.frame)
            return
        for part in messages.frame.partition_by("window", maintain_order=True):
            if (window := part["window"][0]) != self._window:
                self._release()
                self._window = window
            self._board.add(part)

    def sync(self) -> int | None:
        """Ranking rules out saved state, so this is called only as a window or the run ends."""
        self._release()
        return self._sink.sync()

    def close(self) -> None:
        self._sink.close()

    def _release(self) -> None:
        if (latest := self._board.latest()) is not None:
            ranked = self._order.apply(latest)
            self._sink.write(Messages(ranked, partial(message_keys, ranked)))
            self._board = Board()


def _sortable(spec: Spec) -> list[str]:
    names = ["n", "successes", "failures", *(f"key.{field.name}" for field in spec.key_fields)]
    for item in spec.report:
        shape = item.measure.definition.shape
        names += [item.name] if shape is Shape.NUMBER else []
        names += [f"{item.name}.{part}" for part in PARTS.get(shape, ())]
    return names
