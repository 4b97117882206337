"""Hints that an editor can carry out."""

from collections.abc import Callable, Iterable
from typing import NamedTuple, Self

from lark import Token


class Replacement(NamedTuple):
    """Its ends are offsets in the normalised text."""

    start: int
    end: int
    text: str


class Fix(NamedTuple):
    title: str
    replacements: tuple[Replacement, ...] = ()
    statement: str = ""  # to add, on a line of its own


class Hint(str):
    """A hint's words, and its fixes for the token that the mistake is at."""

    fixes: Callable[[Token], Iterable[Fix]]

    def __new__(cls, words: str, fixes: Callable[[Token], Iterable[Fix]]) -> Self:
        hint = super().__new__(cls, words)
        hint.fixes = fixes
        return hint


def replacement(text: str, first: Token, last: Token | None = None) -> Replacement:
    return Replacement(first.start_pos or 0, (last or first).end_pos or 0, text)


def rewrite(text: str, first: Token, last: Token | None = None) -> Fix:
    title = f"Change to {text.strip()}" if text else f"Remove the {first}"
    return Fix(title, (replacement(text, first, last),))


def with_fix(words: str, fix: Fix) -> Hint:
    return Hint(words, lambda _: [fix])


def add_line(statement: str, lead: str = "add a line such as") -> Hint:
    return with_fix(f"{lead}: {statement}", Fix(f"Add the line: {statement}", statement=statement))
