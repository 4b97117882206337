"""The default client's producer: Kafka's idempotent and transactional writes, in blocking calls.

    InitProducerId, and then for each transaction:  AddPartitionsToTxn → Produce … → EndTxn

A pipeline waits for each of its commits, so this needs no queue and no thread. Those are most of
what `KafkaProducer` costs: with it, 30 specs that commit every second took 47% of a core, not 39%.
kafka-python still connects, logs in, and encodes every request and batch.

Any of these requests can safely be repeated. A partition has one batch under way at a time, and the
batch keeps its sequence number until the broker has answered, so the broker drops a repeat. The
steps are in Kafka's KIP-98.

A request that went unanswered may still reach the broker later, and nothing in it says which
transaction it was for (KIP-890). A late EndTxn would commit half of the next transaction, and a
late Produce could follow an abort and be committed with the next. So after an unanswered request,
no abort is sent, and the next transaction has a new epoch (KIP-360), which voids the old requests.
"""

import contextlib
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import Any, TypeVar

from kafka import TopicPartition, errors
from kafka.partitioner import murmur2
from kafka.protocol.producer import (
    AddPartitionsToTxnRequest,
    EndTxnRequest,
    InitProducerIdRequest,
    ProduceRequest,
)
from kafka.record.default_records import DefaultRecordBatchBuilder

from bbstream.connectors.kafka.cluster import Cluster, Offsets
from bbstream.connectors.kafka.faults import raise_for
from bbstream.connectors.kafka.producer import Pair, ProduceBatch
from bbstream.connectors.kafka.routes import Routes

T = TypeVar("T")

_CODECS = ("none", "gzip", "snappy", "lz4", "zstd")  # in the order of their numbers
_SEQUENCES = 2**31  # Kafka's per-partition sequence numbers wrap to 0 at this value
_FIRST_PAUSE_MS = 2  # before a retry. Often the last transaction just needs a moment to close
# The pause between retries doubles up to this cap, which is low so that recovery is quick. Each
# retry opens new connections, so the cap is higher when many pipelines share a process.
_LONGEST_PAUSE_MS, _LONGEST_SHARED_PAUSE_MS = 200, 1000
_SECONDS_FOR_ONE = 10  # `send_one` gives up on a request this soon, since its callers retry
_TOO_LARGE = errors.MessageSizeTooLargeError.errno, errors.RecordListTooLargeError.errno
_Topic = ProduceRequest.TopicProduceData


@dataclass
class _Queue:
    pairs: list[Pair] = field(default_factory=list)
    sent: int = 0  # how many of `pairs` the broker has acknowledged
    batch: bytes = b""  # the next messages, encoded, and kept for retries until acknowledged
    count: int = 0  # how many messages `batch` holds


def send_one(cluster: Cluster, partition: TopicPartition, key: bytes, value: bytes) -> int:
    """Send a message outside any transaction, and return its offset. This may block."""
    producer = PythonProducer(cluster, seconds=_SECONDS_FOR_ONE)
    try:
        batch = ProduceBatch(partition.topic, [(key, value)], partition.partition)
        return producer.deliver([batch])[partition]
    finally:
        producer.discard()


