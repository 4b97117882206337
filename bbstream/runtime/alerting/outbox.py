"""The record of each open page, and the notifications that each receiver has yet to take.

    ["page ID"]            an open page: its start, with fresh figures, and whether it is held back
    ["owed RECEIVER N"]    a pending notification. N rises, and gives the order of delivery
    ["receivers"]          the receivers that have been told of the open pages

A change to these entries is either *staged* or *final*. A staged change follows from a report. It
takes effect after the report's commit, and is dropped if that commit is lost. A final change, such
as a delivery, has happened whatever becomes of the commit. It takes effect at once, and is laid
over the stored entries until some commit has saved it.
"""

import hashlib
import logging
import math
import threading
import time
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import orjson

from bbstream.clock import Clock
from bbstream.connectors.protocols import Change, Store
from bbstream.engine import Engine, Key, ReportBatch, Transition, reading_state
from bbstream.runtime.alerting.advice import Advice
from bbstream.runtime.alerting.notifications import (
    OWN_ALERTS,
    Notification,
    end_of,
    is_own,
    own_message,
    refreshed,
    start_of,
    with_messages,
)
from bbstream.runtime.alerting.queue import number_of
from bbstream.runtime.alerting.sender import Sender
from bbstream.runtime.checkpoint import OPEN_PAGE, PENDING, RECEIVERS
from bbstream.runtime.io.endpoints import receivers_of
from bbstream.runtime.observers import Observer
from bbstream.runtime.records import TokenBucket
from bbstream.runtime.status import CATCH_UP_SECONDS, TROUBLE_SECONDS, Status
from bbstream.spec.durations import SECOND
from bbstream.spec.model import Spec
from bbstream.stored import stored_json

logger = logging.getLogger(__name__)

# While reading a backlog, hold back a page whose alert fired over this long ago: it may have ended.
_OLD = 15 * 60 * SECOND
_DROP_SECONDS = 300  # `bbstream_undelivered` is raised for this long after dropping a notification
# With state on Kafka, a running pipeline commits or retries more often than this. After a longer
# gap, another copy of the pipeline may have taken the state over.
_OWNERSHIP_SECONDS = 45

_PageKey = tuple[str, Key]  # what a page is about: an alert's name, and a key
_Changes = dict[str, Any]  # each stored entry's new value, by its name. None deletes the entry


