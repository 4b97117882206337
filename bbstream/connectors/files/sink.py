"""Writes messages to a file or to standard output, as JSON lines or CSV."""

import logging
import mmap
import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import BinaryIO

import polars as pl

from bbstream.connectors.protocols import Messages, Sink
from bbstream.errors import BbstreamError
from bbstream.events.json.objects import to_json_lines

logger = logging.getLogger(__name__)
Cells = Callable[[pl.DataFrame], pl.DataFrame]
_HEADER_START = b"spec,revision,"


class FileSink(Sink):
    def __init__(self, name: str, keep: int | None, cells: Cells | None = None) -> None:
        """Cuts the file to `keep` bytes, because the rest was never committed. None keeps it all.

        Writes CSV if it is given `cells`, which flattens reports into columns.
        """
        self._name = "standard output" if name == "-" else name
        self._cells = cells
        self._is_regular = name != "-" and (Path(name).is_file() or not Path(name).exists())
        # The file is unbuffered, so that a reader sees each report as soon as it is made.
        target = sys.stdout.fileno() if name == "-" else name
        self._file: BinaryIO = open(target, "ab", buffering=0, closefd=name != "-")  # noqa: SIM115
        if self._is_regular and keep is not None:
            self._cut(keep)
        self._header = _last_header(Path(name)) if self._is_regular and cells else b""

    def write(self, messages: Messages) -> None:
        if self._cells is None:
            self._write(to_json_lines(messages.frame))
            return
        cells = self._cells(messages.frame)
        # Editing the spec while it runs can change the columns, which then get a new header.
        header = cells.clear().write_csv().encode()
        self._write(cells.write_csv(include_header=header != self._header).encode())
        self._header = header

    def sync(self) -> dict[str, int]:
        if not self._is_regular:
            return {}
        os.fsync(self._file.fileno())
        return {str(Path(self._name).resolve()): os.fstat(self._file.fileno()).st_size}

    def close(self) -> None:
        self._file.close()

    def _cut(self, keep: int) -> None:
        if os.fstat(self._file.fileno()).st_size >= keep:
            self._file.truncate(keep)
        else:
            logger.warning("%s is shorter than it was left. Going on at its end.", self._name)

    def _write(self, data: bytes) -> None:
        rest = memoryview(data)
        try:
            while rest:
                rest = rest[self._file.write(rest) :]
        except BrokenPipeError:
            raise
        except OSError as error:
            raise BbstreamError(f"Can't write to {self._name}: {error.strerror}.") from error


def _last_header(path: Path) -> bytes:
    if path.stat().st_size == 0:
        return b""
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        content.seek(content.rfind(b"\n" + _HEADER_START) + 1)
        return content.readline()
