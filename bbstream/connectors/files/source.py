"""Files as a `Source`. One thread reads ahead, several decode, and `poll` hands over in order."""

import os
import queue
import sys
import threading
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from time import monotonic

from bbstream.connectors.files.cursors import from_position, stamp_of, to_position
from bbstream.connectors.files.feed import Feed, ReadResult
from bbstream.connectors.files.paths import require_files
from bbstream.connectors.protocols import Position, Progress, Source
from bbstream.events.json.workers import Workers
from bbstream.events.model import Events
from bbstream.events.reader import EventReader

_MOST_DECODERS = 8  # more decoding threads don't help, as one thread reads and one counts
# How often followed files are checked. Each check that finds a line makes the pipeline run, so a
# pipeline that shares its process with others, as under `serve`, checks less often.
_FOLLOW_SECONDS, _SHARED_FOLLOW_SECONDS = 0.05, 0.5

# An item in the read-ahead queue: a result and its events to come, an error, or None at the end.
_Item = tuple[ReadResult, Future[Events] | None] | BaseException | None


def open_files(
    names: Sequence[str],
    reader: EventReader,
    *,
    follow: bool = False,
    position: Position | None = None,
    will_resume: bool = False,
    is_shared: bool = False,
) -> Source:
    """Opens the inputs as one source. Each name is a path, a glob, a folder or `-`."""
    require_files(names)
    feed = Feed(names, reader, follow, from_position(position) if position else [], will_resume)
    pause = _SHARED_FOLLOW_SECONDS if is_shared else _FOLLOW_SECONDS
    return _FileSource(feed, follow, pause, reader.workers)


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1


class _FileSource:
    def __init__(self, feed: Feed, follow: bool, pause: float, workers: Workers) -> None:
        self.can_reopen = all(each.cursor is not None for each in feed.inputs)
        self.is_live = follow or not self.can_reopen
        self.is_exhausted = False
        self._feed = feed
        self._follow, self._pause = follow, pause
        self._cursors = dict.fromkeys(feed.cursors)
        self._open = dict.fromkeys(feed.inputs, False)  # whether each input is caught up
        self._is_caught_up = False
        decoders = min(_cores(), _MOST_DECODERS)
        self._workers, workers.is_allowed = workers, decoders > 1
        self._items: queue.Queue[_Item] = queue.Queue(decoders + 2)  # so no decoder sits idle
        self._decoders = ThreadPoolExecutor(decoders, "bbstream-decode")
        self._is_closed = threading.Event()
        # The thread is a daemon, so that a read blocked on a pipe can't stop the process exiting.
        self._thread = threading.Thread(target=self._read_ahead, name="bbstream-read", daemon=True)
        self._thread.start()

    def poll(self, timeout: float, limit: int) -> Events | None:
        deadline = monotonic() + timeout
        self._is_caught_up = False
        while not self.is_exhausted:
            try:
                item = self._items.get(timeout=max(deadline - monotonic(), 0))
            except queue.Empty:
                self._is_caught_up = True
                break
            if isinstance(item, BaseException):
                raise item
            if item is None:
                self.is_exhausted = True
            elif events := self._hand_over(*item):
                return events
        return None

    def position(self) -> Position:
        return to_position(self._cursors)

    def progress(self) -> Progress:
        caught_up = {each.name: own or self._is_caught_up for each, own in self._open.items()}
        if self.is_live:
            return Progress(caught_up)
        size = sum(each.status.st_size for each in self._feed.inputs)
        read = sum(each.offset for each in self._feed.inputs)
        return Progress(
            caught_up, fraction=1.0 if self.is_exhausted or read >= size else read / size
        )

    def close(self) -> None:
        self._is_closed.set()
        self._decoders.shutdown(cancel_futures=True)
        self._workers.close()
        with suppress(queue.Empty):
            while True:
                self._items.get_nowait()
        if all(each.cursor for each in self._feed.inputs):
            self._thread.join(timeout=1)

    def _read_ahead(self) -> None:
        try:
            for result in self._feed.results():
                if self._is_closed.wait(0 if result else self._pause):
                    return
                if result:
                    decoding = self._decoders.submit(result.block.decode) if result.block else None
                    self._items.put((result, decoding))
            self._items.put(None)
        except BaseException as error:
            self._items.put(error)

    def _hand_over(self, result: ReadResult, decoding: Future[Events] | None) -> Events | None:
        """Returns a block's events. Cursors move only here, so a saved position skips no event."""
        partitions = ((result.input.name, 0),)
        events = replace(decoding.result(), partitions=partitions) if decoding else None
        self._open[result.input] = result.is_caught_up
        if result.is_end:
            del self._open[result.input]
        if (cursor := result.input.cursor) is None:
            return events
        if result.copied:
            same_file = (cursor.path, cursor.inode)
            self._cursors = {c: None for c in self._cursors if (c.path, c.inode) != same_file}
            cursor.mark = result.copied
        self._cursors[cursor] = None
        cursor.stamp = stamp_of(result.input.status) if result.is_end and not self._follow else None
        if result.is_truncated:
            del self._cursors[cursor]
        if events and result.block:
            cursor.mark = result.block.end
            cursor.retry = result.block.unterminated_from
        return events
