"""Unpacks fetched record batches, in a fifth of the time that kafka-python would take.

A producer with little traffic sends each record in a batch of its own, and kafka-python makes a
dozen objects and calls for each batch. This reads the same bytes into plain tuples. The layout is
in Kafka's documentation, under "Message format".
"""

import struct
from collections.abc import Iterable
from typing import Any, Final

from crc32c import crc32c
from kafka import codec
from kafka.errors import CorruptRecordError, UnsupportedCodecError
from kafka.record import MemoryRecords
from kafka.record.util import decode_varint

from bbstream.events.messages import Headers

# The value, key, offset, time in milliseconds, and headers.
Record = tuple[bytes | None, bytes | None, int, int, Headers]
_OFFSET: Final = 2

_START = struct.Struct(">qiib")  # the first offset, the length of the rest, leader epoch, version
# Then the CRC, attributes, last offset's delta, first and newest times, producer, and count.
_HEADER = struct.Struct(">17xIhiqqq6xi")
_BEFORE_LENGTH_ENDS, _BEFORE_CRC_ENDS = 12, 21
_VERSION = 2
_CODEC, _HAS_APPEND_TIME, _IS_TRANSACTIONAL, _IS_MARKER = 0x07, 0x08, 0x10, 0x20
_DECODERS = dict(
    enumerate((codec.gzip_decode, codec.snappy_decode, codec.lz4_decode, codec.zstd_decode), 1)
)
_NULL = 1  # the length -1, as a varint
_ABORT = b"\0\0"  # the type in a marker's key, after its version
# The number that each varint of one byte stands for. Most are that short, and a call is slow.
_SHORT = [decode_varint(bytes([byte]))[0] for byte in range(128)]


class CommittedRecords:
    """One partition's part of a fetch from `start` on, without markers and aborted transactions.

    It is true while any of it is left to take.
    """

    def __init__(self, data: bytes, start: int, aborted: Iterable[Any]) -> None:
        self.epoch = -1  # of the leader that wrote the last batch that has been unpacked
        self._data, self._at = bytes(data), 0
        self._unpacked_to = start
        self._records: list[Record] = []
        # Each aborted transaction's first offset and producer. The next to begin is last.
        self._to_abort = sorted(((t.first_offset, t.producer_id) for t in aborted), reverse=True)
        self._aborting: set[int] = set()

    def __bool__(self) -> bool:
        return bool(self._records) or self._at + _START.size <= len(self._data)

    @property
    def next_offset(self) -> int:
        return self._records[0][_OFFSET] if self._records else self._unpacked_to

    def take(self, most: int) -> list[Record]:
        """Damage raises `CorruptRecordError`, once the records before it have been taken."""
        try:
            self._unpack_until(most)
        except (ValueError, IndexError, struct.error) as error:
            if not self._records:
                raise CorruptRecordError(error) from None
        taken, self._records = self._records[:most], self._records[most:]
        return taken

    def _unpack_until(self, most: int) -> None:
        data = self._data
        while len(self._records) < most and (at := self._at) + _START.size <= len(data):
            first, length, epoch, version = _START.unpack_from(data, at)
            if (end := at + _BEFORE_LENGTH_ENDS + length) > len(data):
                self._at = len(data)  # the broker cut the last batch short, and it is fetched again
                return
            if version == _VERSION:
                records, after = self._unpack(data[at:end], first)
                self.epoch = epoch
            else:
                records, after = _unpack_old(data[at:end]), first + 1
            if records and records[0][_OFFSET] < self._unpacked_to:
                records = [each for each in records if each[_OFFSET] >= self._unpacked_to]
            self._records += records
            self._at, self._unpacked_to = end, max(after, self._unpacked_to)

    def _unpack(self, batch: bytes, first: int) -> tuple[list[Record], int]:
        """Return a batch's records, and the offset after it, which compaction leaves as it was."""
        crc, flags, last, time, newest, producer, count = _HEADER.unpack_from(batch)
        if crc32c(batch[_BEFORE_CRC_ENDS:]) != crc:
            raise ValueError(f"the batch at offset {first} fails its checksum")
        after = first + last + 1
        if flags & _IS_TRANSACTIONAL:
            while self._to_abort and self._to_abort[-1][0] < after:
                self._aborting.add(self._to_abort.pop()[1])
            if producer in self._aborting and not flags & _IS_MARKER:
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
                self._aborting.discard(producer)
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


def _unpack_old(data: bytes) -> list[Record]:
    """A long-lived topic may still hold the format of Kafka 0.10, which is left to the library."""
    batch = MemoryRecords(data).next_batch()
    if not (batch and batch.validate_crc()):
        raise ValueError("an old batch fails its checksum")
    return [
        (r.value, r.key, r.offset, -1 if r.timestamp is None else r.timestamp, []) for r in batch
    ]
