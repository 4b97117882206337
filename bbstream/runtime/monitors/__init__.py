"""Observers that log what a pipeline's reports don't show, and put it in the pipeline's status."""

from collections.abc import Callable

from bbstream.clock import Clock
from bbstream.events.reader import EventReader
from bbstream.runtime.monitors.delays import BacklogMonitor, StallLog
from bbstream.runtime.monitors.inputs import InputWarningLog, LimitMonitor, RejectMonitor
from bbstream.runtime.monitors.reports import AlertLog, SpellingLog, UnitLog, UsualLog
from bbstream.runtime.observers import Observer


def monitors(clock: Clock, reader: Callable[[], EventReader], is_strict: bool) -> list[Observer]:
    """Make the monitors. `reader` returns the current reader, as an edit may replace it."""
    return [
        RejectMonitor(clock, is_strict),
        LimitMonitor(),
        AlertLog(clock),
        SpellingLog(),
        StallLog(clock),
        BacklogMonitor(clock),
        InputWarningLog(reader, clock),
        UnitLog(clock),
        UsualLog(),
    ]
