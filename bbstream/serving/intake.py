"""How fresh a pipeline's input is, and how much of it is being rejected."""

from typing import NamedTuple

from bbstream.events.model import Events
from bbstream.spec.durations import SECOND, UNITS

_BUCKET = 10 * SECOND
_RECENT = 5 * UNITS["m"]


class _Bucket(NamedTuple):
    began: int
    records: int
    rejected: int


class Intake:
    """The newest event's time, and recent rejects. Any thread may read them without a lock."""

    def __init__(self) -> None:
        self.newest: int | None = None  # the latest time of an event that was counted
        self.reason = ""  # why a record was last rejected
        self._buckets: tuple[_Bucket, ...] = ()

    def see(self, events: Events, now: int) -> None:
        if events.accepted.height:
            # An event with no time has `NO_STAMP`, which is later than any, so it counts as now.
            self.note_time(min(now, int(events.times().max())))
        harmful = events.rejected
        if harmful.height and (harmful := harmful.filter(~harmful["is_harmless"])).height:
            self.reason = harmful["reason"][-1]
        rejected = harmful["row"].n_unique() if harmful.height else 0
        fates = events.fates()
        if records := max(rejected, fates.accepted - fates.partly_rejected + rejected):
            self._count(_Bucket(now, records, rejected))

    def note_time(self, time: int) -> None:
        self.newest = max(time, self.newest or time)

    @property
    def rejects(self) -> tuple[int, int]:
        """The rejected and the total records, in the 5 minutes up to the most recent record."""
        buckets = self._buckets
        return sum(each.rejected for each in buckets), sum(each.records for each in buckets)

    def _count(self, new: _Bucket) -> None:
        kept = [each for each in self._buckets if new.began - each.began < _RECENT]
        if kept and new.began - kept[-1].began < _BUCKET:
            last = kept.pop()
            new = _Bucket(last.began, last.records + new.records, last.rejected + new.rejected)
        self._buckets = (*kept, new)
