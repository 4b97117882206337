"""Thirty specs under `bbstream serve`: what they cost when idle, and how soon they fail over."""

import os
import signal
import statistics
import subprocess
import sys
import threading
import time
from contextlib import ExitStack
from pathlib import Path

import httpx
import orjson
from confluent_kafka import Producer

from benchmarks.timing import Bench, cpu_seconds, row
from tools.broker import Broker, free_ports
from tools.load import PARTITIONS, Load, create, reader

_SPECS = 30
_IDLE_SECONDS = 15


def run(bench: Bench) -> None:
    with Broker() as broker, ExitStack() as stack:
        create(broker.address, "events", PARTITIONS)
        create(broker.address, "reports")
        for number in range(_SPECS):
            (bench.folder / f"s{number}.bbs").write_text(
                'from kafka "events"; to kafka "reports"; by key; success ok\n'
                "prior uniform; report mean, interval; alert low when P(rate < 50%) > 0.99\n"
            )
        for client in ("kafka-python", "confluent"):
            _measure(bench, broker.address, client, stack)


def _measure(bench: Bench, brokers: str, client: str, stack: ExitStack) -> None:
    def start(replicas: int) -> subprocess.Popen:
        port = free_ports(1)[0]
        command = [sys.executable, "-m", "bbstream", "serve", str(bench.folder)]
        flags = [
            "--brokers",
            brokers,
            "--group",
            client,
            "--http",
            f":{port}",
            "--kafka-client",
            client,
        ]
        process = subprocess.Popen([*command, *flags], stderr=subprocess.DEVNULL)
        stack.callback(process.kill)
        while not _is_settled(port, replicas):
            time.sleep(0.5)
        return process

    first = start(replicas=1)
    _send_for(brokers, seconds=2)
    time.sleep(3)
    before = cpu_seconds(first.pid)
    time.sleep(_IDLE_SECONDS)
    share = (cpu_seconds(first.pid) - before) / _IDLE_SECONDS
    megabytes = (
        int(Path(f"/proc/{first.pid}/statm").read_text().split()[1])
        * os.sysconf("SC_PAGESIZE")
        / 1e6
    )
    row(
        f"{_SPECS} idle specs, {client}",
        f"{megabytes:.0f} MB, {share:.0%} of a core",
        "",
        "",
        "600 MB, 20%",
    )

    for how, target in ((signal.SIGKILL, "20 s"), (signal.SIGTERM, "5 s")):
        waits = []
        for _ in range(bench.repeats):
            other = start(replicas=2)
            time.sleep(3)
            waits.append(_longest_wait(brokers, other, how, watched=int(target[:2]) + 2))
        row(
            f"{_SPECS} specs report again after {how.name}, {client}",
            f"{statistics.median(waits):.1f} s, at most {max(waits):.1f} s",
            "",
            "",
            target,
        )
    first.terminate()
    first.wait()


def _is_settled(port: int, replicas: int) -> bool:
    try:
        specs = httpx.get(f"http://127.0.0.1:{port}/api/specs").json()["specs"]
    except httpx.TransportError:
        return False
    is_shared = len({each["owner"] for each in specs}) == replicas
    return is_shared and all(each["status"] == "running" for each in specs)


def _send_for(brokers: str, seconds: float) -> None:
    load = Load(brokers, "events", seed=1, keys=10, per_second=100)
    load.start()
    time.sleep(seconds)
    load.finish()


def _longest_wait(
    brokers: str, replica: subprocess.Popen, how: signal.Signals, watched: int
) -> float:
    """From the signal to the slowest spec's committed report of an event that came after it."""
    consumer = reader(brokers, "reports", **{"fetch.wait.max.ms": 50})
    producer = Producer({"bootstrap.servers": brokers})
    began, ended, waits = time.time(), [], {}
    replica.send_signal(how)

    def send_once_it_has_ended() -> None:
        replica.wait()
        ended.append(time.time())
        producer.produce("events", b'{"key": "0", "ok": 1}')
        producer.flush()

    threading.Thread(target=send_once_it_has_ended).start()
    while len(waits) < _SPECS and time.time() < began + 3 * watched:
        message = consumer.poll(0.1)
        if message is not None and ended and message.timestamp()[1] > 1000 * ended[0]:
            waits.setdefault(orjson.loads(message.value())["spec"], time.time() - began)
    consumer.close()
    return max(waits.values()) if len(waits) == _SPECS else float("inf")
