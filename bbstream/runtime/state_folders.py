"""What `--state DIR` means: one pipeline's folder under `run`, and a folder of those under `serve`.

DIR/.serve.lock         held by the running `serve`, and the sign that DIR is laid out this way
DIR/NAME/state.sqlite   the state of the pipeline NAME
"""

from contextlib import AbstractContextManager
from pathlib import Path
from urllib.parse import quote

from bbstream.connectors.files.store import DATABASE, lock
from bbstream.errors import BbstreamError, UsageError

_LOCK = ".serve.lock"


def lock_for_serving(root: Path) -> AbstractContextManager[object]:
    """Take the whole folder, or raise `BbstreamError` if another process has it."""
    if (root / DATABASE).exists():
        raise UsageError(
            f"{root} holds the state of a `bbstream run`. To serve that pipeline, stop the run and "
            f"move its files into {root / 'NAME'}, where NAME is the spec's name."
        )
    try:
        root.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise BbstreamError(f"Can't keep state in {root}: {error.strerror}.") from error
    return lock(root / _LOCK)


def served_folder(root: Path, name: str) -> Path:
    """A pipeline's folder. `name` may come from a file's, so escape it to stay under `root`."""
    escaped = quote(name, safe="", errors="surrogateescape")
    return root / ("%2E" + escaped[1:] if escaped.startswith(".") else escaped)


def pipeline_folder(state: Path | None, name: str) -> Path | None:
    """The folder that `run` and `state` use, so that they take the same `--state` as `serve`."""
    return served_folder(state, name) if state and (state / _LOCK).exists() else state
