"""Spark on one worker and on two, and the size of its shuffles as the events grow tenfold.

python -m benchmarks.spark [--events N]
"""

import argparse
import os
import tempfile
from pathlib import Path

import orjson

from benchmarks import data
from benchmarks.timing import SPEC, Bench, bbstream, row
from tools.spark_cluster import SparkCluster


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--events", type=int, default=10_000_000)
    events = parser.parse_args().events
    row("engine", "events", "input", "whole process", "shuffled")
    row(*["---"] * 5)
    with tempfile.TemporaryDirectory(prefix="bbstream-bench-") as folder:
        bench = Bench(Path(folder), events, repeats=1)
        inputs = {count: _write(bench.folder, count) for count in (events // 10, events)}
        for workers in (1, 2):
            _on_cluster(bench, workers, inputs)


def _on_cluster(bench: Bench, workers: int, inputs: dict[int, tuple[Path, data.Counts]]) -> None:
    logs = bench.folder / f"logs-{workers}"
    logs.mkdir()
    settings = {
        "spark.cores.max": str(workers),
        "spark.sql.shuffle.partitions": str(workers),
        "spark.scheduler.minRegisteredResourcesRatio": "1",
        "spark.eventLog.enabled": "true",
        "spark.eventLog.dir": str(logs),
        "spark.eventLog.compress": "false",
        "spark.eventLog.rolling.enabled": "false",
    }
    (home := bench.folder / f"cluster-{workers}").mkdir()
    with SparkCluster(home, workers, settings) as cluster:
        os.environ.update(cluster.environment)
        for count, (path, expected) in inputs.items():
            command = bbstream(SPEC, path, "--engine", "spark", "--master", cluster.url)
            seconds = bench.process(command, expected).seconds
            shuffled = f"{_shuffled_bytes(max(logs.glob('app-*'))) / 1e3:.0f} kB"
            _show(f"Spark, {workers} worker{'s' * (workers > 1)}", count, path, seconds, shuffled)


def _write(folder: Path, count: int) -> tuple[Path, data.Counts]:
    frame, path = data.events(count), folder / f"{count}.jsonl"
    frame.write_ndjson(path)
    return path, data.counts(frame)


def _shuffled_bytes(log: Path) -> int:
    tasks = (orjson.loads(line).get("Task Metrics") for line in log.read_bytes().splitlines())
    return sum(task["Shuffle Write Metrics"]["Shuffle Bytes Written"] for task in tasks if task)


def _show(engine: str, count: int, path: Path, seconds: float, shuffled: str) -> None:
    row(
        engine,
        f"{count / 1e6:g}M",
        f"{path.stat().st_size / 1e6:.0f} MB",
        f"{seconds:.1f} s",
        shuffled,
    )


if __name__ == "__main__":
    main()
