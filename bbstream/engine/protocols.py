"""The parts of an engine. Events pass through stages, any preaggregator, and one aggregator."""

from collections.abc import Callable, Collection, Iterable, Iterator
from typing import Any, Generic, Protocol, TypeVar, runtime_checkable

import msgspec
import polars as pl

from bbstream.engine.counts import Group, Key
from bbstream.engine.emit import Due
from bbstream.engine.rows import Item
from bbstream.events.model import Events
from bbstream.events.warnings import InputWarning
from bbstream.spec.model import Spec

# One piece of saved state: a name and a value, both fit for JSON. The name starts with the entry's
# kind and its key. A value of None deletes the entry. Bytes are saved in Base64: see `as_bytes`.
Entry = tuple[tuple[Any, ...], Any]
Name = TypeVar("Name")


@runtime_checkable
class Stateful(Protocol):
    """A part of the engine that has per-key state, which the engine saves and restores."""

    kinds: tuple[str, ...]  # the kinds of entry that it owns

    def entries(self, keys: Collection[Key] | None = None) -> Iterator[Entry]:
        """The entries of all keys, or only of `keys`. Asking for a few keys must be quick."""

    def changes(self) -> Iterator[Entry]:
        """The entries that have changed since `mark_saved`."""

    def mark_saved(self) -> None: ...

    def restore(self, entries: Iterable[Entry]) -> None:
        """Load saved entries. This is called once, before any event."""


class ChangeTracker(Generic[Name]):
    """Implements `changes` and `mark_saved` for a part that notes changed entries in `_unsaved`."""

    _unsaved: set[Name]

    def changes(self) -> Iterator[Entry]:
        return map(self._entry, self._unsaved)

    def mark_saved(self) -> None:
        self._unsaved = set()

    def _entry(self, name: Name, /) -> Entry:
        raise NotImplementedError


class Preaggregator(Stateful, Protocol):
    """Turns events into counts where that depends on earlier events: `per` and `cumulative`.

    It returns rows for `Aggregator.add`. Their counts may be negative, to correct earlier rows.
    """

    held: list[pl.DataFrame]  # events kept until the input ends; no state is saved meanwhile
    on_trials: Callable[[pl.DataFrame], None] | None  # see `Engine.on_trials`

    def apply(self, events: Events) -> tuple[Events, pl.DataFrame]:
        """Return the batch, with any new rejects marked, and the rows to add to the counts."""

    def advance(self, time: int, *, is_end: bool) -> Iterator[pl.DataFrame]:
        """Yield the rows that fall due at this event time, such as units whose `within` ended."""

    def edit(self, spec: Spec) -> None: ...

    def drop(self, keys: Collection[Key]) -> None:
        """Drop all state of these keys."""

    def warning(self) -> InputWarning | None:
        """A warning if the events so far suggest that the resulting counts are wrong."""


class Aggregator(Stateful, Protocol):
    """Holds the counts, and which of them are still to be reported."""

    parts: tuple[Stateful, ...]  # the aggregator's helpers that save entries of their own

    def __len__(self) -> int:
        """How many keys the aggregator holds."""

    @property
    def has_due(self) -> bool:
        """Whether `take` may have something to give."""

    @property
    def can_save(self) -> bool:
        """False while a due report would be lost by restoring from the saved entries."""

    @property
    def unsaved(self) -> int:
        """Roughly how many entries `changes` has."""

    @property
    def horizon(self) -> int:
        """The watermark at which every window that has counts will have closed."""

    def add(self, accepted: pl.DataFrame) -> None:
        """Count rows that have passed the stages. With a column `events`, each row is a sum."""

    def retract(self, accepted: pl.DataFrame) -> None:
        """Subtract rows that `add` counted earlier."""

    def edit(self, spec: Spec, alerted: Iterable[Key]) -> None:
        """Switch to an edited spec. A new `forget` must also cover the `alerted` keys."""

    def drop(self, keys: Collection[Key]) -> None:
        """Drop these keys with all their counts and due reports, and yield no `Forgotten`."""

    def release(self, due: Due) -> None:
        """Queue the reports that the emit policy says are due."""

    def take(self) -> Iterator[Item]:
        """The queued reports and forgotten keys, in order. What is left unread stays queued."""

    def recall(self, alerted: Iterable[Key]) -> Iterator[Group]:
        """Each key's last closed window, or its totals. An `alerted` key is given even if empty."""

    def group_of(self, key: Key) -> Collection[Key]:
        """The key, with any arms that it is compared with."""


def as_bytes(value: bytes | str) -> bytes:
    """Decode a bytes value, which is Base64 if it was stored, and raw if it came from a fork."""
    return msgspec.convert(value, bytes)
