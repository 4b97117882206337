"""What can't mean the same on Spark is refused before Spark starts."""

import pytest

from tests.integrations.spark.support import MODEL, run

pytestmark = pytest.mark.spark


@pytest.fixture(autouse=True)
def without_spark(monkeypatch):
    monkeypatch.delattr("bbstream.integrations.spark.command._session")


@pytest.mark.parametrize(
    ("statement", "flags", "message"),
    [
        ("emit every 5 events", [], "need the events in order"),
        ("per user", ["--state", "folder"], "only in one batch"),
        ("require n > 0", [], "can't judge `require`"),
        ('from prometheus "http://127.0.0.1:9" "up"; success code < 500', [], "`from prometheus`"),
        ("", ["--follow"], "--follow"),
        ("", ["--for", "1s"], "--for"),
        ("", ["--require", "mean > 0.5"], "--require"),
        ("", ["--metrics", "127.0.0.1:9100"], "--metrics"),
        ("", ["--kafka-client", "confluent"], "--kafka-client"),
        ("", ["--top", "1", "--state", "folder"], "--top"),
        ("", ["--state", "s3a://bucket/state"], "a URL"),
        ("", ["-"], "standard input"),
        ("", ["--engine", "local", "--master", "local"], "Add --engine spark"),
    ],
)
def test_statements_and_flags(statement, flags, message, tmp_path):
    (path := tmp_path / "events").write_text("1\n")
    result = run(f"{MODEL}\n{statement}", path, *flags)
    assert result.status == 2
    assert message in result.log


def test_an_endless_read_of_kafka_needs_a_checkpoint(brokers):
    result = run(MODEL, "kafka:events", "--brokers", brokers)
    assert (result.status, "--state DIR" in result.log) == (2, True)


def test_a_missing_topic(brokers):
    result = run(MODEL, "kafka:no-such-topic", "--brokers", brokers, "--until-end")
    assert (result.status, "does not exist" in result.log) == (1, True)
