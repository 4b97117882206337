"""The contract that both readers keep."""

import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from unittest.mock import Mock

import pytest
from kafka import TopicPartition
from kafka.errors import RetriableError

from bbstream.connectors.kafka import Cluster, TopicSource
from bbstream.errors import BbstreamError
from bbstream.events.binary.registry import RegistryUnavailable
from tests.broker_fixtures import eventually
from tests.connectors.kafka.support import Undecoded

also_shared = pytest.mark.parametrize("is_shared", [False, True])


@pytest.fixture
def is_shared():
    """Whether the source shares its process, and so fetches only when it is ready to read."""
    return False


@pytest.fixture
def open_source(brokers, client, keep, is_shared):
    def open_source(*topics, until_end=True, address=brokers, decoder=Undecoded, **start):
        cluster = keep(Cluster(address, client=client))
        cluster = cluster.shared(lambda: False) if is_shared else cluster
        return keep(TopicSource(cluster, topics, decoder, until_end=until_end, **start))

    return open_source


def take(source, limit=1000):
    return source.poll(0.05, limit)


def drain(source, until=None):
    values = []

    def is_done():
        while raw := take(source):
            values.extend(raw.values)
        return until(values) if until else source.is_exhausted

    eventually(is_done)
    return values


def offsets(source, topic):
    return source.position()["topics"][topic]["offsets"]


@also_shared
def test_reads_every_partition_of_every_topic_with_each_message_s_place(kafka, open_source):
    first, second = kafka.topic(2), kafka.topic()
    places = [(first, 0), (first, 1), (second, 0)]
    for topic, index in places:
        kafka.produce(topic, [f"{topic}/{index}/{at}" for at in range(3)], partition=index)
    source, origins = open_source(first, second), []
    while not source.is_exhausted:
        if raw := take(source, limit=4):
            assert len(raw.values) <= 4
            origins += raw.origins(range(len(raw.values)))
    assert len(origins) == 9
    assert all(origin.position.encode() == origin.raw for origin in origins)


def test_gives_keys_times_and_tombstones(kafka, open_source):
    topic = kafka.topic(configs={"retention.ms": "-1"})
    kafka.produce(topic, [None], key=b"k", timestamp_ms=1234)
    source = open_source(topic)
    raw = eventually(lambda: take(source))
    assert (raw.values, raw.keys, raw.times) == ([None], [b"k"], [1234])


def test_reads_all_four_codecs(kafka, open_source):
    topic, codecs = kafka.topic(), ["gzip", "snappy", "lz4", "zstd"]
    for codec in codecs:
        with kafka.producer(compression_type=codec) as producer:
            kafka.produce(topic, [codec * 100] * 5, producer=producer)
    assert drain(open_source(topic)) == [codec.encode() * 100 for codec in codecs for _ in range(5)]


@also_shared
def test_reads_only_what_is_committed_and_moves_past_markers(kafka, open_source):
    topic = kafka.topic()
    with kafka.producer(transactional_id=topic) as producer:
        producer.init_transactions()
        for value, end in [("kept", "commit"), ("dropped", "abort"), ("open", None)]:
            producer.begin_transaction()
            kafka.produce(topic, [value], producer=producer)
            if end:
                getattr(producer, f"{end}_transaction")()
        source = open_source(topic)
        assert drain(source) == [b"kept"]
        assert offsets(source, topic) == [4]

        live = open_source(topic, position=source.position(), until_end=False)
        assert take(live) is None
        assert live.progress().caught_up == {f"{topic}/0": False}
        assert live.progress().unread == {f"{topic}/0": range(4, 5)}
        producer.commit_transaction()
    assert drain(live, until=lambda _: offsets(live, topic) == [6]) == [b"open"]
    assert live.progress().unread == {}
    assert live.progress().caught_up == {f"{topic}/0": True}


def test_stops_at_the_ends_it_saw_and_resumes_from_there(kafka, open_source):
    topic = kafka.topic()
    kafka.produce(topic, "ab")
    source = open_source(topic)
    kafka.produce(topic, "cd")
    assert drain(source) == [b"a", b"b"]
    assert drain(open_source(topic, position=source.position(), since=0)) == [b"c", b"d"]


