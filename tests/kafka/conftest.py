from contextlib import ExitStack, closing

import pytest

from bbstream.connectors.kafka import Cluster
from tests.broker_fixtures import Kafka
from tests.kafka.relay import Relay
from tests.kafka.support import Command, Pipeline


@pytest.fixture(params=["kafka-python", "confluent"])
def client(request):
    if request.param == "confluent":
        pytest.importorskip("confluent_kafka")
    return request.param


@pytest.fixture
def keep():
    """Closes what it is given when the test ends."""
    with ExitStack() as stack:
        yield lambda thing: stack.enter_context(closing(thing))


@pytest.fixture
def cluster(brokers, client, keep):
    return keep(Cluster(brokers, client=client))


@pytest.fixture(scope="session")
def own_kafka(broker):
    """A client of the broker that the tests started, whatever BBSTREAM_BROKERS says."""
    with closing(Kafka(broker.address)) as kafka:
        yield kafka


@pytest.fixture
def relay(broker, keep):
    return keep(Relay(broker))


@pytest.fixture
def start(tmp_path, keep):
    """Starts the command in the test's folder."""
    return lambda *arguments: keep(Command(arguments, tmp_path))


@pytest.fixture
def pipeline(kafka, start, tmp_path):
    return Pipeline(kafka, start, tmp_path / "p.bbs")


@pytest.fixture
def own_pipeline(own_kafka, start, tmp_path):
    return Pipeline(own_kafka, start, tmp_path / "p.bbs")
