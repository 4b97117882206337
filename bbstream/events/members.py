"""What Polars' JSON parser doesn't tell: a member that is named twice, or is an object or a list.

Each check first looks for suspects in bulk, and parses only those lines again.
"""

import json
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

import polars as pl

from bbstream.events.records import Lines
from bbstream.events.templates import JsonPath

_LINES_CHECKED, _SUSPECTS_PARSED = 1000, 20  # of each batch, for doubled names


class _Members(dict[str, Any]):
    def __init__(self, pairs: list[tuple[str, Any]]) -> None:
        super().__init__(reversed(pairs))  # the first of two counts
        self.counts = Counter(name for name, _ in pairs)


def doubled_members(lines: Lines, paths: Sequence[JsonPath]) -> Iterator[str]:
    """Those on the way to a field that the spec reads."""
    head = lines.slice(0, _LINES_CHECKED)
    for name in {name for path in paths for name in path}:
        if head.data.count(quoted := f'"{name}"'.encode()) > 1:
            suspects = head.text.filter(
                head.text.str.count_matches(quoted.decode(), literal=True) > 1
            )
            for value in map(_parsed, suspects.head(_SUSPECTS_PARSED)):
                steps = (step for path in paths for step in _steps(value, path))
                yield from (each for holder, each in steps if holder.counts[each] > 1)


def nested_rows(
    frame: pl.DataFrame, column: str, paths: Sequence[JsonPath], lines: Lines
) -> list[int]:
    """A string that starts with a bracket reads the same as an object or a list does."""
    text = frame[column]
    suspects = frame["row"].filter(text.str.starts_with("{") | text.str.starts_with("["))
    return [row for row in suspects if any(_is_nested(_parsed(lines[row]), p) for p in paths)]


def _is_nested(value: object, path: JsonPath) -> bool:
    steps = list(_steps(value, path))
    return len(steps) == len(path) and isinstance(steps[-1][0][path[-1]], dict | list)


def _steps(value: object, path: JsonPath) -> Iterator[tuple[_Members, str]]:
    for name in path:
        if not (isinstance(value, _Members) and name in value):
            return
        yield value, name
        value = value[name]


def _parsed(line: bytes | str) -> object:
    with suppress(ValueError, RecursionError):
        return json.loads(line, object_pairs_hook=_Members)
    return None
