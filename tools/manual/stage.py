"""Sets up what a page asks for in a comment such as `<!-- needs: kafka, alertmanager -->`.

| need | what the page gets |
|---|---|
| `samples` | The specs and logs that examples take the reader to have, from `samples.py`. |
| `kafka` | A broker with the topics `requests` and `payments`, whose events end at the present. |
| `traffic` | Requests that keep coming. A gate that would watch ten minutes watches five seconds. |
| `registry` | A Schema Registry, and the topic `orders` in Avro. |
| `prometheus` | A Prometheus with two hours of a job whose handler `/pay` has just begun to fail. |
| `prometheus month` | A Prometheus with a month of two jobs. |
| `alertmanager` | An Alertmanager. |
| `curl` | The programs `curl` and `jq`. |
| `spark` | A Spark cluster with one worker. |

A page is written with the usual addresses and paths, such as `localhost:9092` and `/etc/bbstream`.
Each is swapped for one of the page's own before a command runs, and swapped back in its output.
An address whose service the page has not yet asked for leads to a closed port.
"""

import re
import shutil
import tempfile
import threading
import time
from collections.abc import Iterable
from contextlib import ExitStack, closing
from functools import cached_property
from pathlib import Path

import orjson
from confluent_kafka import KafkaException, Producer
from confluent_kafka.admin import AdminClient, NewTopic

from tools.broker import USER, Broker, free_ports, hold_port
from tools.certificates import PASSWORD
from tools.jars import MissingTool
from tools.manual import samples
from tools.prometheus import History, Prometheus, write_blocks
from tools.receivers import Alertmanager
from tools.registry import SchemaRegistry
from tools.spark_cluster import SparkCluster, quick_settings

SERVICES = frozenset(
    [
        "kafka",
        "traffic",
        "registry",
        "prometheus",
        "prometheus month",
        "alertmanager",
        "curl",
        "spark",
    ]
)
_PORTS = (8000, 8080, 8081, 9090, 9092, 9093, 9464, 9465)
_FOLDERS = ("/etc/bbstream", "/var/lib/bbstream", "/run/secrets", "/mnt/shared", "s3a://shop")


class SharedBroker(ExitStack):
    """One broker for many pages in turn, which starts when the first of them needs it."""

    @cached_property
    def broker(self) -> Broker:
        return self.enter_context(Broker(secure=True))

    @cached_property
    def _admin(self) -> AdminClient:
        return AdminClient({"bootstrap.servers": self.broker.address, "log_level": 0})

    def empty(self) -> None:
        topics = self._admin.list_topics(timeout=60).topics
        if names := [name for name in topics if not name.startswith("__")]:
            for deletion in self._admin.delete_topics(names).values():
                deletion.result()

    def producer(self) -> Producer:
        settings = {"enable.idempotence": True, "log_level": 0}
        return Producer({"bootstrap.servers": self.broker.address, **settings})

    def fill(self, topic: str, messages: Iterable[tuple[float, bytes]]) -> None:
        """Creates a topic with these messages, each of which has a time in seconds."""
        self._admin.create_topics([NewTopic(topic, 1)])[topic].result()
        producer = self.producer()
        for at, value in messages:
            producer.produce(topic, value, timestamp=round(at * 1000))
        if producer.flush(60):
            raise KafkaException(f"The topic {topic} could not be filled.")


