import re
import subprocess

import pytest
from kafka.admin import ACL, ACLOperation, ACLPermissionType, ResourcePattern, ResourceType

from bbstream.connectors.kafka import Cluster, TopicSource, TopicStore
from bbstream.connectors.kafka.state_topic import identity
from bbstream.errors import BbstreamError
from tests.broker_fixtures import eventually
from tests.kafka.support import Undecoded
from tools.broker import GUEST, USER, free_ports
from tools.certificates import PASSWORD

ALLOW = ACLPermissionType.ALLOW
JAAS = f'sasl.jaas.config=a.ScramLoginModule required username="{USER}" password="{PASSWORD}";'
PLAIN = f"security.protocol=SASL_PLAINTEXT sasl.mechanism=PLAIN sasl.password={PASSWORD}".split()
TLS = ["security.protocol=SSL", "ssl.ca.location={0}/ca.crt"]
KEY_PASSWORD = f"ssl.key.password={PASSWORD}"
LOGINS = {
    "plain": ("SASL", [*PLAIN, f"sasl.username={USER}"]),
    "scram": ("SASL", ["security.protocol=SASL_PLAINTEXT", "sasl.mechanism=SCRAM-SHA-256", JAAS]),
    "scram-tls": (
        "SASLTLS",
        ["security.protocol=SASL_SSL", "sasl.mechanism=SCRAM-SHA-512", JAAS, TLS[1]],
    ),
    "tls": ("TLS", TLS),
    "mutual-pem": (
        "MTLS",
        [
            *TLS,
            "ssl.certificate.location={0}/client.crt",
            "ssl.key.location={0}/client.key",
            KEY_PASSWORD,
        ],
    ),
    "mutual-java": (
        "MTLS",
        [
            "security.protocol=SSL",
            "ssl.truststore.location={0}/trust.jks",
            f"ssl.truststore.password={PASSWORD}",
            "ssl.keystore.location={0}/client.p12",
            f"ssl.keystore.password={PASSWORD}",
            KEY_PASSWORD,
        ],
    ),
    "mutual-inline": (
        "MTLS",
        [
            "security.protocol=SSL",
            "ssl.truststore.certificates={ca_crt}",
            "ssl.keystore.certificate.chain={client_crt}",
            "ssl.keystore.key={client_key}",
            KEY_PASSWORD,
        ],
    ),
}


@pytest.fixture(scope="session")
def java_trust_store(broker):
    command = (
        f"keytool -importcert -noprompt -file ca.crt -keystore trust.jks -storepass {PASSWORD}"
    )
    subprocess.run(command.split(), cwd=broker.folder, check=True, capture_output=True)


@pytest.fixture
def connect(broker, tmp_path, keep):
    inline = {
        name.replace(".", "_"): (broker.folder / name).read_text().strip().replace("\n", " \\\n ")
        for name in ("ca.crt", "client.crt", "client.key")
    }

    def connect(listener, lines, client="kafka-python"):
        path = tmp_path / "client.properties"
        path.write_text("\n".join(lines).format(broker.folder, **inline))
        return keep(Cluster(broker.listener(listener), path, client))

    return connect


def first_value(cluster, topic, keep):
    source = keep(TopicSource(cluster, [topic], Undecoded))
    return eventually(lambda: source.poll(0.1, 1)).values[0]


@pytest.mark.usefixtures("java_trust_store")
@pytest.mark.parametrize("login", LOGINS)
def test_reads_and_commits_over_a_secure_listener(login, client, connect, own_kafka, keep, caplog):
    topic = own_kafka.topic()
    own_kafka.produce(topic, "a")
    cluster = connect(*LOGINS[login], client)
    assert "not used" not in caplog.text
    assert first_value(cluster, topic, keep) == b"a"
    if client == "kafka-python":  # the only one that writes
        (store := keep(TopicStore(cluster, "p", topic))).acquire()
        store.commit([("a", b"1")])


def test_a_failure_to_connect_names_its_cause(broker, start, tmp_path):
    cases = {
        "user and password": (broker.listener("SASL"), [*PLAIN, "sasl.username=nobody"]),
        "certificate verify failed": (broker.listener("TLS"), TLS[:1]),
        "over SSL.*--kafka-config": (broker.listener("MTLS"), TLS),
        "over PLAINTEXT.*--kafka-config": (broker.listener("SASL"), []),
        "advertised.listeners": (broker.listener("RELAYED"), []),
        "Can't reach Kafka at 127.0.0.1.*--brokers": (f"127.0.0.1:{free_ports(1)[0]}", []),
    }
    runs = {}  # side by side, since each lasts as long as we try to connect
    for number, (cause, (address, lines)) in enumerate(cases.items()):
        path = tmp_path / f"{number}.properties"
        path.write_text("\n".join(lines).format(broker.folder))
        runs[cause] = start("record", "kafka:t", "--brokers", address, "--kafka-config", path)
    for cause, run in runs.items():
        assert re.search(cause, run.finish(status=1).log)
        assert PASSWORD not in run.log


def test_the_documented_acls_are_enough(client, connect, own_kafka, keep):
    topic, output = own_kafka.topic(), own_kafka.name()
    own_kafka.produce(topic, "a")
    with pytest.raises(BbstreamError, match="ACLs"):
        first_value(connect("SASL", [*PLAIN, f"sasl.username={GUEST}"], client), topic, keep)

    ours = identity("p", output)
    grants = [
        ("TOPIC", topic, "READ"),
        ("TOPIC", output, "WRITE CREATE"),
        ("TOPIC", f"{ours}-state", "READ WRITE CREATE"),
        ("TRANSACTIONAL_ID", ours, "WRITE"),
        ("GROUP", ours, "READ"),
    ]
    acls = [
        ACL(
            f"User:{GUEST}", "*", ACLOperation[op], ALLOW, ResourcePattern(ResourceType[kind], name)
        )
        for kind, name, operations in grants
        for op in operations.split()
    ]
    assert not own_kafka.admin.create_acls(acls)["failed"]
    own_kafka.topic()  # by the time that the broker shows it, it has the ACLs too

    cluster = connect("SASL", [*PLAIN, f"sasl.username={GUEST}"], client)
    assert first_value(cluster, topic, keep) == b"a"
    (store := keep(TopicStore(cluster, "p", output))).acquire()
    store.sink(output)
    store.commit([("a", b"1")], {"topics": {topic: {"offsets": [1]}}})
    assert store.acquire() == {"a": b"1"}
    assert eventually(lambda: own_kafka.admin.list_group_offsets(ours)[ours])
