import copy
import json
import random
import re
import threading
from contextlib import suppress
from operator import itemgetter

import polars as pl
import pytest
from kafka import TopicPartition
from kafka.errors import ProducerFencedError, RetriableError

from bbstream.connectors.kafka import Cluster, TopicSink, TopicStore
from bbstream.connectors.kafka.producer import ProduceBatch
from bbstream.connectors.kafka.python_producer import PythonProducer
from bbstream.connectors.kafka.state_topic import ENTRIES, identity, state_topic
from bbstream.connectors.protocols import CommitLost, Messages, Stopped
from bbstream.errors import BbstreamError
from tests.broker_fixtures import eventually


def messages(*values):
    return Messages(pl.DataFrame({"n": values}), lambda: pl.Series(["key"] * len(values)))


def seen(kafka, topic):
    return [json.loads(message.value)["n"] for message in kafka.consume(topic)]


def time_out_transactions(kafka, output):
    """What the broker does to a producer that has stalled: a new epoch, with no new owner."""
    with kafka.producer(transactional_id=identity("p", output)) as producer:
        producer.init_transactions()


def owned(keep, store):
    keep(store).acquire()
    return store


@pytest.fixture
def output(kafka):
    return kafka.name()


def test_reading_state_creates_nothing(kafka, cluster, output):
    assert TopicStore(cluster, "p", output).follow() == {}
    assert state_topic("p", output) not in kafka.admin.list_topics()


def test_output_waits_for_the_commit(kafka, cluster, output, keep):
    store = owned(keep, TopicStore(cluster, "p", output))
    store.sink(output).write(messages(1, 2))
    assert seen(kafka, output) == []
    store.commit([])
    assert eventually(lambda: seen(kafka, output)) == [1, 2]


def test_names_that_look_alike_get_their_own_legal_topics():
    names = [("a b", "c"), ("a-b", "c"), ("a", "b-c"), ("a.b", "c"), ("支付" * 300, "c" * 249)]
    topics = {state_topic(*name) for name in names}
    assert len(topics) == len(names)
    assert all(re.fullmatch(r"[A-Za-z0-9-]{1,249}", topic) for topic in topics)


def test_a_replaced_copy_commits_nothing_and_never_fences_back(kafka, cluster, output, keep):
    first = owned(keep, TopicStore(cluster, "p", output))
    sink = first.sink(output)
    first.commit([("a", b"1")])
    second = owned(keep, TopicStore(cluster, "p", output))
    sink.write(messages(1))
    with pytest.raises(BbstreamError, match="fenced"):
        first.commit([("a", b"stale")])
    with pytest.raises(BbstreamError, match="fenced"):
        first.acquire()
    second.commit([("b", b"2")])
    eventually(lambda: second.follow() == {"a": b"1", "b": b"2"})
    assert seen(kafka, output) == []


def test_an_idle_copy_notices_that_it_was_replaced(cluster, output, keep):
    first = owned(keep, TopicStore(cluster, "p", output))
    owned(keep, TopicStore(cluster, "p", output))
    with pytest.raises(BbstreamError, match="fenced"):
        eventually(lambda: first.commit([]))


def test_a_timed_out_transaction_is_not_taken_for_a_takeover(kafka, cluster, output, keep):
    store = owned(keep, TopicStore(cluster, "p", output))
    sink = store.sink(output)
    time_out_transactions(kafka, output)
    sink.write(messages(1))
    with pytest.raises(CommitLost):
        store.commit([("a", b"lost")])
    assert store.acquire() == {}
    sink.write(messages(2))
    store.commit([("a", b"kept")])
    assert eventually(lambda: seen(kafka, output)) == [2]


@pytest.mark.parametrize("fault", ["hang-up", "timeout"])
def test_a_fault_at_any_step_commits_all_or_nothing(fault, client, own_kafka, relay, keep):
    output = own_kafka.name()
    store = owned(keep, TopicStore(keep(Cluster(relay.address, client=client)), "p", output))
    sink, committed = store.sink(output), []
    action = (lambda: time_out_transactions(own_kafka, output)) if fault == "timeout" else bool
    steps = [(a, r) for a in ("AddPartitionsToTxn", "Produce", "EndTxn") for r in (False, True)]
    for number, (api, reaches_broker) in enumerate(steps):
        sprung = relay.trap(api, reaches_broker=reaches_broker, action=action)
        sink.write(messages(number))
        try:
            store.commit([(str(number), b"")])
            committed.append(number)
        except CommitLost:
            store.acquire()
            committed += [number] if (api, reaches_broker) == ("EndTxn", True) else []
        assert sprung.wait(30)
        eventually(lambda want=committed: sorted(map(int, store.follow())) == want)
    assert committed == ([5] if fault == "timeout" else [0, 1, 2, 3, 4, 5])
    assert eventually(lambda: seen(own_kafka, output) == committed)


