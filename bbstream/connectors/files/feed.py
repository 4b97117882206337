"""Reads the input files in turn, and with `follow` goes round them again and again."""

import io
import logging
import os
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from bbstream.connectors.files.blocks import Block
from bbstream.connectors.files.chunks import Truncated, is_regular
from bbstream.connectors.files.cursors import Cursor, Mark, stamp_of
from bbstream.connectors.files.formats import format_of
from bbstream.connectors.files.paths import STDIN, find_files
from bbstream.connectors.files.resume import resume
from bbstream.errors import BbstreamError
from bbstream.events.reader import EventReader

# A writer goes on adding to a rotated file until it is told to open the new one.
ROTATION_SECONDS = 5.0

logger = logging.getLogger(__name__)


@dataclass(eq=False)
class InputFile:
    """A file or a pipe that is being read."""

    name: str
    path: str
    status: os.stat_result
    cursor: Cursor | None  # a pipe has none, because it can't be read again
    start: Mark = field(default_factory=Mark)
    offset: int = 0  # how much has been read, for the progress bar
    last_needed: float = field(default_factory=time.monotonic)  # when it last grew or was listed
    is_followed: bool = False


@dataclass(frozen=True)
class ReadResult:
    """One block of a file. With no block, it says that the file was opened, is idle or ended."""

    input: InputFile
    block: Block | None = None
    is_caught_up: bool = False
    is_end: bool = False
    is_truncated: bool = False


class Feed:
    """Runs on the thread that reads ahead."""

    def __init__(
        self, names: Sequence[str], reader: EventReader, follow: bool, saved: list[Cursor]
    ) -> None:
        self._names = names
        self._reader = reader
        self._follow = follow
        files = find_files(names)
        with naming_failures("the input"):
            places = resume(saved, {_absolute(path) for path in files}, follow)
        self.cursors = list(places)
        listed = {_absolute(path): path for path in files}
        self._unfinished: dict[tuple[int, int], InputFile] = {}
        # With their stamps, because a later file may be given the same inode.
        self._finished: set[tuple[int, ...]] = set()
        # What is left of a rotated file comes before the file that took its place.
        resumed = {
            listed.get(str(path), str(path)): cursor for cursor, path in places.items() if path
        }
        rotated = {path: Path(path).stat() for path in resumed if path not in files}
        self.inputs = self._admit(rotated | files, resumed)

    def results(self) -> Iterator[ReadResult | None]:
        """None says that no followed file has anything more for now."""
        reading = {each: self._read(each) for each in self.inputs}
        while reading or self._follow:
            for each, results in list(reading.items()):
                for result in results:
                    if result is None:
                        break
                    yield result
                else:
                    del reading[each]
            if self._follow:
                if all(not is_regular(each.status) for each in self.inputs):
                    return
                yield None
                reading |= {each: self._read(each) for each in self._look_again()}

    def _admit(
        self, files: dict[str, os.stat_result], resumed: dict[str, Cursor]
    ) -> list[InputFile]:
        admitted = []
        for path, status in files.items():
            if _identity(status) in self._unfinished or _version(status) in self._finished:
                continue
            cursor = resumed.get(path)
            if cursor is None and is_regular(status):
                cursor = Cursor(_absolute(path), status.st_ino)
            name, start = "stdin" if path == STDIN else path, cursor.mark if cursor else Mark()
            admitted.append(InputFile(name, path, status, cursor, start, is_followed=self._follow))
            self._unfinished[_identity(status)] = admitted[-1]
        return admitted

    def _look_again(self) -> list[InputFile]:
        """Let go of files that were rotated away and have gone quiet, and return the new ones."""
        files, now = find_files(self._names), time.monotonic()
        listed = set(map(_identity, files.values()))
        for identity, input in self._unfinished.items():
            if identity in listed:
                input.last_needed = now
            input.is_followed = now - input.last_needed < ROTATION_SECONDS
        return self._admit(files, {})

    def _read(self, input: InputFile) -> Iterator[ReadResult | None]:
        if not self._follow and input.cursor and input.cursor.stamp == stamp_of(input.status):
            input.offset = input.status.st_size
            yield ReadResult(input, is_end=True)
            return
        with naming_failures(input.name), _open(input) as file:
            yield ReadResult(input)
            try:
                yield from self._blocks(input, file)
            except Truncated:
                logger.warning("%s was truncated; reading it from its start", input.name)
                yield ReadResult(input, is_end=True, is_truncated=True)
            else:
                self._finished.add(_version(os.fstat(file.fileno())))
                yield ReadResult(input, is_end=True)
        del self._unfinished[_identity(input.status)]

    def _blocks(self, input: InputFile, file: io.BufferedReader) -> Iterator[ReadResult | None]:
        blocks = format_of(file).read_blocks(
            file, input.name, self._reader, input.start, lambda: input.is_followed
        )
        was_caught_up = False
        for block in blocks:
            if block and input.cursor:
                input.last_needed = time.monotonic()
                size = input.status.st_size
                input.offset = int(block.fraction * size) if block.fraction else file.tell()
            if block or not was_caught_up:
                yield ReadResult(input, block, is_caught_up=block is None)
            if was_caught_up := block is None:
                yield None


def _open(input: InputFile) -> io.BufferedReader:
    if input.path == STDIN:
        # Never sys.stdin: a thread that is blocked on it would hold up the interpreter's exit.
        return io.BufferedReader(io.FileIO(0, closefd=False))
    # It may have been rotated while the files before it were read.
    path = input.cursor.current_path() if input.cursor and input.is_followed else None
    return io.BufferedReader(io.FileIO(path or input.path))


def _absolute(path: str) -> str:
    return os.path.realpath("/dev/stdin" if path == STDIN else path)


def _identity(status: os.stat_result) -> tuple[int, int]:
    return status.st_dev, status.st_ino


def _version(status: os.stat_result) -> tuple[int, ...]:
    return *_identity(status), *stamp_of(status)


@contextmanager
def naming_failures(name: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise BbstreamError(
            f"can't read {error.filename or name}: {error.strerror or error}"
        ) from None
