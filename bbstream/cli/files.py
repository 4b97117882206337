"""Writes the files that a command replaces."""

import shutil
from collections.abc import Iterable
from pathlib import Path
from uuid import uuid4


def replace_file(path: Path, content: Iterable[bytes]) -> None:
    """Writes a file atomically, so that a full disk, Ctrl-C or a reload never meets half of it.

    click's `atomic` files won't do, since they replace the old file even after an error.
    """
    if path.exists() and not path.is_file():  # a pipe or a device can only be written to
        path.write_bytes(b"".join(content))
        return
    path = path.resolve()
    draft = path.with_name(f".{path.name}.{uuid4().hex}")  # unique, as two commands may overlap
    try:
        with draft.open("wb") as file:
            if path.exists():
                shutil.copymode(path, draft)
            file.writelines(content)
        draft.replace(path)
    except OSError as error:
        error.filename = str(path)  # the user has never heard of the draft
        raise
    finally:
        draft.unlink(missing_ok=True)
