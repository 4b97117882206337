"""The offsets at which reading starts, and the forms in which that position is saved.

{"kind": "kafka", "topics": {"payments": {"id": "...", "offsets": [1041, 998]}}}
{"kind": "kafka", "topics": {"payments": {"since": 1767225600000000}}}
{"kind": "kafka", "since": 1767225600000000}

Under `parse as cri`, a "partial" entry holds log lines whose last piece has not arrived yet.
"""

import logging
import time
from collections.abc import Mapping

from kafka import TopicPartition

from bbstream.connectors.kafka.cluster import EARLIEST, LATEST, Cluster, Offsets, Topic
from bbstream.connectors.protocols import Position
from bbstream.errors import BbstreamError

logger = logging.getLogger(__name__)

_RECOUNT = "To count again from what the topic holds now, run `bbstream state reset SPEC`."
_CLOCK_SKEW_SECONDS = 60


class DataLoss(BbstreamError):
    """The next events to read are no longer there."""

    def __init__(self, what: str) -> None:
        keep = "To keep the counts and go on from what is left, pass --on-data-loss skip."
        super().__init__(f"{what}. {keep} {_RECOUNT}")


def as_position(topics: Mapping[str, Topic], offsets: Offsets) -> Position:
    saved: Position = {name: {"id": topic.id, "offsets": []} for name, topic in topics.items()}
    for partition in sorted(offsets):
        saved[partition.topic]["offsets"].append(offsets[partition])
    return {"kind": "kafka", "topics": saved}


def saved_offsets(position: Position) -> Offsets:
    return {
        TopicPartition(name, index): offset
        for name, topic in position.get("topics", {}).items()
        for index, offset in enumerate(topic.get("offsets", ()))
    }


def starting_offsets(
    cluster: Cluster,
    topics: Mapping[str, Topic],
    position: Position | None,
    since: int | None,
    skips_lost: bool,
) -> Offsets:
    """A saved position wins over `since`. This asks the cluster, so it may block."""
    if position is None or "since" in position:
        saved = dict.fromkeys(topics, position or {"since": since})
    else:
        saved = position.get("topics", {}) if position.get("kind") == "kafka" else {}
    if saved.keys() != topics.keys():
        raise BbstreamError(
            f"The saved state comes from another input than {', '.join(topics)}. "
            f"To keep its counts, run `bbstream state migrate SPEC`. {_RECOUNT}"
        )
    starts: Offsets = {}
    for name, topic in topics.items():
        if "since" in saved[name]:
            starts |= _offsets_since(cluster, topic.partitions, saved[name]["since"])
        elif saved[name]["id"] == topic.id:
            # A partition that was added since is read from its very first offset.
            own = dict.fromkeys(topic.partitions, 0) | saved_offsets(
                {"topics": {name: saved[name]}}
            )
            starts |= _still_there(cluster, own, skips_lost)
        elif skips_lost:
            logger.warning(
                "%s was recreated, so it is read from its start. Any events that were "
                "unread in the old one are lost.",
                name,
            )
            starts |= cluster.offsets(topic.partitions, EARLIEST)
        else:
            raise recreated(name)
    return starts


def recreated(topic: str) -> DataLoss:
    return DataLoss(f"The topic {topic} was deleted and recreated, so our position in it is void")


def out_of_range(partition: TopicPartition, offset: int) -> DataLoss:
    return DataLoss(
        f"{partition.topic}/{partition.partition} no longer has offset {offset}, the next to read: "
        f"retention deleted events before they were counted, or the topic was truncated or "
        f"recreated"
    )


def _still_there(cluster: Cluster, starts: Offsets, skips_lost: bool) -> Offsets:
    firsts, ends = cluster.offsets(starts, EARLIEST), cluster.offsets(starts, LATEST)
    nearest = {each: min(max(at, firsts[each]), ends[each]) for each, at in starts.items()}
    for (topic, index), at in starts.items():
        if (now := nearest[TopicPartition(topic, index)]) == at:
            continue
        if not skips_lost:
            raise out_of_range(TopicPartition(topic, index), at)
        if now > at:
            message = "%s/%d: skipped %d offsets that were deleted before they were read."
        else:
            message = "%s/%d: went back %d offsets, as the partition was truncated."
        logger.warning(message, topic, index, abs(now - at))
    return nearest


def _offsets_since(
    cluster: Cluster, partitions: list[TopicPartition], since: int | None
) -> Offsets:
    if since is None:
        return cluster.offsets(partitions, EARLIEST)
    if since / 1e6 > time.time() + _CLOCK_SKEW_SECONDS:
        raise BbstreamError("--since is in the future. A time with no zone is read as UTC.")
    # Ask for the ends first, so that a message that arrives between the two requests is read.
    ends = cluster.offsets(partitions, LATEST)
    found = cluster.offsets(partitions, max(0, since // 1000))
    return {partition: at if at >= 0 else ends[partition] for partition, at in found.items()}
