"""State in a folder: SQLite, for its atomic commits and a lock that dies with the process."""

import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from bbstream.connectors.protocols import Change, Position
from bbstream.errors import BbstreamError

_LAYOUT = 1


class FolderStore:
    def __init__(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self._folder = folder
        with _explained(folder):
            # The lock is a file of its own, so that `state show` can read beside a run.
            self._lock = sqlite3.connect(folder / "lock", timeout=0, isolation_level=None)
            self._lock.execute("PRAGMA journal_mode = OFF")
            self._lock.execute("BEGIN EXCLUSIVE")
            self._database = _connect(folder)
            self._database.execute("PRAGMA journal_mode = WAL")
            self._database.execute("PRAGMA synchronous = FULL")
            self._database.execute(
                "CREATE TABLE IF NOT EXISTS entries (name TEXT PRIMARY KEY, value BLOB) "
                "WITHOUT ROWID"
            )
            self._database.execute(f"PRAGMA user_version = {_LAYOUT}")

    def load(self) -> Iterator[tuple[str, bytes]]:
        with _explained(self._folder):
            yield from self._database.execute("SELECT name, value FROM entries")

    def commit(self, changes: Iterable[Change], position: Position | None = None) -> None:
        changes = list(changes)
        with _explained(self._folder), self._database as database:
            database.executemany(
                "INSERT OR REPLACE INTO entries VALUES (?, ?)",
                (change for change in changes if change[1] is not None),
            )
            database.executemany(
                "DELETE FROM entries WHERE name = ?",
                ((name,) for name, value in changes if value is None),
            )

    def close(self) -> None:
        self._database.close()
        self._lock.close()


def read_folder(folder: Path) -> Iterator[tuple[str, bytes]]:
    """The last commit's entries, without taking the folder from a run that has it."""
    if (folder / "state.sqlite").exists():
        with _explained(folder), closing(_connect(folder)) as database:
            yield from database.execute("SELECT name, value FROM entries")


def _connect(folder: Path) -> sqlite3.Connection:
    database = sqlite3.connect(folder / "state.sqlite")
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
            message = (
                f"The state in {folder} can't be read: {error}. "
                "Restore the folder from a backup, or delete it to count again from the start."
            )
        raise BbstreamError(message) from error
