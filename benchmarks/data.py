"""Seeded events: flat ones of about 70 bytes, and the logs of services."""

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


def requests(count: int) -> pl.DataFrame:
    """What a service logs: a few busy services, some members only now and then, and escapes."""
    random = np.random.default_rng(3)

    def choice(*options: str) -> pl.Series:
        return pl.Series(options).gather(random.integers(len(options), size=count))

    def number(most: int) -> pl.Series:
        return pl.Series(random.integers(most, size=count))

    failed = pl.Series(random.random(count) < 0.02)
    return pl.select(
        at=pl.from_epoch(pl.Series(_START_MS + np.arange(count) * 7), "ms"),
        service="service-" + pl.Series(random.zipf(1.3, count) % 1000).cast(pl.String),
        method=choice("GET", "GET", "POST", "DELETE"),
        path="/api/orders/" + number(10**7).cast(pl.String),
        status=pl.when(failed).then(502).otherwise(200),
        size=number(10**5),
        agent=choice('Mozilla/5.0 (Macintosh) "beta" Safari/605', "Go-http-client/2.0", "Büro/3"),
        flags=choice("", "retry", "cache retry").str.extract_all(r"\w+"),
        account=pl.when(number(3) == 0).then(number(10**8)),
        trace=pl.when(failed).then(pl.lit("upstream closed\n\tat proxy.go:88")),
    ).with_columns(ok=pl.col("status") < 500)


def log_lines(frame: pl.DataFrame, form: str) -> pl.Series:
    """The requests as `json`, `combined` or `logfmt`. An access log has the service as its user."""
    at, agent = pl.col("at").dt, pl.col("agent").str.replace_all('"', '\\"')
    instant = at.to_string("%Y-%m-%dT%H:%M:%S%.3fZ")
    http = pl.struct("method", "path", "status", "agent")
    whole = pl.struct(instant, "service", http.alias("http"), "flags", "account", "trace")
    lines = {
        "json": whole.struct.json_encode().str.replace_all(r',"\w+":null', ""),
        "combined": pl.format(
            '192.0.2.7 - {} [{} +0000] "{} {} HTTP/1.1" {} {} "-" "{}"',
            *("service", at.to_string("%d/%b/%Y:%H:%M:%S"), "method", "path", "status", "size"),
            agent,
        ),
        "logfmt": pl.format(
            'at={} service={} method={} path={} status={} size={} agent="{}"',
            *(instant, "service", "method", "path", "status", "size", agent),
        ),
    }
    return frame.select(lines[form]).to_series()


def write_lines(lines: pl.Series, path: Path) -> None:
    lines.to_frame().write_csv(path, include_header=False, quote_style="never")


def write_damaged(frame: pl.DataFrame, lines: pl.Series, path: Path, share: float) -> Counts:
    """Damage a share of the lines, in three ways. Return the counts of the rest."""
    damage = pl.Series(np.random.default_rng(2).random(len(lines)) / share)
    written = (
        pl.when(damage < 1 / 3)
        .then(lines.str.head(60))
        .when(damage < 2 / 3)
        .then(lines.str.replace('"status":', '"status";', literal=True))
        .when(damage < 1)
        .then(lines.str.replace('"method":"', '"method":', literal=True))
        .otherwise(lines)
    )
    write_lines(pl.select(written).to_series(), path)
    return counts(frame.filter(damage >= 1))
