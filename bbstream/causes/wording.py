"""Sentences that several of blame's findings share. Callers add times, in their own format."""

from bbstream.text import counted, percent

NO_EVENTS = "There are no events to look at."
LATER = "Another fall began later, and is still going on."
FAULT = "Blame is not known, because of an internal error. The log has the details."
ESTIMATED = " There were too many events to count by slice, so these figures are from a sample."
NO_PAST = "There is no better past to compare with, so slices are compared with each other."


def no_failures(n: int) -> str:
    return f"Nothing failed in {counted(n, 'event')}."


def nested(field: str) -> str:
    return (
        f"The field {field} holds lists or objects, which blame can't look into. Name one part, as "
        f"in {field}[0] or {field}.name."
    )


def moved(before: float, rate: float) -> str:
    return f"{'fell' if rate < before else 'rose'} from {percent(before)} to {percent(rate)}"
