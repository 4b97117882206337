"""What `for` selects: the keys of a `require` or an alert, and each key's prior and objective."""

from collections.abc import Sequence
from copy import copy
from functools import lru_cache, reduce
from operator import and_, or_
from typing import Any, Self

import numpy as np
import polars as pl

from bbstream.bayes import Arms, Posterior, PosteriorSet, posteriors
from bbstream.bayes.arrays import Floats, Ints
from bbstream.engine.counts import Key
from bbstream.events.conditions import holds
from bbstream.spec.conditions import And, Comparison, Condition, Not, Or, Subject
from bbstream.spec.model import Override, Spec
from bbstream.spec.priors import error_budget


def selects(spec: Spec, condition: Condition, keys: Sequence[Key]) -> list[bool]:
    """Whether each key meets a condition on key fields.

    A null equals nothing here, where SQL would call it unknown. So `service != "batch"` takes in
    the events that lack a service, which would otherwise escape the gate or the page.
    """
    fields = _columns(spec, keys)

    def truth(part: Condition) -> pl.Series:
        match part:
            case Not(operand):
                return ~truth(operand)
            case And(operands):
                return reduce(and_, map(truth, operands))
            case Or(operands):
                return reduce(or_, map(truth, operands))
            case Comparison(subject, "!=", _):
                return holds(part, fields) | fields[subject].is_null()
        return holds(part, fields)

    return truth(condition).to_list() if keys else []


class KeyPriors:
    """Each key's prior and objective: the first `… for` that it matches, or else the plain one."""

    def __init__(self, spec: Spec, keys: Sequence[Key]) -> None:
        self._priors = [(spec.prior, spec.objective)]
        self._choice = np.zeros(len(keys), np.intp)
        if keys and (spec.priors_for or spec.objectives_for):
            self._choose(spec, keys)

    def posterior(
        self, successes: Floats, failures: Floats, arms: Arms | None = None
    ) -> Posterior | PosteriorSet:
        """Each key's posterior, from counts that have one row for each key."""
        return posteriors(self._priors, self._choice, successes, failures, arms)

    def of(self, row: int, successes: Floats, failures: Floats) -> Posterior:
        """One key's posterior at each of several counts."""
        prior, objective = self._priors[self._choice[row]]
        return Posterior(prior, successes, failures, objective=objective)

    def take(self, rows: Ints) -> Self:
        """The priors of the keys at these indexes, which may repeat."""
        taken = copy(self)
        taken._choice = self._choice[rows]  # noqa: SLF001 (a copy of this class)
        return taken

    def budgets(self) -> Floats:
        """The share of its events that each key may fail, or NaN if it has no objective."""
        each = [_budget(aim) for _, aim in self._priors]
        return np.array(each)[self._choice]

    def _choose(self, spec: Spec, keys: Sequence[Key]) -> None:
        fields = _columns(spec, keys)

        def first_match(overrides: Sequence[Override[Any]]) -> Ints:
            matches = [holds(each.condition, fields).to_numpy() for each in overrides]
            return np.asarray(np.argmax([*matches, np.ones(len(keys), bool)], axis=0))

        priors = [*(each.value for each in spec.priors_for), spec.prior]
        objectives = [*(each.value for each in spec.objectives_for), spec.objective]
        pairs = first_match(spec.priors_for) * len(objectives) + first_match(spec.objectives_for)
        used, self._choice = np.unique(pairs, return_inverse=True)
        choices = (divmod(pair, len(objectives)) for pair in used.tolist())
        self._priors = [(priors[prior], objectives[objective]) for prior, objective in choices]


def _columns(spec: Spec, keys: Sequence[Key]) -> dict[Subject, pl.Series]:
    return {
        field: pl.Series([key[index] for key in keys], dtype=pl.String)
        for index, field in enumerate(spec.key_fields)
    }


@lru_cache(maxsize=256)
def _budget(objective: float | None) -> float:
    return float(error_budget(objective)) if objective else np.nan
