"""Follows a pipeline to collect a gate's evidence, and decides when its run ends."""

import logging
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import chain

from bbstream.clock import SYSTEM_CLOCK, Clock
from bbstream.connectors.protocols import Change
from bbstream.engine import Engine, Key, ReportBatch
from bbstream.errors import Aborted, BbstreamError, GateClosed, UsageError
from bbstream.events.model import Events
from bbstream.events.warnings import InputWarning
from bbstream.lang import parse_requirement
from bbstream.runtime.gates.rejects import RejectShares, for_keys
from bbstream.runtime.gates.reports import JudgedReports
from bbstream.runtime.gates.traffic import Traffic
from bbstream.runtime.gates.verdict import MAX_REJECTED, NO_EVENTS, Question, Verdict, judge
from bbstream.runtime.observers import Observer
from bbstream.runtime.options import Options
from bbstream.spec.conditions import quantities
from bbstream.spec.durations import UNITS, format_duration
from bbstream.spec.measures import Needs
from bbstream.spec.model import Requirement, Spec

logger = logging.getLogger(__name__)

# With `window` and no `forget`, an idle key's evidence is dropped this long after its spans empty.
_KEPT_QUIET = UNITS["d"]
_SECONDS_BETWEEN_SWEEPS = 600


class Gates(Observer):
    """Collects the evidence for `require` and `--require`, and with `--http` for the check route.

    In any other run that saves state, it keeps only what a later run's gate will need.
    """

    def __init__(
        self,
        spec: Spec,
        options: Options,
        warn: Callable[[str], object] = lambda _: None,
        clock: Clock = SYSTEM_CLOCK,
        *,
        is_live: bool = False,
    ) -> None:
        self._options, self._warn, self._clock = options, warn, clock
        self._is_live = is_live
        self._has_end = options.is_bounded or not is_live
        self._is_judged = True  # for now, so that `take_up` accepts the first spec's `require`
        self.take_up(spec)
        self._is_judged = bool(self.requirements) or options.http is not None
        has_end = self._has_end or options.has_gate
        self.traffic = Traffic(spec, clock, is_judged=self._is_judged, has_end=has_end)
        self.reports = JudgedReports(self.traffic)
        self.aborted: Aborted | None = None
        self._fired: set[str] = set()
        self._shares = RejectShares(spec)
        self._uncommitted: list[ReportBatch] = []
        self._swept_at = -math.inf

    def take_up(self, spec: Spec) -> None:
        """Adopt `spec`, or raise `UsageError` and change nothing if the gates don't fit it."""
        options = self._options
        if options.fail_on_alert and not spec.alerts:
            raise UsageError(
                "--fail-on-alert needs an `alert` in the spec, or it could never fail."
            )
        own = spec.requirements if self._has_end else ()
        if own and not self._is_judged:
            raise UsageError("This run has kept no evidence for a `require`. Start it again.")
        required, self._abort = (
            None if text is None else parse_requirement(text, spec, option, self._warn)
            for option, text in (
                ("--require", options.require),
                ("--abort-when", options.abort_when),
            )
        )
        self.requirements = (*own, *([Requirement(required)] if required else []))
        gated = (quantities(each) for each in (required, self._abort) if each)
        # The engine must run `self.spec`, which adds the spans that only the gates read.
        self.spec = replace(spec, gated=tuple(chain.from_iterable(gated)))
        compared = (
            e for e in self.spec.gated if e.definition.needs in (Needs.ARMS, Needs.BASELINE)
        )
        if (span := max((each.span or 0 for each in compared), default=0)) > spec.longest_span:
            self._warn(
                "The gate compares arms only in windows where each has an event. "
                f"To compare them in all, add `report n over {format_duration(span)}`."
            )

    @property
    def is_gated(self) -> bool:
        """Whether the run's exit status depends on a gate."""
        return self._options.has_gate or bool(self.requirements)

    # Following the pipeline

    def load(self, engine: Engine, entries: Mapping[str, bytes]) -> None:
        """Load the saved keys, which are judged even if this run brings no event of theirs."""
        self._uncommitted = []
        self.traffic.restore(entries, engine.watermark)
        engine.on_trials = self.traffic.count
        self._sweep(engine)
        self._fired.update(name for name, keys in engine.firing.items() if keys)
        if entries and (self._is_judged or self._abort):
            for batch in engine.recall():
                self._watch(batch)
                self.reports.add(batch, is_restored=True)
        self.edit(engine)

    def edit(self, engine: Engine) -> None:
        """Stop judging the keys of any named outcome that the edit has removed."""
        self.traffic.spec = self._shares.spec = self.spec
        if (index := self.spec.outcome_index) is not None:
            self._take_reports()
            known = {*self.reports, *self.traffic.active_keys(), *self.traffic.keys_with_rejects()}
            names = {None, *(outcome.name for outcome in self.spec.outcomes)}
            self._forget([key for key in known if key[index] not in names])

    def see(self, events: Events) -> None:
        self.traffic.see(events)
        if self._max_rejected is not None:
            self._shares.see(events)

    def observe(self, batch: ReportBatch) -> None:
        self._watch(batch)
        if self._is_judged or batch.forgotten:
            self._uncommitted.append(batch)

    def tick(self, engine: Engine, is_caught_up: bool) -> bool:
        is_due = self._clock.monotonic() - self._swept_at >= _SECONDS_BETWEEN_SWEEPS
        if is_due and not self.is_gated:
            self._sweep(engine)
        return False

    def changes(self) -> Iterable[Change]:
        return self.traffic.changes()

    def after_commit(self) -> None:
        self.traffic.mark_saved()
        self._take_reports()

    def finish(self) -> bool:
        return self.traffic.save_all()

    def pause(self, engine: Engine) -> None:
        """Also judge the counts that a run saves without reporting, such as its open windows."""
        if self.is_gated:
            for batch in engine.peek().drain():
                self.observe(batch)

    # Deciding whether the gates pass

    def judge(self, question: Question) -> Verdict:
        """Judge the reports that have been committed. Any thread may call this."""
        return judge(self.spec, question, self.reports, self.traffic)

    def final_verdict(self) -> Verdict:
        """The verdict on `require` and `--require`, once the input is over."""
        self.traffic.flush()
        self._take_reports()
        trusts_prior, limit = self._options.trust_prior, self._options.max_rejected
        question = Question(self.requirements, {}, trusts_prior, limit, is_live=self._is_live)
        return self.judge(question)

    def stop_early(self) -> None:
        if self.is_gated:
            raise GateClosed("The run was stopped early, so its gate stays closed.")

    def conclude(self, accepted: int, warnings: Sequence[InputWarning]) -> None:
        """Raise unless every gate passes, and log the verdict on each key."""
        self.check_input(accepted, self._shares, warnings)
        if self.aborted:
            raise self.aborted
        objection = self._objection() if self.requirements else None
        self.check_alerts()
        if objection:
            is_option = self._options.require is not None and len(self.requirements) == 1
            gate = f"--require '{self._options.require}'" if is_option else "The spec's gate"
            raise GateClosed(f"{gate} is not met: {objection}.")

    def check_input(
        self, accepted: int, shares: RejectShares, warnings: Sequence[InputWarning]
    ) -> None:
        """Raise if the input was empty, too much of it was rejected, or it may be misread."""
        options, limit = self._options, self._max_rejected
        if not accepted and self._passes_by_default:
            option = "--fail-on-alert" if options.fail_on_alert else "--abort-when"
            raise BbstreamError(f"{option}: no event was accepted, so nothing is known.")
        if limit is not None and (excess := shares.excess(limit)):
            raise (GateClosed if self.is_gated else BbstreamError)(excess)
        if self.is_gated and (doubts := [each.text for each in warnings if each.closes_gate]):
            raise GateClosed(f"The gate stays closed, as the counts are in doubt: {doubts[0]}.")

    def check_alerts(self) -> None:
        if self._options.fail_on_alert and self._fired:
            raise GateClosed(f"--fail-on-alert: {', '.join(sorted(self._fired))} fired.")

    @property
    def _passes_by_default(self) -> bool:
        """Whether the gate would pass on no events at all, as `--fail-on-alert` would."""
        return self._options.fail_on_alert or bool(self._abort and not self.requirements)

    @property
    def _max_rejected(self) -> float | None:
        limit = self._options.max_rejected
        return MAX_REJECTED if limit is None and self._passes_by_default else limit

    def _objection(self) -> str | None:
        verdict = self.final_verdict()
        # Fail if no judged key had an event in this run, or saved counts alone could pass the gate.
        has_news = any(self.traffic.arrival(each.key) is not None for each in verdict.keys)
        if not has_news and any(each.has_events for each in verdict.keys):
            return NO_EVENTS
        if verdict.keys:
            logger.info("%s", "\n".join(verdict.lines()))
        return verdict.objection

    def _watch(self, batch: ReportBatch) -> None:
        """Notice an alert that fires, or a report that calls for an abort."""
        if self._options.fail_on_alert:
            self._fired.update(
                name for name, each in batch.alert_states.items() if "firing" in each
            )
        if self._abort is None or self.aborted or not batch.counts:
            return
        for counts, holds in zip(
            batch.counts, batch.holds(self._abort, hides_empty=True), strict=True
        ):
            if holds and not (counts.is_partial or self.spec.is_baseline(counts.key)):
                text, subject = self._options.abort_when, for_keys(self.spec, [counts.key])
                self.aborted = Aborted(f"--abort-when '{text}' is true{subject}.")
                return

    def _take_reports(self) -> None:
        batches, self._uncommitted = self._uncommitted, []
        for batch in batches:
            self.traffic.flush()
            if self._is_judged:
                self.reports.add(batch)
            # Drop the keys that `forget` removed, except in a gated run, which still judges them.
            if batch.forgotten and not self.is_gated:
                last_rows = {key: row for row, key in enumerate(batch.counts.row_keys)}
                self._forget(
                    [f.key for row, f in batch.forgotten if last_rows.get(f.key, -1) < row]
                )

    def _sweep(self, engine: Engine) -> None:
        """Drop the evidence on keys that have long been idle, to bound the memory."""
        self._swept_at, spec = self._clock.monotonic(), self.spec
        kept = spec.forget
        if spec.window:
            kept = max(spec.spans, default=0) + 3 * spec.window.size + (kept or _KEPT_QUIET)
        if kept:
            self._forget(self.traffic.idle_keys(before=engine.watermark - kept))

    def _forget(self, keys: Sequence[Key]) -> None:
        self.traffic.forget(keys)
        self.reports.forget(keys)
