"""Fleets of specs under `bbstream serve`: what they cost, how late their reports are, and how soon
they fail over. Each spec reads the whole of one topic for itself, and commits by itself."""

import math
import os
import signal
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from datetime import datetime
from pathlib import Path

import httpx
import numpy as np
import orjson
from confluent_kafka import OFFSET_END, Consumer, TopicPartition

from benchmarks.timing import Bench, cpu_seconds, row, unique
from tools.broker import Broker, free_ports
from tools.load import PARTITIONS, Load, create, reader

_EVENTS_A_SECOND, _KEYS = 200, 10
_GRACE_SECONDS = 1
_WARM_SECONDS, _MEASURED_SECONDS, _IDLE_SECONDS = 10, 30, 15
_LONGEST_FAILOVER_SECONDS = 90
MODELS = {
    "burn alerts on 10 s windows": f"""window 10s grace {_GRACE_SECONDS}s
        objective 50%; prior jeffreys; report mean over 1h, budget_left over 30d
        alert page when burning fast; alert ticket when burning slowly""",
    "totals every second": """prior uniform; report mean, interval; emit every 1s
        alert low when P(rate < 50%) > 0.99""",
}
WINDOWS, TOTALS = MODELS
_TARGETS = {30: "40% of a core, 2 s", 100: "a core, 600 MB"}


class Fleet:
    """Copies of one spec, with topics of their own."""

    def __init__(self, folder: Path, brokers: str, size: int, model: str, client: str) -> None:
        self.brokers, self.size, self.model, self.client = brokers, size, model, client
        self.events, self.reports = unique("events"), unique("reports")
        self._folder = folder / self.reports
        self._replicas = ExitStack()
        create(brokers, self.events, PARTITIONS)
        create(brokers, self.reports)
        self._folder.mkdir()
        for number in range(size):
            (self._folder / f"s{number}.bbs").write_text(
                f'from kafka "{self.events}"; to kafka "{self.reports}"; by key; success ok\n'
                + MODELS[model]
            )

    def start(self, replicas: int) -> subprocess.Popen:
        """Start one more replica, and wait until that many share the specs."""
        port = free_ports(1)[0]
        command = [sys.executable, "-m", "bbstream", "serve", self._folder, "--http", f":{port}"]
        command += ["--brokers", self.brokers, "--group", self.reports]
        command += ["--kafka-client", self.client]
        process = self._replicas.enter_context(subprocess.Popen(command, stderr=subprocess.DEVNULL))
        self._replicas.callback(process.kill)
        while not _is_settled(port, replicas):
            time.sleep(1)
        return process

    @contextmanager
    def under_load(self) -> Iterator[Load]:
        load = Load(self.brokers, self.events, seed=1, keys=_KEYS, per_second=_EVENTS_A_SECOND)
        load.start()
        try:
            yield load
        finally:
            load.finish()

    def close(self) -> None:
        self._replicas.close()


def run(bench: Bench) -> None:
    with Broker() as broker:
        for size in _TARGETS:
            for model in MODELS:
                with closing(
                    Fleet(bench.folder, broker.address, size, model, "kafka-python")
                ) as fleet:
                    first = fleet.start(replicas=1)
                    measure_load(fleet, first)
                    if model == TOTALS:
                        measure_failover(fleet, bench.repeats)
        for client in ("kafka-python", "confluent"):
            with closing(Fleet(bench.folder, broker.address, 30, TOTALS, client)) as fleet:
                first = fleet.start(replicas=1)
                if client == "confluent":
                    measure_load(fleet, first)
                _measure_idle(fleet, first)


