"""Reads files. Spark only hands out the work: each task opens its files itself."""

import hashlib
import os
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

import polars as pl
from pyspark.sql import SparkSession

from bbstream.connectors.files.blocks import RowWasCut, Split
from bbstream.connectors.files.chunks import is_regular, read_chunks
from bbstream.connectors.files.feed import naming_failures
from bbstream.connectors.files.formats import file_format
from bbstream.connectors.files.paths import STDIN, find_files, require_files
from bbstream.errors import BbstreamError, UsageError
from bbstream.events.model import Events
from bbstream.events.reader import EventReader
from bbstream.integrations.spark.inputs import Input
from bbstream.integrations.spark.rows import Part, Summary

_STAMPED_BYTES = 4096
_COST_OF_OPENING = 2**20  # opening a file takes about as long as reading this many bytes


class File(NamedTuple):
    name: str
    path: str  # absolute
    size: int
    stamp: str  # "HASH/SIZE", with the hash of the file's first bytes, to detect changes


def list_files(names: Sequence[str]) -> list[File]:
    """List the input files, leaving out empty ones."""
    if STDIN in names:
        raise UsageError("Spark can't read standard input. Name a file or a Kafka topic.")
    require_files(names)
    return [file for found in find_files(names).items() if (file := _stamped(*found))]


def not_yet_counted(files: list[File], counted: Mapping[str, str]) -> list[File]:
    starts = {stamp.partition("/")[0]: path for path, stamp in counted.items()}
    fresh = [file for file in files if counted.get(file.path) != file.stamp]
    for file in fresh:
        twin = starts.get(file.stamp.partition("/")[0])
        if file.path in counted or twin:
            change = "has changed since it" if file.path in counted else f"starts as {twin}, which"
            raise BbstreamError(
                f"{file.name} {change} was counted. Spark counts each file once, whole: put new "
                "events in new files, or use --engine local, which follows a growing file."
            )
    return fresh


def from_files(
    spark: SparkSession, files: list[File], reader: EventReader, whole: Collection[str] = ()
) -> Input:
    """Share the files out among tasks. Large ones are split, unless they are named in `whole`."""
    size = _bytes(spark.conf.get("spark.sql.files.maxPartitionBytes"))
    tasks: list[list[tuple[File, int, Split]]] = [[]]
    room = size
    for file in files:
        with Path(file.path).open("rb") as opened:
            form, is_large = file_format(opened), file.size > size and file.name not in whole
            splits = form.split(opened, file.name, reader, size) if is_large else []
        for index, split in enumerate(splits or [Split(file.size, form.read_blocks)]):
            if room <= 0:
                tasks.append([])
                room = size
            tasks[-1].append((file, index, split))
            room -= split.size + _COST_OF_OPENING
    return Input(spark.range(0, len(tasks), 1, len(tasks)), partial(_read, tasks))


def _read(
    tasks: list[list[tuple[File, int, Split]]],
    numbers: Iterator[pl.DataFrame],
    reader: EventReader,
    summary: Summary,
) -> Iterator[tuple[Part, Events]]:
    for file, index, split in (each for batch in numbers for each in tasks[batch.item()]):
        part = Part(file.name, index)
        with naming_failures(file.name), Path(file.path).open("rb") as opened:
            try:
                for block in filter(None, split.read(opened, file.name, reader)):
                    yield part, block.decode()
                    summary.lengths[part] = block.end.lines
            except RowWasCut:
                summary.cut_files.add(file.name)


def _stamped(name: str, status: os.stat_result) -> File | None:
    if not is_regular(status):
        raise BbstreamError(f"Spark can't read {name}, a pipe or a device. Use --engine local.")
    with Path(name).open("rb") as file:
        start = next(read_chunks(file, name, bool), b"")[:_STAMPED_BYTES]
    stamp = f"{hashlib.sha256(start).hexdigest()[:16]}/{status.st_size}"
    return File(name, str(Path(name).resolve()), status.st_size, stamp) if start else None


def _bytes(setting: str | None) -> int:
    """Read a size in Spark's spelling, such as 128m."""
    number, unit = re.findall(r"(\d+)([kmgtp]?)", str(setting).lower())[0]
    return int(number) << 10 * " kmgtp".index(unit or " ")