def test_messages_are_held_while_the_registry_is_down(kafka, open_source):
    topic, decoder = kafka.topic(), Undecoded()
    kafka.produce(topic, "a")
    decoder.decode = Mock(side_effect=RegistryUnavailable("it is down"))
    source = open_source(topic, decoder=decoder)
    drain(source, until=lambda _: decoder.decode.call_count > 1)
    assert offsets(source, topic) == [0]
    assert not source.is_exhausted
    assert not source.progress().reachable
    del decoder.decode
    assert drain(source) == [b"a"]


def test_starts_from_a_time(kafka, open_source):
    topic, now = kafka.topic(2), int(time.time() * 1000)
    kafka.produce(topic, ["old"], partition=0, timestamp_ms=now - 9000)
    kafka.produce(topic, ["new"], partition=0, timestamp_ms=now - 1000)
    kafka.produce(topic, ["old"], partition=1, timestamp_ms=now - 9000)
    since = (now - 1000) * 1000
    assert drain(open_source(topic, since=since)) == [b"new"]
    assert drain(open_source(topic, position={"kind": "kafka", "since": since}, since=0)) == [
        b"new"
    ]
    with pytest.raises(BbstreamError, match="in the future"):
        open_source(topic, since=since + 3600 * 10**6)


def test_progress_is_right_before_the_first_read(kafka, open_source):
    topic = kafka.topic(2)
    kafka.produce(topic, "abc", partition=1)
    progress = open_source(topic, until_end=False).progress()
    assert progress.caught_up == {f"{topic}/0": True, f"{topic}/1": False}
    assert progress.lag == 3


def test_catches_up_on_all_partitions_side_by_side(kafka, open_source):
    topic = kafka.topic(2)
    for index in range(2):
        kafka.produce(topic, [str(index) * 10_000] * 600, partition=index)
    first_half = Counter(drain(open_source(topic))[:600])
    assert len(first_half) == 2
    assert min(first_half.values()) > 100


@also_shared
def test_picks_up_added_partitions_while_running_and_at_restart(kafka, open_source, keep):
    topic = kafka.topic()
    kafka.produce(topic, "a")
    source = open_source(topic, until_end=False)
    drain(source, until=len)
    before = source.position()
    kafka.admin.create_partitions({topic: 2})
    eventually(lambda: len(kafka.admin.describe_topics([topic])[0]["partitions"]) == 2)
    kafka.produce(topic, "b", partition=1, producer=keep(kafka.producer()))
    assert drain(source, until=len) == [b"b"]
    assert offsets(source, topic) == [1, 1]
    assert drain(open_source(topic, position=before)) == [b"b"]


def test_events_lost_to_retention_stop_a_restart(kafka, open_source):
    topic = kafka.topic()
    position = open_source(topic).position()
    kafka.produce(topic, "abc")
    kafka.admin.delete_records({TopicPartition(topic, 0): 2})
    with pytest.raises(BbstreamError, match=r"retention.*state reset"):
        open_source(topic, position=position)
    assert drain(open_source(topic)) == [b"c"]


@also_shared
def test_events_lost_to_retention_stop_a_running_source(own_kafka, relay, open_source):
    topic = own_kafka.topic()
    source = open_source(topic, until_end=False, address=relay.address)
    relay.go_down()
    own_kafka.produce(topic, "abc")
    own_kafka.admin.delete_records({TopicPartition(topic, 0): 2})
    relay.come_up()
    with pytest.raises(BbstreamError, match=r"offset 0.*retention.*state reset"):
        drain(source, until=len)


def test_a_running_source_may_skip_lost_events(own_kafka, relay, open_source, caplog):
    topic = own_kafka.topic()
    source = open_source(topic, until_end=False, address=relay.address, skips_lost=True)
    relay.go_down()
    own_kafka.produce(topic, "abc")
    own_kafka.admin.delete_records({TopicPartition(topic, 0): 2})
    relay.come_up()
    assert drain(source, until=len) == [b"c"]
    assert "skipped 2 offsets" in caplog.text


