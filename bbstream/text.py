"""Words for people: users' text made safe for a terminal, and counts, lists and percentages."""

import math
from collections.abc import Iterable
from textwrap import TextWrapper

THREAD_PREFIX = "spec "  # a thread named "spec NAME" has its log lines start with "NAME: "


def printable(text: str) -> str:
    """Spell out control characters, so that no event or spec can drive the terminal."""
    if text.isprintable():
        return text
    return "".join(
        char if char.isprintable() or char == "\t" else repr(char)[1:-1] for char in text
    )


def printable_lines(text: object) -> str:
    return "\n".join(map(printable, str(text).split("\n")))


def sentence(clause: str) -> str:
    """Gives a clause its capital and its full stop."""
    return f"{clause[:1].upper()}{clause[1:].rstrip('.')}."


def counted(count: int, noun: str) -> str:
    """Writes `1 key` or `1,200 keys`."""
    return f"{count:,} {noun}{'s' * (count != 1)}"


def listed(items: Iterable[str], conjunction: str = "and") -> str:
    """Writes `a, b and c`. There must be at least one item."""
    *others, last = items
    return f"{', '.join(others)} {conjunction} {last}" if others else last


def either(choices: Iterable[str]) -> str:
    return listed(choices, "or")


def percent(rate: float) -> str:
    """Writes a rate with enough digits to show how far it is from 100%, or from 0%."""
    nearest = min(rate, 1 - rate)
    digits = min(max(1, -math.floor(math.log10(nearest * 100)) + 1), 8) if nearest > 0 else 1
    return f"{rate * 100:.{digits}f}".rstrip("0").removesuffix(".") + "%"


def exact_percent(rate: float) -> str:
    """Writes a rate that the user stated, such as an objective, with all of its digits."""
    return f"{100 * rate:.12g}%"


def rounded(number: float, digits: int) -> float:
    """Rounds to this many significant digits."""
    return float(f"{number:.{digits}g}")


def wrapped(text: str, width: int, indent: str = "", later_indent: str = "") -> list[str]:
    """Breaks text into lines at spaces only, so that a name or a path stays whole."""
    wrapper = TextWrapper(
        width, indent, later_indent, break_long_words=False, break_on_hyphens=False
    )
    return wrapper.wrap(text)
