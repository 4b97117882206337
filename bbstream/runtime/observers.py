"""The interface of all that follows a pipeline: its pages, gates, monitors and report cache."""

import logging
from collections.abc import Callable, Iterable, Mapping

from polars.exceptions import PanicException

from bbstream.connectors.protocols import Change
from bbstream.engine import Engine, ReportBatch
from bbstream.events.model import Events
from bbstream.runtime.status import Status

logger = logging.getLogger(__name__)


class Observer:
    """Every call comes from the pipeline's own loop, and only `finish` may block."""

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

    def finish(self, seconds: float) -> bool:
        """The run is ending, and this may block for `seconds`. Return whether to commit again."""
        return False

    def close(self) -> None: ...


class Advisory(Observer):
    """Wraps an observer that only gives advice, so that a fault in it can't stop the pages.

    The wrapped observer is told what the pipeline does, but can't ask for a commit or add to one.
    """

    def __init__(self, observer: Observer, title: str) -> None:
        self._observer = observer
        self._title = title
        self._has_failed = False

    def load(self, engine: Engine, entries: Mapping[str, bytes]) -> None:
        self._try(self._observer.load, engine, entries)

    def edit(self, engine: Engine) -> None:
        self._try(self._observer.edit, engine)

    def see(self, events: Events) -> None:
        self._try(self._observer.see, events)

    def observe(self, batch: ReportBatch) -> None:
        self._try(self._observer.observe, batch)

    def tick(self, engine: Engine, is_caught_up: bool) -> bool:
        self._try(self._observer.tick, engine, is_caught_up)
        return False

    def after_commit(self) -> None:
        self._try(self._observer.after_commit)

    def close(self) -> None:
        self._try(self._observer.close)

    def _try(self, method: Callable[..., object], *arguments: object) -> None:
        try:
            method(*arguments)
        except (Exception, PanicException):
            if not self._has_failed:
                logger.exception("An internal error in %s. Reports and pages go on.", self._title)
            self._has_failed = True
