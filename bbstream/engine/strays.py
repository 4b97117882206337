"""Notices a few events that are dated long after all the others in finite input.

The newest time decides how far `decay` fades, what `forget` drops, and which window is the last. So
one mistyped date can leave a result that rests on that event alone. Unless the date is ahead of the
clock it may be true, so the event is counted, and a warning closes any gate.
"""

from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from bbstream.events.warnings import InputWarning
from bbstream.spec.durations import UNITS
from bbstream.spec.model import Spec

_MOST_STRAYS = 5
# Warn only with this many other events per stray date. With fewer, either side may be wrong.
_OTHERS_PER_STRAY = 4
_SHORTEST_GAP = UNITS["h"]
_USUAL_GAPS = 100  # a stray's gap is at least this many times the mean gap between the others


@dataclass
class NewestTimes:
    """Summarises event times, to find a few far after the rest. Summaries merge in any order."""

    count: int = 0
    oldest: int = 2**62
    newest: list[int] = field(default_factory=list)  # in falling order

    def see(self, times: NDArray[np.int64]) -> None:
        if not len(times):
            return
        last, highest = np.sort(times[-_MOST_STRAYS - 1 :]), times.max()
        # Input that is roughly in order ends near its highest time, and then needs no search.
        if highest - last[0] > _SHORTEST_GAP:
            last = np.sort(np.partition(times, -len(last))[-len(last) :])
        self.add(NewestTimes(len(times), int(times.min()), [int(highest), *last[:-1].tolist()]))

    def add(self, other: "NewestTimes") -> None:
        self.count += other.count
        self.oldest = min(self.oldest, other.oldest)
        self.newest = sorted(self.newest + other.newest, reverse=True)[: _MOST_STRAYS + 1]

    def warning(self, spec: Spec) -> InputWarning | None:
        # A gap shorter than the spec's shortest time scale is harmless: older events still count.
        scales = spec.halflife, spec.forget, spec.within, spec.window.size if spec.window else 0
        if not (scale := min(filter(None, scales), default=0)):
            return None
        for strays in range(len(self.newest) - 1, 0, -1):
            first, before = self.newest[strays - 1], self.newest[strays]
            others = self.count - strays
            usual = (before - self.oldest) / others
            is_apart = first - before > max(_SHORTEST_GAP, scale, _USUAL_GAPS * usual)
            if is_apart and others >= _OTHERS_PER_STRAY * strays:
                which = "1 event is dated" if strays == 1 else f"{strays} events are dated from"
                text = (
                    f"{which} {_date(first)}, but the other {others:,} end at {_date(before)}. "
                    "The newest time decides what still counts, so correct such a stray date, or "
                    "leave it out with `where`"
                )
                return InputWarning(text, closes_gate=True)
        return None


def _date(time: int) -> str:
    return f"{np.datetime64(time, 'us').astype('datetime64[s]')}Z"
