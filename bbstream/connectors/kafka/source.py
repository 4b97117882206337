"""All partitions of some topics, as one source of events."""

import logging
import time
from bisect import bisect_left
from collections.abc import Callable, Sequence
from itertools import accumulate, chain
from typing import Any, TypeVar

from kafka import TopicPartition

from bbstream.connectors.kafka.cluster import LATEST, Cluster, Offsets
from bbstream.connectors.kafka.positions import as_position, out_of_range, starting_offsets
from bbstream.connectors.kafka.reader import OutOfRange, Run, open_reader
from bbstream.connectors.kafka.watch import Watch
from bbstream.connectors.protocols import Position, Progress, Source
from bbstream.events.messages import MessageDecoder, RawMessages, RegistryUnavailable
from bbstream.events.model import Events

log = logging.getLogger(__name__)

T = TypeVar("T")


class Feed:
    """Messages before they are decoded. `peek` gives the same ones until `advance` is called."""

    def __init__(
        self,
        cluster: Cluster,
        topics: Sequence[str],
        *,
        position: Position | None,
        since: int | None,
        until_end: bool,
    ) -> None:
        self._watch = watch = Watch(cluster, list(dict.fromkeys(topics)))
        doing = f"let us read {', '.join(topics)}"
        self._next = cluster.insist(
            lambda: starting_offsets(cluster, watch.topics, position, since), doing
        )
        self._stops: Offsets | None = None
        if until_end:
            self._stops = cluster.insist(
                lambda: cluster.offsets(self._next, LATEST, committed=True), doing
            )
        self._held: list[Run] = []
        self._just_read: set[TopicPartition] = set()
        self._reader = open_reader(cluster)
        self._reader.add(self._next)
        log.info("Reading %s with %s.", ", ".join(topics), self._reader.name)

    @property
    def is_exhausted(self) -> bool:
        return self._stops is not None and not any(self._backlog().values())

    def peek(self, timeout: float, limit: int, *, keys: bool, times: bool) -> RawMessages | None:
        self._watch.check()
        if not self._held and not self.is_exhausted:
            self._add_new_partitions()
            self._held = self._read(timeout, limit)
            self._just_read = {partition for partition, _ in self._held}
            self._pass_markers()
        return self._as_columns(keys, times) if self._held else None

    def advance(self) -> None:
        for partition, messages in self._held:
            self._next[partition] = self._reader.fields.offset(messages[-1]) + 1
        self._held = []

    def position(self) -> Position:
        return as_position(self._watch.topics, self._next)

    def progress(self) -> Progress:
        reachable, backlog = self._watch.is_reachable, self._backlog()
        caught_up = {
            f"{each.topic}/{each.partition}": reachable and not lag and each not in self._just_read
            for each, lag in backlog.items()
        }
        return Progress(caught_up, reachable, lag=sum(backlog.values()))

    def close(self) -> None:
        self._watch.close()
        self._reader.close()

    def _backlog(self) -> Offsets:
        ends = self._stops or dict.fromkeys(self._next, 0) | self._watch.ends
        return {each: max(0, end - self._next.get(each, 0)) for each, end in ends.items()}

    def _add_new_partitions(self) -> None:
        if not self._stops and (added := self._watch.ends.keys() - self._next.keys()):
            starts = dict.fromkeys(added, 0)
            self._reader.add(starts)
            self._next |= starts
            log.info("Also reading %s.", ", ".join(f"{t}/{i}" for t, i in sorted(added)))

    def _read(self, timeout: float, limit: int) -> list[Run]:
        try:
            runs = self._reader.read(timeout, limit)
        except OutOfRange as error:
            raise out_of_range(error.args[0], self._next[error.args[0]]) from None
        if self._stops:
            offset = self._reader.fields.offset
            for partition, messages in runs:
                del messages[bisect_left(messages, self._stops[partition], key=offset) :]
        return [run for run in runs if run[1]]

    def _pass_markers(self) -> None:
        for partition, lag in self._backlog().items():
            if lag and partition in self._next and partition not in self._just_read:
                at = self._next[partition]
                self._next[partition] = max(at, min(self._reader.passed(partition), at + lag))

    def _as_columns(self, keys: bool, times: bool) -> RawMessages:
        fields = self._reader.fields
        first_rows = accumulate((len(messages) for _, messages in self._held), initial=0)

        def column(field: Callable[[Any], T]) -> list[T]:
            return list(map(field, chain.from_iterable(messages for _, messages in self._held)))

        return RawMessages(
            values=column(fields.value),
            runs=[(each.topic, each.partition, next(first_rows)) for each, _ in self._held],
            offsets=column(fields.offset),
            keys=column(fields.key) if keys else None,
            times=column(fields.time_ms) if times else None,
        )


class _Decoded:
    is_live = True

    def __init__(self, feed: Feed, decoder: MessageDecoder) -> None:
        self._feed = feed
        self._decoder = decoder
        self._registry_is_down = False

    @property
    def is_exhausted(self) -> bool:
        return self._feed.is_exhausted

    def poll(self, timeout: float, limit: int) -> Events | None:
        decoder = self._decoder
        raw = self._feed.peek(timeout, limit, keys=decoder.needs_keys, times=decoder.needs_times)
        if raw is None:
            return None
        try:
            events = decoder.decode(raw)
        except RegistryUnavailable as error:
            if not self._registry_is_down:
                log.warning("%s Waiting.", error)
            self._registry_is_down = True
            time.sleep(max(timeout, 0.2))
            return None
        self._registry_is_down = False
        self._feed.advance()
        return events

    def position(self) -> Position:
        return self._feed.position()

    def progress(self) -> Progress:
        progress = self._feed.progress()
        if self._registry_is_down:
            return Progress(dict.fromkeys(progress.caught_up, False), False, progress.lag)
        return progress

    def close(self) -> None:
        self._feed.close()


def open_topics(
    cluster: Cluster,
    topics: Sequence[str],
    decoder: MessageDecoder,
    *,
    position: Position | None,
    since: int | None,
    until_end: bool,
) -> Source:
    """Start at `position`, else at `since` (epoch microseconds), else at the earliest offsets."""
    feed = Feed(cluster, topics, position=position, since=since, until_end=until_end)
    return _Decoded(feed, decoder)
