"""A spec as a step of a Quix Streams application, exactly once, with a report for every event."""

import statistics
import time
from pathlib import Path

from quixstreams import Application

import bbstream
from bbstream.integrations.quix import reports
from benchmarks import data
from benchmarks.timing import SPEC, Bench, row, unique
from benchmarks.topics import create, fill
from tools.broker import Broker


def run(bench: Bench) -> None:
    events = data.events(bench.events // 100)
    with Broker() as broker:
        topic = create(broker.address, "events")
        fill(broker.address, topic, events)
        counts = data.counts(events)
        times = [
            _seconds(broker.address, topic, counts, bench.folder) for _ in range(bench.repeats)
        ]
    rate = events.height / statistics.median(times)
    row(f"{events.height:,} messages through the Quix Streams step", f"{rate:,.0f}/s", "", "", "")


def _seconds(brokers: str, topic: str, expected: data.Counts, folder: Path) -> float:
    """From the first message to the last report, which is sent to a topic as well."""
    group, began, last = unique("group"), [], {}
    left = sum(n for _, n in expected.values())
    app = Application(
        brokers,
        consumer_group=group,
        auto_offset_reset="earliest",
        processing_guarantee="exactly-once",
        state_dir=folder,
        on_message_processed=lambda *_: began or began.append(time.perf_counter()),
        loglevel=None,
    )

    def note(report: dict) -> None:
        nonlocal left
        last[report["key"]["service"]] = (report["successes"], report["n"])
        if not (left := left - 1):
            began.append(time.perf_counter())
            app.stop()

    spec = bbstream.parse(f'{SPEC}; to kafka "{group}"')
    reports(spec, app.dataframe(app.topic(topic, value_deserializer="bytes")), app).update(note)
    app.run()
    if last != expected:
        raise SystemExit("The counts of the Quix Streams step are wrong.")
    return began[1] - began[0]
