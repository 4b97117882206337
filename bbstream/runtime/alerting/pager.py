"""Keeps a spec's pages going whatever becomes of its pipeline, and raises bbstream's own alerts."""

import logging
import threading
from contextlib import suppress

from bbstream.connectors.protocols import CommitLost, Fenced, Stopped, Store
from bbstream.errors import BbstreamError
from bbstream.runtime.alerting.notifications import OVER_LIMIT, OWN_ALERTS, UNDELIVERED, UNHEALTHY
from bbstream.runtime.alerting.outbox import Outbox
from bbstream.runtime.status import LIMIT_SECONDS, TROUBLE_SECONDS, Status, one_line
from bbstream.spec.model import Spec

logger = logging.getLogger(__name__)

# End one of bbstream's own alerts only after this long without trouble, so a crash loop can't flap.
_CALM_SECONDS = 20
# A restarted pipeline is slow to notice these kinds of trouble, so their alert stays open a while.
_SLOW_TO_SHOW = ("stalled", "behind", "rejecting")
# A copy that takes over may inherit late pages. Give it this long to send them before alerting.
_SECONDS_TO_SEND = 10
_SECONDS_TO_STOP = 2


class Pager:
    """Raises bbstream's own alerts, and keeps pages going while a pipeline fails and is retried.

    It watches the pipeline's status from its own thread, as the pipeline's thread may be stuck.
    """

    def __init__(
        self, spec: Spec, status: Status, *, keeps_state: bool = True, is_on_kafka: bool = True
    ) -> None:
        self.outbox = Outbox(spec, status.clock, keeps_state=keeps_state, is_on_kafka=is_on_kafka)
        self.status = status
        self.owns_state = False  # whether the pipeline has acquired the store since its last retry
        self._troubled_since: float | None = None
        self._troubled_at = self._over_limit_at = status.clock.monotonic()
        self._undelivered_since: float | None = None
        # Start in the future, so that a `bbstream_undelivered` left open by an earlier process is
        # not ended before this one has had time to see whether pages are still late.
        self._undelivered_at = self._troubled_at + TROUBLE_SECONDS
        self._is_exiting = False
        self._stopped = threading.Event()
        name = threading.current_thread().name  # the pipeline's name, for the new thread's logs
        self._thread = threading.Thread(target=self._run, name=name, daemon=True)

    def follow(self, status: Status) -> None:
        """Watch a new or retried pipeline. Raise `UsageError` if a receiver's URL is unusable."""
        for sender in self.outbox.senders.values():
            if sender.error:
                raise sender.error
        status.failure = self.status.failure  # keep showing the last failure until the retry starts
        self.status, self.owns_state = status, False

    def watch(self) -> None:
        """Call `check` every second from now on."""
        if self._thread.ident is None:
            self._thread.start()

    def check(self) -> None:
        """Open or end bbstream's own alerts, according to the pipeline's status."""
        status = self.status
        now = status.clock.monotonic()
        self._check_health(status, now)
        self._check_delivery(now)
        if status.is_over_limit:
            self._over_limit_at = max(self._over_limit_at, status.over_limit_at)
            self.outbox.open_own(OVER_LIMIT, "limit", str(status.over_limit))
        elif now - self._over_limit_at >= LIMIT_SECONDS and not status.trouble:
            self.outbox.end_own(OVER_LIMIT)

    def end_own_alerts(self, reason: str) -> None:
        """End bbstream's own alerts and raise no more, because the pipeline has finished."""
        with self.outbox.lock:
            self._stopped.set()
            for alert in OWN_ALERTS:
                self.outbox.end_own(alert, reason)

    def tend(self, store: Store | None) -> None:
        """While the pipeline is not running, load the stored pages and save which have been sent.
        Errors from the store are only logged, except `Fenced`, as the store may be what failed."""
        try:
            if store and self.owns_state:
                # Acquire again to drop the failed step's output, or this commit would send it.
                self.outbox.restore(store.acquire())
                self.outbox.save(store)
            elif store and self.outbox.is_on_kafka:  # never read a folder that another run owns
                self.outbox.restore(store.follow())
        except Fenced:
            raise
        except (BbstreamError, CommitLost, Stopped, OSError) as error:
            logger.debug("The stored pages can't be reached: %s", error)

    def save(self, store: Store | None) -> None:
        if self.owns_state and self.outbox.has_unsaved:
            self.tend(store)

    def exit(self, store: Store | None, failure: str | None, seconds: float) -> None:
        """Send what can be sent before a failed process exits. The receivers are told of `failure`
        at once, as there is no time to see whether it lasts. The next run ends that alert."""
        self._stopped.set()
        with suppress(Fenced):
            self.tend(store)
            if failure and self.owns_state:
                self._is_exiting = True
                why = f"the run has failed and exited: {one_line(failure)}"
                self.outbox.open_own(UNHEALTHY, "failed", why)
                self.save(store)
            self.outbox.flush(seconds, renews=True)
            self.save(store)

    def retire(self, store: Store) -> None:
        """End every page of a pipeline that is not running, and will not run again."""
        self._stopped.set()
        self.tend(store)
        self.outbox.end_all("the pipeline was removed")
        self.save(store)

    def close(self) -> None:
        """Stop sending, after ending the alerts that no other process would know to end."""
        with self.outbox.lock:
            self._stopped.set()
            unsaved = [] if self._is_exiting else self.outbox.unsaved_own_alerts()
            for alert in unsaved:
                self.outbox.end_own(alert, "this process no longer runs the pipeline")
        self.outbox.flush(_SECONDS_TO_STOP if unsaved else 0)
        self.outbox.stop()

    def _run(self) -> None:
        while not self._stopped.wait(1):
            with self.outbox.lock:
                if not self._stopped.is_set():
                    self.check()

    def _check_health(self, status: Status, now: float) -> None:
        if trouble := status.trouble:
            self._troubled_at = now
            if self._troubled_since is None:
                self._troubled_since = now
            if max(now - self._troubled_since, trouble.seconds) >= TROUBLE_SECONDS:
                why = f"its alerts can't be relied on, because {trouble.text}"
                self.outbox.open_own(UNHEALTHY, trouble.cause, why)
        elif now - self._troubled_at >= _CALM_SECONDS:
            self._troubled_since = None
            alert = self.outbox.own_alert(UNHEALTHY)
            if alert and not _may_persist(alert["message"]["cause"], status, now):
                self.outbox.end_own(UNHEALTHY)

    def _check_delivery(self, now: float) -> None:
        """Late pages get their own alert, so a long-dead receiver can't mask other trouble."""
        if why := self.outbox.undelivered:
            self._undelivered_at = now
            if self._undelivered_since is None:
                self._undelivered_since = now
            if now - self._undelivered_since >= _SECONDS_TO_SEND:
                self.outbox.open_own(UNDELIVERED, "undelivered", why)
        else:
            self._undelivered_since = None
            if now - self._undelivered_at >= _CALM_SECONDS:
                self.outbox.end_own(UNDELIVERED)


def _may_persist(cause: str, status: Status, now: float) -> bool:
    """Whether the trouble may still exist although `status` shows none, as just after a restart."""
    seconds = {"stalled": status.still_seconds, "behind": status.unread_seconds}.get(cause, 0)
    is_new = now - status.ready_at < TROUBLE_SECONDS
    return cause in _SLOW_TO_SHOW and (is_new or seconds >= _CALM_SECONDS)
