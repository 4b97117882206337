"""`bbstream record`."""

import logging
import math
import time
from collections.abc import Callable
from contextlib import closing, suppress
from typing import IO, TYPE_CHECKING

import click

from bbstream.cli import options as shared
from bbstream.errors import UsageError
from bbstream.runtime.io.endpoints import address_of
from bbstream.runtime.options import KafkaOptions
from bbstream.runtime.signals import handling_signals
from bbstream.spec.addresses import Address
from bbstream.spec.durations import SECOND

if TYPE_CHECKING:
    from bbstream.connectors.kafka import TopicSource
    from bbstream.connectors.prometheus import CounterSource

    Recording = TopicSource[list[bytes]] | CounterSource[list[bytes]]

logger = logging.getLogger(__name__)

_EXAMPLES = """\b
Examples:
  bbstream record kafka:payments --since 1h --until-end -o fixtures/outage.jsonl
  bbstream record kafka:payments --since now --for 30s | head
  bbstream record prometheus:http://localhost:9090 http_requests_total --since 1h --until-end
"""


@click.command(
    "record",
    short_help="Save a stream's events to a file, to replay or test with.",
    epilog=_EXAMPLES,
)
@click.argument(
    "inputs", nargs=-1, required=True, metavar="kafka:TOPIC... | prometheus:URL SELECTOR..."
)
@click.option("-o", "--output", metavar="FILE", default="-", help="[default: standard output]")
@shared.since_option
@shared.until_end_option
@shared.for_option
@shared.kafka_options
def command(
    inputs: tuple[str, ...],
    output: str,
    since: int | None,
    until_end: bool,
    duration: int | None,
    kafka: KafkaOptions,
) -> None:
    """Write a topic's events as JSON lines, each with its $key, $time, $topic and headers.

    From Prometheus, each line is a counter's rise, with its $time, its $count and its labels.
    Without --until-end or --for, it records until Ctrl-C.
    """
    from bbstream.connectors.protocols import Stopped

    address = address_of(inputs)
    if address is None or address.traits.is_path:
        raise UsageError(
            f"Only topics are recorded, and Prometheus. Did you mean kafka:{inputs[0]}?"
        )
    with handling_signals() as stop, suppress(Stopped):
        source = _open(address, since, until_end, kafka, stop)
        deadline = time.monotonic() + (duration or math.inf) / SECOND
        with closing(source), click.open_file(output, "wb") as file:
            _copy(source, file, lambda: stop() or time.monotonic() > deadline)


def _open(
    address: Address,
    since: int | None,
    until_end: bool,
    kafka: KafkaOptions,
    stop: Callable[[], bool],
) -> "Recording":
    if address.kind == "prometheus":
        from bbstream.connectors import prometheus

        return prometheus.CounterSource(
            address, prometheus.Recorder(), since=since, until_end=until_end
        )
    from bbstream.connectors.kafka import Recorder, TopicSource

    cluster = kafka.connect(stop)
    recorder = Recorder(cluster.settings.registry.open(kafka.schema_registry))
    return TopicSource(cluster, address.names, recorder, since=since, until_end=until_end)


def _copy(source: "Recording", file: IO[bytes], is_over: Callable[[], bool]) -> None:
    count = 0
    while not (source.is_exhausted or is_over()):
        lines = source.poll(0.1, 10_000) or []
        file.writelines(lines)
        file.flush()
        count += len(lines)
    logger.info("Events recorded: %s.", f"{count:,}")
