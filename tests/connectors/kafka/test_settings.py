import base64
import sys

import pytest
from kafka import KafkaConsumer

from bbstream.connectors.kafka.settings import Sasl, read_settings
from bbstream.errors import UsageError
from tools.certificates import make_certificates

SASL = "security.protocol=sasl_plaintext\nsasl.mechanism=PLAIN\n"


@pytest.fixture
def read(tmp_path):
    def read(text, brokers=None):
        path = tmp_path / "client.properties"
        path.write_bytes(text.encode())
        return read_settings(brokers, path)

    return read


def test_the_flag_wins_over_the_file_and_the_file_over_the_default(read):
    text = "\ufeff# ours\r\nbootstrap.servers = SASL_SSL://a:1, [::1]:2 \r\n"
    assert read(text).brokers == "a:1,[::1]:2"
    assert read(text, "c:3").brokers == "c:3"
    assert read("").brokers == "localhost:9092"


@pytest.mark.parametrize(
    "login",
    [
        "sasl.username=me\nsasl.password=${SECRET}",
        'sasl.jaas.config=a.PlainLoginModule required \\\n  username="me" password="${SECRET}";',
        "sasl.jaas.config=a.PlainLoginModule required username=me password='p\"w; x';",
        r'sasl.jaas.config=a.PlainLoginModule required username="me" password="p\\"w; x";',
        "sasl.jaas.config=${JAAS}",
        "config.providers=env\nsasl.username=me\nsasl.password=${env:SECRET}",
        "sasl.username=${file:secrets:user}\nsasl.password=${dir:.:password}",
    ],
)
def test_a_login_in_any_spelling(read, login, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "secrets").write_text("user=me")
    (tmp_path / "password").write_text('p"w; x')
    monkeypatch.setenv("SECRET", 'p"w; x')
    monkeypatch.setenv("JAAS", "a.PlainLoginModule required username='me' password='p\"w; x';")
    settings = read(SASL + login)
    assert settings.sasl == Sasl("PLAIN", "me", 'p"w; x')
    assert "w; x" not in repr(settings)


def test_unused_settings_are_named_without_their_values(read, caplog):
    read("acks=all\nlinger=1\nsasl.password=hunter2\ngroup.id=${UNSET}\nHunter3")
    assert "not used: a stray line, sasl.password, group.id." in caplog.text
    assert "unter" not in caplog.text


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("security.protocol=TLS", "security.protocol=TLS is not supported"),
        (SASL.replace("=PLAIN", "=GSSAPI"), "sasl.mechanism=GSSAPI is not supported"),
        ("security.protocol=SASL_SSL", "needs sasl.mechanism"),
        (SASL, "needs sasl.username"),
        (SASL + "sasl.password=${NOT_SET_ANYWHERE}", "NOT_SET_ANYWHERE is not set"),
        ("security.protocol=SSL\nssl.ca.pem=nonsense", "holds no certificate"),
        ("acks=1", "acks can't be set"),
        ("isolation.level=read_uncommitted", "isolation.level can't be set"),
        ("transactional.id=mine", "transactional.id can't be set"),
        ("max.in.flight=9", "max.in.flight.requests.per.connection must be"),
        ("linger.ms=soon", "linger.ms must be a whole number"),
        ("client.id=${vault:a:b}", "vault"),
        (SASL + "sasl.jaas.config=a.B required username=a password=b tokenauth=true;", "tokenauth"),
        (SASL.replace("=PLAIN", "=OAUTHBEARER"), "token.endpoint.url"),
        ("bootstrap.servers=a:port", "HOST:PORT"),
        (r"ssl.ca.location=C:\users", "backslash"),
    ],
)
def test_what_cannot_work_is_refused_with_the_cause(read, text, cause):
    with pytest.raises(UsageError, match=f"client.properties: .*{cause}"):
        read(text)


@pytest.mark.parametrize(
    ("content", "cause"), [(b"\xfe\xed\xfe\xed", "keytool -importkeystore"), (b"?", "password")]
)
def test_a_store_that_cannot_be_read(read, tmp_path, content, cause):
    (tmp_path / "store").write_bytes(content)
    with pytest.raises(UsageError, match=cause):
        read(f"security.protocol=SSL\nssl.truststore.location={tmp_path}/store")


@pytest.mark.parametrize(("written", "meant"), [(r"a\nb\users", r"a\nb\users"), (r"a\\b", r"a\b")])
def test_a_backslash_in_a_password(read, written, meant):
    assert read(f"{SASL}sasl.password={written}\nsasl.username=me").sasl.password == meant


def test_tuning_reaches_each_client_in_its_own_spelling(read):
    settings = read("message.max.bytes=1046528\nconnections.max.idle.ms=180000\nlinger.ms=7")
    assert settings.number("max.request.size") == 1046528
    assert "linger_ms" not in (consumer := settings.for_kafka_python(KafkaConsumer))
    assert consumer["connections_max_idle_ms"] == 180000
    assert settings.for_librdkafka({})["message.max.bytes"] == 1046528


def test_msk_iam_signs_for_the_brokers_region(read, monkeypatch):
    for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"):
        monkeypatch.setenv(name, "made-up")
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    brokers = "b-1.demo.c2.kafka.eu-west-1.amazonaws.com:9098"
    settings = read("security.protocol=SASL_SSL\nsasl.mechanism=AWS_MSK_IAM", brokers)
    signed = base64.urlsafe_b64decode(settings.sasl.token() + "==").decode()
    assert signed.startswith(
        "https://kafka.eu-west-1.amazonaws.com/?Action=kafka-cluster%3AConnect"
    )
    assert settings.for_librdkafka({})["sasl.mechanism"] == "OAUTHBEARER"


def test_only_pkcs12_needs_the_extra_tls(read, tmp_path, monkeypatch):
    make_certificates(tmp_path)
    for name in [name for name in sys.modules if name.startswith("cryptography")]:
        monkeypatch.setitem(sys.modules, name, None)
    store = f"security.protocol=SSL\nssl.truststore.location={tmp_path}"
    assert not read(f"{store}/ca.crt").tls.trusts_no_root
    assert read(f"{store}/broker.crt").tls.trusts_no_root
    with pytest.raises(UsageError, match=r"bbstream\[tls\]"):
        read(f"{store}/broker.p12")
