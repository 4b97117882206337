"""The two kinds of table: printed as reports come, or redrawn in place."""

import sys
import time
from collections.abc import Callable

import polars as pl
from rich.console import Group
from rich.live import Live
from rich.text import Text

from bbstream.cli.terminal.table import PipeConsole, Table
from bbstream.connectors.protocols import Messages, Sink
from bbstream.runtime.io.ranking import LatestReports, Order
from bbstream.runtime.status import Status
from bbstream.spec.model import Spec

_ROWS_PER_TABLE = 500
_SECONDS_BETWEEN_FRAMES = 0.2


class PrintedTable(Sink):
    def __init__(self, spec: Callable[[], Spec], before_printing: Callable[[], None]) -> None:
        self._spec = spec
        self._before_printing = before_printing
        self._console = PipeConsole()

    def write(self, messages: Messages) -> None:
        self._before_printing()
        _print(self._console, self._spec(), messages.frame)


class LiveTable(Sink):
    """Shows each key's latest report. When the run ends, the table stays on the screen."""

    def __init__(self, spec: Callable[[], Spec], order: Order | None) -> None:
        self._spec = spec
        self._order = order
        self._latest = LatestReports()
        self._shown_spec = spec()
        self._drawn_at = 0.0
        self._console = PipeConsole()
        self._live = Live(
            console=self._console,
            auto_refresh=False,
            transient=True,
            redirect_stdout=False,
            redirect_stderr=sys.stderr.isatty(),
        )
        self._live.start()

    def write(self, messages: Messages) -> None:
        self._shown_spec = self._spec()
        self._latest.add(messages.frame)

    def refresh(self, status: Status) -> None:
        if time.monotonic() - self._drawn_at < _SECONDS_BETWEEN_FRAMES:
            return
        lines, footer = [], str(status.records)
        if (reports := self._ranked()) is not None:
            room = max(1, self._console.height - 3)
            shown = reports.head(room)
            lines = Table(self._shown_spec, shown).lines(self._console.width)
            if len(lines) > room + 2:  # the columns wrapped into a second table, so fewer keys fit
                shown = reports.head(max(1, shown.height * room // len(lines)))
                lines = Table(self._shown_spec, shown).lines(self._console.width)
            if shown.height < reports.height:
                footer = f"{shown.height} of {reports.height} keys · {footer}"
        self._live.update(Group(*lines, Text(footer, "dim", no_wrap=True)), refresh=True)
        self._drawn_at = time.monotonic()

    def close(self) -> None:
        self._live.stop()
        if (reports := self._ranked()) is not None:
            _print(self._console, self._shown_spec, reports)

    def _ranked(self) -> pl.DataFrame | None:
        reports = self._latest.latest()
        if reports is not None and self._order:
            return self._order.apply(reports)
        if reports is None or "alerts" not in reports:
            return reports
        is_firing = pl.any_horizontal(pl.col("alerts").struct.field("*") == "firing")
        return reports.sort(is_firing, descending=True, maintain_order=True)


def _print(console: PipeConsole, spec: Spec, reports: pl.DataFrame) -> None:
    for part in reports.iter_slices(_ROWS_PER_TABLE):
        console.print_lines(Table(spec, part).lines(console.room))
