"""How soon reports flow again when a broker is lost, and how busy the pipeline is meanwhile.

The last release runs at the same time on the same brokers, so both meet the very same faults.
"""

import signal
import subprocess
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from itertools import pairwise

from benchmarks.releases import LAST_RELEASE, at_commit
from benchmarks.timing import Bench, bbstream, cpu_seconds, row
from tools.broker import Broker, Brokers
from tools.load import PARTITIONS, Load, create, reader
from tools.soak import wait_until_in_sync

_SPEC = "by key; success ok; prior uniform; report mean; emit every event"
_KAFKAS_DEFAULTS = {"broker.session.timeout.ms": "9000", "broker.heartbeat.interval.ms": "2000"}
_WATCHED_SECONDS = 18
_CLIENTS = "kafka-python", "confluent"


class _Watched:
    """A pipeline, and when each of its committed reports arrived."""

    def __init__(
        self, bench: Bench, brokers: str, client: str, commit: str | None, stack: ExitStack
    ) -> None:
        self.arrivals: list[float] = []
        self._topic = f"{client}-{commit or 'now'}"
        create(brokers, self._topic)
        ends = "kafka:events", "--to", f"kafka:{self._topic}", "--brokers", brokers
        command = bbstream(_SPEC, *ends, "--kafka-client", client)
        command = at_commit(commit, bench.folder, command) if commit else command
        self.process = subprocess.Popen(command, cwd=bench.folder)
        stack.callback(self.process.kill)
        threading.Thread(target=self._listen, args=(brokers,), daemon=True).start()

    def back_at(self, since: float) -> float:
        """The end of the longest silence."""
        times = [since, *(each for each in self.arrivals if each > since), time.monotonic()]
        return max(pairwise(times), key=lambda gap: gap[1] - gap[0])[1]

    def _listen(self, brokers: str) -> None:
        consumer = reader(brokers, self._topic, **{"fetch.wait.max.ms": 50})
        while self.process.poll() is None:
            if (message := consumer.poll(0.5)) is not None and not message.error():
                self.arrivals.append(time.monotonic())
        consumer.close()


def run(bench: Bench) -> None:
    with Broker() as broker, _pipelines(bench, broker.address) as pipelines:
        for how in (signal.SIGTERM, signal.SIGKILL):

            def restart(how: signal.Signals = how) -> float:
                broker.stop(how)
                time.sleep(7)
                broker.start()
                return time.monotonic()

            _measure(f"the only broker returns after {how.name} and 7 s", restart, pipelines)
    with (
        Brokers(settings=_KAFKAS_DEFAULTS) as brokers,
        _pipelines(bench, brokers.address) as pipelines,
    ):
        for number, node in enumerate(brokers.nodes, 1):

            def kill(node: Broker = node) -> float:
                node.stop(signal.SIGKILL)
                return time.monotonic()

            _measure(f"broker {number} of 3 is killed", kill, pipelines)
            node.start()
            wait_until_in_sync(brokers)


@contextmanager
def _pipelines(bench: Bench, brokers: str) -> Iterator[list[_Watched]]:
    """For each client, today's pipeline and then the last release's."""
    create(brokers, "events", PARTITIONS)
    load = Load(brokers, "events", seed=1, keys=10, per_second=10)
    load.start()
    with ExitStack() as stack:
        pipelines = [
            _Watched(bench, brokers, client, commit, stack)
            for client in _CLIENTS
            for commit in (None, LAST_RELEASE)
        ]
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

    def shown(pipeline: _Watched) -> str:
        busiest = max(after - before for before, after in pairwise(cpu[pipeline])) / 2
        return f"{pipeline.back_at(began) - since:.1f} s, at most {busiest:.0%} of a core"

    for client, ours, before in zip(_CLIENTS, pipelines[::2], pipelines[1::2], strict=True):
        row(f"{work}, {client}", shown(ours), f"commit {LAST_RELEASE}: {shown(before)}", "", "15 s")
