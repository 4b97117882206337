"""From the names that a user gives to the files that they stand for."""

import glob
import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from bbstream.errors import BbstreamError

STDIN = "-"
# Beside the data in a folder: hidden files, markers such as _SUCCESS, Office's locks, notes, specs.
_SKIPPED_PREFIXES = (".", "_", "~$")
_SKIPPED_SUFFIXES = (".md", ".bbs")


def require_files(names: Sequence[str]) -> None:
    for name in names:
        if not any(_matches(name)):
            if Path(name).is_dir():
                raise BbstreamError(f"{name}: the folder has no data files")
            raise BbstreamError(
                f"{name}: {'no file matches' if glob.has_magic(name) else 'no such file'}"
            )


def find_files(names: Sequence[str]) -> dict[str, os.stat_result]:
    """The files there are now, in order. One that is named twice, by whatever path, comes once."""
    found: dict[tuple[int, int], tuple[str, os.stat_result]] = {}
    for path in (path for name in names for path in _matches(name)):
        try:
            status = os.fstat(0) if path == STDIN else Path(path).stat()
        except OSError:  # gone since it was listed, as a rotated log may be
            continue
        found.setdefault((status.st_dev, status.st_ino), (path, status))
    return dict(found.values())


def _matches(name: str) -> Iterator[str]:
    is_literal = name == STDIN or os.path.exists(name)  # noqa: PTH110 (never raises, as Path's may)
    for path in [name] if is_literal else sorted(glob.glob(name, recursive=True)):  # noqa: PTH207
        if path != STDIN and Path(path).is_dir():
            yield from _files_under(Path(path))
        else:
            yield path


def _files_under(folder: Path) -> Iterator[str]:
    for path in sorted(folder.rglob("*")):
        is_skipped = any(
            part.startswith(_SKIPPED_PREFIXES) for part in path.relative_to(folder).parts
        )
        if path.is_file() and not is_skipped and path.suffix not in _SKIPPED_SUFFIXES:
            yield str(path)
