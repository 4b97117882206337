"""Guesses a record's format, so that an error can name the statement that the spec lacks."""

import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import orjson
import polars as pl

from bbstream.events.logs import patterns

_PARTIAL_TAG = re.compile(r"^(\S+ std(?:out|err)) P")
_LONGEST = 2**16
_ELEMENTS_SEEN = 20
_DEEPEST = 16


def format_of(text: str) -> str | None:
    """The name of the line's format. It is None for a table's row and for a bare value."""
    if text.lstrip().startswith("{"):
        return "otlp" if re.match(r'\s*\{\s*"resource(?:Spans|Logs)"', text) else "json"
    if " " not in text:
        return None
    line = pl.Series([_PARTIAL_TAG.sub(r"\1 F", text[:_LONGEST].rstrip())])
    if patterns.cri(line, ()).fits.item():
        return "cri"
    if '"' in text and patterns.combined(line, ()).fits.item():
        return "combined"
    is_logfmt = re.match(r"[\w.-]+=", text) and patterns.logfmt(line, ()).fits.item()
    return "logfmt" if is_logfmt else None


def missing_statement(text: str) -> str | None:
    """The `parse as` statement that a spec needs to read this line, if it needs one."""
    return None if (found := format_of(text)) in (None, "json") else f"parse as {found}"


def names_in(line: bytes, prefix: str = "") -> Iterator[tuple[str, str]]:
    """The fields of a JSON object, each with any statement that a spec needs to reach it."""
    with suppress(orjson.JSONDecodeError):
        yield from _names(orjson.loads(line), prefix, "", _DEEPEST)


def _names(value: Any, prefix: str, needed: str, depth: int) -> Iterator[tuple[str, str]]:
    for member, inner in value.items() if isinstance(value, dict) and depth else ():
        yield (name := prefix + member), needed
        if isinstance(inner, list):
            for element in inner[:_ELEMENTS_SEEN]:
                yield from _names(element, f"{name}.", f"each {name}", depth - 1)
        elif isinstance(inner, str) and not needed:
            yield from _parts(inner, name)
        else:
            yield from _names(inner, f"{name}.", needed, depth - 1)


def _parts(text: str, name: str) -> Iterator[tuple[str, str]]:
    if not re.search(r'=.* .*=|" [0-9]|^\s*\{', text[:1000]) or not (found := format_of(text)):
        return
    if found == "json":
        names = [each for each, needed in names_in(text.encode()) if not needed]
    else:
        matcher = None if found == "cri" else patterns.MATCHERS.get(found)  # CRI is a whole line
        names = list(matcher(pl.Series([text]), ()).names) if matcher else []
    yield from ((f"{name}.{each}", f"parse {name} as {found}") for each in names)
