"""The default client's reader. It sends Kafka's Fetch requests from the thread that reads.

`KafkaConsumer` would hand each request to a thread of its own, which costs more than a small fetch.
Only what may block goes to another thread here: looking up the leaders, and connecting to them. So
a broker that is away holds up neither the caller nor the other brokers' partitions.
"""

import math
import time
from collections import defaultdict
from collections.abc import Iterable
from concurrent.futures import Future
from dataclasses import dataclass
from functools import partial
from operator import itemgetter
from typing import Any

from kafka import TopicPartition, errors
from kafka.protocol.consumer import FetchRequest, IsolationLevel

from bbstream.connectors.kafka.background import start
from bbstream.connectors.kafka.batches import CommittedRecords
from bbstream.connectors.kafka.cluster import Cluster, Offsets
from bbstream.connectors.kafka.connection import Connection, with_news
from bbstream.connectors.kafka.faults import raise_for, raise_if_permanent
from bbstream.connectors.kafka.reader import Getters, OutOfRange, PartitionRun
from bbstream.connectors.kafka.routes import Leader, Metadata, find_leaders, pauses
from bbstream.errors import BbstreamError

_GLANCE_SECONDS = 0.02  # how often it looks whether a leader has been found, or connected to
_FIRST_PAUSE_MS = 20
_CALM_SECONDS = 5  # after this long with no failure, the pauses start short again
_FetchTopic = FetchRequest.FetchTopic


@dataclass
class _Place:
    """Where one partition is read next."""

    offset: int
    epoch: int = -1  # of the leader that wrote the last batch, by which a truncation shows
    replica: int = -1  # a broker in our own rack, to which the leader has sent us


