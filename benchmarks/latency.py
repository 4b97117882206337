"""From an event's send to its report's arrival at a read-committed consumer, at 1,000 events/s."""

import statistics
import subprocess
import time
from collections import defaultdict, deque
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import orjson
import polars as pl
from confluent_kafka import Producer

from benchmarks import data
from benchmarks.timing import SPEC, Bench, bbstream, peer, row, unique
from benchmarks.topics import create
from tools.broker import Broker
from tools.load import reader

_RATE, _SECONDS, _WARM_UP_SECONDS = 1_000, 15, 5


def run(bench: Bench) -> None:
    with Broker() as broker:
        brokers = broker.address

        def ours(client: str, topic: str, output: str) -> list[str]:
            ends = (f"kafka:{topic}", "--to", f"kafka:{output}", "--brokers", brokers)
            return bbstream(f"{SPEC}; emit every event", *ends, "--kafka-client", client)

        commands = {
            "echo": partial(peer, "echo_loop", brokers),
            "kafka-python": partial(ours, "kafka-python"),
            "confluent": partial(ours, "confluent"),
        }
        _p99(brokers, commands["echo"])  # the broker's own warm-up
        rounds = [{n: _p99(brokers, c) for n, c in commands.items()} for _ in range(bench.repeats)]
    p99 = {name: statistics.median(r[name] for r in rounds) * 1000 for name in commands}
    for client in ("kafka-python", "confluent"):
        row(
            f"event to committed report, {client}",
            f"p99 {p99[client]:.0f} ms",
            f"a bare transactional echo loop: {p99['echo']:.0f} ms",
            f"{p99[client] / p99['echo']:.2f}x",
            "at most 1.5x",
        )


def _p99(brokers: str, command: Callable[[str, str], list[str]]) -> float:
    topic, output = (create(brokers, unique(name), partitions=1) for name in ("in", "out"))
    events = data.events(_RATE * _SECONDS)
    sent: dict[str, deque[float]] = defaultdict(deque)
    consumer, delays = reader(brokers, output, **{"fetch.wait.max.ms": 10}), []
    with (
        subprocess.Popen(command(topic, output), stderr=subprocess.DEVNULL) as process,
        ThreadPoolExecutor() as pool,
    ):
        try:
            pool.submit(_send, brokers, topic, events, sent)
            while len(delays) < events.height:
                message = consumer.poll(30)
                if message is None:
                    raise SystemExit(f"No report came from {process.args}.")
                body = orjson.loads(message.value())
                # A key's nth report answers its nth event.
                delays.append(
                    time.perf_counter() - sent[body.get("key", body)["service"]].popleft()
                )
        finally:
            process.kill()
            consumer.close()
    return statistics.quantiles(delays[_RATE * _WARM_UP_SECONDS :], n=100)[-1]


def _send(brokers: str, topic: str, events: pl.DataFrame, sent: dict[str, deque[float]]) -> None:
    producer = Producer({"bootstrap.servers": brokers, "linger.ms": 5})
    start = time.perf_counter()
    for index, (key, value) in enumerate(
        zip(events["service"], data.json_lines(events), strict=True)
    ):
        time.sleep(max(0, start + index / _RATE - time.perf_counter()))
        sent[key].append(time.perf_counter())
        producer.produce(topic, value)
    producer.flush()
