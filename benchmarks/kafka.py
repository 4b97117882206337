"""Kafka to Kafka, exactly once, on a real broker that shares the machine."""

from collections.abc import Callable
from functools import partial

from benchmarks import data
from benchmarks.timing import SPEC, Bench, Cost, bbstream, check, peer, row, unique
from benchmarks.topics import create, fill
from tools.broker import Broker
from tools.load import values


def run(bench: Bench) -> None:
    events = data.events(bench.events * 3 // 10)
    with Broker() as broker:
        brokers, topic = broker.address, create(broker.address, "events")
        fill(brokers, topic, events)

        def ours(client: str, output: str) -> list[str]:
            ends = (f"kafka:{topic}", "--to", f"kafka:{output}", "--brokers", brokers)
            return bbstream(SPEC, *ends, "--until-end", "--kafka-client", client)

        def checked(command: Callable[[str], list[str]]) -> Cost:
            output = create(brokers, unique("reports"), partitions=1)
            cost = bench.process(command(output))
            check(command(output), values(brokers, output), data.counts(events))
            return cost

        costs = bench.in_turn(
            {
                "kafka-python": partial(checked, partial(ours, "kafka-python")),
                "poll": partial(bench.process, peer("poll_loop", brokers, topic, events.height)),
                "fast": partial(checked, partial(ours, "confluent")),
                "quix": partial(
                    checked, partial(peer, "quix_count", brokers, topic, events.height)
                ),
            }
        )
    rates = {name: events.height / cost.seconds for name, cost in costs.items()}
    work = f"{events.height / 1e6:g}M messages, Kafka to Kafka"
    row(
        f"{work}, kafka-python",
        f"{rates['kafka-python']:,.0f}/s",
        f"a bare poll loop: {rates['poll']:,.0f}/s",
        f"{rates['kafka-python'] / rates['poll']:.0%} of its rate",
        "75%",
    )
    row(
        f"{work}, extra `fast`",
        f"{rates['fast']:,.0f}/s",
        f"Quix Streams: {rates['quix']:,.0f}/s",
        f"{rates['fast'] / rates['quix']:.1f}x its rate",
        "8x",
    )
