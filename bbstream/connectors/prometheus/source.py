"""Prometheus as a `Source`. A thread reads and decodes ranges ahead, and `poll` hands them over."""

import logging
import queue
import threading
import time
import zlib
from collections.abc import Sequence
from contextlib import closing, suppress
from typing import Generic, NamedTuple, Self, TypeVar

import orjson

from bbstream.clock import wall_clock
from bbstream.connectors.prometheus import scrapes
from bbstream.connectors.prometheus.client import Client, Refused, Unavailable, minute_of
from bbstream.connectors.prometheus.decoding import PARTITION, RiseDecoder
from bbstream.connectors.prometheus.ranges import WARM_UP, Range, RangeReader
from bbstream.connectors.prometheus.series import REPLICA_LABELS, SeriesSnapshot, SeriesTable
from bbstream.connectors.protocols import Position, Progress
from bbstream.errors import BbstreamError, UsageError
from bbstream.spec.addresses import Address
from bbstream.spec.durations import SECOND, UNITS

logger = logging.getLogger(__name__)

T = TypeVar("T")

_KIND, _VERSION = "prometheus", 1  # saved in each position, and checked on resuming
_HISTORY = 30 * UNITS["d"] // 1000  # milliseconds of history that `until_end` reads by default
# Seconds between polls once caught up: with no window, with a long window, and on a slow server.
_PLAIN_REST, _USUAL_REST, _LONGEST_REST = 1, 5, 15
_PATIENCE = 30  # seconds of an outage that `until_end` waits out before it fails
# Claim to be caught up for only this long after a read. The engine treats an input that stays
# caught up for a minute as idle, and closes its windows.
_FRESH_SECONDS = 30
# Report an outage only if the newest sample is older than the grace plus this many milliseconds.
_LEAST_SILENCE = 30_000


class ReadPosition(NamedTuple):
    """Where to resume reading Prometheus. Times are in milliseconds."""

    since: int  # a counter's increases before this time are not counted
    time: int  # how far samples have been read
    snapshot: SeriesSnapshot
    checksum: int = 0  # a CRC of the URL, selectors and replica labels, to notice a change

    @classmethod
    def starting(cls, microseconds: int) -> Self:
        since = microseconds // 1000
        return cls(since, max(0, since - WARM_UP), SeriesSnapshot.read(None))

    @classmethod
    def read(cls, position: Position) -> Self:
        try:
            if (position["kind"], position["version"]) == (_KIND, _VERSION):
                snapshot = SeriesSnapshot.read(position.get("series"))
                return cls(position["since"], position["time"], snapshot, position["checksum"])
        except (KeyError, TypeError, ValueError, zlib.error):
            pass
        raise BbstreamError(
            "The saved position is from another kind of input, or from a newer bbstream. "
            "Use another --state folder, or `bbstream state reset` to count afresh."
        )

    def for_selection(self, selection: Sequence[str]) -> Self:
        """If the choice of series has changed, step back to read each series' starting value.

        Otherwise each series that a wider selector adds would seem new, and count its whole past.
        """
        if (checksum := zlib.crc32(orjson.dumps(selection))) == self.checksum:
            return self
        start = self.starting(1000 * max(self.since, self.time))
        return start._replace(snapshot=self.snapshot, checksum=checksum)

    def saved(self) -> Position:
        series = {"series": self.snapshot.saved} if self.snapshot.labels else {}
        times = {"since": self.since, "time": self.time, "checksum": self.checksum}
        return {"kind": _KIND, "version": _VERSION} | times | series


class _Batch(NamedTuple, Generic[T]):
    decoded: T
    position: ReadPosition
    is_newest: bool
    why: str | None  # why Prometheus has no new samples of some or all counters
    ended: str | None  # names counters with no recent samples, which fail a gate even if idle
    read_at: float


