"""Errors and warnings about a spec, with their hints and the fixes that an editor can apply.

The code that reads a spec raises a `Mistake`. `Mistakes` collects them, and turns each into a
`Diagnostic` for the user.
"""

import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from difflib import get_close_matches
from itertools import islice
from typing import NamedTuple, Self

from lark import Token

from bbstream.errors import UsageError
from bbstream.text import either, printable


class Replacement(NamedTuple):
    """New text for the range between two offsets in the normalised source."""

    start: int
    end: int
    text: str


class Fix(NamedTuple):
    title: str
    replacements: tuple[Replacement, ...] = ()
    statement: str = ""  # a statement to add, on a line of its own


class Hint(str):
    """The text of a hint, which can also make the quick fixes for the mistake's token."""

    fixes: Callable[[Token], Iterable[Fix]]

    def __new__(cls, words: str, fixes: Callable[[Token], Iterable[Fix]]) -> Self:
        hint = super().__new__(cls, words)
        hint.fixes = fixes
        return hint


def offsets(token: Token) -> tuple[int, int]:
    """Where a token starts and ends in the normalised source."""
    return token.start_pos or 0, token.end_pos or 0


def replacement(text: str, first: Token, last: Token | None = None) -> Replacement:
    return Replacement(first.start_pos or 0, (last or first).end_pos or 0, text)


def rewrite(text: str, first: Token, last: Token | None = None) -> Fix:
    title = f"Change to {text.strip()}" if text else f"Remove the {first}"
    return Fix(title, (replacement(text, first, last),))


def with_fix(words: str, fix: Fix) -> Hint:
    return Hint(words, lambda _: [fix])


def add_line(statement: str, lead: str = "add a line such as") -> Hint:
    return with_fix(f"{lead}: {statement}", Fix(f"Add the line: {statement}", statement=statement))


# A webhook's or Alertmanager's URL is a secret, so it is masked when a diagnostic shows its line.
_SECRET_ADDRESS = re.compile(r'^.*(?:alerts|alertmanager|webhook).*|^[ \t]*"https?:.*', re.I | re.M)
_URL = re.compile(r'(?<=://)[^\s"]+|(?<![\w:/.$-])[\w-]+(?:\.[\w-]+)+(?::\d+)?/[^\s"]+')
# A mistyped URL is secret too, so mask every string after `webhook`, `alertmanager` or `alerts to`.
_RECEIVERS = re.compile(
    r"(?:\balerts[ \t]+(?:to[ \t]+)?(?!to\b|kafka\b|file\b)|\b(?:alertmanager|webhook)\b)"
    r"(?:.*,[ \t]*\n)*.*",
    re.I,
)
# A Prometheus URL that has a login or a query is a secret, so it is masked in diagnostics.
_LOGIN = re.compile(r"""\bprometheus\b[\s:,]*["'“„‘«][^"\n@?]*[@?][^"\n]*"?""", re.I)  # noqa: RUF001
_STRING = re.compile(r"""["'“„‘«][^"'”“’»\n]*["'”“’»]?""")  # noqa: RUF001
_SHOWN_OR_SECRET = re.compile(r"""(^.(?:https?://)?|\$\{\w+\}|["'”“’»]$)|.""")  # noqa: RUF001
_MOST_MISTAKES = 100
_CONTEXT = 80  # characters shown on each side of the caret


@dataclass(frozen=True)
class Diagnostic:
    origin: str
    line: int
    column: int
    length: int
    message: str
    hint: str
    source_line: str
    is_warning: bool = False
    fixes: tuple[Fix, ...] = ()

    def __str__(self) -> str:
        start = self.column - 1
        before = _visible(self.source_line[max(0, start - _CONTEXT) : start])
        if start > _CONTEXT:
            before = "…" + before
        rest = self.source_line[start : start + _CONTEXT]
        carets = "^" * max(1, _width(_visible(rest[: self.length])))
        more = "…" if len(self.source_line) > start + _CONTEXT else ""
        kind = "warning: " if self.is_warning else ""
        return (
            f"{self.origin}:{self.line}:{self.column}: {kind}{_visible(self.message)}\n"
            f"  {before}{_visible(rest)}{more}\n"
            f"  {' ' * _width(before)}{carets}\n"
            f"  hint: {_visible(self.hint)}"
        )


class SpecError(UsageError):
    """All of a spec's errors, in the order of its lines."""

    def __init__(self, diagnostics: Sequence[Diagnostic]) -> None:
        super().__init__(diagnostics)
        self.diagnostics = tuple(diagnostics)

    def __str__(self) -> str:
        return "\n\n".join(map(str, self.diagnostics))


def _masked(match: re.Match[str]) -> str:
    return _URL.sub(lambda url: "*" * len(url[0]), match[0])


def _masked_strings(match: re.Match[str]) -> str:
    def masked(string: re.Match[str]) -> str:
        return _SHOWN_OR_SECRET.sub(lambda piece: piece[1] or "*", string[0])

    return _STRING.sub(masked, match[0])


