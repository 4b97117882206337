"""The notifications that one receiver has yet to take.

Notifications go oldest first, with two exceptions. bbstream's own alerts go ahead of the pages,
since they may be about the length of this queue. A page that the receiver refuses is set aside, so
that it holds up no other. One page's notifications always stay in order.
"""

import math
from collections import OrderedDict
from collections.abc import Iterable
from itertools import islice, takewhile

from bbstream.runtime.alerting.notifications import Labels, Notification, is_own, labels_of

_MOST_PENDING = 10_000

_Lane = OrderedDict[str, Notification]  # by the stored entry's name


class Queue:
    def __init__(self) -> None:
        self.clear()

    def __len__(self) -> int:
        return len(self._own) + len(self._pages) + len(self._aside)

    def clear(self) -> None:
        self._own: _Lane = OrderedDict()
        self._pages: _Lane = OrderedDict()
        self._aside: _Lane = OrderedDict()
        self._refused: set[Labels] = set()
        self._surplus: dict[Labels, str] = {}  # unsent starts that were added to a full queue

    def entries(self) -> dict[str, Notification]:
        return {**self._aside, **self._own, **self._pages}

    @property
    def has_next(self) -> bool:
        return bool(self._own or self._pages)

    @property
    def has_refused(self) -> bool:
        return bool(self._aside)

    @property
    def waiting_since(self) -> float:
        """When the oldest page was queued, in epoch microseconds. bbstream's own alerts don't
        count, or its alert about late notifications could keep itself open."""
        aside = (name for name, each in self._aside.items() if not is_own(each))
        return min(map(number_of, [*islice(aside, 1), *islice(self._pages, 1)]), default=math.inf)

    def add(self, name: str, notification: Notification) -> list[str]:
        """Queue the notification, and return the names of any that are dropped for lack of room.

        A full queue drops only a page that ends before its start is sent. So past its limit the
        queue grows by at most a start and an end for each key, and the number of keys is limited.
        """
        is_full = len(self) >= _MOST_PENDING
        if is_own(notification):
            self._own[name] = notification
            return []
        if notification["ends_at"]:
            start = self._surplus.pop(labels_of(notification), None)
            if start and is_full:
                self.remove(start)
                return [start, name]
        elif is_full:
            self._surplus[labels_of(notification)] = name
        self._pages[name] = notification
        return []

    def head(self, most: int) -> dict[str, Notification]:
        """The notifications for the next request. They stay queued until `remove` is called."""
        for lane in self._own, self._pages:
            while lane and labels_of(next(iter(lane.values()))) in self._refused:
                self._aside.update([lane.popitem(last=False)])
            if lane:
                return self._first_of(lane, most)
        return {}

    def remove(self, name: str) -> None:
        for lane in self._own, self._pages, self._aside:
            lane.pop(name, None)

    def set_aside(self, notifications: Iterable[Notification]) -> None:
        """Skip these pages' notifications, and their later ones too, until `bring_back`."""
        self._refused.update(map(labels_of, notifications))

    def bring_back(self) -> None:
        """Queue the refused pages again. They go last, so call this only when no others wait."""
        for name, notification in self._aside.items():
            (self._own if is_own(notification) else self._pages)[name] = notification
        self._aside, self._refused = OrderedDict(), set()

    def _first_of(self, lane: _Lane, most: int) -> dict[str, Notification]:
        # Starts and ends go in separate requests, because their order is lost within one.
        is_end = bool(next(iter(lane.values()))["ends_at"])

        def fits(entry: tuple[str, Notification]) -> bool:
            return bool(entry[1]["ends_at"]) == is_end and labels_of(entry[1]) not in self._refused

        head = dict(takewhile(fits, islice(lane.items(), most)))
        for name, notification in head.items():
            if self._surplus.get(labels_of(notification)) == name:
                del self._surplus[labels_of(notification)]
        return head


def number_of(name: str) -> int:
    """The number in a queued notification's name: when it was made, in epoch microseconds."""
    return int(name.split()[2].rstrip('"]'))
