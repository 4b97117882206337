"""One spec at work: opening its input, outputs and state, taking up edits, and ending the run."""

import logging
import math
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, closing
from dataclasses import replace
from functools import cached_property, partial
from typing import TYPE_CHECKING

from bbstream.clock import SYSTEM_CLOCK, Clock
from bbstream.connectors.protocols import CommitLost, Fenced, Position, Source, Stopped
from bbstream.engine import MAX_KEYS, Engine, saved_spec
from bbstream.errors import BbstreamError, UsageError
from bbstream.events.fields import NO_TIME
from bbstream.events.reader import EventReader
from bbstream.runtime.checkpoint import Checkpoint, check_same_pipeline, has_counts
from bbstream.runtime.gates import Gates
from bbstream.runtime.io.connections import Connections
from bbstream.runtime.io.destinations import Destinations, Screen
from bbstream.runtime.io.endpoints import REPORTS, is_trial, resolve
from bbstream.runtime.io.outputs import Outputs
from bbstream.runtime.io.ranking import Order
from bbstream.runtime.monitors import monitors
from bbstream.runtime.observers import Observer
from bbstream.runtime.options import Options
from bbstream.runtime.session import Session
from bbstream.runtime.status import Status
from bbstream.runtime.watcher import SpecWatcher
from bbstream.spec.addresses import Address
from bbstream.spec.builtins import GONE_QUIET
from bbstream.spec.durations import SECOND
from bbstream.spec.edits import edit_caveat
from bbstream.spec.model import Spec

if TYPE_CHECKING:
    from bbstream.runtime.alerting.pager import Pager
    from bbstream.runtime.blaming import Blamer

logger = logging.getLogger(__name__)

_SECONDS_TO_STOP = _FIRST_READ_SECONDS = 2.0
# The default --max-keys on live input if the spec has spans. Each key then takes about 7 KB, so
# memory would run out before the usual limit of a million keys.
_MAX_LIVE_KEYS_WITH_SPANS = 250_000
_OVERTIME_SECONDS = 10  # how long a run that has ended waits for Kafka or for a receiver


class IncompatibleState(UsageError):
    """The saved state can't be resumed, because the spec that saved it counts something else."""

    def __init__(self, message: str, saved: Spec) -> None:
        super().__init__(message)
        self.saved = saved


class Interrupted(BbstreamError):
    exit_status = 130


