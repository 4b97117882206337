"""The `blame` statement: keeps recent counts by slice, and says which slice is behind a page."""

import logging
import threading
from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

from polars.exceptions import PanicException

from bbstream.causes import Finding, Verdict, wording
from bbstream.causes.recent import Recent
from bbstream.causes.search import blame_now
from bbstream.causes.tally import WIDTHS, Layout
from bbstream.causes.traffic import Traffic
from bbstream.causes.trials import Trials
from bbstream.clock import SYSTEM_CLOCK, Clock
from bbstream.engine import Engine, Key
from bbstream.events.model import Events
from bbstream.runtime.observers import Observer
from bbstream.spec.builtins import ABOVE_USUAL, GONE_QUIET
from bbstream.spec.durations import UNITS
from bbstream.spec.model import Spec
from bbstream.text import printable

logger = logging.getLogger(__name__)

_FRESH_SECONDS = 3  # a cached answer is reused for this long, even if more events have come
_BUCKETS_PER_STEP = 4  # cut a step into at least this many buckets, to show when trouble began


def explained_alerts(spec: Spec) -> set[str]:
    """The alerts that get blame, by name. Blame explains a falling rate, not silence or a rise."""
    return {each.name for each in spec.alerts if each.builtin not in (GONE_QUIET, ABOVE_USUAL)}


class FaultGuard:
    """A `with` block that swallows a bug in blame, which is only advice and must not stop the
    pages. Only the first such error is logged."""

    def __init__(self, consequence: str) -> None:
        self._consequence, self._has_failed = consequence, False

    def __enter__(self) -> None:
        pass

    def __exit__(self, _kind: object, error: BaseException | None, _trace: object) -> bool:
        is_fault = isinstance(error, Exception | PanicException)  # Polars' panic is no `Exception`
        if is_fault and not self._has_failed:
            self._has_failed = True
            logger.error("An internal error in blame. %s", self._consequence, exc_info=error)
        return is_fault


class _State(NamedTuple):
    recent: Recent
    window: int


class Blamer(Observer):
    """Keeps a live pipeline's recent counts by slice, if its spec has `blame`."""

    def __init__(self, clock: Clock = SYSTEM_CLOCK) -> None:
        self._clock = clock
        self._trials: Trials | None = None
        self._state: _State | None = None
        self._committed: _State | None = None
        self._answers: dict[tuple[Key, int | None], Finding] = {}
        self._answers_at = clock.monotonic()
        self._lock = threading.Lock()  # guards `_answers`
        self._guard = FaultGuard("Reports and pages go on.")
        self._answer_guard = FaultGuard("Alerts are shown without it.")
        self._has_looked = False

    def blame(self, key: Key, since: int | None = None) -> Finding | None:
        """What is to blame for the key's trouble, or None if the spec has no `blame`.

        `since` is a time at which the trouble had begun, such as when its alert fired. The onset
        is found from the counts, at or before that. Any thread may call this, and it never raises.
        """
        if (state := self._state) is None:
            return None
        with self._lock:
            if self._clock.monotonic() - self._answers_at > _FRESH_SECONDS:
                self._answers, self._answers_at = {}, self._clock.monotonic()
            answers = self._answers
        with self._answer_guard:
            if (key, since) not in answers:
                if (rows := state.recent.rows_of(key)) is None:
                    return Finding(Verdict.UNCLEAR, wording.NO_EVENTS)
                found = blame_now(Traffic(state.recent.layout, rows), since, state.window)
                text = found.text + wording.ESTIMATED * found.is_estimate
                answers[key, since] = replace(found, text=text)
            return answers[key, since]
        return Finding(Verdict.UNCLEAR, wording.FAULT)

    def load(self, engine: Engine, entries: Mapping[str, bytes]) -> None:
        self._state = self._committed  # events since the last commit will be read again
        self.edit(engine)

    def edit(self, engine: Engine) -> None:
        with self._guard:
            spec, layout = engine.spec, Layout.of(engine.spec)
            self._answers = {}
            if not spec.blame or spec.per:
                self._trials = self._state = self._committed = None
                return
            window = spec.window.size if spec.window else UNITS["m"]
            step = min(spec.window.step if spec.window else window, UNITS["m"])
            width = int(WIDTHS[step >= WIDTHS * _BUCKETS_PER_STEP].max(initial=WIDTHS[0]))
            self._trials = Trials(spec, width, is_live=True)
            if self._state is None or self._state.recent.layout != layout:
                self._state = self._committed = _State(Recent(layout), window)
                self._has_looked = False

    def see(self, events: Events) -> None:
        if not (self._state and self._trials and events.slices and events.accepted.height):
            return
        with self._guard:
            now, layout = self._clock.now(), self._trials.layout
            for rows in self._trials.of(events, now):
                for column in () if self._has_looked else layout.nested(rows):
                    logger.warning("%s", printable(wording.nested(layout.fields[column])))
                self._has_looked = True
                self._state = self._state._replace(recent=self._state.recent.adding(rows, now))

    def after_commit(self) -> None:
        self._committed = self._state
