"""Delivers notifications to one receiver, in order, on a thread of its own."""

import logging
import math
import re
import threading
from collections.abc import Sequence
from datetime import datetime, timedelta
from http import HTTPStatus
from typing import TYPE_CHECKING, Any, NamedTuple

import orjson

from bbstream.clock import Clock, as_datetime
from bbstream.errors import UsageError
from bbstream.runtime.alerting import freezes, http
from bbstream.runtime.alerting.notifications import (
    Labels,
    Notification,
    for_alertmanager,
    for_webhook,
    is_own,
    labels_of,
)
from bbstream.runtime.alerting.queue import Queue
from bbstream.spec.durations import SECOND
from bbstream.spec.variables import expand

if TYPE_CHECKING:
    from bbstream.runtime.alerting.outbox import Outbox

logger = logging.getLogger(__name__)

_RETRY_SECONDS = (0.5, 10)
_LONGEST_RETRY_AFTER = 3600
_REMINDER_SECONDS, _EARLY_REMINDER_SECONDS = 60, 5
_REPEAT_ENDS_SECONDS = 300  # keep resending a page's end this long, in case Alertmanager restarts
_PACE_SECONDS = 1  # Slack allows one message a second
_ALERTS_AT_ONCE = 200
_REFUSED_SECONDS = 3600  # drop a page that is refused this long by a receiver that takes others
# These statuses may mean that just one notification is bad, so set it aside and send the next.
_REFUSALS = (
    HTTPStatus.BAD_REQUEST,
    HTTPStatus.REQUEST_ENTITY_TOO_LARGE,
    HTTPStatus.UNPROCESSABLE_ENTITY,
)


class _RepeatedEnd(NamedTuple):
    name: str
    notification: Notification
    until: float  # on the monotonic clock


