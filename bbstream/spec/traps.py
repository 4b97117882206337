"""Strings in conditions that hardly ever mean what their author intends.

`check` warns of such strings. A run's gate fails if the input confirms that one was a mistake.
"""

import re
from typing import NamedTuple

from bbstream.spec.conditions import EQUALITIES, Comparison, In, Like, Matches, Predicate
from bbstream.spec.durations import DURATION

_LONGEST = 500  # longer strings are not searched, as these patterns can backtrack


class Trap(NamedTuple):
    pattern: str
    message: str
    hint: str


SQL_WILDCARD = Trap(
    r"^[^*]*%(?![0-9A-Fa-f]{2})[^*]*$", "`%` is no wildcard here", "write `*` for any text"
)
REGEX_IN_LIKE = Trap(
    r"^\^|\\[dws]|\.[*+]\$$|\[[\^!]?(?:\w-\w)+\w?\]|\[\d\d\][?*]|\(\w+\|\w|\{\d+(?:,\d*)?\}",
    "`like` takes no regular expression",
    "use `matches` for one; the wildcards of `like` are `*` for any text and `?` for one character",
)
STAR_IN_EXACT = Trap(r"^\*[^*/]|[^*]{2}\*$|^\d\*+$", "`*` is no wildcard here", "use `like`")
_BACKSPACE = Trap("\x08", r"`\b` in a string is a backspace", r"write \\b for the edge of a word")
_ORDER_TRAPS = (
    Trap(
        r"^\d{1,2}([-/])\d{1,2}\1\d{2,4}\b|^\d\d\.\d\d\.\d{4}\b|^\d{1,2} [A-Za-z]{3,9} \d{4}"
        r"|^[A-Za-z]{3,9} \d{1,2},? \d{4}",
        "this is not compared as a date",
        'write the year first, as in "2026-03-04"',
    ),
    Trap(
        r"^(?:\d+\.[1-9]\d*0|[vV]\d+(?:\.\d+)?)$",
        "this is not compared as a version",
        'give a version three parts, as in "1.10.0"; write a number with no quotes',
    ),
    Trap(
        rf"(?!{DURATION})^(?:[$€£] ?\d[\d,.]*|\d[\d,.]* ?[A-Za-z%]{{1,12}}|\d+(?:,\d+)+)$",
        'this is compared as text, where "9" comes after "10"',
        'write a plain number with no quotes, or a duration such as "1m30s"',
    ),
    Trap(
        r"(?i)^(?:trace|debug|info|notice|warn(?:ing)?|error|fatal|critical|low|medium|high)$",
        "levels are compared by the alphabet, not by severity",
        'list them with `in`, as in: level in ("error", "fatal")',
    ),
)


def trap_in(test: Predicate, value: object) -> Trap | None:
    """The common mistake that `value`, an operand of `test`, looks like, or None."""
    if not isinstance(value, str) or len(value) >= _LONGEST:
        return None
    return next((trap for trap in _traps_for(test) if re.search(trap.pattern, value)), None)


def _traps_for(test: Predicate) -> tuple[Trap, ...]:
    match test:
        case Like():
            return SQL_WILDCARD, REGEX_IN_LIKE
        case Matches():
            return (_BACKSPACE,)
        case Comparison(_, operator) if operator not in EQUALITIES:
            return _ORDER_TRAPS
        case Comparison() | In():
            return (STAR_IN_EXACT,)
    return ()
