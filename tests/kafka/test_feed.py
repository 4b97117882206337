"""The contract that both readers keep."""

import time
from collections import Counter

import pytest
from kafka import TopicPartition

from bbstream.connectors.kafka import Cluster
from bbstream.connectors.kafka.source import Feed
from bbstream.errors import BbstreamError
from tests.broker_fixtures import eventually


@pytest.fixture
def open_feed(brokers, client, keep):
    def open_feed(*topics, position=None, since=None, until_end=True, address=brokers):
        cluster = keep(Cluster(address, client=client))
        return keep(Feed(cluster, topics, position=position, since=since, until_end=until_end))

    return open_feed


def take(feed, limit=1000):
    raw = feed.peek(0.05, limit, keys=True, times=True)
    feed.advance()
    return raw


def drain(feed, until=None):
    values = []

    def is_done():
        while raw := take(feed):
            values.extend(raw.values)
        return until(values) if until else feed.is_exhausted

    eventually(is_done)
    return values


def offsets(feed, topic):
    return feed.position()["topics"][topic]["offsets"]


def test_reads_every_partition_of_every_topic_with_each_message_s_place(kafka, open_feed):
    first, second = kafka.topic(2), kafka.topic()
    places = [(first, 0), (first, 1), (second, 0)]
    for topic, index in places:
        kafka.produce(topic, [f"{topic}/{index}/{at}" for at in range(3)], partition=index)
    feed, origins = open_feed(first, second), []
    while not feed.is_exhausted:
        if raw := take(feed, limit=4):
            assert len(raw.values) <= 4
            origins += raw.origins(range(len(raw.values)))
    assert len(origins) == 9
    assert all(origin.position.encode() == origin.raw for origin in origins)


def test_gives_keys_times_and_tombstones(kafka, open_feed):
    topic = kafka.topic(configs={"retention.ms": "-1"})
    kafka.produce(topic, [None], key=b"k", timestamp_ms=1234)
    feed = open_feed(topic)
    raw = eventually(lambda: take(feed))
    assert (raw.values, raw.keys, raw.times) == ([None], [b"k"], [1234])


def test_reads_all_four_codecs(kafka, open_feed):
    topic, codecs = kafka.topic(), ["gzip", "snappy", "lz4", "zstd"]
    for codec in codecs:
        with kafka.producer(compression_type=codec) as producer:
            kafka.produce(topic, [codec * 100] * 5, producer=producer)
    assert drain(open_feed(topic)) == [codec.encode() * 100 for codec in codecs for _ in range(5)]


def test_reads_only_what_is_committed_and_moves_past_markers(kafka, open_feed):
    topic = kafka.topic()
    with kafka.producer(transactional_id=topic) as producer:
        producer.init_transactions()
        for value, end in [("kept", "commit"), ("dropped", "abort"), ("open", None)]:
            producer.begin_transaction()
            kafka.produce(topic, [value], producer=producer)
            if end:
                getattr(producer, f"{end}_transaction")()
        feed = open_feed(topic)
        assert drain(feed) == [b"kept"]
        assert offsets(feed, topic) == [4]

        live = open_feed(topic, position=feed.position(), until_end=False)
        assert take(live) is None
        assert live.progress().caught_up == {f"{topic}/0": False}
        producer.commit_transaction()
    assert drain(live, until=lambda _: offsets(live, topic) == [6]) == [b"open"]
    assert live.progress().caught_up == {f"{topic}/0": True}


def test_stops_at_the_ends_it_saw_and_resumes_from_there(kafka, open_feed):
    topic = kafka.topic()
    kafka.produce(topic, "ab")
    feed = open_feed(topic)
    kafka.produce(topic, "cd")
    assert drain(feed) == [b"a", b"b"]
    assert drain(open_feed(topic, position=feed.position(), since=0)) == [b"c", b"d"]


def test_messages_are_held_until_they_are_accepted(kafka, open_feed):
    topic = kafka.topic()
    kafka.produce(topic, "a")
    feed = open_feed(topic)
    held = eventually(lambda: feed.peek(0.05, 10, keys=False, times=False))
    assert feed.peek(0.05, 10, keys=False, times=False) == held
    assert offsets(feed, topic) == [0]
    assert not feed.is_exhausted


