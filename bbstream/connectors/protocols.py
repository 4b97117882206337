"""What the runtime asks of an input, an output and a store of state.

Any method may raise `BbstreamError`. No method blocks for long once a stop is requested.
"""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, Protocol

import polars as pl

from bbstream.errors import BbstreamError
from bbstream.events.model import Events

# How far the input has been read, as JSON. Only the kind of source that made it can read it.
Position = dict[str, Any]
# An entry of saved state: a name, and a value or None to delete it.
Change = tuple[str, bytes | None]


class CommitLost(Exception):
    """A commit may or may not have happened. Drop all that is in memory and load again."""


class Fenced(BbstreamError):
    """Another copy of the pipeline now owns the store, so this copy can no longer commit."""


class Stopped(Exception):
    """A stop was requested while waiting out an outage. The last commit stands."""


@dataclass(frozen=True)
class Progress:
    # By partition: true only if the input is reachable, and nothing waits to be read.
    caught_up: Mapping[str, bool]
    reachable: bool = True
    lag: int | None = None  # not yet read: records on Kafka, or seconds of Prometheus's history
    fraction: float | None = None  # how much of a finite input has been read
    # For an endless input: each lagging partition's unread offsets, or seconds on Prometheus.
    unread: Mapping[str, range] = field(default_factory=dict)
    # Why some or all of the input is not reachable, as a clause that is fit for a log or a page.
    why: str | None = None

    @property
    def is_caught_up(self) -> bool:
        return bool(self.caught_up) and all(self.caught_up.values()) and self.fraction is None


class Source(Protocol):
    """An input that can be resumed."""

    @property
    def is_live(self) -> bool:
        """Whether events may go on arriving, as from Kafka, a pipe or a followed file."""

    @property
    def can_reopen(self) -> bool:
        """Whether a new source could resume from this source's `position`. A pipe can't."""

    @property
    def is_exhausted(self) -> bool:
        """True once `poll` will never return anything more."""

    def poll(self, timeout: float, limit: int) -> Events | None:
        """Return what has arrived, waiting up to `timeout` seconds if nothing has.

        A source of messages returns at most `limit`; files come in blocks of bounded size.
        """

    def position(self) -> Position:
        """Where to resume so as to read exactly what `poll` has not yet returned."""

    def progress(self) -> Progress:
        """Say how far reading has come. This never blocks."""

    def close(self) -> None: ...


@dataclass(frozen=True)
class Messages:
    """Reports, alerts or rejects, one JSON object a row."""

    frame: pl.DataFrame
    # Makes the Kafka message key of each row. It is a function because files never need them.
    keys: Callable[[], pl.Series]


class Sink:
    """Where one output goes. Only `write` has to be defined."""

    max_bytes: int | None = None  # the size of the largest message that the sink accepts

    def write(self, messages: Messages) -> None:
        """Hand the messages on at once, or hold them for the next commit."""
        raise NotImplementedError

    def sync(self) -> dict[str, int]:
        """Make the output durable before a commit. A file returns its path and its length."""
        return {}

    def close(self) -> None:
        pass


class Store(Protocol):
    """A pipeline's saved state: named entries that change atomically. Many may read, one writes.

    Constructing a store opens no file or connection.
    """

    holds_output: bool  # whether readers see the output only once it is committed

    def follow(self) -> Mapping[str, bytes]:
        """Return the last commit's entries. This creates nothing, and leaves the owner alone."""

    def acquire(self) -> Mapping[str, bytes]:
        """Become the owner, and return the entries. Call it again after `CommitLost`.

        If another owner is still running, it loses the right to commit, or else this call raises.
        """

    def commit(self, changes: Iterable[Change], position: Position | None = None) -> None:
        """As the owner, apply all the changes or none. May raise `CommitLost` or `Stopped`.

        `position` is only for tools that show consumer lag. A restart reads its own from `changes`.
        """

    def close(self) -> None: ...