class Mistake(Exception):
    """An error or warning at a token. If the complaint is that some names are undefined, `missing`
    lists them, so that it can be dropped when a broken statement may have defined them."""

    def __init__(
        self, token: Token, message: str, hint: str, *, missing: Sequence[str] = ()
    ) -> None:
        self.token, self.message, self.hint, self.missing = token, message, hint, missing


class Mistakes:
    """Collects a text's mistakes, leaving out those that merely follow from an earlier one."""

    def __init__(self, text: str, origin: str) -> None:
        masked = _LOGIN.sub(_masked_strings, _RECEIVERS.sub(_masked_strings, text))
        self._lines = _SECRET_ADDRESS.sub(_masked, masked).split("\n")
        self._unmasked = text.split("\n")
        self._origin = origin
        self._found: list[Diagnostic] = []
        self._maybe_defined: set[str] = set()

    def add(self, mistake: Mistake) -> None:
        if any(word.lower() in self._maybe_defined for word in mistake.missing):
            return
        self._found.append(self._diagnostic(mistake))
        if len(self._found) == _MOST_MISTAKES:
            self.raise_any()

    def warnings(self, found: Iterable[Mistake]) -> list[Diagnostic]:
        return [self._diagnostic(each, is_warning=True) for each in islice(found, _MOST_MISTAKES)]

    @contextmanager
    def caught(self, defines: Iterable[str] = ()) -> Iterator[None]:
        """Record a mistake and go on.

        The part that failed may have defined the names in `defines`, so later mistakes won't report
        them as missing.
        """
        try:
            yield
        except Mistake as mistake:
            self.add(mistake)
            self._maybe_defined.update(word.strip("`").lower() for word in defines)

    def raise_any(self) -> None:
        if self._found:
            raise self.error()

    def error(self) -> SpecError:
        return SpecError(sorted(self._found, key=lambda found: (found.line, found.column)))

    def _diagnostic(self, mistake: Mistake, is_warning: bool = False) -> Diagnostic:
        line, column = mistake.token.line or 1, mistake.token.column or 1
        position = (self._origin, line, column, len(mistake.token))
        message, hint = mistake.message, mistake.hint
        fixes = tuple(hint.fixes(mistake.token)) if isinstance(hint, Hint) else ()
        if (shown := self._lines[line - 1]) != self._unmasked[line - 1]:
            for string in _STRING.findall(self._unmasked[line - 1]):
                if string not in shown:
                    message = message.replace(quoted(string), "a string").replace(string, '"…"')
                    hint = hint.replace(string[1:-1], "…") if string[4:] else hint
            message = _URL.sub("…", message)
        return Diagnostic(*position, message, str(hint), shown, is_warning, fixes)


def closest(word: str, choices: Iterable[str]) -> str | None:
    by_lower = {choice.lower(): choice for choice in choices}
    matches = get_close_matches(word.lower(), by_lower, n=1, cutoff=0.7)
    # difflib misses a short word with two letters swapped, so anagrams count too.
    matches += [choice for choice in by_lower if sorted(choice) == sorted(word.lower())]
    return by_lower[matches[0]] if matches else None


def suggest(word: str, choices: Iterable[str], otherwise: str = "") -> str:
    choices = list(choices)
    if match := closest(word, choices):
        return did_you_mean(word, match)
    return otherwise or f"use {one_of(choices)}"


def did_you_mean(word: str, *meant: str) -> Hint:
    """Suggest replacements for `word`, which is a token or a part of one, as in `intervl.low`."""

    def fixes(token: Token) -> Iterator[Fix]:
        if found := re.search(rf"(?<![^.`]){re.escape(word)}(?![^.`])", token, re.I):
            for each in meant:
                text = token[: found.start()] + each + token[found.end() :]
                is_odd_name = token.type == "WORD" and re.search(r"^\d|[^\w.@$\[\]-]", text)
                yield rewrite(f"`{text}`" if is_odd_name else text, token)

    return Hint(f"did you mean {one_of(meant)}?", fixes)


def check_room(token: Token, taken: int, most: int, what: str) -> None:
    """Raise a `Mistake` if the spec already has `most` of `what`, such as 100 alerts."""
    if taken == most:
        raise Mistake(token, f"a spec has at most {most} {what}", "split it into several specs")


def missing_line(token: Token, message: str, example: str) -> Mistake:
    """The mistake of a spec that lacks a statement. Its hint offers to add the example."""
    return Mistake(token, message, add_line(example), missing=example.split()[:1])


def not_a_key_field(token: Token, name: str, key_names: Sequence[str]) -> Mistake:
    hint = suggest(name, key_names) if key_names else "this spec has no `by` or `compare`"
    return Mistake(token, f"{quoted(name)} is not a key field", hint, missing=[name])


def one_of(words: Iterable[str]) -> str:
    return either(f"`{word}`" for word in words)


def quoted(text: str) -> str:
    text = text.strip("`") or text
    return f"`{text}`" if len(text) <= 40 else f"`{text[:40]}…`"


def _visible(text: str) -> str:
    return printable(re.sub(r"\s", " ", text))


def _width(text: str) -> int:
    spacing = [char for char in text if unicodedata.category(char) != "Mn"]
    return sum(2 if unicodedata.east_asian_width(char) in "WF" else 1 for char in spacing)