def test_a_stop_ends_a_commit_that_the_broker_does_not_answer(client, own_kafka, relay, keep):
    cluster = keep(Cluster(relay.address, client=client, stopping=lambda: True))
    store = owned(keep, TopicStore(cluster, "p", own_kafka.name()))
    relay.trap("EndTxn", reaches_broker=False, action=relay.go_down)
    with pytest.raises(Stopped):
        store.commit([("a", b"1")])


def test_a_message_too_large_is_an_error_and_commits_nothing(kafka, cluster, keep):
    output = kafka.topic(configs={"max.message.bytes": "1000"})
    store = owned(keep, TopicStore(cluster, "p", output))
    store.sink(output).write(messages("x" * 2000))
    with pytest.raises(BbstreamError, match=r"max\.message\.bytes"):
        store.commit([("a", b"1")])
    assert TopicStore(cluster, "p", output).follow() == {}
    with pytest.raises(BbstreamError, match=r"max\.message\.bytes"):
        keep(TopicSink(cluster, output)).write(messages("x" * 2000))


def test_a_state_topic_that_would_expire_is_refused(kafka, cluster, output):
    kafka.topic(2, name=state_topic("p", output))
    with pytest.raises(BbstreamError, match=r"cleanup\.policy=compact"):
        TopicStore(cluster, "p", output).acquire()


def test_deleting_the_state_topic_stops_the_owner(kafka, cluster, output, keep, monkeypatch):
    monkeypatch.setattr("bbstream.connectors.kafka.cluster._MISSING_SECONDS", 1)
    store = owned(keep, TopicStore(cluster, "p", output))
    kafka.admin.delete_topics([state_topic("p", output)])
    with pytest.raises(BbstreamError, match="deleted"):
        eventually(lambda: store.commit([]))


def test_a_commit_to_a_deleted_topic_fails_before_it_times_out_and_loses_nothing(
    kafka, cluster, output, keep, monkeypatch
):
    monkeypatch.setattr("bbstream.connectors.kafka.cluster._MISSING_SECONDS", 0.5)
    monkeypatch.setattr("bbstream.connectors.kafka.store.GRACE_SECONDS", 0.5)
    store = owned(keep, TopicStore(cluster, "p", output))
    sink = store.sink(output)
    sink.write(messages(1))
    store.commit([("a", b"1")])
    kafka.admin.delete_topics([output])
    eventually(lambda: output not in kafka.admin.list_topics())
    sink.write(messages(2))
    with pytest.raises(CommitLost) as lost:
        store.commit([("a", b"2")])
    assert "no answer" not in str(lost.value)
    assert store.acquire() == {"a": b"1"}
    store.sink(output).write(messages(2))
    store.commit([("a", b"2")])
    assert eventually(lambda: seen(kafka, output)) == [2]


def test_entries_survive_compaction(broker, own_kafka, relay, keep):
    output = own_kafka.name()
    eager = {"segment.ms": "1", "min.cleanable.dirty.ratio": "0", "delete.retention.ms": "0"}
    topic = own_kafka.topic(2, state_topic("p", output), {"cleanup.policy": "compact", **eager})
    cluster = keep(Cluster(relay.address, client="kafka-python"))
    # A producer whose only trace is an abort marker, which compaction empties but keeps.
    cluster.connect()
    stranger = PythonProducer(cluster, transactional_id=output)
    stranger.init_transactions()
    sprung = relay.trap("Produce", reaches_broker=False, action=stranger.discard)
    with pytest.raises(RetriableError, match="given up"):
        stranger.transact([ProduceBatch(topic, [(b"never", b"arrives")], ENTRIES)])
    assert sprung.wait(30)
    keep(own_kafka.producer(transactional_id=output)).init_transactions()

    store = owned(keep, TopicStore(cluster, "p", output))
    store.commit([("kept", b"1"), ("gone", b"1")])

    def is_compacted():
        store.commit([("gone", None)])
        eventually(lambda: store.follow() == {"kept": b"1"})
        left = [m.offset for m in own_kafka.consume(topic, committed=False) if m.key == b"gone"]
        return left and left[0] > 12

    eventually(is_compacted)
    assert TopicStore(keep(Cluster(broker.address)), "p", output).follow() == {"kept": b"1"}


def test_lag_tools_see_the_position(kafka, cluster, output, keep):
    topic, group = kafka.topic(2), identity("p", output)
    store = owned(keep, TopicStore(cluster, "p", output))
    store.commit([("a", b"")], {"kind": "kafka", "topics": {topic: {"offsets": [3, 4]}}})

    def committed():
        with suppress(RetriableError):  # a new cluster's coordinator takes a while to load
            return kafka.admin.list_group_offsets(group)[group]

    shown = eventually(committed)
    assert {each: mark.offset for each, mark in shown.items()} == {
        TopicPartition(topic, 0): 3,
        TopicPartition(topic, 1): 4,
    }


