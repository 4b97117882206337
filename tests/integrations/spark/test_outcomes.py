"""Named outcomes and built-in alerts mean the same from a file, from Kafka and on Spark."""

import json

import pytest

from tests.integrations.spark.support import (
    MODEL,
    assert_same_as_local,
    assert_same_reports,
    read,
    run,
)
from tests.services import SERVICES, START, requests

pytestmark = [pytest.mark.spark, pytest.mark.newest_spark]


@pytest.mark.usefixtures("spark")
def test_a_file_kafka_and_spark_give_the_same_reports(kafka, tmp_path):
    lines, topic = [json.dumps(event) for event in requests(START)], kafka.topic()
    (path := tmp_path / "requests.jsonl").write_text("\n".join(lines) + "\n")
    kafka.produce(topic, lines)
    spark = assert_same_as_local(SERVICES, path)
    flags = "--brokers", kafka.address, "--until-end"
    assert_same_reports(
        run(SERVICES, f"kafka:{topic}", *flags, engine="local").reports, spark.reports
    )
    fired = {
        (*report["key"].values(), name)
        for report in spark.reports
        for name in ("page", "silent")
        if report["alerts"][name] == "firing"
    }
    assert fired == {
        ("pay", "available", "page"),
        ("mail", "available", "silent"),
        ("mail", "fast", "silent"),
    }
    assert len(spark.rejects) == 1


@pytest.mark.usefixtures("spark")
def test_outcomes_come_and_go_between_runs(tmp_path):
    (events := tmp_path / "events").mkdir()
    found = {}
    for number, names in enumerate(["ab", "ac", "abc"]):
        (events / f"{number}.jsonl").write_text(f'{{"id": {number}, "a": 1, "b": 1, "c": 1}}\n')
        spec = "".join(f"success {name} as {name}; " for name in names) + MODEL
        flags = "--state", tmp_path / "state", "--to", tmp_path / f"reports {number}"
        result = run(spec, events, *flags)
        assert result.status == 0, result.log
        found = {r["key"]["outcome"]: r["n"] for r in read(flags[-1])}
    assert found == {"a": 3, "b": 1, "c": 2}


@pytest.mark.usefixtures("spark")
def test_a_field_that_only_one_outcome_lacks_is_a_warning_that_closes_a_gate(tmp_path):
    (path := tmp_path / "events.jsonl").write_text('{"a": 1}\n{"a": 0}\n')
    spec = f"success a as one; success b as two; {MODEL}; alert never when n > 9"
    done = assert_same_as_local(spec, path)
    assert [(each["key"]["outcome"], each["n"]) for each in done.reports] == [("one", 2)]
    assert "no event has the field" in done.log
    gated = run(spec, path, "--fail-on-alert", "--max-rejected", "100%")
    assert (gated.status, "the counts are in doubt" in gated.log) == (3, True)
    lost = run(spec.replace("success a", "success c"), path)
    assert (lost.status, "no event has the field" in lost.log) == (1, True)
