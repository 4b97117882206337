"""Finds the content that was already counted, in the files as they are now.

A file may have been renamed, rotated or copied since. Two small files may well start alike by
chance, so a file is taken for a copy only if it has the other's name or a rotation of it, or if
the text that both start with is at least `_TOO_LONG_FOR_CHANCE` bytes.
"""

import io
import logging
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple, TypeVar

from bbstream.connectors.files.cursors import START, Cursor, Mark, stamp_of
from bbstream.connectors.files.formats import file_format
from bbstream.errors import BbstreamError

T = TypeVar("T")

_TOO_LONG_FOR_CHANCE = 1024  # files that share this many first bytes are taken to be copies

logger = logging.getLogger(__name__)


class Place(NamedTuple):
    """Where a cursor's file is now."""

    path: Path
    counted: Mark | None = None  # the end of a half-written line that has grown since it was read


def resume(
    cursors: list[Cursor], inputs: set[str], follow: bool, line_format: str
) -> dict[Cursor, Place | None]:
    """Maps each valid cursor to where its file is now, or to None if this run doesn't read it.

    `inputs` are absolute paths. A file that was renamed in its folder, as by log rotation, is still
    an input under its new name. Otherwise a cursor belongs to whatever now has its path, or to a
    rotated copy beside it.
    """
    places: dict[Cursor, Place | None] = {}
    for cursor in cursors:
        path = cursor.current_path()
        if path and not inputs & {str(path), cursor.path}:
            places[cursor] = None
        elif path and (place := _point_into(cursor, path, line_format)):
            places[cursor] = place
    claimed = {str(place.path) for place in places.values() if place}
    # Go newest first, since an older cursor with the same path belongs to a rotated file.
    for cursor in reversed(cursors):
        if cursor in places or cursor.path in claimed:
            continue
        claimed.add(cursor.path)
        if cursor.path not in inputs:
            places[cursor] = None
        elif place := _search(cursor, claimed, line_format):
            places[cursor] = place
        else:
            _complain(cursor.path, follow)
    _warn_of_gaps(cursors, places, inputs)
    for cursor, place in places.items():
        if place and str(place.path) in inputs:
            cursor.path = str(place.path)
    return {cursor: places[cursor] for cursor in cursors if cursor in places}


def is_rotation(path: str, original: str) -> bool:
    """Whether a name is a rotation of another, as app.log.1.gz and app-2026.log are of app.log."""
    new, old = Path(path), Path(original)
    is_dated = new.name.startswith((f"{old.stem}-", f"{old.stem}.")) and old.suffix in new.suffixes
    return new.parent == old.parent and (new.name.startswith(old.name) or is_dated)


def may_be_copy(path: str, original: str, mark: Mark) -> bool:
    return mark.size > 0 and (mark.size >= _TOO_LONG_FOR_CHANCE or is_rotation(path, original))


def longest_start(
    file: io.BufferedReader, name: str, marks: Iterable[tuple[Mark, T]], line_format: str
) -> tuple[Mark, T] | None:
    """The longest mark whose checksum matches the start of the file. The file is read once."""
    waiting, read, found = sorted(marks, key=lambda pair: -pair[0].size), START, None
    for chunk in file_format(file).content(file, name, line_format) if waiting else ():
        while waiting and (missing := waiting[-1][0].size - read.size) <= len(chunk):
            read, chunk = read.after(chunk[:missing], 0), chunk[missing:]
            mark, owner = waiting.pop()
            if mark.checksum == read.checksum and not (found and found[0].lines > mark.lines):
                found = mark, owner
        if not waiting:
            break
        read = read.after(chunk, 0)
    return found


def _starts_with(path: Path, mark: Mark, line_format: str) -> bool:
    with path.open("rb") as file:
        return (
            not mark.size or longest_start(file, str(path), [(mark, None)], line_format) is not None
        )


def _search(cursor: Cursor, claimed: set[str], line_format: str) -> Place | None:
    copies = [path for path in _rotations(cursor.path) if str(path) not in claimed]
    for path in [Path(cursor.path), *(copies if cursor.mark.size else ())]:
        if place := _point_into(cursor, path, line_format):
            return place
    return None


def _point_into(cursor: Cursor, path: Path, line_format: str) -> Place | None:
    """If the file starts with what the cursor has read, attach the cursor to it, else give None."""
    status, retry = path.stat(), cursor.retry
    if (cursor.inode, cursor.stamp) == (status.st_ino, stamp_of(status)):
        return Place(path)
    if _starts_with(path, cursor.mark, line_format):
        place = Place(path)
    elif (
        retry
        and _starts_with(path, retry, line_format)
        and _has_grown(path, retry, cursor.mark, line_format)
    ):
        place = Place(path, cursor.mark)
    else:
        return None
    cursor.inode, cursor.stamp = status.st_ino, None
    return place


def _has_grown(path: Path, start: Mark, end: Mark, line_format: str) -> bool:
    """Whether the half-written line from `start` to `end` is unchanged, though it may be longer."""
    half, offset = b"", 0
    with path.open("rb") as file:
        for chunk in file_format(file).content(file, str(path), line_format):
            half += chunk[max(0, start.size - offset) : max(0, end.size - 1 - offset)]
            offset += len(chunk)
    return start.after(half + b"\n", 0).checksum == end.checksum


def _rotations(path: str) -> list[Path]:
    """The files beside `path` whose names are rotations of it, newest first."""
    found = (each for each in Path(path).parent.glob("*") if is_rotation(str(each), path))
    others = (each for each in found if each.is_file() and str(each) != path)
    return sorted(others, key=lambda each: -each.stat().st_mtime_ns)


def _warn_of_gaps(
    cursors: list[Cursor], places: dict[Cursor, Place | None], inputs: set[str]
) -> None:
    """Warns of an unread rotated file, such as app.log.1 after two rotations between runs."""
    known = inputs | {str(place.path) for place in places.values() if place}
    for path, cursor in {cursor.path: cursor for cursor in cursors}.items():
        place = places.get(cursor)
        if path not in inputs or (place and str(place.path) == path):
            continue
        since = place.path.stat().st_mtime_ns if place else (cursor.stamp or [0, 0])[1]
        for each in _rotations(path):
            if str(each) not in known and each.stat().st_mtime_ns >= since:
                logger.warning(
                    "%s may have been rotated out of %s since the last run, and is not counted. "
                    "To count it, name it as an input.",
                    each,
                    path,
                )


def _complain(path: str, follow: bool) -> None:
    problem = f"{path} no longer starts with what was already counted from it"
    if not follow:
        raise BbstreamError(
            f"{problem}: give new data a new file name, "
            "or run `bbstream state reset` to count afresh"
        )
    logger.warning("%s; taking it as rotated, and reading it from its start", problem)
