"""How far Prometheus's samples have been read, and how that is saved."""

import zlib
from collections.abc import Sequence
from typing import NamedTuple, Self

import orjson

from bbstream.connectors.prometheus.pages import WARM_UP
from bbstream.connectors.prometheus.series import SeriesSnapshot
from bbstream.connectors.protocols import Position
from bbstream.errors import BbstreamError

_KIND, _VERSION = "prometheus", 1


class ReadPosition(NamedTuple):
    """Where to resume reading Prometheus. Times are in milliseconds."""

    since: int  # a counter's increases before this time are not counted
    time: int  # how far samples have been read
    snapshot: SeriesSnapshot
    checksum: int = 0  # of the selectors, and all else that decides which series are read

    @classmethod
    def starting(cls, microseconds: int) -> Self:
        since = microseconds // 1000
        return cls(since, max(0, since - WARM_UP), SeriesSnapshot.read(None))

    @classmethod
    def read(cls, position: Position) -> Self:
        try:
            if (position["kind"], position["version"]) == (_KIND, _VERSION):
                snapshot = SeriesSnapshot.read(position.get("series"))
                return cls(position["since"], position["time"], snapshot, position["checksum"])
        except (KeyError, TypeError, ValueError, zlib.error):
            pass
        raise BbstreamError(
            "The saved position is from another kind of input, or from a newer bbstream. "
            "Use another --state folder, or `bbstream state reset` to count afresh."
        )

    def for_selection(self, selection: Sequence[str]) -> Self:
        """If the choice of series has changed, step back to read each series' starting value.

        Otherwise each series that a wider selector adds would seem new, and count its whole past.
        """
        if (checksum := zlib.crc32(orjson.dumps(selection))) == self.checksum:
            return self
        start = self.starting(1000 * max(self.since, self.time))
        return start._replace(snapshot=self.snapshot, checksum=checksum)

    def saved(self) -> Position:
        series = {"series": self.snapshot.saved} if self.snapshot.labels else {}
        place = {"since": self.since, "time": self.time, "checksum": self.checksum}
        return {"kind": _KIND, "version": _VERSION} | place | series