class Pipeline:
    """Call `run`, or else `start`, then `step` until it returns False, then `close`.

    A pipeline has no signal handler and no global state, so a process may hold many and step them
    in turn. The constructor checks the options and opens nothing. `start` and `step` may raise
    `BbstreamError`, or `Stopped` if `stopping` becomes true during an outage.

    Any thread may read `spec` and `status`, ask `blamer`, and call `offer` and `retire`.
    """

    session: Session  # set by `start`
    _mismatch: BbstreamError | None  # set at the end, if the spec didn't fit the input

    def __init__(
        self,
        watcher: SpecWatcher,
        options: Options,
        clock: Clock = SYSTEM_CLOCK,
        stopping: Callable[[], bool] = lambda: False,
        screen: Screen | None = None,
        observers: Sequence[Observer] = (),
        pager: "Pager | None" = None,
    ) -> None:
        """A caller that retries failed pipelines, like `serve`, passes a `pager` and closes it."""
        spec = watcher.spec
        self.watcher = watcher
        self.options = options
        self.stopping = stopping
        self.endpoints = resolve(spec, options)
        self.gates = Gates(spec, options, logger.warning, clock, is_live=self._is_live)
        self.status = Status(clock)
        self.reader = EventReader(spec)
        self._screen = screen
        self._deadline = math.inf  # when --for runs out, on the monotonic clock
        self._is_retiring = False
        self._opened = ExitStack()  # the session's input and outputs
        self._held = ExitStack()  # closes the pipeline's own pager, which outlasts the sessions
        self._pager = pager or self._own_pager()
        needs_stamps = bool(observers or self.gates.is_gated or options.http or self._pager)
        self._connections = Connections(options, self._is_done_waiting, needs_stamps=needs_stamps)
        self._store = self._connections.store(spec.name, self.endpoints)
        self._observers = [*observers, *monitors(clock, lambda: self.reader, options.strict)]
        if self.gates.is_gated or options.limits_rejects or options.http or self._store:
            self._observers.append(self.gates)
        if self._pager or options.http or observers:  # only these can ask for the blame
            self._observers.append(self.blamer)
        if self._pager:
            self._observers.append(self._pager.outbox)
        self._check_options()
        if self._pager:
            self._pager.follow(self.status)
            self._pager.outbox.advice.find = self.blamer.blame
        self.link_to(options.external_url)

    @property
    def spec(self) -> Spec:
        return self.watcher.spec

    @cached_property
    def blamer(self) -> "Blamer":
        from bbstream.runtime.blaming import Blamer  # slow to import, and most runs do without it

        return Blamer(self.status.clock)

    def offer(self, spec: Spec) -> None:
        """Ask the pipeline to take up a live edit at its next step."""
        self.watcher.offer(spec)

    def retire(self) -> None:
        """Ask the pipeline to end its alerts when it stops, because it will not run again."""
        self._is_retiring = True

    def link_to(self, site: str | None) -> None:
        """Have the pipeline's notifications link to the status page at this address."""
        if self._pager:
            self._pager.outbox.advice.site = site

    def run(self) -> None:
        """Start, step to the end, and close. Raise `BbstreamError` unless the run succeeded."""
        spec = self.spec
        if is_trial(spec, self.options) and (spec.alert_addresses or spec.rejects_to):
            logger.warning(
                "--to takes the reports elsewhere, so this run pages nobody, and writes to none of "
                "the spec's destinations."
            )
        with closing(self):
            try:
                self.start()
                while self.step():
                    pass
            except Stopped:
                self._conclude_in_outage()
                return
            except (Fenced, BrokenPipeError):
                raise  # page nobody: another copy has taken over, or the reports' reader has quit
            except Exception as error:
                self.fail(error, is_final=True)
                raise
        logger.info("%s", self.status.records)
        self._conclude()

    def start(self) -> None:
        """Take the saved state, and open the input and the outputs."""
        if self.endpoints.keeps_state_on_kafka and self._store and not self.options.is_assigned:
            # Taking over stops the running copy, so first check our input and the saved state.
            self._connections.source(self.endpoints.source, self.reader, None).close()
            self._check_fit(self._store.follow())
        self._load()
        if self.spec.window:
            self._connections.warn_if_compacted(self.endpoints.outputs[REPORTS])
        self._deadline = self._now() + (self.options.duration or math.inf) / SECOND

    def step(self, timeout: float = 0.05) -> bool:
        """Wait up to `timeout` seconds for events, count them, send one batch of reports, and
        commit if it is time. Return False once the run has ended and made its last commit."""
        session = self.session
        self.status.stepped_at = now = self._now()
        try:
            is_over = self.stopping() or now >= self._deadline
            if is_over or session.source.is_exhausted or self.gates.aborted:
                self._end()
                return False
            if session.source.is_live and self.watcher.poll(self._check_edit):
                self._edit()
            if session.engine.has_due or session.read(timeout):
                self._report()
            for observer in self._observers if session.source.is_live else ():
                observer.update_status(session.engine, self.status)
        except CommitLost as error:
            self.status.is_ready = False
            logger.warning("A commit failed: %s. Going back to the last one that held.", error)
            self._load()
        return True

    def fail(self, error: Exception, *, is_final: bool) -> None:
        """After `start` or `step` has raised, keep the pages going. If the failure `is_final`, the
        process is about to exit, so this waits a little for the receivers."""
        self.status.failure = str(error)
        self.status.is_ready = False
        if not self._pager:
            return
        if not is_final:
            self._pager.tend(self._store)
            return
        # Don't page about a bounded run's failure or a usage error, as someone sees the run exit.
        is_endless = self._is_live and not (
            self.options.is_bounded or isinstance(error, UsageError)
        )
        self._deadline = self._now()
        self._pager.exit(self._store, str(error) if is_endless else None, _OVERTIME_SECONDS)

    def close(self) -> None:
        self._opened.close()
        if self._store:
            self._store.close()
        self._held.close()

    def _own_pager(self) -> "Pager | None":
        if not self.endpoints.receivers:
            return None
        from bbstream.runtime.alerting.pager import Pager  # its HTTP client is slow to import

        is_on_kafka = self.endpoints.keeps_state_on_kafka
        keeps_state = is_on_kafka or bool(self.options.state)
        pager = Pager(self.spec, self.status, keeps_state=keeps_state, is_on_kafka=is_on_kafka)
        return self._held.enter_context(closing(pager))

    def _check_options(self) -> None:
        options = self.options
        is_ranked = Order.parse(self.spec, options.sort, options.top) is not None
        has_times = self.spec.is_timed or self.endpoints.reads_stream
        if options.alerts_since is not None and not has_times:
            raise UsageError("--alerts-since needs event times: Kafka input, or a `window`.")
        if is_ranked and self._store and options.format != "table":
            raise UsageError("--sort and --top hold reports back, which saved state can't allow.")

    def _load(self) -> None:
        status, options = self.status, self.options
        self._opened.close()
        stored = self._store.acquire() if self._store else {}
        if self._pager:
            self._pager.owns_state = True
        entries = stored if has_counts(stored) else {}
        self._check_fit(entries)
        saved = Checkpoint.read(entries) if entries else Checkpoint.start(self.endpoints.source)
        source = self._open_source(saved.position)
        engine = self._engine(entries, source.is_live)
        if status.earlier_records is None:
            status.earlier_records = saved.records
            if entries:
                log_resuming(len(engine), options)
                log_history(saved_spec(entries), engine.spec)
        is_ranked = options.sort is not None or options.top is not None
        shared = options.kafka.shared
        self.session = Session(
            engine,
            source,
            self._outputs(saved, source.is_live),
            saved,
            self._store,
            status,
            self._observers,
            syncs_each_window=bool(is_ranked and self.spec.window and not self._store),
            is_thrifty=bool(options.is_shared and self.endpoints.source.topics),
            turns=shared.turns if shared and self.endpoints.keeps_state_on_kafka else None,
        )
        for observer in self._observers:
            observer.load(engine, stored)
        status.records = saved.records - status.earlier_records
        status.keys, status.firing = len(engine), engine.firing
        status.commit_began, status.stepped_at = math.inf, self._now()
        status.is_ready, status.ready_at, status.failure = True, self._now(), None
        if entries and source.is_live:
            self.session.first_read_by = self._now() + _FIRST_READ_SECONDS
        if self._pager and source.is_live:
            self._pager.outbox.update_status(engine, status)
            self._pager.watch()

    def _check_fit(self, entries: Mapping[str, bytes]) -> None:
        check_fit(entries, self.spec, self.endpoints.source, self.options.inputs is not None)

    def _engine(self, entries: Mapping[str, bytes], is_live: bool) -> Engine:
        spec = self.gates.spec
        has_history = spec.longest_span or spec.usual_spans
        usual = _MAX_LIVE_KEYS_WITH_SPANS if self._is_live and has_history else MAX_KEYS
        max_keys = self.options.max_keys or usual
        make = (
            partial(Engine.restore, spec, entries, self.status.clock.now())
            if entries
            else partial(Engine, spec)
        )
        engine = make(is_live=is_live, will_resume=bool(self._store), max_keys=max_keys)
        engine.mute_alerts(before=self.options.alerts_since)
        return engine

    def _outputs(self, saved: Checkpoint, is_live: bool) -> Outputs:
        # State on Kafka may resume on another machine, where a file's length means nothing.
        lengths = None if self.endpoints.keeps_state_on_kafka else saved.lengths
        sinks = Destinations(
            self._connections, self._opened, lengths, lambda: self.spec, self._screen
        )
        outputs = self.endpoints.outputs.items()
        return Outputs({name: sinks.open(name, each, is_live=is_live) for name, each in outputs})

    def _open_source(self, position: Position | None) -> Source:
        source = self._connections.source(self.endpoints.source, self.reader, position)
        self._source = self._opened.enter_context(ExitStack())
        return self._source.enter_context(closing(source))

    def _check_edit(self, spec: Spec) -> None:
        """Raise `UsageError` if the command line names something that the new spec lacks."""
        Order.parse(spec, self.options.sort, self.options.top)
        if not _reads_alike(self.spec, spec):
            if not self.session.source.can_reopen:
                raise UsageError(
                    "A pipe can't change what it reads of its events part way. Restart the run."
                )
            if spec.is_timed and not (spec.time or self.endpoints.reads_stream):
                raise UsageError(NO_TIME)
        self.gates.take_up(spec)

    def _edit(self) -> None:
        session, spec = self.session, self.gates.spec
        log_history(session.engine.spec, spec)
        if not _reads_alike(session.engine.spec, spec):
            position = session.source.position()
            self._source.close()
            self.reader = EventReader(spec)
            session.source = self._open_source(position)
        session.engine.edit(spec)
        for observer in self._observers:
            observer.edit(session.engine)
        session.has_news = True

    def _report(self) -> None:
        self.session.report()
        if self._screen:
            self._screen.on_step(self.status)

    def _end(self) -> None:
        self.status.is_ready = False
        session, engine, source = self.session, self.session.engine, self.session.source
        self._mismatch = self._schema_mismatch()
        if self._is_retiring:
            engine.edit(replace(engine.spec, alerts=()))
        if self._pager and (self._is_retiring or source.is_exhausted):
            self._pager.end_own_alerts("the pipeline has ended")
        # Skip the final reports if we stopped in mid-file, because they would look complete.
        if self._mismatch is None and (source.is_live or source.is_exhausted):
            self._end_input()
        give_up_at = self._now() + _SECONDS_TO_STOP
        while engine.has_due:
            if self._store and engine.can_save and self._is_hurried and self._now() > give_up_at:
                break  # the next run sends the rest
            self._report()
        session.tick_observers(source.is_exhausted)
        if engine.has_held_events:
            return  # don't commit: the next run reads the uncounted counter samples again
        session.commit()
        if self._pager:
            seconds = _SECONDS_TO_STOP if self._is_hurried else _OVERTIME_SECONDS
            self._pager.outbox.flush(seconds, is_patient=not self.stopping())
        if [observer for observer in self._observers if observer.finish()]:
            session.commit()
        if self._store and self._mismatch is None and not engine.has_due:
            self.gates.pause(engine)

    def _end_input(self) -> None:
        engine = self.session.engine
        is_cut_short = not (self._store or self.session.source.is_exhausted)
        while is_cut_short and engine.has_due:
            self._report()  # report the complete windows before `finish` closes the rest early
        if self._store:
            engine.pause(self.status.clock.now())
        else:
            engine.finish()
        for observer in self._observers:
            observer.end_input(engine, is_cut_short)

    def _conclude(self) -> None:
        """After the last step, raise `BbstreamError` unless the run succeeded."""
        warnings = self.reader.input_warnings()
        for warning in warnings:
            logger.warning("%s", warning.text)
        if error := self.gates.aborted or self._mismatch:
            raise error
        source, engine = self.session.source, self.session.engine
        is_mid_file = not (source.is_live or source.is_exhausted)
        is_cut_short = self.options.is_bounded and self.stopping() and not source.is_exhausted
        if is_mid_file or is_cut_short or engine.has_due:
            self.gates.stop_early()
        if is_mid_file and not self._store:
            raise Interrupted("Stopped before the end of the input, so there are no final reports.")
        if self.session.checkpoint.records.events and not is_mid_file:
            engine.check_baseline()
        self.gates.conclude(self.status.records.accepted, warnings)
        if self._pager and self._pager.outbox.pending and not self._store:
            raise BbstreamError(
                "Some pages were not delivered, and no state is saved to send them from."
            )

    def _conclude_in_outage(self) -> None:
        self.gates.stop_early()
        if not self._store:
            raise BbstreamError(
                "Stopped while waiting for Kafka. Some reports may not have been sent."
            )
        logger.info("Stopped while waiting for Kafka. The next run goes on from the last commit.")

    def _schema_mismatch(self) -> BbstreamError | None:
        """The error to end with if the spec doesn't fit the input. No final reports go out then."""
        try:
            self.reader.check_fields()
            self.session.checkpoint.records.check()
        except BbstreamError as error:
            if not (self.status.earlier_records and self.status.earlier_records.accepted):
                return error
            logger.warning("%s", error)  # only warn, as earlier runs did find events that fit
        return None

    @property
    def _is_live(self) -> bool:
        """Whether the input would go on for ever. A pipe has an end."""
        return self.endpoints.reads_stream or self.options.follow

    @property
    def _is_hurried(self) -> bool:
        """Whether to stop quickly. Not after `retire`, as no later run would send what is left."""
        return self.stopping() and not self._is_retiring

    def _now(self) -> float:
        return self.status.clock.monotonic()

    def _is_done_waiting(self) -> bool:
        return self.stopping() or self._now() > self._deadline + _OVERTIME_SECONDS