class CounterSource(Generic[T]):
    """Starts at `position`, else at `since` (epoch microseconds), else at the present.

    With `until_end` it stops at `until` or else the present, and by default starts 30 days before.
    """

    is_live = can_reopen = True

    def __init__(
        self,
        address: Address,
        decoder: RiseDecoder[T],
        *,
        position: Position | None = None,
        since: int | None = None,
        until_end: bool = False,
        until: int | None = None,
    ) -> None:
        if not address.names[1:]:
            raise UsageError("Name a counter after the URL: prometheus:URL http_requests_total")
        self.is_exhausted = False
        self._client, self._selectors, self._decoder = Client(address), address.names[1:], decoder
        self._options = decoder.options
        present = self._present()
        self._end = min(present, present if until is None else until // 1000) if until_end else None
        window = self._options.window
        quarter = window.step / SECOND / 4 if window else _PLAIN_REST
        self._rest = min(quarter, _USUAL_REST)
        if since is None:
            since = 1000 * (present if self._end is None else self._end - _HISTORY)
            since = window.start(window.step_of(since)) if window else since
        selection = [*address.shown, *sorted({*REPLICA_LABELS} & {*self._options.labels})]
        start = ReadPosition.read(position) if position else ReadPosition.starting(since)
        self._position = start.for_selection(selection)
        self._last: _Batch[T] | None = None
        self._outage: str | None = None  # why the last request failed
        self._logged: str | None = None
        self._batches: queue.Queue[_Batch[T] | BaseException] = queue.Queue(2)
        self._is_closed = threading.Event()
        # Give the reading thread our thread's name, since `serve` starts each log line with it.
        name = threading.current_thread().name
        self._thread = threading.Thread(target=self._read_ahead, name=name, daemon=True)

    def poll(self, timeout: float, limit: int) -> T | None:
        if self._thread.ident is None:
            self._thread.start()
        try:
            batch = self._batches.get(timeout=0 if self.is_exhausted else timeout)
        except queue.Empty:
            return None
        if isinstance(batch, BaseException):
            raise batch
        self._last, self._position = batch, batch.position
        self.is_exhausted = batch.is_newest and self._end is not None
        return batch.decoded

    def position(self) -> Position:
        return self._position.saved()

    def progress(self) -> Progress:
        last, why = self._last, self._why
        is_fresh = last and last.is_newest and time.monotonic() - last.read_at < _FRESH_SECONDS
        start, end = self._position.time // 1000, (self._end or self._present()) // 1000
        unread = range(0) if is_fresh else range(start, max(start + 1, end))
        return Progress(
            {PARTITION: not (unread or self._outage)},
            reachable=why is None,
            lag=len(unread),
            unread={PARTITION: unread} if unread and not (why or self._end) else {},
            why=why,
        )

    def close(self) -> None:
        """Stop reading. If the newest events may be missing, add a warning that fails any gate."""
        why = self._why or (self._last.ended if self._last else None)
        if self._thread.ident and not (why or (self._last and self._last.is_newest)):
            why = f"{self._client.name} was read only up to {minute_of(self._position.time)}"
        if why and not self._is_closed.is_set():
            self._options.warnings.add(f"the newest events may be missing: {why}", closes_gate=True)
        self._is_closed.set()
        if self._thread.ident is None:
            self._client.close()
        with suppress(queue.Empty):
            while True:
                self._batches.get_nowait()
        if self._thread.ident:
            self._thread.join(timeout=1)  # a thread that awaits a reply is left to end by itself

    @property
    def _why(self) -> str | None:
        return self._outage or (self._last.why if self._last else None)

    def _present(self) -> int:
        """The time up to which to read: now minus the grace, as samples arrive with a delay."""
        return wall_clock() // 1000 - self._options.grace

    def _read_ahead(self) -> None:
        try:
            with closing(self._client):
                self._read_ranges()
        except BaseException as error:
            self._batches.put(error)

    def _read_ranges(self) -> None:
        position = self._position
        table = SeriesTable(position.snapshot, self._options.labels)
        reader = RangeReader(
            self._client, self._selectors, self._options, table, position.since, position.time
        )
        is_checked, worked_at = False, None
        while not self._is_closed.is_set():
            began = time.monotonic()
            try:
                if not is_checked:
                    now = wall_clock() // 1000
                    self._decoder.check(self._client, reader.check(now), now)
                    is_checked, worked_at = True, began
                batch = self._next_batch(reader)
            except Unavailable as error:
                self._wait_out(error, worked_at)
                continue
            worked_at, self._outage = time.monotonic(), None
            self._log(batch.why if self._end is None else None)
            self._batches.put(batch)
            if batch.is_newest and self._end is not None:
                return
            if batch.is_newest:  # a server that is slow to answer is asked less often
                self._is_closed.wait(max(self._rest, min(10 * (worked_at - began), _LONGEST_REST)))

    def _next_batch(self, reader: RangeReader) -> _Batch[T]:
        start, table = reader.time, reader.table
        part = reader.read(end := max(start, self._end or self._present()))
        is_last = part.is_newest and self._end is not None
        decoded = self._decoder.decode(
            table, part.rises, max(start, reader.since), reader.time, is_last
        )
        table.forget(reader.time)
        position = self._position._replace(time=reader.time, snapshot=table.snapshot)
        ended = scrapes.ended(table, reader.since, end) if part.is_newest else None
        why = self._unseen(part, position)
        return _Batch(decoded, position, part.is_newest, why, ended, time.monotonic())

    def _unseen(self, part: Range, position: ReadPosition) -> str | None:
        """Why some counters have no new samples though Prometheus answers, or else None."""
        if part.failing or not part.is_newest or self._end is not None:
            return part.failing
        last, end = position.snapshot.last, self._present()
        gap = last["gap"][last["time"].argmax()] if len(last) else 0
        if end - position.time <= max(_LEAST_SILENCE, min(2 * gap, WARM_UP)):
            return None
        return (
            f"{self._client.name} has no samples of the counters after {minute_of(position.time)}"
        )

    def _wait_out(self, error: Unavailable, worked_at: float | None) -> None:
        """Pause before a retry. Raise for a bad URL or login, or if `until_end` has to fail."""
        if worked_at is None:
            is_fatal = self._end is not None or isinstance(error, Refused)
        else:
            is_fatal = self._end is not None and time.monotonic() - worked_at > _PATIENCE
        if is_fatal:
            raise error.fatal() from None
        self._outage = str(error)
        self._log(self._outage)
        self._is_closed.wait(self._rest)

    def _log(self, why: str | None) -> None:
        if why and why != self._logged and not self._is_closed.is_set():
            logger.warning("Waiting for samples, because %s.", why)
        elif self._logged and not why:
            logger.info("Reading %s again.", self._client.name)
        self._logged = why
