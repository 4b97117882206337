"""A pipeline's compacted state topic: its name, its shape, reading it back, and who may write it.

The copy of a pipeline that claimed the topic last may write it. A claim is a message in a partition
of its own, so the owner is whoever wrote at that partition's end. A copy claims before it fences
the others. A copy that finds itself fenced can then tell whether it was replaced or only timed out,
and two copies never fence each other in turn.
"""

import contextlib
import hashlib
import os
import re
import socket
from collections.abc import Iterable
from typing import Any

import orjson
from kafka import TopicPartition

from bbstream.connectors.kafka.cluster import EARLIEST, LATEST, Cluster, Topic
from bbstream.connectors.kafka.python_producer import send_one
from bbstream.connectors.kafka.reader import Getters, OutOfRange, open_reader
from bbstream.connectors.protocols import Fenced, Stopped
from bbstream.errors import BbstreamError

ENTRIES, CLAIMS = 0, 1  # the state topic's partitions
_CONFIGS = {
    # Only closed segments are compacted, and a restart reads all that is left. A pipeline with
    # few keys would take many hours to fill one, so segments also close by age.
    "segment.bytes": str(64 * 2**20),
    "segment.ms": str(600_000),
    # Don't compact the newest messages, which `follow` may be reading beside a running pipeline.
    "min.compaction.lag.ms": str(60_000),
}


def identity(name: str, output_topic: str) -> str:
    """The pipeline's transactional id and consumer group. The hash tells `a.b` from `a-b`."""
    digest = hashlib.sha256(orjson.dumps([name, output_topic])).hexdigest()[:12]
    return f"{_prefix(name)}-{digest}"


def state_topic(name: str, output_topic: str) -> str:
    return f"{identity(name, output_topic)}-state"


def may_be_state_topic(topic: str, names: Iterable[str]) -> bool:
    """Whether `topic` is named like the state topic of one of these pipelines, with any output."""
    return topic.endswith("-state") and topic.rsplit("-", 2)[0] in map(_prefix, names)


def _prefix(name: str) -> str:
    return f"bbstream-{re.sub(r'[^A-Za-z0-9]+', '-', name)[:100]}"


def ensure_state_topic(cluster: Cluster, name: str) -> Topic:
    topic = cluster.ensure_topic(name, partitions=2, is_compacted=True, **_CONFIGS)
    policy = cluster.config(name, "cleanup.policy")
    if len(topic.partitions) < 2 or policy not in ("compact", None):
        raise BbstreamError(
            f"The state topic {name} must have 2 partitions and cleanup.policy=compact, "
            "or counts would be lost. Alter it, or delete it to count from the start."
        )
    return topic


def commits_so_far(cluster: Cluster, name: str, output_topic: str) -> int:
    """Return a number that rises every few seconds while any copy of the pipeline runs."""
    partition = TopicPartition(state_topic(name, output_topic), ENTRIES)
    return cluster.retry(lambda: cluster.offsets([partition], LATEST), "look")[partition]


class StateTopicReader:
    """Holds the newest value of each key in one partition, as far as it has been read."""

    def __init__(
        self, cluster: Cluster, topic: str, partition: int = ENTRIES, start: int = 0
    ) -> None:
        self.entries: dict[str, bytes] = {}
        self._cluster = cluster
        self._partition = TopicPartition(topic, partition)
        self._next = start

    def catch_up(self, is_owner: bool) -> None:
        cluster, partition = self._cluster, self._partition

        def offset(when: int) -> int:
            # The owner reads up to the uncommitted end, so as not to miss a commit still finishing.
            return cluster.offsets([partition], when, committed=not is_owner)[partition]

        doing = f"let us read {partition.topic}"
        first, end = cluster.retry(lambda: (offset(EARLIEST), offset(LATEST)), doing)
        try:
            if max(first, self._next) < end:
                self._read(max(first, self._next), end)
        except OutOfRange:
            raise BbstreamError(f"{partition.topic} was cut short while it was read.") from None
        self._next = end

    def _read(self, at: int, end: int) -> None:
        with contextlib.closing(open_reader(self._cluster)) as reader:
            reader.add({self._partition: at})
            while at < end:
                if self._cluster.stopping():
                    raise Stopped
                for _, messages in reader.read(0.02, 20_000):
                    at = reader.getters.offset(messages[-1]) + 1
                    self._apply(reader.getters.before(end, messages), reader.getters)
                at = max(at, reader.passed(self._partition))

    def _apply(self, messages: list[Any], getters: Getters) -> None:
        for key, value in zip(
            map(getters.key, messages), map(getters.value, messages), strict=True
        ):
            name = (key or b"").decode(errors="replace")
            if value is None:
                self.entries.pop(name, None)
            else:
                self.entries[name] = value


class Claim:
    """Says on the state topic that this process owns the pipeline. The constructor writes it.

    A `bbstream state` command borrows the pipeline, and passes the state's size in `entries`. From
    that, a `serve` replica works out how long to wait before it takes the pipeline back.
    """

    def __init__(self, cluster: Cluster, topic: Topic, entries: int) -> None:
        self._cluster = cluster
        self._topic = topic
        self._partition = partition = topic.partitions[CLAIMS]
        self._offset = cluster.retry(lambda: self._write(entries), f"write to {partition.topic}")

    def verify(self, *, may_lag: bool = False) -> None:
        """Raise `BbstreamError` unless we still own the pipeline. Asks Kafka, so it may block."""
        name = self._partition.topic
        topic, ends = self._cluster.ends(name, may_lag=may_lag, is_state=True) or (None, {})
        if topic != self._topic:
            raise BbstreamError(
                f"The state topic {name} was deleted or altered while running. "
                "If it is gone, the next run counts from the start."
            )
        if ends[self._partition] > self._offset + 1:
            raise Fenced(
                "Another copy of this pipeline has taken over, and this one is fenced. "
                "A `bbstream state` command does that for a moment. To run two copies, give one "
                "of them another name or output topic."
            )

    def _write(self, entries: int) -> int:
        who = {"host": socket.gethostname(), "pid": os.getpid()}
        owner = orjson.dumps({"version": 1, **who, "entries": entries})
        return send_one(self._cluster, self._partition, b"owner", owner)


def claimed_entries(cluster: Cluster, topic: str) -> int:
    """How many state entries the pipeline's latest owner had read when it wrote its `Claim`."""
    claims = StateTopicReader(cluster, topic, CLAIMS)
    claims.catch_up(is_owner=True)
    return int(orjson.loads(claims.entries.get("owner", b"{}")).get("entries", 0))
