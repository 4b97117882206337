"""Seeded events of about 70 bytes each."""

from pathlib import Path

import numpy as np
import polars as pl

Counts = dict[str, tuple[int, int]]  # successes and events, by service
_START_MS = 1_767_225_600_000


def events(count: int, keys: int = 1_000) -> pl.DataFrame:
    """Every key appears. Time advances an hour over the whole, however many events there are."""
    random = np.random.default_rng(1)
    service = random.permutation(count) % keys
    return pl.DataFrame(
        {
            "ts": _START_MS + np.arange(count) * 3_600_000 // count,
            "service": "service-" + pl.Series(service).cast(pl.String),
            "region": pl.Series(["eu-west", "us-east", "ap-south"]).gather(service % 3),
            "ok": (random.random(count) < random.beta(30, 15, keys)[service]).astype(np.int8),
        }
    )


def counts(frame: pl.DataFrame) -> Counts:
    sums = frame.group_by("service").agg(pl.col("ok").sum(), pl.len())
    return {service: (successes, n) for service, successes, n in sums.iter_rows()}


def json_lines(frame: pl.DataFrame) -> pl.Series:
    return frame.to_struct().struct.json_encode()


def write_damaged(frame: pl.DataFrame, path: Path, share: float) -> Counts:
    """Write JSON lines of which `share` are cut short. Return the counts of the rest."""
    is_damaged = pl.Series(np.random.default_rng(2).random(frame.height) < share)
    lines = json_lines(frame)
    lines = lines.zip_with(~is_damaged, lines.str.head(30))
    lines.to_frame().write_csv(path, include_header=False, quote_style="never")
    return counts(frame.filter(~is_damaged))
