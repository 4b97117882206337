"""`usual` beside a z-score and a p-chart on drawn traffic, and what 100,000 keys cost.

python -m benchmarks.usual [accuracy] [scale] [--keys N]
"""

import argparse
import gc
import multiprocessing
import resource
import tempfile
import time
from functools import partial
from pathlib import Path
from timeit import timeit
from typing import NamedTuple

import numpy as np
import polars as pl
import scipy

import bbstream
from bbstream.bayes.arrays import Bools, Floats, Ints
from bbstream.cli.allocators import configure_allocators
from bbstream.connectors.files.store import FolderStore
from bbstream.engine import Engine, key_of
from bbstream.events.reader import EventReader
from bbstream.spec.durations import SECOND
from benchmarks.timing import row

_MONDAY, _STEP, _DAY = 1_767_571_200, 1800, 48  # a day has 48 windows
_KEYS, _HISTORY, _END = 60, 14 * _DAY, 28 * _DAY
_SPEC = bbstream.parse(
    "counts bad failures of total; by k; time ts; window 30m grace 0s; prior jeffreys\n"
    "report usual over 14d as usual; alert dip when below usual"
)
_TRAFFIC = ("steady", "wandering", "nightly job", "weekends", "drifting", "clumps", "heavy tails")
# The windows that are timed. For an hour's first, each key's past is fitted again.
_WINDOWS = (
    "the first after a restart",
    "an hour's first, after a restart",
    "an hour's second",
    "an hour's first",
    "an outage of every key",
    "the outage goes on, in an hour's first",
    "every key recovers",
    "an outage of every key, in an hour's first",
)
_ONE_IN_1000 = scipy.special.ndtri(0.999)


class Judged(NamedTuple):
    """Each is by key and window. A score is a normal deviate, and grows with the failures."""

    scores: dict[str, Floats]
    is_inside: Bools
    is_firing: Bools


