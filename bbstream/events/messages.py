"""Reads Kafka messages: bare values, JSON, formats of `parse as`, and the Schema Registry's."""

from bisect import bisect_right
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache, partial, reduce
from itertools import repeat
from operator import add
from typing import Any
from zlib import crc32

import numpy as np
import orjson
import polars as pl

from bbstream.events.binary.registry import Registry, is_framed, names_schema, protobuf_payload
from bbstream.events.fields import HEADER_PREFIX, KEY, TIME, TOPIC, is_header
from bbstream.events.json.documents import Undecodable
from bbstream.events.logs.cri import SAVED_BYTES, PartialLines
from bbstream.events.model import NO_STAMP, Events, Origin, key_columns
from bbstream.events.reader import EventReader
from bbstream.events.values import bytes_text
from bbstream.spec.conditions import Field

Headers = Sequence[tuple[str, bytes | None]]

VALUE_SCHEMA = "__value_schema_id"  # the header that may name a value's schema
# A key this long fits Kafka's 1 MB limit even if escaped and put in both a message's key and value.
_MAX_KEY_BYTES = 32 * 1024
_EARLIEST_STAMP_MS = 10**12  # 2001. A smaller Kafka timestamp is in seconds, or was never set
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
    headers: Sequence[Headers | None] | None = None

    def topics(self) -> pl.Series:
        lengths = np.diff([first for _, _, first in self.runs], append=len(self.values))
        topics = pl.Series([topic for topic, _, _ in self.runs], dtype=pl.String)
        return topics.gather(np.repeat(np.arange(len(lengths)), lengths))

    def header(self, name: str) -> list[bytes | None]:
        """Each message's header of that name. Of two, the last counts, as in Kafka's clients."""
        if self.headers is None:
            return [None] * len(self.values)
        return [dict(each).get(name) if each else None for each in self.headers]

    def origins(self, rows: Sequence[int]) -> list[Origin]:
        return [self._origin(row) for row in rows]

    def _origin(self, row: int) -> Origin:
        topic, partition, _ = self.runs[bisect_right(self.runs, row, key=lambda run: run[2]) - 1]
        return Origin(topic, f"{topic}/{partition}/", self.offsets[row], self.values[row] or b"")


