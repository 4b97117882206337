"""Kafka messages: bare values, JSON, and the Schema Registry's wire format."""

from bisect import bisect_right
from codecs import BOM_UTF8
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import reduce
from operator import add

import numpy as np
import orjson
import polars as pl

from bbstream.events.fields import KEY, TIME, TOPIC
from bbstream.events.model import NO_STAMP, Events, Origin, key_columns
from bbstream.events.reader import EventReader
from bbstream.events.records import Lines
from bbstream.events.registry import Registry, RegistryUnavailable, Undecodable, is_framed
from bbstream.events.values import bytes_text

__all__ = ["MessageDecoder", "RawMessages", "RegistryUnavailable", "key_text", "unframed"]

_MAX_KEY_BYTES = 32 * 1024  # escaped, and in a message's key as well as its value, it fits 1 MB
_EARLIEST_STAMP_MS = 10**12  # the year 2001. An earlier timestamp is in seconds, or was never set
_HOUR = 3600 * 10**6
_STAMPS_BEHIND = (
    "Events are dated over an hour after their Kafka timestamps. Time moves by the earlier of the "
    "two, so windows close late. Check the time's zone, and the producer's clock."
)
_BINARY_INTEGER = (
    "a binary integer, as Java's LongSerializer or IntegerSerializer writes: send it as text"
)
_NO_REGISTRY = "Avro, Protobuf or JSON Schema in the Schema Registry format: set --schema-registry"


@dataclass(frozen=True)
class RawMessages:
    """A batch of messages, as columns."""

    values: list[bytes | None]
    runs: list[tuple[str, int, int]]  # topic, partition and first row of each run of messages
    offsets: Sequence[int]
    keys: list[bytes | None] | None = None
    times: Sequence[int] | None = None  # milliseconds; negative where a message has none

    def origins(self, rows: Sequence[int]) -> list[Origin]:
        return [self._origin(row) for row in rows]

    def _origin(self, row: int) -> Origin:
        topic, partition, _ = self.runs[bisect_right(self.runs, row, key=lambda run: run[2]) - 1]
        return Origin(topic, f"{topic}/{partition}/", self.offsets[row], self.values[row] or b"")


