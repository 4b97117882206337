"""Expands the paths, globs and folders that a user gives into files."""

import glob
import os
from collections.abc import Iterator, Sequence
from fnmatch import fnmatch
from functools import lru_cache
from pathlib import Path

from bbstream.errors import BbstreamError

STDIN = "-"
# These hold no data: hidden files, markers such as _SUCCESS, Office's locks, notes and specs.
_SKIPPED_PREFIXES = (".", "_", "~$")
_SKIPPED_SUFFIXES = (".md", ".bbs")
_TABLE_FORMATS = {
    "_delta_log": "Delta Lake",
    "metadata/*.metadata.json*": "Iceberg",
    ".hoodie": "Hudi",
}


def require_files(names: Sequence[str]) -> None:
    for name in names:
        if not any(_matches(name)):
            if Path(name).is_dir():
                raise BbstreamError(f"{name}: the folder has no data files")
            raise BbstreamError(
                f"{name}: {'no file matches' if glob.has_magic(name) else 'no such file'}"
            )


def find_files(names: Sequence[str]) -> dict[str, os.stat_result]:
    """The files that exist now, in order. A file that is named twice, by any path, comes once."""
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
        is_folder = path != STDIN and Path(path).is_dir()
        if is_folder or not is_literal:
            _refuse_table_formats(Path(path).absolute())
        if is_literal or not _is_hidden_by_glob(Path(path), Path(name)):
            yield from _files_under(Path(path)) if is_folder else [path]


def _is_hidden_by_glob(path: Path, pattern: Path) -> bool:
    """Whether a wildcard matched a name such as _temporary, which is skipped in folders too."""
    typed = [part for part in pattern.parts if part.startswith(_SKIPPED_PREFIXES)]
    hidden = (part for part in path.parts if part.startswith(_SKIPPED_PREFIXES))
    return any(not any(fnmatch(part, each) or part == each for each in typed) for part in hidden)


def _refuse_table_formats(path: Path) -> None:
    for folder in (path, *path.parents):
        for marker, kind in _TABLE_FORMATS.items():
            if _has(folder, marker):
                raise BbstreamError(
                    f"{folder} is a table in {kind}, which keeps deleted and replaced files beside "
                    "the live ones. Export it to plain Parquet, or pass it to Spark as a DataFrame."
                )


@lru_cache(maxsize=4096)  # a followed folder is listed many times a second
def _has(folder: Path, pattern: str) -> bool:
    return any(folder.glob(pattern))


def _files_under(folder: Path) -> Iterator[str]:
    for path in sorted(folder.rglob("*")):
        is_skipped = any(
            part.startswith(_SKIPPED_PREFIXES) for part in path.relative_to(folder).parts
        )
        if path.is_dir() and not is_skipped:
            _refuse_table_formats(path.absolute())
        elif path.is_file() and not is_skipped and path.suffix not in _SKIPPED_SUFFIXES:
            yield str(path)
