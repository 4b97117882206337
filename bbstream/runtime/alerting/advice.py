"""What is added to a notification as it is sent: the slice to blame, and a link to the key's page.

Neither is stored, and neither can hold a page back for long. Blame is worked out on a thread of its
own, while the page's commit is under way. A page whose blame is not ready half a second after its
alert fired goes without, and Alertmanager gets the blame in an early reminder.
"""

import threading
import time
from collections.abc import Callable, Iterable
from typing import NamedTuple

from bbstream.causes import Finding, Verdict
from bbstream.engine import Key
from bbstream.runtime.alerting.notifications import Blame, Extras, Notification, fired_at, is_own
from bbstream.runtime.alerting.wording import clock_time, key_link, shortened
from bbstream.runtime.blaming import FaultGuard, explained_alerts
from bbstream.spec.model import Spec

_PATIENCE_SECONDS = 0.5
# After finding blame that no page was waiting for, the thread sleeps this many times as long as
# the search took, to leave the processor to the pipeline.
_REST = 4
# A receiver may refuse a large message, so cut long blame and drop a long link (in characters).
_LONGEST_BLAME, _LONGEST_LINK = 1_000, 2_000


class _Question(NamedTuple):
    key: Key
    since: int
    deadline: float  # on the monotonic clock. The page is sent without blame after this


class Advice:
    """Each open page's blame and link, by the `id` of its start. Any thread may use it."""

    def __init__(self, on_news: Callable[[], None]) -> None:
        """`on_news` is called when the blamed slices change for a page that may have been sent."""
        self.site: str | None = None  # the address of the status page
        self.find: Callable[[Key, int], Finding | None] = lambda _key, _since: None
        self._on_news = on_news
        self._blames: dict[str, Blame | None] = {}  # by page id. None if no blame has been found
        self._urgent: dict[str, _Question] = {}
        self._later: dict[str, _Question] = {}
        self._changed = threading.Condition()
        self._guard = FaultGuard("Pages go without it.")
        self._is_working = False

    def ask(self, spec: Spec, start: Notification, *, is_new: bool) -> None:
        """Have the page's blame worked out, or brought up to date. This never blocks."""
        alert, key = start["message"]["alert"], tuple(start["message"]["key"].values())
        if not spec.blame or alert not in explained_alerts(spec):
            self.forget(start["id"])
            return
        deadline = time.monotonic() + _PATIENCE_SECONDS * is_new
        with self._changed:
            self._blames.setdefault(start["id"], None)
            questions = self._urgent if is_new else self._later
            questions[start["id"]] = _Question(key, fired_at(start), deadline)
            self._changed.notify_all()
            if not self._is_working:
                self._is_working, name = True, threading.current_thread().name
                threading.Thread(target=self._work, name=name, daemon=True).start()

    def forget(self, page: str) -> None:
        with self._changed:
            for pages in self._blames, self._urgent, self._later:
                pages.pop(page, None)

    def keep_only(self, pages: Iterable[str]) -> None:
        with self._changed:
            for page in self._blames.keys() - set(pages):
                self.forget(page)

    def wait_for(self, notifications: Iterable[Notification]) -> None:
        """Wait until each of these pages has its blame, or its deadline has passed."""
        with self._changed:
            for page in (each["id"] for each in notifications):
                while (question := self._urgent.get(page)) and time.monotonic() < question.deadline:
                    self._changed.wait(question.deadline - time.monotonic())

    def extras(self, notification: Notification) -> Extras:
        return Extras(self._blames.get(notification["id"]), self._link(notification))

    def _link(self, notification: Notification) -> str | None:
        if not self.site:
            return None
        message = notification["message"]
        link = key_link(message["spec"], message["key"], self.site)
        is_usable = len(link) <= _LONGEST_LINK and not is_own(notification)
        return link if is_usable else f"{self.site.rstrip('/')}/"

    def _work(self) -> None:
        while found := self._next():
            page, question = found
            began = time.monotonic()
            blame = self._answer(question)
            ended = time.monotonic()
            is_late = ended >= question.deadline
            with self._changed:
                if self._urgent.get(page) is question:
                    del self._urgent[page]
                before = self._blames.get(page, blame)
                if page in self._blames:
                    self._blames[page] = blame
                self._changed.notify_all()
            if is_late:
                if (blame and blame.slices) != (before and before.slices):
                    self._on_news()
                with self._changed:
                    self._changed.wait_for(lambda: self._urgent, _REST * (ended - began))

    def _next(self) -> tuple[str, _Question] | None:
        """The next page to find blame for. New pages come first, until their deadline passes."""
        with self._changed:
            for page, question in list(self._urgent.items()):
                if time.monotonic() < question.deadline:
                    return page, question
                self._later[page] = self._urgent.pop(page)
            for page in self._later:
                return page, self._later.pop(page)
            self._is_working = False
            return None

    def _answer(self, question: _Question) -> Blame | None:
        with self._guard:
            if finding := self.find(question.key, question.since):
                return _worded(finding, question.since)
        return None


def _worded(finding: Finding, since: int) -> Blame | None:
    """The finding in words. None if it saw no fall in the rate, which is normal in a slow burn."""
    if finding.verdict is Verdict.UNCHANGED or not finding.n:
        return None
    text = shortened(finding.text, _LONGEST_BLAME)
    if finding.onset is not None:
        times = clock_time(finding.onset, after=since)
        if finding.end:
            times += f", and ended at about {clock_time(finding.end, after=finding.onset)}"
        text = f"The trouble began at about {times}. {text}"
    slices = [
        {field: value and shortened(value) for field, value in each.values.items()}
        for each in finding.slices
    ]
    return Blame(text, slices)
