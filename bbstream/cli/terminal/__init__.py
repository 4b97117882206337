"""What `run` shows to a person: a table of reports, and progress through long files."""

import sys
import time
from collections.abc import Callable
from typing import TYPE_CHECKING

from bbstream.connectors.protocols import Sink
from bbstream.runtime.ranking import Order, RankedSink
from bbstream.runtime.status import Status
from bbstream.spec.model import Spec

if TYPE_CHECKING:
    from rich.progress import Progress

    from bbstream.cli.terminal.sinks import LiveTable

_SECONDS_BEFORE_PROGRESS = 1.0


class Terminal:
    """Rich is imported on first use, because a run in a pipeline never needs it."""

    def __init__(self, spec: Callable[[], Spec]) -> None:
        self._spec = spec
        self._live: LiveTable | None = None
        self._bar: Progress | None = None
        self._bar_due = time.monotonic() + _SECONDS_BEFORE_PROGRESS if sys.stderr.isatty() else None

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
        elif self._bar_due and status.progress.fraction and time.monotonic() > self._bar_due:
            self._bar = self._bar or _start_bar()
            self._bar.update(self._bar.task_ids[0], completed=status.progress.fraction)

    def close(self) -> None:
        """Take the progress bar away for good."""
        if self._bar:
            self._bar.stop()
        self._bar = self._bar_due = None


def _start_bar() -> "Progress":
    from rich.console import Console
    from rich.progress import Progress

    bar = Progress(console=Console(stderr=True), transient=True, redirect_stdout=False)
    bar.add_task("Reading", total=1)
    bar.start()
    return bar
