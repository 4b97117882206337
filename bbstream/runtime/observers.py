"""What else follows a pipeline's reports: its pages, and the board that HTTP reads."""

from collections.abc import Iterable, Mapping

from bbstream.connectors.protocols import Change
from bbstream.engine import Engine, ReportBatch
from bbstream.events.model import Events


class Observer:
    """Every call comes from the pipeline's own loop, and none may block."""

    def load(self, engine: Engine, entries: Mapping[str, bytes]) -> None:
        """At the start, and after a lost commit, which undoes all since the last `after_commit`."""

    def edit(self, engine: Engine) -> None:
        """The engine has taken up a new spec."""

    def see(self, events: Events) -> None:
        """A batch has been counted."""

    def observe(self, batch: ReportBatch) -> None:
        """These reports will go out with the next commit."""

    def tick(self, engine: Engine, is_caught_up: bool) -> bool:
        """Once a step. Return whether `changes` has anything."""
        return False

    def changes(self) -> Iterable[Change]:
        """Its own entries, to go into the commit."""
        return ()

    def after_commit(self) -> None:
        """Or after each step, in a run that keeps no state."""

    def finish(self, seconds: float) -> bool:
        """The run is ending. This alone may wait. Return whether `changes` has anything."""
        return False

    def close(self) -> None: ...
