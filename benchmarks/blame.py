"""What blame costs: the command on a large file, and the statement in a live pipeline.

python -m benchmarks.blame [--events N] [--brokers HOST:PORT]
"""

import argparse
import sys
import tempfile
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import numpy as np
import orjson
import polars as pl

from benchmarks.timing import Bench, bbstream, row, unique
from benchmarks.topics import create, fill
from tools.broker import Broker, free_ports

_START_MS = 1_767_225_600_000
_SIZES = {
    "region": 5,
    "version": 6,
    "device": 4,
    "os": 8,
    "path": 30,
    "zone": 12,
    "tier": 3,
    "host": 50,
}
_COUNTING = "success ok; time ts"
# Only a pipeline that pages or serves HTTP keeps counts for blame, so the runs get --http.
_LIVE = f"{_COUNTING}; by service; window 1m; prior jeffreys; report mean"


def requests(count: int, keys: int = 20) -> pl.DataFrame:
    """An hour in which nearly every event has a cell of its own. In its last ten minutes, one
    version fails in one region."""
    random = np.random.default_rng(7)

    def values(name: str, size: int) -> pl.Series:
        return f"{name}-" + pl.Series(random.integers(size, size=count)).cast(pl.String)

    sizes = {**_SIZES, "service": keys, "user": 10**9}
    times = np.arange(count) * 3_600_000 // count
    table = pl.DataFrame({"ts": _START_MS + times, **{n: values(n, k) for n, k in sizes.items()}})
    is_hit = (table["region"] == "region-1") & (table["version"] == "version-2")
    rate = np.where(is_hit.to_numpy() & (times >= 3_000_000), 0.3, 0.01)
    return table.with_columns(ok=random.random(count) > rate)


def run(bench: Bench, brokers: str | None = None) -> None:
    _command(bench)
    with ExitStack() as stack:
        _statement(bench, brokers or stack.enter_context(Broker()).address)


def _command(bench: Bench) -> None:
    events = requests(bench.events // 10).drop("service")
    events.write_ndjson(bench.folder / "events.jsonl")
    events.write_csv(bench.folder / "events.csv")
    given = "--at", str(_START_MS + 3_000_000), "--by", ",".join(_SIZES)
    for file in ("events.jsonl", "events.csv"):
        for work, options in (("--at and --by", given), ("no options", ())):
            command = [sys.executable, "-m", "bbstream", "blame", "-e", _COUNTING, file, *options]
            [cost] = bench.in_turn({work: partial(bench.process, command)}).values()
            lines = (bench.folder / "output").read_bytes().splitlines()
            if [orjson.loads(e)["slice"] for e in lines] != [
                {"region": "region-1", "version": "version-2"}
            ]:
                raise SystemExit(f"{command} named the wrong slices.")
            title = f"blame, 8 fields, {work}, {events.height / 1e6:g}M rows of {file[7:]}"
            row(title, f"{cost.seconds:.2f} s", f"{cost.megabytes:.0f} MB", "", "5 s")


def _statement(bench: Bench, brokers: str) -> None:
    count = bench.events * 2 // 10
    # A list in each message keeps it from the shortcut for flat JSON.
    tags = {"tags": pl.int_ranges(pl.int_range(pl.len()) % 4)}
    for keys, more, fields in (
        (20, {}, ["region, version", ", ".join(_SIZES), "region, user"]),
        (200, tags, [", ".join(_SIZES)]),
        (20_000, {}, ["region, version"]),
    ):
        topic = create(brokers, unique("events"))
        fill(brokers, topic, requests(count, keys).with_columns(**more))
        ends = (
            f"kafka:{topic}",
            "--brokers",
            brokers,
            "--until-end",
            "--http",
            f":{free_ports(1)[0]}",
        )
        specs = {"": _LIVE, **{each: f"{_LIVE}; blame {each}" for each in fields}}
        costs = bench.in_turn(
            {name: partial(bench.process, bbstream(spec, *ends)) for name, spec in specs.items()}
        )
        plain = costs.pop("")
        work = f"{count / 1e6:g}M {'nested' if more else 'flat'} messages, {keys:,} keys"
        for name, cost in costs.items():
            row(
                f"`blame {name}`, {work}",
                f"{cost.seconds:.2f} s, {cost.megabytes:.0f} MB",
                f"without: {plain.seconds:.2f} s, {plain.megabytes:.0f} MB",
                f"{cost.seconds / plain.seconds:.2f}",
                "1.25",
            )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--events", type=int, default=10_000_000, help="files get 10%%, Kafka 20%%")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--brokers", help="a running broker to use")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory(prefix="bbstream-bench-") as folder:
        run(Bench(Path(folder), options.events, options.repeats), options.brokers)
