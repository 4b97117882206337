"""Shares pipelines out among replicas, through a consumer group on a topic of their own.

A pipeline's name picks one of the topic's partitions, and whoever is assigned that partition runs
it. The group only says who should run it. Claims and transactions decide whose commits count.
The topic's first partition also carries the replicas' announcements to each other.
"""

import contextlib
import logging
import math
import threading
import time
from collections.abc import Callable, Mapping
from typing import NamedTuple
from zlib import crc32

from kafka import KafkaConsumer, errors
from kafka.coordinator.assignors.sticky.sticky_assignor import StickyPartitionAssignor

from bbstream.connectors.kafka.background import PeriodicTask, call
from bbstream.connectors.kafka.cluster import Cluster, Topic
from bbstream.connectors.kafka.faults import raise_if_permanent
from bbstream.connectors.kafka.patches import finish_rebalances, never_create_topics
from bbstream.connectors.kafka.python_producer import send_one
from bbstream.connectors.kafka.state_topic import StateTopicReader
from bbstream.connectors.protocols import Stopped

logger = logging.getLogger(__name__)

_PARTITIONS = 32
_SESSION_MS, _HEARTBEAT_MS = 8000, 400
_FRESH_SECONDS = 3
_SECONDS_BETWEEN_WARNINGS = 60
_POLL_SECONDS = 0.2
_SEND_SECONDS = 10


class Member(NamedTuple):
    name: str
    url: str  # where its HTTP server is, or empty if it has none


def ensure_group_topic(cluster: Cluster, group: str) -> str:
    """Return the name that the topic and the consumer group share."""
    cluster.ensure_topic(name := f"bbstream-serve-{group}", _PARTITIONS)
    return name


class Membership:
    """This replica's place in the consumer group that shares out pipelines. Assignments are read
    from the group's coordinator, because a member's own copy may be out of date."""

    def __init__(
        self, cluster: Cluster, group: str, me: Member, on_change: Callable[[], None]
    ) -> None:
        self._cluster = cluster
        self._group = ensure_group_topic(cluster, group)
        self._me = me
        self._on_change = on_change
        self.members: list[Member] = []
        self._owners: dict[int, Member] = {}
        self._known_at = self._warned_at = -math.inf
        self._failure: Exception | None = None
        self._closed = threading.Event()
        options = cluster.settings.for_kafka_python(
            KafkaConsumer,
            group_id=self._group,
            partition_assignment_strategy=[StickyPartitionAssignor],
            session_timeout_ms=_SESSION_MS,
            heartbeat_interval_ms=_HEARTBEAT_MS,
            fetch_max_wait_ms=5000,  # what this consumer fetches is never used
            enable_auto_commit=False,
            metrics_enabled=False,
        )
        # Any member can read the others' client ids, so that is where each says how to reach it.
        options["client_id"] = " ".join(me)
        self._consumer = cluster.retry(lambda: KafkaConsumer(self._group, **options), "connect")
        never_create_topics(self._consumer)
        finish_rebalances(self._consumer)
        self._thread = threading.Thread(target=self._keep_membership, daemon=True)
        self._thread.start()

    @property
    def is_fresh(self) -> bool:
        """Whether the assignments are recent: not in a rebalance, outage or process pause."""
        return time.monotonic() - self._known_at < _FRESH_SECONDS

    def raise_if_refused(self) -> None:
        if self._failure:
            raise self._failure

    def owner(self, pipeline: str) -> Member | None:
        """Return the member that Kafka had assigned the pipeline to when we last asked."""
        owners = self._owners
        return owners.get(crc32(pipeline.encode()) % len(owners)) if owners else None

    def close(self) -> None:
        """Leave the group, so that the others needn't wait for the session to run out."""
        self._closed.set()
        self._thread.join(1)
        with contextlib.suppress(errors.KafkaError):
            call(self._consumer.close, timeout=2)

    def _keep_membership(self) -> None:
        try:
            while not self._closed.is_set():
                try:
                    self._poll()
                    self._read_assignments()
                except errors.KafkaError as error:
                    raise_if_permanent(error, f"let us join the group {self._group}")
                    self._warn_if_stale(error)
                    self._closed.wait(0.5)
        except Stopped:
            pass
        except Exception as error:  # the caller then leaves the group, freeing our partitions
            self._failure = error

    def _warn_if_stale(self, error: Exception) -> None:
        now = time.monotonic()
        if not self.is_fresh and now - self._warned_at > _SECONDS_BETWEEN_WARNINGS:
            self._warned_at = now
            logger.warning("Waiting for Kafka, to see the group %s (%s).", self._group, error)

    def _poll(self) -> None:
        """Poll for one heartbeat interval, or until our own assignment changes."""
        share = self._consumer.assignment()
        for _ in range(2):
            self._consumer.poll(_HEARTBEAT_MS / 2)
            if self._closed.is_set() or self._consumer.assignment() != share:
                return

    def _read_assignments(self) -> None:
        asked_at = time.monotonic()
        if (members := self._cluster.members(self._group)) is None:
            return
        shares = {Member(*client_id.partition(" ")[::2]): share for client_id, share in members}
        if not (self._owners or self._me in shares):
            return  # we haven't joined yet and may be refused, so don't use the assignments
        owners = {partition: member for member, share in shares.items() for partition in share}
        if not owners:  # the topic was deleted. The old assignments hold until it is back
            self._cluster.ensure_topic(self._group, _PARTITIONS)
            self._consumer.topics()  # refresh the metadata, so that the leader rebalances now
            return
        self.members = list(shares)
        has_changed, self._owners, self._known_at = owners != self._owners, owners, asked_at
        if has_changed:
            logger.info("The group has %d replica%s.", len(members), "s" * (len(members) != 1))
            self._on_change()


