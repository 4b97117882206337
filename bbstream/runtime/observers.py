"""The hooks through which pages, gates, monitors and the report cache follow a running pipeline."""

from collections.abc import Iterable, Mapping

from bbstream.connectors.protocols import Change
from bbstream.engine import Engine, ReportBatch
from bbstream.events.model import Events
from bbstream.runtime.status import Status


class Observer:
    """Hooks that a pipeline calls from its own loop, so none of them may block."""

    def load(self, engine: Engine, entries: Mapping[str, bytes]) -> None:
        """The state was restored: at the start, or after a lost commit, which undoes everything
        since the last `after_commit`."""

    def edit(self, engine: Engine) -> None:
        """The engine has taken up a new spec."""

    def see(self, events: Events) -> None:
        """A batch of events has been counted."""

    def observe(self, batch: ReportBatch) -> None:
        """These reports will go out with the next commit."""

    def tick(self, engine: Engine, is_caught_up: bool) -> bool:
        """Called once a step, before any commit. Return whether `changes` has anything."""
        return False

    def changes(self) -> Iterable[Change]:
        """The observer's own entries, to go into the commit."""
        return ()

    def after_commit(self) -> None:
        """A commit has succeeded. A run that keeps no state calls this after each step."""

    def update_status(self, engine: Engine, status: Status) -> None:
        """Called after each step on live input, to show what the observer has found."""

    def end_input(self, engine: Engine, is_cut_short: bool) -> None:
        """The input has ended, and only the final reports remain. `is_cut_short` means that a live
        run with no saved state was stopped, which closes its windows early."""

    def finish(self) -> bool:
        """The run is ending. Return True if `changes` has entries that need one more commit."""
        return False
