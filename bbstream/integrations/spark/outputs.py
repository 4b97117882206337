"""Sends reports, alerts and rejects: straight to Kafka, or through the driver to a sink."""

import pickle
from collections.abc import Callable, Mapping
from contextlib import ExitStack, closing
from dataclasses import dataclass
from itertools import count, groupby
from operator import itemgetter

import polars as pl
from pyspark.sql import DataFrame

from bbstream.connectors.protocols import Sink
from bbstream.engine import message_keys
from bbstream.events.json.objects import to_json_lines
from bbstream.integrations.hosts import check_plain_alerts
from bbstream.integrations.spark.kafka import topic_writer
from bbstream.integrations.spark.rows import TaggedRows
from bbstream.runtime.io.connections import Connections
from bbstream.runtime.io.destinations import Destinations, Screen
from bbstream.runtime.io.endpoints import REJECTS, Endpoints
from bbstream.runtime.io.outputs import Outputs, Routed, keyed
from bbstream.runtime.options import Options
from bbstream.spec.model import Spec

Writer = Callable[[DataFrame], None]

# Numbers a task's reports, to restore their order after a shuffle. A key is in only one task.
_serials = count()


@dataclass(frozen=True)
class Encoding:
    """How the executors turn each output's messages into rows."""

    as_json: frozenset[str]
    for_driver: frozenset[str]

    def rows(self, routed: Routed) -> TaggedRows:
        for output, messages in routed:
            if output in self.as_json:
                lines = to_json_lines(messages.frame).splitlines()
                yield output, pl.DataFrame({"name": messages.keys(), "value": lines})
            elif output == REJECTS and output in self.for_driver:
                yield output, pl.DataFrame({"shard": [0], "value": [pickle.dumps(messages)]})
            elif output in self.for_driver:
                yield output, _by_window(messages.frame)


class SparkOutputs:
    """The outputs of a Spark run. `writers` replace some endpoints, and are given rows of JSON."""

    def __init__(
        self,
        spec: Spec,
        options: Options,
        endpoints: Endpoints,
        lengths: Mapping[str, int],
        stack: ExitStack,
        screen: Screen | None = None,
        writers: Mapping[str, Writer] | None = None,
    ) -> None:
        check_plain_alerts(endpoints, "Spark")
        self._writers, sinks = dict(writers or {}), dict[str, Sink]()
        destinations = Destinations(Connections(options), stack, lengths, lambda: spec, screen)
        for output, address in endpoints.outputs.items():
            if output in self._writers:
                continue
            if address.topics:
                with closing(options.kafka.connect()) as cluster:
                    self._writers[output] = topic_writer(cluster, address.names[0])
            else:
                sinks[output] = destinations.open(output, address)
        self.on_driver = Outputs(sinks)
        self.encoding = Encoding(frozenset(self._writers), frozenset(sinks))

    def __contains__(self, output: str) -> bool:
        return output in self._writers or output in self.on_driver.sinks

    def send(self, output: str, rows: DataFrame, tasks: int = 1) -> None:
        """Send one output's rows. The driver holds one window's reports at a time, to sort them."""
        if output in self._writers:
            self._writers[output](rows)
            return
        sink, rows = self.on_driver.sinks[output], rows.select("shard", "value")
        if output == REJECTS:
            for row in rows.toLocalIterator():
                sink.write(pickle.loads(row.value))
            return
        in_order = rows.repartitionByRange(tasks, "shard").sortWithinPartitions("shard")
        for _, window in groupby(in_order.toLocalIterator(), lambda row: row.shard):
            parts = sorted((pickle.loads(row.value) for row in window), key=itemgetter(0))
            for _, alike in groupby((frame for _, frame in parts), lambda frame: frame.schema):
                frame = pl.concat(alike)
                sink.write(keyed(frame.sort(pl.lit(message_keys(frame)), maintain_order=True)))


def _by_window(frame: pl.DataFrame) -> pl.DataFrame:
    parts, times = [frame], pl.Series([0])
    if "window" in frame:
        parts = frame.partition_by("window")
        starts = pl.Series([each["window"][0]["start"] for each in parts])
        times = starts.str.to_datetime("%+").dt.epoch("us")
    values = [pickle.dumps((next(_serials), each)) for each in parts]
    return pl.DataFrame({"shard": times, "value": values})
