"""State in a folder: SQLite, for its atomic commits and a lock that dies with the process."""

import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

from bbstream.connectors.protocols import Change, Position
from bbstream.errors import BbstreamError

_LAYOUT = 1
_CURE = "Restore the folder from a backup, or delete it to count again from the start."
_SET_UP = f"""
    PRAGMA journal_mode = WAL;
    PRAGMA synchronous = FULL;
    CREATE TABLE IF NOT EXISTS entries (name TEXT PRIMARY KEY, value BLOB) WITHOUT ROWID;
    PRAGMA user_version = {_LAYOUT};
"""


class FolderStore:
    """A `Store`. While its owner lives, `acquire` fails for anyone else."""

    holds_output = False

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._opened = ExitStack()

    def follow(self) -> dict[str, bytes]:
        if not (self._folder / "state.sqlite").exists():
            return {}
        with _explained(self._folder), closing(_connect(self._folder)) as database:
            return dict(database.execute("SELECT name, value FROM entries"))

    def acquire(self) -> dict[str, bytes]:
        self.close()
        self._folder.mkdir(parents=True, exist_ok=True)
        with _explained(self._folder):
            # The lock is a file of its own, so that others can follow beside a run.
            lock = sqlite3.connect(self._folder / "lock", timeout=0, isolation_level=None)
            self._opened.callback(lock.close)
            lock.execute("PRAGMA journal_mode = OFF")
            lock.execute("BEGIN EXCLUSIVE")
            self._database = self._opened.enter_context(closing(_connect(self._folder)))
            self._database.executescript(_SET_UP)
        return self.follow()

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
        self._opened.close()


def _connect(folder: Path) -> sqlite3.Connection:
    if (folder / "state.sqlite").exists() and not (folder / "state.sqlite").stat().st_size:
        raise BbstreamError(f"The state in {folder} can't be read: state.sqlite is empty. {_CURE}")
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
            message = f"The state in {folder} can't be read: {error}. {_CURE}"
        raise BbstreamError(message) from error
