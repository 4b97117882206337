"""Makes one series of the samples that several replicas of Prometheus took from one counter."""

import numpy as np

from bbstream.connectors.prometheus.samples import Ints, Samples, keyed, run_starts
from bbstream.connectors.prometheus.series import NAME, REPLICA_LABELS, SeriesTable
from bbstream.errors import BbstreamError
from bbstream.text import printable

_FEWEST_TO_JUDGE = 8


def merged(table: SeriesTable, samples: Samples, replicas: Ints) -> Samples:
    """Put each series' samples in the order of time, and remember which replica took its last.

    A sample has the time at which its scrape began, so two replicas may see a counter in the wrong
    order. So a sample is dropped if it is lower than the previous one from another replica. If the
    counter really restarted, the next sample shows that.
    """
    run = np.cumsum(run_starts(samples.series), dtype=np.int64)
    order = np.argsort(moments := keyed(run, samples.time), kind="stable")
    samples, replicas = samples.take(order), replicas[order]
    series, _, value = samples
    is_first = run_starts(series)
    last = table.last[series[is_first]]
    earlier_value, earlier_replica = np.roll(value, 1), np.roll(replicas, 1)
    earlier_value[is_first], earlier_replica[is_first] = last["value"], last["replica"]
    is_other, is_repeat = replicas != earlier_replica, ~run_starts(moments[order])
    is_odd = is_other & ((value < earlier_value) | (is_repeat & (value != earlier_value)))
    _check_agreement(table, series, is_odd)
    is_kept = ~(is_odd | is_repeat)
    series, replicas = series[is_kept], replicas[is_kept]
    is_last = np.roll(run_starts(series), -1)
    table.last["replica"][series[is_last]] = replicas[is_last]
    return samples.take(is_kept)


def _check_agreement(table: SeriesTable, series: Ints, is_odd: np.ndarray) -> None:
    """Fail if a series' replicas disagree so often that they must be different counters."""
    odd = np.bincount(series[is_odd], minlength=len(table))
    is_apart = (odd >= _FEWEST_TO_JUDGE) & (3 * odd > np.bincount(series, minlength=len(table)))
    for number in np.flatnonzero(is_apart)[:1]:
        raise BbstreamError(
            f"Some series of {printable(table.labels[number].get(NAME, ''))} differ only in a "
            f"label that names a replica of Prometheus ({', '.join(REPLICA_LABELS)}), yet their "
            "values disagree. If they are different counters, name the label in the spec, as in "
            "`where replica is not null`. Otherwise choose one replica in the selector."
        )
