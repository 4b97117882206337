"""The base class of the rules that evaluate built-in alert conditions, such as `burning fast`.

A rule looks at one batch of reports. It first finds, on arrays, the rows in which it may fire. It
then follows only the keys that have such a row, and those that it is firing for or remembers.
A rule reads nothing but a key's own reports and memory, so batching and restarts don't matter.
"""

from abc import ABC, abstractmethod
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import numpy as np

from bbstream.bayes.arrays import Bools
from bbstream.bayes.burning import Burn
from bbstream.engine.selection import selects
from bbstream.engine.timelines import Timelines
from bbstream.spec.builtins import BUILTINS
from bbstream.spec.model import Alert

if TYPE_CHECKING:
    from bbstream.engine.batch import ReportBatch


class Departure(NamedTuple):
    """A window's success rate beside the usual one, for a notification."""

    rate: float
    usual: float
    trials: int


class Rule(ABC):
    """Evaluates a built-in alert condition, such as `gone quiet`, on one batch of reports."""

    name: str

    def __init__(self, batch: "ReportBatch") -> None:
        assert batch.spec.window
        self._batch = batch
        self._window = batch.spec.window
        self.spans = BUILTINS[self.name].spans(self._window)

    def of(self, alert: Alert) -> Self:
        """The rule with this alert's settings."""
        return self

    def applies(self, alert: Alert) -> Bools:
        """Flag the reports whose keys pass the alert's filter, as in `and team != "qa"`."""
        if alert.condition and self._batch.counts:
            rows = self._batch.counts
            return np.array(selects(self._batch.spec, alert.condition, rows.keys))[rows.key_places]
        return np.ones(len(self._batch.counts), bool)

    @abstractmethod
    def wakes(self) -> Bools:
        """Flag the reports at which a key may start to fire, or start to need remembered state."""

    @abstractmethod
    def follow(
        self, lines: Timelines, was_firing: Bools, memories: list[Any]
    ) -> tuple[Bools, list[Any]]:
        """Whether the rule fires at each position of `lines`, and each timeline's final memory.

        A memory is what the rule saves of a key. Forks may share it, so never change it in place.
        """

    def burn_at(self, row: int) -> Burn | None:
        """The first test of error budget use (`Burn`) that holds in this row, if any."""
        return None

    def departure_at(self, row: int) -> Departure | None:
        """The row's rate and its usual rate, if the rule compares them and the row has both."""
        return None

    @cached_property
    def _has_new_trials(self) -> Bools:
        """Whether each report's spans hold trials that the key's last report lacked."""
        added = self._batch.counts.added
        return added[:, 1] + added[:, 2] > 0
