"""Event time on real partitions."""

import json
import time
from pathlib import Path

SLO_SPEC = Path(__file__).parents[2] / "specs" / "slo-burn.bbs"
MINUTE = 60_000


def an_hour_ago():
    return int(time.time() // 60 - 60) * MINUTE


def test_the_slo_alert_fires_and_resolves_across_a_kill(own_kafka, broker, start):
    kafka, began = own_kafka, an_hour_ago()  # the spec's topics are fixed, so no shared broker
    kafka.topic(name="requests")

    def send_minute(minute, successes, failures):
        statuses = [200] * successes + [503] * failures
        events = [json.dumps({"service": "pay", "path": "/", "status": s}) for s in statuses]
        kafka.produce("requests", events, timestamp_ms=began + minute * MINUTE + 30_000)

    def states(topic, count):
        def found():
            return [json.loads(message.value) for message in kafka.consume(topic)]

        run.wait_for(lambda: len(found()) >= count)
        return [report["alerts"]["burning"] for report in found()]

    send_minute(0, 150, 50)
    send_minute(1, 150, 50)
    run = start("run", SLO_SPEC, "--brokers", broker.address)
    assert states("requests.slo", 1) == ["pending"]
    run.close()

    send_minute(2, 1000, 0)
    run = start("run", SLO_SPEC, "--brokers", broker.address)
    assert states("requests.alerts", 1) == ["firing"]
    run.close()

    send_minute(3, 1000, 0)
    run = start("run", SLO_SPEC, "--brokers", broker.address)
    assert states("requests.slo", 3) == ["pending", "firing", "ok"]
    assert states("requests.alerts", 2) == ["firing", "ok"]


def test_catching_up_on_uneven_partitions_makes_nothing_late(pipeline, client):
    began, bulky = an_hour_ago(), {"value": 1, "padding": "x" * 5000}
    for minute in range(10):  # the first partition takes many fetches, and the second just one
        pipeline.send([bulky] * 100, partition=0, timestamp_ms=began + minute * MINUTE)
        pipeline.send("0", partition=1, timestamp_ms=began + minute * MINUTE)
    pipeline.write("window 1m grace 1s; prior uniform; report mean")
    assert "0 rejected" in pipeline.catch_up("--kafka-client", client).log
    assert pipeline.counts() == [101] * 8  # the last two windows stay open
