"""Writes the fixtures of a release. Run it with that release installed, and never edit them.

python -m tests.released.freeze tests/released/format-N
"""

import json
import os
import sys
import tempfile
from contextlib import closing
from pathlib import Path

from pyspark.sql import SparkSession

import bbstream
from tests.broker_fixtures import Kafka
from tests.released.hosts import HOSTS, SPECS, lines
from tools.broker import Broker
from tools.spark_cluster import kafka_connector, loopback_environment


def freeze_revisions(target):
    texts = Path(__file__).with_name("specs.txt").read_text().splitlines()
    revisions = {text: bbstream.parse(text).revision for text in texts}
    (target / "revisions.json").write_text(json.dumps(revisions, indent=0) + "\n")


def freeze_state(target, kafka):
    for name, host in HOSTS.items():
        for kind, text in SPECS.items():
            if (name, kind) == ("quix", "windows"):
                continue
            (fixture := target / name / kind).mkdir(parents=True)
            (fixture / "spec.txt").write_text(text)
            with tempfile.TemporaryDirectory() as first, tempfile.TemporaryDirectory() as second:
                host(text, fixture, Path(first), kafka).freeze()
                expected = host(text, fixture, Path(second), kafka).resume()
            (fixture / "expected.jsonl").write_text(lines(expected))


def main(target):
    target.mkdir(exist_ok=True)
    freeze_revisions(target)
    settings = {"spark.driver.extraClassPath": kafka_connector(), "spark.log.level": "ERROR"}
    with tempfile.TemporaryDirectory() as folder, Broker() as broker:
        os.environ.update(loopback_environment(Path(folder), settings))
        with (
            SparkSession.builder.master("local[2]").getOrCreate(),
            closing(Kafka(broker.address)) as kafka,
        ):
            freeze_state(target, kafka)


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve())
