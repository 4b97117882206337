"""Notices edits to a spec's file, and decides which of them a running pipeline can take."""

import logging
from collections import Counter, deque
from collections.abc import Callable
from pathlib import Path

from bbstream.clock import SYSTEM_CLOCK, Clock
from bbstream.errors import BbstreamError, UsageError
from bbstream.lang import load
from bbstream.lang.reader import read_text
from bbstream.spec.edits import classify_edit
from bbstream.spec.model import Spec
from bbstream.spec.statements import EditKind
from bbstream.spec.variables import bind

logger = logging.getLogger(__name__)

_SECONDS_BETWEEN_READS = 0.2
# Use a file only once it is unchanged for this long, as a half-written spec may well parse.
_SECONDS_TO_SETTLE = 0.6


class WatchedFile:
    """Polls a file's text.

    Unlike watching an inode, polling sees a write in place, a rename and a swapped symlink alike.
    """

    def __init__(self, path: Path, clock: Clock) -> None:
        self.path = path
        self._clock = clock
        self.text = self._read()  # None while the file can't be read
        self._read_at = self.changed_at = clock.monotonic()
        self._is_reported = False

    def has_changed(self, *, at_once: bool = False) -> bool:
        """True once for each version of the text, the first too, when it has stopped changing."""
        now = self._clock.monotonic()
        if at_once or now - self._read_at >= _SECONDS_BETWEEN_READS:
            self._read_at = now
            if (text := self._read()) != self.text:
                self.text, self.changed_at, self._is_reported = text, now, False
            if at_once or (not self._is_reported and now - self.changed_at >= _SECONDS_TO_SETTLE):
                self._is_reported = True
                return True
        return False

    def _read(self) -> str | None:
        try:
            return read_text(self.path)
        except UsageError:
            return None


class SpecWatcher:
    """Holds the spec in force, with its variables bound."""

    def __init__(self, spec: Spec, path: Path | None = None, clock: Clock = SYSTEM_CLOCK) -> None:
        self.spec = bind(spec)
        self.path = path if path and path.is_file() else None
        self.reloads: Counter[str] = Counter()
        self.refusal: str | None = None  # why the newest edit is not in force
        self._name = self.path or spec.name
        self._file = WatchedFile(self.path, clock) if self.path else None
        self._is_forced = False
        self._offers: deque[Spec] = deque(maxlen=1)

    def force(self) -> None:
        """Reload the file at the next poll, whether or not it has changed."""
        self._is_forced = True

    def offer(self, spec: Spec) -> None:
        """Hand over an edit from any thread, for a caller such as `serve` that watches the file."""
        self._offers.append(spec)

    def poll(self, check: Callable[[Spec], None]) -> bool:
        """Return whether `spec` has just been replaced. `check` may refuse a spec by raising."""
        if not (self._offers or (self._file and self._file.has_changed(at_once=self._is_forced))):
            return False
        self._is_forced, self.refusal = False, None
        try:
            new = bind(load(self.path) if self.path else self._offers.pop())
            edit = classify_edit(self.spec, new)
            if edit.kind is EditKind.NONE:
                return False
            if edit.kind is not EditKind.LIVE:
                return self._decline("refused", f"is refused. {edit}")
            check(new)
        except (BbstreamError, OSError) as error:
            return self._decline("broken", f"can't be used:\n{error}")
        logger.info("Reloaded %s: revision %s, with all counts kept.", self._name, new.revision)
        for warning in new.warnings:
            logger.warning("%s", warning)
        self.reloads["applied"] += 1
        self.spec = new
        return True

    def _decline(self, result: str, why: str) -> bool:
        self.reloads[result] += 1
        self.refusal = f"The last edit {why}\nThe spec before it runs on, as {self.spec.revision}."
        logger.error("The edit to %s %s\nRevision %s runs on.", self._name, why, self.spec.revision)
        return False
