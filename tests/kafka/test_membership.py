import time

from kafka.coordinator.assignors.sticky.sticky_assignor import StickyPartitionAssignor

from bbstream.connectors.kafka.cluster import Cluster
from bbstream.connectors.kafka.membership import Member, Membership
from tests.broker_fixtures import eventually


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
