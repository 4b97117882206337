"""Tracks the keys whose windows are empty, so that `forget` can drop them when their time comes."""

from collections import OrderedDict
from collections.abc import Collection, Iterable, Iterator
from itertools import islice, takewhile

from bbstream.engine.counts import Key
from bbstream.engine.protocols import Entry


class IdleKeys:
    """Each quiet key's first empty window, the oldest first. It is `Stateful`."""

    kinds: tuple[str, ...] = ("idle",)

    def __init__(self) -> None:
        self._since: OrderedDict[Key, int] = OrderedDict()
        self._unsaved: set[Key] = set()

    def __iter__(self) -> Iterator[Key]:
        return iter(self._since)

    def __len__(self) -> int:
        return len(self._since)

    def oldest(self) -> tuple[Key, int] | None:
        return next(iter(self._since.items()), None)

    def through(self, window: int, most: int) -> list[Key]:
        """Up to `most` of the keys that have been quiet since this window or an earlier one."""
        oldest = islice(self._since.items(), most)
        return [key for key, _ in takewhile(lambda each: each[1] <= window, oldest)]

    def add(self, key: Key, window: int) -> None:
        """Add keys in the order of their windows, or else call `sort` afterwards."""
        if key not in self._since:
            self._since[key] = window
            self._unsaved.add(key)

    def sort(self) -> None:
        self._since = OrderedDict(sorted(self._since.items(), key=lambda x: (x[1], str(x[0]))))

    def drop(self, key: Key) -> None:
        if self._since.pop(key, None) is not None:
            self._unsaved.add(key)

    def entries(self, keys: Collection[Key] | None = None) -> Iterator[Entry]:
        chosen = self._since if keys is None else (key for key in keys if key in self._since)
        return ((("idle", key), self._since[key]) for key in chosen)

    def changes(self) -> Iterator[Entry]:
        return ((("idle", key), self._since.get(key)) for key in self._unsaved)

    def mark_saved(self) -> None:
        self._unsaved = set()

    def restore(self, entries: Iterable[Entry]) -> None:
        self._since.update((tuple(fields), window) for (_, fields), window in entries)
        self.sort()
