"""Logs what is easy to miss in the reports, or is not in them."""

import logging
import math
import re
import unicodedata

import orjson

from bbstream.clock import SYSTEM_CLOCK, Clock
from bbstream.engine import Engine, Key, ReportBatch, UnitCounts, history_needed
from bbstream.events.values import quoted
from bbstream.runtime.observers import Observer
from bbstream.runtime.records import TokenBucket
from bbstream.runtime.status import Status
from bbstream.spec.conditions import Reading
from bbstream.spec.durations import SECOND, format_duration
from bbstream.spec.measures import Measure

logger = logging.getLogger(__name__)

# Stop comparing spellings past this many keys. They are probably IDs, in which case does matter.
_MOST_KEYS = 500
# A terminal's colour codes, control characters other than spacing, and characters of no width.
_INVISIBLE = re.compile(r"\x1b\[[0-9;]*m|[\x00-\x08\x0e-\x1f\x7f\u200b\u2060\ufeff]")
_SECONDS_BETWEEN_LOOKS = 5  # count the units of `per` only this often, as that visits them all
_SECONDS_BETWEEN_LINES = 60
_FAR_AHEAD = 86_400 * SECOND


class AlertLog(Observer):
    """Logs alerts' changes to and from `firing`, at a pace that can be read."""

    def __init__(self, clock: Clock = SYSTEM_CLOCK) -> None:
        self._bucket = TokenBucket(clock)

    def observe(self, batch: ReportBatch) -> None:
        changes = batch.transitions
        for change in changes[: self._bucket.take(len(changes))]:
            key = batch.spec.named(change.key)
            subject = f" for {orjson.dumps(key).decode()}" if key else ""
            reason = f" ({change.reason})" if change.reason else ""
            logger.info("Alert %s%s is now %s%s.", change.alert, subject, change.state, reason)


class SpellingLog(Observer):
    """Warns, once for each key field, of values such as "EU" and "eu " that are counted apart."""

    def __init__(self) -> None:
        self._keys: set[Key] = set()
        self._spellings: dict[tuple[str, str], str] = {}  # first seen, by field and folded value
        self._warned: set[str] = set()

    def observe(self, batch: ReportBatch) -> None:
        if len(self._keys) > _MOST_KEYS:
            return
        new = [key for key in dict.fromkeys(batch.counts.keys) if key not in self._keys]
        self._keys.update(new)
        if len(self._keys) <= _MOST_KEYS:
            for key in new:
                for field, value in zip(batch.spec.key_fields, key, strict=True):
                    if value and field.name not in self._warned:
                        self._see(field.name, value)

    def _see(self, field: str, value: str) -> None:
        visible = unicodedata.normalize("NFKC", _INVISIBLE.sub("", value))
        folded = " ".join(visible.casefold().split()).removesuffix(".")
        if (first := self._spellings.setdefault((field, folded), value)) != value:
            self._warned.add(field)
            logger.warning(
                "%s is %s in some events and %s in others, which are counted apart. "
                "If they are one thing, spell them alike in the input",
                field,
                quoted(first),
                quoted(value),
            )


class UsualLog(Observer):
    """Logs that `usual` is null for want of history, and how much history it needs."""

    def __init__(self) -> None:
        self._logged: set[int] = set()  # the spans that have been logged
        self._never_known: dict[int, bool] = {}  # by span: whether `usual` has always been null

    def observe(self, batch: ReportBatch) -> None:
        for span in batch.spec.usual_spans if batch.counts else ():
            if span in self._logged and not self._never_known[span]:
                continue
            is_null = batch.values(Reading(Measure("usual", span=span), 0)).is_null()
            self._never_known[span] = self._never_known.get(span, True) and is_null.all()
            if is_null.any() and span not in self._logged:
                self._logged.add(span)
                logger.info(
                    "`usual over %s` is null for a new key, and fires no alert for it. %s",
                    format_duration(span),
                    history_needed(batch.spec, span),
                )

    def finish(self) -> bool:
        for span, is_unknown in self._never_known.items():
            if is_unknown:
                message = "No key had enough history, so `usual over %s` has judged nothing."
                logger.warning(message, format_duration(span))
        self._never_known = dict.fromkeys(self._never_known, False)
        return False


class UnitLog(Observer):
    """Logs how many units of `per` are waiting for `within` to pass, or were in several arms."""

    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._logged = UnitCounts()
        self._looked_at = self._logged_at = -math.inf

    def update_status(self, engine: Engine, status: Status) -> None:
        now = self._clock.monotonic()
        if now - self._looked_at >= _SECONDS_BETWEEN_LOOKS:
            status.units, self._looked_at = engine.units or UnitCounts(), now
        if now - self._logged_at >= _SECONDS_BETWEEN_LINES:
            self._log_if_changed(status.units)

    def end_input(self, engine: Engine, is_cut_short: bool) -> None:
        self._log_if_changed(engine.units or UnitCounts())
        if engine.spec.within and engine.watermark > self._clock.now() + _FAR_AHEAD:
            logger.warning("An event is dated in the future, so `within` has passed too soon.")

    def _log_if_changed(self, counts: UnitCounts) -> None:
        if counts != self._logged:
            self._logged, self._logged_at = counts, self._clock.monotonic()
            log_units(counts)


def log_units(counts: UnitCounts) -> None:
    if counts.waiting:
        logger.info("Units waiting for `within` to pass, and not yet counted: %d.", counts.waiting)
    if counts.mixed:
        message = "Units with trials in several arms, each counted in its first: %d."
        logger.warning(message, counts.mixed)
