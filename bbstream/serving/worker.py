"""Runs one pipeline on a thread of its own, so that its troubles hold up no other pipeline."""

import logging
import threading
import time
from collections.abc import Callable, Iterable
from contextlib import closing, suppress
from dataclasses import replace

from bbstream.connectors.kafka.state_topic import claimed_entries, state_topic
from bbstream.connectors.protocols import Fenced, Stopped, Store
from bbstream.errors import BbstreamError, UsageError
from bbstream.runtime.alerting.pager import Pager
from bbstream.runtime.io.endpoints import receivers_of, source_of
from bbstream.runtime.pipeline import IncompatibleState, Pipeline, check_fit
from bbstream.runtime.session import IDLE_COMMIT_SECONDS
from bbstream.runtime.status import Status
from bbstream.runtime.watcher import SpecWatcher
from bbstream.serving.homes import Homes, home_of, is_on_kafka
from bbstream.serving.lookouts import pages_for, start_pager
from bbstream.serving.registry import Running, failure_text
from bbstream.serving.report_cache import ReportCache
from bbstream.serving.saved_specs import wait_until_nobody_runs
from bbstream.spec.model import Spec
from bbstream.spec.variables import bind
from bbstream.text import THREAD_PREFIX

logger = logging.getLogger(__name__)

_POLL_SECONDS = 0.5
_RETRY_SECONDS = (2, 30)
_SECONDS_TO_RETIRE = 10
_QUIET_SECONDS = 2 * IDLE_COMMIT_SECONDS
_COMMAND_SECONDS, _COMMAND_ENTRIES_PER_SECOND = 5, 5000


