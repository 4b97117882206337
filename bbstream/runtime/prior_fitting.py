"""Learns a prior from the counts of a spec's keys."""

import logging
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from itertools import repeat

import numpy as np

from bbstream.bayes.fit import Fit, Groups, best_supported, fit
from bbstream.engine import Engine
from bbstream.errors import BbstreamError
from bbstream.events.model import Events
from bbstream.events.outcomes import by_outcome, outcome_column
from bbstream.lang.printer import format_value
from bbstream.runtime.offline import report_batches
from bbstream.spec.model import AtEnd, Spec
from bbstream.spec.priors import Prior

logger = logging.getLogger(__name__)

_FEW_KEYS = 10

_Pair = tuple[float, float]  # a key's successes and failures


def learn_priors(
    spec: Spec,
    read: Callable[[Spec], Iterable[Events]],
    components: int,
    warn: Callable[[str], object],
) -> dict[str, Prior]:
    """Fit a prior to each named outcome whose data allow it. With no outcomes, the name is "".

    `read` is given a version of the spec that forgets nothing, and returns its events.
    """
    spec = _counting_in_full(spec)
    tallies = {name: Counter[_Pair]() for name in [each.name for each in spec.outcomes] or [""]}
    for name, pair in _pairs(spec, read(spec)):
        tallies[name][pair] += 1
    priors, refusals = {}, []
    for name, tally in tallies.items():
        subject = f"For outcome {format_value(name)}: " if name else ""
        try:
            priors[name] = _fitted(tally, components, subject, warn)
        except BbstreamError as error:
            refusals.append(f"{subject}{error}")
    if not priors:
        raise BbstreamError("\n".join(refusals))
    for refusal in refusals:
        warn(refusal)
    return priors


def _fitted(
    tally: Counter[_Pair], components: int, subject: str, warn: Callable[[str], object]
) -> Prior:
    """Fit a prior, and log how well it fits. `subject` starts each message."""
    rows = sorted((*pair, copies) for pair, copies in tally.items() if any(pair))
    groups = Groups(*np.array(rows, float).reshape(-1, 3).T)
    fits = fit(groups, components)
    keys, evidence = f"{groups.size:,}", fits[-1].log_evidence
    logger.info("%sFitted to %s keys, with a log evidence of %.4f.", subject, keys, evidence)
    for warning in _warnings(fits, groups):
        warn(subject + warning)
    return fits[-1].prior


def _counting_in_full(spec: Spec) -> Spec:
    """Remove windows, decay and decisions. Units and counters keep `time`, to order events."""
    time = spec.time if spec.has_memory else None
    whole = replace(spec, time=time, window=None, halflife=None, forget=None, stratify=None)
    return replace(whole, cluster=None, report=(), alerts=(), requirements=(), emit=AtEnd())


def _pairs(spec: Spec, batches: Iterable[Events]) -> Iterator[tuple[str, _Pair]]:
    """Each key's successes and failures, with the name of its outcome if it has one."""
    if spec.counts and not (spec.event_key_fields or spec.is_cumulative):
        logger.info("The spec has no `by`, so each row is taken as a key of its own.")
        for events in batches:
            rows = by_outcome(spec, events).accepted
            names = rows[outcome_column(spec)] if spec.outcomes else repeat("")
            yield from zip(names, rows.select("successes", "failures").iter_rows(), strict=False)
    else:
        index = spec.outcome_index
        for batch in report_batches(Engine(spec), batches):
            for each in batch.counts:
                yield "" if index is None else str(each.key[index]), (each.successes, each.failures)


def _warnings(fits: list[Fit], groups: Groups) -> Iterator[str]:
    if least := fits[-1].least_strength:
        yield (
            "The prior's strength is weakly determined, as the keys differ little more than chance "
            f"would make them. Any strength from about {float(f'{least:.2g}'):,g} up fits nearly "
            "as well."
        )
    elif groups.size < _FEW_KEYS:
        yield "So few keys give only a rough idea of the prior's strength."
    if fits[-1].is_capped:
        yield "One component's keys show no spread. Its strength is the data's size."
    if (supported := best_supported(fits, groups)) < len(fits):
        yield f"The gain over --components {supported} is small enough to be chance."
