"""Each step's counts, kept until the first window that holds the step closes.

Only spans over overlapping windows need these counts, since any other window is one step.
"""

from collections.abc import Collection, Iterable, Iterator, Mapping

from bbstream.engine.counts import FAR_FUTURE, NOTHING, Key, Tally, plus
from bbstream.engine.protocols import ChangeTracker, Entry


class Arrivals(ChangeTracker[tuple[Key, int]]):
    """Keeps counts by step for `Panes`, to feed spans. A window is `width` steps long."""

    kinds: tuple[str, ...] = ("arrival",)

    def __init__(self, width: int) -> None:
        self._width = width
        self._steps: dict[Key, dict[int, dict[int, Tally]]] = {}  # by key, window and step
        self._unsaved = set()
        self.last_late = -FAR_FUTURE  # the last window with late events for an earlier step

    def add(self, key: Key, window: int, step: int, tally: Tally) -> None:
        steps = self._steps.setdefault(key, {}).setdefault(window, {})
        steps[step] = plus(steps.get(step, NOTHING), tally)
        self._unsaved.add((key, window))
        if step < window + self._width - 1:
            self.last_late = max(self.last_late, window)

    def adopt(
        self, key: Key, panes: Mapping[int, Tally], first_open: int, next_window: int
    ) -> None:
        """Work out the steps of a key's open windows, for a pipeline that has just gained spans.

        A pane is the counts of the step that enters minus those of the step that leaves, so solve
        backwards from the last pane. Late events make that wrong only before `first_open`.
        """
        steps: dict[int, Tally] = {}
        for step in range(max(panes) - 1, max(first_open, next_window) - 1, -1):
            events, successes, failures = panes.get(step + 1, NOTHING)
            tally = plus(steps.get(step + self._width, NOTHING), (-events, -successes, -failures))
            if tally[0]:
                steps[step] = tally
                self.add(key, max(step - self._width + 1, next_window), step, tally)

    def pop(self, key: Key, windows: range) -> list[tuple[int, int, Tally]]:
        """Remove and return the key's (window, step, counts) items for these windows."""
        own = self._steps.get(key, {})
        due = [each for each in min(windows, own, key=len) if each in windows and each in own]
        self._unsaved.update((key, window) for window in due)
        found = [(window, *each) for window in due for each in own.pop(window).items()]
        if not own:
            self._steps.pop(key, None)
        return found

    def drop(self, key: Key) -> None:
        self._unsaved.update((key, window) for window in self._steps.pop(key, ()))

    def clear(self) -> None:
        self._unsaved.update((key, window) for key, own in self._steps.items() for window in own)
        self._steps = {}

    def entries(self, keys: Collection[Key] | None = None) -> Iterator[Entry]:
        for key in self._steps if keys is None else keys:
            yield from (self._entry((key, window)) for window in self._steps.get(key, ()))

    def restore(self, entries: Iterable[Entry]) -> None:
        for (_, fields, window), cells in entries:
            for step, events, successes, failures in cells:
                self.add(tuple(fields), window, step, (events, successes, failures))
        self.mark_saved()

    def _entry(self, name: tuple[Key, int]) -> Entry:
        key, window = name
        steps = self._steps.get(key, {}).get(window, {})
        return ("arrival", key, window), [(step, *tally) for step, tally in steps.items()] or None
