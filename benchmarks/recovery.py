"""How soon reports flow again when a broker is lost, and how busy the pipeline is meanwhile."""

import signal
import subprocess
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from itertools import pairwise

from benchmarks.timing import Bench, bbstream, cpu_seconds, row
from tools.broker import Broker, Brokers
from tools.load import PARTITIONS, Load, create, reader
from tools.soak import wait_until_in_sync

_SPEC = "by key; success ok; prior uniform; report mean; emit every event"
_KAFKAS_DEFAULTS = {"broker.session.timeout.ms": "9000", "broker.heartbeat.interval.ms": "2000"}
_WATCHED_SECONDS = 18


class _Watched:
    """A pipeline, and when each of its committed reports arrived."""

    def __init__(self, brokers: str, client: str, stack: ExitStack) -> None:
        self.client = client
        self.arrivals: list[float] = []
        create(brokers, client)
        ends = "kafka:events", "--to", f"kafka:{client}", "--brokers", brokers
        self.process = subprocess.Popen(bbstream(_SPEC, *ends, "--kafka-client", client))
        stack.callback(self.process.kill)
        threading.Thread(target=self._listen, args=(brokers,), daemon=True).start()

    def back_at(self, since: float) -> float:
        """The end of the longest silence."""
        times = [since, *(each for each in self.arrivals if each > since), time.monotonic()]
        return max(pairwise(times), key=lambda gap: gap[1] - gap[0])[1]

    def _listen(self, brokers: str) -> None:
        consumer = reader(brokers, self.client, **{"fetch.wait.max.ms": 50})
        while self.process.poll() is None:
            if (message := consumer.poll(0.5)) is not None and not message.error():
                self.arrivals.append(time.monotonic())
        consumer.close()


def run(_bench: Bench) -> None:
    with Broker() as broker, _pipelines(broker.address) as pipelines:
        for how in (signal.SIGTERM, signal.SIGKILL):

            def restart(how: signal.Signals = how) -> float:
                broker.stop(how)
                time.sleep(7)
                broker.start()
                return time.monotonic()

            _measure(f"the only broker returns after {how.name} and 7 s", restart, pipelines)
    with Brokers(settings=_KAFKAS_DEFAULTS) as brokers, _pipelines(brokers.address) as pipelines:
        for number, node in enumerate(brokers.nodes, 1):

            def kill(node: Broker = node) -> float:
                node.stop(signal.SIGKILL)
                return time.monotonic()

            _measure(f"broker {number} of 3 is killed", kill, pipelines)
            node.start()
            wait_until_in_sync(brokers)


@contextmanager
def _pipelines(brokers: str) -> Iterator[list[_Watched]]:
    create(brokers, "events", PARTITIONS)
    load = Load(brokers, "events", seed=1, keys=10, per_second=10)
    load.start()
    with ExitStack() as stack:
        pipelines = [_Watched(brokers, client, stack) for client in ("kafka-python", "confluent")]
        while not all(each.arrivals for each in pipelines):
            time.sleep(0.5)
        yield pipelines
    load.finish()


def _measure(work: str, fault: Callable[[], float], pipelines: list[_Watched]) -> None:
    began, cpu = time.monotonic(), {each: [cpu_seconds(each.process.pid)] for each in pipelines}
    is_over = threading.Event()

    def sample() -> None:
        while not is_over.wait(2):
            for each in pipelines:
                cpu[each].append(cpu_seconds(each.process.pid))

    threading.Thread(target=sample).start()
    since = fault()
    time.sleep(_WATCHED_SECONDS)
    is_over.set()
    for each in pipelines:
        busiest = max(after - before for before, after in pairwise(cpu[each])) / 2
        result = f"{each.back_at(began) - since:.1f} s, at most {busiest:.0%} of a core"
        row(f"{work}, {each.client}", result, "", "", "15 s")
