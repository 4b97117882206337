"""Unpacks fetched record batches for kafka-python, in a quarter of the time that it would take.

A producer with little traffic sends each record in a batch of its own, and kafka-python makes a
dozen objects and calls for each batch. This reads the same bytes into plain tuples. The layout is
in Kafka's documentation, under "Message format".
"""

import struct
from collections.abc import Iterator
from typing import Any, Final

from crc32c import crc32c
from kafka import codec
from kafka.consumer.fetcher import Fetcher
from kafka.errors import CorruptRecordError, UnsupportedCodecError
from kafka.record import MemoryRecords
from kafka.record.util import decode_varint

from bbstream.events.messages import Headers

# The value, key, offset, time in milliseconds, and headers.
Record = tuple[bytes | None, bytes | None, int, int, Headers]
_OFFSET: Final = 2

_START = struct.Struct(">qi4xb")  # the first offset, the length of the rest, and the version
# The first offset, leader epoch, CRC, attributes, last offset's delta, first and newest times,
# producer, and number of records.
_HEADER = struct.Struct(">q4xixIhiqqq6xi")
_BEFORE_LENGTH_ENDS, _BEFORE_CRC_ENDS = 12, 21
_VERSION = 2
_CODEC, _HAS_APPEND_TIME, _IS_TRANSACTIONAL, _IS_MARKER = 0x07, 0x08, 0x10, 0x20
_DECODERS = dict(
    enumerate((codec.gzip_decode, codec.snappy_decode, codec.lz4_decode, codec.zstd_decode), 1)
)
# The value of each one-byte varint. Most varints are that short, and `decode_varint` is slow.
_SHORT = [decode_varint(bytes([byte]))[0] for byte in range(128)]
_NULL = 1  # the length -1, as a varint
_ABORT = b"\0\0"  # how a transaction marker's key says "abort", after two bytes of version


class CommittedRecords(Fetcher.PartitionRecords):  # type: ignore[misc]
    """One partition's part of a fetch, without its markers and aborted transactions."""

    def _maybe_skip_record(self, record: Record) -> bool:
        return bool(record[_OFFSET] < self.fetch_offset)

    def _unpack_records(self, _partition: Any, fetched: Any, *_: Any) -> Iterator[Record]:
        data, at = bytes(fetched._buffer), 0  # noqa: SLF001 (pinned)
        while at + _START.size <= len(data):
            _, length, version = _START.unpack_from(data, at)
            end = at + _BEFORE_LENGTH_ENDS + length
            if end > len(data):
                break  # the broker cut the last batch short, and it is fetched again
            try:
                unpack = self._unpack if version == _VERSION else _unpack_old
                records, after = unpack(data[at:end])
            except (ValueError, IndexError, struct.error) as error:
                raise CorruptRecordError(f"{self.topic_partition}: {error}") from None
            for record in records:
                self.next_fetch_offset = record[_OFFSET] + 1
                yield record
            self.next_fetch_offset, at = after, end
        self.bytes_read = at
        self.drain()

    def _unpack(self, batch: bytes) -> tuple[list[Record], int]:
        """Return a batch's records, and the offset after it, counting records compacted away."""
        first, epoch, crc, flags, last, time, newest, producer, count = _HEADER.unpack_from(batch)
        if crc32c(batch[_BEFORE_CRC_ENDS:]) != crc:
            raise ValueError(f"the batch at offset {first} fails its checksum")
        self.leader_epoch, after = epoch, first + last + 1
        if flags & _IS_TRANSACTIONAL:
            self._consume_aborted_transactions_up_to(first + last)
            if producer in self.aborted_producer_ids and not flags & _IS_MARKER:
                return [], after
        body = batch[_HEADER.size :]
        if flags & _CODEC and count:
            if not (decode := _DECODERS.get(flags & _CODEC)):
                raise UnsupportedCodecError(f"compression type {flags & _CODEC}")
            body = bytes(decode(body))
        records = _records(body, count, first, time)
        if flags & _IS_MARKER:
            # Compaction can leave a marker's batch with no record.
            if any(key and key[2:4] == _ABORT for _, key, *_ in records):
                self.aborted_producer_ids.discard(producer)
            return [], after
        if flags & _HAS_APPEND_TIME:
            return [(value, key, at, newest, more) for value, key, at, _, more in records], after
        return records, after


def _records(body: bytes, count: int, first_offset: int, first_time: int) -> list[Record]:
    records: list[Record] = []
    at, short, varint = 0, _SHORT, decode_varint
    for _ in range(count):
        size, at = (short[byte], at + 1) if (byte := body[at]) < 128 else varint(body, at)
        end, at = at + size, at + 1  # past a byte of attributes, which are unused
        time, at = (short[byte], at + 1) if (byte := body[at]) < 128 else varint(body, at)
        offset, at = (short[byte], at + 1) if (byte := body[at]) < 128 else varint(body, at)
        key, at = (None, at + 1) if body[at] == _NULL else _sized(body, at)
        value, at = _sized(body, at)
        headers, at = _headers(body, at) if body[at] else ([], at + 1)
        if at != end:
            raise ValueError(f"a record after offset {first_offset} has the wrong length")
        records.append((value, key, first_offset + offset, first_time + time, headers))
    return records


def _sized(body: bytes, at: int) -> tuple[bytes | None, int]:
    size, at = (_SHORT[byte], at + 1) if (byte := body[at]) < 128 else decode_varint(body, at)
    return (None, at) if size < 0 else (body[at : at + size], at + size)


def _headers(body: bytes, at: int) -> tuple[Headers, int]:
    count, at = decode_varint(body, at)
    headers = []
    for _ in range(count):
        name, at = _sized(body, at)
        value, at = _sized(body, at)
        headers.append(((name or b"").decode(errors="replace"), value))
    return headers, at


def _unpack_old(data: bytes) -> tuple[list[Record], int]:
    """A long-lived topic may still hold the format of Kafka 0.10, which is left to the library."""
    batch = MemoryRecords(data).next_batch()
    if not (batch and batch.validate_crc()):
        raise ValueError("an old batch fails its checksum")
    records: list[Record] = [
        (r.value, r.key, r.offset, -1 if r.timestamp is None else r.timestamp, []) for r in batch
    ]
    return records, _START.unpack_from(data)[0] + 1
