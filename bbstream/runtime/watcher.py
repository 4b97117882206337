"""Notices edits to the spec's file, and decides which of them a running pipeline can take.

The file is simply read a few times a second. Unlike watching an inode, that sees an in-place write,
a rename and a swapped symlink alike.
"""

import logging
import os
from collections import Counter, deque
from collections.abc import Callable
from pathlib import Path

from bbstream.clock import SYSTEM_CLOCK, Clock
from bbstream.errors import BbstreamError
from bbstream.lang import load
from bbstream.spec.edits import classify_edit
from bbstream.spec.model import Spec
from bbstream.spec.statements import EditKind
from bbstream.spec.variables import bind

logger = logging.getLogger(__name__)
_SECONDS_BETWEEN_LOOKS = 0.2
# An editor's half-written file may well parse, so content must sit still before it is loaded.
_SECONDS_TO_SETTLE = 0.6
_BYTES_COMPARED = 4 << 20  # beyond any spec's limit


class SpecWatcher:
    """Holds the spec in force, with its variables bound."""

    def __init__(self, spec: Spec, path: Path | None = None, clock: Clock = SYSTEM_CLOCK) -> None:
        self._clock = clock
        self.spec = bind(spec, os.environ)
        self.path = path if path and path.is_file() else None
        self._name = self.path or spec.name
        self.reloads: Counter[str] = Counter()
        self._seen = self._read()
        self._handled: bytes | None = b""  # the file may have changed since `spec` was read
        self._seen_at = self._looked_at = self._clock.monotonic()
        self._is_forced = False
        self._offers: deque[Spec] = deque(maxlen=1)

    def force(self) -> None:
        self._is_forced = True

    def offer(self, spec: Spec) -> None:
        """For a host that watches the file itself, from any thread. It must be a live edit."""
        self._offers.append(spec)

    def poll(self, check: Callable[[Spec], None]) -> bool:
        """Return whether `spec` has just been replaced. `check` may refuse a spec by raising."""
        if not (self._offers or (self.path and self._has_changed())):
            return False
        try:
            new = bind(load(self.path) if self.path else self._offers.pop(), os.environ)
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
        logger.error("The edit to %s %s\nRevision %s runs on.", self._name, why, self.spec.revision)
        return False

    def _has_changed(self) -> bool:
        now = self._clock.monotonic()
        if now - self._looked_at < _SECONDS_BETWEEN_LOOKS:
            return False
        self._looked_at = now
        if (content := self._read()) != self._seen:
            self._seen, self._seen_at = content, now
        has_settled = content != self._handled and now - self._seen_at >= _SECONDS_TO_SETTLE
        if not (has_settled or self._is_forced):
            return False
        self._handled, self._is_forced = content, False
        return True

    def _read(self) -> bytes | None:
        if self.path is None:
            return None
        try:
            with self.path.open("rb") as file:
                return file.read(_BYTES_COMPARED)
        except OSError:
            return None  # between an unlink and a rename; if it lasts, loading says so
