"""The series that have been seen: what their labels mean, their replicas and last samples."""

import math
import zlib
from base64 import b64decode, b64encode
from collections.abc import Collection, Hashable, Sequence
from functools import cached_property
from typing import Any, Self

import numpy as np
import orjson
from numpy.typing import NDArray

from bbstream.connectors.prometheus.samples import Ints, Result, Samples, keyed, run_starts
from bbstream.errors import BbstreamError
from bbstream.spec.durations import UNITS
from bbstream.text import printable

Labels = dict[str, str]

NAME = "__name__"
UP = "up"  # Prometheus's own series for each target, which is 1 after a scrape that worked
MAX_SERIES = 100_000
FORGET_AFTER = UNITS["d"] // 1000  # a series is forgotten after this many ms with no sample
REPLICA_LABELS = ("prometheus_replica", "__replica__", "replica", "ha_replica", "receive_replica")
# Fail only if Prometheus's replicas disagree on a series' value at least this many times.
_FEWEST_TO_JUDGE = 8

# What is saved of each series. Times are milliseconds, and 0 stands for never.
_LAST = np.dtype(
    [
        ("time", "<i8"),  # when the series' last sample was taken
        ("value", "<f8"),
        ("gap", "<i8"),  # the time between the series' last two samples
        ("fell_at", "<i8"),  # when the counter last fell, which means that it restarted
        ("replica", "<i8"),  # which Prometheus replica took the last sample, as a checksum
        ("held", "<i8"),  # with `counts`, the counter's increase in the unfinished time step
    ]
)
# Facts taken from a series' labels. The first four are ids: series of one job share a `job` id.
_TRAITS = np.dtype(
    [
        ("metric", "i8"),
        ("job", "i8"),
        ("target", "i8"),
        ("family", "i8"),  # a histogram's buckets share this id. Any other series has its own
        ("bound", "f8"),  # a histogram bucket's `le`, or NaN if the series is not a bucket
        ("is_up", "?"),
        ("has_instance", "?"),  # with no `instance` label, a target may be many processes
    ]
)


class SeriesSnapshot:
    """A copy of each series' labels and last sample. It is frozen, so any thread may save it."""

    def __init__(self, labels: Sequence[Labels], last: NDArray[np.void]) -> None:
        self.labels, self.last = labels, last

    @classmethod
    def read(cls, saved: dict[str, str] | None) -> Self:
        if saved is None:
            return cls([], np.zeros(0, _LAST))
        labels, last = (zlib.decompress(b64decode(saved[part])) for part in ("labels", "last"))
        return cls(orjson.loads(labels), np.frombuffer(last, _LAST))

    @cached_property
    def saved(self) -> dict[str, str]:
        parts = {"labels": orjson.dumps(self.labels), "last": self.last.tobytes()}
        return {name: b64encode(zlib.compress(part, 1)).decode() for name, part in parts.items()}


class SeriesTable:
    """Gives each series a number. Copies from Prometheus replicas share one, as do le=1 and 1.0."""

    def __init__(self, snapshot: SeriesSnapshot, kept_labels: Collection[str]) -> None:
        """Labels that name a replica are stripped from series, unless they are in `kept_labels`."""
        self._replica_labels = [name for name in REPLICA_LABELS if name not in kept_labels]
        self._fill(snapshot)

    def __len__(self) -> int:
        return len(self.labels)

    @property
    def snapshot(self) -> SeriesSnapshot:
        return SeriesSnapshot(self.labels, self.last.copy())

    def number(self, results: Sequence[Result]) -> tuple[Ints, Ints]:
        """Each result's series number and replica checksum. New series are added to the table."""
        known, added = self._by_text, list[Labels]()
        texts = [bytes(result.metric) for result in results]
        for text in (text for text in texts if text not in known):
            labels = orjson.loads(text)
            replica = "\0".join(labels.pop(name) for name in self._replica_labels if name in labels)
            if (bound := bound_of(labels)) is not None:
                labels["le"] = bound_text(bound)
            identity = _identity(labels)
            if identity not in self._by_identity:
                self._by_identity[identity] = len(self._by_identity)
                added.append(labels)
            known[text] = self._by_identity[identity], zlib.crc32(replica.encode())
        if added:
            self._add(added, np.zeros(len(added), _LAST))
        series, replicas = np.array([known[text] for text in texts], np.int64).reshape(-1, 2).T
        return series, replicas

    def forget(self, now: int) -> None:
        """Drop ended series. That renumbers the rest, so wait until over a tenth have ended."""
        times = self.last["time"]
        oldest = now - FORGET_AFTER
        if len(times) > 2 * MAX_SERIES:
            oldest = max(oldest, np.sort(times)[-MAX_SERIES])
        is_kept = (times >= oldest) | (self.last["held"] > 0)
        if 10 * (~is_kept & (times > 0)).sum() > len(times):
            kept = np.flatnonzero(is_kept)
            self._fill(SeriesSnapshot([self.labels[each] for each in kept], self.last[kept]))

    def _fill(self, snapshot: SeriesSnapshot) -> None:
        self.labels: list[Labels] = []  # replaced on any change, so readers can compare with `is`
        self.last = np.zeros(0, _LAST)
        self.traits = np.zeros(0, _TRAITS)
        self.metrics: dict[str, int] = {}
        self.jobs: dict[str, int] = {}
        self._targets: dict[Hashable, int] = {}
        self._families: dict[Hashable, int] = {}
        self._by_text: dict[bytes, tuple[int, int]] = {}
        self._by_identity = {_identity(each): at for at, each in enumerate(snapshot.labels)}
        self._add(snapshot.labels, snapshot.last)

    def _add(self, labels: Sequence[Labels], last: NDArray[np.void]) -> None:
        self.labels = [*self.labels, *labels]
        self.last = np.concatenate([self.last, last])
        self.traits = np.concatenate([self.traits, np.array([*map(self._traits, labels)], _TRAITS)])

    def _traits(self, labels: Labels) -> tuple[int, int, int, int, float, bool, bool]:
        name, job, bound = labels.get(NAME, ""), labels.get("job", ""), bound_of(labels)
        family = labels if bound is None else labels | {"le": ""}
        return (
            _number(self.metrics, name),
            _number(self.jobs, job),
            _number(self._targets, (job, labels.get("instance"))),
            _number(self._families, _identity(family)),
            math.nan if bound is None else bound,
            name == UP,
            "instance" in labels,
        )


def merge_replicas(table: SeriesTable, samples: Samples, replicas: Ints) -> Samples:
    """Make one series, in the order of time, of the samples that several replicas of Prometheus
    took from one counter. Remember which replica took the last.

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


def bound_of(labels: Labels) -> float | None:
    try:
        return None if math.isnan(bound := float(labels["le"])) else bound
    except (KeyError, ValueError):
        return None


def bound_text(bound: float) -> str:
    """A bucket's `le` in one standard form, as Prometheus 3 writes 1.0 where 2 wrote 1."""
    return "+Inf" if bound == math.inf else repr(bound).removesuffix(".0")


def _identity(labels: Labels) -> bytes:
    return orjson.dumps(labels, option=orjson.OPT_SORT_KEYS)


def _number(numbers: dict[Any, int], value: Hashable) -> int:
    return numbers.setdefault(value, len(numbers))
