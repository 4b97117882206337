"""Input warnings: signs that the counts may be wrong, though the records could be read.

Any code that reads input can add a warning to its reader's `Warnings`. Other warnings, which a
later record may withdraw, are worked out on demand by `EventReader.input_warnings`.
"""

import logging
from collections.abc import Iterator
from typing import NamedTuple

logger = logging.getLogger(__name__)


class InputWarning(NamedTuple):
    text: str
    closes_gate: bool


class Warnings:
    """The warnings that no later record can withdraw, each kept once. Threads may share it."""

    def __init__(self) -> None:
        self._added: dict[InputWarning, None] = {}

    def __iter__(self) -> Iterator[InputWarning]:
        return iter(list(self._added))

    def add(self, text: str, *, closes_gate: bool = False) -> None:
        """Log a warning once. If it closes a gate, keep it to be logged with the verdict."""
        if (warning := InputWarning(text, closes_gate)) not in self._added:
            self._added[warning] = None
            if not closes_gate:
                logger.warning("%s", text)
