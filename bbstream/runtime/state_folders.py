"""What `--state DIR` means: one pipeline's folder under `run`, and a folder of those under `serve`.

DIR/.serve.lock         held by the running `serve`, and the sign that DIR is laid out this way
DIR/NAME/state.sqlite   the state of the pipeline NAME
"""

import logging
from contextlib import AbstractContextManager, closing
from pathlib import Path
from urllib.parse import quote

from bbstream.connectors.files.store import DATABASE, FolderStore, lock
from bbstream.engine import HEADER, saved_spec
from bbstream.errors import BbstreamError, UsageError

logger = logging.getLogger(__name__)

_LOCK = ".serve.lock"


def lock_for_serving(root: Path) -> AbstractContextManager[object]:
    """Take the whole folder, or raise `BbstreamError` if another process has it."""
    if (root / DATABASE).exists():
        _move_to_own_folder(root)
    try:
        root.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise BbstreamError(f"Can't keep state in {root}: {error.strerror}.") from error
    return lock(root / _LOCK)


def _move_to_own_folder(root: Path) -> None:
    """Move the state that `run` or `state import` left in `root` to where `serve` looks for it.

    The original is deleted last, so after a crash the move starts again.
    """
    with closing(FolderStore(root)) as original:
        entries = original.acquire()  # this fails while a run is using the folder
        if HEADER in entries:
            folder = served_folder(root, saved_spec(entries).name)
            with closing(FolderStore(folder)) as copy:
                if copy.acquire() not in ({}, entries):
                    raise UsageError(
                        f"{root / DATABASE} and {folder} both hold state of one pipeline. "
                        "Delete the one that you don't want."
                    )
                copy.commit(entries.items())
            logger.info("Moved the state in %s to %s.", root, folder)
        (root / _LOCK).touch()
    (root / DATABASE).unlink()


def served_folder(root: Path, name: str) -> Path:
    """A pipeline's folder. `name` may come from a file's, so escape it to stay under `root`."""
    escaped = quote(name, safe="", errors="surrogateescape")
    return root / ("%2E" + escaped[1:] if escaped.startswith(".") else escaped)


def pipeline_folder(state: Path | None, name: str) -> Path | None:
    """The folder that `run` and `state` use, so that they take the same `--state` as `serve`."""
    return served_folder(state, name) if state and (state / _LOCK).exists() else state
