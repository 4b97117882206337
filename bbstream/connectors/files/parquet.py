"""Parquet, as a `Format`. Only the columns that the spec names are read."""

import io
import math
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial

import polars as pl

from bbstream.connectors.files.blocks import BLOCK_RECORDS, Block, Split
from bbstream.connectors.files.chunks import CHUNK_BYTES
from bbstream.connectors.files.cursors import START, Mark
from bbstream.errors import BbstreamError
from bbstream.events.reader import EventReader
from bbstream.events.tables import select_fields


def read_blocks(
    file: io.BufferedReader,
    name: str,
    reader: EventReader,
    start: Mark = START,
    is_followed: Callable[[], bool] = bool,
) -> Iterator[Block]:
    whole = _whole_file_mark(file)
    for block in _blocks(file, name, reader, range(_height(file, name)), start.lines):
        yield replace(block, end=replace(whole, lines=block.end.lines))


def starts_with(file: io.BufferedReader, name: str, mark: Mark) -> bool:
    return replace(_whole_file_mark(file), lines=mark.lines) == mark


def split(file: io.BufferedReader, name: str, reader: EventReader, size: int) -> list[Split]:
    rows = range(_height(file, name))
    step = math.ceil(len(rows) * size / os.fstat(file.fileno()).st_size) or 1
    return [Split(size, partial(_blocks, rows=rows[at : at + step])) for at in rows[::step]]


def _blocks(
    file: io.BufferedReader, name: str, reader: EventReader, rows: range, skipped: int = 0
) -> Iterator[Block]:
    with _explained(name):
        selected = select_fields(pl.scan_parquet(file), reader.fields, name)
        for first in range(skipped, len(rows), BLOCK_RECORDS):
            end = min(first + BLOCK_RECORDS, len(rows))
            part = selected.slice(rows[first], end - first).collect()
            yield Block(partial(reader.read_table, part, name, first), Mark(end), end / len(rows))


def _height(file: io.BufferedReader, name: str) -> int:
    with _explained(name):
        return int(pl.scan_parquet(file).select(pl.len()).collect().item())


def _whole_file_mark(file: io.BufferedReader) -> Mark:
    mark = START
    while chunk := os.pread(file.fileno(), CHUNK_BYTES, mark.size):
        mark = mark.after(chunk, 0)
    return mark


@contextmanager
def _explained(name: str) -> Iterator[None]:
    try:
        yield
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException) as error:
        raise BbstreamError(f"{name} is not valid Parquet: {str(error).splitlines()[0]}") from None
