"""One file as a series of blocks, each of which can be decoded on any thread."""

import io
import os
from collections.abc import Callable, Generator, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain

import polars as pl

from bbstream.connectors.files.chunks import CHUNK_BYTES, Chunks, is_regular, read_chunks
from bbstream.connectors.files.cursors import Mark
from bbstream.connectors.files.layout import HEAD_LINES, Head, Layout
from bbstream.connectors.files.text import open_text
from bbstream.errors import BbstreamError
from bbstream.events.delimited import TableDecoder
from bbstream.events.encodings import table_line_as_utf8
from bbstream.events.model import Events, Origin
from bbstream.events.reader import EventReader
from bbstream.events.records import MAX_RECORD_BYTES, Lines
from bbstream.events.rows import Spans
from bbstream.events.tables import raw_rows, select_fields, table_records

BLOCK_RECORDS = 250_000
_HEAD_LINE_BYTES = 2**17


@dataclass(frozen=True)
class Block:
    decode: Callable[[], Events]
    end: Mark
    fraction: float | None = None  # of the file, where its read offset doesn't tell
    # Where the block starts, if it is a last line with no line end.
    unterminated_from: Mark | None = None


def read_blocks(
    file: io.BufferedReader,
    name: str,
    reader: EventReader,
    start: Mark,
    is_followed: Callable[[], bool],
) -> Iterator[Block | None]:
    """The blocks after `start`. None says that a followed file has nothing more for now."""
    if _is_parquet(file):
        yield from _parquet_blocks(file, name, reader, start)
        return
    chunks, is_reshaped = yield from _waiting(open_text(read_chunks(file, name, is_followed), name))
    layout = Layout()
    if not is_reshaped:
        is_live = is_followed() or not is_regular(os.fstat(file.fileno()))
        layout, chunks = yield from _find_layout(chunks, name, reader, is_live)
    yield from _TextFile(name, reader, layout, "row" if is_reshaped else "line").blocks(
        chunks, start
    )


def starts_with(file: io.BufferedReader, name: str, mark: Mark) -> bool:
    """Whether the file still holds what was read up to the mark."""
    if _is_parquet(file):
        return replace(_whole_file_mark(file), lines=mark.lines) == mark
    return mark.is_start_of(map(_terminated, _finite_lines(file, name)))


def _finite_lines(file: io.BufferedReader, name: str) -> Chunks:
    chunks, _ = yield from open_text(read_chunks(file, name, lambda: False), name)
    yield from chunks


def _waiting(
    opening: Generator[bytes, None, tuple[Chunks, bool]],
) -> Generator[None, None, tuple[Chunks, bool]]:
    try:
        while True:
            next(opening)
            yield None
    except StopIteration as done:
        opened: tuple[Chunks, bool] = done.value
        return opened


def _terminated(chunk: bytes) -> bytes:
    return chunk + b"\n" if chunk and not chunk.endswith(b"\n") else chunk


def _find_layout(
    chunks: Chunks, name: str, reader: EventReader, is_live: bool
) -> Generator[None, None, tuple[Layout, Chunks]]:
    held: list[bytes] = []
    lines: list[str] = []
    layout = None
    while layout is None:
        chunk = next(chunks, None)
        if chunk == b"":
            yield None
            continue
        if chunk:
            held.append(chunk)
            lines += map(_head_line, _terminated(chunk).split(b"\n", HEAD_LINES - len(lines))[:-1])
        is_full = len(lines) == HEAD_LINES or sum(map(len, held)) > 2 * MAX_RECORD_BYTES
        layout = Head(lines, name, reader.fields).layout(chunk is None or is_full, is_live)
    return layout, chain(held, chunks)


def _head_line(line: bytes) -> str:
    return table_line_as_utf8(line[:_HEAD_LINE_BYTES]).decode(errors="replace").rstrip("\r")


class _TextFile:
    def __init__(self, name: str, reader: EventReader, layout: Layout, unit: str) -> None:
        self._name = name
        self._reader = reader
        self._unit = unit
        self._start = layout.start
        self._table = (
            TableDecoder(layout.header, layout.separator, reader.fields, name)
            if layout.header
            else None
        )
        self._mark = Mark()

    def blocks(self, chunks: Chunks, start: Mark) -> Iterator[Block | None]:
        self._start = max(self._start, start.lines)
        waiting = b""  # the lines of a row whose quoted cell is still open
        for chunk in chunks:
            if not chunk:
                yield None
            elif chunk.endswith(b"\n"):
                waiting = yield from self._whole_records(Lines(waiting + chunk), is_last=False)
            else:
                before = self._mark
                for block in self._whole_records(Lines(waiting + chunk + b"\n"), is_last=True):
                    yield replace(block, unterminated_from=before)
                return
        yield from self._whole_records(Lines(waiting), is_last=True)

    def _whole_records(self, lines: Lines, is_last: bool) -> Generator[Block, None, bytes]:
        """Returns what is left over."""
        if (skipped := self._start - self._mark.lines) > 0:
            lines = self._take(lines, skipped)[1]
        while len(lines):
            part, spans = lines.slice(0, BLOCK_RECORDS), Spans()
            count = len(part)
            if self._table:
                count, spans = self._table.grammar.whole_rows(
                    part, is_last and len(part) == len(lines)
                )
            if not count:
                break
            first = self._mark.lines
            block, lines = self._take(lines, count)
            yield Block(partial(self._decode, block, spans, first), self._mark)
        return lines.data

    def _take(self, lines: Lines, count: int) -> tuple[Lines, Lines]:
        taken = lines.slice(0, count)
        self._mark = self._mark.after(taken.data, len(taken))
        return taken, lines.slice(count, len(lines))

    def _decode(self, lines: Lines, spans: Spans, first: int) -> Events:
        def origin(row: int) -> Origin:
            raw = lines.data[lines.starts[row] : lines.ends[spans.get(row, row)]]
            raw = raw.strip() if self._unit == "row" else raw.removesuffix(b"\r")
            return Origin(self._name, f"{self._unit} {first + row + 1}", raw)

        records = (
            self._table.decode(lines, spans) if self._table else self._reader.json.decode(lines)
        )
        return self._reader.read(records, lambda rows: [origin(row) for row in rows])


def _is_parquet(file: io.BufferedReader) -> bool:
    return is_regular(os.fstat(file.fileno())) and file.peek(5).startswith(b"PAR1\x15")


def _whole_file_mark(file: io.BufferedReader) -> Mark:
    mark = Mark()
    while chunk := os.pread(file.fileno(), CHUNK_BYTES, mark.size):
        mark = mark.after(chunk, 0)
    return mark


def _parquet_blocks(
    file: io.BufferedReader, name: str, reader: EventReader, start: Mark
) -> Iterator[Block]:
    def decode(part: pl.DataFrame, first: int) -> Events:
        def origins(rows: Sequence[int]) -> list[Origin]:
            raws = zip(rows, raw_rows(part, reader.fields, rows), strict=True)
            return [Origin(name, f"row {first + row + 1}", raw) for row, raw in raws]

        return reader.read(table_records(part), origins)

    mark = _whole_file_mark(file)
    try:
        table = pl.scan_parquet(file)
        height = table.select(pl.len()).collect().item()
        selected = select_fields(table, reader.fields, name)
        for first in range(start.lines, height, BLOCK_RECORDS):
            part = selected.slice(first, BLOCK_RECORDS).collect()
            end = first + part.height
            yield Block(partial(decode, part, first), replace(mark, lines=end), end / height)
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException) as error:
        raise BbstreamError(f"{name} is not valid Parquet: {str(error).splitlines()[0]}") from None
