"""State in a compacted topic, committed in one transaction with the output that it explains."""

import contextlib
import logging
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from typing import NoReturn

from kafka.errors import KafkaError

from bbstream.connectors.kafka.background import GRACE_SECONDS, Repeater, call
from bbstream.connectors.kafka.cluster import Cluster
from bbstream.connectors.kafka.faults import raise_if_permanent
from bbstream.connectors.kafka.group import LagGroup
from bbstream.connectors.kafka.ownership import Claim
from bbstream.connectors.kafka.positions import saved_offsets
from bbstream.connectors.kafka.producer import Parcel, Producer, as_parcel
from bbstream.connectors.kafka.state_topic import (
    CLAIMS,
    ENTRIES,
    Replica,
    ensure_state_topic,
    identity,
    state_topic,
)
from bbstream.connectors.protocols import Change, CommitLost, Messages, Position, Sink, Stopped

logger = logging.getLogger(__name__)

_TRANSACTION_SECONDS = 60
_SLOWEST_SEND_RATE = 5000  # messages a second, on a busy machine


class _Outbox:
    def __init__(self, topic: str, hold: Callable[[Parcel], None]) -> None:
        self._topic = topic
        self._hold = hold

    def write(self, messages: Messages) -> None:
        self._hold(as_parcel(self._topic, messages))

    def sync(self) -> None:
        pass

    def close(self) -> None:
        pass


class TopicStore:
    """Constructing one takes the pipeline over from any copy that is running.

    That copy runs on while the state is read, and is left alone if `vet` raises on seeing it.
    """

    def __init__(
        self,
        cluster: Cluster,
        name: str,
        output_topic: str,
        vet: Callable[[Mapping[str, bytes]], None] = lambda _: None,
    ) -> None:
        self._cluster = cluster
        self._id = identity(name, output_topic)
        self._topic = state_topic(name, output_topic)
        self._outputs: list[str] = []
        self._unsent: list[Parcel] = []
        self._producer: Producer | None = None
        topic = ensure_state_topic(cluster, self._topic)
        self._replica = Replica(cluster, self._topic)
        self._replica.catch_up(is_owner=False)
        vet(self._replica.entries)
        self._claim = Claim(cluster, topic, topic.partitions[CLAIMS])
        self.recover()
        self._guard = Repeater(self._claim.verify, f"describe {self._topic}")
        self._group = LagGroup(cluster, self._id)

    def sink(self, topic: str) -> Sink:
        """What is written to it goes out with the next commit."""
        self._cluster.ensure_topic(topic)
        self._outputs.append(topic)
        return _Outbox(topic, self._unsent.append)

    def load(self) -> Iterator[tuple[str, bytes]]:
        self._replica.catch_up(is_owner=True)
        return self._replica.drain()

    def commit(self, changes: Iterable[Change], position: Position | None = None) -> None:
        """With nothing to send, this only checks that we are the owner, and never waits."""
        self._guard.raise_if_failed()
        state = Parcel(self._topic, [(name.encode(), value) for name, value in changes], ENTRIES)
        parcels = [parcel for parcel in (*self._unsent, state) if parcel.pairs]
        self._unsent.clear()
        if parcels:
            self._transact(parcels)
        if position:
            self._group.offsets = saved_offsets(position)

    def recover(self) -> None:
        """After `CommitLost`: settle that commit one way or the other. Then `load` again."""
        self._unsent.clear()
        for topic in self._outputs:
            self._cluster.ensure_topic(topic)
        self._cluster.insist(self._fence_others, f"start transactions as {self._id}")

    def close(self) -> None:
        self._guard.close()
        self._group.close()
        self._discard_producer()

    def _fence_others(self) -> None:
        self._discard_producer()
        self._producer = producer = Producer(self._cluster, transactional_id=self._id)
        self._claim.verify()
        producer.init_transactions()

    def _transact(self, parcels: list[Parcel]) -> None:
        producer = self._producer
        if producer is None:
            raise CommitLost("the commit before it failed")

        def send() -> None:
            producer.begin_transaction()
            producer.deliver(parcels)
            producer.commit_transaction()

        grace = GRACE_SECONDS + sum(len(parcel.pairs) for parcel in parcels) / _SLOWEST_SEND_RATE
        warn = partial(logger.warning, "Waiting for Kafka, to commit.")
        try:
            call(send, _TRANSACTION_SECONDS, self._cluster.stopping, grace, on_slow=warn)
        except Stopped:
            self._discard_producer()
            raise
        except KafkaError as error:
            self._give_up(producer, error, topics=dict.fromkeys(parcel.topic for parcel in parcels))

    def _give_up(self, producer: Producer, error: Exception, topics: Iterable[str]) -> NoReturn:
        # An open transaction would hold up every reader of our output until it timed out.
        with contextlib.suppress(KafkaError):
            call(producer.abort_transaction, timeout=1)
        self._discard_producer()
        raise_if_permanent(error, f"write to {', '.join(topics)}")
        with contextlib.suppress(KafkaError):
            call(self._claim.verify, timeout=2)
        raise CommitLost(str(error)) from error

    def _discard_producer(self) -> None:
        if self._producer:
            self._producer.discard()
            self._producer = None
