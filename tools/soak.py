"""Break pipelines and brokers at random under load, and check that each event is reported once.

    python -m tools.soak [--faults 1000] [--seed 1]

Three pipelines run at once on three brokers. Each start picks one of the two clients.
"""

import argparse
import random
import signal
import subprocess
import sys
import tempfile
import threading
import time
from bisect import bisect_left
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime
from pathlib import Path

import orjson
from confluent_kafka.admin import AdminClient

from bbstream.connectors.kafka.state_topic import state_topic
from tools.broker import Brokers
from tools.load import PARTITIONS, QUIET, Load, Sent, create, values

_MODEL = "by key; success ok; prior uniform; report mean"
_SPECS = {
    "totals": "emit every event",
    "windows": "time second; window 3s every 1s grace 0s",
    "spans": """time second; window 1s grace 0s; report n over 10s, n over 1500s as long
        alert low when mle over 3s < 0.6 until mle over 10s > 0.7; alerts to kafka "pages" """,
}
_EAGER = {"cleanup.policy": "compact", "segment.ms": "3000", "min.cleanable.dirty.ratio": "0.01"}
_FAULTS = (*["kill -9"] * 3, *["SIGSTOP"] * 4, "second copy", "frozen and replaced")
_SECONDS_BETWEEN_BROKER_KILLS = 20
_PATIENCE_SECONDS = 180


class Budget:
    """The faults that are still to be made, and those that were."""

    def __init__(self, faults: int) -> None:
        self.made: Counter[str] = Counter()
        self.is_spent = threading.Event()
        self._faults = faults
        self._lock = threading.Lock()

    def take(self, fault: str) -> bool:
        with self._lock:
            if self.made.total() >= self._faults or self.is_spent.is_set():
                self.is_spent.set()
                return False
            self.made[fault] += 1
            return True


class Copy(subprocess.Popen):
    def __init__(self, command: list[str], folder: Path, draw: random.Random) -> None:
        client = draw.choice(["kafka-python", "confluent"])
        with tempfile.NamedTemporaryFile(dir=folder, delete=False) as log:
            self._log = Path(log.name)
            super().__init__([*command, "--kafka-client", client], stderr=log)

    def wait_until_reading(self) -> None:
        deadline = time.monotonic() + _PATIENCE_SECONDS
        while "Reading" not in self._log.read_text():
            self.check_running()
            assert time.monotonic() < deadline, f"A run never began:\n{self._log.read_text()}"
            time.sleep(0.1)

    def check_running(self) -> None:
        assert self.poll() is None, f"A run ended by itself:\n{self._log.read_text()}"

    def check_fenced(self) -> None:
        self.wait(_PATIENCE_SECONDS)
        assert "fenced" in self._log.read_text(), f"It was not fenced:\n{self._log.read_text()}"

    def end(self) -> None:
        self.kill()
        self.wait()


def soak(brokers: Brokers, faults: int, seed: int) -> str:
    """Return a summary, or raise `AssertionError`."""
    address, budget = brokers.address, Budget(faults)
    create(address, "events", PARTITIONS)
    for name in (*_SPECS, "pages"):
        create(address, name)
    for name in _SPECS:
        create(address, state_topic(name, name), 2, **_EAGER)
    load = Load(address, "events", seed, keys=10, per_second=50)
    load.start()
    with ThreadPoolExecutor(4) as pool, tempfile.TemporaryDirectory() as folder:
        jobs = [pool.submit(_break_brokers, brokers, budget, seed)]
        jobs += (pool.submit(_break, address, n, budget, seed, Path(folder)) for n in _SPECS)
        for job in jobs:
            job.add_done_callback(lambda _: budget.is_spent.set())
        for job in jobs:
            job.result()
    last_end = load.finish()
    for name in _SPECS:
        subprocess.run([*_command(address, name), "--until-end"], check=True, capture_output=True)
    reports = _verify(address, load.sent, last_end)
    uncommitted = {"isolation.level": "read_uncommitted"}
    aborted = sum(1 for name in _SPECS for _ in values(address, name, **uncommitted)) - reports
    entries = sum(1 for _ in values(address, state_topic("totals", "totals")))
    kinds = ", ".join(f"{count} {fault}" for fault, count in budget.made.most_common())
    return (
        f"{budget.made.total():,} faults ({kinds}).\n"
        f"{len(load.sent):,} events, {reports:,} reports: no gap, no repeat. "
        f"{aborted:,} more reports were in aborted transactions.\n"
        f"Compaction left {entries:,} entries in the state topic of the totals."
    )