class Roster:
    """Sends this member's `announcement` whenever it changes, and reads everyone's.

    The constructor sends and reads once, starting `history_seconds` back in the topic.
    """

    def __init__(
        self,
        cluster: Cluster,
        topic: str,
        member: str,
        announcement: bytes,
        history_seconds: float,
        on_change: Callable[[], None],
    ) -> None:
        self.announcement = announcement
        self.announcements: Mapping[str, bytes] = {}  # each member's newest announcement
        self._cluster = cluster
        self._name = topic
        self._member = member
        self._history_seconds = history_seconds
        self._on_change = on_change
        self._topic: Topic | None = None
        self._sent, self._end = b"", -math.inf
        doing = f"let us read and write {topic}"
        cluster.retry(self._exchange, doing)
        self._task = PeriodicTask(self._exchange, doing, _POLL_SECONDS)

    def raise_if_refused(self) -> None:
        self._task.raise_if_failed()

    def close(self) -> None:
        self._task.close()

    def _exchange(self) -> None:
        if not (found := self._cluster.ends(self._name, may_lag=self._topic is not None)):
            return  # the topic was deleted, and `Membership` makes it again
        topic, ends = found
        partition = topic.partitions[0]
        if topic != self._topic or ends[partition] < self._end:
            since = int(1000 * (time.time() - self._history_seconds))
            start = self._cluster.offsets([partition], since)[partition]
            start = ends[partition] if start < 0 else start
            self._reader = StateTopicReader(self._cluster, self._name, 0, start)
            self._topic, self._sent, self._end = topic, b"", -math.inf
        if (announcement := self.announcement) != self._sent:
            key = self._member.encode()
            call(lambda: send_one(self._cluster, partition, key, announcement), _SEND_SECONDS)
            self._sent = announcement
        if ends[partition] != self._end:
            self._reader.catch_up(is_owner=True)
            self._end = ends[partition]
            # A timed-out announcement may land after a newer one. Going by what the topic holds
            # makes the next exchange resend the newer one.
            self._sent = self._reader.entries.get(self._member, b"")
            self.announcements = {**self.announcements, **self._reader.entries}
            self._on_change()
