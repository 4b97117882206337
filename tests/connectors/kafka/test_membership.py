import signal
import time
from contextlib import ExitStack, closing

import pytest
from kafka.coordinator.assignors.sticky.sticky_assignor import StickyPartitionAssignor

from bbstream.connectors.kafka.cluster import Cluster
from bbstream.connectors.kafka.membership import Member, Membership, Roster, ensure_group_topic
from bbstream.errors import BbstreamError
from tests.broker_fixtures import eventually, with_java
from tools.broker import HAS_ZOOKEEPER, Brokers


def test_a_rebalance_that_outlasts_a_poll_is_finished(kafka, brokers, keep, monkeypatch):
    group, me = kafka.name(), Member("me", "")
    membership = keep(Membership(keep(Cluster(brokers)), group, me, lambda: None))
    consumer = membership._consumer
    eventually(lambda: len(consumer.assignment()) == 32)
    assign = StickyPartitionAssignor.assign

    def slowly(*arguments):
        monkeypatch.undo()
        time.sleep(0.5)
        return assign(*arguments)

    monkeypatch.setattr(StickyPartitionAssignor, "assign", slowly)
    # New metadata, as when the topic has just been made, sets off a rebalance from within.
    kafka.admin.create_partitions({f"bbstream-serve-{group}": 33})
    eventually(lambda: consumer.topics() and len(consumer.assignment()) == 33, timeout=30)
    assert eventually(lambda: membership.is_fresh and membership.owner("p")) == me


def test_a_deleted_topic_is_made_again_and_nobody_stops(kafka, brokers, keep, monkeypatch, caplog):
    caplog.set_level("INFO", "bbstream")
    monkeypatch.setattr("bbstream.connectors.kafka.cluster._MISSING_SECONDS", 1)
    group, me, owners = kafka.name(), Member("me", ""), []
    membership = keep(
        Membership(keep(Cluster(brokers)), group, me, lambda: owners.append(membership.owner("p")))
    )
    eventually(lambda: membership.owner("p"))
    kafka.admin.delete_topics([f"bbstream-serve-{group}"])
    eventually(lambda: caplog.text.count("Created the topic") == 2)
    made_at = time.monotonic()
    eventually(lambda: membership._known_at > made_at)  # the coordinator shows shares again
    eventually(lambda: len(membership._consumer.assignment()) == 32 and membership.is_fresh)
    assert owners == [me]


def test_an_old_announcement_that_arrives_late_is_put_right(kafka, brokers, keep):
    cluster = keep(Cluster(brokers))
    topic = ensure_group_topic(cluster, kafka.name())
    keep(Roster(cluster, topic, "me", b"new", 60, list))
    kafka.produce(topic, [b"old"], key=b"me", partition=0)
    eventually(lambda: [each.value for each in kafka.consume(topic)] == [b"new", b"old", b"new"])


def test_a_refused_session_is_an_error(brokers, kafka, keep, monkeypatch):
    monkeypatch.setattr("bbstream.connectors.kafka.membership._SESSION_MS", 2000)
    membership = keep(Membership(keep(Cluster(brokers)), kafka.name(), Member("me", ""), list))
    with pytest.raises(BbstreamError, match=r"group\.min\.session"):
        eventually(membership.raise_if_refused)


@pytest.mark.kafka
def test_a_replica_takes_over_after_the_coordinator_has_died():
    with with_java(Brokers) as brokers, ExitStack() as stack:
        cluster = stack.enter_context(closing(Cluster(brokers.address)))
        me, other = Member("me", ""), Member("other", "")
        mine = stack.enter_context(closing(Membership(cluster, "g", me, list)))
        with closing(Membership(cluster, "g", other, list)):
            names = [f"p{number}" for number in range(50)]
            eventually(lambda: set(map(mine.owner, names)) == {me, other})
            (node,) = cluster._admin._manager.cluster._coordinators.values()
            cluster._admin._controller_id = node
            brokers.nodes[node - 1].stop(signal.SIGKILL)
        eventually(lambda: mine.is_fresh and set(map(mine.owner, names)) == {me})
        if HAS_ZOOKEEPER:  # such a cluster makes no topic with more replicas than live brokers
            brokers.nodes[node - 1].start()
        assert len(cluster.ensure_topic("later", 2).partitions) == 2
