"""Spark for each core, the cost of a micro-batch, and a cluster of one and of two workers.

python -m benchmarks.spark [core] [batch] [cluster] [--events N] [--repeats N]
"""

import argparse
import logging
import os
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import orjson
from pyspark.sql import SparkSession

import bbstream as library
from bbstream.cli import main as command
from bbstream.integrations.spark import reports, start
from benchmarks import data
from benchmarks.timing import SPEC, Bench, Cost, bbstream, check, row, unique
from benchmarks.topics import create, fill
from tools.broker import Broker
from tools.spark_cluster import SparkCluster, kafka_connector, loopback_environment

_CHANGED_KEYS, _BATCHES = 100, 24


def core(bench: Bench) -> None:
    """Rates come from the difference between two sizes, which leaves start-up out."""
    sizes = {"few": bench.events // 10, "many": bench.events}
    with Broker() as broker:
        runs = {}
        for size, count in sizes.items():
            events, name = data.events(count), bench.folder / size
            events.write_ndjson(f"{name}.jsonl")
            events.write_parquet(f"{name}.parquet")
            fill(broker.address, create(broker.address, size), events)
            topic = (f"kafka:{size}", "--brokers", broker.address, "--until-end")
            counts = data.counts(events)
            runs |= {
                f"local {size}": partial(bench.process, bbstream(SPEC, f"{name}.jsonl"), counts),
                f"files {size}": partial(_command, bench, counts, f"{name}.jsonl"),
                f"Kafka {size}": partial(_command, bench, counts, *topic),
                f"DataFrame {size}": partial(_data_frame, counts, f"{name}.parquet"),
            }
        with _on_one_core(bench.folder):
            for name in ("files", "Kafka", "DataFrame"):
                runs[f"{name} few"]()  # so that Java has compiled its hot code
            costs = bench.in_turn(runs)
    seconds = {
        name: costs[f"{name} many"].seconds - costs[f"{name} few"].seconds
        for name in ("local", "files", "Kafka", "DataFrame")
    }
    for name, taken in seconds.items():
        rate = (sizes["many"] - sizes["few"]) / taken
        row(f"one core: {name}", f"{rate:,.0f} events/s", f"{taken / seconds['local']:.2f}x local")


def batch(bench: Bench) -> None:
    with _on_one_core(bench.folder) as spark:
        for held in (1_000, 1_000_000):
            times = _micro_batches(spark, bench.folder / f"held-{held}", held)
            figures = (f"{f.__name__} {f(times):.2f} s" for f in (statistics.median, max))
            row(f"a micro-batch: {_CHANGED_KEYS} keys changed of {held:,}", *figures)


def cluster(bench: Bench) -> None:
    inputs = {}
    for count in (bench.events // 10, bench.events):
        events = data.events(count)
        events.write_ndjson(bench.folder / f"{count}.jsonl")
        inputs[count] = data.counts(events)
    for workers in (1, 2):
        (home := bench.folder / f"cluster-{workers}").mkdir()
        settings = {
            "spark.cores.max": str(workers),
            "spark.scheduler.minRegisteredResourcesRatio": "1",
            "spark.eventLog.enabled": "true",
            "spark.eventLog.dir": str(home),
            "spark.eventLog.compress": "false",
            "spark.eventLog.rolling.enabled": "false",
        }
        with SparkCluster(home, workers, settings) as running:
            os.environ.update(running.environment)
            for count, counts in inputs.items():
                flags = ("--engine", "spark", "--master", running.url)
                cost = bench.process(bbstream(SPEC, f"{count}.jsonl", *flags), counts)
                shuffled = f"{_shuffled_bytes(max(home.glob('app-*'))) / 1e3:.0f} kB shuffled"
                row(f"{workers} of workers, {count:,} events", f"{cost.seconds:.1f} s", shuffled)


@contextmanager
def _on_one_core(folder: Path) -> Iterator[SparkSession]:
    """Java, its Python workers and the driver all share the core. A broker may use the others."""
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {min(cores)})
    settings = {"spark.driver.extraClassPath": kafka_connector(), "spark.log.level": "FATAL"}
    os.environ.update(loopback_environment(folder, settings | {"spark.driver.memory": "4g"}))
    try:
        with SparkSession.builder.master("local[1]").getOrCreate() as spark:
            yield spark
    finally:
        os.sched_setaffinity(0, cores)


def _timed(action: Callable[[], object]) -> Cost:
    began = time.perf_counter()
    action()
    return Cost(time.perf_counter() - began, 0)


def _command(bench: Bench, expected: data.Counts, *arguments: str) -> Cost:
    output = bench.folder / "reports.jsonl"
    line = ["run", "-e", SPEC, *arguments, "--engine", "spark", "--to", str(output)]
    cost = _timed(lambda: command(line, standalone_mode=False))
    check(line, output.read_bytes().splitlines(), expected)
    return cost


def _data_frame(expected: data.Counts, path: str) -> Cost:
    events, found = SparkSession.active().read.parquet(path), []
    cost = _timed(lambda: found.extend(reports(library.parse(SPEC), events).collect()))
    check(path, (orjson.dumps(each.asDict(recursive=True)) for each in found), expected)
    return cost


def _micro_batches(spark: SparkSession, folder: Path, held: int) -> list[float]:
    """The seconds that each takes, by Spark's own account, once `held` keys have been counted."""
    (inbox := folder / "inbox").mkdir(parents=True)
    spec = library.parse(f'{SPEC}; to file "/dev/null"')
    events = data.events(held, held).select("service", "ok")
    query = start(
        spec, spark.readStream.schema("service string, ok byte").parquet(str(inbox)), folder
    )
    times, last = [], -1
    for seed in range(1 + _BATCHES):
        (events.sample(_CHANGED_KEYS, seed=seed) if seed else events).write_parquet(folder / "next")
        (folder / "next").rename(inbox / unique("events"))
        while not (done := _with_files(query.recentProgress, after=last)):
            if error := query.exception():
                raise error
            time.sleep(0.5)
        last = done[0]["batchId"]
        times.append(done[0]["durationMs"]["addBatch"] / 1000)
    query.stop()
    return times[1:]


def _with_files(progress: list, after: int) -> list:
    def has_moved(source: dict) -> bool:
        return source["startOffset"] != source["endOffset"] and "logOffset" in source["endOffset"]

    return [each for each in progress if each["batchId"] > after and has_moved(each["sources"][0])]


def _shuffled_bytes(log: Path) -> int:
    tasks = (orjson.loads(line).get("Task Metrics") for line in log.read_bytes().splitlines())
    return sum(task["Shuffle Write Metrics"]["Shuffle Bytes Written"] for task in tasks if task)


def main() -> None:
    suites = {"core": core, "batch": batch, "cluster": cluster}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suites", nargs="*", help=f"of {', '.join(suites)}; default: all")
    parser.add_argument("--events", type=int, default=10_000_000)
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    logging.disable(logging.INFO)
    for name in options.suites or suites:
        with tempfile.TemporaryDirectory(prefix="bbstream-bench-") as folder:
            suites[name](Bench(Path(folder), options.events, options.repeats))


if __name__ == "__main__":
    main()