class Sender:
    """Sends to one receiver. Using `queue` or the outbox, except its `advice`, needs its `lock`."""

    def __init__(self, kind: str, url: str, title: str, outbox: "Outbox", clock: Clock) -> None:
        self.title = title  # names the receiver in logs, where its URL must not go
        self.queue = Queue()
        self.error: UsageError | None = None  # set if the URL is unusable. Nothing is sent then
        try:
            url = expand(url)
            http.check_url(url, title)
        except UsageError as error:
            self.error = error
        self._is_webhook = kind == "webhook"
        api = re.sub(r"(/api/v2/alerts)?/*$", "/api/v2/alerts", url, count=1)
        self._url = url if self._is_webhook else api
        self._is_paced = bool(re.match(r"https://hooks\.slack(-gov)?\.com/", url))
        self._is_awake = False
        self._outbox = outbox
        self._clock = clock
        self._ends: dict[Labels, _RepeatedEnd] = {}
        self._retry_seconds: float = _RETRY_SECONDS[0]
        self._quiet_until = self._reminded_at = self._taken_at = self._set_aside_at = -math.inf
        self._failing_since = math.inf
        self._refused_at: dict[Labels, float] = {}  # when each page was first refused
        # The ids of pages sent while another copy may have taken over. They get a short expiry.
        self._unsure: set[str] = set()
        self._news, self._closed = threading.Event(), threading.Event()
        name = threading.current_thread().name  # the pipeline's name, for the new thread's logs
        self._thread = threading.Thread(target=self._run, name=name, daemon=True)
        freezes.start_watching()

    @property
    def is_failing(self) -> bool:
        return self._failing_since < math.inf or self.queue.has_refused

    @property
    def seconds_late(self) -> float:
        """The longest that a page has waited for delivery or renewal. The caller holds the lock."""
        waited = (self._clock.now() - self.queue.waiting_since) / SECOND
        is_unrenewed = self.is_failing and not self._is_webhook and self._outbox.has_open_pages
        return max(0, waited, self._clock.monotonic() - self._failing_since if is_unrenewed else 0)

    @property
    def is_reminder_due(self) -> bool:
        is_due = self._clock.monotonic() - self._reminded_at >= _REMINDER_SECONDS
        return is_due and not self._is_webhook and self._is_awake

    def wake(self) -> None:
        if not (self._is_awake or self.error):
            self._is_awake = True
            self._thread.start()
        self._news.set()

    def remind_soon(self) -> None:
        early = self._clock.monotonic() + _EARLY_REMINDER_SECONDS - _REMINDER_SECONDS
        self._reminded_at = min(self._reminded_at, early)

    def drop_outdated_ends(self) -> None:
        """Drop any queued end of a page that is open again. The caller holds the lock.

        Alertmanager may have had the end and the new start already. If we resent the end and died
        before resending the start, the page would stay closed until another process took over.
        """
        if self._is_webhook:
            return
        is_open = set(map(labels_of, self._outbox.open_pages()))
        for name, notification in self.queue.entries().items():
            if notification["ends_at"] and labels_of(notification) in is_open:
                self.queue.remove(name)
                self._outbox.settle(name)

    def close(self) -> None:
        self._closed.set()
        self._news.set()

    def step(self) -> float:
        """Send what is due now, and return how many seconds may pass before the next step."""
        now = self._clock.monotonic()
        if now < self._quiet_until:
            return min(1, self._quiet_until - now)
        if self._send_next() and self.is_reminder_due and self._remind():
            self._reminded_at = now
        return 0 if self.queue.has_next else 1

    def _run(self) -> None:
        while not self._closed.is_set():
            self._news.clear()
            self._news.wait(1 if freezes.has_just_thawed() else self.step())

    def _send_next(self) -> bool:
        """Send the head of the queue. Return False if that has to be tried again."""
        with self._outbox.lock:
            if not (due := self._next_request()):
                return True
            if self._outbox.may_be_replaced and not self._is_webhook:
                self._unsure |= {each["id"] for each in due.values()}
        self._outbox.advice.wait_for(due.values())
        if (is_taken := self._post(list(due.values()))) is None:
            return False
        with self._outbox.lock:
            for name, notification in due.items():
                if is_taken or self._is_hopeless(notification):
                    self._finish(name, notification, is_taken=is_taken)
                else:
                    self.queue.set_aside([notification])
                    self._set_aside_at = self._clock.monotonic()
        return True

    def _next_request(self) -> dict[str, Notification]:
        if not self.queue:
            self._refused_at.clear()  # the refused pages were dropped, or sent by another copy
        is_time = self._clock.monotonic() - self._set_aside_at >= _REMINDER_SECONDS
        if is_time and not self.queue.has_next:
            self.queue.bring_back()
        # After a refusal, send alerts singly, since one bad alert may have failed the request.
        return self.queue.head(1 if self._is_webhook or self._refused_at else _ALERTS_AT_ONCE)

    def _is_hopeless(self, notification: Notification) -> bool:
        """Note that the page was refused. True after an hour of that, if others were accepted."""
        now = self._clock.monotonic()
        since = self._refused_at.setdefault(labels_of(notification), now)
        return now - since >= _REFUSED_SECONDS and self._taken_at >= since

    def _finish(self, name: str, notification: Notification, *, is_taken: bool) -> None:
        self.queue.remove(name)
        if is_taken:
            self._refused_at.pop(labels_of(notification), None)
        self._failing_since = math.inf
        if not (is_taken and self._repeats(name, notification)):
            self._outbox.settle(name, None if is_taken else self.title)

    def _repeats(self, name: str, delivered: Notification) -> bool:
        """If `delivered` ends a page in Alertmanager, arrange to resend it for a while. Return
        whether to keep it stored meanwhile, so that a process that takes over resends it too."""
        labels, ended = labels_of(delivered), delivered["ends_at"]
        if (older := self._ends.pop(labels, None)) and older.name != name:
            self._outbox.settle(older.name)
        if self._is_webhook or not ended:
            return False
        until = self._clock.monotonic() + _REPEAT_ENDS_SECONDS
        self._ends[labels] = _RepeatedEnd(name, delivered, until)
        age = as_datetime(self._clock.now()) - datetime.fromisoformat(ended)
        return age < timedelta(seconds=_REPEAT_ENDS_SECONDS)

    def _remind(self) -> bool:
        """Renew the open pages and repeat the recent ends. Return False if that failed."""
        with self._outbox.lock:
            pages = {labels_of(each): each for each in self._outbox.open_pages()}
            for labels, end in list(self._ends.items()):
                if labels in pages or self._clock.monotonic() > end.until:
                    self._outbox.settle(self._ends.pop(labels).name)
            pages |= {labels: end.notification for labels, end in self._ends.items()}
            for queued in self.queue.entries().values():
                pages.pop(labels_of(queued), None)
            may_be_replaced = self._outbox.may_be_replaced
        if not may_be_replaced:
            self._unsure.clear()
        if not (pages or self.queue):
            self._failing_since = math.inf  # nothing is left to send, so nothing is failing
        due = self._still_true(list(pages.values())) if may_be_replaced else list(pages.values())
        parts = (due[at : at + _ALERTS_AT_ONCE] for at in range(0, len(due), _ALERTS_AT_ONCE))
        return all(self._post(part) is not None for part in parts)

    def _still_true(self, reminders: list[Notification]) -> list[Notification]:
        """Drop the reminders that would undo what another copy has told Alertmanager since."""
        if all(map(is_own, reminders)):
            return reminders
        spec = orjson.dumps(reminders[0]["labels"]["spec"]).decode()
        answer = http.request("GET", self._url, wants_body=True, params={"filter": f"spec={spec}"})
        try:
            active = {labels_of(each) for each in orjson.loads(answer.body)}
        except (ValueError, TypeError, KeyError, AttributeError):
            return reminders  # if Alertmanager can't be asked, a stale page beats a lost one
        return [
            each
            for each in reminders
            if is_own(each) or (not each["ends_at"] and labels_of(each) in active)
        ]

    def _post(self, due: Sequence[Notification]) -> bool | None:
        """Send `due`. Return True if it is taken, False if refused, and None to try again."""
        if self._closed.is_set() or freezes.has_just_thawed():
            return None
        now, extras = self._clock.now(), self._outbox.advice.extras
        body: Any = (
            for_webhook(due[0], extras(due[0]))
            if self._is_webhook
            else [
                for_alertmanager(n, extras(n), now, is_unsure=n["id"] in self._unsure) for n in due
            ]
        )
        answer = http.request("POST", self._url, json=body, is_stale=freezes.has_just_thawed)
        self._note(answer.fault)
        must_retry = bool(answer.fault) and answer.status not in _REFUSALS
        self._pause_after(answer, must_retry=must_retry)
        return None if must_retry else not answer.fault

    def _note(self, fault: str | None) -> None:
        now, was_failing = self._clock.monotonic(), self._failing_since < math.inf
        if fault and not was_failing:
            self._failing_since = now
            logger.warning("Can't page %s: %s. Trying again.", self.title, fault)
        elif not fault:
            self._failing_since, self._taken_at = math.inf, now
            if was_failing:
                logger.info("Pages reach %s again.", self.title)

    def _pause_after(self, answer: http.Answer, *, must_retry: bool) -> None:
        self._is_paced |= answer.status == HTTPStatus.TOO_MANY_REQUESTS
        seconds: float = _PACE_SECONDS * self._is_paced
        if must_retry:
            asked = min(answer.seconds_to_wait(self._clock.now()), _LONGEST_RETRY_AFTER)
            seconds = max(seconds, self._retry_seconds, asked)
            self._retry_seconds = min(2 * self._retry_seconds, _RETRY_SECONDS[1])
        else:
            self._retry_seconds = _RETRY_SECONDS[0]
        self._quiet_until = self._clock.monotonic() + seconds
