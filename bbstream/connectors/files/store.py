"""Keeps state in a folder. SQLite gives atomic commits, and a lock that dies with its process."""

import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from itertools import chain
from operator import itemgetter
from pathlib import Path
from typing import Any

from bbstream.connectors.protocols import Change, Position
from bbstream.errors import BbstreamError

DATABASE = "state.sqlite"
_LAYOUT = 1
_CURE = "Restore the folder from a backup, or delete it to count again from the start."
_CREATE = f"""
    CREATE TABLE IF NOT EXISTS entries (name TEXT PRIMARY KEY, value BLOB) WITHOUT ROWID;
    PRAGMA user_version = {_LAYOUT};
"""
_CONFIGURE = f"""
    PRAGMA journal_mode = WAL;
    PRAGMA journal_size_limit = {4 * 2**20};
    PRAGMA synchronous = FULL;
"""
# `OR FAIL` is quicker, as SQLite then needn't be able to undo a single statement. That is safe,
# because any error rolls back the whole transaction.
_UPSERT = """
    INSERT OR FAIL INTO entries VALUES {} ON CONFLICT (name) DO UPDATE SET value = excluded.value
"""
_PART_BYTES = 16 * 2**20
_LARGE_BYTES = 2048  # a larger value fills its own SQLite page, so isn't held back for sorting
_ROWS_AT_ONCE = 400  # an older SQLite takes only 999 values in a statement
_SMALLEST_BYTES = 512  # the size of the smallest valid SQLite file
_FREE_PAGES_ALLOWED = 32  # don't shrink the file for this many unused 4 KiB pages or fewer


class FolderStore:
    """A `Store` in a folder. While one process has acquired it, `acquire` fails for any other."""

    holds_output = False

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._opened = ExitStack()

    def follow(self) -> dict[str, bytes]:
        if not (self._folder / DATABASE).exists():
            return {}
        with _explained(self._folder), closing(_connect(self._folder)) as database:
            return dict(database.execute("SELECT name, value FROM entries"))

    def acquire(self) -> dict[str, bytes]:
        self.close()
        self._folder.mkdir(parents=True, exist_ok=True)
        # The lock is a file of its own, so that others can read the state during a run.
        self._opened.enter_context(lock(self._folder / "lock"))
        with _explained(self._folder):
            if not (self._folder / DATABASE).exists():
                _create(self._folder)
            self._database = self._opened.enter_context(closing(_connect(self._folder)))
            self._database.executescript(_CONFIGURE + _CREATE)
        self._shrink()
        return self.follow()

    def commit(self, changes: Iterable[Change], position: Position | None = None) -> None:
        with _explained(self._folder), self._database as database:
            for part in _in_sorted_parts(changes):
                for some in _in_chunks([change for change in part if change[1] is not None]):
                    rows = ", ".join(["(?, ?)"] * len(some))
                    values: list[Any] = [*chain(*some)]
                    # A `bytearray` is quicker: for `bytes`, sqlite3 first searches for an adapter.
                    values[1::2] = map(bytearray, values[1::2])
                    database.execute(_UPSERT.format(rows), values)
                for names in _in_chunks([name for name, value in part if value is None]):
                    marks = ", ".join("?" * len(names))
                    database.execute(f"DELETE FROM entries WHERE name IN ({marks})", names)
        self._shrink()

    def close(self) -> None:
        self._opened.close()

    def _shrink(self) -> None:
        """Gives back the space of deleted entries, once that is a third of the file.

        Reading old events saves many open windows, and later deletes nearly all. Waiting for a
        third keeps the cost of rewriting the file in proportion to what was deleted.
        """
        run = self._database.execute
        with suppress(sqlite3.OperationalError):  # on a full disk, the commit still stands
            free, total = (run(f"PRAGMA {n}_count").fetchone()[0] for n in ("freelist", "page"))
            if free > max(_FREE_PAGES_ALLOWED, total // 3):
                run("VACUUM")
                run("PRAGMA wal_checkpoint(PASSIVE)").fetchall()


@contextmanager
def lock(path: Path) -> Iterator[None]:
    """Hold a lock that dies with the process, or raise `BbstreamError` if another has it."""
    with ExitStack() as held:
        with _explained(path.parent):
            file = held.enter_context(
                closing(sqlite3.connect(path, timeout=0, isolation_level=None))
            )
            file.execute("PRAGMA journal_mode = OFF")
            file.execute("BEGIN EXCLUSIVE")
        yield


def _in_sorted_parts(changes: Iterable[Change]) -> Iterator[list[Change]]:
    """Cut the changes into parts, so that a large commit takes little memory.

    Each part is sorted by name, as the table is, so that SQLite writes a page once per part.
    """
    part, size = [], 0
    for change in changes:
        part.append(change)
        size += (length := len(change[1] or b""))
        if size > _PART_BYTES or length > _LARGE_BYTES:
            yield sorted(part, key=itemgetter(0))
            part, size = [], 0
    yield sorted(part, key=itemgetter(0))


def _in_chunks(rows: list[Any]) -> Iterator[list[Any]]:
    """Cut rows into chunks, so that many rows share the overhead of one SQL statement."""
    return (rows[i : i + _ROWS_AT_ONCE] for i in range(0, len(rows), _ROWS_AT_ONCE))


def _create(folder: Path) -> None:
    """Build the database under another name, then rename it, so an empty file means damage."""
    draft = folder / "state.sqlite.new"
    # Delete leftovers, or SQLite would replay a deleted database's log into the new one.
    for suffix in (".new", ".new-journal", "-wal", "-shm"):
        (folder / f"state.sqlite{suffix}").unlink(missing_ok=True)
    with closing(sqlite3.connect(draft)) as database:
        database.executescript(_CREATE)
    draft.rename(folder / DATABASE)


def _connect(folder: Path) -> sqlite3.Connection:
    path = folder / DATABASE
    if path.stat().st_size < _SMALLEST_BYTES:  # SQLite might take it for a new database
        raise BbstreamError(
            f"The state in {folder} can't be read: state.sqlite is empty or cut short. {_CURE}"
        )
    database = sqlite3.connect(path)
    if database.execute("PRAGMA user_version").fetchone()[0] > _LAYOUT:
        raise BbstreamError(f"The state in {folder} is from a newer bbstream. Upgrade bbstream.")
    return database


@contextmanager
def _explained(folder: Path) -> Iterator[None]:
    try:
        yield
    except sqlite3.Error as error:
        if error.sqlite_errorcode == sqlite3.SQLITE_BUSY:
            message = f"Another run is using {folder}. Stop it, or pass another --state."
        elif isinstance(error, sqlite3.OperationalError):
            message = f"Can't save or read state in {folder}: {error}. The last good state stands."
        else:
            message = f"The state in {folder} can't be read: {error}. {_CURE}"
        raise BbstreamError(message) from error
