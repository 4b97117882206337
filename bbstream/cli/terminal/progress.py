"""A progress bar on standard error, if that is a terminal and the work takes a while."""

import sys
import time
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from rich.progress import Progress

_SECONDS_BEFORE_PROGRESS = 1.0


class ProgressBar:
    def __init__(self) -> None:
        self._label = ""
        self._bar: Progress | None = None
        self._due = time.monotonic() + _SECONDS_BEFORE_PROGRESS if sys.stderr.isatty() else None

    def show(self, label: str, fraction: float) -> None:
        """Show how much of a task is done. A new `label` starts the bar afresh."""
        if self._due and time.monotonic() > self._due:
            self._bar = self._bar or self._start(label)
            [task] = self._bar.task_ids
            if label != self._label:
                self._label = label
                self._bar.reset(task, description=label)
            self._bar.update(task, completed=fraction)

    def close(self) -> None:
        """Remove the bar, and never show it again."""
        if self._bar:
            self._bar.stop()
        self._bar = self._due = None

    def _start(self, label: str) -> "Progress":
        from rich.console import Console
        from rich.progress import Progress

        console = Console(stderr=True)
        # A dumb terminal can't redraw a bar, and would only be left with a blank line.
        is_dumb = console.is_dumb_terminal
        bar = Progress(console=console, transient=True, redirect_stdout=False, disable=is_dumb)
        bar.add_task(label, total=1)
        bar.start()
        return bar
