"""Samples that reach Prometheus after they were due, as they may through remote write."""

import orjson
import pytest

from bbstream.connectors.prometheus.client import Client
from bbstream.connectors.prometheus.options import ReadOptions
from bbstream.connectors.prometheus.ranges import RangeReader
from bbstream.connectors.prometheus.series import SeriesSnapshot, SeriesTable
from bbstream.spec.addresses import Address
from bbstream.spec.model import Window
from tests.connectors.prometheus.history import BUCKETS, START, TRUE

MINUTE = Window(60 * 10**6, 60 * 10**6, 30 * 10**6)


@pytest.fixture
def follow(proxy, keep):
    """Reads half an hour as it happens. `delay` gives the seconds that a series' samples take."""

    def run(selector, delay):
        options, snapshot, at, rises = (
            ReadOptions(MINUTE),
            SeriesSnapshot.read(None),
            START * 1000,
            [],
        )
        client = keep(Client(Address("prometheus", (proxy.url,))))
        for now in range(START + 80, START + 1800, 80):

            def spoil(path, text, now=now):
                reply = orjson.loads(text)
                for each in reply["data"]["result"] if "/query" in path else ():
                    due = now - delay(each["metric"])
                    each["values"] = [sample for sample in each["values"] if sample[0] <= due]
                return 200, orjson.dumps(reply)

            proxy.spoil, table = (
                spoil,
                SeriesTable(SeriesSnapshot.read(snapshot.saved), ()),
            )  # a restart
            reader = RangeReader(client, [selector], options, table, START * 1000, at)
            part = reader.read((now - 30) * 1000)
            assert (part.rises.time >= at).all()
            rises += [
                (table.labels[series], size) for series, _, size in zip(*part.rises, strict=True)
            ]
            at, snapshot = reader.time, table.snapshot
        return rises, [warning.text for warning in options.warnings]

    return run


def test_a_late_target_loses_nothing_across_restarts(follow):
    rises, warnings = follow("shop_total", lambda labels: 100 * (labels["instance"] == "pod-2"))
    counted = sum(size for labels, size in rises if labels["service"] == "mail")
    mail = [
        sum(n for key, n in TRUE.items() if key[0] == "mail" and key[1] < end) for end in (27, 28)
    ]
    assert mail[0] < counted <= mail[1]
    assert "Raise the window's `grace`" in warnings[0]


def test_time_waits_for_a_whole_prometheus_that_is_late(follow):
    rises, warnings = follow("seconds_bucket", lambda _: 200)
    assert (sum(size for _, size in rises), warnings) == (BUCKETS.total(), [])


def test_buckets_that_arrive_apart_are_read_together(follow):
    rises, _ = follow("seconds_bucket", lambda labels: 45 * (labels.get("le") == "0.3"))
    assert {le: sum(n for labels, n in rises if labels["le"] == le) for le in BUCKETS} == BUCKETS