class Stage:
    """The services of one page, and the addresses and paths that stand in for the page's."""

    def __init__(self, folder: Path, variables: dict[str, str], kafka: SharedBroker | None) -> None:
        self._folder, self._variables, self._kafka = folder, variables, kafka
        self._stack = ExitStack()
        self._now = int(time.time())
        self._swaps = {name: f"{folder}/{name.replace('://', '/').strip('/')}" for name in _FOLDERS}
        self._swaps["0.0.0.0"] = "127.0.0.1"  # so that an example listens on loopback only
        for usual, port in zip(_PORTS, free_ports(len(_PORTS)), strict=True):
            self._stack.enter_context(hold_port(port))
            self._swaps[f":{usual}"] = f":{port}"
        variables["BBSTREAM_BROKERS"] = self.real("localhost:9092")

    def real(self, text: str) -> str:
        """Returns a command or a file of the page, with the addresses that it really has."""
        return _swapped(text, self._swaps)

    def shown(self, output: str) -> str:
        """Returns a command's output, with the addresses that the page has."""
        swaps = {real: usual for usual, real in self._swaps.items() if usual != "0.0.0.0"}
        return _swapped(output, {real: usual for real, usual in swaps.items() if real})

    def provide(self, need: str) -> None:
        """Raises `MissingTool`, which says how to get it, if this machine lacks a service."""
        if need not in {*SERVICES, "samples"}:
            raise ValueError(f"A page can't need `{need}`. See tools/manual/stage.py.")
        getattr(self, f"_provide_{need.replace(' ', '_')}")()

    def close(self) -> None:
        self._stack.close()

    def _scratch(self) -> Path:
        return Path(self._stack.enter_context(tempfile.TemporaryDirectory()))

    def _answer_at(self, usual_port: int, address: str) -> None:
        self._swaps[f":{usual_port}"] = f":{address.rpartition(':')[2]}"

    def _provide_samples(self) -> None:
        for name, text in samples.files(self._now).items():
            (path := self._folder / self.real(name)).parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text, "utf-8")

    def _provide_curl(self) -> None:
        for program in ("curl", "jq"):
            if not shutil.which(program):
                raise MissingTool(f"Install {program} (Debian: {program}).")

    def _provide_kafka(self) -> None:
        broker = self._kafka.broker
        self._kafka.empty()
        for topic, events in (("requests", samples.requests), ("payments", samples.payments)):
            self._kafka.fill(topic, ((at, orjson.dumps(each)) for at, each in events(time.time())))
        self._answer_at(9092, broker.address)
        self._variables["BBSTREAM_BROKERS"] = self.real("localhost:9092")
        self._variables["KAFKA_PASSWORD"] = PASSWORD
        self._swaps |= {
            "broker-1:9093,broker-2:9093": broker.listener("SASLTLS"),
            "/etc/kafka/ca.pem": str(broker.folder / "ca.crt"),
            "sasl.username=bbstream": f"sasl.username={USER}",
        }

    def _provide_traffic(self) -> None:
        producer, stopped = self._kafka.producer(), threading.Event()

        def send() -> None:
            while not stopped.wait(0.1):
                for request in samples.healthy_requests(time.time(), count=200):
                    producer.produce("requests", orjson.dumps(request))
                producer.flush(10)

        (sender := threading.Thread(target=send)).start()
        self._stack.callback(sender.join)
        self._stack.callback(stopped.set)
        self._swaps.update(dict.fromkeys(["now --for 10m", "now --for 30s"], "now --for 5s"))

    def _provide_registry(self) -> None:
        registry = self._stack.enter_context(SchemaRegistry())
        number = registry.register("orders-value", orjson.dumps(samples.ORDER_SCHEMA).decode())
        self._kafka.fill("orders", samples.orders_in_avro(self._now, number))
        self._swaps["http://localhost:8081"] = registry.url

    def _provide_prometheus(self) -> None:
        url = self._start_prometheus(samples.two_hours_of_counters(int(time.time())))
        self._variables["PROMETHEUS_URL"] = self.real("http://localhost:9090")
        self._swaps["https://mimir.example.com/prometheus"] = url

    def _provide_prometheus_month(self) -> None:
        self._start_prometheus(samples.month_of_counters(int(time.time())))

    def _start_prometheus(self, history: History) -> str:
        write_blocks(history, folder := self._scratch())
        server = self._stack.enter_context(closing(Prometheus(folder)))
        self._answer_at(9090, server.address)
        return server.url

    def _provide_alertmanager(self) -> None:
        server = self._stack.enter_context(closing(Alertmanager(self._scratch())))
        self._answer_at(9093, server.url)

    def _provide_spark(self) -> None:
        cluster = self._stack.enter_context(SparkCluster(self._scratch(), 1, quick_settings()))
        self._variables |= {
            name: value for name, value in cluster.environment.items() if "SPARK" in name
        }
        self._swaps["spark://spark.internal:7077"] = cluster.url
        # The connector is on the class path already, and Spark would download it again.
        self._swaps["--packages org.apache.spark:spark-sql-kafka-0-10_2.13:4.3.0"] = ""


def _swapped(text: str, swaps: dict[str, str]) -> str:
    longest_first = sorted(swaps, key=len, reverse=True)
    pattern = f"(?:{'|'.join(map(re.escape, longest_first))})(?!\\d)"
    return re.sub(pattern, lambda found: swaps[found[0]], text)