class Outbox(Observer):
    """The open pages and unsent notifications. Only the pipeline's thread may stage a change for
    the next commit. Any thread that holds `lock` may make a final change, which applies at once."""

    def __init__(
        self, spec: Spec, clock: Clock, *, keeps_state: bool = True, is_on_kafka: bool = True
    ) -> None:
        self.spec = spec
        self.lock = threading.RLock()
        self.advice = Advice(self._remind_soon)
        # A receiver is known by its URL as written, so that its queue outlives a rotated secret.
        urls = [(each.kind, url) for each in receivers_of(spec) for url in each.names]
        self.senders = {
            _digest([kind, url]): Sender(kind, url, f"{kind} {number}", self, clock)
            for number, (kind, url) in enumerate(urls, 1)
        }
        self._clock = clock
        self._keeps_state, self.is_on_kafka = keeps_state, is_on_kafka
        self._log_bucket = TokenBucket(clock)
        self._dropped = self._number = 0
        self._dropped_at, self._dropped_for = -math.inf, ""
        self._confirmed_at = -math.inf  # when the entries were last committed or restored
        self._staged: _Changes = {}
        self._final: _Changes = {}
        self._in_commit: _Changes = {}  # the final changes that are in the commit now under way
        self._announced: dict[str, Notification] = {}  # the open pages that receivers are told of
        # The spec's open pages, committed or not. Those in `_held` wait until the backlog is read.
        self._open: dict[_PageKey, Notification] = {}
        self._held: set[_PageKey] = set()
        self._holds_until: float | None = None
        self._ignores_ends = False
        self._passed_over = 0  # pages in `_held` that have ended unsent since the last log line

    # What the pipeline calls

    def load(self, engine: Engine, entries: Mapping[str, bytes]) -> None:
        self.spec = engine.spec
        if self._holds_until is None:
            # Hold old pages back while the backlog is read, for `CATCH_UP_SECONDS` at most. For
            # Prometheus there is no limit, because reading a month of its history can take longer.
            seconds = math.inf if self.spec.counts_rises else CATCH_UP_SECONDS
            self._holds_until = self._clock.monotonic() + seconds
        self.restore(entries)
        with reading_state():
            told = set(self._final.get(RECEIVERS) or orjson.loads(entries.get(RECEIVERS, b"[]")))
        self._staged[RECEIVERS] = list(self.senders)
        for name in entries:
            if name.startswith(PENDING) and name.split()[1] not in self.senders:
                self._staged[name] = None  # the spec no longer names that receiver
        for page, start in self._open.items():
            if page not in self._held:
                self._staged |= self._pending(start, self.senders.keys() - told)
        self._reconcile(engine)

    def edit(self, engine: Engine) -> None:
        self.spec = engine.spec

    def observe(self, batch: ReportBatch) -> None:
        is_open: dict[_PageKey, bool] = {}
        changes = []
        for change in batch.changes:
            page = change.alert, change.key
            was_open = is_open.get(page, page in self._open)
            is_ignored = was_open and self._ignores_ends and change.reason is None
            if change.state == ("ok" if was_open else "firing") and not is_ignored:
                is_open[page] = not was_open
                changes.append(change)
        self._apply(batch, changes)
        for page, start in list(refreshed(self._open, batch, self._clock.now())):
            self._open[page] = start
            self._staged[_page_name(page)] = start, page in self._held
            if page not in self._held:
                self.advice.ask(self.spec, start, is_new=False)

    def tick(self, engine: Engine, is_caught_up: bool) -> bool:
        if is_caught_up:
            self._holds_until = None
        if self._held and not self._is_catching_up:
            for page in sorted(self._held, key=str):
                self._open_page(page, self._open[page], is_held=False)
        if self._passed_over and not self._is_catching_up:
            pages = "1 page was" if self._passed_over == 1 else f"{self._passed_over:,} pages were"
            logger.info("%s not sent, for being over 15 minutes old and already ended.", pages)
            self._passed_over = 0
        return self.has_unsaved

    def update_status(self, engine: Engine, status: Status) -> None:
        status.pages_open, status.pages_owed = len(self._open), self.pending
        status.pages_dropped = self._dropped
        is_failing = any(each.is_failing for each in self.senders.values())
        status.is_receiver_failing = is_failing or bool(self.undelivered)

    def end_input(self, engine: Engine, is_cut_short: bool) -> None:
        # Keep pages open if the last window was cut short: a few seconds can't show a recovery.
        self._ignores_ends = is_cut_short and engine.spec.window is not None

    def changes(self) -> Iterable[Change]:
        with self.lock:
            self._in_commit = dict(self._final)
        changes = self._in_commit | self._staged
        return ((name, value and stored_json(value)) for name, value in changes.items())

    def after_commit(self) -> None:
        with self.lock:
            self._confirmed_at = self._clock.monotonic()
            for name, value in self._in_commit.items():
                if self._final.get(name) is value:  # unless it changed again during the commit
                    self._final.pop(name, None)
            staged, self._staged, self._in_commit = self._staged, {}, {}
            if staged:
                self._take_effect(staged)

    def finish(self) -> bool:
        return self.has_unsaved

    # What works without a running pipeline

    @property
    def pending(self) -> int:
        return sum(len(each.queue) for each in self.senders.values())

    @property
    def has_unsaved(self) -> bool:
        return bool(self._staged or self._final)

    @property
    def undelivered(self) -> str | None:
        """The warning to send every receiver if one of them is not getting its pages, or None."""
        with self.lock:
            for sender in self.senders.values():
                if sender.seconds_late >= TROUBLE_SECONDS:
                    if sender.is_failing:
                        return f"{sender.title} is not taking its pages. The log says why"
                    waiting = f"{len(sender.queue):,} notifications"
                    return f"pages are over two minutes late, as {waiting} wait for {sender.title}"
            if self._clock.monotonic() - self._dropped_at < _DROP_SECONDS:
                return f"some notifications will never reach {self._dropped_for}"
        return None

    def restore(self, entries: Mapping[str, bytes]) -> None:
        """Drop the staged changes, and go on from the stored entries."""
        with self.lock, reading_state():
            if RECEIVERS not in entries and self._keeps_state:
                self._keep_what_was_told()
            names = (name for name in entries if name.startswith((OPEN_PAGE, PENDING)))
            known = {name: orjson.loads(entries[name]) for name in names} | self._final
            self._staged, self._announced, self._open, self._held = {}, {}, {}, set()
            for sender in self.senders.values():
                sender.queue.clear()
            for name, value in known.items():
                if name.startswith(PENDING):
                    self._number = max(self._number, number_of(name))
                elif name != RECEIVERS and value and not is_own(value[0]):
                    start, is_held = value
                    page = start["message"]["alert"], tuple(start["message"]["key"].values())
                    self._open[page] = start
                    self._held.update([page] * is_held)
            self.advice.keep_only(start["id"] for start in self._open.values())
            self._confirmed_at = self._clock.monotonic()
            self._take_effect(dict(sorted(known.items())))
            for sender in self.senders.values():
                sender.drop_outdated_ends()

    def save(self, store: Store) -> None:
        """Commit the outbox's entries alone, to a store that the caller owns."""
        if self.has_unsaved:
            store.commit(self.changes())
            self.after_commit()

    def end_all(self, reason: str) -> None:
        """End every page at once, for a pipeline that will not run again."""
        with self.lock:
            self._staged, self._open = {}, {}
            for name in list(self._announced):
                self._end_now(name, reason)
            self._finalise({_page_name(page): None for page in self._held})
            self._held = set()

    def flush(self, seconds: float, *, is_patient: bool = False, renews: bool = False) -> None:
        """Wait up to `seconds` for the queues to empty.

        With `is_patient`, each delivery starts the wait afresh. With `renews`, also wait until
        Alertmanager has been reminded of the open pages.
        """
        senders, pending = self.senders.values(), self.pending
        deadline = time.monotonic() + seconds
        while pending or (renews and any(each.is_reminder_due for each in senders)):
            if time.monotonic() >= deadline:
                return
            time.sleep(0.02)
            before, pending = pending, self.pending
            if is_patient and pending < before:
                deadline = time.monotonic() + seconds

    def stop(self) -> None:
        """Send nothing more. This is not `close`, because an outbox may outlive its pipeline."""
        for sender in self.senders.values():
            sender.close()

    # bbstream's own alerts

    def own_alert(self, alert: str) -> Notification | None:
        return self._announced.get(_own_name(alert))

    def open_own(self, alert: str, cause: str, why: str) -> None:
        with self.lock:
            if not self.own_alert(alert):
                start = start_of(own_message(self.spec, alert, cause), why, self._clock.now())
                logger.warning("Telling the receivers: %s", start["text"])
                record = {_own_name(alert): (start, False)}
                self._finalise(record | self._pending(start, self.senders))

    def end_own(self, alert: str, reason: str | None = None) -> None:
        with self.lock:
            if self.own_alert(alert):
                logger.info("Telling the receivers that %s has ended.", alert)
                self._end_now(_own_name(alert), reason)

    def unsaved_own_alerts(self) -> list[str]:
        """The open alerts of bbstream's own that the next owner of the state will not know of."""
        return [
            alert
            for alert in OWN_ALERTS
            if self.own_alert(alert) and (_own_name(alert) in self._final or not self._keeps_state)
        ]

    # What the senders call

    @property
    def may_be_replaced(self) -> bool:
        """Whether it is so long since a commit that another copy may have taken the state over."""
        return self.is_on_kafka and (
            self._clock.monotonic() - self._confirmed_at > _OWNERSHIP_SECONDS
        )

    @property
    def has_open_pages(self) -> bool:
        return not all(map(is_own, self._announced.values()))

    def open_pages(self) -> list[Notification]:
        return list(self._announced.values())

    def settle(self, name: str, lost_to: str | None = None) -> None:
        """Forget a pending notification, because it was delivered or never will be."""
        if self._keeps_state:
            self._final[name] = None
        if lost_to:
            self._dropped += 1
            self._dropped_at, self._dropped_for = self._clock.monotonic(), lost_to
            if self._log_bucket.take(1):
                logger.error("A notification will never reach %s.", lost_to)

    # Opening and ending pages

    @property
    def _is_catching_up(self) -> bool:
        return self._holds_until is not None and self._clock.monotonic() < self._holds_until

    def _keep_what_was_told(self) -> None:
        """Store the open pages and queues again from memory, as the store is new or was deleted."""
        kept: _Changes = {name: (start, False) for name, start in self._announced.items()}
        for sender in self.senders.values():
            kept |= sender.queue.entries()
        if kept:
            self._final = kept | {RECEIVERS: list(self.senders)} | self._final

    def _reconcile(self, engine: Engine) -> None:
        """Open and end pages to match the alerts, as after a reset or a run with no receivers."""
        raised = engine.raised_alerts()
        for page, start in list(self._open.items()):
            if page not in raised or tuple(start["message"]["key"]) != engine.spec.key_names:
                reason = "the alert is no longer raised in the saved state"
                self._end_page(page, end_of(start, self._clock.now(), reason))
        missing = {page for page, state in raised.items() if state == "firing"} - {*self._open}
        for batch in engine.recall() if missing else ():
            changes = [
                Transition(row, a.name, state, "ok", key, None, a.labels, a.annotations, time=0)
                for a in engine.spec.alerts
                for row, state in enumerate(batch.alert_states[a.name])
                if state == "firing" and (a.name, key := batch.counts[row].key) in missing
            ]
            self._apply(batch, changes)

    def _apply(self, batch: ReportBatch, changes: Sequence[Transition]) -> None:
        now = self._clock.now()
        for change, message, why in with_messages(batch, changes) if changes else ():
            page = change.alert, change.key
            if why is None:
                end = end_of(self._open[page], now, change.reason, message, change.time)
                self._end_page(page, end)
            else:
                is_held = self._is_catching_up and change.time < now - _OLD
                self._open_page(page, start_of(message, why, now, change.time), is_held=is_held)

    def _remind_soon(self) -> None:
        for sender in self.senders.values():
            sender.remind_soon()

    def _open_page(self, page: _PageKey, start: Notification, *, is_held: bool) -> None:
        self._open[page] = start
        self._staged[_page_name(page)] = start, is_held
        if is_held:
            self._held.add(page)
        else:
            self._held.discard(page)
            self._staged |= self._pending(start, self.senders)
            self.advice.ask(self.spec, start, is_new=True)

    def _end_page(self, page: _PageKey, end: Notification) -> None:
        self.advice.forget(self._open.pop(page)["id"])
        self._staged[_page_name(page)] = None
        if page in self._held:
            self._passed_over += 1
        else:
            self._staged |= self._pending(end, self.senders)
        self._held.discard(page)

    def _end_now(self, name: str, reason: str | None) -> None:
        end = end_of(self._announced[name], self._clock.now(), reason)
        self._finalise({name: None} | self._pending(end, self.senders))

    def _pending(self, notification: Notification, receivers: Iterable[str]) -> _Changes:
        """The entries that queue the notification for each of these receivers."""
        with self.lock:
            # Number by the clock, so as not to reuse the number of a stored entry not yet read.
            number = self._number = max(self._number + 1, self._clock.now())
        return {f'{PENDING}{receiver} {number:016}"]': notification for receiver in receivers}

    def _finalise(self, changes: _Changes) -> None:
        if self._keeps_state:
            self._final |= changes
        self._take_effect(changes)

    def _take_effect(self, changes: _Changes) -> None:
        for name, value in changes.items():
            if name.startswith(OPEN_PAGE):
                if value and not value[1]:
                    self._announced[name] = value[0]
                else:
                    self._announced.pop(name, None)
            elif name != RECEIVERS and value and (sender := self.senders.get(name.split()[1])):
                for dropped in sender.queue.add(name, value):
                    self.settle(dropped, lost_to=sender.title)
        for sender in self.senders.values():
            sender.wake()


def _page_name(page: _PageKey) -> str:
    return f'{OPEN_PAGE}{_digest(page)}"]'


def _own_name(alert: str) -> str:
    return f'{OPEN_PAGE}{alert}"]'


def _digest(value: object) -> str:
    return hashlib.sha256(orjson.dumps(value)).hexdigest()[:32]
