"""A pipeline's compacted state topic: its name, its shape, and reading it back."""

import contextlib
import hashlib
import re
from bisect import bisect_left
from collections.abc import Iterator

import orjson
from kafka import TopicPartition

from bbstream.connectors.kafka.cluster import EARLIEST, LATEST, Cluster, Topic
from bbstream.connectors.kafka.reader import OutOfRange, open_reader
from bbstream.connectors.protocols import Stopped
from bbstream.errors import BbstreamError

ENTRIES, CLAIMS = 0, 1  # its partitions
_CONFIGS = {
    "cleanup.policy": "compact",
    # Only closed segments are compacted, and a restart reads all that is left.
    "segment.bytes": str(64 * 2**20),
    # Keeps compaction away from what `read_state` is reading beside a running pipeline.
    "min.compaction.lag.ms": str(60_000),
}


def identity(name: str, output_topic: str) -> str:
    """The pipeline's transactional id and consumer group. The hash keeps look-alikes apart."""
    digest = hashlib.sha256(orjson.dumps([name, output_topic])).hexdigest()[:12]
    return f"bbstream-{re.sub(r'[^A-Za-z0-9]+', '-', name)[:100]}-{digest}"


def state_topic(name: str, output_topic: str) -> str:
    return f"{identity(name, output_topic)}-state"


def ensure_state_topic(cluster: Cluster, name: str) -> Topic:
    topic = cluster.ensure_topic(name, partitions=2, **_CONFIGS)
    policy = cluster.insist(lambda: cluster.cleanup_policy(name), f"describe {name}")
    if len(topic.partitions) < 2 or policy not in ("compact", None):
        raise BbstreamError(
            f"The state topic {name} must have 2 partitions and cleanup.policy=compact, "
            "or counts would be lost. Alter it, or delete it to count from the start."
        )
    return topic


def read_state(cluster: Cluster, name: str, output_topic: str) -> Iterator[tuple[str, bytes]]:
    """The entries as of the last commit. Creates nothing and disturbs no running copy."""
    topic = state_topic(name, output_topic)
    if cluster.insist(lambda: cluster.topics([topic]), f"let us read {topic}"):
        yield from read_entries(cluster, topic, is_owner=False)


def read_entries(cluster: Cluster, topic: str, is_owner: bool) -> Iterator[tuple[str, bytes]]:
    partition = TopicPartition(topic, ENTRIES)

    def offset(when: int) -> int:
        # The owner has no open transaction, and must not miss one whose marker is on its way.
        return cluster.offsets([partition], when, committed=not is_owner)[partition]

    start, end = cluster.insist(lambda: (offset(EARLIEST), offset(LATEST)), f"let us read {topic}")
    try:
        entries = _latest_values(cluster, partition, start, end) if start < end else {}
    except OutOfRange:
        raise BbstreamError(f"The state topic {topic} was cut while it was read.") from None
    while entries:
        key, value = entries.popitem()
        if value is not None:
            yield (key or b"").decode(errors="replace"), value


def _latest_values(
    cluster: Cluster, partition: TopicPartition, at: int, end: int
) -> dict[bytes | None, bytes | None]:
    latest: dict[bytes | None, bytes | None] = {}
    with contextlib.closing(open_reader(cluster)) as reader:
        reader.add({partition: at})
        key, value, offset = reader.fields.key, reader.fields.value, reader.fields.offset
        while at < end:
            if cluster.stopping():
                raise Stopped
            for _, messages in reader.read(0.02, 20_000):
                at = offset(messages[-1]) + 1
                del messages[bisect_left(messages, end, key=offset) :]
                latest.update(zip(map(key, messages), map(value, messages), strict=True))
            at = max(at, reader.passed(partition))
    return latest
