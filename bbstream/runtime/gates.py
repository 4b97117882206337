"""`--fail-on-alert` and `--require`. They fail closed: without evidence, they fail."""

import orjson

from bbstream.engine import Engine, Key, ReportBatch
from bbstream.errors import BbstreamError, UsageError
from bbstream.lang import parse_requirement
from bbstream.runtime.options import Options
from bbstream.spec.model import Spec

_KEYS_NAMED = 5


class GateClosed(BbstreamError):
    exit_status = 3


class Gates:
    """Is shown every batch of reports, and decides once the run has ended."""

    def __init__(self, spec: Spec, options: Options) -> None:
        self._options = options
        self._fired: set[str] = set()
        # By key: whether its last report met the requirement, and whether it had events.
        self._last: dict[Key, tuple[bool, bool]] = {}
        self._has_new_events = False
        self.edit(spec)

    @property
    def are_set(self) -> bool:
        return self._options.fail_on_alert or self._options.require is not None

    def edit(self, spec: Spec) -> None:
        """Raise `UsageError`, and change nothing, if the gates make no sense for this spec."""
        if self._options.fail_on_alert and not spec.alerts:
            raise UsageError(
                "--fail-on-alert needs an `alert` in the spec, or it could never fail."
            )
        text = self._options.require
        self._requirement = None if text is None else parse_requirement(text, spec)
        self._spec = spec

    def restore(self, engine: Engine) -> None:
        """Saved keys are judged too, even if this run brings no event of theirs."""
        self._fired.update(name for name, keys in engine.firing.items() if keys)
        if self._requirement is not None and self._spec.window is None:
            for batch in engine.peek().drain():
                self.observe(batch)
            self._has_new_events = False

    def observe(self, batch: ReportBatch) -> None:
        if self._options.fail_on_alert:
            self._fired.update(
                name for name, states in batch.alert_states.items() if "firing" in states
            )
        if self._requirement is None:
            return
        baseline = self._spec.compare.baseline if self._spec.compare else None
        for counts, holds in zip(batch.counts, batch.holds(self._requirement), strict=True):
            if baseline is None or counts.key[-1] != baseline:
                has_events = counts.successes + counts.failures > 0
                self._last[counts.key] = (holds, has_events)
                self._has_new_events |= has_events and counts.is_fresh

    def stop_early(self) -> None:
        if self.are_set:
            raise GateClosed("The run was stopped early, so its gate stays closed.")

    def decide(self, accepted: int) -> None:
        if self._options.fail_on_alert:
            if not accepted:
                raise BbstreamError("--fail-on-alert: no event was accepted, so nothing is known.")
            if self._fired:
                raise GateClosed(f"--fail-on-alert: {', '.join(sorted(self._fired))} fired.")
        if self._requirement is not None and (objection := self._objection()):
            raise GateClosed(f"--require '{self._options.require}' is not met: {objection}.")

    def _objection(self) -> str | None:
        if not self._has_new_events or not any(has_events for _, has_events in self._last.values()):
            return "there were no events to judge"
        compare = self._spec.compare
        if compare and compare.arms:
            unseen = set(compare.arms) - {compare.baseline} - {key[-1] for key in self._last}
            if unseen:
                return f"there were no events for {', '.join(sorted(unseen))}"
        failing = [key for key, (holds, _) in self._last.items() if not holds]
        if not failing:
            return None
        if not self._spec.key_fields:
            return "it is not true in the last report"
        names = [field.name for field in self._spec.key_fields]
        shown = (orjson.dumps(dict(zip(names, key, strict=True))) for key in failing[:_KEYS_NAMED])
        more = f" and {len(failing) - _KEYS_NAMED} more" if len(failing) > _KEYS_NAMED else ""
        return f"it is not true for {b', '.join(shown).decode()}{more}"
