"""Offers lines to paste, for the decisions that a sample can't make for its user."""

from collections.abc import Iterator

from bbstream.starter.keys import Keys
from bbstream.starter.times import Times
from bbstream.starter.words import comment, field

_OBJECTIVES = (99.9, 99, 95, 90, 80, 50)  # in percent
_MOST_BLAMED = 4
# By time unit, a window and the history for `usual`. Longer windows need a longer history.
_USUAL = {"m": ("10m", "14d"), "h": ("1h", "14d"), "d": ("1d", "60d")}


def offers(keys: Keys, times: Times | None, has_stamps: bool, rate: float) -> Iterator[list[str]]:
    """Yields a paragraph of comments for each suggestion. `rate` is the sample's success rate."""
    unit = times.rounding_unit() if times else "m" if has_stamps else None
    yield from _dependence(keys, has_times=unit is not None)
    yield from _decisions(keys, unit, rate)
    if unit and not keys.arm:
        window, span = _USUAL[unit]
        yield _offer(
            "If there is no objective, this alerts when the rate falls under its own normal.",
            f"window {window}; report usual over {span}; alert dip when below usual over {span}",
        )
        if keys.others:
            yield _offer(
                "To have each alert name the slice that is to blame, add this too.",
                f"blame {', '.join(map(field, keys.others[:_MOST_BLAMED]))}",
            )


def _dependence(keys: Keys, has_times: bool) -> Iterator[list[str]]:
    if keys.cluster:
        name = field(keys.cluster)
        yield _offer(
            f"Values of {name} repeat. If events with the same {name} are alike, the intervals "
            "are too narrow without this line. It doesn't go with a `window`.",
            f"cluster by {name}",
        )
    elif keys.arm and has_times:
        yield _offer(
            "If the arms' shares of the traffic ever change, this compares them day by day.",
            "stratify every 1d",
        )


def _decisions(keys: Keys, unit: str | None, rate: float) -> Iterator[list[str]]:
    objective = next((each for each in _OBJECTIVES if each < 100 * rate), None)
    lines = []
    if objective and unit:
        lines.append(f"window 1{unit}; objective {objective}%; alert page when burning fast")
        lines.append("alert ticket when burning slowly; alert silent when gone quiet")
    if keys.baseline:
        lines.append("require p_beats_baseline margin=-0.5% > 0.95")
    elif objective:
        lines.append(f"require P(rate > {objective}%) > 0.95")
    if lines:
        job = "To page on an objective, or to gate a deploy" if lines[1:] else "To gate a deploy"
        yield _offer(f"{job}, add the following, with figures of your own.", *lines)


def _offer(about: str, *lines: str) -> list[str]:
    return [*comment(about), *(f"#   {line}" for line in lines)]
