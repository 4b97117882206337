"""Match saved cursors to the files as they are now."""

import logging
from pathlib import Path

from bbstream.connectors.files.cursors import Cursor, stamp_of
from bbstream.connectors.files.formats import format_of
from bbstream.errors import BbstreamError

logger = logging.getLogger(__name__)


def resume(cursors: list[Cursor], inputs: set[str], follow: bool) -> dict[Cursor, Path | None]:
    """Each cursor that still holds, with where its file is now, or None if it is no input.

    `inputs` are absolute paths. A file that was renamed in its folder, as by log rotation, is still
    an input under its new name. Otherwise a cursor belongs to whatever now has its path.
    """
    places: dict[Cursor, Path | None] = {}
    for cursor in cursors:
        path = cursor.current_path()
        if path and not inputs & {str(path), cursor.path}:
            places[cursor] = None
        elif path and _holds(cursor, path):
            places[cursor] = path
            cursor.path = str(path) if str(path) in inputs else cursor.path
    claimed = {str(path) for path in places.values()}
    # Newest first: an older cursor with the same path is of a file since rotated away.
    for cursor in reversed(cursors):
        if cursor in places or cursor.path in claimed:
            continue
        claimed.add(cursor.path)
        if cursor.path not in inputs:
            places[cursor] = None
        elif _holds(cursor, Path(cursor.path)):
            places[cursor] = Path(cursor.path)
        else:
            _complain(cursor.path, follow)
    return {cursor: places[cursor] for cursor in cursors if cursor in places}


def _holds(cursor: Cursor, path: Path) -> bool:
    """Whether the file starts with what was read. If so, point the cursor into it."""
    status = path.stat()
    if (cursor.inode, cursor.stamp) == (status.st_ino, stamp_of(status)):
        return True
    for mark in filter(None, (cursor.mark, cursor.retry)):
        with path.open("rb") as file:
            if format_of(file).starts_with(file, str(path), mark):
                cursor.inode, cursor.mark, cursor.stamp = status.st_ino, mark, None
                return True
    return False


def _complain(path: str, follow: bool) -> None:
    problem = f"{path} no longer starts with what was already counted from it"
    if not follow:
        raise BbstreamError(
            f"{problem}: give new data a new file name, "
            "or run `bbstream state reset` to count afresh"
        )
    logger.warning("%s; taking it as rotated, and reading it from its start", problem)