class MessageDecoder:
    """Reads messages as lines of JSON, and adds Kafka's metadata as fields."""

    def __init__(
        self, reader: EventReader, registry: Registry | None = None, *, needs_stamps: bool = False
    ) -> None:
        self._reader = reader
        self._registry = registry
        self.needs_keys = KEY in reader.fields.columns
        self._needs_stamps = needs_stamps or reader.spec.has_watermark
        self.needs_times = self._needs_stamps or TIME in reader.fields.columns
        reader.fields.saw([KEY, TIME, TOPIC])

    def decode(self, messages: RawMessages) -> Events:
        """Raises `RegistryUnavailable` having rejected nothing, so the batch can be tried again."""
        rejected: dict[int, str] = {}
        records = self._reader.json.decode(self._as_lines(messages.values, rejected))
        rejected |= records.rejected
        tombstones = 0
        if records.frame.height + len(rejected) < len(messages.values):
            blank = np.setdiff1d(
                np.arange(len(messages.values)), [*records.frame["row"], *rejected]
            )
            empty = [row for row in blank.tolist() if messages.values[row] is not None]
            rejected |= dict.fromkeys(empty, "the message is empty")
            tombstones = len(blank) - len(empty)
        frame = self._with_metadata(records.frame, messages)
        is_ascii = records.is_ascii and not self.needs_keys
        events = self._reader.read(
            replace(records, frame=frame, rejected=rejected, is_ascii=is_ascii), messages.origins
        )
        partitions = tuple((f"{topic}/{number}", row) for topic, number, row in messages.runs)
        events = replace(events, tombstones=tombstones, partitions=partitions)
        return self._stamped(self._without_long_keys(events), messages)

    def _without_long_keys(self, events: Events) -> Events:
        """A report or an entry of state that Kafka refused would stop the run at every start."""
        if not (columns := key_columns(self._reader.spec)):
            return events
        sizes = [events.accepted[name].str.len_bytes().fill_null(0) for name in columns]
        reason = pl.lit(f"its key fields are longer than {_MAX_KEY_BYTES // 1024} KiB, the limit")
        return events.rejecting(reduce(add, sizes) > _MAX_KEY_BYTES, reason, keeps_keys=False)

    def _stamped(self, events: Events, messages: RawMessages) -> Events:
        if not self._needs_stamps or messages.times is None:
            return events
        milliseconds = np.array(messages.times, np.int64)
        is_plausible = (milliseconds >= _EARLIEST_STAMP_MS) & (milliseconds < NO_STAMP // 1000)
        stamps = np.where(is_plausible, milliseconds * 1000, NO_STAMP)
        if self._reader.spec.has_watermark and events.accepted.height > 1:
            rows, times = (column.to_numpy() for column in events.accepted.select("row", "time"))
            if (times - stamps[rows]).min() > _HOUR:
                self._reader.warnings.add(_STAMPS_BEHIND)
        return replace(events, stamps=stamps)

    def _as_lines(self, values: list[bytes | None], rejected: dict[int, str]) -> Lines:
        texts = [value or b"" for value in values]
        lines = Lines.join(texts)
        if len(lines) == len(texts) and b"\0" not in lines.data and BOM_UTF8 not in lines.data:
            return lines
        for row, text in enumerate(texts):
            try:
                # Like a newline, a tab is white space between JSON tokens and invalid in a string.
                texts[row] = (
                    unframed(text, self._registry).removeprefix(BOM_UTF8).replace(b"\n", b"\t")
                )
            except Undecodable as error:
                texts[row], rejected[row] = b"", str(error)
        return Lines.join(texts)

    def _with_metadata(self, frame: pl.DataFrame, messages: RawMessages) -> pl.DataFrame:
        metadata = {KEY: self._keys, TIME: _times, TOPIC: _topics}
        columns = [
            metadata[field](messages).gather(frame["row"]).alias(name)
            for field, name in self._reader.fields.columns.items()
            if field in metadata
        ]
        return frame.with_columns(columns) if columns else frame

    def _keys(self, messages: RawMessages) -> pl.Series:
        assert messages.keys is not None
        texts = {key: key_text(key, self._registry) for key in set(messages.keys)}
        return pl.Series([texts[key] for key in messages.keys], dtype=pl.String)


def unframed(value: bytes, registry: Registry | None) -> bytes:
    """JSON for a value in the registry's format, or `Undecodable`. Any other stays as it is."""
    if len(value) in (4, 8) and value.startswith(bytes(len(value) - 1)):
        raise Undecodable(_BINARY_INTEGER)
    if not is_framed(value):
        return value
    if registry is None:
        raise Undecodable(_NO_REGISTRY)
    return registry.to_json(value)


def key_text(key: bytes | None, registry: Registry | None) -> str | None:
    if key is None:
        return None
    # Other keys, such as big-endian integers, may start with a zero too.
    with suppress(Undecodable, orjson.JSONDecodeError):
        if is_framed(key):
            text = unframed(key, registry)
            return str(orjson.loads(text)) if text.startswith(b'"') else bytes_text(text)
    return bytes_text(key)


def _times(messages: RawMessages) -> pl.Series:
    milliseconds = np.array(messages.times, np.int64)
    times = milliseconds.astype("datetime64[ms]")
    times[(milliseconds < 0) | (milliseconds >= NO_STAMP // 1000)] = np.datetime64("NaT")
    return pl.Series(times)


def _topics(messages: RawMessages) -> pl.Series:
    lengths = np.diff([first for _, _, first in messages.runs], append=len(messages.values))
    topics = pl.Series([topic for topic, _, _ in messages.runs], dtype=pl.String)
    return topics.gather(np.repeat(np.arange(len(lengths)), lengths))