class PythonProducer:
    """A `Producer`. It gives up on a request after `seconds`, by default `delivery.timeout.ms`."""

    def __init__(
        self,
        cluster: Cluster,
        transactional_id: str | None = None,
        batch_bytes: int = 2**14,
        seconds: float | None = None,
    ) -> None:
        self._cluster = cluster
        self._settings = settings = cluster.settings
        self._transactional_id = transactional_id
        self._batch_bytes = batch_bytes
        self._seconds = seconds or settings.seconds("delivery.timeout.ms")
        self._codec = _CODECS.index(str(settings.tuning.get("compression.type", "none")))
        self._routes = Routes(cluster, transactional_id)
        self._id = self._epoch = -1
        self._has_unanswered = False  # whether a request of this epoch may yet reach a broker
        self._sequences: dict[TopicPartition, int] = defaultdict(int)
        self._in_use = threading.Lock()
        self._discarded = threading.Event()

    def init_transactions(self) -> None:
        with self._using():
            self._persist(self._identify)

    def deliver(self, batches: Iterable[ProduceBatch]) -> Offsets:
        """Return the offset at which each partition's last batch starts."""
        with self._using():
            if self._id < 0:
                self._persist(self._identify)
            return self._produce(self._queues(batches))

    def transact(self, batches: Iterable[ProduceBatch]) -> None:
        with self._using():
            queues = self._queues(batches)
            if self._has_unanswered:
                self._persist(self._identify)
            try:
                self._persist(partial(self._add_partitions, queues))
                self._produce(queues)
                self._persist(partial(self._end, commits=True))
            except errors.KafkaError:
                if not self._has_unanswered:
                    with contextlib.suppress(errors.KafkaError):
                        self._persist(partial(self._end, commits=False), seconds=0)
                raise

    def discard(self) -> None:
        self._discarded.set()
        self._routes.interrupt()
        self._close_if_discarded()

    @contextlib.contextmanager
    def _using(self) -> Iterator[None]:
        try:
            with self._in_use:
                yield
        finally:
            self._close_if_discarded()

    def _close_if_discarded(self) -> None:
        """Close the sockets after `discard`, or leave that to a call that is still using them."""
        if self._discarded.is_set() and self._in_use.acquire(blocking=False):
            self._routes.reset()
            self._in_use.release()

    def _persist(self, step: Callable[[], T], seconds: float | None = None) -> T:
        """Repeat a step while it fails with a temporary error, such as a change of leader."""
        give_up_at = time.monotonic() + (self._seconds if seconds is None else seconds)
        tuning = self._settings.tuning
        pause = int(tuning.get("retry.backoff.ms", _FIRST_PAUSE_MS)) / 1000
        usual = _LONGEST_SHARED_PAUSE_MS if self._cluster.is_shared else _LONGEST_PAUSE_MS
        longest = max(pause, int(tuning.get("reconnect.backoff.max.ms", usual)) / 1000)
        while not self._discarded.is_set():
            try:
                return step()
            except errors.KafkaError as error:
                self._has_unanswered |= not isinstance(error, errors.BrokerResponseError)
                if not isinstance(error, errors.ConcurrentTransactionsError):
                    self._routes.reset()
                if not isinstance(error, errors.RetriableError) or time.monotonic() >= give_up_at:
                    raise
            self._discarded.wait(pause)
            pause = min(2 * pause + 0.001, longest)
        raise errors.KafkaConnectionError("the producer was given up")

    def _ask_coordinator(self, request: Any) -> Any:
        return self._routes.ask({self._routes.coordinator(): request})[0]

    def _identify(self) -> None:
        """Get an id and a new epoch. A producer that has been fenced is refused a second epoch."""
        request = InitProducerIdRequest(
            transactional_id=self._transactional_id,
            transaction_timeout_ms=self._settings.number("transaction.timeout.ms"),
            producer_id=self._id,
            producer_epoch=self._epoch,
            max_version=4,
        )
        ask = self._ask_coordinator if self._transactional_id else self._cluster.ask
        answer = ask(request)
        raise_for(answer.error_code)
        self._id, self._epoch = answer.producer_id, answer.producer_epoch
        self._sequences.clear()
        self._has_unanswered = False

    def _queues(self, batches: Iterable[ProduceBatch]) -> dict[TopicPartition, _Queue]:
        queues: dict[tuple[str, int], _Queue] = defaultdict(_Queue)
        for topic, pairs, partition in batches:
            count = len(self._persist(partial(self._routes.leaders, topic)))
            if pairs and (partition is not None or count == 1):
                queues[topic, partition or 0].pairs += pairs
                continue
            for pair in pairs:
                queues[topic, (murmur2(pair[0]) & 0x7FFFFFFF) % count].pairs.append(pair)
        return {TopicPartition(*place): queue for place, queue in queues.items()}

    def _add_partitions(self, partitions: Iterable[TopicPartition]) -> None:
        by_topic = defaultdict(list)
        for topic, index in partitions:
            by_topic[topic].append(index)
        entry = AddPartitionsToTxnRequest.AddPartitionsToTxnTopic
        request = AddPartitionsToTxnRequest(
            v3_and_below_transactional_id=self._transactional_id,
            v3_and_below_producer_id=self._id,
            v3_and_below_producer_epoch=self._epoch,
            v3_and_below_topics=[entry(name=t, partitions=own) for t, own in by_topic.items()],
            max_version=3,
        )
        failures = [
            (result.partition_error_code, topic.name)
            for topic in self._ask_coordinator(request).results_by_topic_v3_and_below
            for result in topic.results_by_partition
            if result.partition_error_code
        ]
        if failures:  # one partition's error leaves the others unattempted, so prefer that error
            raise_for(*min(failures, key=lambda f: f[0] == errors.OperationNotAttemptedError.errno))

    def _end(self, *, commits: bool) -> None:
        request = EndTxnRequest(
            transactional_id=self._transactional_id,
            producer_id=self._id,
            producer_epoch=self._epoch,
            committed=commits,
            max_version=3,
        )
        raise_for(self._ask_coordinator(request).error_code)

    def _produce(self, queues: dict[TopicPartition, _Queue]) -> Offsets:
        offsets: Offsets = {}
        while any(queue.sent < len(queue.pairs) for queue in queues.values()):
            self._persist(partial(self._send_round, queues, offsets))
        return offsets

    def _send_round(self, queues: dict[TopicPartition, _Queue], offsets: Offsets) -> None:
        """Send the next batch of as many partitions as fit in one request to each leader.

        A batch may prove too large, because the ACLs can hide a topic's size limit from us.
        """
        requests = {node: self._request(own) for node, own in self._next_batches(queues).items()}
        failures = []
        for answer in self._routes.ask(requests):
            for topic in answer.responses:
                for result in topic.partition_responses:
                    partition, code = TopicPartition(topic.name, result.index), result.error_code
                    queue = queues[partition]
                    if code in (0, errors.DuplicateSequenceNumberError.errno):
                        offsets[partition] = result.base_offset
                        self._sequences[partition] += queue.count
                        queue.sent, queue.batch = queue.sent + queue.count, b""
                    elif code in _TOO_LARGE and queue.count > 1:  # retry with smaller batches
                        self._batch_bytes, queue.batch = len(queue.batch) // 2, b""
                    else:
                        failures.append((code, result.error_message or topic.name))
        if failures:
            raise_for(*failures[0])

    def _next_batches(
        self, queues: dict[TopicPartition, _Queue]
    ) -> dict[int, dict[TopicPartition, bytes]]:
        most_bytes = self._settings.number("max.request.size")
        batches: dict[int, dict[TopicPartition, bytes]] = defaultdict(dict)
        sizes: dict[int, int] = defaultdict(int)
        for partition, queue in queues.items():
            if queue.sent == len(queue.pairs):
                continue
            if not queue.batch:
                self._fill(queue, self._sequences[partition] % _SEQUENCES)
            if len(queue.batch) > most_bytes:
                raise errors.MessageSizeTooLargeError(f"a message has {len(queue.batch):,} bytes")
            leader = self._routes.leaders(partition.topic).get(partition.partition, -1)
            sizes[leader] += len(queue.batch)
            if sizes[leader] <= most_bytes:
                batches[leader][partition] = queue.batch
        return batches

    def _fill(self, queue: _Queue, sequence: int) -> None:
        is_transactional, now = self._transactional_id is not None, int(1000 * time.time())
        builder = DefaultRecordBatchBuilder(
            2, self._codec, is_transactional, self._id, self._epoch, sequence, self._batch_bytes
        )
        count, pairs, first = 0, queue.pairs, queue.sent
        while first + count < len(pairs) and builder.append(count, now, *pairs[first + count], ()):
            count += 1
        queue.batch, queue.count = bytes(builder.build()), count

    def _request(self, batches: dict[TopicPartition, bytes]) -> Any:
        by_topic = defaultdict(list)
        for (topic, index), batch in batches.items():
            by_topic[topic].append(_Topic.PartitionProduceData(index=index, records=batch))
        return ProduceRequest(
            transactional_id=self._transactional_id,
            acks=-1,
            timeout_ms=self._settings.number("request.timeout.ms"),
            topic_data=[_Topic(name=topic, partition_data=own) for topic, own in by_topic.items()],
            max_version=9,  # newer versions bring in KIP-890's protocol, which this doesn't follow
        )
