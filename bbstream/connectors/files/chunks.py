"""Reads a file's bytes in chunks of bounded size. An empty chunk means nothing more for now."""

import gzip
import io
import os
import select
import stat
import sys
import zlib
from collections.abc import Callable, Iterator

from bbstream.errors import BbstreamError
from bbstream.events.records import MAX_RECORD_BYTES

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

Chunks = Iterator[bytes]

CHUNK_BYTES = MAX_RECORD_BYTES  # if it were larger, an over-long line could hide inside one chunk
# A file is refused as a decompression bomb once it expands past both this size and this ratio.
BOMB_BYTES = 64 * 2**20
BOMB_RATIO = 500

_GZIP = b"\x1f\x8b"
# A zstd file starts with a frame or, if pzstd wrote it, with a skippable frame.
_ZSTD = (b"\x28\xb5\x2f\xfd", b"\x50\x2a\x4d\x18")
_NOT_READ = {
    b"PK\x03\x04": "an Excel workbook or a zip archive: save it as CSV, or unpack it",
    b"\xd0\xcf\x11\xe0": "an Excel workbook: save it as CSV",
    b"BZh91AY": "compressed with bzip2: pipe it through bzcat",
    b"\xfd7zXZ": "compressed with xz: pipe it through xzcat",
    b"Obj\x01": "an Avro container file: convert it to JSON lines or Parquet",
    b"ARROW1": "an Arrow file: convert it to Parquet",
    b"PAR1\x15": "Parquet in a pipe or an archive: name the plain file",
}
_REMEMBERED_BYTES = 1024
_LOG_LINES_A_KIB = range(2, 11)
_PIPE_PATIENCE_SECONDS = 0.001


class Truncated(Exception):
    """A followed file no longer holds what was read from it."""


class Incomplete(BbstreamError):
    """A file ends too soon, as one does that is still being written."""


def is_regular(status: os.stat_result) -> bool:
    return stat.S_ISREG(status.st_mode)


def read_chunks(file: io.BufferedReader, name: str, is_followed: Callable[[], bool]) -> Chunks:
    if file.peek(4).startswith((_GZIP, *_ZSTD)):
        return _decompressed(file, name)
    if not is_regular(os.fstat(file.fileno())):
        return _piped(file)
    return _followed(file, is_followed) if is_followed() else iter(lambda: _next_chunk(file), b"")


def refuse_other_formats(head: bytes, name: str) -> None:
    for magic, description in _NOT_READ.items():
        if head.startswith(magic):
            raise BbstreamError(f"{name} is {description}")


def _next_chunk(file: io.BufferedReader) -> bytes:
    """Ends the chunk at a nearby line end, so that no copy is needed to complete its last line."""
    ahead = min(_REMEMBERED_BYTES, CHUNK_BYTES // 2)
    size, offset = CHUNK_BYTES - ahead, file.tell()
    tail = os.pread(file.fileno(), ahead, offset + size)
    if offset and tail.count(b"\n") in _LOG_LINES_A_KIB:
        # Each chunk has a fixed cost, so read twice as much of a log with long lines. `tail` has a
        # line end in the middle of that, so an over-long line still can't fit in one chunk.
        size *= 2
        tail = os.pread(file.fileno(), ahead, offset + size)
    return file.read(size + (tail.rfind(b"\n") + 1 or len(tail)))


def _piped(file: io.BufferedReader) -> Chunks:
    """A read from a pipe gives little, so reads are joined into a chunk while data keeps coming."""
    while first := file.read1(CHUNK_BYTES):
        chunk, piece = bytearray(first), first
        while len(piece) >= select.PIPE_BUF and len(chunk) < CHUNK_BYTES:
            if not select.select([file], [], [], _PIPE_PATIENCE_SECONDS)[0]:
                break
            chunk += (piece := file.read1(CHUNK_BYTES - len(chunk)))
        yield bytes(chunk)


def _followed(file: io.BufferedReader, is_followed: Callable[[], bool]) -> Chunks:
    offset, last = file.tell(), b""
    while True:
        chunk = os.pread(file.fileno(), CHUNK_BYTES, offset)
        # Reread the last bytes to detect truncation. The size would miss a file that grew back.
        if os.pread(file.fileno(), len(last), offset - len(last)) != last:
            raise Truncated
        if not chunk and not is_followed():
            return
        offset, last = offset + len(chunk), (last + chunk[-_REMEMBERED_BYTES:])[-_REMEMBERED_BYTES:]
        yield chunk


class _Counted(io.RawIOBase):
    """Counts the bytes read from a file, because `tell` doesn't work on a pipe."""

    def __init__(self, file: io.BufferedReader) -> None:
        self._file = file
        self.count = 0

    def readable(self) -> bool:
        return True

    def read(self, size: int = -1) -> bytes:
        data = self._file.read1(size)
        self.count += len(data)
        return data


def _decompressed(file: io.BufferedReader, name: str) -> Chunks:
    packed, size = _Counted(file), 0
    stream = (
        gzip.GzipFile(fileobj=packed) if file.peek(2).startswith(_GZIP) else zstd.ZstdFile(packed)
    )
    try:
        while chunk := stream.read(CHUNK_BYTES):
            size += len(chunk)
            if size > max(BOMB_BYTES, BOMB_RATIO * packed.count):
                raise BbstreamError(
                    f"{name} expands more than {BOMB_RATIO}-fold, which is the limit against "
                    "decompression bombs; if it is genuine, decompress it first"
                )
            yield chunk
    except EOFError as error:
        raise Incomplete(f"{name} is damaged or cut short: {error}") from None
    except (gzip.BadGzipFile, zlib.error, zstd.ZstdError) as error:
        raise BbstreamError(f"{name} is damaged or cut short: {error}") from None
