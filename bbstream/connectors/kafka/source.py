"""All partitions of some topics, as one source."""

import logging
import math
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import partial
from itertools import accumulate, chain
from typing import Any, Generic, Protocol, TypeVar

from bbstream.clock import SYSTEM_CLOCK, wait_until
from bbstream.connectors.kafka.cluster import LATEST, Cluster, Offsets
from bbstream.connectors.kafka.monitor import TopicMonitor
from bbstream.connectors.kafka.positions import (
    DataLoss,
    as_position,
    out_of_range,
    starting_offsets,
)
from bbstream.connectors.kafka.reader import OutOfRange, PartitionRun, open_reader
from bbstream.connectors.protocols import Position, Progress
from bbstream.events.binary.registry import RegistryUnavailable
from bbstream.events.messages import RawMessages

logger = logging.getLogger(__name__)

T = TypeVar("T")
T_co = TypeVar("T_co", covariant=True)

_REGISTRY_RETRY_SECONDS = 0.25
_MESSAGES_PER_TURN = 10_000
_PAUSE_SECONDS_EACH, _LONGEST_PAUSE_SECONDS = 0.02, 0.5
_TRAILING_OFFSETS = 2  # a lag this small may be just transaction markers, so isn't a backlog


class BatchDecoder(Protocol[T_co]):
    needs_keys: bool
    needs_times: bool
    needs_headers: bool

    def saved(self) -> Position:
        """Return the decoder's own state, which is saved with the position."""

    def decode(self, messages: RawMessages) -> T_co:
        """If this raises `RegistryUnavailable`, the source calls it again with these messages."""