def test_a_plain_sink_creates_its_topic_and_outlasts_a_hang_up(client, own_kafka, relay, keep):
    topic = own_kafka.name()
    sink = keep(TopicSink(keep(Cluster(relay.address, client=client)), topic))
    sprung = relay.trap("Produce", reaches_broker=False)
    sink.write(messages(1, 2))
    assert sprung.is_set()
    assert seen(own_kafka, topic) == [1, 2]


def test_a_commit_goes_on_when_the_broker_comes_back(client, own_kafka, relay, keep):
    output = own_kafka.name()
    store = owned(keep, TopicStore(keep(Cluster(relay.address, client=client)), "p", output))
    store.sink(output).write(messages(1))
    relay.go_down()
    threading.Timer(1.5, relay.come_up).start()
    store.commit([("a", b"1")])  # a dropped request would end in CommitLost
    assert eventually(lambda: seen(own_kafka, output)) == [1]


def test_a_commit_that_arrives_late_cannot_end_a_later_transaction(own_kafka, relay, keep):
    topic, cluster = own_kafka.topic(), keep(Cluster(relay.address, client="kafka-python"))
    cluster.connect()
    producer, successor = (PythonProducer(cluster, transactional_id=topic) for _ in range(2))

    def commit(sender, value, *, loses_answer=False):
        sprung = relay.trap("EndTxn", reaches_broker=True) if loses_answer else None
        sender.transact([ProduceBatch(topic, [(b"key", b'{"n": %d}' % value)])])
        assert not sprung or sprung.is_set()

    producer.init_transactions()
    as_it_was = copy.copy(producer)
    commit(producer, 1, loses_answer=True)
    commit(producer, 2, loses_answer=True)
    with pytest.raises(ProducerFencedError):
        as_it_was._persist(lambda: as_it_was._end(commits=True))

    # Asking for a new epoch must not take the pipeline back from its next owner.
    successor.init_transactions()
    with pytest.raises(ProducerFencedError):
        commit(producer, 0)
    commit(successor, 3)
    producer.discard()
    successor.discard()
    eventually(lambda: seen(own_kafka, topic) == [1, 2, 3])


def test_both_clients_send_a_key_to_the_same_partition(kafka, keep):
    topic, keys = kafka.topic(5), [f"key {number}" for number in range(20)]
    for client in ("kafka-python", "confluent"):
        sink = keep(TopicSink(keep(Cluster(kafka.address, client=client)), topic))
        sink.write(Messages(pl.DataFrame({"n": keys}), lambda: pl.Series(keys)))
    assert len({(message.key, message.partition) for message in kafka.consume(topic)}) == 20


@pytest.mark.parametrize("codec", ["none", "gzip", "snappy", "lz4", "zstd"])
def test_many_batches_arrive_once_and_in_order_under_a_limit_that_is_not_known(
    codec, kafka, tmp_path, keep
):
    topic = kafka.topic(3, configs={"max.message.bytes": "2000"})
    (path := tmp_path / "properties").write_text(f"compression.type={codec}\nmax.request.size=9000")
    cluster = keep(Cluster(kafka.address, path))
    cluster.connect()
    pairs = [(b"%d" % (n % 7), b"%d %s" % (n, random.Random(n).randbytes(40))) for n in range(600)]
    producer = PythonProducer(cluster, transactional_id=topic, batch_bytes=8000)
    producer.init_transactions()
    for half in (pairs[:300], pairs[300:]):
        producer.transact([ProduceBatch(topic, half)])
    producer.discard()
    eventually(lambda: len(kafka.consume(topic)) >= len(pairs))
    found = [(message.key, message.value) for message in kafka.consume(topic)]
    assert sorted(found, key=itemgetter(0)) == sorted(pairs, key=itemgetter(0))


def test_a_topic_is_created_without_the_settings_that_a_cluster_refuses(cluster, output):
    cluster.ensure_topic(output, is_compacted=True, **{"segment.bytes": "1"})
    assert cluster.config(output, "cleanup.policy") == "compact"


def test_the_transaction_timeout_can_be_set_and_a_refusal_is_final(client, kafka, tmp_path, keep):
    def acquire(milliseconds):
        (path := tmp_path / "properties").write_text(f"transaction.timeout.ms={milliseconds}")
        return keep(
            TopicStore(keep(Cluster(kafka.address, path, client)), "p", kafka.name())
        ).acquire()

    assert acquire(30_000) == {}
    with pytest.raises(BbstreamError, match=r"transaction\.max\.timeout\.ms"):
        acquire(1_000_000)
