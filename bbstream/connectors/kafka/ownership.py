"""Which copy of a pipeline may write its state: the one that claimed it last.

A claim is a message in a partition of its own, so the owner is whoever wrote at that partition's
end. A copy claims before it fences the others. One that finds itself fenced can then tell whether
it was replaced or only timed out, and two copies never fence each other in turn.
"""

import os
import socket

import orjson

from bbstream.connectors.kafka.cluster import Cluster, Topic
from bbstream.connectors.kafka.python_producer import send_one
from bbstream.connectors.kafka.state_topic import CLAIMS, StateTopicReader
from bbstream.connectors.protocols import Fenced
from bbstream.errors import BbstreamError


class Claim:
    """Making one writes the claim.

    A `state` command passes how many `entries` it has read, so that a replica knows how long to
    wait before it takes the pipeline back.
    """

    def __init__(self, cluster: Cluster, topic: Topic, entries: int) -> None:
        self._cluster = cluster
        self._topic = topic
        self._partition = partition = topic.partitions[CLAIMS]
        self._offset = cluster.retry(lambda: self._write(entries), f"write to {partition.topic}")

    def verify(self, *, may_lag: bool = False) -> None:
        """Raise `BbstreamError` unless the claim stands. Asks the cluster, so it may block."""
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
    """Return the `entries` of the newest claim."""
    claims = StateTopicReader(cluster, topic, CLAIMS)
    claims.catch_up(is_owner=True)
    return int(orjson.loads(claims.entries.get("owner", b"{}")).get("entries", 0))
