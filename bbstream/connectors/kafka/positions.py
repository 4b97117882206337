"""Where reading starts, and how that is saved.

{"kind": "kafka", "topics": {"payments": {"id": "...", "offsets": [1041, 998]}}}
{"kind": "kafka", "since": 1767225600000000}
"""

import time
from collections.abc import Mapping

from kafka import TopicPartition

from bbstream.connectors.kafka.cluster import EARLIEST, LATEST, Cluster, Offsets, Topic
from bbstream.connectors.protocols import Position
from bbstream.errors import BbstreamError

_RECOUNT = "To count again from what the topic holds now, run `bbstream state reset SPEC`."
_CLOCK_SKEW_SECONDS = 60


def as_position(topics: Mapping[str, Topic], offsets: Offsets) -> Position:
    saved: Position = {name: {"id": topic.id, "offsets": []} for name, topic in topics.items()}
    for partition in sorted(offsets):
        saved[partition.topic]["offsets"].append(offsets[partition])
    return {"kind": "kafka", "topics": saved}


def saved_offsets(position: Position) -> Offsets:
    return {
        TopicPartition(name, index): offset
        for name, topic in position.get("topics", {}).items()
        for index, offset in enumerate(topic["offsets"])
    }


def starting_offsets(
    cluster: Cluster, topics: Mapping[str, Topic], position: Position | None, since: int | None
) -> Offsets:
    """A saved position wins over `since`. Asks the cluster, so it may block."""
    partitions = [partition for topic in topics.values() for partition in topic.partitions]
    if position is not None and "since" not in position:
        _check_topics(topics, position)
        # A partition that was added since is read from its very first offset.
        starts = dict.fromkeys(partitions, 0) | saved_offsets(position)
        _check_offsets(cluster, starts)
        return starts
    since = position["since"] if position else since
    if since is None:
        return cluster.offsets(partitions, EARLIEST)
    return _offsets_since(cluster, partitions, since)


def recreated(topic: str) -> BbstreamError:
    return BbstreamError(
        f"The topic {topic} was deleted and recreated, so our position in it is void. {_RECOUNT}"
    )


def out_of_range(partition: TopicPartition, offset: int) -> BbstreamError:
    return BbstreamError(
        f"{partition.topic}/{partition.partition} no longer has offset {offset}, the next to read: "
        f"retention deleted events before they were counted, or the topic was truncated or "
        f"recreated. {_RECOUNT}"
    )


def _check_topics(topics: Mapping[str, Topic], position: Position) -> None:
    saved = position.get("topics", {}) if position.get("kind") == "kafka" else {}
    if saved.keys() != topics.keys():
        raise BbstreamError(
            f"The saved state comes from another input than {', '.join(topics)}. {_RECOUNT}"
        )
    for name, topic in topics.items():
        if saved[name]["id"] != topic.id:
            raise recreated(name)


def _check_offsets(cluster: Cluster, starts: Offsets) -> None:
    firsts, ends = cluster.offsets(starts, EARLIEST), cluster.offsets(starts, LATEST)
    for partition, offset in starts.items():
        if not firsts[partition] <= offset <= ends[partition]:
            raise out_of_range(partition, offset)


def _offsets_since(cluster: Cluster, partitions: list[TopicPartition], since: int) -> Offsets:
    if since / 1e6 > time.time() + _CLOCK_SKEW_SECONDS:
        raise BbstreamError("--since is in the future. A time with no zone is read as UTC.")
    # The ends come first, so that a message that arrives between the two questions is read.
    ends = cluster.offsets(partitions, LATEST)
    found = cluster.offsets(partitions, max(0, since // 1000))
    return {partition: at if at >= 0 else ends[partition] for partition, at in found.items()}
