"""Reads the input files in turn, and with `follow` goes round them again and again."""

import io
import logging
import os
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

from bbstream.connectors.files.blocks import Block
from bbstream.connectors.files.chunks import Incomplete, Truncated, is_regular
from bbstream.connectors.files.cursors import START, Cursor, Mark, stamp_of
from bbstream.connectors.files.formats import file_format
from bbstream.connectors.files.paths import STDIN, find_files
from bbstream.connectors.files.resume import is_rotation, longest_start, may_be_copy, resume
from bbstream.errors import BbstreamError
from bbstream.events.reader import EventReader

# How long a quiet rotated file is still followed, as its writer may not have switched files yet.
ROTATION_SECONDS = 5.0
_HEAD_BYTES = 4096

logger = logging.getLogger(__name__)


@dataclass(eq=False)
class InputFile:
    """A file or a pipe that is being read."""

    name: str
    path: str
    status: os.stat_result
    cursor: Cursor | None  # a pipe has none, because it can't be read again
    mark: Mark = START  # how far the file has been read ahead; `cursor` moves later, on `poll`
    counted: Mark | None = None  # the end of a half-written line that an earlier run counted
    offset: int = 0  # how much has been read, for the progress bar
    # When the file last grew or matched an input name. Once this is old, it is no longer followed.
    last_needed: float = field(default_factory=time.monotonic)
    is_followed: bool = False
    is_new: bool = True  # whether it has no saved cursor
    is_replaced: bool = False  # whether a copy of it is now read in its place


@dataclass(frozen=True)
class ReadResult:
    """One block of a file. With no block, it says that the file was opened, is idle or ended."""

    input: InputFile
    block: Block | None = None
    is_caught_up: bool = False
    is_end: bool = False
    is_truncated: bool = False
    # How much of a new file to skip, as it was counted from another file.
    copied: Mark | None = None


