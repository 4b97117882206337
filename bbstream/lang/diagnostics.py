"""What is wrong with a spec: raised as a Mistake, collected, and shown as Diagnostics."""

import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from difflib import get_close_matches
from itertools import islice

from lark import Token

from bbstream.errors import UsageError
from bbstream.lang.fixes import Fix, Hint, rewrite

# A pager's URL is a secret, and a mistake on its line would print it.
_SECRET_ADDRESS = re.compile(r'^.*(?:alerts|alertmanager|webhook).*|^[ \t]*"https?:.*', re.I | re.M)
_URL = re.compile(r'(?<=://)[^\s"]+|(?<![\w:/.$-])[\w-]+(?:\.[\w-]+)+(?::\d+)?/[^\s"]+')
_MOST_MISTAKES = 100
_CONTEXT = 80  # characters shown on each side of the caret


@dataclass(frozen=True)
class Diagnostic:
    """One message about a spec, with its place and a hint."""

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


class Mistake(Exception):
    """`missing` holds the words whose absence is the fault, if that is the fault."""

    def __init__(
        self, token: Token, message: str, hint: str, *, missing: Sequence[str] = ()
    ) -> None:
        self.token, self.message, self.hint, self.missing = token, message, hint, missing


class Mistakes:
    """Collects a text's mistakes, leaving out those that merely follow from an earlier one."""

    def __init__(self, text: str, origin: str) -> None:
        self._lines = _SECRET_ADDRESS.sub(_masked, text).split("\n")
        self._origin = origin
        self._found: list[Diagnostic] = []
        self._doubtful: set[str] = set()

    def add(self, mistake: Mistake) -> None:
        if any(word.lower() in self._doubtful for word in mistake.missing):
            return
        self._found.append(self._placed(mistake))
        if len(self._found) == _MOST_MISTAKES:
            self.raise_any()

    def warnings(self, slips: Iterable[Mistake]) -> tuple[str, ...]:
        return tuple(map(str, self.as_warnings(slips)))

    def as_warnings(self, slips: Iterable[Mistake]) -> list[Diagnostic]:
        return [self._placed(slip, is_warning=True) for slip in islice(slips, _MOST_MISTAKES)]

    @contextmanager
    def caught(self, defines: Iterable[str] = ()) -> Iterator[None]:
        """Go on after a mistake. What the failed part `defines` won't be reported as missing."""
        try:
            yield
        except Mistake as mistake:
            self.add(mistake)
            self._doubtful.update(word.strip("`").lower() for word in defines)

    def raise_any(self) -> None:
        if self._found:
            raise self.error()

    def error(self) -> SpecError:
        return SpecError(sorted(self._found, key=lambda found: (found.line, found.column)))

    def _placed(self, mistake: Mistake, is_warning: bool = False) -> Diagnostic:
        line, column = mistake.token.line or 1, mistake.token.column or 1
        place = (self._origin, line, column, len(mistake.token))
        message, hint = mistake.message, mistake.hint
        if "***" in self._lines[line - 1]:
            message = _URL.sub("…", message)
        fixes = tuple(hint.fixes(mistake.token)) if isinstance(hint, Hint) else ()
        return Diagnostic(*place, message, str(hint), self._lines[line - 1], is_warning, fixes)


def closest(word: str, choices: Iterable[str]) -> str | None:
    by_lower = {choice.lower(): choice for choice in choices}
    matches = get_close_matches(word.lower(), by_lower, n=1, cutoff=0.7)
    # Two swapped letters make a short word look too distant.
    matches += [choice for choice in by_lower if sorted(choice) == sorted(word.lower())]
    return by_lower[matches[0]] if matches else None


def suggest(word: str, choices: Iterable[str], otherwise: str = "") -> str:
    choices = list(choices)
    if match := closest(word, choices):
        return did_you_mean(word, match)
    return otherwise or f"use {either(f'`{choice}`' for choice in choices)}"


def did_you_mean(word: str, *meant: str) -> Hint:
    """`word` is the mistake's token, or the part of it that is wrong, as in `intervl.low`."""

    def fixes(token: Token) -> Iterator[Fix]:
        if found := re.search(rf"(?<![^.`]){re.escape(word)}(?![^.`])", token, re.I):
            for each in meant:
                text = token[: found.start()] + each + token[found.end() :]
                is_odd_name = token.type == "WORD" and re.search(r"^\d|[^\w.@$\[\]-]", text)
                yield rewrite(f"`{text}`" if is_odd_name else text, token)

    return Hint(f"did you mean {either(f'`{each}`' for each in meant)}?", fixes)


def either(choices: Iterable[str]) -> str:
    *others, last = choices
    return f"{', '.join(others)} or {last}" if others else last


def quoted(text: str) -> str:
    text = text.strip("`") or text
    return f"`{text}`" if len(text) <= 40 else f"`{text[:40]}…`"


def _visible(text: str) -> str:
    return "".join(
        char if char.isprintable() else " " if char.isspace() else repr(char)[1:-1] for char in text
    )


def _width(text: str) -> int:
    spacing = [char for char in text if unicodedata.category(char) != "Mn"]
    return sum(2 if unicodedata.east_asian_width(char) in "WF" else 1 for char in spacing)
