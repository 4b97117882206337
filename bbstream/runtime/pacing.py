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

_LONGEST_PAUSE_SECONDS = 4.0  # this caps a report's delay if events' times jump ahead in a pause
# Read this long after a window is due to close, so that every partition has a later event by then.
_MARGIN_SECONDS = 0.1
# Read this long after the report timer is due: it is on the wall clock, but our sleep is monotonic.
_SLACK_SECONDS = 0.001
# Reading this share of the lag counts as catching up, as Kafka's lag includes transaction markers.
_NEARLY_ALL = 0.9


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
    # Subtract `took`, because the watermark shows the input as it was when the read began.
    closes_at = window.end(window.first_open(engine.watermark)) + window.grace
    return float(closes_at - engine.watermark) / SECOND - took + _MARGIN_SECONDS