class PythonReader:
    """A `Reader`. Unless it fetches `on_demand`, it asks for more as soon as it has none left."""

    name = "kafka-python"
    getters = Getters(*map(itemgetter, range(5)))

    def __init__(self, cluster: Cluster, on_demand: bool) -> None:
        self._cluster = cluster
        self._on_demand = on_demand
        tuning = cluster.settings.tuning
        # A fetch that waits on quiet partitions holds up a busy one on the same broker.
        self._options = {
            "max_wait_ms": tuning.get("fetch.max.wait.ms", 50),
            "min_bytes": tuning.get("fetch.min.bytes", 1),
            "max_bytes": tuning.get("fetch.max.bytes", 16 * 2**20),
            "rack_id": tuning.get("client.rack", ""),
            "isolation_level": IsolationLevel.READ_COMMITTED,
            "session_epoch": -1,  # no session: each request names all that it wants
            "max_version": 12,  # later versions name topics by their ids
        }
        self._partition_bytes = tuning.get("max.partition.fetch.bytes", 2**20)
        # The partitions that have waited longest come first, since a broker's answer has a limit.
        self._places: dict[TopicPartition, _Place] = {}
        self._leaders: dict[TopicPartition, Leader] = {}  # without those that have just failed
        self._lookup: Future[Metadata] | None = None
        self._look_at = self._failed_at = -math.inf
        self._pauses = pauses(cluster.settings, _FIRST_PAUSE_MS)
        self._brokers: dict[int, Any] = {}
        self._connections: dict[int, Future[Connection]] = {}
        self._asked: dict[Connection, tuple[int, Offsets]] = {}  # those that owe an answer
        self._fetched: dict[TopicPartition, CommittedRecords] = {}

    def add(self, starts: Offsets) -> None:
        self._places |= {partition: _Place(offset) for partition, offset in starts.items()}
        self._lookup, self._look_at = None, -math.inf

    def fetch(self, timeout: float) -> None:
        """Ask each broker once, and wait that long for them all. A late answer is kept."""
        until = time.monotonic() + timeout
        while not self._fetched:
            asked = self._ask()
            while asked & self._asked.keys() and self._receive(until):
                pass
            if asked or not self._receive(until):
                return

    def read(self, timeout: float, limit: int) -> list[PartitionRun]:
        until = time.monotonic() + timeout
        while not (self._on_demand or self._fetched):
            self._ask()
            if not self._receive(until):
                break
        runs: list[PartitionRun] = []
        for partition, records in list(self._fetched.items()):
            try:
                taken = records.take(limit)
            except errors.KafkaError as error:
                if runs:
                    break  # the next read raises it
                raise _failure(error, f" {partition.topic}/{partition.partition}") from None
            if records.next_offset > (place := self._places[partition]).offset:
                self._places[partition] = self._places.pop(partition)
            place.offset, place.epoch = records.next_offset, max(place.epoch, records.epoch)
            runs += [(partition, taken)] if taken else []
            if not records:
                del self._fetched[partition]
            if not (limit := limit - len(taken)):
                break
        if not (self._on_demand or self._fetched):
            self._ask()
        return runs

    def passed(self, partition: TopicPartition) -> int:
        return self._places[partition].offset

    def close(self) -> None:
        for broker in list(self._connections):
            self._disconnect(broker)

    def _ask(self) -> set[Connection]:
        """Send a request to each broker that is ready for one, and return their connections."""
        self._follow_leaders()
        wanted: dict[int, Offsets] = defaultdict(dict)
        for partition, place in self._places.items():
            if leader := self._leaders.get(partition):
                broker = place.replica if place.replica in self._brokers else leader.broker
                wanted[broker][partition] = place.offset
        asked = set()
        for broker, offsets in wanted.items():
            try:
                if connection := self._free_connection(broker):
                    connection.send(self._request(offsets))
                    self._asked[connection] = broker, offsets
                    asked.add(connection)
            except errors.KafkaError as error:
                self._disconnect(broker)
                self._reroute(offsets, error)
        return asked

    def _request(self, offsets: Offsets) -> Any:
        by_topic = defaultdict(list)
        for partition, offset in offsets.items():
            epoch, current = self._places[partition].epoch, self._leaders[partition].epoch
            wanted = _FetchTopic.FetchPartition(
                partition=partition.partition,
                # A replaced leader must refuse us, even if the metadata is as old as it is.
                current_leader_epoch=max(current, epoch) if current >= 0 else -1,
                fetch_offset=offset,
                last_fetched_epoch=epoch,
                partition_max_bytes=self._partition_bytes,
            )
            by_topic[partition.topic].append(wanted)
        topics = [_FetchTopic(topic=topic, partitions=own) for topic, own in by_topic.items()]
        return FetchRequest(topics=topics, **self._options)

    def _receive(self, until: float) -> bool:
        """Wait for some bytes of any answer. Return False once the time is up and none came."""
        seconds = max(0, until - time.monotonic())
        is_all_asked = sum(len(own) for _, own in self._asked.values()) >= len(self._places)
        ready = with_news(self._asked, seconds if is_all_asked else min(seconds, _GLANCE_SECONDS))
        for connection in ready:
            broker, offsets = self._asked[connection]
            try:
                if (answer := connection.receive_part()) is not None:
                    del self._asked[connection]
                    self._take_in(answer, offsets)
            except errors.KafkaError as error:
                self._disconnect(broker)
                self._reroute(offsets, error)
        return bool(ready) or time.monotonic() < until

    def _take_in(self, answer: Any, offsets: Offsets) -> None:
        raise_for(answer.error_code)
        for topic in answer.responses:
            for part in topic.partitions:
                partition = TopicPartition(topic.topic, part.partition_index)
                # After a change of leader, two brokers may answer for one partition.
                is_current = offsets[partition] == self._places[partition].offset
                if is_current and partition not in self._fetched:
                    self._take_part(partition, part)

    def _take_part(self, partition: TopicPartition, part: Any) -> None:
        place = self._places[partition]
        was_cut = part.diverging_epoch is not None and part.diverging_epoch.end_offset >= 0
        # A follower may lack an offset that the leader has.
        is_missing = part.error_code == errors.OffsetOutOfRangeError.errno
        if was_cut or (is_missing and place.replica < 0):
            raise OutOfRange(partition)
        if is_missing:
            self._reroute([partition])
        elif part.error_code:
            self._reroute([partition], errors.for_code(part.error_code)(partition.topic))
        elif part.records:
            aborted = part.aborted_transactions or ()
            self._fetched[partition] = CommittedRecords(part.records, place.offset, aborted)
        elif part.preferred_read_replica >= 0:
            place.replica = part.preferred_read_replica

    def _free_connection(self, broker: int) -> Connection | None:
        if broker not in self._connections:
            connect = partial(Connection, self._cluster.settings, self._brokers[broker])
            self._connections[broker] = start(connect)
        opening = self._connections[broker]
        if not opening.done() or (connection := opening.result()) in self._asked:
            return None
        if connection.is_stale:
            self._disconnect(broker)
            return None
        return connection

    def _disconnect(self, broker: int) -> None:
        self._asked = {each: own for each, own in self._asked.items() if own[0] != broker}
        if opening := self._connections.pop(broker, None):
            opening.add_done_callback(
                lambda done: None if done.exception() else done.result().close()
            )

    def _follow_leaders(self) -> None:
        if self._lookup is None and time.monotonic() >= self._look_at:
            topics = {partition.topic for partition in self._places}
            self._lookup = start(partial(find_leaders, self._cluster, topics))
        if not (self._lookup and self._lookup.done()):
            return
        lookup, self._lookup = self._lookup, None
        self._look_at = time.monotonic() + self._cluster.settings.seconds("metadata.max.age.ms")
        try:
            self._brokers, leaders = lookup.result()
        except errors.KafkaError as error:
            self._reroute([], error)
            return
        known = (each for each in self._places if each in leaders)
        self._leaders = {p: leaders[p] for p in known if leaders[p].broker in self._brokers}
        for place in self._places.values():
            place.replica = -1  # a follower that falls out of step would never say so
        if len(self._leaders) < len(self._places):
            self._reroute([])

    def _reroute(
        self, partitions: Iterable[TopicPartition], error: Exception | None = None
    ) -> None:
        """Leave these partitions alone until their leaders have been looked up again."""
        if error and not isinstance(error, errors.RetriableError):
            raise _failure(error) from None
        for partition in partitions:
            self._leaders.pop(partition, None)
        if (now := time.monotonic()) - self._failed_at > _CALM_SECONDS:
            self._pauses = pauses(self._cluster.settings, _FIRST_PAUSE_MS)
        self._failed_at, self._look_at = now, min(self._look_at, now + next(self._pauses))


def _failure(error: Exception, what: str = "") -> BbstreamError:
    raise_if_permanent(error, "let us read")
    return BbstreamError(f"Reading{what} from Kafka failed: {error}")
