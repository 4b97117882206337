"""What `run` shows to a person: a table of reports, and progress through long files."""

import sys
from collections.abc import Callable
from typing import TYPE_CHECKING

from bbstream.cli.terminal.progress import ProgressBar
from bbstream.connectors.protocols import Sink
from bbstream.runtime.io.ranking import Order, RankedSink
from bbstream.runtime.status import Status
from bbstream.spec.model import Spec

if TYPE_CHECKING:
    from bbstream.cli.terminal.sinks import LiveTable


class Terminal:
    """A run's screen. It imports Rich on first use, because a piped run never needs that."""

    def __init__(self, spec: Callable[[], Spec]) -> None:
        self._spec = spec
        self._live: LiveTable | None = None
        self._bar = ProgressBar()

    def table(self, order: Order | None, is_live: bool) -> Sink:
        from bbstream.cli.terminal.sinks import LiveTable, PrintedTable

        if is_live and sys.stdout.isatty():
            self._live = LiveTable(self._spec, order)
            return self._live
        printed = PrintedTable(self._spec, before_printing=self.close)
        return RankedSink(printed, order) if order else printed

    def on_step(self, status: Status) -> None:
        if self._live:
            self._live.refresh(status)
        elif status.progress.fraction == 1:
            self.close()
        elif status.progress.fraction:
            self._bar.show("Reading", status.progress.fraction)

    def close(self) -> None:
        """Remove the progress bar, and never show it again."""
        self._bar.close()
