"""The table of built-in alert conditions. `engine/builtins.py` has the rule behind each row."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from bbstream.spec.durations import UNITS

if TYPE_CHECKING:
    from bbstream.spec.model import Window

_MINUTE, _HOUR, _DAY = UNITS["m"], UNITS["h"], UNITS["d"]


@dataclass(frozen=True)
class Builtin:
    """A built-in alert condition, such as `burning fast`, with its own rules to fire and to end.

    Like `over`, it sums spans, so the window's size must be a multiple of the window's step.
    """

    summary: str
    needs_objective: bool
    durations: tuple[int, ...]  # the spans that the condition reads, shortest first
    usual_over: int | None = None  # for `below usual` and `above usual`, the default `over`

    def spans(self, window: "Window") -> tuple[int, ...]:
        """`durations`, each rounded to whole steps of the window, which may make some equal."""
        return tuple(window.in_steps(each) for each in self.durations)


BURNING_FAST, BURNING_SLOWLY, GONE_QUIET = "burning fast", "burning slowly", "gone quiet"
BELOW_USUAL, ABOVE_USUAL = "below usual", "above usual"

BUILTINS = {
    BURNING_FAST: Builtin(
        "Fires when the error budget is surely being spent fast enough to wake someone, and ends "
        "when the events since then show that the trouble is over.",
        needs_objective=True,
        durations=(_MINUTE, 5 * _MINUTE, 30 * _MINUTE, _HOUR, 6 * _HOUR),
    ),
    BURNING_SLOWLY: Builtin(
        "Fires when the error budget is surely on course to run out, and ends when it no longer "
        "is.",
        needs_objective=True,
        durations=(6 * _HOUR, 3 * _DAY),
    ),
    GONE_QUIET: Builtin(
        "Fires when a key's silence is very unlikely at its own pace and for the time of day, and "
        "ends when an event comes.",
        needs_objective=False,
        durations=(6 * _HOUR,),
    ),
    **{
        name: Builtin(
            f"Fires when the rate is surely {name.split()[0]} what is usual for this key, by "
            "enough to matter, and ends when it is back.",
            needs_objective=False,
            durations=(),
            usual_over=14 * _DAY,
        )
        for name in (BELOW_USUAL, ABOVE_USUAL)
    },
}
