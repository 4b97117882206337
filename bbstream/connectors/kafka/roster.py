"""The replicas' announcements to each other, in the first partition of their group's topic."""

import math
import time
from collections.abc import Callable, Mapping

from bbstream.connectors.kafka.background import PeriodicTask, call
from bbstream.connectors.kafka.cluster import Cluster, Topic
from bbstream.connectors.kafka.python_producer import send_one
from bbstream.connectors.kafka.state_topic import StateTopicReader

_POLL_SECONDS = 0.2
_SEND_SECONDS = 10


class Roster:
    """Sends this member's `announcement` whenever it changes, and reads everyone's.

    Making one does both once, and reads back `history_seconds`.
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
        self.announcements: Mapping[str, bytes] = {}  # the newest of each member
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
            self.announcements = {**self.announcements, **self._reader.entries}
            self._on_change()