def measure_load(fleet: Fleet, replica: subprocess.Popen) -> None:
    with fleet.under_load() as load, closing(_reports(fleet)) as consumer:
        arrivals = []  # each report, with the time at which it could be read
        began = time.time() + _WARM_SECONDS
        while time.time() < began:
            consumer.consume(10_000, 0.05)
        before, first_event = cpu_seconds(replica.pid), len(load.sent)
        while time.time() < began + _MEASURED_SECONDS:
            arrivals += [(each.value(), time.time()) for each in consumer.consume(10_000, 0.05)]
        share = (cpu_seconds(replica.pid) - before) / _MEASURED_SECONDS
        pace = (len(load.sent) - first_event) / _MEASURED_SECONDS
    sent_at: dict[str, list[float]] = {}
    for event, at in zip(load.sent, load.times, strict=True):
        sent_at.setdefault(event.key, []).append(at)
    reports = [(orjson.loads(value), at) for value, at in arrivals]
    if len({report["spec"] for report, _ in reports}) < fleet.size:
        raise SystemExit("Some specs sent no report.")
    delay = np.quantile(list(_delays(reports, sent_at)), 0.99)
    row(
        f"{fleet.size} specs, {fleet.model}, {pace:.0f} events a second each, {fleet.client}",
        f"{share:.0%} of a core, {_megabytes(replica):.0f} MB, 99% of reports within {delay:.1f} s",
        "",
        "",
        _TARGETS[fleet.size],
    )


def _delays(reports: list[tuple[dict, float]], sent_at: dict[str, list[float]]) -> Iterator[float]:
    """How long after it was due each report could be read.

    A window's is due when its grace is over. A total's is due a second after the first event that
    the key's last report lacked.
    """
    counted: dict[tuple[str, str], int] = {}
    for report, at in reports:
        key = report["key"]["key"]
        if "window" in report:
            yield at - datetime.fromisoformat(report["window"]["end"]).timestamp() - _GRACE_SECONDS
        elif (before := counted.get((report["spec"], key))) is not None:
            yield at - sent_at[key][before] - 1
        counted[report["spec"], key] = report["n"]


def _measure_idle(fleet: Fleet, replica: subprocess.Popen) -> None:
    with fleet.under_load():
        time.sleep(2)
    time.sleep(3)
    before = cpu_seconds(replica.pid)
    time.sleep(_IDLE_SECONDS)
    share = (cpu_seconds(replica.pid) - before) / _IDLE_SECONDS
    cost = f"{_megabytes(replica):.0f} MB, {share:.0%} of a core"
    row(f"{fleet.size} idle specs, {fleet.client}", cost, "", "", "600 MB, 20%")


def measure_failover(fleet: Fleet, repeats: int) -> None:
    for how, target in ((signal.SIGKILL, "20 s"), (signal.SIGTERM, "5 s" * (fleet.size == 30))):
        waits = []
        for _ in range(repeats):
            other = fleet.start(replicas=2)
            with fleet.under_load():
                time.sleep(3)
                waits.append(_longest_wait(fleet, other, how))
        row(
            f"{fleet.size} busy specs report again after {how.name}, {fleet.client}",
            f"{statistics.median(waits):.1f} s, at most {max(waits):.1f} s",
            "",
            "",
            target,
        )


def _megabytes(replica: subprocess.Popen) -> float:
    pages = int(Path(f"/proc/{replica.pid}/statm").read_text().split()[1])
    return pages * os.sysconf("SC_PAGESIZE") / 1e6


def _reports(fleet: Fleet) -> Consumer:
    """A reader of the reports that are committed from now on."""
    consumer = reader(fleet.brokers, fleet.reports, **{"fetch.wait.max.ms": 50})
    consumer.assign([TopicPartition(fleet.reports, 0, OFFSET_END)])
    return consumer


def _is_settled(port: int, replicas: int) -> bool:
    try:
        specs = httpx.get(f"http://127.0.0.1:{port}/api/specs").json()["specs"]
    except httpx.TransportError:
        return False
    is_shared = len({each["owner"] for each in specs}) == replicas
    return is_shared and all(each["status"] == "running" for each in specs)


def _longest_wait(fleet: Fleet, replica: subprocess.Popen, how: signal.Signals) -> float:
    """From the signal to the slowest spec's first committed report after the replica has ended."""
    began, ended, waits = time.time(), math.inf, {}
    with closing(_reports(fleet)) as consumer:
        replica.send_signal(how)
        while len(waits) < fleet.size and time.time() < began + _LONGEST_FAILOVER_SECONDS:
            if replica.poll() is not None:
                ended = min(ended, time.time())
            for message in consumer.consume(10_000, 0.05):
                if message.timestamp()[1] > 1000 * ended:
                    waits.setdefault(orjson.loads(message.value())["spec"], time.time() - began)
    return max(waits.values()) if len(waits) == fleet.size else math.inf
