"""How honest the answers are when events come from the same users, or the split is ramped.

Run it with `python -m benchmarks.dependence`. It prints the tables of docs/real-traffic.md.
Name `sizes`, `trend`, `rare` or `experiments` to print only those. `--seed N` draws anew.
"""

import argparse
from collections.abc import Callable
from itertools import product

import numpy as np
import polars as pl
from numpy.typing import NDArray

import bbstream
from bbstream.engine import Engine
from bbstream.events.model import Events
from bbstream.spec.durations import UNITS
from benchmarks.timing import row

Sizes = Callable[[np.random.Generator, tuple[int, int]], NDArray[np.int64]]  # by run and cluster


def _log_normal(mean: float, deviation: float) -> Sizes:
    return lambda random, shape: np.ceil(random.lognormal(mean, deviation, shape)).astype(np.int64)


def _ranked(size: Callable[[NDArray[np.int64]], NDArray[np.int64]]) -> Sizes:
    return lambda _, shape: np.broadcast_to(size(np.arange(1, shape[1] + 1)), shape)


ZIPF = "300, 150, 100, 75 and so on"
SIZES: dict[str, Sizes] = {
    "10 each": lambda _, shape: np.full(shape, 10),
    "geometric, mean 10": lambda random, shape: random.geometric(0.1, shape),
    "log-normal, mean 10": _log_normal(1.5, 1.2),
    "log-normal, median 3, mean 20": _log_normal(1, 2),
    ZIPF: _ranked(lambda rank: -(-300 // rank)),
    "two of 1,000, the rest 1": _ranked(lambda rank: np.where(rank <= 2, 1_000, 1)),
}
DRAWN_SIZES: dict[str, Sizes] = {  # those in which chance decides how many large clusters come
    **{name: SIZES[name] for name in SIZES if name.startswith(("geometric", "log-normal"))},
    "5, but 100 in about three": lambda random, shape: np.where(
        random.random(shape) < 3 / shape[1], 100, 5
    ),
}
RATES, CORRELATIONS = (0.5, 0.7, 0.9), (0.01, 0.1, 0.3, 0.6)
RUNS, TREND = 4_000, 0.3
DAYS, VISITORS = 30, 5_000
EXPERIMENT = (
    'counts k of n; by run; time t; compare arm baseline "A"; prior uniform; emit at end\n'
    "report anytime_difference as gain\n"
)


def events_of(successes: NDArray[np.int64], trials: NDArray[np.int64], **columns: object) -> Events:
    rows = pl.DataFrame({"successes": successes, "failures": trials - successes, **columns})
    rows = rows.with_columns(pl.col("^(key_.*|cluster)$").cast(pl.String)).with_row_index("row")
    return Events(rows, rows.clear(), rows.clear(), lambda _: [])


def user_rates(
    random: np.random.Generator, means: NDArray[np.float64], correlation: float
) -> NDArray[np.float64]:
    """Draw a rate about each mean. Two events of one user then have this correlation."""
    if not correlation:
        return means
    strength = 1 / correlation - 1
    return random.beta(means * strength, (1 - means) * strength)


def coverage(
    clusters: int,
    sizes: Sizes,
    rate: float,
    correlation: float,
    runs: int,
    seed: int = 0,
    trend: float = 0,
) -> tuple[float, float]:
    """How often a 95% interval holds the true rate, without `cluster` and with it.

    With a `trend`, the odds of failure go as that power of the cluster's size. The true rate is
    then that of all the runs' clusters together.
    """
    random = np.random.default_rng(seed)
    run, cluster = np.divmod(np.arange(runs * clusters), clusters)
    trials = sizes(random, (runs, clusters)).ravel()
    rates = 1 / (1 + (1 / rate - 1) * (trials / np.median(trials)) ** trend)
    truth = np.average(rates, weights=trials)
    successes = random.binomial(trials, user_rates(random, rates, correlation))
    events, shares = events_of(successes, trials, key_0=run, cluster=cluster), []
    for statement in ("", "cluster by user"):
        text = f"counts k of n; by run; prior jeffreys; report interval\n{statement}"
        engine = Engine(bbstream.parse(text))
        engine.feed(events, now=0)
        engine.finish()
        low, high = np.array([report["interval"] for report in engine.drain_dicts()]).T
        shares.append(float(np.mean((low <= truth) & (truth <= high))))
    return shares[0], shares[1]


def verdicts(statement: str, draw: Callable[[int], Events], runs: int) -> float:
    """The share of experiments in which some daily look finds that the arms differ."""
    engine, called = Engine(bbstream.parse(EXPERIMENT + statement), will_resume=True), set()
    for day in range(DAYS):
        engine.feed(draw(day), now := (day + 1) * UNITS["d"])
        engine.pause(now)
        for batch in engine.drain():
            gain = pl.col("gain").arr
            sure = batch.frame.filter((gain.first() > 0) | (gain.last() < 0))
            called.update(sure["key"].struct["run"])
    return len(called) / runs


def ramped(statement: str, runs: int, gain: float = 0, seed: int = 0) -> float:
    """B's share rises from 5% to 50% in steps, while both arms' rate drifts from 3% to 6%."""
    random = np.random.default_rng(seed)
    run, arm = np.divmod(np.arange(2 * runs), 2)

    def draw(day: int) -> Events:
        share, rate = (0.05, 0.2, 0.5)[3 * day // DAYS], 0.03 + 0.03 * day / (DAYS - 1)
        trials = random.poisson(VISITORS * np.array([1 - share, share])[arm])
        successes = random.binomial(trials, rate + gain * arm)
        time = np.full(len(run), day * UNITS["d"])
        return events_of(successes, trials, key_0=run, key_1=np.array(["A", "B"])[arm], time=time)

    return verdicts(statement, draw, runs)


def returning(statement: str, runs: int, seed: int = 0) -> float:
    """The arms are equal, and each has 100 users who make about two trials a day."""
    random = np.random.default_rng(seed)
    run, user = np.divmod(np.arange(200 * runs), 200)
    rates = user_rates(random, np.full(len(run), 0.3), 0.3)
    arm = pl.Series(["A", "B"]).gather(user % 2)

    def draw(_: int) -> Events:
        trials = random.poisson(2, len(run))
        return events_of(random.binomial(trials, rates), trials, key_0=run, key_1=arm, cluster=user)

    return verdicts(statement, draw, runs)


def _print_ranges(
    rows: list[tuple[int, str]], cases: list[tuple[float, float]], seed: int, trend: float = 0
) -> None:
    """For each number and kind of clusters, the range of coverage over rates and correlations."""
    print("| clusters | events in a cluster | without `cluster` | with it |\n|---|---|---|---|")
    for clusters, name in rows:
        sizes, seeded = (SIZES | DRAWN_SIZES)[name], enumerate(cases, seed * len(cases))
        found = [coverage(clusters, sizes, *case, RUNS, own, trend) for own, case in seeded]
        plain, clustered = (f"{min(each):.1%} to {max(each):.1%}" for each in np.transpose(found))
        row(str(clusters), name, plain, clustered)


def print_sizes(seed: int) -> None:
    rows = [*product((10, 30, 100), SIZES), (300, ZIPF)]
    _print_ranges(rows, [*product(RATES, CORRELATIONS)], seed)


def print_trend(seed: int) -> None:
    rows = [*product((30, 100), DRAWN_SIZES)]
    _print_ranges(rows, [*product((0.7, 0.9), CORRELATIONS[:3])], seed, TREND)


def print_rare(seed: int) -> None:
    print("| clusters of 10 | failures expected | independent events, without `cluster`", end=" ")
    print("| correlation 0.01, with it | correlation 0.6, with it |\n|---|---|---|---|---|")
    for clusters, failures in product((30, 300), (1, 2, 3, 10, 30)):
        case = clusters, SIZES["10 each"], 1 - failures / (10 * clusters)
        shares = [coverage(*case, 0, RUNS, seed)[0]]
        shares += [coverage(*case, correlation, RUNS, seed)[1] for correlation in (0.01, 0.6)]
        row(str(clusters), str(failures), *(f"{share:.1%}" for share in shares))


def print_experiments(seed: int) -> None:
    print("| experiment | statement | without it | with it |\n|---|---|---|---|")
    daily = "stratify every 1d"
    experiments: list[tuple[str, str, Callable[[str], float]]] = [
        ("Equal arms, ramped", daily, lambda text: ramped(text, 1_000, 0, seed)),
        ("B a point better, ramped", daily, lambda text: ramped(text, 1_000, 0.01, seed)),
        ("Equal arms, returning users", "cluster by user", lambda text: returning(text, 500, seed)),
    ]
    for name, statement, share in experiments:
        row(name, f"`{statement}`", f"{share(''):.1%}", f"{share(statement):.1%}")


def main() -> None:
    tables = {
        "sizes": print_sizes,
        "trend": print_trend,
        "rare": print_rare,
        "experiments": print_experiments,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="*", default=tables)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    for name in arguments.tables:
        tables[name](arguments.seed)
        print()


if __name__ == "__main__":
    main()
