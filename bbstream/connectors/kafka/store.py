"""A pipeline's state in a compacted topic, committed in one transaction with its output."""

import contextlib
import logging
import threading
import time
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import NoReturn

from kafka.errors import AuthorizationError, KafkaError

from bbstream.connectors.kafka.background import GRACE_SECONDS, PeriodicTask, call
from bbstream.connectors.kafka.cluster import Cluster, Offsets
from bbstream.connectors.kafka.faults import raise_if_permanent
from bbstream.connectors.kafka.positions import saved_offsets
from bbstream.connectors.kafka.producer import ProduceBatch, Producer, as_batch, open_producer
from bbstream.connectors.kafka.state_topic import (
    ENTRIES,
    Claim,
    StateTopicReader,
    ensure_state_topic,
    identity,
    state_topic,
)
from bbstream.connectors.protocols import Change, CommitLost, Messages, Position, Sink, Stopped

logger = logging.getLogger(__name__)

_SLOWEST_SEND_RATE = 5000  # messages a second. A large commit gets extra time at this rate
# Kafka expires the offsets of a group with no members, so recommit unchanged offsets this often.
_REFRESH_SECONDS = 600
_SHARED_LAG_SECONDS = 5  # how often `_LagGroup` commits offsets, if pipelines share a process


class _TransactionalSink(Sink):
    def __init__(self, topic: str, hold: Callable[[ProduceBatch], None], max_bytes: int) -> None:
        self.max_bytes = max_bytes
        self._topic = topic
        self._hold = hold

    def write(self, messages: Messages) -> None:
        self._hold(as_batch(self._topic, messages))


class _LagGroup:
    """Shows the input position to consumer-lag tools. Nothing is ever read back from the group.

    A thread commits the newest `offsets` now and then, so that no transaction waits for that.
    """

    def __init__(self, cluster: Cluster, name: str) -> None:
        self.offsets: Offsets = {}
        self._cluster = cluster
        self._name = name
        self._shown: Offsets = {}
        self._refresh_at = 0.0
        self._is_refused = False
        self._lock = threading.Lock()
        seconds = _SHARED_LAG_SECONDS if cluster.is_shared else 1
        self._task = PeriodicTask(self._show, f"commit offsets to the group {name}", seconds)

    def close(self) -> None:
        self._task.close()
        with contextlib.suppress(KafkaError):
            call(self._show, timeout=2)

    def _show(self) -> None:
        with self._lock:
            offsets = self.offsets
            is_due = offsets != self._shown or time.monotonic() > self._refresh_at
            if offsets and is_due and not self._is_refused:
                self._commit(offsets)
                self._shown, self._refresh_at = offsets, time.monotonic() + _REFRESH_SECONDS

    def _commit(self, offsets: Offsets) -> None:
        try:
            self._cluster.commit_offsets(self._name, offsets)
        except AuthorizationError:
            self._is_refused = True
            logger.warning("Lag tools won't see this run: it may not use the group %s.", self._name)