class Worker:
    """Runs `spec`, and after a failure tries again with whatever `spec` is by then.

    Its pager lasts through the failures, so pages are still delivered and renewed between attempts.
    """

    def __init__(
        self,
        spec: Spec,
        homes: Homes,
        may_start: Callable[[], bool],
        others: Callable[[], Iterable[Spec]],
        pager: Pager | None = None,
    ) -> None:
        """`others` gives the specs of all this process's files and workers."""
        self.spec = spec
        self.running: Running | None = None
        self.error: str | None = None
        self.is_fenced = False  # true if `error` only says that another copy has taken over
        self.refusal: str | None = None  # why `spec` is not the one that runs
        self.is_done = threading.Event()  # set after the last commit, even if still closing
        self._homes = homes
        self._may_start = may_start
        self._others = others
        self._pager = pager
        self._is_retiring = False
        self._is_hurried = False  # true once a caller is waiting for this stopping worker to end
        self._stopping, self._nudged = threading.Event(), threading.Event()
        self._thread = threading.Thread(
            target=self._run, name=THREAD_PREFIX + spec.name, daemon=True
        )
        self._thread.start()

    @property
    def is_stopping(self) -> bool:
        return self._stopping.is_set()

    @property
    def is_alive(self) -> bool:
        return self._thread.is_alive()

    @property
    def pages_owed(self) -> int | None:
        """How many notifications are pending, whether or not the pipeline is running."""
        return pager.outbox.pending if (pager := self._pager) else None

    def edit(self, spec: Spec) -> None:
        self.spec, self.refusal, self._is_hurried = spec, None, self.is_stopping
        self._nudged.set()
        if running := self.running:
            running.pipeline.offer(spec)

    def refuse(self, spec: Spec, why: str) -> None:
        """Refuse an edit, but keep its `spec` to try after `state migrate` or `state reset`."""
        self.spec = spec
        how = "" if is_on_kafka(spec) else " Stop `serve` first, and pass the same --state."
        self.refusal = f"The last edit is refused, and the spec before it runs on. {why}{how}"
        # On the worker's own thread, each log line already starts with the spec's name.
        is_own_thread = threading.current_thread() is self._thread
        logger.error("%s%s", "" if is_own_thread else f"{spec.name}: ", self.refusal)

    def stop(self, *, ends_alerts: bool = False) -> None:
        if self.is_stopping:
            self._is_hurried = True
            return
        self._is_retiring = ends_alerts
        if ends_alerts and (running := self.running):
            running.pipeline.retire()
        self._stopping.set()
        self._nudged.set()

    def join(self) -> None:
        self._is_hurried = True
        self._thread.join()

    def _run(self) -> None:
        try:
            self._keep_trying()
            if self._is_retiring and self._pager:
                self._end_pages(self._pager)
        finally:
            self.is_done.set()
            self._close_pager()

    def _keep_trying(self) -> None:
        delay = _RETRY_SECONDS[0]
        self._pager_for(self.spec)
        while not self.is_stopping:
            if not self._may_start():
                self._stopping.wait(0.1)
                continue
            self._nudged.clear()
            began = time.monotonic()
            if self._attempt() or time.monotonic() - began > 2 * _RETRY_SECONDS[1]:
                delay = _RETRY_SECONDS[0]
            self._wait_to_retry(delay)
            delay = min(2 * delay, _RETRY_SECONDS[1])

    def _wait_to_retry(self, seconds: float) -> None:
        """Wait to retry. Retry early if the pager raises a health alert, to get it saved."""

        def unsaved() -> list[str]:
            return self._pager.outbox.unsaved_own_alerts() if self._pager else []

        before, until = unsaved(), time.monotonic() + seconds
        while not self.is_stopping and time.monotonic() < until and unsaved() == before:
            if self._nudged.wait(0.2):
                return

    def _attempt(self) -> bool:
        """Run the pipeline until it stops or fails. Return True if another copy took it over."""
        try:
            self._serve_newest()
        except Stopped:
            pass
        except Exception as error:  # even a bug of ours must not end the other pipelines
            self._note(error)
            if self.is_fenced:
                self._close_pager()
                self._wait_for_the_other_copy()
                return True
        return False

    def _note(self, error: Exception) -> None:
        is_expected = isinstance(error, BbstreamError)
        text = failure_text(error)
        if text != self.error and not (is_expected and self.is_stopping):
            logger.error("%s", text, exc_info=None if is_expected else error)
        self.error, self.is_fenced = text, isinstance(error, Fenced)
        if self._pager:
            self._pager.status = Status(failure=text)

    def _serve_newest(self) -> None:
        """Run the newest spec or, if that is refused, the one that was saved with the counts."""
        wanted = self.spec
        try:
            if self.error and not self.is_fenced:
                self._check_fit(wanted)
            self._serve(wanted, wanted)
        except IncompatibleState as other:
            saved = replace(other.saved, folder=wanted.folder)
            if self._homes.why_skipped(saved) or not _has_same_home(saved, wanted):
                self._tend_pages()
                raise  # the saved spec can't run: its input or output came from a command line
            if self.spec is wanted:
                self.refuse(wanted, str(other))
            self._serve(saved, wanted)

    def _check_fit(self, spec: Spec) -> None:
        """Raise `IncompatibleState` if the saved counts were made by an incompatible spec.

        A failing pipeline may never reach its own check. An edit that should have been refused
        could then switch the pager to new receivers, and the saved spec's would hear nothing.
        """
        try:
            spec, source = bind(spec), source_of(spec, None)
        except UsageError:
            return  # `_serve` will meet the same error, and report it
        with closing(self._store(self._stopping.is_set)) as store:
            check_fit(store.follow(), spec, source, is_overridden=False)

    def _serve(self, spec: Spec, wanted: Spec) -> None:
        cache, pager = ReportCache(), self._pager_for(spec)
        try:
            self._homes.check_outputs(spec, self._others())
            pipeline = Pipeline(
                SpecWatcher(spec),
                self._homes.options_for(spec),
                stopping=self._stopping.is_set,
                observers=[cache],
                pager=pager,
            )
        except UsageError:
            self._tend_pages()
            raise
        with closing(pipeline):
            try:
                self._run_pipeline(Running(pipeline, cache), wanted)
            except (Stopped, Fenced, IncompatibleState):
                raise
            except Exception as error:
                self._note(error)
                pipeline.fail(error, is_final=False)
                raise

    def _run_pipeline(self, running: Running, wanted: Spec) -> None:
        pipeline, self.running = running.pipeline, running
        try:
            if self.spec is not wanted:  # the spec was edited while we were starting
                pipeline.offer(self.spec)
            pipeline.start()
            while pipeline.step(_POLL_SECONDS):
                if self.error and _is_past_start(pipeline.status):
                    self.error, self.is_fenced = None, False
            if not self._is_retiring:
                self.is_done.set()
        finally:
            self.running = None

    def _store(self, stopping: Callable[[], bool]) -> Store:
        return self._homes.store(self.spec, stopping)

    def _pager_for(self, spec: Spec) -> Pager | None:
        """The pager is kept from attempt to attempt, unless the receivers have changed."""
        if self._pager and not pages_for(self._pager, spec):
            self._close_pager()
        if receivers_of(spec) and not self._pager:
            self._pager = start_pager(spec, self.error, self._homes.options.external_url)
        return self._pager

    def _close_pager(self) -> None:
        pager, self._pager = self._pager, None
        if pager:
            pager.close()

    def _tend_pages(self) -> None:
        """Keep delivering and renewing the saved pages of a spec that can't even start."""
        if pager := self._pager:
            with suppress(UsageError), closing(self._store(self._stopping.is_set)) as store:
                pager.owns_state = self._homes.options.is_assigned or not is_on_kafka(self.spec)
                pager.tend(store)

    def _end_pages(self, pager: Pager) -> None:
        """End the pages that a removed spec has left open. Nobody will deliver them later, so keep
        trying a dead receiver, until `_is_hurried` is set and `_SECONDS_TO_RETIRE` have passed."""
        began = time.monotonic()

        def is_out_of_time() -> bool:
            return time.monotonic() - began > _SECONDS_TO_RETIRE

        with suppress(BbstreamError), closing(self._store(is_out_of_time)) as store:
            pager.owns_state = True
            pager.retire(store)
            while pager.outbox.pending and not (self._is_hurried and is_out_of_time()):
                time.sleep(0.1)
            began = time.monotonic()
            pager.save(store)
        if pending := pager.outbox.pending:
            logger.error("%d notifications were not delivered.", pending)

    def _wait_for_the_other_copy(self) -> None:
        cluster = self._homes.options.kafka.connect(lambda: self.is_stopping)
        output = home_of(self.spec)
        with suppress(Stopped, BbstreamError):
            # If a `bbstream state` command took over, give it time to rewrite the saved entries.
            if entries := claimed_entries(cluster, state_topic(self.spec.name, output)):
                self._stopping.wait(_COMMAND_SECONDS + entries / _COMMAND_ENTRIES_PER_SECOND)
            # Without --group, wait for the other copy to stop, lest they keep evicting each other.
            if not (self._homes.options.is_assigned or self.is_stopping):
                wait_until_nobody_runs(cluster, self.spec, _QUIET_SECONDS)


def _has_same_home(saved: Spec, spec: Spec) -> bool:
    return is_on_kafka(saved) == is_on_kafka(spec) and (
        saved.to == spec.to or not is_on_kafka(spec)
    )


def _is_past_start(status: Status) -> bool:
    """Whether the pipeline has read input. Most failures recur by then, so the retry worked."""
    return status.has_caught_up or any(status.records.by_name().values())
