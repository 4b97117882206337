"""How far each file has been read, and how to know the file again after a restart.

A cursor holds a checksum of all the text read, so a file is resumed only if it still starts with
exactly that text. Lines are counted after decompression, so every format resumes the same way.
"""

import glob
import os
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from crc32c import crc32c

from bbstream.connectors.protocols import Position
from bbstream.errors import BbstreamError
from bbstream.stored import from_stored, to_stored

_VERSION = 1
_CURSOR_NAMES, _MARK_NAMES = "path inode mark retry stamp", "lines size checksum"
_MARKS = ("mark", "retry")


@dataclass(frozen=True)
class Mark:
    """How much of a file has been read, with a checksum of it."""

    lines: int = 0  # lines read, or rows for a Parquet file
    size: int = 0
    checksum: int = 0

    def after(self, data: bytes, lines: int) -> "Mark":
        return Mark(self.lines + lines, self.size + len(data), crc32c(data, self.checksum))


START = Mark()


@dataclass(eq=False)
class Cursor:
    path: str  # absolute; a file rotated out of the inputs keeps the path that it had
    inode: int
    mark: Mark = START
    # The start of a last line that had no line end, and so may yet be completed.
    retry: Mark | None = None
    # The size and modification time of a fully read file. If they still match, it isn't reopened.
    stamp: list[int] | None = None

    def current_path(self) -> Path | None:
        """Where the file is now, if it is still in its folder under any name."""
        path = Path(self.path)
        if _inode(path) == self.inode:
            return path
        # Inodes get reused. If nothing was read, no checksum can tell, so require a similar name.
        siblings = path.parent.glob("*" if self.mark.size else f"{glob.escape(path.stem)}*")
        return next((each for each in siblings if _inode(each) == self.inode), None)


def stamp_of(status: os.stat_result) -> list[int]:
    return [status.st_size, status.st_mtime_ns]


def to_position(cursors: Iterable[Cursor]) -> Position:
    return {"version": _VERSION, "files": [_to_json(cursor) for cursor in cursors]}


def from_position(position: Position) -> list[Cursor]:
    try:
        if position["version"] == _VERSION:
            return [_from_json(entry) for entry in position["files"]]
    except (KeyError, TypeError):
        pass
    raise BbstreamError(
        "the saved position is from another kind of input, or from a newer bbstream: "
        "use another --state folder, or `bbstream state reset` to count afresh"
    )


def _to_json(cursor: Cursor) -> dict[str, Any]:
    saved = to_stored(cursor, _CURSOR_NAMES)
    return saved | {name: to_stored(saved[name], _MARK_NAMES) for name in _MARKS if saved[name]}


def _from_json(saved: dict[str, Any]) -> Cursor:
    marks = {name: from_stored(Mark, _MARK_NAMES, saved[name]) for name in _MARKS if saved[name]}
    return from_stored(Cursor, _CURSOR_NAMES, saved | marks)


def _inode(path: Path) -> int | None:
    try:
        return path.stat().st_ino if path.is_file() else None
    except OSError:
        return None
