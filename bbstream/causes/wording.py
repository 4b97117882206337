"""The sentences of a `Finding`. They leave out its times, which each caller formats for itself."""

from collections.abc import Sequence

from bbstream.causes.finding import Slice
from bbstream.text import counted, percent

NO_EVENTS = "There are no events to look at."
NO_ONSET = "Nothing changed beyond chance: no fall stands out, as a whole or in any slice."
ONLY_ROSE = (
    "The rate did not fall, but it began low and then rose, as a whole or in a slice. To find that "
    "trouble's cause, give events from before it."
)
LATER = "Another fall began later, and is still going on."
FAULT = "Blame is not known, because of an internal error. The log has the details."
ESTIMATED = " There were too many events to count by slice, so these figures are from a sample."
NOT_NOW = "The rate has not fallen lately, as a whole or in any slice."
NO_PAST = "There is no better past to compare with, so slices are compared with each other."


def slices(named: Sequence[Slice], *, has_past: bool) -> str:
    sentences = [
        f"{'Another' if place else 'The'} slice to blame is {each}: {_figures(each, has_past)}."
        for place, each in enumerate(named)
    ]
    return " ".join(sentences if has_past else [*sentences, NO_PAST])


def _figures(named: Slice, has_past: bool) -> str:
    rate, share = percent(named.rate), f"it has {named.share:.0%} of the extra failures"
    if named.before is not None:
        return f"its rate fell from {percent(named.before)} to {rate}, and {share}"
    return f"{'it is new, ' * has_past}its rate is {rate}, and {share}"


def no_failures(n: int) -> str:
    return f"Nothing failed in {counted(n, 'event')}."


def no_worse_slice(rate: float) -> str:
    return f"The rate is {percent(rate)}, and no slice stands out. {NO_PAST}"


def no_fall(worst: Sequence[Slice]) -> str:
    """The text for an alert whose rate didn't fall, as when it has long missed its objective."""
    always = (f" The slice {e} has been bad all along, at {percent(e.rate)}." for e in worst[:1])
    return "No fall stands out from the usual ups and downs, so no slice is to blame." + "".join(
        always
    )


def alike(before: float, rate: float) -> str:
    return (
        f"The rate {moved(before, rate)}, and all slices changed alike, so none is to blame. "
        "Look at what they share."
    )


def mix(before: float, rate: float, grown: Slice, part_before: float, part: float) -> str:
    always = "" if grown.before is None else f", at {percent(grown.before)}"
    return (
        f"The rate {moved(before, rate)}, but no slice got worse. The slice {grown} was always "
        f"bad{always}, and its share of the traffic grew from {percent(part_before)} to "
        f"{percent(part)}."
    )


def unclear(before: float, rate: float) -> str:
    return (
        f"The rate {moved(before, rate)}, but no slice stands out. There may be too few events "
        "to tell, or the cause may be in another field."
    )


def unchanged(before: float, rate: float) -> str:
    if percent(before) == percent(rate):
        return f"Nothing changed: the rate is still {percent(rate)}, and no slice stands out."
    if rate > before:
        return f"Nothing changed for the worse: the rate {moved(before, rate)}."
    return (
        f"Nothing changed beyond chance: the rate went from {percent(before)} to {percent(rate)}, "
        "and no slice stands out."
    )


def wandering(before: float, rate: float, worst: Slice) -> str:
    return (
        f"The rate {moved(before, rate)}, but no slice is surely to blame. The slice {worst} did "
        f"worst, at {percent(worst.rate)}, but slices like it may dip that far by themselves."
    )


def flapping(worst: Slice) -> str:
    return (
        "No one fall stands out, but the rate dips again and again. At those times the slice "
        f"{worst} does worst, at {percent(worst.rate)}."
    )


def left_out(field: str) -> str:
    return f" The field {field} was left out, as it may only follow from the outcome."


def absent(field: str) -> str:
    return f" No event has the field {field}."


def nested(field: str) -> str:
    return (
        f"The field {field} holds lists or objects, which blame can't look into. Name one part, as "
        f"in {field}[0] or {field}.name."
    )


def moved(before: float, rate: float) -> str:
    return f"{'fell' if rate < before else 'rose'} from {percent(before)} to {percent(rate)}"