class TopicSource(Generic[T]):
    """Starts at `position`, else at `since` (epoch microseconds), else at the earliest offsets."""

    is_live = can_reopen = True

    def __init__(
        self,
        cluster: Cluster,
        topics: Sequence[str],
        decoder: BatchDecoder[T],
        *,
        position: Position | None = None,
        since: int | None = None,
        until_end: bool = False,
        skips_lost: bool = False,
    ) -> None:
        self._cluster = cluster
        self._topics = list(dict.fromkeys(topics))
        self._decoder = decoder
        self._until_end = until_end
        self._skips_lost = skips_lost
        self._registry_is_down = False
        self._held: list[PartitionRun] = []
        self._open(position, since)

    @property
    def is_exhausted(self) -> bool:
        return self._stops is not None and not any(self._backlog().values())

    def poll(self, timeout: float, limit: int) -> T | None:
        with ExitStack() as turn:
            return self._poll(timeout, limit, turn)

    def position(self) -> Position:
        return as_position(self._monitor.topics, self._next) | self._decoder.saved()

    def progress(self) -> Progress:
        reachable = self._monitor.is_reachable and not self._registry_is_down
        backlog, caught_up, unread = self._backlog(), {}, {}
        for each, lag in backlog.items():
            name = f"{each.topic}/{each.partition}"
            caught_up[name] = reachable and not lag
            if lag and not self._until_end:
                start = self._next.get(each, 0)
                unread[name] = range(start, start + lag)
        return Progress(caught_up, reachable, lag=sum(backlog.values()), unread=unread)

    def close(self) -> None:
        self._monitor.close()
        self._cluster.sources.discard(self)
        if self._has_started:
            self._reader.close()

    def _poll(self, timeout: float, limit: int, turn: ExitStack) -> T | None:
        try:
            self._monitor.check()
            if not self._held and not self.is_exhausted:
                self._fetch(timeout, limit, turn)
        except DataLoss:
            if not self._skips_lost:
                raise
            turn.close()
            self.close()
            self._open(self.position(), None)
        if not self._held:
            return None
        try:
            decoded = self._decoder.decode(self._as_columns())
        except RegistryUnavailable as error:
            if not self._registry_is_down:
                logger.warning("Waiting, because %s.", error)
            self._registry_is_down = True
            turn.close()
            time.sleep(_REGISTRY_RETRY_SECONDS)
            return None
        for partition, messages in self._held:
            self._next[partition] = self._reader.getters.offset(messages[-1]) + 1
        self._held, self._registry_is_down = [], False
        return decoded

    def _open(self, position: Position | None, since: int | None) -> None:
        cluster, doing = self._cluster, f"let us read {', '.join(self._topics)}"
        self._monitor = TopicMonitor(cluster, self._topics)
        start = partial(starting_offsets, cluster, self._monitor.topics, position, since)
        try:
            self._next = cluster.retry(partial(start, self._skips_lost), doing)
            ends = partial(cluster.offsets, self._next, LATEST, committed=True)
            self._stops = cluster.retry(ends, doing) if self._until_end else None
        except BaseException:
            self._monitor.close()
            raise
        self._held = []
        self._has_started = self._is_idle = False
        self._read_at = -math.inf

    def _start(self) -> None:
        """Start the reader at the first poll, since some sources are opened only to check them."""
        # Each reader that fails to connect leaves a thread behind, so wait out an outage first.
        if not self._monitor.is_reachable:
            self._cluster.retry(partial(self._cluster.offsets, self._next, LATEST), "connect")
        self._reader = open_reader(self._cluster, on_demand=self._cluster.is_shared)
        self._cluster.sources.add(self)
        self._has_started = True
        self._reader.add(self._next)
        logger.info("Reading %s with %s.", ", ".join(self._monitor.topics), self._reader.name)

    def _fetch(self, timeout: float, limit: int, turn: ExitStack) -> None:
        """Read the next messages into `_held`. Pipelines that share a process take turns at the
        CPU. Ours is entered on the `turn` stack, so the caller still has it while decoding."""
        if not self._has_started:
            self._start()
        self._add_new_partitions()
        if not self._cluster.is_shared:
            self._held = self._read(timeout, limit)
        elif self._await_next_read(timeout):
            self._read_in_turn(timeout, limit, turn)
        else:
            return
        self._pass_markers()

    def _await_next_read(self, timeout: float) -> bool:
        """Pause between reads when many sources share a process. Return False at the timeout.

        A read of a few events costs about as much as one of a few hundred. So the more sources
        there are, the longer each lets its events gather, unless it has fallen behind.
        """
        if not self._is_idle and max(self._backlog().values(), default=0) > _TRAILING_OFFSETS:
            return True
        pause = min(_LONGEST_PAUSE_SECONDS, _PAUSE_SECONDS_EACH * len(self._cluster.sources))
        if not wait_until(self._read_at + pause, SYSTEM_CLOCK, timeout):
            return False
        if not self._is_idle:
            return True
        self._monitor.grew.clear()  # when idle, don't fetch until the monitor sees new messages
        return any(self._backlog().values()) or self._monitor.grew.wait(timeout)

    def _read_in_turn(self, timeout: float, limit: int, turn: ExitStack) -> None:
        """Wait for the brokers, and only then take a turn at the CPU to unpack what they sent."""
        self._read_at = time.monotonic()
        self._reader.fetch(timeout)
        turn.enter_context(self._cluster.turns.take("decode"))
        limit = limit if self._cluster.uses_confluent else min(limit, _MESSAGES_PER_TURN)
        self._held = [] if self._cluster.stopping() else self._read(0, limit)
        self._is_idle = not self._held

    def _backlog(self) -> Offsets:
        ends = self._stops or dict.fromkeys(self._next, 0) | self._monitor.ends
        return {each: max(0, end - self._next.get(each, 0)) for each, end in ends.items()}

    def _add_new_partitions(self) -> None:
        if not self._stops and (added := self._monitor.ends.keys() - self._next.keys()):
            starts = dict.fromkeys(added, 0)
            self._reader.add(starts)
            self._next |= starts
            logger.info("Also reading %s.", ", ".join(f"{t}/{i}" for t, i in sorted(added)))

    def _read(self, timeout: float, limit: int) -> list[PartitionRun]:
        try:
            runs = self._reader.read(timeout, limit)
        except OutOfRange as error:
            raise out_of_range(error.args[0], self._next[error.args[0]]) from None
        if stops := self._stops:
            runs = [(each, self._reader.getters.before(stops[each], run)) for each, run in runs]
        return [run for run in runs if run[1]]

    def _pass_markers(self) -> None:
        """Move past transaction markers and aborted messages, which would look like lag."""
        just_read = {partition for partition, _ in self._held}
        for partition, lag in self._backlog().items():
            if lag and partition in self._next and partition not in just_read:
                at = self._next[partition]
                self._next[partition] = max(at, min(self._reader.passed(partition), at + lag))

    def _as_columns(self) -> RawMessages:
        getters = self._reader.getters
        first_rows = accumulate((len(messages) for _, messages in self._held), initial=0)

        def column(getter: Callable[[Any], Any]) -> list[Any]:
            return list(map(getter, chain.from_iterable(messages for _, messages in self._held)))

        return RawMessages(
            values=column(getters.value),
            runs=[(each.topic, each.partition, next(first_rows)) for each, _ in self._held],
            offsets=column(getters.offset),
            keys=column(getters.key) if self._decoder.needs_keys else None,
            times=column(getters.time_ms) if self._decoder.needs_times else None,
            headers=column(getters.headers) if self._decoder.needs_headers else None,
        )
