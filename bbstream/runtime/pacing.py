"""How long a pipeline that shares its process may leave its input unread.

Reading a few events costs nearly as much as reading a thousand, and nobody sees the counts until a
report is due. So such a pipeline reads just in time for its next report, and every few seconds
before that.

All the pipelines' report timers run out on whole seconds. They then do each stage of their work one
after another, while that stage's code is in the processor's cache, which saves a third of its cost.
"""

import math

from bbstream.engine import Engine
from bbstream.spec.durations import SECOND
from bbstream.spec.model import EveryEvents, EveryInterval

_LONGEST_PAUSE_SECONDS = 4.0  # events' times may jump, and then a report is this late at most
_MARGIN_SECONDS = 0.1  # for every partition to have an event past the time that closes a window
_SLACK_SECONDS = 0.001  # the timer is on the wall clock, and the pause on the monotonic one
_NEARLY_ALL = 0.9  # a read of this share of the lag has caught up, as some offsets are markers


def pause_after(engine: Engine, now: int, waiting: int, read: int, took: float) -> float:
    """The seconds from the end of one read, which is `now`, to the start of the next.

    `waiting` is the lag before the read, `read` the records that it got, and `took` its seconds.
    """
    is_behind = read < _NEARLY_ALL * waiting
    if is_behind or isinstance(engine.spec.emit, EveryEvents):
        return 0
    seconds = min(_seconds_to_timer(engine, now), _seconds_to_window(engine, took))
    return seconds / math.ceil(seconds / _LONGEST_PAUSE_SECONDS) if seconds > 0 else 0


def _seconds_to_timer(engine: Engine, now: int) -> float:
    spec = engine.spec
    if isinstance(spec.emit, EveryInterval):
        timer = engine.align_timer(math.gcd(SECOND, spec.emit.duration))
    elif spec.window:
        return math.inf
    else:
        timer = None if spec.emit else engine.align_timer(SECOND)
    return 1 if timer is None else (timer - now) / SECOND + _SLACK_SECONDS


def _seconds_to_window(engine: Engine, took: float) -> float:
    if not (window := engine.spec.window):
        return math.inf
    # The watermark is as old as the start of the read.
    closes_at = window.end(window.first_open(engine.watermark)) + window.grace
    return float(closes_at - engine.watermark) / SECOND - took + _MARGIN_SECONDS