def check_fit(
    entries: Mapping[str, bytes], spec: Spec, source: Address, is_overridden: bool
) -> None:
    """Raise `IncompatibleState` unless the spec can go on from whatever counts are saved."""
    try:
        if has_counts(entries):
            check_same_pipeline(spec, source, is_overridden, entries)
    except UsageError as error:
        raise IncompatibleState(str(error), saved_spec(entries)) from None


def _reads_alike(old: Spec, new: Spec) -> bool:
    """Whether both specs need the same data from the input, so an edit needn't reopen it."""

    def needs(spec: Spec) -> tuple[object, ...]:
        # With `gone quiet`, the Prometheus source adds a rise of zero for each step in which
        # scraping failed, so that a monitoring outage is not taken for a silent key.
        marks_gaps = spec.counts_rises and any(each.builtin == GONE_QUIET for each in spec.alerts)
        return spec.is_timed, spec.blame, {each.name for each in spec.outcomes}, marks_gaps

    return needs(old) == needs(new)


def log_resuming(keys: int, options: Options) -> None:
    ignored = " --since is only for a first run." if options.since is not None else ""
    logger.info("Resuming from saved state, with %d key%s.%s", keys, "s" * (keys != 1), ignored)


def log_history(old: Spec, new: Spec) -> None:
    if caveat := edit_caveat(old, new):
        logger.warning("%s", caveat)
