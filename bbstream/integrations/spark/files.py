"""Files for Spark to read. The driver looks at the start of each, as the local engine would."""

import codecs
import hashlib
import os
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import polars as pl
from pyspark.sql import SparkSession
from pyspark.sql import functions as sql

from bbstream.connectors.files.chunks import is_regular, read_chunks
from bbstream.connectors.files.layout import HEAD_LINES, Head, Layout
from bbstream.connectors.files.paths import STDIN, find_files, require_files
from bbstream.connectors.files.text import open_text
from bbstream.errors import BbstreamError, UsageError
from bbstream.events.encodings import table_line_as_utf8
from bbstream.events.fields import Fields
from bbstream.integrations.spark.lines import from_lines
from bbstream.integrations.spark.records import Records, table

_STAMPED_BYTES = 4096
_MAGIC_OF_SUFFIX = {".gz": b"\x1f\x8b", ".zst": b"\x28\xb5\x2f\xfd"}


@dataclass(frozen=True)
class File:
    name: str
    path: str  # absolute
    stamp: str  # a hash of its start, a slash, and its size
    form: Layout | str  # of a text file, or a Parquet file's schema
    heads: Sequence[str] = ()


def survey(names: Sequence[str], fields: Fields) -> list[File]:
    if STDIN in names:
        raise UsageError("Spark can't read standard input. Name a file or a Kafka topic.")
    require_files(names)
    files = (_look_at(name, status, fields) for name, status in find_files(names).items())
    return [file for file in files if file]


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


def read(spark: SparkSession, files: list[File], fields: Fields) -> list[Records]:
    alike: dict[Layout | str, list[File]] = defaultdict(list)
    for file in files:
        alike[file.form].append(file)
    return [_read_alike(spark, group, fields) for group in alike.values()]


def _read_alike(spark: SparkSession, files: list[File], fields: Fields) -> Records:
    # Hadoop would take these characters for a pattern.
    paths = ["file://" + re.sub(r"[\\{}\[\]*?]", r"\\\g<0>", file.path) for file in files]
    source, part = sql.col("_metadata.file_path"), sql.col("_metadata.file_block_start")
    if isinstance(layout := files[0].form, Layout):
        heads = list({line for file in files for line in file.heads})
        records = from_lines(
            spark.read.text(paths, lineSep="\n"), fields, layout, heads, source, part
        )
    else:
        records = table(spark.read.parquet(*paths), fields, files[0].name, source, part)
    return replace(records, names={file.path: file.name for file in files})


def _look_at(name: str, status: os.stat_result, fields: Fields) -> File | None:
    """None for an empty file."""
    path = Path(name).resolve()
    if not is_regular(status):
        raise _unreadable(name, "is a pipe or a device")
    if path.name.startswith((".", "_")) or path.suffix == "._COPYING_":
        raise _unreadable(name, "has a name that Spark skips, such as any that starts with . or _")
    if ":" in str(path):
        raise _unreadable(name, "has a colon in its path")
    with path.open("rb") as file:
        magic = file.peek(5)
        if not (start := next(read_chunks(file, name, lambda: False), b"")):
            return None
    stamp = f"{hashlib.sha256(start[:_STAMPED_BYTES]).hexdigest()[:16]}/{status.st_size}"
    if magic.startswith(b"PAR1\x15"):
        return File(name, str(path), stamp, _parquet_schema(path, name))
    if any(magic.startswith(own) != (path.suffix == end) for end, own in _MAGIC_OF_SUFFIX.items()):
        raise _unreadable(name, "is not compressed as its name says (.gz, .zst or neither)")
    lines = _first_lines(start, name)
    layout = Head(lines, name, fields).layout(is_whole=True, is_live=False)
    assert layout is not None
    if layout.header:
        fields.locate(layout.header, name)
    return File(name, str(path), stamp, layout, lines[: layout.start])


def _first_lines(start: bytes, name: str) -> list[str]:
    """Refuses a file that the local engine recodes or reshapes before it cuts it into lines."""
    try:
        next(open_text(iter([start]), name))
    except StopIteration as opened:
        chunks, is_reshaped = opened.value
    if is_reshaped:
        raise _unreadable(name, "is a JSON array or indented JSON, not one object a line")
    text = start.removeprefix(codecs.BOM_UTF8)
    if text.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE, codecs.BOM_UTF32_BE)):
        raise _unreadable(name, "is in UTF-16 or UTF-32, not UTF-8")
    if b"".join(chunks) != text:
        raise _unreadable(name, "ends its lines with a carriage return alone")
    lines = text.split(b"\n")[:HEAD_LINES]
    return [table_line_as_utf8(line).decode(errors="replace").rstrip("\r") for line in lines]


def _parquet_schema(path: Path, name: str) -> str:
    try:
        with path.open("rb") as file:
            return str(pl.read_parquet_schema(file))
    except pl.exceptions.PolarsError as error:
        raise BbstreamError(f"{name} is not valid Parquet: {str(error).splitlines()[0]}") from None


def _unreadable(name: str, fault: str) -> BbstreamError:
    return BbstreamError(
        f"Spark can't read {name} as the local engine does: it {fault}. "
        "Change that, or use --engine local."
    )
