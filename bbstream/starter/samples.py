"""Reads the first records of a file or a topic."""

import io
import time
from collections.abc import Iterable, Iterator
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import polars as pl

from bbstream.connectors.files import open_files, parquet
from bbstream.connectors.files.formats import file_format
from bbstream.connectors.files.paths import STDIN, find_files, require_files
from bbstream.errors import BbstreamError
from bbstream.events.json.objects import to_json_lines
from bbstream.events.model import Events
from bbstream.events.reader import EventReader
from bbstream.events.recorded import RECORDED
from bbstream.runtime.options import KafkaOptions
from bbstream.spec.addresses import Address

_MOST_RECORDS = 100_000
_MOST_BYTES = 16 * 2**20
_MOST_MESSAGES = 10_000
_PARQUET_ROWS = 20_000
_SECONDS_FOR_TOPIC = 30


class Sample(NamedTuple):
    source: Address
    name: str  # A file name for these lines, whose extension may tell their format.
    lines: list[bytes]

    @property
    def is_recorded(self) -> bool:
        """Whether the sample's lines are Kafka messages, as `bbstream record` writes them."""
        return self.lines[0].startswith(RECORDED)

    def events(self, reader: EventReader) -> Iterator[Events]:
        """Reads the lines from a temporary file, exactly as a run would."""
        with TemporaryDirectory() as folder:
            (path := Path(folder) / self.name).write_bytes(b"\n".join([*self.lines, b""]))
            with closing(open_files([str(path)], reader)) as source:
                while not source.is_exhausted:
                    if events := source.poll(timeout=1, limit=_MOST_RECORDS):
                        yield events


def read_sample(source: Address, since: int | None, kafka: KafkaOptions) -> Sample:
    """Reads the start of the source. For a folder or a glob, that is its first file."""
    if source.topics:
        sample = Sample(source, "sample", _first(_topic_lines(source, since, kafka)))
    else:
        require_files(source.names)
        name = next(iter(find_files(source.names)))
        with open(0 if name == STDIN else name, "rb", closefd=name != STDIN) as file:
            is_parquet = file_format(file) is parquet
            lines = _first(_parquet_lines(file, name) if is_parquet else _text_lines(file, name))
        sample = Sample(source, "sample" if is_parquet or name == STDIN else Path(name).name, lines)
    if not any(line.strip() for line in sample.lines):
        raise BbstreamError(f"{source.names[0]} has no events to guess from.")
    return sample


def _first(lines: Iterable[bytes]) -> list[bytes]:
    kept, room = [], _MOST_BYTES
    for line in lines:
        kept.append(line.rstrip(b"\r\n"))
        if (room := room - len(line)) < 0 or len(kept) == _MOST_RECORDS:
            break
    return kept


def _text_lines(file: io.BufferedReader, name: str) -> Iterator[bytes]:
    for chunk in file_format(file).content(file, name, ""):
        yield from chunk.split(b"\n")[:-1]


def _parquet_lines(file: io.BufferedReader, name: str) -> list[bytes]:
    with parquet.explained(name):
        table = pl.scan_parquet(file).head(_PARQUET_ROWS).collect()
        return to_json_lines(table.select(~pl.selectors.binary())).splitlines()


def _topic_lines(source: Address, since: int | None, kafka: KafkaOptions) -> list[bytes]:
    """Reads a topic's first messages, as the lines that `record` would write."""
    # The Kafka client is slow to import, and files don't need it.
    from bbstream.connectors.kafka import Recorder, TopicSource

    cluster, lines = kafka.connect(), list[bytes]()
    recorder = Recorder(cluster.settings.registry.open(kafka.schema_registry))
    with closing(
        TopicSource(cluster, source.names, recorder, since=since, until_end=True)
    ) as topic:
        deadline = time.monotonic() + _SECONDS_FOR_TOPIC
        while (
            not topic.is_exhausted and len(lines) < _MOST_MESSAGES and time.monotonic() < deadline
        ):
            lines += topic.poll(0.1, _MOST_MESSAGES) or []
    return lines
