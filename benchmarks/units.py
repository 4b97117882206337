"""An experiment with millions of users, and its saved state."""

import numpy as np
import polars as pl

from benchmarks.timing import Bench, bbstream, row

_SPEC = """per user; trial type == "exposure"; success type == "purchase" within 7d; time ts
compare service; prior uniform; report mean"""
_START, _DAY = 1_767_225_600, 86_400


def run(bench: Bench) -> None:
    """Users come over 28 days. One in ten buys, at some time in the next ten days."""
    random, count = np.random.default_rng(4), bench.events // 2
    users = pl.DataFrame(
        {
            "user": pl.select(
                pl.format("{}-user", pl.Series(random.permutation(count)).hash(1))
            ).to_series(),
            "ts": _START + random.integers(28 * _DAY, size=count),
            "service": pl.Series(["A", "B"]).gather(random.integers(2, size=count)),
            "delay": random.integers(10 * _DAY, size=count),
            "buys": random.random(count) < 0.1,
        }
    )
    exposures = users.select("user", "ts", "service", type=pl.lit("exposure"))
    purchases = users.filter("buys").select(
        "user", pl.col("ts") + pl.col("delay"), type=pl.lit("purchase")
    )
    events = pl.concat([exposures, purchases], how="diagonal").sort("ts")
    events.write_ndjson(bench.folder / "events.jsonl")
    (bench.folder / "none.jsonl").touch()
    counted = users.filter(pl.col("ts") + 7 * _DAY <= events["ts"].max())
    sums = counted.group_by("service").agg(
        (pl.col("buys") & (pl.col("delay") <= 7 * _DAY)).sum(), pl.len()
    )
    expected = {arm: (successes, n) for arm, successes, n in sums.rows()}
    runs = {
        f"{count / 1e6:g}M units, saved with `--state`": ("events.jsonl", expected),
        "Restoring them": ("none.jsonl", None),
    }
    for work, (name, counts) in runs.items():
        cost = bench.process(bbstream(_SPEC, name, "--state", "state"), counts)
        row(work, f"{cost.seconds:.1f} s, {cost.megabytes:.0f} MB", "", "", "under 1 GB")
