"""Tells a file's format by its first bytes. A file that `FILE_FORMATS` doesn't match is text."""

import io
import os
from collections.abc import Callable, Iterator
from typing import Protocol

from bbstream.connectors.files import lines, parquet
from bbstream.connectors.files.blocks import Block, Split
from bbstream.connectors.files.chunks import Chunks, is_regular
from bbstream.connectors.files.cursors import Mark
from bbstream.events.reader import EventReader


class Format(Protocol):
    """A module that reads one kind of file. `name` is what messages call the file."""

    def read_blocks(
        self,
        file: io.BufferedReader,
        name: str,
        reader: EventReader,
        start: Mark = ...,
        is_followed: Callable[[], bool] = ...,
        counted: Mark | None = ...,
    ) -> Iterator[Block | None]:
        """Yields the blocks after `start`, or None while a followed file has nothing more.

        `counted` is the end of a half-written line that an earlier run counted, to be retracted.
        """

    def content(self, file: io.BufferedReader, name: str, line_format: str) -> Chunks:
        """The bytes that a `Mark`'s checksum covers: for text, the lines after decompression."""

    def split(
        self, file: io.BufferedReader, name: str, reader: EventReader, size: int
    ) -> list[Split]:
        """Parts of about `size` bytes, in order, or none if the file can only be read whole."""


FILE_FORMATS: dict[bytes, Format] = {b"PAR1\x15": parquet}


def file_format(file: io.BufferedReader) -> Format:
    head = file.peek() if is_regular(os.fstat(file.fileno())) else b""
    return next((each for magic, each in FILE_FORMATS.items() if head.startswith(magic)), lines)
