"""Showing our progress to consumer-lag tools. Nothing is ever read back from the group."""

import contextlib
import logging
import threading
import time

from kafka import errors

from bbstream.connectors.kafka.background import PeriodicTask, call
from bbstream.connectors.kafka.cluster import Cluster, Offsets

logger = logging.getLogger(__name__)

# Offsets are committed again though unchanged, because those of a group with no members expire.
_REFRESH_SECONDS = 600


class LagGroup:
    """Commits the newest `offsets` once a second, so that no transaction waits for it."""

    def __init__(self, cluster: Cluster, name: str) -> None:
        self.offsets: Offsets = {}
        self._cluster = cluster
        self._name = name
        self._shown: Offsets = {}
        self._refresh_at = 0.0
        self._is_refused = False
        self._lock = threading.Lock()
        self._task = PeriodicTask(self._show, f"commit offsets to the group {name}")

    def close(self) -> None:
        self._task.close()
        with contextlib.suppress(errors.KafkaError):
            call(self._show, timeout=2)

    def _show(self) -> None:
        with self._lock:
            offsets = self.offsets
            is_news = offsets != self._shown or time.monotonic() > self._refresh_at
            if offsets and is_news and not self._is_refused:
                self._commit(offsets)
                self._shown, self._refresh_at = offsets, time.monotonic() + _REFRESH_SECONDS

    def _commit(self, offsets: Offsets) -> None:
        try:
            self._cluster.commit_offsets(self._name, offsets)
        except errors.AuthorizationError:
            self._is_refused = True
            logger.warning("Lag tools won't see this run: it may not use the group %s.", self._name)