class TopicStore:
    """A `Store` on a Kafka topic. `acquire` takes the pipeline over from any running copy."""

    holds_output = True

    def __init__(self, cluster: Cluster, name: str, output_topic: str, *other_topics: str) -> None:
        self._outputs = (output_topic, *other_topics)
        self._cluster = cluster
        self._id = identity(name, output_topic)
        self._topic = state_topic(name, output_topic)
        self._reader = StateTopicReader(cluster, self._topic)
        self._unsent: list[ProduceBatch] = []
        self._producer: Producer | None = None
        # The topics of a slow commit, with its producer. `_watch` checks whether they were deleted.
        self._doubted: dict[str, Producer] = {}
        self._opened = contextlib.ExitStack()
        self._has_claimed = False

    def sink(self, topic: str) -> Sink:
        """Return a sink whose messages go out in the next commit's transaction."""
        self._cluster.ensure_topic(topic)
        return _TransactionalSink(
            topic, self._unsent.append, self._cluster.max_message_bytes(topic)
        )

    def follow(self) -> Mapping[str, bytes]:
        """Each call reads only the part of the topic that is new since the last."""
        cluster, topic = self._cluster, self._topic
        if cluster.retry(lambda: cluster.topics([topic]), f"let us read {topic}"):
            self._reader.catch_up(is_owner=False)
        return self._reader.entries

    def acquire(self) -> Mapping[str, bytes]:
        """The last owner's open transaction is committed or aborted before the state is read."""
        cluster = self._cluster
        if not self._has_claimed:
            topic = ensure_state_topic(cluster, self._topic)
            self._claim = Claim(cluster, topic, len(self._reader.entries))
            guard = PeriodicTask(self._watch, f"describe {self._topic}")
            self._guard = self._opened.enter_context(contextlib.closing(guard))
            self._group = self._opened.enter_context(
                contextlib.closing(_LagGroup(cluster, self._id))
            )
            self._has_claimed = True
        self._unsent.clear()
        cluster.retry(self._fence_others, f"start transactions as {self._id}")
        self._reader.catch_up(is_owner=True)
        # Hand the entries over and start an empty reader, so that the state isn't in memory twice.
        entries, self._reader = self._reader.entries, StateTopicReader(cluster, self._topic)
        return entries

    def commit(self, changes: Iterable[Change], position: Position | None = None) -> None:
        """A commit with nothing to send only checks that we are the owner, and never waits."""
        self._guard.raise_if_failed()
        state = ProduceBatch(
            self._topic, [(name.encode(), value) for name, value in changes], ENTRIES
        )
        batches = [batch for batch in (*self._unsent, state) if batch.pairs]
        self._unsent.clear()
        if batches:
            self._transact(batches)
        if position:
            self._group.offsets = saved_offsets(position)

    def close(self) -> None:
        self._opened.close()
        self._discard_producer()

    def _watch(self) -> None:
        """Check that we still own the pipeline. Also fail a slow commit if one of its topics was
        deleted, rather than wait for a timeout. The pipeline restarts, and `sink` recreates it."""
        self._claim.verify(may_lag=True)
        for topic, producer in list(self._doubted.items()):
            if not self._cluster.topics([topic]) and producer is self._producer:
                logger.warning("The topic %s was deleted.", topic)
                self._discard_producer()
            del self._doubted[topic]

    def _fence_others(self) -> None:
        self._discard_producer()
        self._producer = producer = open_producer(self._cluster, self._outputs, self._id)
        self._claim.verify()
        producer.init_transactions()

    def _transact(self, batches: list[ProduceBatch]) -> None:
        producer = self._producer
        if producer is None:
            raise CommitLost("the commit before it failed")
        grace = GRACE_SECONDS + sum(len(batch.pairs) for batch in batches) / _SLOWEST_SEND_RATE
        send = partial(producer.transact, batches)
        seconds = self._cluster.settings.seconds("transaction.timeout.ms")
        topics = {batch.topic: producer for batch in batches}

        def on_slow() -> None:
            logger.warning("Waiting for Kafka, to commit.")
            self._doubted.update(topics)

        try:
            call(send, seconds, self._cluster.stopping, grace, on_slow)
        except Stopped:
            self._discard_producer()
            raise
        except KafkaError as error:
            self._give_up(error, topics)

    def _give_up(self, error: Exception, topics: Iterable[str]) -> NoReturn:
        self._discard_producer()
        raise_if_permanent(error, f"write to {', '.join(topics)}")
        with contextlib.suppress(KafkaError):
            call(self._claim.verify, timeout=2)
        raise CommitLost(str(error)) from error

    def _discard_producer(self) -> None:
        # `_watch` also calls this, from its own thread, so detach the producer before discarding.
        producer, self._producer = self._producer, None
        if producer:
            producer.discard()