def draw(kind: str, random: np.random.Generator) -> tuple[Ints, Ints]:
    """Failures and events, by key and window. Keys have 2 to 20,000 events in a window, and fail
    0.2% to 23% of them. All kinds but the first have a daily cycle and a wandering rate."""

    def each(low: float, high: float) -> Floats:
        return random.uniform(low, high, (_KEYS, 1))

    def noise(memory: float) -> Floats:
        shape, kept = (_KEYS, _END), np.exp(-1 / memory)
        new = (
            random.standard_t(4, shape) / 2**0.5
            if kind == "heavy tails"
            else random.normal(size=shape)
        )
        for window in range(1, _END):
            new[:, window] = kept * new[:, window - 1] + np.sqrt(1 - kept**2) * new[:, window]
        return new

    window = np.arange(_END)
    angle = 2 * np.pi * window / _DAY
    total = random.poisson(
        np.geomspace(2, 20_000, _KEYS)[:, None] * (1 + 0.8 * np.sin(angle + each(0, 6)))
    )
    log_odds = each(np.log(0.002), np.log(0.3)) + np.zeros(_END)
    if kind != "steady":
        log_odds += each(0, 0.4) * np.sin(angle + each(0, 6)) + each(0.05, 0.35) * noise(1)
    log_odds += 1.2 * (kind == "nightly job") * (window % _DAY // 4 == 1)
    log_odds += 0.7 * (kind == "weekends") * (window // _DAY % 7 >= 5)
    log_odds += 0.3 * (kind == "drifting") * noise(3 * _DAY)
    if kind != "clumps":
        return random.binomial(total, scipy.special.expit(log_odds)), total
    first = random.binomial(total, scipy.special.expit(log_odds) / 3)
    retries = random.negative_binomial(np.maximum(first, 1), 1 / 3) * (first > 0)
    return first + retries, total + retries


def _table(bad: Ints, total: Ints, first_window: int = 0) -> pl.DataFrame:
    window, key = np.nonzero(total.T)
    columns = {"k": key, "bad": bad[key, window], "total": total[key, window]}
    return pl.DataFrame({"ts": _MONDAY + _STEP * (first_window + window), **columns})


def judge(bad: Ints, total: Ints) -> Judged:
    reports = bbstream.run(_SPEC, _table(bad, total)).filter(pl.col("n") > 0)
    at = reports["key.k"], (reports["window.start"].dt.epoch("s") - _MONDAY) // _STEP

    def spread_out(values: pl.Expr) -> Floats:
        array = np.full(bad.shape, np.nan)
        array[at] = reports.select(values.cast(float)).to_series().to_numpy()
        return array

    def past(values: Floats) -> Floats:
        sums = np.cumsum(np.pad(values, ((0, 0), (1, 0))), axis=1)
        return np.asarray(sums[:, :_END] - sums[:, np.maximum(np.arange(_END) - _HISTORY, 0)])

    rate, windows = bad / np.maximum(total, 1), np.maximum(past(1.0 * (total > 0)), 1)
    mean, pooled = past(rate) / windows, (past(1.0 * bad) + 0.5) / (past(1.0 * total) + 1)
    scores = {
        "usual": -scipy.special.ndtri(
            np.nan_to_num(spread_out(pl.col("usual.p")), nan=1).clip(1e-300, 0.5)
        ),
        "z-score": (rate - mean) / np.sqrt(np.maximum(past(rate**2) / windows - mean**2, 1e-12)),
        "p-chart": (rate - pooled) / np.sqrt(pooled * (1 - pooled) / np.maximum(total, 1)),
    }
    is_inside = (pl.col("successes") / pl.col("n")).is_between(
        pl.col("usual.low") - 1e-12, pl.col("usual.high") + 1e-12
    )
    firing = pl.DataFrame(spread_out(pl.col("alerts.dip") == "firing").T).fill_nan(None)
    return Judged(
        scores, spread_out(is_inside) == 1, firing.fill_null(strategy="forward").to_numpy().T == 1
    )


def accuracy() -> None:
    """The last two weeks are judged as drawn, and then with an hour's incident every three days."""
    print("Each triple is `usual`, a z-score and a p-chart. Incidents are found at equal alarms.")
    row(
        "traffic",
        "in 1,000 past the 1-in-1,000 line",
        "incidents found",
        "in range",
        "false alerts a key a month",
        "severe incidents alerted",
    )
    for kind in _TRAFFIC:
        random = np.random.default_rng(1)
        bad, total = draw(kind, random)
        hurt, starts = bad.copy(), np.arange(_HISTORY, _END - 3 * _DAY, 3 * _DAY)
        first = starts + random.integers(0, 2 * _DAY, (_KEYS, len(starts)))
        at = np.arange(_KEYS)[:, None, None], first[..., None] + np.arange(2)
        harm = np.exp(random.uniform(np.log(0.01), np.log(0.8), (*first.shape, 1)))
        hurt[at] += random.binomial((total - bad)[at], harm)
        before, after = bad[at].sum(axis=2), hurt[at].sum(axis=2)
        healthy, damaged = judge(bad, total), judge(hurt, total)
        is_judged = (total > 0) & (np.arange(_END) >= _HISTORY)
        alarms, found = [], []
        for name, scores in healthy.scores.items():
            alarms.append(f"{1000 * np.mean(scores[is_judged] > _ONE_IN_1000):.1f}")
            line = np.quantile(scores[is_judged], 0.999)
            found.append(f"{np.mean(damaged.scores[name][at].max(axis=2) > line):.0%}")
        alerts = (np.diff(healthy.is_firing[:, _HISTORY - 1 :].astype(int)) == 1).sum()
        severe = damaged.is_firing[at].any(axis=2)[after >= np.maximum(5 * before, before + 30)]
        inside = healthy.is_inside[is_judged].mean()
        row(
            kind,
            ", ".join(alarms),
            ", ".join(found),
            f"{inside:.1%}",
            f"{alerts / _KEYS * 30 / 14:.2f}",
            f"{severe.mean():.0%}",
        )


def _count(engine: Engine, table: pl.DataFrame) -> None:
    engine.feed(EventReader(_SPEC).read_objects(table), int(time.time() + 10**8) * SECOND)


def _close(engine: Engine) -> int:
    """Write the reports that are due as JSON, and return how many of them have a `p`."""
    judged = 0
    for batch in engine.drain():
        batch.frame.write_ndjson()
        judged += batch.frame["usual"].struct["p"].count()
    return judged


def save_history(folder: Path, keys: int) -> None:
    """Sixty keys live through two weeks, and their state is copied for the rest."""
    bad, total = draw("wandering", np.random.default_rng(1))
    engine, store = Engine(_SPEC, is_live=True), FolderStore(folder)
    _count(engine, _table(bad[:, :_HISTORY], np.maximum(total[:, :_HISTORY], 1)))
    _close(engine)
    entries = {}
    for name, value in engine.snapshot().items():
        (own,) = key_of(name) or [None]
        for key in range(int(own), keys, _KEYS) if own else [0]:
            entries[name.replace(f'["{own}"]', f'["{key}"]')] = value
    store.acquire()
    store.commit(sorted(entries.items()))
    store.close()


def scale(keys: int) -> None:
    """Each part has a process of its own, since a child would inherit its parent's peak memory."""
    with tempfile.TemporaryDirectory(prefix="bbstream-bench-") as folder:
        for part in (save_history, resume):
            process = multiprocessing.get_context("spawn").Process(
                target=part, args=(Path(folder), keys)
            )
            process.start()
            process.join()


def resume(folder: Path, keys: int) -> None:
    """State is saved as a pipeline saves it: once the events are counted, and after the close."""
    bad, total = draw("wandering", np.random.default_rng(1))
    total = np.maximum(total, 1)
    # A window closes when the events of the next one come.
    outage = [_HISTORY + place - 1 for place, name in enumerate(_WINDOWS) if "outage" in name]
    bad[:, outage] = total[:, outage] * 4 // 5
    configure_allocators()  # as the command does
    store, start = FolderStore(folder), time.process_time()
    engine = Engine.restore(_SPEC, store.acquire(), is_live=True)
    print(f"{keys:,} keys with 14 days restart in {time.process_time() - start:.1f} s of CPU time.")

    def save() -> None:
        store.commit(engine.changes())
        engine.mark_saved()

    def close() -> None:
        if _close(engine) != keys:
            raise SystemExit("Some keys were not judged.")

    row("window", "count", "save the counts", "close (target 2 s)", "save the close", "firing")
    for window, name in enumerate(_WINDOWS, _HISTORY):
        own = np.arange(keys) % _KEYS, slice(window, window + 1)
        count = partial(_count, engine, _table(bad[own], total[own], window))
        seconds = [
            timeit(work, gc.enable, time.process_time, 1) for work in (count, save, close, save)
        ]
        row(name, *(f"{each:.1f} s" for each in seconds), f"{engine.firing['dip']:,}")
    megabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e6
    print(f"Peak memory, restart included, is {megabytes:.0f} MB. The target is 1 GB.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=["accuracy", "scale"])
    parser.add_argument("--keys", type=int, default=100_000)
    options = parser.parse_args()
    if "accuracy" in options.parts:
        accuracy()
    if "scale" in options.parts:
        scale(options.keys)