def test_a_topic_that_was_there_is_not_at_once_believed_gone(kafka, cluster, monkeypatch):
    topic = kafka.topic()
    assert cluster.retry(lambda: cluster.topics([topic]), "look")
    kafka.admin.delete_topics([topic])
    eventually(lambda: topic not in kafka.admin.list_topics())
    with pytest.raises(RetriableError):
        cluster.topics([topic])
    monkeypatch.setattr("bbstream.connectors.kafka.cluster._MISSING_SECONDS", 0)
    assert cluster.topics([topic]) == {}


def test_a_recreated_topic_stops_a_running_source_and_a_restart(kafka, open_source):
    topic = kafka.topic()
    source = open_source(topic, until_end=False)
    kafka.recreate(topic)
    with pytest.raises(BbstreamError, match=r"recreated|does not exist"):
        drain(source, until=len)
    with pytest.raises(BbstreamError, match=r"recreated.*state reset"):
        open_source(topic, position=source.position())


def test_a_large_message_gets_its_turn_beside_a_backlog(kafka, brokers, tmp_path, keep):
    topic = kafka.topic(2)
    for _ in range(20):
        kafka.produce(topic, ["small" * 100], partition=0)
    kafka.produce(topic, ["large" * 1000], partition=1)
    (path := tmp_path / "properties").write_text("max.partition.fetch.bytes=1000")
    cluster = keep(Cluster(brokers, path, "kafka-python"))
    values = drain(keep(TopicSource(cluster, [topic], Undecoded, until_end=True)))
    assert len(values) == 21
    assert b"large" * 1000 in values[:5]


@also_shared
def test_nothing_is_caught_up_during_an_outage(own_kafka, relay, open_source):
    topic = own_kafka.topic()
    source = open_source(topic, until_end=False, address=relay.address)
    take(source)  # which connects its reader
    relay.go_down()
    drain(source, until=lambda _: not source.progress().reachable)
    assert source.progress().caught_up == {f"{topic}/0": False}
    own_kafka.produce(topic, "a")
    relay.come_up()
    assert drain(source, until=lambda got: got and source.progress().caught_up[f"{topic}/0"]) == [
        b"a"
    ]


def test_a_typo_creates_no_topic(kafka, open_source):
    topic = kafka.topic()
    with pytest.raises(BbstreamError, match=f"does not exist.*Did you mean {topic}"):
        open_source(topic + "x")
    assert topic + "x" not in kafka.admin.list_topics()


def test_a_position_from_another_input_is_refused(kafka, open_source):
    with pytest.raises(BbstreamError, match="another input"):
        open_source(kafka.topic(), position={"kind": "files"})


def test_many_pipelines_can_ask_on_one_connection_at_once(kafka, cluster):
    topic, shared = kafka.topic(), cluster.shared(bool)
    shared.connect()
    with ThreadPoolExecutor(40) as pool:
        assert all(topic in found for found in pool.map(shared.topics, [[topic]] * 200))


def test_sources_that_share_a_process_take_turns_and_one_that_blocks_holds_up_nobody(
    kafka, cluster, keep, monkeypatch
):
    topic, decoding, overlaps, thaw = kafka.topic(), [], [], threading.Event()
    kafka.produce(topic, ["a", "b"])

    class Slow(Undecoded):
        @staticmethod
        def decode(messages):
            decoding.append(messages)
            time.sleep(0.1)
            overlaps.append(len(decoding))
            return decoding.pop(0)

    class Blocked(Undecoded):
        @staticmethod
        def decode(messages):
            decoding.append(messages)
            thaw.wait(60)
            return messages

    def read(decoder):
        shared = cluster.shared(lambda: False)
        return drain(keep(TopicSource(shared, [topic], decoder, until_end=True)))

    with ThreadPoolExecutor(6) as pool:
        with monkeypatch.context() as patch:
            patch.setattr("bbstream.connectors.turns._LONGEST_TURN_SECONDS", 60)
            assert list(pool.map(read, [Slow] * 6)) == [[b"a", b"b"]] * 6
        assert max(overlaps) == 1
        blocked = pool.submit(read, Blocked)
        eventually(lambda: decoding)
        assert [read(Undecoded) for _ in range(2)] == [[b"a", b"b"]] * 2
        assert not blocked.done()
        thaw.set()
