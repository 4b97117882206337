"""Kill a pipeline at random moments under load, and check that each event is reported once.

    python -m tools.soak [--kills 100] [--seed 1]

Runs alternate between the installed Kafka readers.
"""

import argparse
import itertools
import random
import subprocess
import sys
import threading
import time
from collections import Counter, defaultdict
from collections.abc import Iterator
from importlib.util import find_spec

import orjson
from kafka import KafkaAdminClient, KafkaConsumer, KafkaProducer, TopicPartition

from tools.broker import Broker

SPEC = "name soak; by key; success ok; prior uniform; report mean; emit every event"
KEYS = 50
EVENTS_A_SECOND = 500


class Load(threading.Thread):
    """Sends events to random partitions, so that each key's events are in all of them."""

    def __init__(self, brokers: str, topic: str, seed: int) -> None:
        super().__init__(daemon=True)
        self.sent: Counter[str] = Counter()
        self.successes: Counter[str] = Counter()
        self._producer = KafkaProducer(bootstrap_servers=brokers)
        self._topic = topic
        self._random = random.Random(seed)
        self._is_over = threading.Event()

    def run(self) -> None:
        while not self._is_over.wait(0.02):
            for _ in range(EVENTS_A_SECOND // 50):
                key, ok = f"k{self._random.randrange(KEYS)}", self._random.random() < 0.7
                event = orjson.dumps({"key": key, "ok": ok})
                self._producer.send(self._topic, event, partition=self._random.randrange(3))
                self.sent[key] += 1
                self.successes[key] += ok

    def finish(self) -> None:
        self._is_over.set()
        self.join()
        self._producer.close()


def soak(brokers: str, topic: str, kills: int, seed: int) -> str:
    """Return a summary, or raise `AssertionError`. Creates `topic` and `topic`-reports."""
    output = f"{topic}-reports"
    with KafkaAdminClient(bootstrap_servers=brokers) as admin:
        sizes = {topic: {"num_partitions": 3}, output: {"num_partitions": 1}}
        admin.create_topics(sizes, wait_for_metadata=True)
    command = [sys.executable, "-m", "bbstream", "run", "-e", SPEC, f"kafka:{topic}"]
    command += ["--to", f"kafka:{output}", "--brokers", brokers]
    clients = ["kafka-python", "confluent"] if find_spec("confluent_kafka") else ["kafka-python"]
    load, moments = Load(brokers, topic, seed), random.Random(seed)
    load.start()
    for client in itertools.islice(itertools.cycle(clients), kills):
        _run_and_kill([*command, "--kafka-client", client], moments)
    load.finish()
    subprocess.run([*command, "--until-end"], check=True, capture_output=True)
    _verify(brokers, output, load)
    aborted = sum(1 for _ in _reports(brokers, output, "read_uncommitted")) - load.sent.total()
    return (
        f"{kills} kills, {load.sent.total():,} events, {len(load.sent)} keys: no gap, no repeat. "
        f"{aborted:,} more reports were in aborted transactions."
    )


def _run_and_kill(command: list[str], moments: random.Random) -> None:
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as run:
        # Most kills wait until it is reading. The others may hit the takeover or the restore.
        if moments.random() < 0.8:
            next((line for line in run.stderr if line.startswith("Reading")), None)
        time.sleep(moments.uniform(0, 2))
        assert run.poll() is None, f"A run ended by itself:\n{run.stderr.read()}"
        run.kill()


def _verify(brokers: str, output: str, load: Load) -> None:
    counts, successes = defaultdict(list), Counter()
    for report in _reports(brokers, output, "read_committed"):
        counts[report["key"]["key"]].append(report["n"])
        successes[report["key"]["key"]] = report["successes"]
    for key, sent in load.sent.items():
        assert counts[key] == list(range(1, sent + 1)), f"{key} has a gap or a repeat"
    assert successes == load.successes, "the successes differ from those sent"


def _reports(brokers: str, topic: str, isolation: str) -> Iterator[dict]:
    partition = TopicPartition(topic, 0)
    with KafkaAdminClient(bootstrap_servers=brokers) as admin:
        end = admin.list_partition_offsets({partition: -1})[partition].offset
    with KafkaConsumer(bootstrap_servers=brokers, isolation_level=isolation) as consumer:
        consumer.assign([partition])
        consumer.seek(partition, 0)
        while consumer.position(partition) < end:
            for message in consumer.poll(100, 10_000).get(partition, ()):
                yield orjson.loads(message.value)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=100)
    parser.add_argument("--seed", type=int, default=1)
    arguments = parser.parse_args()
    with Broker() as broker:
        print(soak(broker.address, "soak", arguments.kills, arguments.seed))


if __name__ == "__main__":
    main()