class MessageDecoder:
    """Reads messages as events, with Kafka's metadata as fields.

    `saved` is the stored position, which includes what an earlier decoder's `saved()` returned.
    """

    def __init__(
        self,
        reader: EventReader,
        registry: Registry | None = None,
        *,
        needs_stamps: bool = False,
        saved: Mapping[str, Any] | None = None,
    ) -> None:
        self._reader = reader
        self._registry = registry
        self._format = reader.spec.line_format
        self._partials = PartialLines((saved or {}).get("partial"), SAVED_BYTES)
        self._metadata = [
            field
            for field in reader.fields.columns
            if field in (KEY, TIME, TOPIC) or is_header(field)
        ]
        self.needs_keys = KEY in self._metadata or self._format == "cri"
        self.needs_headers = bool(registry) or reader.fields.needs_headers
        self._needs_stamps = needs_stamps or reader.spec.has_watermark
        self.needs_times = self._needs_stamps or TIME in self._metadata
        reader.fields.saw([KEY, TIME, TOPIC])

    def saved(self) -> dict[str, Any]:
        """The pieces of unfinished container lines, to be stored with the position."""
        return {"partial": self._partials.saved()} if self._partials else {}

    def decode(self, messages: RawMessages) -> Events:
        """Raises `RegistryUnavailable` before anything changes, so the batch can be tried again."""
        values, rejected = self._values(messages)
        metadata = {field: self._column(field, messages) for field in self._metadata}
        if self._format == "cri":
            values = self._joined(values, messages)
        records = self._reader.decoder.of_values([value or b"" for value in values])
        frame, rejected = records.frame, records.rejected | rejected
        if self._format == "protobuf":  # empty Protobuf is a valid event, so drop only tombstones
            frame = frame.filter(pl.Series([value is not None for value in values]))
        if frame.height + len(rejected) < len(values):
            blank = np.setdiff1d(np.arange(len(values)), [*frame["row"], *rejected])
            empty = [row for row in blank.tolist() if values[row] is not None]
            rejected |= dict.fromkeys(empty, "the message is empty")
        if metadata:
            names = self._reader.fields.columns
            frame = frame.with_columns(
                c.gather(frame["row"]).alias(names[f]) for f, c in metadata.items()
            )
        is_ascii = records.is_ascii and not (self.needs_keys or self.needs_headers)
        events = self._reader.read(
            replace(records, frame=frame, rejected=rejected, is_ascii=is_ascii), messages.origins
        )
        firsts = [row for _, _, row in messages.runs]
        if events.sources is not None:
            firsts = np.searchsorted(events.sources, firsts).tolist()
        names_and_rows = zip(messages.runs, firsts, strict=True)
        partitions = tuple((f"{topic}/{number}", row) for (topic, number, _), row in names_and_rows)
        events = replace(events, tombstones=messages.values.count(None), partitions=partitions)
        return self._stamped(self._without_long_keys(events), messages)

    def _without_long_keys(self, events: Events) -> Events:
        """Rejects events whose key is too long for Kafka to take in a report or in saved state.

        Such a key would otherwise stop the run at every start.
        """
        if not (columns := key_columns(self._reader.spec)):
            return events
        if sum(events.accepted[name].estimated_size() for name in columns) <= _MAX_KEY_BYTES:
            return events  # all the keys together are within the limit for one
        sizes = [events.accepted[name].str.len_bytes().fill_null(0) for name in columns]
        reason = pl.lit(f"its key fields are longer than {_MAX_KEY_BYTES // 1024} KiB, the limit")
        return events.rejecting(reduce(add, sizes) > _MAX_KEY_BYTES, reason, keeps_keys=False)

    def _stamped(self, events: Events, messages: RawMessages) -> Events:
        if not self._needs_stamps or messages.times is None:
            return events
        milliseconds = np.array(messages.times, np.int64)
        is_plausible = (milliseconds >= _EARLIEST_STAMP_MS) & (milliseconds < NO_STAMP // 1000)
        stamps = np.where(is_plausible, milliseconds * 1000, NO_STAMP)
        stamps = stamps if events.sources is None else stamps[events.sources]
        if self._reader.spec.has_watermark and events.accepted.height > 1:
            rows, times = (events.accepted[name].to_numpy() for name in ("row", "time"))
            if (times - stamps[rows]).min() > _HOUR:
                self._reader.warnings.add(_STAMPS_BEHIND)
        return replace(events, stamps=stamps)

    def _values(self, messages: RawMessages) -> tuple[list[bytes | None], dict[int, str]]:
        """Returns the values without the registry's framing, and the reason for each that fails."""
        ids, rejected = messages.header(VALUE_SCHEMA), dict[int, str]()
        if not any(ids) and b"\0" not in b"".join([v[:1] for v in messages.values if v]):
            return messages.values, rejected
        values = list(messages.values)
        for row, (value, header, topic) in enumerate(
            zip(values, ids, messages.topics(), strict=True)
        ):
            try:
                if value is not None and self._format == "protobuf":
                    values[row] = protobuf_payload(value)
                elif value is not None:
                    text = unframed(value, header, f"{topic}-value", self._registry)
                    is_line = self._format and text is not value and text.startswith(b'"')
                    values[row] = orjson.loads(text).encode() if is_line else text
            except orjson.JSONDecodeError:
                values[row], rejected[row] = None, "invalid JSON"
            except Undecodable as error:
                values[row], rejected[row] = None, str(error)
        return values, rejected

    def _joined(self, values: list[bytes | None], messages: RawMessages) -> list[bytes | None]:
        """Joins partial CRI lines. The partition and the message key identify each container."""
        origins, keys = messages.origins(range(len(values))), messages.keys or repeat(None)
        writers = (f"{o.unit}{crc32(key or b'')}" for o, key in zip(origins, keys, strict=False))
        lines = self._partials.join((value or b"" for value in values), writers)
        return [value and line for value, line in zip(values, lines, strict=True)]

    def _column(self, field: Field, messages: RawMessages) -> pl.Series:
        if field == KEY:
            return pl.Series(key_texts(messages, self._registry), dtype=pl.String)
        if field in (TIME, TOPIC):
            return _times(messages) if field == TIME else messages.topics()
        found = messages.header(field.name.removeprefix(HEADER_PREFIX))
        return pl.Series([None if v is None else bytes_text(v) for v in found], dtype=pl.String)


def unframed(value: bytes, header: bytes | None, subject: str, registry: Registry | None) -> bytes:
    """Converts a value in the registry's format to JSON, and returns any other as it is.

    Raises `Undecodable` for a value that can never be read.
    """
    if header and names_schema(header) and registry:
        return registry.to_json(header + value, subject)
    if len(value) in (4, 8) and value.startswith(bytes(len(value) - 1)):
        raise Undecodable(_BINARY_INTEGER)
    if not is_framed(value):
        return value
    if registry is None:
        raise Undecodable(_NO_REGISTRY)
    return registry.to_json(value, subject)


def key_texts(messages: RawMessages, registry: Registry | None) -> list[str | None]:
    assert messages.keys is not None
    if registry is None:
        texts = {key: None if key is None else bytes_text(key) for key in set(messages.keys)}
        return list(map(texts.__getitem__, messages.keys))
    text = cache(partial(_key_text, registry))
    return list(map(text, messages.keys, messages.header("__key_schema_id"), messages.topics()))


def _key_text(
    registry: Registry, key: bytes | None, header: bytes | None, topic: str
) -> str | None:
    if key is None:
        return None
    # A plain key, such as a big-endian integer, may look framed, so on failure use its bytes.
    with suppress(Undecodable, orjson.JSONDecodeError):
        if header or is_framed(key):
            text = unframed(key, header, f"{topic}-key", registry)
            return str(orjson.loads(text)) if text.startswith(b'"') else bytes_text(text)
    return bytes_text(key)


def _times(messages: RawMessages) -> pl.Series:
    milliseconds = np.array(messages.times, np.int64)
    times = milliseconds.astype("datetime64[ms]")
    times[(milliseconds < 0) | (milliseconds >= NO_STAMP // 1000)] = np.datetime64("NaT")
    return pl.Series(times)
