import pytest

from bbstream.connectors.kafka.settings import Sasl, read_settings
from bbstream.errors import UsageError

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
    ],
)
def test_a_login_in_any_spelling(read, login, monkeypatch):
    monkeypatch.setenv("SECRET", 'p"w; x')
    monkeypatch.setenv("JAAS", "a.PlainLoginModule required username='me' password='p\"w; x';")
    settings = read(SASL + login)
    assert settings.sasl == Sasl("PLAIN", "me", 'p"w; x')
    assert "w; x" not in repr(settings)


def test_unused_settings_are_named_without_their_values(read, caplog):
    read("acks=1\nsasl.password=hunter2\ngroup.id=${UNSET}\nHunter3")
    assert "not used: acks, sasl.password, group.id, a stray line." in caplog.text
    assert "unter" not in caplog.text


def test_the_registry_s_login_joins_its_address(read):
    settings = read("schema.registry.url=https://a,https://b\nbasic.auth.user.info=me:p/w@:")
    assert settings.schema_registry_url == "https://me:p%2Fw%40%3A@a"


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("security.protocol=TLS", "security.protocol=TLS is not supported"),
        (SASL.replace("=PLAIN", "=GSSAPI"), "sasl.mechanism=GSSAPI is not supported"),
        ("security.protocol=SASL_SSL", "needs sasl.mechanism"),
        (SASL, "needs sasl.username"),
        (SASL + "sasl.password=${NOT_SET_ANYWHERE}", "NOT_SET_ANYWHERE is not set"),
        ("security.protocol=SSL\nssl.ca.pem=nonsense", "holds no certificate"),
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
