"""Recognises content that was already counted, under another name or in another file.

Two small files may well start alike by chance. So a file is taken for a copy only if it has the
other's name or a rotation of it, or if what they share is long.
"""

import io
from collections.abc import Iterable
from pathlib import Path
from typing import TypeVar

from bbstream.connectors.files.cursors import START, Mark
from bbstream.connectors.files.formats import format_of

T = TypeVar("T")

_TOO_LONG_FOR_CHANCE = 1024  # bytes


def is_rotation(path: str, original: str) -> bool:
    """As app.log.1, app.log.1.gz, app.log-20260101 and app-2026-01-01.log are of app.log."""
    new, old = Path(path), Path(original)
    is_dated = new.name.startswith((f"{old.stem}-", f"{old.stem}.")) and old.suffix in new.suffixes
    return new.parent == old.parent and (new.name.startswith(old.name) or is_dated)


def may_be_copy(path: str, original: str, mark: Mark) -> bool:
    return mark.size > 0 and (mark.size >= _TOO_LONG_FOR_CHANCE or is_rotation(path, original))


def longest_start(
    file: io.BufferedReader, name: str, marks: Iterable[tuple[Mark, T]], line_format: str
) -> tuple[Mark, T] | None:
    """The longest of the marks that the file starts with, found in one pass."""
    waiting, read, found = sorted(marks, key=lambda pair: -pair[0].size), START, None
    for chunk in format_of(file).content(file, name, line_format) if waiting else ():
        while waiting and (missing := waiting[-1][0].size - read.size) <= len(chunk):
            read, chunk = read.after(chunk[:missing], 0), chunk[missing:]
            mark, owner = waiting.pop()
            if mark.checksum == read.checksum and not (found and found[0].lines > mark.lines):
                found = mark, owner
        if not waiting:
            break
        read = read.after(chunk, 0)
    return found


def starts_with(path: Path, mark: Mark, line_format: str) -> bool:
    with path.open("rb") as file:
        return (
            not mark.size or longest_start(file, str(path), [(mark, None)], line_format) is not None
        )