def _command(brokers: str, name: str) -> list[str]:
    spec = f"name {name}; {_MODEL}; {_SPECS[name]}"
    ends = ["kafka:events", "--to", f"kafka:{name}", "--brokers", brokers]
    return [sys.executable, "-m", "bbstream", "run", "-e", spec, *ends]


def _break(brokers: str, name: str, budget: Budget, seed: int, folder: Path) -> None:
    draw = random.Random(f"{seed}{name}")
    copies = [Copy(_command(brokers, name), folder, draw)]
    try:
        while budget.take(fault := draw.choice(_FAULTS)):
            old = copies[-1]
            # Some kills don't wait, and so may hit the takeover or the restore.
            if fault != "kill -9" or draw.random() < 0.7:
                old.wait_until_reading()
            time.sleep(draw.uniform(0, 1))
            old.check_running()
            if fault == "kill -9":
                old.end()
            elif fault != "second copy":
                old.send_signal(signal.SIGSTOP)
            if fault == "SIGSTOP":
                time.sleep(draw.uniform(0, 1))
            else:
                copies = [old, Copy(_command(brokers, name), folder, draw)]
            if fault in ("second copy", "frozen and replaced"):
                copies[-1].wait_until_reading()
                old.send_signal(signal.SIGCONT)
                old.check_fenced()
            old.send_signal(signal.SIGCONT)
    finally:
        for copy in copies:
            copy.end()


def _break_brokers(brokers: Brokers, budget: Budget, seed: int) -> None:
    draw = random.Random(seed)
    while not budget.is_spent.wait(draw.uniform(0, _SECONDS_BETWEEN_BROKER_KILLS * 2)):
        if budget.take("broker kill"):
            (node := draw.choice(brokers.nodes)).stop(signal.SIGKILL)
            time.sleep(draw.uniform(0, 6))
            node.start()
            wait_until_in_sync(brokers)


def wait_until_in_sync(brokers: Brokers) -> None:
    admin = AdminClient({"bootstrap.servers": brokers.address, **QUIET})
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while True:
        topics = admin.list_topics(timeout=_PATIENCE_SECONDS).topics.values()
        if all(len(each.isrs) == 3 for topic in topics for each in topic.partitions.values()):
            return
        assert time.monotonic() < deadline, "a broker never caught up"
        time.sleep(0.5)


def _verify(brokers: str, sent: list[Sent], last_end: int) -> int:
    """Return how many reports there were."""
    found: dict[str, dict[str, list[dict]]] = defaultdict(lambda: defaultdict(list))
    for topic in (*_SPECS, "pages"):
        for report in map(orjson.loads, values(brokers, topic)):
            found[topic][report["key"]["key"]].append(report)
    for key in {event.key for event in sent}:
        own = [event for event in sent if event.key == key]
        totals = found["totals"][key]
        assert [report["n"] for report in totals] == list(range(1, len(own) + 1)), key
        assert totals[-1]["successes"] == sum(event.ok for event in own), key
        seconds = [event.second for event in own]
        _verify_windows(seconds, last_end, found["windows"][key], found["spans"][key])
        changes, state = [], "ok"
        for report in found["spans"][key]:
            if (report["alerts"]["low"] == "firing") != (state == "firing"):
                changes.append((_end(report), report["alerts"]["low"]))
            state = report["alerts"]["low"]
        assert [(_end(page), page["state"]) for page in found["pages"][key]] == changes, key
    return sum(len(own) for topic in _SPECS for own in found[topic].values())


def _verify_windows(
    seconds: list[int], last_end: int, windows: list[dict], spans: list[dict]
) -> None:
    def count(start: int, end: int) -> int:
        return bisect_left(seconds, end) - bisect_left(seconds, start)

    ends = range(seconds[0] + 1, last_end + 1)
    expected = [(end, count(end - 3, end)) for end in ends if count(end - 3, end)]
    assert [(_end(report), report["n"]) for report in windows] == expected, "windows"
    expected = [
        (end, count(end - 1, end), count(end - 10, end), count((end - 1500) // 60 * 60, end))
        for end in ends
    ]
    assert [(_end(r), r["n"], r["n_10s"], r["long"]) for r in spans] == expected, "spans"


def _end(report: dict) -> int:
    return int(datetime.fromisoformat(report["window"]["end"]).timestamp())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--faults", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=1)
    arguments = parser.parse_args()
    with Brokers(settings={"log.cleaner.backoff.ms": "1000"}) as brokers:
        print(soak(brokers, arguments.faults, arguments.seed))


if __name__ == "__main__":
    main()