class Feed:
    """Opens and reads the inputs. Its `results` run on the source's read-ahead thread."""

    def __init__(
        self,
        names: Sequence[str],
        reader: EventReader,
        follow: bool,
        saved: list[Cursor],
        will_resume: bool,
    ) -> None:
        # Under `per` or `cumulative` we can't retract a half-written line, so wait for its end.
        self._needs_line_ends = will_resume and reader.spec.has_memory
        self._names = names
        self._reader = reader
        self._follow = follow
        files = find_files(names)
        with naming_failures("the input"):
            places = resume(
                saved, {_absolute(path) for path in files}, follow, reader.spec.line_format
            )
        self.cursors = list(places)
        listed = {_absolute(path): path for path in files}
        self._unfinished: dict[tuple[int, int], InputFile] = {}
        # Finished files are known by size and time too, because an inode may be reused.
        self._finished: set[tuple[int, ...]] = set()
        # What earlier runs read, and the files followed in this run, so that copies can be skipped.
        self._saved = [(cursor.mark, cursor.path) for cursor in saved]
        self._read_before: list[InputFile] = []
        # The rest of a rotated file is read before the file that took its place.
        resumed = {
            listed.get(str(place.path), str(place.path)): (cursor, place.counted)
            for cursor, place in places.items()
            if place
        }
        rotated = {path: Path(path).stat() for path in resumed if path not in files}
        self.inputs = self._admit(rotated | files, resumed)

    def results(self) -> Iterator[ReadResult | None]:
        """Yields None whenever no followed file has anything more for now."""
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
        self, files: dict[str, os.stat_result], resumed: dict[str, tuple[Cursor, Mark | None]]
    ) -> list[InputFile]:
        admitted = []
        for path, status in files.items():
            if _identity(status) in self._unfinished or _version(status) in self._finished:
                continue
            cursor, counted = resumed.get(path, (None, None))
            if cursor is None and is_regular(status):
                cursor = Cursor(_absolute(path), status.st_ino)
            start = (cursor.retry if counted else cursor.mark) if cursor else None
            name = "stdin" if path == STDIN else path
            input = InputFile(name, path, status, cursor, start or START, counted)
            input.is_followed, input.is_new = self._follow, path not in resumed
            admitted.append(input)
            self._unfinished[_identity(status)] = input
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
            opened = os.fstat(file.fileno())
            try:
                if input.is_new and input.cursor:
                    yield from self._skip_copied(input, input.cursor.path, file)
                if self._follow:
                    self._read_before.append(input)
                opened = os.fstat(file.fileno())
                yield from self._blocks(input, file)
            except Truncated:
                logger.warning("%s was truncated; reading it from its start", input.name)
                yield ReadResult(input, is_end=True, is_truncated=True)
            except Incomplete as error:
                if not (self._follow and input.cursor):
                    raise
                self._reader.warnings.add(f"{str(error).split(':')[0]}; waiting for the rest of it")
                self._finished.add(_version(opened))
                yield ReadResult(input, is_end=True)
            else:
                # Record the version that was read. Compressed and Parquet files aren't tailed, so
                # if one has grown since, it is opened again and resumed.
                self._finished.add(
                    _version(opened if input.is_followed else os.fstat(file.fileno()))
                )
                yield ReadResult(input, is_end=True)
        del self._unfinished[_identity(input.status)]

    def _skip_copied(
        self, input: InputFile, path: str, file: io.BufferedReader
    ) -> Iterator[ReadResult | None]:
        """If the file starts with text already counted from another file, skips that text."""
        while input.is_followed and not os.fstat(file.fileno()).st_size:
            yield from (ReadResult(input, is_caught_up=True), None)
        waited_from = time.monotonic()
        # If this is a copy of a file that is still being read, wait, or both could count a line.
        while (
            self._has_live_original(path, file)
            and time.monotonic() - waited_from < ROTATION_SECONDS
        ):
            yield None
        others = [(each.mark, each.cursor.path) for each in self._read_before if each.cursor]
        marks = [(mark, at) for mark, at in (*self._saved, *others) if may_be_copy(path, at, mark)]
        if found := longest_start(file, input.name, marks, self._reader.spec.line_format):
            input.mark, original = found
            if original != path:
                logger.info(
                    "%s starts with what was counted from %s; skipping that.", input.name, original
                )
            for each in self._unfinished.values():
                is_original = each is not input and each.cursor and each.cursor.path == path
                each.is_replaced |= bool(is_original) and each.mark == input.mark
            yield ReadResult(input, copied=input.mark)
        file.seek(0)

    def _has_live_original(self, path: str, file: io.BufferedReader) -> bool:
        start = os.pread(file.fileno(), _HEAD_BYTES, 0)
        others = (each for each in self._unfinished.values() if each.is_followed and each.mark.size)
        paths = (each.cursor.path for each in others if each.cursor)
        return any(
            at != path and is_rotation(path, at) and _head(at).startswith(start) for at in paths
        )

    def _blocks(self, input: InputFile, file: io.BufferedReader) -> Iterator[ReadResult | None]:
        blocks = file_format(file).read_blocks(
            file, input.name, self._reader, input.mark, lambda: input.is_followed, input.counted
        )
        was_caught_up = False
        for block in blocks:
            if input.is_replaced:
                return
            if block and block.may_be_cut and input.cursor and self._needs_line_ends:
                logger.warning("%s: its last line waits until it has a line end.", input.name)
                return
            if block and input.cursor:
                input.mark, input.last_needed = block.end, time.monotonic()
                size = input.status.st_size
                input.offset = int(block.fraction * size) if block.fraction else file.tell()
            if block or not was_caught_up:
                yield ReadResult(input, block, is_caught_up=block is None)
            if was_caught_up := block is None:
                yield None


def _head(path: str) -> bytes:
    with suppress(OSError), Path(path).open("rb") as file:
        return file.read(_HEAD_BYTES)
    return b""


def _open(input: InputFile) -> io.BufferedReader:
    if input.path == STDIN:
        # Never sys.stdin: a thread that is blocked on it would hold up the interpreter's exit.
        return io.BufferedReader(io.FileIO(0, closefd=False))
    # The file may have been renamed by rotation while earlier inputs were being read.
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
