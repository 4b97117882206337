"""Our unpacking of fetched bytes gives what kafka-python's own does."""

import struct
from types import SimpleNamespace

import pytest
from crc32c import crc32c
from hypothesis import given
from hypothesis import strategies as st
from kafka import TopicPartition
from kafka.consumer.fetcher import Fetcher
from kafka.errors import CorruptRecordError
from kafka.protocol.consumer import IsolationLevel
from kafka.record import MemoryRecords
from kafka.record.default_records import DefaultRecordBatchBuilder
from kafka.record.legacy_records import LegacyRecordBatchBuilder

from bbstream.connectors.kafka.batches import CommittedRecords

APPEND_TIME, MARKER = 0x08, 0x20
ABORT, COMMIT = b"\0\0\0\0", b"\0\0\0\1"
contents = st.none() | st.binary(max_size=4) | st.just(b"x" * 300)
headers = st.lists(st.tuples(st.text("aé", max_size=2), contents), max_size=2)
messages = st.lists(
    st.tuples(st.integers(0, 2**41), contents, contents, headers), min_size=1, max_size=3
)


def batch(offset, records, codec=0, producer=None, flags=0):
    """Offsets go up in twos, as after compaction."""
    builder = DefaultRecordBatchBuilder(2, codec, bool(producer), producer or -1, 0, 0, 2**20)
    for place, record in enumerate(records):
        builder.append(2 * place, *record)
    data = builder.build()
    data[22] |= flags
    struct.pack_into(">q", data, 0, offset)
    struct.pack_into(">I", data, 17, crc32c(data[21:]))
    return bytes(data)


def old_batch(offset, version, record):
    builder = LegacyRecordBatchBuilder(version, 0, 2**20)
    builder.append(offset, *record[:3])
    return bytes(builder.build())


@st.composite
def logs(draw):
    """Some batches, and the transactions among them that were aborted."""
    data, aborted, began = b"", [], {}
    for offset in range(0, 10 * draw(st.integers(1, 8)), 10):
        producer = draw(st.sampled_from([None, "old", 1, 2]))
        if producer == "old":
            data += old_batch(offset, draw(st.integers(0, 1)), draw(messages)[0])
        elif producer in began and draw(st.booleans()):
            first, end = began.pop(producer), draw(st.sampled_from([ABORT, COMMIT]))
            aborted += [SimpleNamespace(producer_id=producer, first_offset=first)] * (end == ABORT)
            data += batch(offset, [(0, end, b"", [])], producer=producer, flags=MARKER)
        else:
            if producer:
                began.setdefault(producer, offset)
            flags = draw(st.sampled_from([0, APPEND_TIME]))
            data += batch(offset, draw(messages), draw(st.integers(0, 4)), producer, flags)
    return data, aborted


def opened(kind, data, aborted=(), start=0):
    options = {"isolation_level": IsolationLevel.READ_COMMITTED, "aborted_transactions": aborted}
    return kind(start, TopicPartition("t", 0), MemoryRecords(data), **options)


@given(logs(), st.integers(0, 4), st.integers(0, 70), st.integers(1, 4))
def test_records_and_positions_are_the_librarys(log, start, cut, at_once):
    data, aborted = log[0][: len(log[0]) - cut], log[1]
    ours, theirs = (
        opened(kind, data, aborted, start) for kind in (CommittedRecords, Fetcher.PartitionRecords)
    )
    while theirs:
        expected = [
            (r.value, r.key, r.offset, -1 if r.timestamp is None else r.timestamp, r.headers)
            for r in theirs.take(at_once)
        ]
        assert ours.take(at_once) == expected
        assert ours.next_fetch_offset == theirs.next_fetch_offset
    assert not ours


def test_damage_is_an_error_after_the_records_before_it():
    good, bad = (batch(offset, [(0, None, b"value", [])]) for offset in (0, 1))
    records = opened(CommittedRecords, good + bad.replace(b"value", b"valve"))
    assert [value for value, *_ in records.take(9)] == [b"value"]
    with pytest.raises(CorruptRecordError, match="offset 1 fails its checksum"):
        records.take(9)


def test_a_marker_that_compaction_has_emptied_is_passed():
    records = opened(CommittedRecords, batch(7, [], producer=1, flags=MARKER), start=7)
    assert (records.take(9), records.next_fetch_offset) == ([], 8)