def test_starts_from_a_time(kafka, open_feed):
    topic, now = kafka.topic(2), int(time.time() * 1000)
    kafka.produce(topic, ["old"], partition=0, timestamp_ms=now - 9000)
    kafka.produce(topic, ["new"], partition=0, timestamp_ms=now - 1000)
    kafka.produce(topic, ["old"], partition=1, timestamp_ms=now - 9000)
    since = (now - 1000) * 1000
    assert drain(open_feed(topic, since=since)) == [b"new"]
    assert drain(open_feed(topic, position={"kind": "kafka", "since": since}, since=0)) == [b"new"]
    with pytest.raises(BbstreamError, match="in the future"):
        open_feed(topic, since=since + 3600 * 10**6)


def test_progress_is_right_before_the_first_read(kafka, open_feed):
    topic = kafka.topic(2)
    kafka.produce(topic, "abc", partition=1)
    progress = open_feed(topic, until_end=False).progress()
    assert progress.caught_up == {f"{topic}/0": True, f"{topic}/1": False}
    assert progress.lag == 3


def test_catches_up_on_all_partitions_side_by_side(kafka, open_feed):
    topic = kafka.topic(2)
    for index in range(2):
        kafka.produce(topic, [str(index) * 10_000] * 600, partition=index)
    first_half = Counter(drain(open_feed(topic))[:600])
    assert len(first_half) == 2
    assert min(first_half.values()) > 100


def test_picks_up_added_partitions_while_running_and_at_restart(kafka, open_feed, keep):
    topic = kafka.topic()
    kafka.produce(topic, "a")
    feed = open_feed(topic, until_end=False)
    drain(feed, until=len)
    before = feed.position()
    kafka.admin.create_partitions({topic: 2})
    eventually(lambda: len(kafka.admin.describe_topics([topic])[0]["partitions"]) == 2)
    kafka.produce(topic, "b", partition=1, producer=keep(kafka.producer()))
    assert drain(feed, until=len) == [b"b"]
    assert offsets(feed, topic) == [1, 1]
    assert drain(open_feed(topic, position=before)) == [b"b"]


def test_events_lost_to_retention_stop_a_restart(kafka, open_feed):
    topic = kafka.topic()
    position = open_feed(topic).position()
    kafka.produce(topic, "abc")
    kafka.admin.delete_records({TopicPartition(topic, 0): 2})
    with pytest.raises(BbstreamError, match=r"retention.*state reset"):
        open_feed(topic, position=position)
    assert drain(open_feed(topic)) == [b"c"]


def test_events_lost_to_retention_stop_a_running_feed(own_kafka, relay, open_feed):
    topic = own_kafka.topic()
    feed = open_feed(topic, until_end=False, address=relay.address)
    relay.go_down()
    own_kafka.produce(topic, "abc")
    own_kafka.admin.delete_records({TopicPartition(topic, 0): 2})
    relay.come_up()
    with pytest.raises(BbstreamError, match=r"offset 0.*retention.*state reset"):
        drain(feed, until=len)


def test_a_recreated_topic_stops_a_running_feed_and_a_restart(kafka, open_feed):
    topic = kafka.topic()
    feed = open_feed(topic, until_end=False)
    kafka.admin.delete_topics([topic])
    kafka.topic(name=topic)
    with pytest.raises(BbstreamError, match=r"recreated|does not exist"):
        drain(feed, until=len)
    with pytest.raises(BbstreamError, match=r"recreated.*state reset"):
        open_feed(topic, position=feed.position())


def test_nothing_is_caught_up_during_an_outage(own_kafka, relay, open_feed):
    topic = own_kafka.topic()
    feed = open_feed(topic, until_end=False, address=relay.address)
    relay.go_down()
    drain(feed, until=lambda _: not feed.progress().reachable)
    assert feed.progress().caught_up == {f"{topic}/0": False}
    own_kafka.produce(topic, "a")
    relay.come_up()
    assert drain(feed, until=lambda got: got and feed.progress().caught_up[f"{topic}/0"]) == [b"a"]


def test_a_typo_creates_no_topic(kafka, open_feed):
    topic = kafka.topic()
    with pytest.raises(BbstreamError, match=f"does not exist.*Did you mean {topic}"):
        open_feed(topic + "x")
    assert topic + "x" not in kafka.admin.list_topics()


def test_a_position_from_another_input_is_refused(kafka, open_feed):
    with pytest.raises(BbstreamError, match="another input"):
        open_feed(kafka.topic(), position={"kind": "files"})
